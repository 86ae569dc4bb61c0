// Recurrent layers. Threads share the batch.
#include "ulna/ops/recurrent.h"

#include "backends/cpu/cells.h"
#include "backends/cpu/kernels.h"
#include "backends/cpu/work.h"

namespace ulna::cpu {
namespace {

// The step's inputs.
enum Slot : uint8_t { kProjected, kHidden, kCell, kLengths };

struct Layer {
  ops::Sequence sequence;
  Cell cell;
};

// `scratch` holds the cell's spare numbers, and then the recurrent product of each sequence.
void run_sequences(const Layer& layer, const Call& call, int64_t first, int64_t last, float* scratch) {
  const Shape& shape = call.in[kProjected].shape();
  const int64_t times = shape[layer.sequence.batch_first ? 1 : 0];
  const int64_t batch = shape[layer.sequence.batch_first ? 0 : 1];
  const Matrix& weights = layer.cell.recurrent;
  const int64_t units = layer.cell.units;
  const int64_t width = weights.inputs();
  float* recurrent = scratch + 4 * units;
  // The last states are worked on where they are wanted.
  const auto start = [&](Slot slot, int64_t size) {
    float* state = call.output<float>(slot);
    if (call.in[slot])
      std::copy_n(call.input<float>(slot) + first * size, (last - first) * size, state + first * size);
    else
      std::fill(state + first * size, state + last * size, 0.0F);
    return state;
  };
  float* hidden = start(kHidden, width);
  float* cell = call.out.size() > kCell ? start(kCell, units) : nullptr;
  for (int64_t step = 0; step < times; ++step) {
    const int64_t time = layer.sequence.reverse ? times - 1 - step : step;
    weights.multiply(hidden + first * width, last - first, recurrent, step % 2 == 1);
    for (int64_t item = first; item < last; ++item) {
      const int64_t place = layer.sequence.batch_first ? item * times + time : time * batch + item;
      float* to = call.output<float>(0) + place * width;
      if (call.in[kLengths] && time >= call.input<int32_t>(kLengths)[item]) {
        std::fill_n(to, width, 0.0F);
        continue;
      }
      layer.cell.finish(
          {call.input<float>(kProjected) + place * shape[2], recurrent + (item - first) * weights.outputs(),
           hidden + item * width, cell ? cell + item * units : nullptr, units, layer.cell.bound},
          scratch);
      std::copy_n(hidden + item * width, width, to);
    }
  }
}

Launch prepare(const Layer& layer, const Shape& shape, int threads) {
  const int64_t times = shape[layer.sequence.batch_first ? 1 : 0];
  const int64_t batch = shape[layer.sequence.batch_first ? 0 : 1];
  const int64_t products = times * shape[2] * layer.cell.recurrent.inputs();
  const Split split(batch, std::min<int64_t>(threads, chunk_count(static_cast<double>(batch * products) / 4, threads)));
  const auto run = [=, &layer](const Call& call) {
    for (const int32_t length : std::span(call.input<int32_t>(kLengths), call.in[kLengths] ? batch : 0))
      require(length >= 0 && length <= times, "a sequence length of {} is outside 0 to {}", length, times);
    split.run(call, [&](int64_t first, int64_t last, int worker) {
      run_sequences(layer, call, first, last, call.worker_scratch<float>(worker));
    });
  };
  return {run, 0, (4 * layer.cell.units + split.largest() * shape[2]) * sizeof(float), batch * products};
}

}  // namespace

std::optional<Step> recurrent(const Request& request) {
  using ops::Gru;
  using ops::Lstm;
  const Node& node = request.node;
  const auto* lstm = node.op.as<Lstm>();
  const auto* gru = node.op.as<Gru>();
  // An Rnn's inputs are a Gru's first four. All that follow the lengths are weights.
  const size_t lengths = lstm ? size_t{Lstm::kLengths} : size_t{Gru::kLengths};
  Step step = request.step();
  step.inputs = {node.inputs[Lstm::kProjected], node.input(Lstm::kHidden), lstm ? node.input(Lstm::kCell) : nullptr,
                 node.input(lengths)};
  for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
    const Value* weights = slot == Lstm::kRecurrent || slot > lengths ? node.inputs[slot] : nullptr;
    if (weights && (!weights->is_constant() || weights->known.count() == 0)) return std::nullopt;
  }
  const auto is_plain = [](const Value* value) { return !value || value->type.dtype == DType::f32; };
  if (!std::ranges::all_of(std::span(step.inputs).first(kLengths), is_plain) ||
      !std::ranges::all_of(step.outputs, is_plain) || step.outputs.size() != (lstm ? 3 : 2) ||
      (step.inputs[kLengths] && step.inputs[kLengths]->type.dtype != DType::i32))
    return std::nullopt;
  std::optional<Cell> cell = Cell::of(request.isa, node);
  if (!cell) return std::nullopt;

  const ops::Sequence sequence = lstm ? lstm->sequence : gru ? gru->sequence : node.op.as<ops::Rnn>()->sequence;
  const auto layer = std::make_shared<const Layer>(Layer{sequence, *std::move(cell)});
  step.kernel = {lstm  ? "lstm"
                 : gru ? "gru"
                       : "rnn",
                 [layer](Inputs in, Outputs, int threads) { return prepare(*layer, in[kProjected].shape(), threads); }};
  return step;
}

}  // namespace ulna::cpu
