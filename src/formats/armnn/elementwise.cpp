// Layers that compute each element from those at the same place, and those that compute nothing.
#include "formats/armnn/importer.h"

namespace ulna::armnn {
namespace {

using fb::Kind;

constexpr Unary kUnary[] = {Unary::abs,    Unary::rsqrt, Unary::sqrt, Unary::exp, Unary::neg,
                            Unary::invert, Unary::log,   Unary::sin,  Unary::ceil};
constexpr Binary kArithmetic[] = {
    Binary::add, Binary::div, Binary::max, Binary::min, Binary::mul, Binary::sub, Binary::squared_difference,
    Binary::pow};
constexpr Binary kComparisons[] = {Binary::equal, Binary::greater,    Binary::greater_equal,
                                   Binary::less,  Binary::less_equal, Binary::not_equal};
constexpr Binary kLogic[] = {Binary::bit_and, Binary::bit_or};

Values apply(const Call& call, Unary fn) { return call.finish(ops::Unary{fn}, {call[0]}); }

Values apply(const Call& call, Binary fn) { return call.finish(ops::Binary{fn}, {call[0], call[1]}); }

template <auto kFn>
Values fixed(Call& call) {
  return apply(call, kFn);
}

template <const auto& kChoices>
Values chosen(Call& call) {
  return apply(call, pick(kChoices, call.descriptor<fb::Function>().function(), "operation"));
}

Values activation(Call& call) {
  using enum layers::ActivationFn;
  const auto& own = call.descriptor<fb::Activation>();
  const auto fn =
      pick({sigmoid, tanh, linear, relu, bounded_relu, soft_relu, leaky_relu, abs, sqrt, square, elu, hard_swish, gelu},
           own.function(), "function");
  return call.lower(layers::Activation{fn, own.a(), own.b()}, {call[0]});
}

// It ignores quantization on both sides. To 8 or 16 bits it rounds and saturates, and to more it truncates.
Values cast_stored(Call& call) {
  Graph& graph = call.graph;
  const DType to = call.results[0].dtype;
  require(to != DType::none, "its result has no type");
  Value* x = reinterpret(graph, call[0], {call[0]->type.dtype});
  if (!is_integer(to) || size_of(to) > 2) return {cast(graph, x, to)};
  return {reinterpret(graph, encode(graph, cast(graph, x, DType::f32), Encoding::quantized(to, 1, 0)), {to})};
}

// The declared encoding does the work.
Values convert(Call& call) { return {call[0]}; }

// Its output slot has the last word on the quantization, unless the elements have a scale for each channel.
Values constant(Call& call) {
  const Slot own = call.constant(call.fields, 1);
  require(own.value != nullptr, "it has no elements");
  Type& result = call.results[0];
  if (result.dtype == DType::none || (own.declared.is_quantized() && !own.declared.is_quantized_per_tensor()))
    result = own.declared;
  return {own.value};
}

// (data, condition). Only one output is meant to be read, so both may have the data.
Values switch_marker(Call& call) { return {call[0], call[0]}; }

constexpr Row kRows[] = {
    {Kind::Abs, fixed<Unary::abs>},
    {Kind::Activation, activation},
    {Kind::Addition, fixed<Binary::add>},
    {Kind::Cast, cast_stored},
    {Kind::Comparison, chosen<kComparisons>},
    {Kind::Constant, constant},
    {Kind::Dequantize, convert},
    {Kind::Division, fixed<Binary::div>},
    {Kind::ElementwiseBinary, chosen<kArithmetic>},
    {Kind::ElementwiseUnary, chosen<kUnary>},
    {Kind::Equal, fixed<Binary::equal>},
    {Kind::Floor, fixed<Unary::floor>},
    {Kind::Greater, fixed<Binary::greater>},
    {Kind::LogicalBinary, chosen<kLogic>},
    {Kind::Maximum, fixed<Binary::max>},
    {Kind::Minimum, fixed<Binary::min>},
    {Kind::Multiplication, fixed<Binary::mul>},
    {Kind::Prelu, fixed<Binary::prelu>},
    {Kind::Quantize, convert},
    {Kind::Rsqrt, fixed<Unary::rsqrt>},
    {Kind::Subtraction, fixed<Binary::sub>},
    {Kind::Switch, switch_marker, "Both outputs are the first input."},
};

}  // namespace

Rows elementwise_rows() { return kRows; }

}  // namespace ulna::armnn
