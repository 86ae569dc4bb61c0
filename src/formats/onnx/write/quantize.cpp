// Quantization. A value's encoding becomes a QuantizeLinear where it is written, and a DequantizeLinear where it is
// read.
#include "ulna/ops/quantize.h"

#include "formats/common.h"
#include "formats/onnx/write/step.h"
#include "ulna/ops/bits.h"

namespace ulna::onnx {
namespace {

// As the operands and attributes of Quantize and Dequantize.
struct Scales {
  Expr scale, zero;
  int axis;
  int64_t block;

  bool is_single() const { return scale.is_ranked() && scale.type().shape.count() == 1; }

  // The scales or the zeros, as ONNX wants them.
  Expr operand(Expr numbers) const {
    if (is_single()) return numbers.type().shape == Shape{} ? numbers : numbers.reshape({});
    return block > 0 || (numbers.is_ranked() && numbers.rank() == 1) ? numbers : numbers.reshape({-1});
  }

  // The same, shaped to broadcast against x.
  Expr spread(Expr numbers, Expr x) const {
    if (is_single()) return operand(numbers);
    if (block > 0) return numbers.gather(axis, x.dim(axis).iota() / block);
    return {x.graph(), along(x.graph(), operand(numbers).value(), axis, x.rank())};
  }

  Settings attributes() const {
    if (is_single()) return {};
    return block > 0 ? Settings{{"axis", axis}, {"block_size", block}} : Settings{{"axis", axis}};
  }

  bool has_zero() const {
    return zero && !(zero.is_known() && std::ranges::count(zero.known().integers(), 0) == zero.known().count());
  }
};

Scales scales_of(const Encoding& encoding, Expr x) {
  const auto& [scales, zeros, axis, block] = *encoding.quantization;
  Shape shape = scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)};
  if (block > 0 && scales.size() > 1) {
    shape = x.type().shape;
    shape[axis] = ceil_div(shape[axis], block);
  }
  return {x.constant(Tensor::of(scales, shape)), x.constant(Tensor::of(zeros, shape).cast(encoding.dtype)), axis,
          block};
}

bool is_short_integer(DType dtype) { return is_integer(dtype) && size_of(dtype) <= 2; }

// The biases of 16-bit models are int64, but seldom need to be.
Expr narrowed(Expr x) {
  if (x.dtype() != DType::i64 || !x.value()->is_constant()) return x;
  const Tensor narrow = x.known().cast(DType::i32);
  return narrow.cast(DType::i64) == x.known() ? x.constant(narrow) : x;
}

Expr dequantize_by(Expr stored, const Scales& by) {
  const Expr x = by.has_zero() ? stored : narrowed(stored);
  const DType real = by.scale.dtype();
  if (real == DType::f64 || !(is_short_integer(x.dtype()) || (x.dtype() == DType::i32 && !by.has_zero()))) {
    const DType exact = by.has_zero() || real == DType::f64 ? DType::f64 : DType::f32;
    const Expr steps = by.has_zero() ? x.cast(exact) - by.spread(by.zero, x).cast(exact) : x.cast(exact);
    return (steps * by.spread(by.scale, x).cast(exact)).cast(real);
  }
  const Expr zero = by.zero && x.dtype() != DType::i32 ? by.operand(by.zero.cast(x.dtype())) : Expr();
  const Standard op{"DequantizeLinear", by.attributes(), {{real, x.type().shape}}};
  return emit_stored(op, {x, by.operand(by.scale), zero})[0];
}

Expr quantize_by(Expr x, const Scales& by, const Encoding& to) {
  const Expr real = x.cast(by.scale.dtype());
  if (real.dtype() == DType::f64 || !is_short_integer(to.dtype)) {
    Expr steps = (real / by.spread(by.scale, x)).apply(UnaryFn::round).cast(DType::f64);
    if (by.has_zero()) steps = steps + by.spread(by.zero, x).cast(DType::f64);
    return retyped(steps.apply(ops::Unary::clamp(lowest(to.dtype), highest(to.dtype))).cast(to.dtype), to);
  }
  const Expr zero = by.zero ? by.zero.cast(to.dtype) : x.number(0, to.dtype).expand({by.scale.dims()});
  const Standard op{"QuantizeLinear", by.attributes(), {{to, x.type().shape}}};
  return emit_stored(op, {real, by.operand(by.scale), by.operand(zero)})[0];
}

