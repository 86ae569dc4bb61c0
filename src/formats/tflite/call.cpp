// An operator's view of its inputs and results, and the steps that several families share.
#include <cmath>

#include "formats/tflite/importer.h"

namespace ulna::tflite {

Value* Call::operator[](size_t slot) const {
  require(optional(slot) != nullptr, "input {} is missing", slot);
  return inputs[slot];
}

Value* Call::plain(size_t slot) const { return reinterpret(graph, (*this)[slot], {(*this)[slot]->type.dtype}); }

Value* Call::stored(size_t slot) const {
  Value* x = (*this)[slot];
  const Encoding to = result();
  require(x->type.dtype == to.dtype, "input {} is {}, but the result is {}", slot, x->type, to.dtype);
  return to.is_quantized_per_tensor() ? reinterpret(graph, x, to) : plain(slot);
}

Value* Call::real(size_t slot) const {
  Value* x = optional(slot);
  if (x == nullptr) return nullptr;
  if (!x->type.is_quantized()) x = reinterpret(graph, x, input(slot).full_encoding());
  require(is_float(x->type.real_dtype()), "input {} is {}, with no quantization", slot, x->type);
  return encode(graph, x, {DType::f32});
}

Value* Call::list(size_t slot) const {
  Value* x = plain(slot);
  require(is_integer(x->type.dtype), "input {} is {}, not integers", slot, x->type);
  if (!x->shape().is_ranked() || x->rank() != 1) x = reshape(graph, x, {-1});
  return folded(graph, cast(graph, x, DType::i64));
}

std::vector<int64_t> Call::integers(size_t slot) const {
  const Tensor& known = (*this)[slot]->known;
  require_support(known.has_data(), "an input {} that is not constant", slot);
  require(is_integer(known.dtype()), "input {} is {}, not integers", slot, known);
  return known.integers();
}

int Call::integer(size_t slot) const {
  const std::vector<int64_t> all = integers(slot);
  require(all.size() == 1 && std::in_range<int>(all[0]), "input {} is not one small number", slot);
  return static_cast<int>(all[0]);
}

Declared Call::input(size_t slot) const { return scope.declared(at(op.inputs(), static_cast<int64_t>(slot), "input")); }

Declared Call::output(size_t slot) const {
  return scope.declared(at(op.outputs(), static_cast<int64_t>(slot), "output"));
}

Value* Call::finish(Op last, Values operands, fb::Activation activation) const {
  if (activation == fb::Activation::NONE) return graph.add(std::move(last), std::move(operands), result());
  const ops::Unary function = activation_function(activation);
  Value* x = graph.add(std::move(last), std::move(operands), function.fn == Unary::clamp ? result() : Encoding{});
  return graph.add(function, {x}, result());
}

void Call::update(size_t slot, Value* value) const {
  require(input(slot).is_variable(), "input {} is not a variable", slot);
  const Type& type = (*this)[slot]->type;
  scope.write(op.inputs()->Get(slot), encode(graph, reshape(graph, value, type.shape), type.encoding()));
}

Values Call::translate(int subgraph, Graph& into, const Values& arguments, Variables& variables) const {
  Scope inner{scope.importer, subgraph, scope.importer.file.subgraph(subgraph), into, variables, scope.depth + 1};
  into.set_sources({source});
  Values results = inner.translate(arguments);
  into.set_sources({source});
  return results;
}

Value* complex_part(Graph& graph, Value* x, int part) {
  return squeeze(graph, slice(graph, x, -1, part, part + 1), {-1});
}

Value* complex_from(Graph& graph, Value* real, Value* imaginary) {
  return concat(graph, {unsqueeze(graph, real, {-1}), unsqueeze(graph, imaginary, {-1})}, -1);
}

ops::Unary activation_function(fb::Activation activation) {
  switch (activation) {
    case fb::Activation::NONE:
      return ops::Unary::clamp(-HUGE_VAL, HUGE_VAL);
    case fb::Activation::RELU:
      return ops::Unary::relu();
    case fb::Activation::RELU_N1_TO_1:
      return ops::Unary::clamp(-1, 1);
    case fb::Activation::RELU6:
      return ops::Unary::clamp(0, 6);
    case fb::Activation::TANH:
      return {Unary::tanh};
    default:
      throw Unsupported(format("fused activation {}", static_cast<int>(activation)));
  }
}

Value* hybrid_weights(Graph& graph, Value* weights) {
  const Type& type = weights->type;
  if (type.dtype != DType::u8 || !type.is_quantized_per_tensor() || type.zero() != 0) return weights;
  return reinterpret(graph, weights, {DType::i8, type.quantization});
}

}  // namespace ulna::tflite
