// The backend over Arm Compute Library. It takes a node if the library's functions can be set up for it.
#include <arm_compute/core/Version.h>

#include "backends/acl/layer.h"
#include "runtime/fusion.h"
#include "ulna/backend/plugin.h"
#include "ulna/ops/products.h"

namespace ulna::acl {
namespace {

// The library can only be asked about numbers, so a batch of one stands for any.
Type sample_type(const Value& value) {
  Shape shape = value.shape();
  if (shape.is_ranked() && shape.rank() > 0 && !is_known(shape[0])) shape[0] = 1;
  require(shape.is_static(), "Compute Library needs fixed shapes, but for the batch, not {}", value.shape());
  return value.type.with(shape);
}

Task task_of(const Node& node) {
  require(node.outputs.size() == 1, "it has no function for {}", node.op.name());
  Task task = {node.op, std::vector<Tensor>(node.inputs.size()), sample_type(*node.output())};
  for (size_t slot = 0; slot < node.inputs.size(); ++slot)
    if (const Value* input = node.inputs[slot])
      task.inputs[slot] = input->is_constant() ? input->known : Tensor::placeholder(sample_type(*input));
  return task;
}

Launch on_reference(const Task& task) {
  return {[task](const Call& call) {
    std::vector<Tensor> inputs = task.inputs;
    for (size_t slot = 0; slot < call.in.size(); ++slot)
      if (call.in[slot]) inputs[slot] = call.in[slot];
    evaluate(task.op, inputs, call.out);
    if (task.clamp) evaluate(*task.clamp, std::vector{call.out[0].clone()}, call.out);
  }};
}

Launch launch(Task task, Inputs in, const Tensor& out, int threads) {
  if (out.count() == 0) return {[](const Call& /*call*/) {}};
  for (size_t slot = 0; slot < in.size(); ++slot)
    if (in[slot]) task.inputs[slot] = Tensor::placeholder(in[slot].type());
  task.output = out.type();
  try {
    return {[layer = std::make_shared<Layer>(task, threads)](const Call& call) { layer->run(call); }};
  } catch (const Error&) {
    // The library took a batch of one but refuses this one, and it is too late for another backend.
    return on_reference(task);
  }
}

std::optional<std::string> refusal(const std::function<Task()>& task) {
  try {
    const Layer trial(task(), 1);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

bool is_view(const Node& node) { return node.op.traits().is_view && !reference_step(node).kernel.prepare; }

class AclBackend : public Backend {
 public:
  explicit AclBackend(const BackendOptions& options) { require_known_options(options, {}); }

  std::map<std::string, std::string> capabilities() const override {
    const std::string about = arm::build_information();
    const size_t start = about.find('=') + 1;
    return {{"library", about.substr(start, about.find(' ') - start)}};
  }

  std::optional<std::string> decline(const Node& node) const override {
    return is_view(node) ? std::nullopt : refusal([&] { return task_of(node); });
  }

  std::vector<Step> compile(std::span<const Node* const> region) override {
    Fusion fusion(region);
    return fusion.steps(
        [&](const Node& node) { return is_view(node) ? reference_step(node) : step_for(node, fusion); });
  }

 private:
  static Step step_for(const Node& node, const Fusion& fusion) {
    Task task = task_of(node);
    Step step = {{&node}, {}, {node.output()}, {}};
    const auto is_relu_of_product = [&](const Node& next) {
      const auto* unary = next.op.as<ops::Unary>();
      return (node.op.is<ops::Conv>() || node.op.is<ops::MatMul>()) && unary && unary->fn == ops::UnaryFn::clamp &&
             unary->alpha == 0 && next.input(0) == node.output() &&
             next.output()->type.encoding() == task.output.encoding();
    };
    for (const Node* relu : fusion.followers(node, is_relu_of_product, is_relu_of_product)) {
      Task fused = task;
      fused.clamp = *relu->op.as<ops::Unary>();
      if (refusal([&] { return fused; })) break;
      task = fused;
      step.nodes.push_back(relu);
      step.outputs = {relu->output()};
    }
    for (Tensor& input : task.inputs) input = input.owned();
    for (const Value* input : node.inputs) step.inputs.push_back(input && !input->is_constant() ? input : nullptr);
    step.kernel = {format("acl {}", node.op.name()),
                   [task](Inputs in, Outputs out, int threads) { return launch(task, in, out[0], threads); }};
    return step;
  }
};

}  // namespace
}  // namespace ulna::acl

ULNA_PLUGIN("acl", ulna::acl::AclBackend);
