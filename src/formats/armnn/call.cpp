// A layer's view of its inputs, constants and results.
#include "formats/armnn/importer.h"

namespace ulna::armnn {

Value* Call::operator[](size_t slot) const {
  require(slot < inputs.size(), "input {} is missing", slot);
  return inputs[slot].value;
}

Value* Call::stored(size_t slot) const {
  Value* x = (*this)[slot];
  const Encoding to = without_bias_scale(results[0]);
  if (to.dtype == DType::none) return x;
  require(x->type.dtype == to.dtype, "input {} is {}, but the result is {}", slot, x->type, to.dtype);
  return reinterpret(graph, x, to.is_quantized_per_tensor() ? to : Encoding{to.dtype});
}

Values Call::all_inputs() const {
  Values values;
  for (const Slot& input : inputs) values.push_back(input.value);
  return values;
}

Slot Call::constant(const fb::Tables* tables, int number) const {
  const auto* found = file.field<fb::Constant>(tables, number);
  if (found == nullptr) return {};
  const Tensor tensor = file.read(*found);
  return {graph.constant(tensor.as({tensor.dtype(), tensor.shape()})), tensor.type()};
}

Value* Call::member(int number, std::string_view what) const {
  Value* value = quantized(graph, constant(fields, number));
  require(value != nullptr, "it has no {}", what);
  return value;
}

layers::Lowering Call::lowering(Values operands) const {
  std::vector<Encoding> encodings;
  for (const Type& result : results) encodings.push_back(without_bias_scale(result));
  return {graph, std::move(operands), std::move(encodings)};
}

Layout layout_of(fb::Layout layout) {
  return pick({Layout::nhwc, Layout::nchw, Layout::nhwc, Layout::nchw}, static_cast<size_t>(layout), "layout");
}

Value* quantized(Graph& graph, const Slot& slot) {
  return slot.declared.is_quantized() ? reinterpret(graph, slot.value, slot.declared) : slot.value;
}

Value* scaled_bias(Graph& graph, const Slot& bias, float factor, const Value* weights) {
  if (bias.value == nullptr || bias.declared.is_quantized() || !is_integer(bias.value->type.dtype))
    return quantized(graph, bias);
  require(weights != nullptr && weights->type.is_quantized(), "the bias is {}, with no scale", bias.value->type);
  return in_product_steps(graph, bias.value, factor, *weights->type.quantization);
}

}  // namespace ulna::armnn
