#include "ulna/backend/backend.h"

#include "runtime/rehearsal.h"

namespace ulna {
namespace {

// In Precision's order.
constexpr std::string_view kPrecisionNames[] = {"f32", "fast", "bf16", "f16"};

}  // namespace

std::string_view to_string(Precision precision) { return kPrecisionNames[static_cast<size_t>(precision)]; }

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisionNames, name);
  require(found != std::end(kPrecisionNames), "precision \"{}\" is none of f32, fast, bf16 and f16", name);
  return static_cast<Precision>(found - kPrecisionNames);
}

Step reference_step(const Node& node) {
  Step step = {
      {&node}, {node.inputs.begin(), node.inputs.end()}, {node.outputs.begin(), node.outputs.end()}, {"view", {}}};
  if (node.op.traits().is_view && moves_stored_elements(node)) {
    step.inputs.resize(1);
    return step;
  }
  step.kernel = {"reference", [op = &node.op](Inputs, Outputs, int) {
                   return Launch{[op](const Call& call) {
                     require(!RealTimeRehearsal::is_on(),
                             "it needs the reference kernel, which is not fit for real time");
                     evaluate(*op, call.in, call.out);
                   }};
                 }};
  return step;
}

}  // namespace ulna
