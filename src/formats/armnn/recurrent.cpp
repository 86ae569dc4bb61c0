// The four kinds of LSTM. Their state is among their inputs and outputs, and they all compute in float32.
#include <cmath>

#include "formats/armnn/importer.h"

namespace ulna::armnn {
namespace {

using fb::Kind;

// Where the constants of a gate lie in the layer's table of them.
struct GateFields {
  int input_weights, recurrent_weights, bias, peephole = -1, norm = -1;
};

struct Fields {
  int table;  // Among the layer's own fields.
  GateFields input, forget, candidate, output;
  int projection = -1, projection_bias = -1;
};

constexpr Fields kLstm{2, {9, 10, 12, 11, 17}, {0, 3, 6, 15, 18}, {1, 4, 7, -1, 19}, {2, 5, 8, 16, 20}, 13, 14};
constexpr Fields kQLstm{2, {9, 10, 11, 14, 17}, {0, 3, 6, 15, 18}, {1, 4, 7, -1, 19}, {2, 5, 8, 16, 20}, 12, 13};
constexpr Fields kQuantizedLstm{1, {0, 4, 8}, {1, 5, 9}, {2, 6, 10}, {3, 7, 11}};

// Constants that are there but not switched on are left out.
struct Switches {
  bool is_coupled = false, has_peepholes = false, has_projection = false, has_norms = false;
  float hidden_scale = 1;
};

template <class Descriptor>
Switches switches_of(const Descriptor& own) {
  return {own.is_coupled(), own.has_peepholes(), own.has_projection(), own.has_norms()};
}

LstmLayer read_constants(const Call& call, const Fields& fields, const Switches& switches) {
  Graph& graph = call.graph;
  const auto* table = call.file.field<fb::Tables>(call.fields, fields.table);
  const auto needed = [&](int number, std::string_view what) {
    const Slot slot = call.constant(table, number);
    require(slot.value != nullptr, "{} are missing", what);
    return quantized(graph, slot);
  };
  const auto gate = [&](const GateFields& own) {
    LstmGate result{needed(own.input_weights, "input weights"), needed(own.recurrent_weights, "recurrent weights")};
    if (switches.has_peepholes && own.peephole >= 0) result.peephole = needed(own.peephole, "peepholes");
    if (switches.has_norms) result.norm = needed(own.norm, "normalization scales");
    const Slot bias = call.constant(table, own.bias);
    // After a normalization, an integer bias has ten more bits than the scales, whatever is declared.
    result.bias = switches.has_norms ? scaled_bias(graph, {bias.value}, 1.0F / 1024, result.norm)
                                     : scaled_bias(graph, bias, call[0]->type.scale(), result.input_weights);
    return result;
  };
  LstmLayer layer{switches.is_coupled ? LstmGate{} : gate(fields.input), gate(fields.forget), gate(fields.candidate),
                  gate(fields.output)};
  if (switches.has_projection) {
    layer.projection = needed(fields.projection, "projection weights");
    layer.projection_bias =
        scaled_bias(graph, call.constant(table, fields.projection_bias), switches.hidden_scale, layer.projection);
  }
  return layer;
}

// Numbered as in Android's NNAPI.
ops::Unary activation(uint32_t number) {
  const std::pair<uint32_t, ops::Unary> functions[] = {
      {0, ops::Unary::clamp(-HUGE_VAL, HUGE_VAL)},
      {1, ops::Unary::relu()},
      {2, ops::Unary::clamp(-1, 1)},
      {3, ops::Unary::clamp(0, 6)},
      {4, {Unary::tanh}},
      {6, {Unary::sigmoid}},
  };
  for (const auto& [known, function] : functions)
    if (known == number) return function;
  throw Unsupported(format("activation {}", number));
}

// (x, hidden, cell) -> (scratch, hidden, cell, output)
Values lstm(Call& call) {
  const auto& own = call.descriptor<fb::Lstm>();
  LstmLayer layer = read_constants(call, kLstm, switches_of(own));
  layer.activation = {activation(own.activation())};
  layer.cell_clip = own.cell_clip();
  layer.projection_clip = own.projection_clip();
  layer.batch_first = !own.time_first();
  return finish_lstm(call.lowering(call.all_inputs()), layer);
}

// (x, hidden, cell) -> (hidden, cell, output), or in early files the output alone.
Values sequence_lstm(Call& call) {
  const Values all = lstm(call);
  if (call.results.size() != 3) return {all[3]};
  // Arm NN never writes these two, and they are often declared with an axis for time.
  call.results[0].shape = call.results[1].shape = Shape::unranked();
  return {all[1], all[2], all[3]};
}

// (x, hidden, cell) -> (hidden, cell, output)
Values q_lstm(Call& call) {
  const auto& own = call.descriptor<fb::QLstm>();
  Switches switches = switches_of(own);
  switches.hidden_scale = own.hidden_scale();
  LstmLayer layer = read_constants(call, kQLstm, switches);
  layer.cell_clip = own.cell_clip();
  layer.projection_clip = own.projection_clip();
  const Values all = finish_lstm(call.lowering(call.all_inputs()), layer);
  return {all[1], all[2], all[3]};
}

// (x, cell, hidden) -> (cell, hidden)
Values quantized_lstm(Call& call) {
  const LstmResults results = add_lstm(call.graph, read_constants(call, kQuantizedLstm, {}), call[0], call[2], call[1]);
  return {results.cell, results.hidden};
}

constexpr std::string_view kInFloat = "Computes in float32, whatever its weights.";

constexpr Row kRows[] = {
    {Kind::Lstm, lstm, kInFloat},
    {Kind::QLstm, q_lstm, kInFloat},
    {Kind::QuantizedLstm, quantized_lstm, kInFloat},
    {Kind::UnidirectionalSequenceLstm, sequence_lstm, kInFloat},
};

}  // namespace

Rows recurrent_rows() { return kRows; }

}  // namespace ulna::armnn
