// The executor's If and Loop.
#include <cstring>

#include "graph/control.h"
#include "runtime/executor.h"

namespace ulna {
namespace {

bool is_true(const Tensor& condition) {
  require(condition.count() == 1, "the condition has shape {}", condition.shape());
  return *condition.bytes() != std::byte{0};
}

}  // namespace

void Executor::pass(const Tensor& argument, Executor& callee, size_t parameter) const {
  const Type& wanted = callee.program_.graph->inputs()[parameter].value->type;
  require(may_equal(argument.shape(), wanted.shape), "its subgraph takes {}, not {}", wanted, argument);
  callee.set_input(parameter, argument.shape(), argument.bytes());
}

size_t Executor::branch_of(const Node& node) const { return is_true(values_[node.inputs[0]->id]) ? 0 : 1; }

void Executor::run_if(const Stage& stage, StageState& state, const RunOptions& options) {
  const Node& node = *stage.control;
  Executor& branch = state.subprograms[branch_of(node)];
  for (size_t slot = 1; slot < node.inputs.size(); ++slot) pass(values_[node.inputs[slot]->id], branch, slot - 1);
  branch.run(options);
  for (size_t i = 0; i < node.outputs.size(); ++i)
    set_value(node.outputs[i], branch.output(i).shape(), branch.output(i).bytes());
}

void Executor::run_loop(const Stage& stage, StageState& state, const RunOptions& options) {
  const Node& node = *stage.control;
  const size_t carried = node.op.as<ops::Loop>()->carried;
  Executor& body = state.subprograms[0];
  const std::vector<Graph::Port>& parameters = body.program_.graph->inputs();
  state.carried.resize(2 * carried);
  state.stacks.resize(node.outputs.size() - carried);
  // The last run's size lets a buffer shrink.
  for (Stack& stack : state.stacks) stack.buffer.reserve(std::exchange(stack.size, 0));

  // Until the loop ends, the outputs hold the carried values.
  for (size_t i = 0; i < carried; ++i) {
    const Tensor& start = values_[node.inputs[2 + i]->id];
    set_value(node.outputs[i], start.shape(), start.bytes());
  }
  for (size_t slot = 2 + carried; slot < node.inputs.size(); ++slot) pass(values_[node.inputs[slot]->id], body, slot);

  const int64_t trips = node.input(0) ? values_[node.input(0)->id].item<int64_t>() : INT64_MAX;
  bool goes_on = !node.input(1) || is_true(values_[node.input(1)->id]);
  int64_t iteration = 0;
  for (; iteration < trips && goes_on; ++iteration) {
    options.poll();
    const auto pass_single = [&](size_t parameter, const void* element) {
      const Shape& shape = parameters[parameter].value->shape();
      body.set_input(parameter, Shape::filled(shape.is_ranked() ? shape.rank() : 0, 1),
                     static_cast<const std::byte*>(element));
    };
    pass_single(0, &iteration);
    pass_single(1, &goes_on);
    for (size_t i = 0; i < carried; ++i) pass(values_[node.outputs[i]->id], body, 2 + i);
    body.run(options);

    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const Tensor& result = body.output(1 + i);
      if (i < carried) {
        // The body may still show this round's inputs among its outputs, so two buffers take turns.
        std::byte* kept = state.carried[2 * i + iteration % 2].reserve(result.byte_size());
        std::memcpy(kept, result.bytes(), result.byte_size());
        set_value(node.outputs[i], result.shape(), kept);
        continue;
      }
      const Shape& earlier = values_[node.outputs[i]->id].shape();
      require(iteration == 0 || earlier.slice(1, earlier.rank()) == result.shape(), "it can't stack {} onto {}",
              result.shape(), earlier);
      Stack& stack = state.stacks[i - carried];
      std::byte* items = stack.buffer.extend(stack.size, stack.size + result.byte_size());
      std::copy_n(result.bytes(), result.byte_size(), items + stack.size);
      stack.size += result.byte_size();
      set_value(node.outputs[i], result.shape().splice(0, 0, {iteration + 1}), items);
    }
    goes_on = is_true(body.output(0));
  }

  for (size_t i = carried; i < node.outputs.size(); ++i) {
    if (state.stacks[i - carried].size > 0) continue;
    Shape shape = iteration > 0 ? values_[node.outputs[i]->id].shape() : node.outputs[i]->shape();
    if (!shape.is_ranked()) shape = {0};
    std::ranges::replace_if(shape, [](int64_t dim) { return !is_known(dim); }, 0);
    set_value(node.outputs[i], shape, buffers_[node.outputs[i]->id].reserve(0));
  }
}

}  // namespace ulna
