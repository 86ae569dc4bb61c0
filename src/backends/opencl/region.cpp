#include "backends/opencl/region.h"

#include <numeric>

#include "backends/opencl/runner.h"
#include "graph/infer.h"
#include "runtime/fusion.h"
#include "ulna/ops/elementwise.h"
#include "ulna/ops/indexing.h"
#include "ulna/ops/shapes.h"

namespace ulna::opencl {
namespace {

struct Builder {
  std::string_view op;
  Layer (*build)(const Request&);
  Reason (*why_not)(const Node&) = nullptr;
  bool fuses = false;
};

Reason why_not_attention(const Node& node) {
  return node.input(0)->type.is_quantized() ? Reason("its queries are quantized") : std::nullopt;
}

constexpr Builder kBuilders[] = {
    {"Conv", convolution, why_not_product, true},
    {"ConvTranspose", convolution, why_not_product, true},
    {"MatMul", matmul, why_not_product, true},
    {"Attention", attention, why_not_attention},
    {"Gather", gather, why_not_gather},
    {"LocalNormalize", local_normalize, why_not_local_normalize},
    {"Normalize", normalize},
    {"Pool", pool, why_not_pool},
    {"Reduce", reduce, why_not_reduce},
    {"Resize", resize, why_not_resize},
    {"Softmax", softmax},
};
constexpr Builder kElementwise = {"", elementwise, nullptr, true};
constexpr Builder kCopies = {"", copies};

const Builder* builder_for(const Node& node) {
  if (const auto* named = std::ranges::find(kBuilders, node.op.name(), &Builder::op); named != std::end(kBuilders))
    return named;
  if (Epilogue::takes(node)) return &kElementwise;
  return node.op.has_copies() || node.op.traits().is_view ? &kCopies : nullptr;
}

// Everything that a region keeps from the load. Any number of threads may plan and run it.
class Region {
 public:
  Region(const Settings& settings, const Step& step) : loader_(settings), step_(step), runner_(settings) {
    Fusion fusion(step.nodes);
    std::unordered_map<const Node*, Layer> layers;
    const std::unordered_set<const Value*> outputs(step.outputs.begin(), step.outputs.end());
    for (const Node* node : step.nodes) choose_storage(*node, outputs);
    const auto build = [&](const Node& node) {
      Step part = {{&node}, {}, {}, {}};
      if (aliases_.contains(&node)) return part;
      const Builder& builder = *builder_for(node);
      std::vector<const Node*> followers;
      if (builder.fuses) followers = fusion.followers(node, Epilogue::takes, [](const Node&) { return true; });
      layers[&node] = builder.build({loader_, node, followers});
      part.nodes.insert(part.nodes.end(), followers.begin(), followers.end());
      return part;
    };
    for (Step& part : fusion.steps(build)) parts_.emplace_back(part.nodes, std::move(layers[part.nodes[0]]));
    for (const Node* node : step.nodes) keep_constants(*node);
  }

  size_t weight_bytes() const { return loader_.uploaded_bytes; }
  Runner& runner() { return runner_; }

  Plan plan(Inputs in) const {
    Planner planner;
    planner.tensors = constants_;
    planner.arrays = loader_.constants;
    for (size_t i = 0; i < in.size(); ++i) planner.tensors[step_.inputs[i]] = in[i];
    for (const Node* node : step_.nodes) {
      const std::vector<Type> types = within(*node, [&] { return infer_types(*node, planner.inputs_of(*node)); });
      for (size_t i = 0; i < types.size(); ++i) planner.tensors[node->outputs[i]] = Tensor::placeholder(types[i]);
    }
    for (const auto* edges : {&step_.inputs, &step_.outputs})
      for (const Value* value : *edges) planner.arrays[value] = planner.make(planner.tensors.at(value).type());
    std::vector<int64_t> bytes;
    for (const auto& [nodes, layer] : parts_) {
      planner.begin_layer(nodes);
      within(*nodes[0], [&, &nodes = nodes, &layer = layer] { plan_part(planner, nodes, layer); });
      bytes.push_back(bytes_moved(planner, nodes));
    }
    Plan plan = planner.finish();
    for (size_t i = 0; i < bytes.size(); ++i) plan.profile[i].bytes = bytes[i];
    return plan;
  }

 private:
  // What leaves the region has a slot of its own, and the encoding that the host expects.
  void choose_storage(const Node& node, const std::unordered_set<const Value*>& outputs) {
    if (node.op.traits().is_view && moves_stored_elements(node) && !outputs.contains(node.output())) {
      aliases_.insert(&node);
      loader_.need(node.input(0));
      if (!node.op.is<ops::Reinterpret>()) loader_.encodings[node.output()] = loader_.stored(node.input(0));
      return;
    }
    for (const Value* output : node.outputs)
      if (loader_.settings.stores_halves && output->type.dtype == DType::f32 && !outputs.contains(output))
        loader_.encodings[output] = {DType::f16};
  }

  void keep_constants(const Node& node) {
    for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
      const Value* input = node.inputs[slot];
      if (input == nullptr || !input->is_constant()) continue;
      if (is_operand(node, slot))
        constants_.emplace(input, Tensor::placeholder(input->type));
      else
        constants_[input] = input->known.owned();
    }
  }

  void plan_part(Planner& planner, Nodes nodes, const Layer& layer) const {
    bool is_empty = true;
    for (const Value* output : nodes.back()->outputs) {
      const Type type = {loader_.stored(output), planner.tensors.at(output).shape()};
      is_empty &= type.shape.count() == 0;
      if (!planner.arrays.contains(output))
        planner.arrays[output] = layer ? planner.make(type) : Array{planner.arrays.at(nodes[0]->input(0)).memory, type};
    }
    if (layer && !is_empty) layer(planner);
  }

