// A plug-in for qemu that prints how many instructions one thread has executed, each time that it calls getppid.
// Debian ships no header for the interface.
#include <cinttypes>
#include <cstdio>

using Id = uint64_t;
using OnCall = void(Id, unsigned, int64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t,
                    uint64_t);

extern "C" {
size_t qemu_plugin_tb_n_insns(const void* block);
void qemu_plugin_register_vcpu_tb_trans_cb(Id, void (*)(Id, void* block));
void qemu_plugin_register_vcpu_tb_exec_inline(void* block, int operation, void* target, uint64_t operand);
void qemu_plugin_register_vcpu_syscall_cb(Id, OnCall*);

int qemu_plugin_version = 1;

int qemu_plugin_install(Id id, const void* /*about*/, int /*count*/, char** /*arguments*/) {
  constexpr int kAdd = 0;
  constexpr int64_t kGetppid = 173;
  static uint64_t executed = 0;
  qemu_plugin_register_vcpu_tb_trans_cb(id, [](Id, void* block) {
    qemu_plugin_register_vcpu_tb_exec_inline(block, kAdd, &executed, qemu_plugin_tb_n_insns(block));
  });
  qemu_plugin_register_vcpu_syscall_cb(id, [](Id, unsigned, int64_t number, auto...) {
    if (number != kGetppid) return;
    std::printf("%" PRIu64 "\n", executed);
    std::fflush(stdout);
  });
  return 0;
}
}
