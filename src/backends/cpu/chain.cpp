#include "backends/cpu/chain.h"

#include <cmath>
#include <map>
#include <numeric>

#include "backends/cpu/work.h"
#include "core/numbers.h"
#include "graph/infer.h"

namespace ulna::cpu {
namespace {

constexpr int64_t kBlock = 512;
// A block is cut short to stay within one run of a broadcast source, if runs are so long: of one number, or of many. Or
// else it stays within one plane of two axes.
constexpr int64_t kLongRepeat = 96;
constexpr int64_t kLongRun = kBlock;
constexpr int64_t kLongestConstantPeriod = 4096;
constexpr size_t kWidestVector = 16;

bool is_real(const Value* value) { return value->type.real_dtype() == DType::f32 || value->type.dtype == DType::f16; }

bool holds_bytes(const Value* value) { return is_byte(value->type.dtype); }

bool is_single_constant(const Value* value) {
  if (!value->is_constant() || value->known.count() == 0) return false;
  const size_t size = size_of(value->type.dtype);
  return std::memcmp(value->known.bytes(), value->known.bytes() + size, value->known.byte_size() - size) == 0;
}

Tensor first_element(const Value* constant) { return {constant->type.with({}), constant->known.bytes()}; }

// After how many elements of the result a constant repeats, if it is laid along the last axes and is short; else 0.
int64_t period_of(const Value* value, const Shape& result) {
  if (!value->is_constant() || !result.is_ranked() || value->known.count() > kLongestConstantPeriod) return 0;
  const Shape& shape = value->shape();
  for (int axis = -1; axis >= -shape.rank(); --axis)
    if (shape[axis] != result[axis] && shape.count(0, shape.rank() + axis + 1) > 1) return 0;
  return shape.count();
}

// Fills [period, count) with what stands before it.
void repeat_start(float* numbers, int64_t period, int64_t count) {
  for (int64_t done = period; done < count; done *= 2)
    std::copy_n(numbers, std::min(done, count - done), numbers + done);
}

bool is_exact_as_float(const Value* value) {
  if (is_real(value) || size_of(value->type.dtype) <= 2) return true;
  return value->is_constant() &&
         std::ranges::all_of(value->known.integers(), [](int64_t x) { return x > -(1 << 24) && x < (1 << 24); });
}

ElementFn function_of(const Isa& isa, const Node& node) {
  if (const auto* unary = node.op.as<ops::Unary>()) return isa.elements.unary(unary->fn);
  if (const auto* binary = node.op.as<ops::Binary>()) return isa.elements.binary(binary->fn);
  return node.op.is<ops::Select>() ? isa.elements.select : nullptr;
}

Chain::Spread spread_of(const Shape& source, const Shape& result) {
  const Shape strides = broadcast_strides(source, result);
  Chain::Spread spread = {{1}, {0}, 0};
  for (int axis = result.rank() - 1; axis >= 0; --axis) {
    if (result[axis] == 1) continue;
    const int inner = spread.rank - 1;
    if (inner >= 0 && strides[axis] == spread.counts[inner] * spread.strides[inner]) {
      spread.counts[inner] *= result[axis];
    } else {
      spread.counts[spread.rank] = result[axis];
      spread.strides[spread.rank++] = strides[axis];
    }
  }
  spread.rank = std::max(spread.rank, 1);
  return spread;
}

// Walks a source in the order of the result.
class Cursor {
 public:
  Cursor(const Chain::Spread& spread, int64_t position) : spread_(spread) {
    for (int axis = 0; axis < spread.rank; ++axis) {
      const bool is_outermost = axis + 1 == spread.rank;
      index_[axis] = is_outermost ? position : position % spread.counts[axis];
      offset_ += index_[axis] * spread.strides[axis];
      if (!is_outermost) position /= spread.counts[axis];
    }
  }

  int64_t offset() const { return offset_; }
  int64_t left_in_run() const { return spread_.counts[0] - index_[0]; }
  // Of the two innermost axes, one repeats and the other is dense.
  int64_t left_in_plane() const { return left_in_run() + (spread_.counts[1] - index_[1] - 1) * spread_.counts[0]; }
  void next_run() {
    for (int axis = 0; axis + 1 < spread_.rank; ++axis) {
      offset_ += spread_.strides[axis + 1] - index_[axis] * spread_.strides[axis];
      index_[axis] = 0;
      if (++index_[axis + 1] < spread_.counts[axis + 1]) return;
    }
  }

