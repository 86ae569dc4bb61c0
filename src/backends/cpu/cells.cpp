// The usual LSTM and GRU have a routine each. Other cells take a pass over their gates for each thing that they do.
#include "backends/cpu/cells.h"

#include <cmath>

#include "ulna/ops/recurrent.h"

namespace ulna::cpu {
namespace {

using ops::Gru;
using ops::Lstm;

std::vector<float> numbers_of(const Value* constant) {
  return constant ? constant->known.dequantized().read<float>() : std::vector<float>();
}

float bound_of(float clip) { return clip > 0 ? clip : INFINITY; }

void clip(float* x, int64_t count, float bound) {
  for (int64_t i = 0; i < count && bound < INFINITY; ++i) x[i] = std::min(std::max(x[i], -bound), bound);
}

class Activation {
 public:
  Activation(const Isa& isa, const ops::Activation& how, float clip)
      : how_(how), routine_(isa.elements.unary(how.function.fn)), bound_(bound_of(clip)) {}

  explicit operator bool() const { return routine_ != nullptr; }

  void operator()(float* x, int64_t count) const {
    clip(x, count, bound_);
    if (how_.inner != 1) std::transform(x, x + count, x, [by = how_.inner](float v) { return v * by; });
    routine_(
        {{x, -1}, {}, {}, x, count, static_cast<float>(how_.function.alpha), static_cast<float>(how_.function.beta)});
    if (how_.outer != 1 || how_.offset != 0)
      std::transform(x, x + count, x, [by = how_.outer, offset = how_.offset](float v) { return v * by + offset; });
  }

 private:
  ops::Activation how_;
  ElementFn routine_;
  float bound_;
};

void add_gates(const CellArgs& args, int64_t count, float* gates) {
  std::transform(args.projected, args.projected + count, args.recurrent, gates, std::plus());
}

struct AnyLstm {
  enum Gate : uint8_t { kInput, kForget, kCandidate, kOutput };

  // Finishes one gate in place.
  float* open(const CellArgs& args, float* gates, Gate which) const {
    constexpr float kEpsilon = 1e-8F;
    const int64_t units = args.units;
    const int64_t first = which * units;
    float* x = gates + first;
    if (!peepholes.empty() && which != kCandidate)
      isa.rows.accumulate(args.cell, 0, &peepholes[std::min(first, 2 * units)], x, 0, 1, units);
    if (!norm_scales.empty())
      isa.rows.normalize(
          {x, x, units, &norm_scales[first], norm_biases.empty() ? nullptr : &norm_biases[first], kEpsilon, true, 1});
    (which == kCandidate ? candidate : gate)(x, units);
    return x;
  }

  void operator()(const CellArgs& args, float* gates) const {
    const int64_t units = args.units;
    add_gates(args, 4 * units, gates);
    float* input = open(args, gates, kInput);
    float* forget = open(args, gates, kForget);
    const float* news = open(args, gates, kCandidate);
    const auto complement = [](float x) { return 1 - x; };
    if (op.coupling == Lstm::Coupling::input_from_forget) std::transform(forget, forget + units, input, complement);
    if (op.coupling == Lstm::Coupling::forget_from_input) std::transform(input, input + units, forget, complement);
    for (int64_t u = 0; u < units; ++u) args.cell[u] = forget[u] * args.cell[u] + input[u] * news[u];
    clip(args.cell, units, args.cell_bound);

    const float* output = open(args, gates, kOutput);  // Its peephole sees the new cell state.
    float* shown = projection ? gates : args.hidden;
    std::copy_n(args.cell, units, shown);
    cell(shown, units);
    std::transform(shown, shown + units, output, shown, std::multiplies());
    if (!projection) return;
    projection->multiply(shown, 1, args.hidden);
    clip(args.hidden, projection->outputs(), bound_of(op.projection_clip));
  }

  const Isa& isa;
  Lstm op;
  Activation gate, candidate, cell;
  std::vector<float> peepholes, norm_scales, norm_biases;
  std::optional<Matrix> projection;
};

struct AnyGru {
  void operator()(const CellArgs& args, float* gates) const {
    const int64_t units = args.units;
    add_gates(args, 2 * units, gates);
    gate(gates, 2 * units);
    float* reset = gates + units;
    float* news = gates + 2 * units;
    std::transform(reset, reset + units, after_reset ? args.hidden : args.recurrent + 2 * units,
                   after_reset ? reset : news, std::multiplies());
    if (after_reset) after_reset->multiply(reset, 1, news);
    std::transform(news, news + units, args.projected + 2 * units, news, std::plus());
    candidate(news, units);
    for (int64_t u = 0; u < units; ++u) args.hidden[u] = gates[u] * args.hidden[u] + (1 - gates[u]) * news[u];
  }

