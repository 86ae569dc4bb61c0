#include "runtime/plan.h"

#include <cstring>

#include "graph/infer.h"
#include "runtime/arena.h"

namespace ulna {
namespace {

// About what a last-level cache holds.
constexpr size_t kRoomyArena = size_t{24} << 20;

void add_to_key(const Stage::Dependency& dependency, const std::vector<Tensor>& values, std::vector<int64_t>& key) {
  const Tensor& tensor = values[dependency.value->id];
  key.push_back(tensor.rank());
  key.insert(key.end(), tensor.shape().begin(), tensor.shape().end());
  if (!dependency.on_elements) return;
  const size_t first = key.size();
  key.resize(first + tensor.byte_size() / sizeof(int64_t) + 1);
  std::memcpy(&key[first], tensor.bytes(), tensor.byte_size());
}

class Planner {
 public:
  Planner(const Program& program, const Stage& stage, std::vector<Tensor>& values, int threads)
      : program_(program),
        stage_(stage),
        index_(static_cast<int>(&stage - program.stages.data())),
        values_(values),
        threads_(threads),
        storage_(values.size()),
        has_changed_(values.size()) {}

  Plan plan(PlanHistory& history) {
    prefetch(history);
    find_changes(history);
    visit_open_nodes(history);
    find_storage();
    size_t tensors = 0;
    for (const CompiledStep& step : stage_.steps) tensors += step.inputs.size() + step.outputs.size();
    plan_.tensors.reserve(tensors);
    plan_.actions.reserve(stage_.steps.size());
    for (const CompiledStep& step : stage_.steps) within(*step.nodes[0], [&] { add_action(step); });
    // Each worker has scratch of its own for the whole run, which thus stays in its cache.
    plan_.worker_scratch_offset = layout_.size();
    plan_.arena_size = layout_.size() + plan_.worker_scratch_stride * threads_;
    return std::move(plan_);
  }

 private:
  // The memory of a value and of all views of it.
  struct Storage {
    const Value* root = nullptr;     // Of a view: what it shows.
    const Value* outside = nullptr;  // Of a root: the value among them that outlives the stage.
    const CompiledStep* last_use = nullptr;
    size_t offset = 0;
  };

  const Program::ValueFacts& facts(const Value* value) const { return program_.facts[value->id]; }
  const Value* root_of(const Value* value) const { return storage_[value->id].root ? storage_[value->id].root : value; }
  bool is_written_here(const Value* value) const { return facts(value).stage == index_ && !facts(value).is_planned; }

  // The last run's weights have swept the graph out of the caches. In a short loop, many such misses overlap.
  void prefetch(const PlanHistory& history) const {
    const auto fetch = [&](const Value* value) {
      if (value == nullptr) return;
      const auto* tensor = reinterpret_cast<const std::byte*>(&values_[value->id]);
      for (size_t line = 0; line < sizeof(Tensor) + 63; line += 64) __builtin_prefetch(tensor + line);
      __builtin_prefetch(&value->producer);
    };
    for (const Stage::OpenNode& open : stage_.open_nodes) __builtin_prefetch(open.reads.data());
    for (const Stage::OpenNode* open : history.visited) {
      __builtin_prefetch(open->node->inputs.data());
      __builtin_prefetch(open->node->outputs.data());
    }
    for (const CompiledStep& step : stage_.steps) {
      __builtin_prefetch(step.inputs.data());
      __builtin_prefetch(step.outputs.data());
      __builtin_prefetch(step.nodes.data());
    }
    for (const Stage::OpenNode* open : history.visited) {
      if (open->entries.empty()) std::ranges::for_each(open->node->inputs, fetch);
      std::ranges::for_each(open->node->outputs, fetch);
    }
    for (const CompiledStep& step : stage_.steps) {
      std::ranges::for_each(step.inputs, fetch);
      std::ranges::for_each(step.outputs, fetch);
    }
  }

