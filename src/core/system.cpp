#include "core/system.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <system_error>
#include <vector>

#include "core/budget.h"
#include "core/fork.h"
#include "ulna/allocator.h"
#include "ulna/shape.h"

namespace ulna {
namespace {

std::atomic<std::pmr::memory_resource*> callers_allocator = nullptr;

std::vector<std::span<const std::byte>> mappings;  // Under brief_mutex.

std::string last_error() { return std::generic_category().message(errno); }

// 0 where the file is missing or does not start with a number.
int64_t read_number(const std::string& path) {
  int64_t number = 0;
  std::ifstream(path) >> number;
  return number;
}

// In whole cores, or 0 if there is none.
int64_t cgroup_quota() {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    quota = read_number("/sys/fs/cgroup/cpu/cpu.cfs_quota_us");
    period = read_number("/sys/fs/cgroup/cpu/cpu.cfs_period_us");
  }
  return quota > 0 && period > 0 ? std::max<int64_t>(quota / period, 1) : 0;
}

std::shared_ptr<std::byte> allocate_from(std::pmr::memory_resource& allocator, size_t size) try {
  std::shared_ptr<std::byte> memory(
      static_cast<std::byte*>(allocator.allocate(size, kAlignment)),
      [&allocator, size](std::byte* block) { allocator.deallocate(block, size, kAlignment); });
  // The compiler takes the alignment of what `allocate` returns for granted.
  const volatile auto address = reinterpret_cast<uintptr_t>(memory.get());
  require(address % kAlignment == 0, "the allocator's block is not aligned to {} bytes", kAlignment);
  return memory;
} catch (const std::bad_alloc&) {
  fail("the allocator is out of memory for {} bytes", size);
}

std::shared_ptr<std::byte> allocate_uncounted(size_t size) {
  const size_t padded = size + kAlignment;
  if (std::pmr::memory_resource* allocator = callers_allocator) return allocate_from(*allocator, padded);
  const bool is_large = size >= kHugePage;
  void* memory = nullptr;
  require(posix_memalign(&memory, is_large ? kHugePage : kAlignment, padded) == 0, "out of memory for {} bytes", size);
  // Huge pages spare most page faults and TLB misses. Only whole ones, so that none wastes memory.
  if (is_large) madvise(memory, padded / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(memory), std::free};
}

}  // namespace

std::pmr::memory_resource* set_allocator(std::pmr::memory_resource* allocator) {
  return callers_allocator.exchange(allocator);
}

std::shared_ptr<std::byte> allocate(size_t size) {
  MemoryBudget* budget = MemoryBudget::current();
  if (budget == nullptr) return allocate_uncounted(size);
  budget->require_room(size);
  return budget->count(allocate_uncounted(size), size);
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail("can't be opened: {}", last_error());
  struct stat status = {};
  const bool is_regular = fstat(file, &status) == 0 && S_ISREG(status.st_mode);
  const auto size = static_cast<size_t>(status.st_size);
  void* data = is_regular && size > 0 ? mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file, 0) : nullptr;
  const std::string cause = data == MAP_FAILED ? last_error() : "";
  close(file);
  require(is_regular, "is not a regular file");
  require(data != MAP_FAILED, "can't be mapped: {}", cause);
  bytes_ = {static_cast<const std::byte*>(data), size};
  const std::lock_guard lock(brief_mutex());
  mappings.push_back(bytes_);
}

void MappedFile::release(std::span<const std::byte> bytes) {
  // A multiple of every page size. Less is not worth a call.
  constexpr uintptr_t kUnit = 64 << 10;
  const uintptr_t first = (reinterpret_cast<uintptr_t>(bytes.data()) + kUnit - 1) / kUnit * kUnit;
  const uintptr_t last = reinterpret_cast<uintptr_t>(bytes.data() + bytes.size()) / kUnit * kUnit;
  if (first >= last) return;
  const std::lock_guard lock(brief_mutex());
  const auto holds = [&](std::span<const std::byte> file) {
    const auto start = reinterpret_cast<uintptr_t>(file.data());
    return first >= start && last <= start + file.size();
  };
  if (std::ranges::any_of(mappings, holds)) madvise(reinterpret_cast<void*>(first), last - first, MADV_DONTNEED);
}

MappedFile::~MappedFile() {
  const std::lock_guard lock(brief_mutex());
  std::erase_if(mappings, [&](std::span<const std::byte> file) { return file.data() == bytes_.data(); });
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

int usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return 1;
  std::vector<int64_t> capacities;  // All 0 where the cores are alike.
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu)
    if (CPU_ISSET(cpu, &allowed))
      capacities.push_back(read_number(format("/sys/devices/system/cpu/cpu{}/cpu_capacity", cpu)));
  // A little core would hold the others up at the end of every step.
  const int64_t largest = std::ranges::max(capacities);
  const int64_t big = std::ranges::count_if(capacities, [&](int64_t capacity) { return capacity * 3 >= largest * 2; });
  const int64_t quota = cgroup_quota();
  return static_cast<int>(quota > 0 ? std::min(big, quota) : big);
}

bool request_matrix_registers() {
#if defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

void sleep_on(const std::atomic<uint32_t>& word, uint32_t expected) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, nullptr, nullptr, 0);
}

void wake_all(const std::atomic<uint32_t>& word) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

void yield_core() { sched_yield(); }

void call_in_forked_child(void (*handler)()) { pthread_atfork(nullptr, nullptr, handler); }

}  // namespace ulna
