// Functions of single elements.
#include <numbers>

#include "formats/onnx/tensors.h"
#include "formats/onnx/write/step.h"
#include "ulna/ops/bits.h"
#include "ulna/ops/random.h"

namespace ulna::onnx {
namespace {

template <class Fn>
struct Named {
  Fn fn;
  const char* kind;
};

// clang-format off
constexpr Named<UnaryFn> kUnaryKinds[] = {
    {UnaryFn::abs, "Abs"}, {UnaryFn::neg, "Neg"}, {UnaryFn::sign, "Sign"}, {UnaryFn::ceil, "Ceil"},
    {UnaryFn::floor, "Floor"}, {UnaryFn::round, "Round"}, {UnaryFn::sqrt, "Sqrt"}, {UnaryFn::reciprocal, "Reciprocal"},
    {UnaryFn::exp, "Exp"}, {UnaryFn::log, "Log"}, {UnaryFn::erf, "Erf"}, {UnaryFn::sin, "Sin"}, {UnaryFn::cos, "Cos"},
    {UnaryFn::tan, "Tan"}, {UnaryFn::asin, "Asin"}, {UnaryFn::acos, "Acos"}, {UnaryFn::atan, "Atan"},
    {UnaryFn::sinh, "Sinh"}, {UnaryFn::cosh, "Cosh"}, {UnaryFn::tanh, "Tanh"}, {UnaryFn::asinh, "Asinh"},
    {UnaryFn::acosh, "Acosh"}, {UnaryFn::atanh, "Atanh"}, {UnaryFn::sigmoid, "Sigmoid"},
    {UnaryFn::softplus, "Softplus"}, {UnaryFn::softsign, "Softsign"}, {UnaryFn::mish, "Mish"}, {UnaryFn::gelu, "Gelu"},
    {UnaryFn::hard_swish, "HardSwish"}, {UnaryFn::invert, "BitwiseNot"}, {UnaryFn::is_nan, "IsNaN"},
    {UnaryFn::is_inf, "IsInf"},
};
constexpr Named<BinaryFn> kBinaryKinds[] = {
    {BinaryFn::add, "Add"}, {BinaryFn::sub, "Sub"}, {BinaryFn::mul, "Mul"}, {BinaryFn::div, "Div"},
    {BinaryFn::min, "Min"}, {BinaryFn::max, "Max"}, {BinaryFn::equal, "Equal"}, {BinaryFn::less, "Less"},
    {BinaryFn::less_equal, "LessOrEqual"}, {BinaryFn::greater, "Greater"}, {BinaryFn::greater_equal, "GreaterOrEqual"},
    {BinaryFn::bit_and, "BitwiseAnd"}, {BinaryFn::bit_or, "BitwiseOr"}, {BinaryFn::bit_xor, "BitwiseXor"},
};
constexpr Named<BinaryFn> kLogicalKinds[] = {
    {BinaryFn::bit_and, "And"}, {BinaryFn::bit_or, "Or"}, {BinaryFn::bit_xor, "Xor"}, {BinaryFn::min, "And"},
    {BinaryFn::max, "Or"}, {BinaryFn::equal, "Equal"}, {BinaryFn::not_equal, "Xor"},
};
// clang-format on

// Null if there is none.
template <class Fn, size_t kCount>
const char* kind_of(Fn fn, const Named<Fn> (&kinds)[kCount]) {
  const Named<Fn>* found = std::ranges::find(kinds, fn, &Named<Fn>::fn);
  return found == std::end(kinds) ? nullptr : found->kind;
}

Exprs unary(const Step& step) {
  const auto& op = step.op<ops::Unary>();
  const Expr x = step[0];
  const DType dtype = step.real_dtype();
  if (dtype == DType::boolean) return step.as("Not", {x});
  if (Exprs wide = on_wider_dtype(step, Takes::wide_integers); !wide.empty()) return wide;

  const auto alpha = static_cast<float>(op.alpha), beta = static_cast<float>(op.beta);
  const bool rounds = op.fn == UnaryFn::ceil || op.fn == UnaryFn::floor || op.fn == UnaryFn::round;
  if (is_integer(dtype) && rounds) return {x};
  if (dtype == DType::u64 && op.fn == UnaryFn::neg) return {x.number(0, dtype) - x};
  switch (op.fn) {
    case UnaryFn::square:
      return step.as("Mul", {x, x});
    case UnaryFn::rsqrt:
      return {x.apply(UnaryFn::sqrt).apply(UnaryFn::reciprocal)};
    case UnaryFn::silu:
      return {x * x.apply(UnaryFn::sigmoid)};
    case UnaryFn::gelu_tanh:
      return step.as("Gelu", {x}, {{"approximate", "tanh"}});
    case UnaryFn::hard_sigmoid:
      return step.as("HardSigmoid", {x}, {{"alpha", alpha}, {"beta", beta}});
    case UnaryFn::leaky_relu:
      return step.as("LeakyRelu", {x}, {{"alpha", alpha}});
    case UnaryFn::elu:
      return step.as("Elu", {x}, {{"alpha", alpha}});
    case UnaryFn::clamp:
      if (is_float(dtype) && op == ops::Unary::relu()) return step.as("Relu", {x});
      return step.as("Clip", {x, x.number(op.alpha, dtype), x.number(op.beta, dtype)});
    default:
      require(kind_of(op.fn, kUnaryKinds) != nullptr, "it has no {}", op.fn);
      return step.as(kind_of(op.fn, kUnaryKinds), {x});
  }
}

Expr arc_tangent(Expr y, Expr x) {
  // The reciprocal tells the two zeros apart.
  const auto is_negative = [](Expr it) { return min(it, it.apply(UnaryFn::reciprocal)) < 0; };
  const Expr angle = (equal(y, 0) & equal(x, 0)).select(y, (y / x).apply(UnaryFn::atan));
  const Expr half_turn = is_negative(y).select(y.number(-std::numbers::pi, y.dtype()), std::numbers::pi);
  return is_negative(x).select(angle + half_turn, angle);
}

Expr floor_mod(Expr a, Expr b) {
  const Expr rest = a.apply(BinaryFn::trunc_mod, b);
  return (rest * b.apply(UnaryFn::sign) < 0).select(rest + b, rest);
}

// ONNX shifts only unsigned numbers, and by less than their width.
Expr shifted(Expr a, Expr count, bool is_left) {
  const Expr sign = is_left || a.dtype() == DType::u64 ? Expr() : -(a < 0).cast(a.dtype());
  const Expr bits = (sign ? a.apply(BinaryFn::bit_xor, sign) : a).cast(DType::u64), steps = count.cast(DType::u64);
  const Standard shift{"BitShift", {{"direction", is_left ? "LEFT" : "RIGHT"}}, {{DType::u64, Shape::unranked()}}};
  const Expr moved = emit(shift, {bits, min(steps, 63)})[0].cast(a.dtype()) * (steps < 64).cast(a.dtype());
  return sign ? moved.apply(BinaryFn::bit_xor, sign) : moved;
}

Exprs power(const Step& step) {
  const DType base = step.real_dtype(0), exponent = step.real_dtype(1);
  if (base == exponent && base != DType::u64) return step.as("Pow", step.inputs());
  const Expr a = base == DType::u64 ? step[0].cast(DType::i64) : step[0].widened();
  const Expr b = is_float(exponent) ? step[1].widened() : step[1].cast(DType::i64);
  return {emit({"Pow", {}, {{a.type().real_dtype(), step.result().shape}}}, {a, b})[0]};
}

Exprs binary(const Step& step) {
  const BinaryFn fn = step.op<ops::Binary>().fn;
  const DType dtype = step.real_dtype();
  if (const char* kind = kind_of(fn, kLogicalKinds); kind && dtype == DType::boolean)
    return step.as(kind, step.inputs());
  if (Exprs wide = on_wider_dtype(step, Takes::wide_integers); !wide.empty()) return wide;
  if (const char* kind = kind_of(fn, kBinaryKinds)) return step.as(kind, step.inputs());

  const Expr a = dequantized(step[0]), b = dequantized(step[1]);
  switch (fn) {
    case BinaryFn::squared_difference:
      return {(a - b).apply(UnaryFn::square)};
    case BinaryFn::atan2:
      return {arc_tangent(a, b)};
    case BinaryFn::floor_div:
      return {is_float(dtype) ? (a / b).apply(UnaryFn::floor) : (a - a.apply(BinaryFn::floor_mod, b)) / b};
    case BinaryFn::floor_mod:
      return is_float(dtype) ? Exprs{floor_mod(a, b)} : step.as("Mod", {a, b});
    case BinaryFn::trunc_mod:
      return is_float(dtype) ? step.as("Mod", {a, b}, {{"fmod", 1}}) : Exprs{a - a / b * b};
    case BinaryFn::pow:
      return power(step);
    case BinaryFn::prelu:
      if (is_float(dtype) && surely_equal(a.type().shape, step.result().shape)) return step.as("PRelu", {a, b});
      return {(a < 0).select(a * b, a)};
    case BinaryFn::not_equal:
      return {equal(a, b).apply(UnaryFn::invert)};
    case BinaryFn::shift_left:
    case BinaryFn::shift_right:
      return {shifted(a, b, fn == BinaryFn::shift_left)};
    default:
      fail("it has no {}", fn);
  }
}

Exprs cast(const Step& step) {
  const DType to = step.op<ops::Cast>().to;
  return to == step.real_dtype() ? Exprs{step[0]} : step.as("Cast", {step[0]}, {{"to", element_code(to)}});
}

// Integers wrap in a cast.
Exprs bit_cast(const Step& step) {
  const DType from = step.real_dtype(), to = step.op<ops::BitCast>().to;
  if (from == to || (!is_float(from) && !is_float(to))) return {step[0].cast(to)};
  return step.as("BitCast", {step[0]}, {{"to", element_code(to)}});
}

// ONNX leaves the generator to the engine, so only the distribution carries over.
Exprs random(const Step& step) {
  const auto& op = step.op<ops::Random>();
  const Expr like = step[0].number(0, DType::f32).expand({step.list(0)});
  // Its seed is a float32, and two nodes with the same one would draw the same numbers.
  const auto seed = static_cast<float>((op.seed + step.node.id) * 0x9e3779b97f4a7c15 >> 40);
  return step.as(op.is_normal ? "RandomNormalLike" : "RandomUniformLike", {like}, {{"seed", seed}});
}

constexpr Translator kRows[] = {
    {"Binary", binary},
    {"BitCast", bit_cast, Takes::anything},
    {"Cast", cast, Takes::anything},
    {"Random", random},
    {"Select", [](const Step& step) { return step.as("Where", step.inputs()); }, Takes::wide_integers},
    {"Unary", unary},
};

}  // namespace

Translators elementwise_translators() { return kRows; }

}  // namespace ulna::onnx
