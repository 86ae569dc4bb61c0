// How nodes become dispatches. At load, a layer builds its kernels and uploads its weights; it then gives a function
// that adds it to the plan for any shapes.
#pragma once

#include <unordered_set>

#include "backends/opencl/plan.h"

namespace ulna::opencl {

using Nodes = std::span<const Node* const>;
using Reason = std::optional<std::string>;

// What the layers of one region share at load.
class Loader {
 public:
  explicit Loader(const Settings& settings) : settings(settings) {}

  BufferPtr upload(std::span<const std::byte> bytes);
  // Makes sure that plans have an array for the value, which may be null.
  void need(const Value* value);
  // A kernel that only stores, and that is not tuned.
  const Routine& routine(const std::string& file);
  // How the value is stored on the device.
  Encoding stored(const Value* value) const;

  const Settings& settings;
  std::unordered_map<const Value*, Encoding> encodings;  // Where that differs from the value's own.
  std::unordered_map<const Value*, Array> constants;
  std::vector<BufferPtr> buffers;
  std::map<std::string, RoutinePtr> routines;
  size_t uploaded_bytes = 0;
};

// A run of elementwise nodes, as a function in OpenCL C. The numbers in it are arguments, so that layers which differ
// only in those share a kernel.
class Epilogue {
 public:
  static bool takes(const Node& node);

  Epilogue() = default;
  // `head` is what the kernel itself computes, or null.
  Epilogue(Loader& loader, const Value* head, Nodes nodes);
  // (keep ? head : filler) + mask. Either value may be null.
  static Epilogue masking(Loader& loader, const Value* keep, float filler, const Value* mask);

  // A whole program: the common parts, this epilogue, and then `kernel`.
  std::string source(std::string_view kernel) const;
  Ending ending(Planner& planner, const Array& result) const;

 private:
  template <class T>
  size_t add_words(const T& words);
  std::string read(Loader& loader, const Value* value);
  std::string rounded(const std::string& expression, const Value* value);

  std::string statements_;
  std::string result_ = "head";
  // They follow the result's format.
  std::vector<int32_t> words_;
  std::vector<std::pair<const Value*, size_t>> operands_;  // With their places.
};

struct Request {
  Loader& loader;
  const Node& node;
  Nodes followers;

  const Value* result() const { return followers.empty() ? node.output() : followers.back()->output(); }
};

using Layer = std::function<void(Planner&)>;

Layer elementwise(const Request& request);

Reason why_not_product(const Node& node);
Layer convolution(const Request& request);
Layer matmul(const Request& request);
Layer attention(const Request& request);

Reason why_not_pool(const Node& node);
Reason why_not_reduce(const Node& node);
Reason why_not_local_normalize(const Node& node);
Layer pool(const Request& request);
Layer reduce(const Request& request);
Layer softmax(const Request& request);
Layer normalize(const Request& request);
Layer local_normalize(const Request& request);
// Returns what plans softmax(beta * x).
std::function<void(Planner&, const Array& x, const Array& result)> softmax_along(Loader& loader, int axis, float beta,
                                                                                 bool log);

Reason why_not_resize(const Node& node);
Reason why_not_gather(const Node& node);
Layer resize(const Request& request);
Layer gather(const Request& request);
Layer copies(const Request& request);
// `routine` is the kernel "copy".
void plan_copy(Planner& planner, const Routine& routine, const Copy& copy, Array from, Array to);

// Whether a kernel reads the input, and it does not only decide shapes.
inline bool is_operand(const Node& node, size_t slot) {
  return node.inputs[slot] != nullptr && !node.op.traits().decide_shape.contains(slot);
}
inline bool is_real(const Value* value) {
  return value->type.real_dtype() == DType::f32 || value->type.dtype == DType::f16;
}
// Whether its numbers are so small that no position overflows.
bool is_modest(const ops::Window& window);

}  // namespace ulna::opencl
