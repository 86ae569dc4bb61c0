// Whether each run on the same shapes will do just what the last one did, in the memory that it has.
#include "graph/control.h"
#include "runtime/executor.h"
#include "ulna/ops/shapes.h"

namespace ulna {

void refuse_loops(const Program& program) {
  for (const Stage& stage : program.stages) {
    if (stage.control) require(stage.control->op.is<ops::If>(), "{}: it is a loop", *stage.control);
    for (const Program& branch : stage.subprograms) refuse_loops(branch);
  }
}

std::vector<bool> Executor::require_real_time(const std::vector<bool>& input_varies) const {
  const Graph& graph = *program_.graph;
  std::vector<bool> varies(values_.size());  // Whether the elements may differ from run to run.
  for (size_t i = 0; i < input_varies.size(); ++i) varies[graph.inputs()[i].value->id] = input_varies[i];
  const auto is_varying = [&](const Value* value) { return value != nullptr && varies[value->id]; };

  const auto follow_branch = [&](const Node& node) {
    require(!is_varying(node.inputs[0]), "its branch depends on the data; `constants` can fix an input");
    std::vector<bool> arguments;
    for (const Value* input : std::span(node.inputs).subspan(1)) arguments.push_back(is_varying(input));
    const StageState& state = stages_[program_.facts[node.output()->id].stage];
    const std::vector<bool> results = state.subprograms[branch_of(node)].require_real_time(arguments);
    for (size_t i = 0; i < results.size(); ++i) varies[node.outputs[i]->id] = results[i];
  };
  const auto follow = [&](const Node& node) {
    for (size_t slot = 0; slot < node.inputs.size(); ++slot)
      require(!node.op.traits().decide_shape.contains(slot) || !is_varying(node.inputs[slot]),
              "the shape of its result depends on the data");
    for (const Value* output : node.outputs)
      varies[output->id] = !node.op.is<ops::ShapeOf>() && std::ranges::any_of(node.inputs, is_varying);
  };
  for (const Node* node : graph.sorted())
    within(*node, [&] { subgraphs(*node).empty() ? follow(*node) : follow_branch(*node); });
  for (const Stage& stage : program_.stages)
    for (const CompiledStep& step : stage.steps)
      require(step.is_view() || *step.backend == "cpu", "{}: it runs on backend {}, not on cpu", *step.nodes[0],
              *step.backend);

  std::vector<bool> results;
  for (const Graph::Port& port : graph.outputs()) results.push_back(is_varying(port.value));
  return results;
}

}  // namespace ulna
