// What stops a run from Python: a signal such as Ctrl-C, or another thread.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include <atomic>
#include <chrono>

namespace ulna::python {

// A ShouldCancel for one run, which goes on without the GIL. What a signal's handler raises ends the run too.
class Interruption {
 public:
  // `is_cancelled` may be null.
  explicit Interruption(const std::atomic<bool>* is_cancelled) : is_cancelled_(is_cancelled) {}

  bool operator()() {
    if (std::exchange(has_started_, true)) handle_signals();  // A short run never looks at the clock.
    return is_cancelled_ != nullptr && *is_cancelled_;
  }

 private:
  using Clock = std::chrono::steady_clock;
  // Getting the GIL from a busy thread takes 5 ms.
  static constexpr auto kInterval = std::chrono::milliseconds(100);

  void handle_signals() {
    const Clock::time_point now = Clock::now();
    if (next_look_ == Clock::time_point()) next_look_ = now + kInterval;
    if (now < next_look_) return;
    next_look_ = now + kInterval;
    if (gettid() != getpid()) return;  // Python runs handlers only on the main thread.
    const nanobind::gil_scoped_acquire acquire;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  }

  const std::atomic<bool>* is_cancelled_;
  bool has_started_ = false;
  Clock::time_point next_look_;
};

}  // namespace ulna::python
