#include "runtime/executor.h"

#include "core/system.h"
#include "ulna/backend/plugin.h"

namespace ulna {
namespace {

constexpr size_t kPlansPerStage = 8;
constexpr size_t kNegligibleSize = kHugePage;
constexpr int kUsesBeforeShrinking = 16;
// In multiply-adds or bytes: about a millisecond of them.
constexpr int64_t kWorkBetweenPolls = int64_t{1} << 24;

using Clock = std::chrono::steady_clock;

Timing timing_of(const Plan::Action& action, const Call& call, Clock::time_point origin, Clock::time_point start) {
  const auto seconds = [](Clock::duration time) { return std::chrono::duration<double>(time).count(); };
  const double duration = seconds(Clock::now() - start);
  const CompiledStep& step = *action.step;
  int64_t bytes = step.weight_bytes;
  for (size_t slot = 0; slot < step.inputs.size(); ++slot)
    if (step.inputs[slot] && !step.inputs[slot]->is_constant())
      bytes += static_cast<int64_t>(call.in[slot].byte_size());
  int64_t written = 0;
  for (const Tensor& output : call.out) written += static_cast<int64_t>(output.byte_size());
  // A look-up or a slice reads only what it moves.
  if (step.nodes.size() == 1 && step.nodes[0]->op.traits().moved.contains(0)) bytes = std::min(bytes, written);
  bytes += written;
  return {*step.backend, step.kernel.name,       step.nodes, seconds(start - origin),
          duration,      action.launch.products, bytes};
}

thread_local std::vector<Timing>* parts_of_this_kernel = nullptr;

void run_profiled(const Plan::Action& action, const Call& call, const RunOptions& options) {
  std::vector<Timing> parts;
  const auto forget = [](std::vector<Timing>*) { parts_of_this_kernel = nullptr; };
  const std::unique_ptr<std::vector<Timing>, decltype(forget)> lent(parts_of_this_kernel = &parts, forget);
  const Clock::time_point start = Clock::now();
  action.launch.run(call);
  const Timing whole = timing_of(action, call, options.start, start);
  if (parts.empty()) options.timings->push_back(whole);
  for (Timing& part : parts) {
    part.backend = whole.backend;
    part.start_seconds += whole.start_seconds;
    options.timings->push_back(std::move(part));
  }
}

void observe(const RunOptions& options, const Value* value, const Tensor& tensor) {
  if (options.debug == nullptr) return;
  const Node& node = *value->producer;
  (*options.debug)({node, static_cast<int>(std::ranges::find(node.outputs, value) - node.outputs.begin()), tensor});
}

}  // namespace

std::vector<Timing>* profiled_parts() { return parts_of_this_kernel; }

std::byte* Buffer::reserve(size_t size) {
  oversized_count_ = capacity_ > kNegligibleSize && capacity_ / 4 > size ? oversized_count_ + 1 : 0;
  if (memory_ && size <= capacity_ && oversized_count_ < kUsesBeforeShrinking) return memory_.get();
  // Shapes that have grown once tend to grow again, as in decoding.
  size_t capacity = memory_ && size > capacity_ ? size + size / 4 : size;
  // One huge page is ready sooner than a quarter as much in small ones.
  if (capacity % kHugePage > kHugePage / 4) capacity += kHugePage - capacity % kHugePage;
  *this = {};
  memory_ = allocate(capacity);
  capacity_ = capacity;
  return memory_.get();
}

std::byte* Buffer::extend(size_t kept, size_t size) {
  if (memory_ && size <= capacity_) return memory_.get();
  std::shared_ptr<std::byte> larger = allocate(size + kept / 2);
  std::copy_n(memory_.get(), kept, larger.get());
  memory_ = std::move(larger);
  capacity_ = size + kept / 2;
  return memory_.get();
}

Executor::Executor(const Program& program) : program_(program), buffers_(program.facts.size()) {
  values_.reserve(program.facts.size());
  for (const Value& value : program.graph->all_values())
    values_.push_back(value.is_constant() ? value.known : Tensor::placeholder(value.type));
  stages_.resize(program.stages.size());
  for (size_t index = 0; index < stages_.size(); ++index)
    for (const Program& subprogram : program.stages[index].subprograms)
      stages_[index].subprograms.emplace_back(subprogram);
}

void Executor::set_value(const Value* value, const Shape& shape, const std::byte* data) {
  Tensor& tensor = values_[value->id];
  // The planner leaves tensors here that own their memory, and those must not seem to own another's.
  if (tensor.is_view() && tensor.shape() == shape)
    tensor.rebind(data);
  else
    tensor = Tensor(value->type.with(shape), data);
}

void Executor::set_input(size_t index, const Shape& shape, const std::byte* data) {
  set_value(program_.graph->inputs()[index].value, shape, data);
}

void Executor::run(const RunOptions& options, const OutputMemory& memory) {
  size_t arena_size = 0;
  for (size_t index = 0; index < stages_.size(); ++index) {
    const Stage& stage = program_.stages[index];
    if (index > 0) options.poll();
    if (stage.control != nullptr) {
      within(*stage.control, [&] {
        stage.subprograms.size() == 2 ? run_if(stage, stages_[index], options)
                                      : run_loop(stage, stages_[index], options);
      });
      for (const Value* output : stage.control->outputs) observe(options, output, values_[output->id]);
      continue;
    }
    Plan& plan = plan_for(stage, stages_[index], options.threads);
    // Stages share the arena, so it stays as large as the last whole run needed.
    arena_size = std::max(arena_size, plan.arena_size);
    std::byte* arena = arena_.reserve(std::max(arena_size, last_arena_size_));
    if (plan.arena != arena)
      for (const auto& [tensor, offset] : plan.placed) plan.tensors[tensor].rebind(arena + offset);
    plan.arena = arena;
    bind(plan, memory);
    perform(plan, options);
  }
  last_arena_size_ = arena_size;
}

void Executor::release_memory() {
  std::ranges::fill(buffers_, Buffer());
  arena_ = {};
  last_arena_size_ = 0;
  for (StageState& state : stages_) {
    state.carried.clear();
    state.stacks.clear();
    for (Executor& subprogram : state.subprograms) subprogram.release_memory();
  }
}

Plan& Executor::plan_for(const Stage& stage, StageState& state, int threads) {
  make_key(stage, values_, key_);
  std::list<Plan>& plans = state.plans;
  if (const auto found = std::ranges::find(plans, key_, &Plan::key); found != plans.end()) {
    plans.splice(plans.begin(), plans, found);
  } else {
    plans.push_front(make_plan(program_, stage, values_, state.history, threads));
    plans.front().key = key_;
    if (plans.size() > kPlansPerStage) plans.pop_back();
  }
  return plans.front();
}

void Executor::bind(Plan& plan, const OutputMemory& memory) {
  const std::vector<Graph::Port>& outputs = program_.graph->outputs();
  for (const auto& [value, tensor, view_of] : plan.results) {
    std::byte* data = view_of ? values_[view_of->id].bytes() : tensor.bytes();
    if (data == nullptr && memory && value->output_count > 0)
      data = memory(std::ranges::find(outputs, value, &Graph::Port::value) - outputs.begin(), tensor.type());
    set_value(value, tensor.shape(), data ? data : buffers_[value->id].reserve(tensor.byte_size()));
  }
  for (const auto& [tensor, value] : plan.linked) plan.tensors[tensor].rebind(values_[value->id].bytes());
}

void Executor::perform(const Plan& plan, const RunOptions& options) {
  const Workers workers(options.threads);
  const std::span<const Tensor> tensors = plan.tensors;
  auto* const arena = const_cast<std::byte*>(plan.arena);
  if (options.debug)
    for (const auto& [value, tensor] : plan.computed) observe(options, value, tensor);
  int64_t work = 0;
  for (const Plan::Action& action : plan.actions) {
    if (work > kWorkBetweenPolls) {
      options.poll();
      work = 0;
    }
    // Most of what a kernel reads and writes lies in the arena.
    work += action.launch.products + static_cast<int64_t>(plan.arena_size);
    const Call call = {tensors.subspan(action.first_input, action.first_output - action.first_input),
                       tensors.subspan(action.first_output, action.end - action.first_output),
                       workers,
                       arena + action.scratch_offset,
                       arena + plan.worker_scratch_offset,
                       plan.worker_scratch_stride};
    if (action.launch.run)
      within(*action.step->nodes[0],
             [&] { options.timings ? run_profiled(action, call, options) : action.launch.run(call); });
    for (size_t i = 0; options.debug && i < call.out.size(); ++i)
      observe(options, action.step->outputs[i], call.out[i]);
  }
}

}  // namespace ulna