  void find_changes(PlanHistory& history) {
    history.keys.resize(stage_.dependencies.size());
    std::vector<int64_t> key;
    for (size_t i = 0; i < history.keys.size(); ++i, key.clear()) {
      add_to_key(stage_.dependencies[i], values_, key);
      has_changed_[stage_.dependencies[i].value->id] = key != history.keys[i];
      history.keys[i] = key;
    }
  }

  void visit_open_nodes(PlanHistory& history) {
    const bool has_last_results = std::exchange(history.is_valid, false);
    history.visited.clear();
    plan_.computed.reserve(stage_.open_nodes.size());
    for (const Stage::OpenNode& open : stage_.open_nodes) {
      if (has_last_results && open.keeps_results &&
          std::ranges::none_of(open.reads, [&](int id) -> bool { return has_changed_[id]; })) {
        if (open.planned) plan_.computed.emplace_back(open.planned, values_[open.planned->id]);
        continue;
      }
      history.visited.push_back(&open);
      within(*open.node, [&] { open.entries.empty() ? infer(*open.node) : write_list(open); });
    }
    history.is_valid = true;
  }

  void set_planned(const Value* value, const Tensor& tensor) {
    const Tensor& last = values_[value->id];
    has_changed_[value->id] = facts(value).outlives_stage || !last.has_data() || last != tensor;
    values_[value->id] = tensor;
    plan_.computed.emplace_back(value, tensor);
    if (facts(value).outlives_stage) plan_.results.push_back({value, tensor, nullptr});
  }

  void write_list(const Stage::OpenNode& open) {
    const auto numbers = std::make_shared<Shape>();
    for (const auto& [value, number] : open.entries)
      numbers->push_back(value ? values_[value->id].shape()[number] : number);
    set_planned(open.node->output(), {open.node->output()->type, numbers->begin(), numbers});
  }

  void infer(const Node& node) {
    operands_.clear();
    for (const Value* input : node.inputs) {
      if (input == nullptr)
        operands_.emplace_back();
      else  // A view, which spares counting references.
        operands_.emplace_back(values_[input->id].type(), values_[input->id].bytes());
    }
    if (facts(node.output()).is_planned) {
      const std::vector<Tensor> results = evaluate(node, operands_);
      for (size_t i = 0; i < results.size(); ++i) set_planned(node.outputs[i], results[i].owned());
      return;
    }
    const std::vector<Type> types = infer_types(node, operands_);
    for (size_t i = 0; i < types.size(); ++i) {
      require(types[i].shape.is_static(), "the shape of its result, {}, does not follow from its inputs", types[i]);
      // Kernels were chosen, and rewrites made, for what was known at load.
      require(may_equal(types[i].shape, node.outputs[i]->shape()), "its result is {}, but {} was expected", types[i],
              node.outputs[i]->type);
      const Value* output = node.outputs[i];
      has_changed_[output->id] = facts(output).outlives_stage || values_[output->id].shape() != types[i].shape;
      values_[output->id] = Tensor::placeholder(types[i]);
    }
  }

  void find_storage() {
    for (const CompiledStep& step : stage_.steps) {
      for (const Value* input : step.inputs)
        if (input != nullptr) storage_[root_of(input)->id].last_use = &step;
      for (const Value* output : step.outputs) {
        if (step.is_view()) storage_[output->id].root = root_of(step.inputs[0]);
        const Value* root = root_of(output);
        Storage& storage = storage_[root->id];
        storage.last_use = &step;
        if (!facts(output).outlives_stage) continue;
        Tensor tensor = Tensor::placeholder(values_[output->id].type());
        const Value* view_of = is_written_here(root) ? storage.outside : root;
        if (facts(root).stage == index_ && facts(root).is_planned) {
          tensor = values_[root->id].as(tensor.type());
          view_of = nullptr;
        } else if (view_of == nullptr) {
          storage.outside = output;
        }
        plan_.results.push_back({output, std::move(tensor), view_of});
      }
    }
  }

