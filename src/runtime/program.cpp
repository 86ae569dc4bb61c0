#include "runtime/program.h"

#include <unordered_map>
#include <unordered_set>

#include "graph/control.h"
#include "graph/hints.h"
#include "graph/infer.h"
#include "ulna/backend/plugin.h"
#include "ulna/ops/shapes.h"

namespace ulna {
namespace {

using Nodes = std::span<const Node* const>;

bool is_control(const Node& node) { return node.op.is<ops::If>() || node.op.is<ops::Loop>(); }

class Compiler {
 public:
  Compiler(Graph& graph, const BackendChoice& choice, bool fuse, std::vector<Placement>& placement)
      : graph_(graph), choice_(choice), fuse_(fuse), placement_(placement), assignments_(graph.all_nodes().size()) {}

  Program compile() {
    program_.graph = &graph_;
    program_.facts.resize(graph_.all_values().size());
    drop_dead_nodes();
    for (const Value& value : graph_.all_values()) is_weight_.push_back(value.is_constant());
    const std::vector<std::vector<const Node*>> stages = split_into_stages();
    for (size_t index = 0; index < stages.size(); ++index)
      for (const Node* node : stages[index])
        for (const Value* output : node->outputs) facts(output).stage = static_cast<int>(index);
    for (const std::vector<const Node*>& nodes : stages) add_stage(nodes);
    for (const Graph::Port& port : graph_.outputs()) facts(port.value).outlives_stage = true;
    for (Stage& stage : program_.stages) {
      if (!fuse_) break;
      spell_out_lists(stage);
      drop_unread_lists(stage);
    }
    for (Stage& stage : program_.stages) note_reads(stage);
    keep_only_needed_constants();
    return std::move(program_);
  }

 private:
  Program::ValueFacts& facts(const Value* value) { return program_.facts[value->id]; }
  bool is_known_to_planner(const Value* value) { return !value || value->is_constant() || facts(value).is_planned; }

  // Backends judge by a value's uses whether they may fuse it away.
  void drop_dead_nodes() {
    std::vector<bool> is_live(graph_.all_nodes().size());
    for (const Node* node : graph_.sorted()) is_live[node->id] = true;
    for (Node& node : graph_.all_nodes())
      if (!is_live[node.id] && !node.is_removed) graph_.remove(node);
  }

  bool belongs_to_planner(const Node& node) {
    if (node.op.is<ops::ShapeOf>()) return true;
    const auto is_shape_like = [](const Value* value) {
      const Shape& shape = value->shape();
      if (shape.is_static()) return shape.count() <= kSmallCount;
      return !is_float(value->type.real_dtype()) && (!shape.is_ranked() || shape.rank() <= 1);
    };
    return can_evaluate(node) && std::ranges::all_of(node.outputs, is_shape_like) &&
           std::ranges::all_of(node.inputs, [&](const Value* input) { return is_known_to_planner(input); });
  }

  // Each node goes in the earliest stage that it can. Even levels hold kernels, odd ones control flow.
  std::vector<std::vector<const Node*>> split_into_stages() {
    std::vector<int> levels(graph_.all_values().size(), -1);
    std::vector<std::vector<const Node*>> by_level;
    for (const Node* node : graph_.sorted()) {
      int level = 0;
      for (size_t slot = 0; slot < node->inputs.size(); ++slot) {
        const Value* input = node->inputs[slot];
        if (input == nullptr) continue;
        const bool must_have_run = node->op.traits().decide_shape.contains(slot) && !is_known_to_planner(input);
        level = std::max(level, levels[input->id] + (must_have_run ? 1 : 0));
      }
      if ((level % 2 == 1) != is_control(*node)) ++level;
      const bool is_planned = belongs_to_planner(*node);
      for (const Value* output : node->outputs) {
        levels[output->id] = level;
        facts(output).is_planned = is_planned;
      }
      by_level.resize(std::max<size_t>(by_level.size(), level + 1));
      by_level[level].push_back(node);
    }

    std::vector<std::vector<const Node*>> stages;
    for (size_t level = 0; level < by_level.size(); ++level) {
      if (level % 2 == 1)
        for (const Node* node : by_level[level]) stages.push_back({node});
      else if (!by_level[level].empty())
        stages.push_back(std::move(by_level[level]));
    }
    return stages;
  }

