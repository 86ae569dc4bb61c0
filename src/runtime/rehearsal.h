#pragma once

namespace ulna {

// While it lives, a reference kernel on this thread fails in place of running, since it allocates. Only a run can
// tell: a fast kernel may pass some shapes on to the reference.
class RealTimeRehearsal {
 public:
  RealTimeRehearsal() { is_on_ = true; }
  RealTimeRehearsal(const RealTimeRehearsal&) = delete;
  RealTimeRehearsal& operator=(const RealTimeRehearsal&) = delete;
  ~RealTimeRehearsal() { is_on_ = false; }

  static bool is_on() { return is_on_; }

 private:
  static inline thread_local bool is_on_ = false;
};

}  // namespace ulna
