// The process's one thread pool, behind Workers.
#include <atomic>
#include <charconv>
#include <chrono>
#include <system_error>
#include <thread>

#include "core/system.h"
#include "runtime/float_mode.h"
#include "runtime/thread_pool.h"

namespace ulna {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the serial parts of a run, and the gap to a run that follows at once.
constexpr auto kSpinTime = std::chrono::microseconds(300);
// Between such bursts of spinning, a thread offers its core to whoever shares it.
constexpr int kSpinsPerYield = 512;

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Each worker starts on its own share of the chunks, so that from step to step it finds its data in its own cache.
// It then takes what is left of the others', from their ends.
class Pool {
 public:
  using Function = void (*)(const void*, int64_t, int);

  // False, with nothing done, if another run has the pool.
  bool try_run(int workers, int64_t chunks, const void* work, Function call) {
    if (is_taken_.exchange(true, std::memory_order_acquire)) return false;
    start_threads(workers);
    job_.work = work;
    job_.call = call;
    job_.workers.store(workers, std::memory_order_relaxed);
    unfinished_.store(chunks, std::memory_order_relaxed);
    for (int worker = 0; worker < workers; ++worker)
      shares_[worker].range.store(pack(chunks * worker / workers, chunks * (worker + 1) / workers),
                                  std::memory_order_release);
    job_.number.fetch_add(1);
    for (int worker = 1; worker < workers; ++worker)
      if (is_asleep_[worker] != 0 && is_asleep_[worker].exchange(0) != 0) wake_all(is_asleep_[worker]);

    work_as(0);
    for (int spins = 1; unfinished_.load(std::memory_order_acquire) > 0; ++spins)
      spins % kSpinsPerYield == 0 ? yield_core() : relax();
    is_taken_.store(false, std::memory_order_release);
    return true;
  }

 private:
  static uint64_t pack(uint64_t first, uint64_t last) { return first << 32 | last; }

  // -1 if the share is empty.
  int64_t claim(int owner, bool from_front) {
    std::atomic<uint64_t>& range = shares_[owner].range;
    uint64_t seen = range.load(std::memory_order_relaxed);
    while (true) {
      const uint64_t first = seen >> 32;
      const uint64_t last = seen & UINT32_MAX;
      if (first >= last) return -1;
      if (range.compare_exchange_weak(seen, from_front ? pack(first + 1, last) : pack(first, last - 1),
                                      std::memory_order_acq_rel))
        return static_cast<int64_t>(from_front ? first : last - 1);
    }
  }

  void work_as(int worker) {
    int64_t done = 0;
    // A thread that is late may find itself in a later job, which has fewer workers. Only its own share proves that it
    // is wanted, so it steals only while it holds finished chunks, which keeps that job open.
    for (int64_t chunk = 0; (chunk = claim(worker, true)) >= 0; ++done) job_.call(job_.work, chunk, worker);
    if (done == 0 && worker != 0) return;
    const int workers = job_.workers.load(std::memory_order_relaxed);
    for (int offset = 1; offset < workers; ++offset)
      for (int64_t chunk = 0; (chunk = claim((worker + offset) % workers, false)) >= 0; ++done)
        job_.call(job_.work, chunk, worker);
    unfinished_.fetch_sub(done, std::memory_order_release);
  }

  // Spins, then sleeps, until a later job than `seen` wants this worker.
  uint32_t await_job(int worker, uint32_t seen) {
    const auto is_wanted = [&] {
      const uint32_t number = job_.number.load();
      return std::exchange(seen, number) != number && worker < job_.workers.load(std::memory_order_relaxed);
    };
    Clock::time_point deadline = Clock::now() + kSpinTime;
    for (int spins = 1; !is_wanted(); ++spins) {
      if (spins % kSpinsPerYield != 0) {
        relax();
      } else if (Clock::now() < deadline) {
        yield_core();
      } else {
        is_asleep_[worker] = 1;
        const bool is_just_in_time = is_wanted();
        if (!is_just_in_time) sleep_on(is_asleep_[worker], 1);
        is_asleep_[worker] = 0;
        if (is_just_in_time) break;
        deadline = Clock::now() + kSpinTime;
      }
    }
    return seen;
  }

  void start_threads(int workers) {
    try {
      for (; started_ < workers; ++started_) {
        std::thread([this, worker = started_, seen = job_.number.load()]() mutable {
          const KernelFloatMode float_mode;
          while (true) {
            seen = await_job(worker, seen);
            work_as(worker);
          }
        }).detach();
      }
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the caller takes the missing threads' shares.
    }
  }

  struct alignas(kAlignment) Job {
    std::atomic<uint32_t> number;
    std::atomic<int> workers;
    const void* work = nullptr;
    Function call = nullptr;
  };
  struct alignas(kAlignment) Share {
    std::atomic<uint64_t> range;
  };

  Job job_;
  Share shares_[kMaxThreads];
  alignas(kAlignment) std::atomic<int64_t> unfinished_;
  alignas(kAlignment) std::atomic<bool> is_taken_;
  int started_ = 1;
  // Each worker sleeps on a word of its own, so that a job wakes only those that it needs.
  alignas(kAlignment) std::atomic<uint32_t> is_asleep_[kMaxThreads];
};

// Never destroyed, since its threads outlive main. A forked child has none of them, and starts afresh.
Pool& pool() {
  static Pool* const instance = [] {
    call_in_forked_child([] { new (&pool()) Pool(); });
    return new Pool();
  }();
  return *instance;
}

}  // namespace

void Workers::share(int64_t chunks, const void* work, void (*call)(const void*, int64_t, int)) const {
  const int workers = static_cast<int>(std::min<int64_t>(count_, chunks));
  if (chunks <= UINT32_MAX && pool().try_run(workers, chunks, work, call)) return;
  for (int64_t chunk = 0; chunk < chunks; ++chunk) call(work, chunk, 0);
}

int resolve_thread_count(int wanted) {
  if (const auto text = environment("ULNA_THREADS"); wanted == 0 && text) {
    const char* end = text->data() + text->size();
    const auto [stop, fault] = std::from_chars(text->data(), end, wanted);
    require(fault == std::errc() && stop == end, "ULNA_THREADS is \"{}\", not a number", *text);
  }
  require(wanted >= 0 && wanted <= kMaxThreads, "{} threads are outside 1 to {}", wanted, kMaxThreads);
  return wanted > 0 ? wanted : std::min(usable_cores(), kMaxThreads);
}

}  // namespace ulna
