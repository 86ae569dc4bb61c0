// The layers of a Builder that are more than one operator: they know a layout, or a convention of Arm NN.
// What needs neither (ops::Binary, ops::MatMul, ops::Gather, ops::Softmax...) is added as the operator itself.
#pragma once

#include <optional>

#include "ulna/ops/detection.h"
#include "ulna/ops/elementwise.h"
#include "ulna/ops/movement.h"
#include "ulna/ops/pool.h"
#include "ulna/ops/resize.h"

namespace ulna {

class Graph;
struct Value;
namespace layers {
class Lowering;
}

// What a layer reads: another layer's result, or a constant.
class Operand {
 public:
  // Stands for one that is left out.
  Operand() = default;
  // Copies the elements.
  Operand(const Tensor& constant) : tensor_(constant ? constant.clone() : constant) {}

  explicit operator bool() const { return static_cast<bool>(tensor_); }
  const Type& type() const { return tensor_.type(); }
  const Shape& shape() const { return tensor_.shape(); }
  // A constant's elements. A layer's result has none.
  const Tensor& tensor() const { return tensor_; }
  // The number of the layer that makes it, and which of its results it is. A constant has layer -1.
  int layer() const { return layer_; }
  int slot() const { return slot_; }

 private:
  friend class Builder;
  Tensor tensor_;
  int layer_ = -1;
  int slot_ = 0;
  std::weak_ptr<Graph> graph_;
  Value* value_ = nullptr;
};

// Whether channels come before or after the spatial axes, of which there may be one to three.
enum class Layout : uint8_t { nchw, nhwc };

namespace layers {

using Values = std::vector<Value*>;

// Made by Builder::input and Builder::output.
struct Input {};
struct Output {};

// (x, weights, bias?). Weights are [outputs, inputs / groups, H, W] in NCHW, [outputs, H, W, inputs / groups] in NHWC.
struct Convolution {
  static constexpr std::string_view kKind = "Convolution";
  Layout layout = Layout::nhwc;
  ops::Window window = {};
  int64_t groups = 1;

  Values lower(Lowering& to) const;
};

// (x, weights, bias?). Weights are [1, H, W, channels * multiplier] in both layouts.
struct DepthwiseConvolution {
  static constexpr std::string_view kKind = "DepthwiseConvolution";
  Layout layout = Layout::nhwc;
  ops::Window window = {};

  Values lower(Lowering& to) const;
};

// (x, weights, bias?), with weights as for Convolution. The pads crop the result.
struct TransposedConvolution {
  static constexpr std::string_view kKind = "TransposedConvolution";
  Layout layout = Layout::nhwc;
  ops::Window window = {};
  int64_t groups = 1;

  Values lower(Lowering& to) const;
};

// (x, weights [outputs, inputs], bias?) -> [batch, outputs]. x is flattened to [batch, inputs].
struct FullyConnected {
  static constexpr std::string_view kKind = "FullyConnected";

  Values lower(Lowering& to) const;
};

// (x). Padding never supplies a value.
struct Pooling {
  static constexpr std::string_view kKind = "Pooling";
  Layout layout = Layout::nhwc;
  ops::PoolFn fn = ops::PoolFn::max;
  // Empty to pool over all positions.
  Shape kernel = {};
  ops::Window window = {};
  // Whether average and l2 divide by the cells in the padding too.
  bool counts_padding = false;

  Values lower(Lowering& to) const;
};

// (x), to the spatial `sizes`. Without either flag, output i lies at i * input / output.
struct Resize {
  static constexpr std::string_view kKind = "Resize";
  Layout layout = Layout::nhwc;
  ops::Interpolation interpolation = ops::Interpolation::linear;
  Shape sizes = {};
  bool align_corners = false;
  bool half_pixel = false;

