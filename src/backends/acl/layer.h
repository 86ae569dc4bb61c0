// One node as functions of Compute Library, which work on ulna's own buffers.
#pragma once

#include <arm_compute/core/ITensor.h>
#include <arm_compute/runtime/IFunction.h>

#include <deque>
#include <optional>

#include "backends/acl/translate.h"
#include "ulna/backend/kernel.h"
#include "ulna/backend/node.h"
#include "ulna/ops/elementwise.h"

namespace ulna::acl {

// A node apart from its graph. Only the constants among its inputs have elements.
struct Task {
  Op op;
  std::vector<Tensor> inputs;
  Type output;
  // A clamp that follows a product.
  std::optional<ops::Unary> clamp = {};
};

// The library's functions hold state, so each session has its own layers.
class Layer {
 public:
  // Throws the reason if the library does not take the task.
  Layer(const Task& task, int threads);
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  void run(const Call& call);

  // The tensors that functions are given. `shape` is another view of the same elements.
  arm::ITensor* input(size_t slot, const std::optional<Shape>& shape = {});
  arm::ITensor* output(const std::optional<Shape>& shape = {});
  // The layer keeps it. Null if it is absent.
  arm::ITensor* keep(const Tensor& tensor);

  // Appends a function, if its `validate` agrees.
  template <class Function, class... Arguments>
  void add(const Arguments&... arguments) {
    check(Function::validate(described(arguments)...));
    auto function = std::make_unique<Function>();
    function->configure(arguments...);
    functions_.push_back(std::move(function));
  }

 private:
  struct View : arm::ITensor {
    View(const Tensor& viewed, int from)
        : tensor(viewed), description(tensor_info(viewed.type(), viewed.rank() == 5 ? "NDHWC" : "NHWC")), slot(from) {}
    arm::ITensorInfo* info() const override { return &description; }
    arm::ITensorInfo* info() override { return &description; }
    uint8_t* buffer() const override { return reinterpret_cast<uint8_t*>(tensor.bytes()); }
    void point_at(std::byte* elements);

    Tensor tensor;
    mutable arm::TensorInfo description;
    int slot;
    // Holds the elements, if they lay too near a page's end.
    std::vector<std::byte> copy;
  };
  static constexpr int kOutput = -1;
  static constexpr int kKept = -2;

  static void check(const arm::Status& status);
  static const arm::ITensorInfo* described(arm::ITensor* tensor) { return tensor ? tensor->info() : nullptr; }
  template <class T>
  static const T& described(const T& argument) {
    return argument;
  }

  Task task_;
  int threads_;
  std::deque<View> views_;
  std::vector<std::unique_ptr<arm::IFunction>> functions_;
};

// Adds the functions that do the task.
void add_functions(const Task& task, Layer& layer);

}  // namespace ulna::acl