 private:
  const Chain::Spread& spread_;
  std::array<int64_t, kMaxRank> index_{};
  int64_t offset_ = 0;
};

}  // namespace

bool Chain::takes(const Isa& isa, const Node& node) {
  const auto can_decode = [&](const Value* input) { return input && Codec(isa, input->type).can_decode(); };
  if (!std::ranges::all_of(node.inputs, can_decode) || !Codec(isa, node.output()->type).can_encode()) return false;
  if (node.op.is<ops::Cast>() || node.op.is<ops::Identity>()) return is_real(node.output());
  if (function_of(isa, node) == nullptr) return false;
  // Floats compare as the integers do, if one side is too small to have been rounded.
  if (node.output()->type.dtype == DType::boolean) return std::ranges::any_of(node.inputs, is_exact_as_float);
  return is_real(node.output()) && std::ranges::all_of(node.inputs, is_exact_as_float);
}

Chain::Chain(const Isa& isa, Nodes nodes, const Value* in_place, Step& step) : isa_(isa) {
  std::map<const Value*, Operand> computed;
  std::array<size_t, kMostNodes> reads_left{};  // Of each register.
  for (const Node* node : nodes) {
    const Type& type = node->output()->type;
    const bool is_exact = type.dtype == DType::boolean && node != nodes.back();
    Instruction instruction = {
        function_of(isa, *node), {}, 0, 0, 0, Codec(isa, is_exact ? Encoding{DType::f32} : type.encoding())};
    if (type.is_quantized()) {
      instruction.scale = type.scale();
      instruction.low = static_cast<float>(lowest(type.dtype) - type.zero());
      instruction.high = static_cast<float>(highest(type.dtype) - type.zero());
    }
    if (const auto* unary = node->op.as<ops::Unary>()) {
      instruction.alpha = static_cast<float>(unary->alpha);
      instruction.beta = static_cast<float>(unary->beta);
    }
    for (size_t slot = 0; slot < std::min<size_t>(node->inputs.size(), 3); ++slot) {
      const Value* input = node->inputs[slot];
      Operand& operand = instruction.operands[slot];
      operand = computed.contains(input) ? computed[input]
                                         : source_for(input, in_place, nodes.back()->output()->shape(), step);
      if (!operand.is_source) --reads_left[operand.index];
    }
    instruction.result = static_cast<int>(std::ranges::find(reads_left, 0) - reads_left.begin());
    reads_left[instruction.result] = node->output()->uses.size();
    computed[node->output()] = {false, instruction.result};
    instructions_.push_back(instruction);
  }
  try_table(nodes);
  try_byte_sum(nodes);
}

Chain::Operand Chain::source_for(const Value* value, const Value* in_place, const Shape& result, Step& step) {
  const auto index = static_cast<int>(std::ranges::find(source_values_, value) - source_values_.begin());
  if (index < std::ssize(sources_)) return {true, index};
  source_values_.push_back(value);
  Source& source = sources_.emplace_back(Source{kInPlace, Codec(isa_, value->type), {}});
  if (is_single_constant(value)) {
    source.repeated.assign(kWidestVector, first_element(value).clone().dequantized().item<float>());
  } else if ((source.period = period_of(value, result)) > 0) {
    source.repeated = value->known.dequantized().read<float>();
    source.repeated.resize(source.period + kBlock);
    repeat_start(source.repeated.data(), source.period, source.period + kBlock);
  } else if (value != in_place) {
    source.slot = static_cast<int>(step.inputs.size());
    step.inputs.push_back(value);
  }
  return {true, index};
}

void Chain::try_table(Nodes nodes) {
  const auto variable = std::ranges::find_if_not(source_values_, is_single_constant);
  if (std::ranges::count_if(source_values_, is_single_constant) + 1 != std::ssize(sources_) ||
      !holds_bytes(*variable) || !holds_bytes(nodes.back()->output()) || (*variable)->is_constant())
    return;
  const auto is_long = [](const Value* value) { return value->is_constant() && value->known.count() > 1; };
  if (std::ranges::any_of(source_values_, is_long) &&
      !surely_equal((*variable)->shape(), nodes.back()->output()->shape()))
    return;

  std::vector<uint8_t> all_bytes(256);
  std::iota(all_bytes.begin(), all_bytes.end(), 0);
  std::map<const Value*, Tensor> tensors = {{*variable, Tensor((*variable)->type.with({256}), all_bytes.data())}};
  for (const Node* node : nodes) {
    std::vector<Tensor> in;
    for (const Value* input : node->inputs) in.push_back(input->is_constant() ? first_element(input) : tensors[input]);
    if (std::ranges::none_of(in, [](const Tensor& x) { return x.rank() == 1; })) return;
    tensors[node->output()] = evaluate(*node, in)[0];
  }
  const auto* results = reinterpret_cast<const uint8_t*>(tensors[nodes.back()->output()].bytes());
  table_.assign(results, results + 256);
  table_slot_ = sources_[variable - source_values_.begin()].slot;
  table_only_flips_ = std::ranges::all_of(all_bytes, [&](uint8_t byte) { return table_[byte] == (byte ^ table_[0]); });
}

void Chain::try_byte_sum(Nodes nodes) {
  const auto is_read = [](const Source& source) { return source.repeated.empty(); };
  if (nodes.size() != 1 || nodes[0]->op != ops::Binary{ops::BinaryFn::add} || sources_.size() != 2 ||
      !std::ranges::all_of(sources_, is_read) || !std::ranges::all_of(source_values_, holds_bytes) ||
      !holds_bytes(nodes[0]->output()))
    return;
  const auto operand = [](const Type& type) {
    const int32_t flip = type.dtype == DType::i8 ? 128 : 0;
    return ByteOperand{nullptr, flip, type.zero() + flip, type.scale()};
  };
  const Type& sum = nodes[0]->output()->type;
  byte_sum_ = {
      {operand(source_values_[0]->type), operand(source_values_[1]->type)}, sum.dtype, {sum.scale(), sum.zero()}};
}

double Chain::cycles() const {
  if (!table_.empty()) return table_only_flips_ ? 0.05 : 0.6;
  return 0.3 * static_cast<double>(instructions_.size() + sources_.size());
}

Chain::Spreads Chain::prepare(Inputs in, const Shape& result) const {
  Spreads spreads;
  spreads.reserve(sources_.size());
  for (const Source& source : sources_)
    spreads.push_back(source.slot == kInPlace ? Spread{{result.count()}, {1}, 1}
                                              : spread_of(in[source.slot].shape(), result));
  return spreads;
}

struct Chain::Workspace {
  // A short row of a source, over and over. It serves block after block.
  struct Pattern {
    int source = -1;
    int64_t offset = 0;
    alignas(64) float numbers[kLongRun + kBlock];
  };