Exprs quantize(const Step& step) {
  const auto& op = step.op<ops::Quantize>();
  return {quantize_by(step[0], {step[1], step[2], op.axis, op.block}, {op.to})};
}

Exprs dequantize(const Step& step) {
  const auto& op = step.op<ops::Dequantize>();
  return {dequantize_by(dequantized(step[0]), {step[1], step[2], op.axis, op.block})};
}

Exprs reinterpret(const Step& step) {
  const Expr stored = retyped(step[0], {step[0].dtype()});
  return {retyped(stored.apply(ops::BitCast{step.result().dtype}), step.result())};
}

Expr rounded_away(Expr x) { return x.apply(UnaryFn::sign) * (x.apply(UnaryFn::abs) + 0.5).apply(UnaryFn::floor); }

// ONNX has only one of the schemes. The others follow DynamicQuantize::choose.
Exprs dynamic_quantize(const Step& step) {
  using Scheme = ops::DynamicQuantize::Scheme;
  const auto& op = step.op<ops::DynamicQuantize>();
  const Expr x = dequantized(step[0]);
  if (op.scheme == Scheme::unsigned_range && op.kept_axes == 0) return step.as("DynamicQuantizeLinear", {x});

  const Expr axes = op.kept_axes == 0 ? Expr() : x.axes_from(op.kept_axes);
  const Expr low = min(x.reduce(ReduceFn::min, axes, op.kept_axes > 0), 0);
  const Expr high = max(x.reduce(ReduceFn::max, axes, op.kept_axes > 0), 0);
  const Expr has_range = low < high, one = x.number(1, DType::f32);
  const auto store = [](Expr steps, double least, DType dtype) {
    return steps.apply(ops::Unary::clamp(least, highest(dtype))).cast(dtype);
  };

  if (op.scheme == Scheme::unsigned_range) {
    const Expr scale = has_range.select((high - low) / 255, 1), zero = (-low / scale).apply(UnaryFn::round);
    return {store((x / scale).apply(UnaryFn::round) + zero, 0, DType::u8), scale, store(zero, 0, DType::u8)};
  }
  if (op.scheme == Scheme::symmetric) {
    const Expr reach = has_range.select(max(-low, high), 127);
    const Expr zero = x.number(0, DType::i8).expand({reach.dims()});
    return {store(rounded_away(x * (x.number(127, DType::f32) / reach)), -127, DType::i8), reach / 127, zero};
  }
  const Expr bottom = low.cast(DType::f64), top = high.cast(DType::f64);
  const Expr size = has_range.select((top - bottom) / 255, 1), below = -bottom / size, above = top / size;
  const Expr exact_zero = (below + 128 < above + 127).select(below - 128, -above + 127);
  const Expr zero = has_range.select(rounded_away(exact_zero).cast(DType::f32), 0), scale = size.cast(DType::f32);
  return {store(rounded_away(zero + x * (one / scale)), -128, DType::i8), scale, store(zero, -128, DType::i8)};
}

constexpr Translator kRows[] = {
    {"Dequantize", dequantize},
    {"DynamicQuantize", dynamic_quantize},
    {"Identity", [](const Step& step) -> Exprs { return {step[0]}; }, Takes::anything},
    {"Quantize", quantize},
    {"Reinterpret", reinterpret, Takes::anything},
};

}  // namespace

Expr dequantized(Expr x) {
  if (!x.type().is_quantized()) return x;
  return dequantize_by(retyped(x, {x.dtype()}), scales_of(x.type(), x));
}

Expr encoded(Expr x, const Encoding& encoding) {
  if (x.type().encoding() == encoding) return x;
  if (!encoding.is_quantized()) return dequantized(x).cast(encoding.dtype);
  return quantize_by(dequantized(x), scales_of(encoding, x), encoding);
}

Translators quantize_translators() { return kRows; }

}  // namespace ulna::onnx
