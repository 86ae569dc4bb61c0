#include "ulna/ops/products.h"

#include <cmath>

#include "core/numbers.h"

namespace ulna::ops {
namespace {

enum Input : uint8_t { kX, kWeights, kBias, kXZero, kWeightZero, kOutputSizes };

DType result_dtype(Inputs in) {
  const DType x = in[kX].type().real_dtype();
  const DType weights = in[kWeights].type().real_dtype();
  const bool widens = is_byte(x) && is_byte(weights);
  require(widens || (x == weights && x != DType::boolean), "{} can't be multiplied by {}", in[kX], in[kWeights]);
  require(widens || (!in[kXZero] && !in[kWeightZero]), "only 8-bit integers take zero points");
  const DType result = widens ? DType::i32 : x;
  require(!in[kBias] || in[kBias].type().real_dtype() == result, "a bias of {} does not fit {}", in[kBias], result);
  return result;
}

void check_extras(Inputs in, int64_t channels, int64_t rows) {
  const auto check = [&](Input slot, std::string_view name, int64_t count, bool may_be_one) {
    if (!in[slot] || !in[slot].shape().is_ranked()) return;
    require(may_equal(in[slot].count(), count) || (may_be_one && in[slot].count() == 1),
            "{} has shape {}, but {} elements are needed", name, in[slot].shape(), count);
  };
  check(kBias, "the bias", channels, false);
  check(kXZero, "the input's zero point", rows, true);
  check(kWeightZero, "the weights' zero point", channels, true);
}

// Subtracts a zero point from each element: one for each index along `axis`, or the same for all.
template <class T, class Zeros>
std::vector<T> centred(const Tensor& tensor, const Zeros& zeros, int axis) {
  std::vector<T> numbers = tensor.read<T>();
  const int64_t run = zeros.size() > 1 ? tensor.shape().count(axis + 1, tensor.rank()) : std::ssize(numbers);
  for (int64_t first = 0; !zeros.empty() && first < std::ssize(numbers); first += run)
    for (int64_t i = first; i < first + run; ++i) numbers[i] -= static_cast<T>(zeros[first / run % zeros.size()]);
  return numbers;
}

struct Layout {
  int row_axis;     // Of x.
  int weight_axis;  // The weights' output channels.
  int64_t channels;
};

// Unsigned, so that integers wrap.
using Integer = uint64_t;

// `multiply` takes x and the weights as lists, and adds their products to a list of sums.
template <class Multiply>
void sum_products(Inputs in, const Tensor& out, const Layout& layout, const Multiply& multiply) {
  if (out.count() == 0) return;
  const Type& x = in[kX].type();
  const auto start_from_bias = [&]<class T>(T) {
    const std::vector<T> bias = in[kBias] ? in[kBias].dequantized().read<T>() : std::vector<T>(layout.channels);
    std::vector<T> sums(out.count());
    for (size_t i = 0; i < sums.size(); ++i) sums[i] = bias[i % layout.channels];
    return sums;
  };

  if (is_integer(x.real_dtype())) {
    const auto zeros = [&](Input slot) { return in[slot] ? in[slot].integers() : std::vector<int64_t>(); };
    std::vector<Integer> sums = start_from_bias(Integer{});
    multiply(centred<Integer>(in[kX], zeros(kXZero), layout.row_axis),
             centred<Integer>(in[kWeights], zeros(kWeightZero), layout.weight_axis), sums);
    return out.write(sums);
  }

  if (!sums_exactly(x, in[kWeights].type(), layout.weight_axis, out.type())) {
    std::vector<double> sums = start_from_bias(double{});
    multiply(in[kX].dequantized().read<double>(), in[kWeights].dequantized().read<double>(), sums);
    return Tensor::view(sums, out.shape()).encode_into(out);
  }

  const Rescaling how = rescaling(x, in[kWeights].type(), in[kBias], out.type(), layout.channels);
  std::vector<Integer> sums(out.count());
  multiply(centred<Integer>(in[kX], x.quantization->zeros, 0),
           centred<Integer>(in[kWeights], how.weight_zeros, layout.weight_axis), sums);
  std::vector<double> results(sums.size());
  for (size_t i = 0; i < sums.size(); ++i) {
    const size_t channel = i % layout.channels;
    float scaled = static_cast<float>(static_cast<int64_t>(sums[i] + how.biases[channel])) * how.multipliers[channel];
    if (!how.late_biases.empty()) scaled += how.late_biases[channel];
    results[i] = scaled;
    if (out.type().is_quantized())
      results[i] = static_cast<double>(saturate(scaled, out.type().zero(), lowest(out.dtype()), highest(out.dtype())));
  }
  out.write(results);
}

Shape kernel_of(const Shape& weights) {
  require(weights.rank() >= 3, "weights of shape {} have no spatial axis", weights);
  return weights.slice(1, weights.rank() - 1);
}

void infer_convolution(Inputs in, int64_t groups, const WindowAxes& axes, Type& out) {
  const Shape& weights = in[kWeights].shape();
  require(groups >= 1 && (!is_known(weights[0]) || weights[0] % groups == 0),
          "{} output channels do not make {} groups", weights[0], groups);
  require(may_equal(in[kX].shape()[-1], times(weights[-1], groups)),
          "an input of shape {} does not fit weights of shape {} in {} groups", in[kX].shape(), weights, groups);
  check_extras(in, weights[0], 1);
  out.shape = window_output(in[kX].shape(), axes, weights[0]);
}

// A convolution walks its outputs and reaches into the input. A transposed one does the opposite.
void convolve(Inputs in, const Tensor& out, const WindowAxes& axes, int64_t groups, bool transposed) {
  const int64_t channels = out.shape()[-1];
  const int64_t depth = in[kWeights].shape()[-1];
  const int64_t per_group = channels / groups;
  const Shape taps = {axes[0].kernel, axes[1].kernel, axes[2].kernel};
  const Shape inputs = {out.shape()[0], axes[0].input, axes[1].input, axes[2].input};
  const Shape outputs = {out.shape()[0], axes[0].output, axes[1].output, axes[2].output};
  const Shape& walked = transposed ? inputs : outputs;
  const Shape& reached = transposed ? outputs : inputs;
  const int64_t tap_count = taps.count();

  sum_products(in, out, {0, 0, channels}, [&](const auto& x, const auto& weights, auto& sums) {
    Shape place = Shape::filled(4, 0);
    Shape tap = Shape::filled(3, 0);
    for (int64_t here = 0, places = walked.count(); here < places; ++here, next_index(place, walked)) {
      for (int64_t t = 0; t < tap_count; ++t, next_index(tap, taps)) {
        int64_t there = place[0];
        bool is_inside = true;
        for (int axis = 0; axis < 3 && is_inside; ++axis) {
          const int64_t index = axes[axis].reach(place[1 + axis], tap[axis]);
          is_inside = index >= 0 && index < reached[1 + axis];
          there = there * reached[1 + axis] + index;
        }
        if (!is_inside) continue;
        const auto* pixel = x.data() + (transposed ? here : there) * groups * depth;
        auto* sum = sums.data() + (transposed ? there : here) * channels;
        for (int64_t channel = 0; channel < channels; ++channel) {
          const auto* from = pixel + channel / per_group * depth;
          const auto* filter = weights.data() + (channel * tap_count + t) * depth;
          auto total = sum[channel];
          for (int64_t k = 0; k < depth; ++k) total += from[k] * filter[k];
          sum[channel] = total;
        }
      }
    }
  });
}

std::string describe_convolution(const Window& window, int64_t groups) {
  const std::string text = to_string(window);
  return groups == 1 ? text : format("{}{}groups {}", text, text.empty() ? "" : " ", groups);
}

}  // namespace

bool sums_exactly(const Encoding& x, const Encoding& weights, int channel_axis, const Encoding& result) {
  if (!x.is_quantized_per_tensor() || !weights.is_quantized()) return false;
  const Quantization& scales = *weights.quantization;
  return (scales.is_per_tensor() || (scales.axis == channel_axis && scales.block == 0)) &&
         (!result.is_quantized() || result.is_quantized_per_tensor());
}

Rescaling rescaling(const Encoding& x, const Encoding& weights, const Tensor& bias, const Encoding& result,
                    int64_t channels) {
  const auto entry = [](const auto& list, int64_t channel) { return list[list.size() == 1 ? 0 : channel]; };
  Rescaling how;
  bool bias_is_in_sums = bias.type().is_quantized() && bias.type().quantization->block == 0;
  for (int64_t channel = 0; channel < channels; ++channel) {
    const double sum_scale = double{x.scale()} * entry(weights.quantization->scales, channel);
    how.weight_zeros.push_back(entry(weights.quantization->zeros, channel));
    how.multipliers.push_back(static_cast<float>(sum_scale / result.scale()));
    // Files hold the product rounded to float32.
    bias_is_in_sums = bias_is_in_sums && entry(bias.type().quantization->zeros, channel) == 0 &&
                      std::abs(entry(bias.type().quantization->scales, channel) - sum_scale) <= 1e-6 * sum_scale;
  }
  how.biases = bias_is_in_sums ? bias.integers() : std::vector<int64_t>(channels);
  if (bias && !bias_is_in_sums) {
    how.late_biases = bias.dequantized().read<float>();
    for (float& late : how.late_biases) late /= result.scale();
  }
  return how;
}

WindowAxes Conv::axes(const Shape& x, const Shape& weights) const { return window.resolve(x, kernel_of(weights)); }

void Conv::infer(Inputs in, Types out) const {
  out[0].dtype = result_dtype(in);
  out[0].shape = Shape::filled(in[kWeights].rank(), kUnknown);
  out[0].shape[-1] = in[kWeights].shape()[0];
  infer_convolution(in, groups, axes(in[kX].shape(), in[kWeights].shape()), out[0]);
}

void Conv::reference(Inputs in, Outputs out) const {
  convolve(in, out[0], axes(in[kX].shape(), in[kWeights].shape()), groups, false);
}

std::string Conv::describe() const { return describe_convolution(window, groups); }

WindowAxes ConvTranspose::axes(Inputs in) const {
  const Shape sizes = in[kOutputSizes] ? Shape(in[kOutputSizes].integers()) : Shape();
  return window.resolve_transposed(in[kX].shape(), kernel_of(in[kWeights].shape()), output_padding, sizes);
}

void ConvTranspose::infer(Inputs in, Types out) const {
  out[0].dtype = result_dtype(in);
  out[0].shape = Shape::filled(in[kWeights].rank(), kUnknown);
  out[0].shape[-1] = in[kWeights].shape()[0];
  infer_convolution(in, groups, axes(in), out[0]);
}

void ConvTranspose::reference(Inputs in, Outputs out) const { convolve(in, out[0], axes(in), groups, true); }

std::string ConvTranspose::describe() const { return describe_convolution(window, groups); }

MatMul::Sizes MatMul::sizes(const Shape& a, const Shape& b) const {
  require(a.rank() > 0 && b.rank() > 0, "shapes {} and {} can't be multiplied", a, b);
  Sizes result;
  result.a_batch = a.slice(0, std::max(a.rank() - 2, 0));
  result.b_batch = b.slice(0, std::max(b.rank() - 2, 0));
  result.batch = broadcast(result.a_batch, result.b_batch);
  result.rows = a.rank() == 1 ? 1 : a[transpose_a ? -1 : -2];
  result.depth = a[transpose_a && a.rank() > 1 ? -2 : -1];
  result.columns = b.rank() == 1 ? 1 : b[column_axis(b)];
  require(may_equal(result.depth, b[transpose_b || b.rank() == 1 ? -1 : -2]), "shapes {} and {} can't be multiplied", a,
          b);
  return result;
}

void MatMul::infer(Inputs in, Types out) const {
  out[0].dtype = result_dtype(in);
  const Sizes size = sizes(in[kX].shape(), in[kWeights].shape());
  // Zero points for rows may repeat along the batch, or cover it.
  const int64_t all_rows = times(size.a_batch.count(), size.rows);
  const bool covers_batch =
      in[kXZero] && in[kXZero].shape().is_ranked() && !transpose_a && may_equal(in[kXZero].count(), all_rows);
  check_extras(in, size.columns, covers_batch ? all_rows : size.rows);
  out[0].shape = size.batch;
  if (in[kX].rank() > 1) out[0].shape.push_back(size.rows);
  if (in[kWeights].rank() > 1) out[0].shape.push_back(size.columns);
}

void MatMul::reference(Inputs in, Outputs out) const {
  const Sizes size = sizes(in[kX].shape(), in[kWeights].shape());
  const Shape a_strides = broadcast_strides(size.a_batch, size.batch);
  const Shape b_strides = broadcast_strides(size.b_batch, size.batch);
  const int64_t a_row = transpose_a ? 1 : size.depth;
  const int64_t a_step = transpose_a ? size.rows : 1;
  const int64_t b_column = transpose_b ? size.depth : 1;
  const int64_t b_step = transpose_b ? 1 : size.columns;
  const Layout layout = {in[kX].rank() - (transpose_a ? 1 : 2), column_axis(in[kWeights].shape()), size.columns};

  sum_products(in, out[0], layout, [&](const auto& a, const auto& b, auto& sums) {
    auto* sum = sums.data();
    Shape index = Shape::filled(size.batch.rank(), 0);
    do {
      const auto* left = a.data() + offset_of(index, a_strides) * size.rows * size.depth;
      const auto* right = b.data() + offset_of(index, b_strides) * size.depth * size.columns;
      for (int64_t row = 0; row < size.rows; ++row, sum += size.columns)
        for (int64_t k = 0; k < size.depth; ++k)
          for (int64_t column = 0; column < size.columns; ++column)
            sum[column] += left[row * a_row + k * a_step] * right[column * b_column + k * b_step];
    } while (next_index(index, size.batch));
  });
}

std::string MatMul::describe() const {
  return transpose_a ? (transpose_b ? "both transposed" : "a transposed") : (transpose_b ? "b transposed" : "");
}

}  // namespace ulna::ops
