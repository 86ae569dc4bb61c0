// On x86-64 without VNNI, ONNX Runtime sums pairs of uint8 by int8 products in 16 bits. Those sums saturate, and the
// answers are then far off. It multiplies by uint8 weights exactly.
#include <algorithm>

#include "formats/onnx/write/write.h"
#include "graph/control.h"
#include "graph/emit.h"
#include "ulna/ops/products.h"

namespace ulna::onnx {
namespace {

enum Input : uint8_t { kX, kWeights, kWeightZero = 4 };

constexpr int kShift = 128;

bool is_constant_int8(const Value* value) { return value->is_constant() && value->type.dtype == DType::i8; }

bool can_saturate(const Node& node) {
  if (!node.op.is<ops::Conv>() && !node.op.is<ops::MatMul>()) return false;
  // ONNX Runtime makes uint8 of quantized int8 inputs, though not of plain ones.
  const Type& x = node.inputs[kX]->type;
  if (x.dtype != DType::u8 && !(x.dtype == DType::i8 && x.is_quantized())) return false;
  const Value* zero = node.input(kWeightZero);
  if (!is_constant_int8(node.inputs[kWeights]) || (zero && !is_constant_int8(zero))) return false;
  return std::ranges::any_of(node.inputs[kWeights]->known.elements<int8_t>(),
                             [](int8_t weight) { return weight < -kShift / 2 || weight > kShift / 2; });
}

Tensor shifted(const Tensor& signed_bytes) {
  Encoding encoding{DType::u8};
  if (signed_bytes.type().is_quantized()) {
    Quantization quantization = *signed_bytes.type().quantization;
    for (int32_t& zero : quantization.zeros) zero += kShift;
    encoding = Encoding::quantized(DType::u8, std::move(quantization));
  }
  const Tensor result = signed_bytes.clone().as({encoding, signed_bytes.shape()});
  for (uint8_t& byte : result.elements<uint8_t>()) byte ^= kShift;
  return result;
}

}  // namespace

void make_weights_unsigned(Graph& graph) {
  for (Node* node : graph.sorted()) {
    for (Graph* subgraph : subgraphs(*node)) make_weights_unsigned(*subgraph);
    if (!can_saturate(*node)) continue;
    const Value *weights = node->inputs[kWeights], *zero = node->input(kWeightZero);
    graph.set_input(*node, kWeights, graph.constant(shifted(weights->known), weights->name));
    if (!weights->type.is_quantized())
      graph.set_input(*node, kWeightZero,
                      zero ? graph.constant(shifted(zero->known)) : scalar(graph, kShift, DType::u8));
  }
}

}  // namespace ulna::onnx