  bool lies_in_arena(const Value* root) const { return is_written_here(root) && !storage_[root->id].outside; }

  void add_tensor(const Value* value, bool decides_shape) {
    const size_t index = plan_.tensors.size();
    if (value == nullptr) {
      plan_.tensors.emplace_back();
      return;
    }
    const Value* root = root_of(value);
    const Tensor& source = values_[root->id];
    const bool is_fixed = root->is_constant() || (facts(root).is_planned && facts(root).stage == index_);
    if (is_fixed)
      plan_.tensors.push_back(source.as(values_[value->id].type()));
    else
      plan_.tensors.emplace_back(values_[value->id].type(), decides_shape ? source.bytes() : nullptr);

    if (lies_in_arena(root))
      plan_.placed.push_back({index, storage_[root->id].offset});
    else if (!is_fixed)
      plan_.linked.push_back({index, is_written_here(root) ? storage_[root->id].outside : root});
  }

  static bool decides_shape(const Step& step, const Value* value) {
    for (const Node* node : step.nodes)
      for (size_t slot = 0; slot < node->inputs.size(); ++slot)
        if (node->inputs[slot] == value && node->op.traits().decide_shape.contains(slot)) return true;
    return false;
  }

  void add_action(const CompiledStep& step) {
    Plan::Action& action = plan_.actions.emplace_back(Plan::Action{&step, {}, plan_.tensors.size(), 0, 0, 0});
    for (const Value* input : step.inputs)
      add_tensor(input, input && !is_written_here(input) && decides_shape(step, input));
    action.first_output = plan_.tensors.size();
    for (const Value* output : step.outputs) {
      if (!step.is_view() && lies_in_arena(output))
        storage_[output->id].offset = layout_.take(values_[output->id].byte_size());
      add_tensor(output, false);
    }
    action.end = plan_.tensors.size();
    if (!step.is_view()) prepare(action);

    for (const auto* list : {&step.inputs, &step.outputs}) {
      for (const Value* value : *list) {
        const Value* root = value ? root_of(value) : nullptr;
        if (!root || !lies_in_arena(root) || storage_[root->id].last_use != &step) continue;
        layout_.give_back(storage_[root->id].offset, values_[root->id].byte_size());
        storage_[root->id].last_use = nullptr;
      }
    }
  }

  void prepare(Plan::Action& action) {
    const std::span<const Tensor> tensors = plan_.tensors;
    const Outputs out = tensors.subspan(action.first_output);
    if (std::ranges::all_of(out, [](const Tensor& output) { return output.count() == 0; })) return;
    action.launch = action.step->kernel.prepare(
        tensors.subspan(action.first_input, action.first_output - action.first_input), out, threads_);
    plan_.worker_scratch_stride = std::max(plan_.worker_scratch_stride, aligned(action.launch.worker_scratch));
    action.scratch_offset = layout_.take(action.launch.shared_scratch);
    layout_.give_back(action.scratch_offset, action.launch.shared_scratch);
  }

  const Program& program_;
  const Stage& stage_;
  int index_;
  std::vector<Tensor>& values_;
  int threads_;
  std::vector<Storage> storage_;   // By value id.
  std::vector<bool> has_changed_;  // Since the last plan, by value id.
  std::vector<Tensor> operands_;
  ArenaLayout layout_{threads_ > 1 ? kRoomyArena : 0};
  Plan plan_;
};

}  // namespace

Plan make_plan(const Program& program, const Stage& stage, std::vector<Tensor>& values, PlanHistory& history,
               int threads) {
  return Planner(program, stage, values, threads).plan(history);
}

void make_key(const Stage& stage, const std::vector<Tensor>& values, std::vector<int64_t>& key) {
  key.clear();
  for (const Stage::Dependency& dependency : stage.dependencies) add_to_key(dependency, values, key);
}

}  // namespace ulna
