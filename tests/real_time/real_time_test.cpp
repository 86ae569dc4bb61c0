// A prepared session makes no allocation, lock or system call. This program counts the first two for the whole process.
#include <dlfcn.h>
#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>

#include "support/tensors.h"
#include "ulna/model.h"

namespace {

std::atomic<int> forbidden_calls = 0;

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void __libc_free(void* block);

void* malloc(size_t size) noexcept {
  ++forbidden_calls;
  return __libc_malloc(size);
}

int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  ++forbidden_calls;
  *block = __libc_memalign(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}

void free(void* block) noexcept {
  if (block != nullptr) ++forbidden_calls;
  __libc_free(block);
}

int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static const auto real = reinterpret_cast<decltype(&pthread_mutex_lock)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  ++forbidden_calls;
  return real(mutex);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming,
// readability-inconsistent-declaration-parameter-name)

namespace ulna::test {
namespace {

using Tensors = std::vector<Tensor>;
namespace fs = std::filesystem;

const fs::path kModels = fs::path(ULNA_SHARED) / "models";

// Runs `work` in a child that any system call but exit would kill.
std::string verdict_on(const std::function<bool()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
    };
    const sock_fprog filter = {std::size(rules), rules};
    prctl(PR_SET_DUMPABLE, 0);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
      _exit(3);
    forbidden_calls = 0;
    const bool is_right = work();
    _exit(forbidden_calls > 0 ? 1 : is_right ? 0 : 2);
  }
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) return WTERMSIG(status) == SIGSYS ? "a system call" : "a crash";
  return std::array{"clean", "an allocation or lock", "a wrong answer", "no seccomp"}.at(WEXITSTATUS(status));
}

// The prepared session must also give what a plain one does, from the same state.
std::string verdict_on(const Model& model, const Tensors& inputs, int runs) {
  Session plain = model.session();
  plain(inputs);
  Session session = plain.clone();
  std::vector<Shape> shapes;
  for (const Tensor& input : inputs) shapes.push_back(input.shape());
  session.prepare(shapes);

  Tensors want;
  for (int run = 0; run < runs; ++run) want = plain(inputs);
  Tensors outputs;
  for (const Tensor& output : want) outputs.push_back(Tensor::zeros(output.type()));
  return verdict_on([&] {
    for (int run = 0; run < runs; ++run) session.run_into(inputs, outputs);
    const bool is_right = outputs == want;
    session.reset();
    return is_right;
  });
}

class RealTime : public testing::Test {
 protected:
  void SetUp() override {
    if (verdict_on([] { return true; }) == "no seccomp") GTEST_SKIP() << "this system can't filter system calls";
  }
};

class PublicModels : public RealTime {
 protected:
  void SetUp() override {
    if (!fs::is_directory(kModels)) GTEST_SKIP() << "../shared is not there";
    RealTime::SetUp();
  }
};

TEST_F(RealTime, TheCheckSeesEachFault) {
  EXPECT_EQ(verdict_on([] { return getppid() > 0; }), "a system call");
  EXPECT_EQ(verdict_on([] { return Tensor::scalar(1).has_data(); }), "an allocation or lock");
  EXPECT_EQ(verdict_on([] { return log(Severity::debug, ""), true; }), "an allocation or lock");
}

TEST_F(RealTime, TheBundledModel) {
  const Model model = Model::load(ULNA_DIGITS, {.threads = 1});
  Shape shape = model.inputs()[0].type.shape;
  shape[0] = 1;
  EXPECT_EQ(verdict_on(model, {wave(shape)}, 50), "clean");
}

TEST_F(PublicModels, Gtcrn) {
  const Model model = Model::load(kModels / "gtcrn.onnx", {.threads = 1,
                                                           .state = {{"conv_cache_out", "conv_cache"},
                                                                     {"tra_cache_out", "tra_cache"},
                                                                     {"inter_cache_out", "inter_cache"}}});
  EXPECT_EQ(verdict_on(model, {wave({1, 257, 1, 2})}, 100), "clean");
}

TEST_F(PublicModels, SileroVad) {
  const Model model = Model::load(
      kModels / "silero_vad.onnx",
      {.threads = 1, .state = {{"stateN", "state"}}, .constants = {{"sr", Tensor::scalar<int64_t>(16000)}}});
  EXPECT_EQ(verdict_on(model, {wave({1, 576})}, 100), "clean");
}

// Finds a fast kernel that allocates, which `prepare` would take on trust.
TEST_F(PublicModels, AllThatAreAccepted) {
  int accepted = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(kModels)) {
    const fs::path& path = entry.path();
    if (path.extension() != ".onnx" && path.extension() != ".tflite") continue;
    if (path.stem() == "silero_vad") continue;  // Its open dimensions can't be guessed.
    const Model model = Model::load(path, {.threads = 1});
    Tensors inputs;
    for (const auto& [name, type] : model.inputs()) {
      Shape shape = type.shape;
      for (int axis = 0; axis < shape.rank(); ++axis)
        if (!is_known(shape[axis])) shape[axis] = axis == 0 ? 1 : 256;
      inputs.push_back(wave(shape).cast(type.dtype));
    }
    try {
      EXPECT_EQ(verdict_on(model, inputs, 2), "clean") << path;
      ++accepted;
    } catch (const Error& refusal) {
      EXPECT_NE(std::string_view(refusal.what()).find("not fit for real time"), std::string_view::npos)
          << refusal.what();
    }
  }
  EXPECT_GE(accepted, 25);
}

}  // namespace
}  // namespace ulna::test
