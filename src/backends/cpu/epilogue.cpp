#include "backends/cpu/epilogue.h"

#include "backends/cpu/broadcasts.h"

namespace ulna::cpu {

Epilogue::Epilogue(const Request& request, Abilities abilities, Step& step)
    : low_(static_cast<float>(lowest(request.node.output()->type.dtype))),
      high_(static_cast<float>(highest(request.node.output()->type.dtype))) {
  const Value* result = request.node.output();
  Nodes rest = request.epilogue;
  const size_t first_slot = step.inputs.size();
  const auto take_if = [&](const auto& take) {
    if (rest.empty() || result->only_user() != rest[0] ||
        rest[0]->output()->type.encoding() != result->type.encoding() || !take(*rest[0]))
      return;
    result = rest[0]->output();
    rest = rest.subspan(1);
  };
  if (abilities == Abilities::scales_residual_and_bounds) {
    const size_t taken = take_scales(rest, result, step);
    abilities = taken > 0 ? Abilities::residual_and_bounds : Abilities::none;
    if (taken > 0) result = rest[taken - 1]->output();
    rest = rest.subspan(taken);
  }
  if (abilities == Abilities::residual_and_bounds)
    take_if([&](const Node& node) { return take_residual(node, result, step); });
  if (abilities != Abilities::none) take_if([&](const Node& node) { return take_bounds(node, result); });
  if (abilities != Abilities::none) take_if([&](const Node& node) { return take_ceilings(node, result); });
  if (!rest.empty()) chain_ = std::make_shared<const Chain>(request.isa, rest, result, step);
  request.epilogue_slots = {first_slot, step.inputs.size()};
}

// A cast and a multiplication, and perhaps an addition. Gives how many nodes that is.
size_t Epilogue::take_scales(Nodes nodes, const Value* result, Step& step) {
  const auto follows = [&](size_t i) {
    return i < nodes.size() && (i == 0 ? result : nodes[i - 1]->output())->only_user() == nodes[i] &&
           nodes[i]->output()->type.dtype == DType::f32;
  };
  // The node's other operand, if it is floats along the columns.
  const auto by_column = [&](size_t i, ops::BinaryFn fn) -> const Value* {
    if (!follows(i) || nodes[i]->op != ops::Binary{fn}) return nullptr;
    const Value* other = nodes[i]->inputs[nodes[i]->inputs[0] == nodes[i - 1]->output() ? 1 : 0];
    const Shape& shape = other->shape();
    const bool fits = shape.is_static() && shape.rank() <= result->rank() &&
                      (shape.count() == 1 || (shape.count() == shape[-1] && shape[-1] == result->shape()[-1]));
    return other->type.dtype == DType::f32 && fits ? other : nullptr;
  };
  const Value* scales = follows(0) && nodes[0]->op.is<ops::Cast>() ? by_column(1, ops::BinaryFn::mul) : nullptr;
  if (!scales) return 0;
  scales_slot_ = static_cast<int>(step.inputs.size());
  step.inputs.push_back(scales);
  low_ = -INFINITY;
  high_ = INFINITY;
  const Value* bias = by_column(2, ops::BinaryFn::add);
  if (bias && bias->is_constant()) late_bias_ = bias;
  return late_bias_ ? 3 : 2;
}

bool Epilogue::take_residual(const Node& node, const Value* result, Step& step) {
  if (result->type.dtype != DType::f32 || node.op != ops::Binary{ops::BinaryFn::add}) return false;
  const Value* other = node.inputs[node.inputs[0] == result ? 1 : 0];
  if (other->type.dtype != DType::f32 || !likely_equal(other->shape(), result->shape())) return false;
  residual_slot_ = static_cast<int>(step.inputs.size());
  step.inputs.push_back(other);
  return true;
}

bool Epilogue::take_bounds(const Node& node, const Value* result) {
  const auto* clamp = node.op.as<ops::Unary>();
  const bool keeps_order = result->type.scale() > 0 && result->type.real_dtype() == DType::f32;
  if (!clamp || clamp->fn != ops::UnaryFn::clamp || !(clamp->alpha <= clamp->beta) || !keeps_order) return false;
  const std::vector<float> bounds =
      Tensor::list<double>({clamp->alpha, clamp->beta}).encoded(result->type).read<float>();
  low_ = bounds[0];
  high_ = bounds[1];
  return true;
}

bool Epilogue::take_ceilings(const Node& node, const Value* result) {
  if (!result->type.is_quantized_per_tensor() || !(result->type.scale() > 0) ||
      node.op != ops::Binary{ops::BinaryFn::min})
    return false;
  const Value* other = node.inputs[node.inputs[0] == result ? 1 : 0];
  if (!other->is_constant() || !other->type.is_quantized() || other->rank() == 0 || result->rank() == 0 ||
      other->known.count() != other->shape()[-1] || other->shape()[-1] != result->shape()[-1])
    return false;
  ceilings_ = other->known.encoded(result->type).read<float>();
  if (std::ranges::min(ceilings_) < low_) ceilings_.clear();
  return !ceilings_.empty();
}

void Epilogue::run(const Chain::Spreads& spreads, const Call& call, int64_t first, int64_t rows, int64_t columns,
                   int64_t stride) const {
  if (!chain_) return;
  if (columns == stride) return chain_->run(spreads, call, first, rows * columns);
  for (int64_t row = 0; row < rows; ++row) chain_->run(spreads, call, first + row * stride, columns);
}

}  // namespace ulna::cpu
