#include "backends/acl/layer.h"

#include <arm_compute/core/CPP/ICPPKernel.h>
#include <arm_compute/runtime/Scheduler.h>

#include <cstring>
#include <mutex>

namespace ulna::acl {
namespace {

// Runs the library's work on ulna's threads. Anyone else who calls the library in this process gets one thread.
class PoolScheduler : public arm::IScheduler {
 public:
  // The library sizes its scratch by the thread count, so a function must see the same one whenever it is called.
  template <class Work>
  static void use(int threads, const Workers* workers, const Work& work) {
    static std::once_flag once;
    std::call_once(once, [] { arm::Scheduler::set(std::make_shared<PoolScheduler>()); });
    current = {threads, workers};
    try {
      work();
      current = {1, nullptr};
    } catch (const std::runtime_error& error) {
      current = {1, nullptr};
      throw Error(error.what());
    }
  }

  void set_num_threads(unsigned /*count*/) override {}
  unsigned num_threads() const override { return current.threads; }
  void schedule(arm::ICPPKernel* kernel, const Hints& hints) override {
    arm::ITensorPack none;
    schedule_common(kernel, hints, kernel->window(), none);
  }
  void schedule_op(arm::ICPPKernel* kernel, const Hints& hints, const arm::Window& window,
                   arm::ITensorPack& tensors) override {
    schedule_common(kernel, hints, window, tensors);
  }

 private:
  // Kernels share out their work by `thread_id`, so each one must come up, whichever threads there are.
  void run_workloads(std::vector<Workload>& workloads) override {
    const Context context = current;
    const int count = std::min(context.threads, static_cast<int>(workloads.size()));
    std::vector<std::exception_ptr> faults(count);
    const Workers alone(1);
    (context.workers ? *context.workers : alone).for_each(count, [&](int64_t id, int /*worker*/) {
      const Context before = std::exchange(current, {context.threads, nullptr});
      try {
        for (size_t i = id; i < workloads.size(); i += count) workloads[i]({static_cast<int>(id), count, &cpu_info()});
      } catch (...) {
        faults[id] = std::current_exception();
      }
      current = before;
    });
    for (const std::exception_ptr& fault : faults)
      if (fault) std::rethrow_exception(fault);
  }

  struct Context {
    int threads;
    const Workers* workers;
  };
  static inline thread_local Context current = {1, nullptr};
};

}  // namespace

Layer::Layer(const Task& task, int threads) : task_(task), threads_(threads) {
  PoolScheduler::use(threads, nullptr, [&] { add_functions(task_, *this); });
  for (const View& view : views_)
    require(!view.description.has_padding(), "Compute Library would need a border around a tensor");
}

// Some of the library's kernels read a vector past an input's end, which is harmless only within the same page.
void Layer::View::point_at(std::byte* elements) {
  constexpr size_t kOverreach = 32;
  constexpr size_t kPage = 4096;
  const size_t size = tensor.byte_size();
  if (slot != kOutput && (reinterpret_cast<uintptr_t>(elements) + size - 1) % kPage >= kPage - kOverreach) {
    copy.resize(size + kOverreach);
    elements = static_cast<std::byte*>(std::memcpy(copy.data(), elements, size));
  }
  tensor.rebind(elements);
}

void Layer::run(const Call& call) {
  for (View& view : views_)
    if (view.slot != kKept) view.point_at((view.slot == kOutput ? call.out[0] : call.in[view.slot]).bytes());
  PoolScheduler::use(threads_, &call.workers, [&] {
    for (const auto& function : functions_) function->run();
  });
}

arm::ITensor* Layer::input(size_t slot, const std::optional<Shape>& shape) {
  const Tensor& tensor = task_.inputs[slot];
  const Type type = tensor.type().with(shape.value_or(tensor.shape()));
  if (tensor.has_data()) return keep(tensor.as(type));
  return &views_.emplace_back(Tensor::placeholder(type), static_cast<int>(slot));
}

arm::ITensor* Layer::output(const std::optional<Shape>& shape) {
  return &views_.emplace_back(Tensor::placeholder(task_.output.with(shape.value_or(task_.output.shape))), kOutput);
}

arm::ITensor* Layer::keep(const Tensor& tensor) {
  if (!tensor) return nullptr;
  View& view = views_.emplace_back(tensor, kKept);
  view.point_at(tensor.bytes());
  return &view;
}

// Its messages begin with a function, a file and a line.
void Layer::check(const arm::Status& status) {
  if (status) return;
  const std::string message = status.error_description();
  const size_t place = message.find(": ");
  fail("Compute Library refuses it: {}", place == std::string::npos ? message : message.substr(place + 2));
}

}  // namespace ulna::acl