  Activation gate, candidate;
  // The candidate's weights, if they take the hidden state after the reset gate has scaled it.
  std::optional<Matrix> after_reset;
};

auto by_routine(void (*routine)(const CellArgs&)) {
  return [routine](const CellArgs& args, float* /*spare*/) { routine(args); };
}

std::optional<Cell> lstm_cell(const Isa& isa, const Node& node, const Lstm& op) {
  const Value& weights = *node.inputs[Lstm::kRecurrent];
  const int64_t units = weights.shape()[0] / 4;
  const Matrix recurrent(isa, weights, nullptr, 0, 4 * units);
  const bool is_usual =
      op == Lstm{.sequence = {op.sequence.batch_first, op.sequence.reverse}, .cell_clip = op.cell_clip} &&
      !node.input(Lstm::kPeepholes) && !node.input(Lstm::kNormScales) && !node.input(Lstm::kProjection);
  if (is_usual) return Cell{recurrent, units, bound_of(op.cell_clip), by_routine(isa.rows.lstm_cell)};
  AnyLstm any = {isa,
                 op,
                 {isa, op.gate, op.sequence.clip},
                 {isa, op.candidate, op.sequence.clip},
                 {isa, op.cell, 0},
                 numbers_of(node.input(Lstm::kPeepholes)),
                 numbers_of(node.input(Lstm::kNormScales)),
                 numbers_of(node.input(Lstm::kNormBiases)),
                 {}};
  if (!any.gate || !any.candidate || !any.cell) return std::nullopt;
  if (const Value* projection = node.input(Lstm::kProjection))
    any.projection.emplace(isa, *projection, node.input(Lstm::kProjectionBias), 0, projection->shape()[0]);
  return Cell{recurrent, units, bound_of(op.cell_clip), std::move(any)};
}

std::optional<Cell> gru_cell(const Isa& isa, const Node& node, const Gru& op) {
  const Value& weights = *node.inputs[Gru::kRecurrent];
  const Value* bias = node.input(Gru::kRecurrentBias);
  const int64_t units = weights.shape()[1];
  const Matrix recurrent(isa, weights, bias, 0, (op.reset_after_product ? 3 : 2) * units);
  if (op == Gru{.sequence = {op.sequence.batch_first, op.sequence.reverse}, .reset_after_product = true})
    return Cell{recurrent, units, INFINITY, by_routine(isa.rows.gru_cell)};
  AnyGru any = {{isa, op.gate, op.sequence.clip}, {isa, op.candidate, op.sequence.clip}, {}};
  if (!any.gate || !any.candidate) return std::nullopt;
  if (!op.reset_after_product) any.after_reset.emplace(isa, weights, bias, 2 * units, units);
  return Cell{recurrent, units, INFINITY, std::move(any)};
}

std::optional<Cell> rnn_cell(const Isa& isa, const Node& node, const ops::Rnn& op) {
  const Value& weights = *node.inputs[1];
  const int64_t units = weights.shape()[0];
  const Activation activation(isa, op.activation, op.sequence.clip);
  if (!activation) return std::nullopt;
  return Cell{{isa, weights, nullptr, 0, units}, units, INFINITY, [activation](const CellArgs& args, float* /*spare*/) {
                add_gates(args, args.units, args.hidden);
                activation(args.hidden, args.units);
              }};
}

}  // namespace

Matrix::Matrix(const Isa& isa, const Value& weights, const Value* bias, int64_t first, int64_t count)
    : panels_(isa, isa.tiles.floats, count, weights.shape()[1]), weights_(allocate(panels_.byte_size())) {
  panels_.pack(weights.known.dequantized().bytes() + first * inputs() * 4, inputs(), 1, weights_.get());
  std::vector<float> biases = numbers_of(bias);
  biases.resize(first + count);
  bias_ = Padded(std::vector(biases.begin() + first, biases.end()));
}

void Matrix::multiply(const float* in, int64_t rows, float* out, bool goes_backwards) const {
  constexpr int64_t kPanelsAtOnce = 4;
  if (rows > 1 || !goes_backwards)
    return panels_.multiply(in, inputs(), rows, weights_.get(), bias_.from(), out, outputs());
  const int64_t no_offset = 0;
  for (int64_t first = (panels_.count() - 1) / kPanelsAtOnce * kPanelsAtOnce; first >= 0; first -= kPanelsAtOnce) {
    TileArgs args = panels_.args(weights_.get(), first, std::min(first + kPanelsAtOnce, panels_.count()));
    args.a = reinterpret_cast<const std::byte*>(in);
    args.row_offsets = &no_offset;
    args.rows = 1;
    args.bias = bias_.from(panels_.start(first));
    args.c = out + panels_.start(first);
    panels_.tile().multiply(args);
  }
}

std::optional<Cell> Cell::of(const Isa& isa, const Node& node) {
  if (const auto* lstm = node.op.as<Lstm>()) return lstm_cell(isa, node, *lstm);
  if (const auto* gru = node.op.as<Gru>()) return gru_cell(isa, node, *gru);
  return rnn_cell(isa, node, *node.op.as<ops::Rnn>());
}

}  // namespace ulna::cpu
