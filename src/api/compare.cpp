#include "api/compare.h"

#include <unordered_set>

#include "api/oracle.h"
#include "ulna/backend/plugin.h"

namespace ulna {
namespace {

// The nodes that lead to a value, less those in `seen`, which they join.
NodeList nodes_before(const Value* value, std::unordered_set<const Node*>& seen) {
  NodeList nodes;
  const auto reach = [&](const Value* read) {
    if (read && read->producer && seen.insert(read->producer).second) nodes.push_back(read->producer);
  };
  reach(value);
  for (size_t i = 0; i < nodes.size(); ++i) std::ranges::for_each(nodes[i]->inputs, reach);
  return nodes;
}

std::vector<Source> sources_of(const NodeList& nodes) {
  std::vector<Source> sources;
  std::unordered_set<const Source*> seen;
  for (const Node* node : nodes)
    for (const auto& source : node->sources)
      if (seen.insert(source.get()).second) sources.push_back(*source);
  return sources;
}

void give_inputs(Oracle& oracle, const Graph& graph, std::span<const Tensor> inputs) {
  const size_t visible = graph.inputs().size() - graph.initial_state().size();
  require(inputs.size() == visible, "the model takes {} inputs, not {}", visible, inputs.size());
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const auto& [name, value] = graph.inputs()[i];
    if (i < visible) check_input({name, value->type}, inputs[i]);
    oracle.give(value, i < visible ? inputs[i] : graph.initial_state()[i - visible]);
  }
}

// Judges each value that a rewrite replaces against its replacement, while the graph still has both.
class RewriteChecker {
 public:
  RewriteChecker(const Graph& graph, std::span<const Tensor> inputs, const Options& options, Comparison& result)
      : graph_(graph), oracle_(options), result_(result) {
    give_inputs(oracle_, graph, inputs);
  }

  void check(const AppliedRewrite& rewrite, const Value& from, const Value& to) {
    if (result_.stray || !is_reached(from)) return;
    ++result_.replacements;
    const std::optional<std::string> fault = fault_of(from, to);
    if (!fault) return;
    Stray& stray = result_.stray.emplace(Stray{.rewrite = std::string(rewrite.name)});
    if (rewrite.source) stray.sources = {*rewrite.source};
    stray.message = format("{}after rewrite {}, the result {}", rewrite.source ? format("{}: ", *rewrite.source) : "",
                           rewrite.name, *fault);
  }

 private:
  // A branch that is not taken has no inputs. And what fails here fails the real run too, which tells why.
  bool is_reached(const Value& value) {
    try {
      try {
        oracle_[&value];
      } catch (const NotYetKnown&) {
        oracle_.enter_subgraphs(graph_);
        oracle_[&value];
      }
      return true;
    } catch (const Error&) {
      return false;
    }
  }

  std::optional<std::string> fault_of(const Value& from, const Value& to) {
    Tensor got;
    try {
      got = oracle_[&to];
    } catch (const Error& error) {
      return format("can't be computed: {}", error.what());
    }
    if (got == oracle_[&from]) return std::nullopt;
    // The next rewrite's two sides must start from the same numbers.
    oracle_.forget_after(&from);
    if (is_close(oracle_, &from, got, Precision::f32)) return std::nullopt;
    std::unordered_set<const Node*> shared;
    nodes_before(&to, shared);
    return judge(oracle_, &from, got, nodes_before(&from, shared), Precision::f32);
  }

  const Graph& graph_;
  Oracle oracle_;
  Comparison& result_;
};

// What the kernels of one run came to.
struct Findings {
  std::optional<Stray> stray;
  int64_t calls = 0;
  // A kernel of several nodes was off by more than one rounding, so a small fault may hide in what rounding explains.
  bool is_in_doubt = false;
};

// Gives a backend's own steps, but after each call of a kernel runs the reference on the same inputs.
class KernelChecker : public Backend {
 public:
  KernelChecker(NamedBackend checked, const Options& options, Findings& findings)
      : checked_(std::move(checked)), options_(options), findings_(findings) {}

  std::optional<std::string> decline(const Node& node) const override { return checked_.backend->decline(node); }

  std::vector<Step> compile(std::span<const Node* const> region) override {
    // A backend may free the weights that it packs.
    std::vector<std::pair<Value*, Tensor>> constants;
    for (const Node* node : region)
      for (Value* input : node->inputs)
        if (input && input->is_constant()) constants.emplace_back(input, input->known);
    std::vector<Step> steps = checked_.backend->compile(region);
    for (const auto& [value, elements] : constants) value->known = elements;
    for (Step& step : steps)
      if (step.kernel.prepare) watch(step);
    return steps;
  }

