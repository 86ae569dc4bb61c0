#include "formats/onnx/write/step.h"

namespace ulna::onnx {
namespace {

DType wider(DType dtype, Takes takes) {
  if (takes == Takes::anything) return dtype;
  if (dtype == DType::bf16) return DType::f32;
  if (takes == Takes::any_integer || is_float(dtype)) return dtype;
  return size_of(dtype) < 4 ? DType::i32 : dtype == DType::u32 ? DType::i64 : dtype;
}

}  // namespace

Exprs emit_stored(const Standard& op, const Exprs& inputs) {
  Graph& graph = inputs[0].graph();
  return exprs_of(graph, graph.add_node(op, values_of(inputs), {op.results.begin(), op.results.end()})->outputs);
}

Exprs emit(Standard op, Exprs inputs) {
  for (Expr& input : inputs)
    if (input) input = dequantized(input);
  const std::vector<Type> wanted = op.results;
  for (Type& result : op.results) result = {result.real_dtype(), result.shape};
  Exprs results = emit_stored(op, inputs);
  for (size_t i = 0; i < results.size(); ++i) results[i] = encoded(results[i], wanted[i]);
  return results;
}

Expr emit_alike(const std::string& kind, const Exprs& inputs, const Settings& attributes) {
  const Type& first = inputs[0].type();
  return emit({kind, attributes, {{first.real_dtype(), first.shape}}}, inputs)[0];
}

Expr retyped(Expr x, const Encoding& encoding) {
  const Type type(encoding, x.type().shape);
  if (x.type() == type) return x;
  return x.value()->is_constant() ? x.constant(x.known().as(type)) : emit_stored({"Identity", {}, {type}}, {x})[0];
}

Expr before_dequantizing(Expr x) {
  const Node* node = x ? x.value()->producer : nullptr;
  const bool is_copy = node && node->op.is<ops::Identity>() && x.type().encoding() == Encoding{DType::f32};
  return is_copy ? Expr(x.graph(), node->inputs[0]) : x;
}

Expr Step::indices(size_t slot) const { return (*this)[slot] ? (*this)[slot].cast(DType::i64) : Expr(); }

Expr Step::list(size_t slot) const {
  const Expr x = indices(slot);
  return !x || (x.is_ranked() && x.rank() == 1) ? x : x.reshape({-1});
}

Expr Step::scalar(size_t slot, DType dtype) const {
  if (!(*this)[slot]) return {};
  const Expr x = (*this)[slot].cast(dtype);
  return x.type().shape == Shape{} ? x : x.reshape({});
}

Exprs Step::as(const std::string& kind, const Exprs& inputs, const Settings& attributes) const {
  Standard op{kind, attributes};
  for (const Value* output : node.outputs) op.results.push_back(output->type);
  return emit(op, inputs);
}

Expr Step::channels_first(Standard op, Exprs inputs, int rank) const {
  const Shape last = result().shape.is_ranked() ? result().shape : Shape::filled(rank, kUnknown);
  const Encoding encoding = result().is_quantized_per_tensor() ? result().encoding() : Encoding{result().real_dtype()};
  const Shape first = last.slice(0, rank - 1).splice(1, 1, {last[-1]});
  for (Type& earlier : op.results) earlier.shape = first;
  op.results.emplace_back(encoding, first);
  inputs[0] = inputs[0].channels_first(rank);
  return emit(op, inputs).back().channels_last(rank);
}

Exprs on_wider_dtype(const Step& step, Takes takes) {
  const size_t first = step.node.op.is<ops::Select>() ? 1 : 0;  // A condition stays one.
  if (!step[first]) return {};
  const DType narrow = step.real_dtype(first), wide = wider(narrow, takes);
  if (wide == narrow) return {};

  Exprs inputs = step.inputs();
  for (Expr& input : std::span(inputs).subspan(first))
    if (input && input.type().real_dtype() == narrow) input = input.cast(wide);
  Exprs results = inputs[0].apply_for(step.node.outputs.size(), step.node.op, {inputs.begin() + 1, inputs.end()});
  for (size_t i = 0; i < results.size(); ++i) results[i] = results[i].cast(step.node.outputs[i]->type.real_dtype());
  return results;
}

}  // namespace ulna::onnx