  int64_t bytes_moved(const Planner& planner, Nodes nodes) const {
    size_t bytes = 0;
    const auto count = [&](const Value* value) {
      bytes += Type(loader_.stored(value), planner.tensors.at(value).shape()).byte_size();
    };
    for (const Node* node : nodes)
      for (const Value* input : node->inputs)
        if (input && std::ranges::count(nodes, input->producer) == 0) count(input);
    std::ranges::for_each(nodes.back()->outputs, count);
    return static_cast<int64_t>(bytes);
  }

  Loader loader_;
  Step step_;
  std::unordered_set<const Node*> aliases_;
  std::unordered_map<const Value*, Tensor> constants_;
  std::vector<std::pair<std::vector<const Node*>, Layer>> parts_;  // An alias has no layer.
  Runner runner_;
};

void require_room(const Settings& settings, size_t total, size_t largest) {
  const size_t largest_allowed = settings.device.facts().largest_buffer;
  if (total > settings.memory)
    throw Unusable(
        format("the device has too little memory: {} bytes are needed, and it has {}", total, settings.memory));
  if (largest + kSpareBytes > largest_allowed)
    throw Unusable(
        format("the device has too little memory: a tensor has {} bytes, and it takes {}", largest, largest_allowed));
}

// Returns the bytes that are then in use.
size_t require_room(const Settings& settings, size_t used, const Plan& plan) {
  used = std::accumulate(plan.slot_sizes.begin(), plan.slot_sizes.end(), used);
  require_room(settings, used, std::ranges::max(plan.slot_sizes));
  return used;
}

// Whether the step's inputs are known well enough to plan it now.
bool has_fixed_shapes(const Step& step) {
  for (const Node* node : step.nodes)
    for (size_t slot = 0; slot < node->inputs.size(); ++slot)
      if (const Value* input = node->inputs[slot];
          input && !input->is_constant() && (!input->shape().is_static() || !is_operand(*node, slot)))
        return false;
  return true;
}

}  // namespace

BufferPtr Loader::upload(std::span<const std::byte> bytes) {
  uploaded_bytes += bytes.size();
  require_room(settings, uploaded_bytes, bytes.size());
  return settings.device.upload(bytes);
}

void Loader::need(const Value* value) {
  if (value == nullptr || !value->is_constant() || constants.contains(value)) return;
  narrow(value->known.count());
  const Tensor tensor = format_of(value->type) ? value->known : value->known.dequantized();
  encodings[value] = tensor.type().encoding();
  buffers.push_back(upload({tensor.bytes(), tensor.byte_size()}));
  constants[value] = {{buffers.back().get()}, tensor.type()};
}

const Routine& Loader::routine(const std::string& file) {
  RoutinePtr& routine = routines[file];
  if (!routine) routine = make_routine(settings, file, Family::other, Epilogue().source(kernel_text(file)), "");
  return *routine;
}

Encoding Loader::stored(const Value* value) const {
  const auto found = encodings.find(value);
  return found != encodings.end() ? found->second : value->type.encoding();
}

Reason why_not_on_device(const Node& node) {
  const Builder* builder = builder_for(node);
  if (builder == nullptr)
    return format("it has no kernel for {} of {}", node.op.name(),
                  node.input(0) ? node.input(0)->type.dtype : DType::none);
  const bool reinterprets = node.op.is<ops::Reinterpret>();
  for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
    if (!is_operand(node, slot) || (node.op.is<ops::Gather>() && slot == 1)) continue;
    const Value* input = node.inputs[slot];
    // A constant can be dequantized at load.
    if (!format_of(input->type) && !(input->is_constant() && input->type.is_quantized() && !reinterprets))
      return format("it does not read {}", input->type);
    if (reinterprets && !(is_integer(input->type.dtype) && is_integer(node.output()->type.dtype)))
      return "it reinterprets only integers";
  }
  for (const Value* output : node.outputs)
    if (!format_of(output->type)) return format("it does not write {}", output->type);
  return builder->why_not ? builder->why_not(node) : std::nullopt;
}

Step compile_region(const Settings& settings, Nodes nodes, size_t& memory_used) {
  Step step = region_step(nodes);
  const std::unordered_set<const Node*> inside(nodes.begin(), nodes.end());
  std::erase_if(step.inputs, [](const Value* input) { return input->is_constant(); });
  // The planner knows shapes without the elements.
  std::erase_if(step.outputs, [&](const Value* output) {
    const auto stays = [&](const Use& use) { return inside.contains(use.node) || use.node->op.is<ops::ShapeOf>(); };
    return output->output_count == 0 && std::ranges::all_of(output->uses, stays);
  });

  std::shared_ptr<Region> region;
  size_t used = memory_used;
  try {
    region = std::make_shared<Region>(settings, step);
    used += region->weight_bytes();
    require_room(settings, used, 0);
    std::vector<Tensor> in;
    for (const Value* input : step.inputs) in.push_back(Tensor::placeholder(input->type));
    const bool can_plan = has_fixed_shapes(step) && !step.outputs.empty();
    memory_used = can_plan ? require_room(settings, used, region->plan(in)) : used;
  } catch (const Error& error) {
    throw Unusable(error.what());
  }

  step.kernel = {format("region of {}", nodes.size()), [region, &settings, used](Inputs in, Outputs, int) {
                   Plan plan = region->plan(in);
                   require_room(settings, used, plan);
                   return region->runner().launch(std::move(plan));
                 }};
  return step;
}

}  // namespace ulna::opencl