  Values lower(Lowering& to) const;
};

// (x) -> x / (k + alpha * sum of squares)^beta, over the neighbours up to size / 2 away.
struct LocalNormalization {
  static constexpr std::string_view kKind = "LocalNormalization";
  enum class Channels : uint8_t { across, within };      // Within a channel, the neighbours are a square.
  enum class Method : uint8_t { brightness, contrast };  // Contrast subtracts the neighbours' mean first.
  Layout layout = Layout::nhwc;
  Channels channels = Channels::across;
  Method method = Method::brightness;
  int64_t size = 5;
  float alpha = 1;
  float beta = 0.5F;
  float k = 1;

  Values lower(Lowering& to) const;
};

// (x, mean, variance, gamma?, beta?), each of the four with one number for each channel, or one for all.
struct BatchNormalization {
  static constexpr std::string_view kKind = "BatchNormalization";
  Layout layout = Layout::nhwc;
  float epsilon = 1e-5F;

  Values lower(Lowering& to) const;
};

// (x, gamma?, beta?): the same, with the statistics of each image's channel.
struct InstanceNormalization {
  static constexpr std::string_view kKind = "InstanceNormalization";
  Layout layout = Layout::nhwc;
  float epsilon = 1e-5F;

  Values lower(Lowering& to) const;
};

// clang-format off
enum class ActivationFn : uint8_t {
  sigmoid, relu, soft_relu, abs, sqrt, square, hard_swish, gelu,
  tanh,          // a * tanh(b * x); by default a = 1, b = 1
  linear,        // a * x + b; a = 1, b = 0
  bounded_relu,  // x within [b, a]; a = 6, b = 0
  leaky_relu,    // a * x below zero; a = 0.01
  elu,           // a * (exp(x) - 1) below zero; a = 1
};
// clang-format on

// (x)
struct Activation {
  static constexpr std::string_view kKind = "Activation";
  ActivationFn fn = ActivationFn::relu;
  std::optional<float> a = {};
  std::optional<float> b = {};

  Values lower(Lowering& to) const;
};

// (x). Input axis i goes to place destinations[i]. ops::Transpose reads its list the other way round.
struct Permute {
  static constexpr std::string_view kKind = "Permute";
  Shape destinations = {};

  // Throws unless the list names each place once.
  Permute inverse() const;
  Values lower(Lowering& to) const;
  bool operator==(const Permute&) const = default;
};

// (x), with one entry for each axis in both lists. `value` is a real number, even if x is quantized.
struct Pad {
  static constexpr std::string_view kKind = "Pad";
  Shape before = {};
  Shape after = {};
  ops::PadMode mode = ops::PadMode::constant;
  double value = 0;

  Values lower(Lowering& to) const;
};

// (x, hidden?, cell?) -> (scratch, hidden, cell, output). The states are [batch, hidden] and [batch, units], and
// start as zeros if left out. x is one step [batch, features], or [time, batch, features]; the output has the hidden
// state of each step. Scratch stands where Arm NN has its work memory: zeros of shape [batch, gates * units].
struct Lstm {
  static constexpr std::string_view kKind = "Lstm";
  struct Gate {
    Operand input_weights = {};      // [units, features]
    Operand recurrent_weights = {};  // [units, hidden]
    Operand bias = {};               // [units], optional
    Operand peephole = {};           // [units], optional; the candidate has none
    Operand norm = {};               // [units], optional: the scales of a layer normalization, before the bias
  };
  // With nothing for the input gate, it is 1 less the forget gate (CIFG).
  Gate input = {}, forget = {}, candidate = {}, output = {};
  Operand projection = {};       // [hidden, units], optional
  Operand projection_bias = {};  // [hidden], optional
  Activation activation = {ActivationFn::tanh};
  // 0 for none.
  float cell_clip = 0;
  float projection_clip = 0;
  bool batch_first = false;

  Values lower(Lowering& to) const;
};

// (box encodings, scores, anchors) -> (boxes, classes, scores, count)
struct DetectionPostProcess {
  static constexpr std::string_view kKind = "DetectionPostProcess";
  ops::DetectionPostProcess settings = {};

  Values lower(Lowering& to) const;
};

}  // namespace layers
}  // namespace ulna
