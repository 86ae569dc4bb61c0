#include "claim.h"

#include "api/backends.h"
#include "core/text.h"
#include "ulna/ops/custom.h"

namespace ulna::delegate {
namespace {

using enum fb::Builtin;

// The interpreter keeps these, and offers the delegate each subgraph that they call.
constexpr fb::Builtin kControlFlow[] = {IF,
                                        WHILE,
                                        CALL_ONCE,
                                        STABLEHLO_WHILE,
                                        STABLEHLO_CASE,
                                        STABLEHLO_COMPOSITE,
                                        STABLEHLO_SCATTER,
                                        STABLEHLO_REDUCE_WINDOW};
constexpr fb::Builtin kRandom[] = {RANDOM_UNIFORM, RANDOM_STANDARD_NORMAL, MULTINOMIAL};

Operation read_operation(tfl::Context& context, int index) {
  const auto [node, registration] = node_of(context, index);
  const auto code = static_cast<fb::Builtin>(registration->code);
  const char* custom_name = code == CUSTOM ? registration->custom_name : nullptr;
  return {index,
          code,
          custom_name != nullptr ? custom_name : fb::EnumNameBuiltin(code),
          {node->inputs->begin(), node->inputs->end()},
          {node->outputs->begin(), node->outputs->end()},
          node->parameters,
          {node->custom_options, static_cast<size_t>(node->custom_options_size)}};
}

// Why the importer is not even asked, or nothing.
std::string_view obstacle(const tfl::Context& context, const Operation& operation) {
  if (std::ranges::count(kControlFlow, operation.code) > 0) return "it calls a subgraph";
  if (std::ranges::count(kRandom, operation.code) > 0) return "it draws random numbers";
  for (const std::vector<int>* side : {&operation.inputs, &operation.outputs}) {
    for (const int index : *side) {
      if (index < 0) continue;
      const tfl::Tensor& tensor = context.tensors[index];
      if (!file_type(tensor)) return "a tensor has an unknown type";
      if (file_type(tensor) == fb::TensorType::RESOURCE) return "it uses a variable or a table of the interpreter's";
      if (tensor.dims != nullptr && tensor.dims->count + is_complex(tensor) > kMaxRank)
        return "a tensor has too many axes";
      if (tensor.quantization_kind == tfl::QuantizationKind::multi_axis ||
          tensor.quantization_kind > tfl::QuantizationKind::shaped_blocks)
        return "a tensor has an unknown kind of quantization";
    }
  }
  return "";
}

// With the inputs' present shapes, or with the dimensions that may change left open.
std::map<int, std::string> try_part(const tfl::Context& context, const Part& part, const Options& options,
                                    bool is_open) {
  std::vector<Shape> shapes;
  for (const int input : part.inputs) {
    const tfl::Tensor& tensor = context.tensors[input];
    const bool has_open_dims = tensor.open_dims != nullptr && tensor.open_dims->count > 0;
    shapes.push_back(shape_of(is_open && has_open_dims ? tensor.open_dims : tensor.dims));
  }
  Graph graph;
  try {
    graph = import_part(context, part, shapes);
  } catch (const Error& error) {
    std::map<int, std::string> all;
    for (int place = 0; place < std::ssize(part.operations); ++place) all[place] = error.what();
    return all;
  }
  return refusals(graph, options);
}

}  // namespace

std::map<int, std::string> refusals(const Graph& graph, const Options& options) {
  std::map<int, std::string> reasons;
  std::optional<BackendChoice> backends;
  for (const Node& node : graph.all_nodes()) {
    if (node.is_removed || !node.op.is<ops::Custom>()) continue;
    if (!backends) backends = make_backends(options);
    const Assignment assignment = assign(node, *backends);
    if (assignment.backend == nullptr) reasons[node.sources[0]->number] = assignment.declined.back().second;
  }
  return reasons;
}

Claim::Claim(tfl::Context& context, const Settings& settings) : context_(context) {
  for (const int index : plan_of(context)) {
    Operation operation = read_operation(context, index);
    if (operation.code == DELEGATE) continue;
    plan_.push_back(index);
    const std::string_view reason = obstacle(context, operation);
    taken_.emplace(index, std::move(operation));
    if (!reason.empty()) leave(index, reason);
  }
  do find_constants();
  while (leave_refused(settings.options));

  std::string list;
  for (const std::string& line : left_) list += "\n  " + line;
  require(left_.empty() || settings.may_fall_back,
          "\"disable-tflite-runtime-fallback\" is set, but ulna does not take these nodes:{}", list);
  if (!left_.empty()) {
    settings.say(Severity::warning, "these nodes are left to the interpreter:" + list);
    while (leave_shared_constants()) continue;
  }
  settings.say(Severity::info, format("the delegate takes {} of {} nodes", taken_.size(), plan_.size()));
}

tfl::OwnedInts Claim::nodes() const {
  std::vector<int> indices;
  for (const auto& [index, operation] : taken_) indices.push_back(index);
  return tfl::make_ints(indices);
}

std::span<const tfl::Partition> Claim::preview() const {
  tfl::Partition* partitions = nullptr;
  int count = 0;
  check(context_.preview_partitions(&context_, nodes().get(), &partitions, &count), "partition its graph");
  return {partitions, static_cast<size_t>(count)};
}

// Each part makes the constants that it needs itself, so that they can be packed at load.
void Claim::add_to(Part& part, const Operation& operation, std::set<int>& at_hand) const {
  if (!operation.outputs.empty() && at_hand.contains(operation.outputs[0])) return;
  for (const int input : operation.inputs) {
    if (input < 0 || at_hand.contains(input) || context_.tensors[input].allocation == tfl::Allocation::constant)
      continue;
    if (const auto maker = constant_makers_.find(input); maker != constant_makers_.end()) {
      add_to(part, maker->second, at_hand);
      continue;
    }
    at_hand.insert(input);
    part.inputs.push_back(input);
    if (context_.tensors[input].is_variable) part.variables.push_back(input);
  }
  part.operations.push_back(operation);
  at_hand.insert(operation.outputs.begin(), operation.outputs.end());
}

Part Claim::part(const tfl::Partition& partition) const {
  Part part{.outputs = {partition.outputs->begin(), partition.outputs->end()}};
  std::set<int> at_hand;
  for (const int node : *partition.nodes) add_to(part, taken_.at(node), at_hand);
  return part;
}

void Claim::find_constants() {
  constant_makers_.clear();
  const auto is_constant = [&](int tensor) {
    return tensor < 0 || context_.tensors[tensor].allocation == tfl::Allocation::constant ||
           constant_makers_.contains(tensor);
  };
  for (const int node : plan_) {
    const auto found = taken_.find(node);
    if (found == taken_.end() || !std::ranges::all_of(found->second.inputs, is_constant)) continue;
    for (const int output : found->second.outputs) constant_makers_.emplace(output, found->second);
  }
}

// True if there were any.
bool Claim::leave_refused(const Options& options) {
  std::map<int, std::string> refused;
  for (const tfl::Partition& partition : preview()) {
    const Part tried = part(partition);
    // An open dimension is 1 until it is resized, which may be too small; but some operators need a number.
    std::map<int, std::string> reasons = try_part(context_, tried, options, false);
    if (!reasons.empty())
      if (auto others = try_part(context_, tried, options, true); others.size() < reasons.size()) reasons = others;
    for (const auto& [place, reason] : reasons) refused[tried.operations[place].index] = reason;
  }
  for (const auto& [node, reason] : refused) leave(node, reason);
  return !refused.empty();
}

// A part would copy such a constant out on every run, where the interpreter makes it once. True if there were any.
bool Claim::leave_shared_constants() {
  size_t count = 0;
  for (const tfl::Partition& partition : preview())
    for (const int output : *partition.outputs)
      if (constant_makers_.contains(output)) count += taken_.erase(constant_makers_.at(output).index);
  return count > 0;
}

void Claim::leave(int node, std::string_view reason) {
  left_.push_back(format("node {} ({}): {}", node, printable(taken_.at(node).kind), printable(reason)));
  taken_.erase(node);
}

}  // namespace ulna::delegate
