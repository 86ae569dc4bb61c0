#include "core/budget.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "ulna/error.h"

namespace ulna {
namespace {

constexpr size_t kImportAllowance = size_t{1} << 30;
// Enough to turn four bits into eight bytes, twice.
constexpr size_t kImportBytesPerFileByte = 32;

// The machine's, or less if the cgroup says so.
size_t usable_memory() {
  int64_t bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"})
    if (int64_t limit = 0; std::ifstream(path) >> limit) bytes = std::min(bytes, limit);
  return bytes;
}

size_t resolve_limit(int64_t max_memory) {
  require(max_memory >= 0, "max_memory can't be {}", max_memory);
  if (max_memory > 0) return max_memory;
  static const size_t share = usable_memory() / 4 * 3;
  return share;
}

}  // namespace

MemoryBudget::MemoryBudget(int64_t max_memory) : ceiling_(resolve_limit(max_memory)), limit_(ceiling_) {}

std::shared_ptr<MemoryBudget> MemoryBudget::for_import(int64_t max_memory) {
  auto budget = std::make_shared<MemoryBudget>(max_memory);
  if (max_memory == 0) budget->limit_ = std::min(budget->ceiling_, kImportAllowance);
  return budget;
}

void MemoryBudget::allow_for_file(size_t size) {
  if (current_) current_->limit_ = std::min(current_->ceiling_, current_->limit_ + kImportBytesPerFileByte * size);
}

std::shared_ptr<std::byte> MemoryBudget::count(std::shared_ptr<std::byte> block, size_t size) {
  used_ += size;
  std::byte* data = block.get();
  return {data, [block = std::move(block), size, self = shared_from_this()](std::byte*) mutable {
            block.reset();
            self->used_ -= size;
          }};
}

void MemoryBudget::refuse(size_t size) {
  has_refused_ = true;
  fail("out of memory: {} bytes, on top of {}, pass the limit of {}, which max_memory sets", size, used_.load(),
       limit_);
}

}  // namespace ulna