  void add_stage(const std::vector<const Node*>& nodes) {
    const int index = static_cast<int>(program_.stages.size());
    Stage& stage = program_.stages.emplace_back();
    std::unordered_map<const Value*, bool> dependencies;
    std::vector<const Node*> computed;
    for (const Node* node : nodes) {
      const bool is_planned = facts(node->output()).is_planned;
      bool is_open = is_planned;
      for (size_t slot = 0; slot < node->inputs.size(); ++slot) {
        const Value* input = node->inputs[slot];
        if (input == nullptr || input->is_constant()) continue;
        const bool decides_shape = node->op.traits().decide_shape.contains(slot);
        is_open |= decides_shape || !input->shape().is_static();
        if (facts(input).stage == index) continue;
        facts(input).outlives_stage = true;
        const bool on_elements = decides_shape || (is_planned && !node->op.is<ops::ShapeOf>());
        if (on_elements || !input->shape().is_static()) dependencies[input] |= on_elements;
      }
      for (const Value* output : node->outputs) is_open |= !output->shape().is_static();
      if (is_open) stage.open_nodes.push_back({node});
      if (is_planned)
        placement_.push_back({node, "", "planner", {}});
      else
        computed.push_back(node);
    }
    for (const auto& [value, on_elements] : dependencies) stage.dependencies.push_back({value, on_elements});

    if (!is_control(*nodes[0])) return add_steps(computed, stage);
    stage.control = nodes[0];
    placement_.push_back({stage.control, "", "control flow", {}});
    for (Graph* subgraph : subgraphs(*stage.control))
      stage.subprograms.push_back(
          within(*stage.control, [&] { return ulna::compile(*subgraph, choice_, fuse_, placement_); }));
  }

  // Neighbours in sorted order that share a backend make a region, which is thus convex.
  Nodes first_region(Nodes nodes) {
    const auto ends = [&](const Node* node) {
      return !fuse_ || assignments_[node->id].backend != assignments_[nodes[0]->id].backend;
    };
    return {nodes.begin(), std::find_if(nodes.begin() + 1, nodes.end(), ends)};
  }

  // Does nothing, unless every node has another backend to go to.
  bool pass_on(Nodes region, const std::string& reason) {
    std::vector<Assignment> next;
    for (const Node* node : region)
      if (next.emplace_back(reassign(*node, choice_, assignments_[node->id], reason)).backend == nullptr) return false;
    for (size_t i = 0; i < region.size(); ++i) assignments_[region[i]->id] = std::move(next[i]);
    return true;
  }

  void pass_on_slight_regions(Nodes nodes) {
    while (!nodes.empty()) {
      const Nodes region = first_region(nodes);
      const auto* device = dynamic_cast<const DeviceBackend*>(assignments_[nodes[0]->id].backend->backend.get());
      const bool may_leave =
          device && std::ranges::all_of(region, [](const Node* node) { return hint_of(*node).empty(); });
      const std::optional<std::string> reason = may_leave ? device->why_not_worthwhile(region) : std::nullopt;
      if (!reason || !pass_on(region, *reason)) nodes = nodes.subspan(region.size());
    }
  }

  void add_steps(Nodes nodes, Stage& stage) {
    for (const Node* node : nodes) {
      assignments_[node->id] = assign(*node, choice_);
      require(assignments_[node->id].backend != nullptr, "no backend can run {}", *node);
    }
    if (fuse_) pass_on_slight_regions(nodes);
    while (!nodes.empty()) {
      const Nodes region = first_region(nodes);
      const NamedBackend* owner = assignments_[nodes[0]->id].backend;
      std::vector<Step> steps;
      try {
        steps = owner->backend->compile(region);
      } catch (const Unusable& why) {
        require(pass_on(region, why.what()), "backend {}: {}", owner->name, why.what());
        continue;
      }
      for (Step& step : steps) {
        int64_t weight_bytes = 0;
        for (const Node* node : step.nodes) {
          placement_.push_back({node, owner->name, step.kernel.name, std::move(assignments_[node->id].declined)});
          for (const Value* input : node->inputs)
            if (input && is_weight_[input->id]) weight_bytes += static_cast<int64_t>(input->type.byte_size());
        }
        stage.steps.push_back({std::move(step), &owner->name, weight_bytes});
      }
      nodes = nodes.subspan(region.size());
    }
  }

