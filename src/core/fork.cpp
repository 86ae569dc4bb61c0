#include "core/fork.h"

#include <pthread.h>

#include "core/system.h"

namespace ulna {
namespace {

constexpr uint32_t kAwaited = 1;

std::mutex mutex;
// Even, and greater in a child than in its parent.
uint32_t generation = 2;

[[maybe_unused]] const int kHandlers = pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                                                      [] {
                                                        generation += 2;
                                                        mutex.unlock();
                                                      });

}  // namespace

bool ForkSafeLock::lock() {
  uint32_t seen = 0;
  if (word_.compare_exchange_strong(seen, generation, std::memory_order_acquire)) return true;
  while (((seen = word_.exchange(generation | kAwaited, std::memory_order_acquire)) & ~kAwaited) == generation)
    sleep_on(word_, generation | kAwaited);
  return seen == 0;
}

void ForkSafeLock::unlock() {
  if ((word_.exchange(0, std::memory_order_release) & kAwaited) != 0) wake_all(word_);
}

std::mutex& brief_mutex() { return mutex; }

}  // namespace ulna
