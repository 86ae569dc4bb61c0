// Locks that a forked child can still take, though the thread that held them is not there.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace ulna {

// For a lock that may be held for long, which a fork must not wait for.
class ForkSafeLock {
 public:
  // False if it was taken over from a thread of the parent, which may have left what it guards half changed.
  [[nodiscard]] bool lock();
  void unlock();

 private:
  // 0, or the holder's generation of process, with the lowest bit set if another thread may be waiting.
  std::atomic<uint32_t> word_ = 0;
};

// A mutex of the whole process that is held only briefly, and never with another such. A fork waits for it.
std::mutex& brief_mutex();

}  // namespace ulna