 private:
  void watch(Step& step) const {
    const size_t own = step.inputs.size();
    // The reference needs the weights that the kernel has packed, too.
    for (const Value* input : region_step(step.nodes).inputs)
      if (std::ranges::count(step.inputs, input) == 0) step.inputs.push_back(input);
    step.kernel.prepare = [this, own, watched = std::make_shared<Step>(step)](Inputs in, Outputs out, int threads) {
      Launch launch = watched->kernel.prepare(std::span(in.begin(), own), out, threads);
      launch.run = [this, own, watched, run = launch.run](const Call& call) {
        Oracle oracle(options_);
        for (size_t i = 0; i < call.in.size(); ++i)
          if (call.in[i] && !watched->inputs[i]->is_constant()) oracle.give(watched->inputs[i], call.in[i].clone());
        Call own_call = call;
        own_call.in = std::span(call.in.begin(), own);
        if (run) run(own_call);
        if (!findings_.stray) check(*watched, oracle, call.out);
      };
      return launch;
    };
  }

  void check(const Step& step, Oracle& oracle, Outputs out) const {
    ++findings_.calls;
    const Precision precision = checked_.backend->granted_precision();
    for (size_t i = 0; i < out.size() && !findings_.stray; ++i) {
      if (is_close(oracle, step.outputs[i], out[i], precision)) continue;
      findings_.is_in_doubt |= step.nodes.size() > 1;
      const std::optional<std::string> fault = judge(oracle, step.outputs[i], out[i], step.nodes, precision);
      if (!fault) continue;
      const std::string others = step.nodes.size() > 1 ? format(", fused with {} more", step.nodes.size() - 1) : "";
      findings_.stray = {sources_of(step.nodes), "", checked_.name, step.kernel.name,
                         format("{}{}: by {}'s kernel \"{}\", the result {}", *step.nodes[0], others, checked_.name,
                                step.kernel.name, *fault)};
    }
  }

  NamedBackend checked_;
  const Options& options_;
  Findings& findings_;
};

class Comparer {
 public:
  Comparer(const Graph& graph, std::span<const Tensor> inputs, const Options& options, const Optimizer& optimizer)
      : graph_(graph), inputs_(inputs), options_(options), optimizer_(optimizer) {}

  Comparison compare() {
    Findings fused;
    const std::vector<Tensor> outputs = run(fused, true);
    result_.kernel_calls = fused.calls;
    if (!result_.stray && fused.is_in_doubt) {
      Findings alone;
      run(alone, false);
      result_.stray = alone.stray;
    }
    if (!result_.stray) result_.stray = fused.stray;
    check_outputs(outputs);
    return result_;
  }

 private:
  // The run that fuses is the real one, and checks the rewrites too.
  std::vector<Tensor> run(Findings& findings, bool fuses) {
    LoadHooks hooks = {.fuses = fuses, .warns = false};
    hooks.optimize = [&](Graph& graph) {
      if (fuses) unoptimized_ = graph.clone();
      RewriteChecker checker(graph, inputs_, options_, result_);
      OptimizeOptions settings;
      if (fuses) settings.before_replacing = std::bind_front(&RewriteChecker::check, &checker);
      return options_.optimize ? optimizer_(graph, settings) : std::vector<AppliedRewrite>();
    };
    hooks.before_compiling = [&](Model::Loaded& model) {
      for (NamedBackend& entry : model.backends.backends) {
        if (entry.backend->granted_precision() != Precision::f32) precision_ = entry.backend->granted_precision();
        entry.backend = std::make_shared<KernelChecker>(entry, options_, findings);
      }
    };
    return load({graph_.clone()}, options_, "", hooks)(inputs_);
  }

  // This also finds what goes wrong between kernels, such as one that writes outside its outputs.
  void check_outputs(const std::vector<Tensor>& outputs) {
    Oracle oracle(options_);
    give_inputs(oracle, unoptimized_, inputs_);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto& [name, value] = unoptimized_.outputs()[i];
      const Difference found = difference(outputs[i], oracle[value]);
      result_.outputs.push_back({name, found.largest / (found.magnitude > 0 ? found.magnitude : 1)});
      if (result_.stray) continue;
      std::unordered_set<const Node*> seen;
      if (const auto fault = judge(oracle, value, outputs[i], nodes_before(value, seen), precision_))
        result_.stray = {.message = format("no rewrite or kernel strays, yet output \"{}\" {}", name, *fault)};
    }
  }

  const Graph& graph_;
  std::span<const Tensor> inputs_;
  const Options& options_;
  const Optimizer& optimizer_;
  Graph unoptimized_;
  Precision precision_ = Precision::f32;
  Comparison result_;
};

}  // namespace

Comparison compare(const Graph& graph, std::span<const Tensor> inputs, const Options& options,
                   const Optimizer& optimizer) {
  return Comparer(graph, inputs, options, optimizer).compare();
}

Comparison compare(const std::filesystem::path& path, std::span<const Tensor> inputs, const Options& options) {
  const Imported imported = import_file(path, options);
  return within_model(path.string(), [&] { return compare(imported.graph, inputs, options); });
}

Comparison compare(std::span<const std::byte> bytes, std::span<const Tensor> inputs, const Options& options) {
  return compare(import_bytes(bytes, options).graph, inputs, options);
}

}  // namespace ulna
