// Recurrent layers: ONNX's own where it has the variant, and otherwise a loop over the time steps.
#include "ulna/ops/recurrent.h"

#include <functional>

#include "formats/common.h"
#include "formats/onnx/write/step.h"
#include "graph/control.h"
#include "ulna/ops/normalize.h"
#include "ulna/ops/products.h"

namespace ulna::onnx {
namespace {

using ops::Activation;
using ops::Gru;
using ops::Lstm;

// What the three layers share. The hidden state is input 2 of each, and the cell state follows it.
struct Layer {
  const Step& step;
  ops::Sequence sequence;
  int64_t gates;
  Expr lengths;
  size_t states = 1;

  Expr time_first(Expr x) const { return sequence.batch_first ? x.transpose({1, 0, 2}) : x; }

  // Quantizes the results that will be anyway, before they are moved into shape.
  Exprs quantized(Exprs results) const {
    for (size_t i = 0; i < step.node.outputs.size(); ++i) {
      const Value* output = step.node.outputs[i];
      const Node* reader = output->only_user();
      const auto* next = reader ? reader->op.as<Standard>() : nullptr;
      const Type& type = next && next->kind == "QuantizeLinear" ? reader->output()->type : output->type;
      if (type.is_quantized_per_tensor()) results[i] = encoded(results[i], type);
    }
    return results;
  }
};

// Empty if ONNX's layers lack it.
std::string name_of(const Activation& activation) {
  if (activation == Activation{{UnaryFn::sigmoid}}) return "Sigmoid";
  if (activation == Activation{{UnaryFn::tanh}}) return "Tanh";
  return activation == Activation{ops::Unary::relu()} ? "Relu" : "";
}

// The gates' equal parts of the first axis, in another order.
Expr reordered(Expr x, const Shape& order) {
  if (!x || order.rank() == 0) return x;
  const Exprs gates = x.split(0, order.rank());
  Exprs parts;
  for (const int64_t gate : order) parts.push_back(gates[gate]);
  return concat(parts, 0);
}

struct Variant {
  Standard op;
  std::vector<Activation> activations;
  Shape gate_order = {};
  Expr recurrent_bias = {};
  Expr peepholes = {};
};

// ONNX's layers take in the product that projects their input. Empty if there is none, or they lack the variant.
Exprs as_layer(const Layer& layer, Variant variant) {
  const Step& step = layer.step;
  Node* product = step[0].value()->producer;
  const auto* matmul = product ? product->op.as<ops::MatMul>() : nullptr;
  std::vector<std::string> names;
  for (const Activation& activation : variant.activations) names.push_back(name_of(activation));
  if (!matmul || matmul->transpose_a || step[0].type().is_quantized() || std::ranges::count(names, "") > 0) return {};
  const Step projection(step.graph, *product);
  const Shape& recurrent = step[1].type().shape;
  if (!projection[1].is_ranked() || projection[1].rank() != 2 || !recurrent.is_ranked() || !is_known(recurrent[1]))
    return {};

  const DType dtype = step.real_dtype();
  const int64_t units = recurrent[1];
  const auto one_way = [](Expr x) { return x ? x.unsqueeze({0}) : x; };
  const auto by_gates = [&](Expr x) { return reordered(x.cast(dtype), variant.gate_order); };
  const auto or_zeros = [&](Expr bias) {
    return bias ? by_gates(bias.reshape({-1})) : step[0].constant(Tensor::zeros({dtype, {layer.gates * units}}));
  };
  Exprs inputs = {layer.time_first(before_dequantizing(projection[0]).with_rank(3)),
                  one_way(by_gates(matmul->transpose_b ? projection[1] : projection[1].transpose({1, 0}))),
                  one_way(by_gates(step[1])),
                  one_way(concat({or_zeros(projection[2]), or_zeros(variant.recurrent_bias)}, 0)),
                  layer.lengths ? layer.lengths.cast(DType::i32) : Expr()};
  for (size_t i = 0; i < layer.states; ++i) inputs.push_back(one_way(before_dequantizing(step[2 + i])));
  inputs.push_back(one_way(variant.peepholes));

  Standard& op = variant.op;
  op.attributes["hidden_size"] = units;
  op.attributes["activations"] = names;
  if (layer.sequence.reverse) op.attributes["direction"] = "reverse";
  if (layer.sequence.clip > 0) op.attributes["clip"] = layer.sequence.clip;
  op.results.assign(step.node.outputs.size(), {dtype, {1, kUnknown, units}});
  op.results[0].shape = {kUnknown, 1, kUnknown, units};
  Exprs results = layer.quantized(emit(op, inputs));
  for (size_t i = 1; i < results.size(); ++i) results[i] = results[i].squeeze({0});
  results[0] = layer.time_first(results[0].squeeze({1}));
  return results;
}

// One time step. It takes the node's inputs, with one step's projection and the states in their slots, and gives the
// next states.
using Cell = std::function<Exprs(const Exprs&)>;

Exprs as_loop(const Layer& layer, const Cell& cell) {
  const Step& step = layer.step;
  const Expr lengths = layer.lengths ? layer.lengths.cast(DType::i64) : Expr();
  const auto in_order = [&](Expr x) {
    if (!layer.sequence.reverse) return x;
    return lengths ? Expr(step.graph, reverse_starts(step.graph, x.value(), lengths.value(), 0, 1)) : x.flip(0);
  };
  Exprs outer = step.inputs();
  outer.resize(Lstm::kProjectionBias + 1);
  const Expr projected = outer[0] = in_order(dequantized(layer.time_first(step[0].with_rank(3))));
  for (size_t i = 0; i < layer.states; ++i) {
    const Expr width = i == 0 ? step[1].dim(1) : step[1].dim(0) / layer.gates;
    outer[2 + i] = step[2 + i] ? dequantized(step[2 + i])
                               : projected.number(0, projected.dtype()).expand({projected.dim(1), width});
  }

  const auto body = std::make_shared<Graph>();
  body->set_sources(step.node.sources);
  const Expr time(*body, body->add_input("time", {DType::i64, {}}));
  body->add_output("", body->add_input("condition", {DType::boolean, {}}));
  Exprs arguments = {Expr()};
  const auto enter = [&](Expr x) {
    arguments.push_back(x);
    return Expr(*body, body->add_input("", x.type()));
  };
  Exprs inner(outer.size());
  for (size_t i = 0; i < layer.states; ++i) inner[2 + i] = enter(outer[2 + i]);
  for (size_t slot = 0; slot < outer.size(); ++slot)
    if (outer[slot] && !inner[slot])
      inner[slot] = outer[slot].is_known() ? time.constant(outer[slot].known()) : enter(outer[slot]);
  inner[0] = inner[0].gather(0, time);

  const Exprs next = cell(inner);
  const Expr goes_on = lengths ? (time < enter(lengths)).unsqueeze({1}) : Expr();
  for (size_t i = 0; i < layer.states; ++i)
    body->add_output("", (goes_on ? goes_on.select(next[i], inner[2 + i]) : next[i]).value());
  body->add_output("", (goes_on ? goes_on.select(next[0], 0) : next[0]).value());

  Exprs results = projected.dim(0).apply_for(layer.states + 1, ops::Loop{body, layer.states}, arguments);
  std::ranges::rotate(results, results.end() - 1);
  results = layer.quantized(results);
  // A loop does not declare how many items it stacks.
  results[0] = layer.time_first(in_order(results[0].reshape({projected.dims(0, 2), step[1].dim(1)})));
  return results;
}

Expr clipped(Expr x, float clip) { return clip > 0 ? x.apply(ops::Unary::clamp(-clip, clip)) : x; }

Expr activated(const Activation& activation, Expr x, float clip = 0) {
  const Expr y = scaled(scaled(clipped(x, clip), activation.inner).apply(activation.function), activation.outer);
  return activation.offset == 0 ? y : y + activation.offset;
}

Expr dense(Expr x, Expr weights, Expr bias = {}) { return x.apply(ops::MatMul{.transpose_b = true}, {weights, bias}); }

Exprs lstm_cell(const Lstm& op, const Exprs& in) {
  enum Gate : uint8_t { kInput, kForget, kCandidate, kOutput };
  constexpr float kEpsilon = 1e-8F;
  const Exprs sums = (in[Lstm::kProjected] + dense(in[Lstm::kHidden], in[Lstm::kRecurrent])).split(1, 4);
  const auto open = [&](Gate gate, Expr cell) {
    const int row = gate;
    Expr x = sums[gate];
    if (in[Lstm::kPeepholes] && gate != kCandidate) x = x + in[Lstm::kPeepholes].gather(0, std::min(row, 2)) * cell;
    if (const Expr scales = in[Lstm::kNormScales], biases = in[Lstm::kNormBiases]; scales)
      x = x.apply(ops::Normalize{{-1}, kEpsilon}, {scales.gather(0, row), biases ? biases.gather(0, row) : biases});
    return activated(gate == kCandidate ? op.candidate : op.gate, x, op.sequence.clip);
  };
  Expr cell = in[Lstm::kCell], input = open(kInput, cell), forget = open(kForget, cell);
  if (op.coupling == Lstm::Coupling::input_from_forget) input = -forget + 1;
  if (op.coupling == Lstm::Coupling::forget_from_input) forget = -input + 1;
  cell = clipped(forget * cell + input * open(kCandidate, cell), op.cell_clip);
  const Expr output = open(kOutput, cell) * activated(op.cell, cell);
  if (!in[Lstm::kProjection]) return {output, cell};
  return {clipped(dense(output, in[Lstm::kProjection], in[Lstm::kProjectionBias]), op.projection_clip), cell};
}

Exprs lstm(const Step& step) {
  const auto& op = step.op<Lstm>();
  const Layer layer{step, op.sequence, 4, step[Lstm::kLengths], 2};
  if (op.coupling == Lstm::Coupling::none && op.cell_clip <= 0 && !step[Lstm::kNormScales] &&
      !step[Lstm::kProjection]) {
    // ONNX's order is input, output, forget, candidate.
    const Expr peepholes = step[Lstm::kPeepholes] ? reordered(step[Lstm::kPeepholes], {0, 2, 1}).reshape({-1}) : Expr();
    Exprs results = as_layer(layer, {{"LSTM"}, {op.gate, op.candidate, op.cell}, {0, 3, 1, 2}, {}, peepholes});
    if (!results.empty()) return results;
  }
  return as_loop(layer, [&](const Exprs& in) { return lstm_cell(op, in); });
}

Exprs gru_cell(const Gru& op, const Exprs& in) {
  const Exprs projected = in[Gru::kProjected].split(1, 3), weights = in[Gru::kRecurrent].split(0, 3);
  const Exprs biases = in[Gru::kRecurrentBias] ? in[Gru::kRecurrentBias].split(0, 3) : Exprs(3);
  const Expr hidden = in[Gru::kHidden];
  const auto open = [&](size_t gate) {
    return activated(op.gate, projected[gate] + dense(hidden, weights[gate], biases[gate]), op.sequence.clip);
  };
  const Expr update = open(0), reset = open(1);
  const Expr recalled = op.reset_after_product ? dense(hidden, weights[2], biases[2]) * reset
                                               : dense(hidden * reset, weights[2], biases[2]);
  return {update * hidden + (-update + 1) * activated(op.candidate, projected[2] + recalled, op.sequence.clip)};
}

Exprs gru(const Step& step) {
  const auto& op = step.op<Gru>();
  const Layer layer{step, op.sequence, 3, step[Gru::kLengths]};
  const Standard node{"GRU", {{"linear_before_reset", int64_t{op.reset_after_product}}}};
  Exprs results = as_layer(layer, {node, {op.gate, op.candidate}, {}, step[Gru::kRecurrentBias]});
  return !results.empty() ? results : as_loop(layer, [&](const Exprs& in) { return gru_cell(op, in); });
}

Exprs rnn(const Step& step) {
  const auto& op = step.op<ops::Rnn>();
  const Layer layer{step, op.sequence, 1, step[3]};
  if (Exprs results = as_layer(layer, {{"RNN"}, {op.activation}}); !results.empty()) return results;
  return as_loop(layer, [&](const Exprs& in) -> Exprs {
    return {activated(op.activation, in[0] + dense(in[2], in[1]), op.sequence.clip)};
  });
}

constexpr Translator kRows[] = {{"Gru", gru}, {"Lstm", lstm}, {"Rnn", rnn}};

}  // namespace

Translators recurrent_translators() { return kRows; }

}  // namespace ulna::onnx
