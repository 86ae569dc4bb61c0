// Every call to the operating system.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace ulna {

// Allocations start on such a boundary, and have so many readable bytes past their end.
inline constexpr size_t kAlignment = 64;
// Larger allocations lie on pages of this size, as far as they fill them.
inline constexpr size_t kHugePage = size_t{2} << 20;

// Uninitialized memory. Throws an Error if there is not enough.
std::shared_ptr<std::byte> allocate(size_t size);

// A file, mapped read-only.
class MappedFile {
 public:
  // The Error gives the cause but not the path.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  // If these bytes lie in any mapped file, their pages stop counting as the process's memory. They stay readable.
  static void release(std::span<const std::byte> bytes);

 private:
  std::span<const std::byte> bytes_;
};

// Nothing if it is unset or empty.
std::optional<std::string> environment(const char* name);

// The fastest kind of core, as many as affinity and the cgroup's quota allow.
int usable_cores();

// Asks the kernel to let this process use AMX.
bool request_matrix_registers();

// Sleeps while `word` holds `expected`. It may return early.
void sleep_on(const std::atomic<uint32_t>& word, uint32_t expected);
void wake_all(const std::atomic<uint32_t>& word);
void yield_core();
void call_in_forked_child(void (*handler)());

}  // namespace ulna