  // Exporters build each shape from others by half a dozen nodes. Its symbols say where that would end up.
  void spell_out_lists(Stage& stage) {
    std::unordered_map<int64_t, Stage::Entry> sources;  // By symbol.
    const auto note = [&](const Value* value) {
      if (value == nullptr || facts(value).is_planned || !value->shape().is_ranked()) return;
      for (int axis = 0; axis < value->rank(); ++axis)
        if (const int64_t dim = value->shape()[axis]; !is_known(dim) && dim != kUnknown)
          sources.insert({dim, {value, axis}});
    };
    for (Stage::OpenNode& open : stage.open_nodes) {
      const Node* node = open.node;
      std::ranges::for_each(node->inputs, note);
      const Value* result = node->output();
      const auto is_at_hand = [&](int64_t entry) { return is_known(entry) || sources.contains(entry); };
      if (facts(result).is_planned && result->type.dtype == DType::i64 && result->partly_known &&
          std::ranges::all_of(*result->partly_known, is_at_hand))
        for (const int64_t entry : *result->partly_known)
          open.entries.push_back(is_known(entry) ? Stage::Entry{nullptr, entry} : sources[entry]);
      std::ranges::for_each(node->outputs, note);
    }
  }

  void drop_unread_lists(Stage& stage) {
    std::unordered_set<const Node*> read_nothing;
    const auto is_read = [&](const Value* value) {
      return !facts(value).is_planned || facts(value).outlives_stage ||
             std::ranges::any_of(value->uses, [&](const Use& use) { return !read_nothing.contains(use.node); });
    };
    for (auto open = stage.open_nodes.rbegin(); open != stage.open_nodes.rend(); ++open) {
      const bool is_needed = std::ranges::any_of(open->node->outputs, is_read);
      if (!is_needed || !open->entries.empty()) read_nothing.insert(open->node);
      if (!is_needed) open->node = nullptr;
    }
    std::erase_if(stage.open_nodes, [](const Stage::OpenNode& open) { return open.node == nullptr; });
  }

  void note_reads(Stage& stage) {
    for (Stage::OpenNode& open : stage.open_nodes) {
      const Node& node = *open.node;
      for (const Stage::Entry& entry : open.entries)
        if (entry.value) open.reads.push_back(entry.value->id);
      for (const Value* input : node.inputs)
        if (input && open.entries.empty() && !input->is_constant()) open.reads.push_back(input->id);
      // A run overwrites the tensors of values that outlive their stage.
      const bool is_planned = facts(node.output()).is_planned;
      open.keeps_results = (!is_planned || node.outputs.size() == 1) &&
                           std::ranges::none_of(node.outputs, [&](const Value* v) { return facts(v).outlives_stage; });
      if (is_planned) open.planned = node.output();
    }
  }

  void keep_only_needed_constants() {
    std::vector<bool> is_needed(graph_.all_values().size());
    const auto need = [&](const Value* value) {
      if (value != nullptr) is_needed[value->id] = true;
    };
    for (const Graph::Port& port : graph_.outputs()) need(port.value);
    for (const Stage& stage : program_.stages) {
      for (const Step& step : stage.steps) std::ranges::for_each(step.inputs, need);
      if (stage.control) std::ranges::for_each(stage.control->inputs, need);
      for (const Stage::OpenNode& open : stage.open_nodes)
        for (size_t slot = 0; slot < open.node->inputs.size(); ++slot)
          if (facts(open.node->output()).is_planned || open.node->op.traits().decide_shape.contains(slot))
            need(open.node->inputs[slot]);
    }
    for (Value& value : graph_.all_values()) {
      if (!value.known.has_data()) continue;
      const Tensor kept = is_needed[value.id] || value.known.count() <= kSmallCount ? value.known.owned() : Tensor();
      release_elements(value);
      value.known = kept;
    }
  }

  Graph& graph_;
  const BackendChoice& choice_;
  bool fuse_;
  std::vector<Placement>& placement_;
  std::vector<Assignment> assignments_;  // By node id.
  Program program_;
  // By value id. A backend may free a constant's elements once it has packed them.
  std::vector<bool> is_weight_;
};

}  // namespace

Program compile(Graph& graph, const BackendChoice& choice, bool fuse, std::vector<Placement>& placement) {
  return Compiler(graph, choice, fuse, placement).compile();
}

}  // namespace ulna