  Workspace(const Spreads& spreads, const Call& call, int64_t end) : spreads(spreads), call(call), end(end) {}

  const Spreads& spreads;
  const Call& call;
  int64_t end;
  Pattern patterns[2];
  alignas(64) float registers[kMostNodes][kBlock];
  alignas(64) float fetched[3][kBlock + 2 * kLongRepeat + kPadding];
};

inline Lane Chain::read(int index, Workspace& work, int64_t first, int64_t count, float* buffer) const {
  const Source& source = sources_[index];
  if (source.period > 0) return {source.repeated.data() + first % source.period, -1};
  if (!source.repeated.empty()) return {source.repeated.data(), 0};
  const std::byte* stored = source.slot == kInPlace ? work.call.out[0].bytes() : work.call.in[source.slot].bytes();
  const Spread& spread = work.spreads[index];
  if (!spread.is_dense()) return read_broadcast(index, stored, work, first, count, buffer);
  if (source.codec.is_plain()) return {reinterpret_cast<const float*>(stored) + first, -1};
  source.codec.decode(stored, first, count, buffer);
  return {buffer, -1};
}

Lane Chain::read_broadcast(int index, const std::byte* stored, Workspace& work, int64_t first, int64_t count,
                           float* buffer) const {
  const Codec& codec = sources_[index].codec;
  const Spread& spread = work.spreads[index];
  const int64_t run = spread.counts[0];
  const bool repeats_numbers = spread.strides[0] == 0;
  const auto fetch = [&](int64_t offset, int64_t length, float* to) {
    codec.decode(stored, offset, repeats_numbers ? 1 : length, to);
    if (repeats_numbers) std::fill(to + 1, to + length, *to);
  };
  Cursor cursor(spread, first);
  const int64_t phase = run - cursor.left_in_run();
  if (count <= cursor.left_in_run()) {
    if (!repeats_numbers && codec.is_plain()) return {reinterpret_cast<const float*>(stored) + cursor.offset(), -1};
    fetch(cursor.offset(), repeats_numbers ? kWidestVector : count, buffer);
    return {buffer, repeats_numbers ? 0 : -1};
  }
  if (count <= cursor.left_in_plane() && repeats_numbers) {
    float numbers[kBlock];
    const int64_t runs = ceil_div(phase + count, run);
    codec.decode(stored, cursor.offset(), runs, numbers);
    isa_.elements.repeat(numbers, runs, run, buffer);
    return {buffer + phase, -1};
  }
  const auto is_ours = [&](const Workspace::Pattern& pattern) { return pattern.source == index || pattern.source < 0; };
  if (auto* pattern = std::ranges::find_if(work.patterns, is_ours);
      count <= cursor.left_in_plane() && pattern != std::end(work.patterns)) {
    if (pattern->source < 0 || pattern->offset != cursor.offset() - phase) {
      pattern->source = index;
      pattern->offset = cursor.offset() - phase;
      fetch(pattern->offset, run, pattern->numbers);
      repeat_start(pattern->numbers, run, run + std::min(kBlock, work.end - first));
    }
    return {pattern->numbers + phase, -1};
  }
  for (int64_t done = 0, length = 0; done < count; done += length, cursor.next_run()) {
    length = std::min(cursor.left_in_run(), count - done);
    fetch(cursor.offset(), length, buffer + done);
  }
  return {buffer, -1};
}

void Chain::run_block(Workspace& work, int64_t first, int64_t count) const {
  std::byte* out = work.call.out[0].bytes();
  for (const Instruction& instruction : instructions_) {
    const bool is_last = &instruction == &instructions_.back();
    const Codec& rounding = instruction.rounding;
    float* target =
        is_last && rounding.is_plain() ? reinterpret_cast<float*>(out) + first : work.registers[instruction.result];
    ElementArgs args = {{}, {}, {}, target, count, instruction.alpha, instruction.beta};
    const auto operand = [&](int i) {
      const auto [is_source, index] = instruction.operands[i];
      return is_source ? read(index, work, first, count, work.fetched[i]) : Lane{work.registers[index], -1};
    };
    args.a = operand(0);
    if (instruction.operands[1].index >= 0) {
      args.b = operand(1);
      if (instruction.operands[2].index >= 0) args.c = operand(2);
    } else if (args.a.mask == 0) {
      std::fill_n(target, count, *args.a.data);
      args.a = {target, -1};
    }
    const float* result = target;
    if (instruction.function)
      instruction.function(args);
    else if (rounding.is_plain())
      std::memmove(target, args.a.data, count * sizeof(float));
    else
      result = args.a.data;

    if (rounding.is_plain()) continue;
    if (is_last) return rounding.encode(result, out, first, count);
    if (instruction.scale != 0) {
      isa_.elements.round_trip(
          {{result, -1}, {&instruction.scale, 0}, {}, target, count, instruction.low, instruction.high});
    } else {
      auto* stored = reinterpret_cast<std::byte*>(work.fetched[1]);
      rounding.encode(result, stored, 0, count);
      rounding.decode(stored, 0, count, target);
    }
  }
}

void Chain::run(const Spreads& spreads, const Call& call, int64_t first, int64_t count) const {
  if (!table_.empty()) {
    std::byte* to = call.out[0].bytes() + first;
    const std::byte* from = table_slot_ == kInPlace ? to : call.in[table_slot_].bytes() + first;
    return table_only_flips_ ? isa_.conversions.flip_bytes(from, to, count, table_[0])
                             : isa_.conversions.look_up(table_.data(), from, to, count);
  }
  if (byte_sum_ && spreads[0].is_dense() && spreads[1].is_dense()) {
    std::array<ByteOperand, 2> operands = byte_sum_->operands;
    for (size_t i = 0; i < 2; ++i)
      operands[i].bytes =
          (sources_[i].slot == kInPlace ? call.output<uint8_t>() : call.input<uint8_t>(sources_[i].slot)) + first;
    return isa_.conversions.add_bytes(operands[0], operands[1], call.output<uint8_t>() + first, byte_sum_->dtype, count,
                                      byte_sum_->scaling);
  }
  Workspace work(spreads, call, first + count);
  while (first < work.end) {
    int64_t length = std::min(kBlock, work.end - first);
    for (const Spread& spread : spreads) {
      if (spread.rank == 1) continue;
      const bool has_long_runs = spread.counts[0] >= (spread.strides[0] == 0 ? kLongRepeat : kLongRun);
      const int64_t stretch = spread.counts[0] * (has_long_runs ? 1 : spread.counts[1]);
      if (stretch >= kLongRepeat) length = std::min(length, stretch - first % stretch);
    }
    run_block(work, first, length);
    first += length;
  }
}

std::optional<Step> elementwise(const Request& request) {
  if (!Chain::takes(request.isa, request.node)) return std::nullopt;
  Step step = request.step();
  const auto chain = std::make_shared<const Chain>(request.isa, step.nodes, nullptr, step);
  step.kernel = {
      "elementwise", [chain](Inputs in, Outputs out, int threads) {
        const Split split = Split::by_cost(out[0].count(), chain->cycles(), threads, 64);
        return Launch{[&chain = *chain, split, spreads = chain->prepare(in, out[0].shape())](const Call& call) {
          split.run(call, [&](int64_t first, int64_t last, int) { chain.run(spreads, call, first, last - first); });
        }};
      }};
  return step;
}

}  // namespace ulna::cpu
