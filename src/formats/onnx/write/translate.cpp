// Replaces each node by what its row gives. Readers go before writers, so a row sees its inputs as ulna made them.
#include <unordered_map>

#include "formats/onnx/write/step.h"
#include "formats/onnx/write/write.h"
#include "graph/control.h"
#include "graph/infer.h"
#include "ulna/ops/custom.h"

namespace ulna::onnx {
namespace {

using Table = std::unordered_map<std::string_view, Translator>;

constexpr size_t kMostNamedFaults = 8;
// Folding may make a constant of so many elements out of smaller ones.
constexpr int64_t kMostMadeElements = 4096;

// Without a first condition, an ONNX loop ignores those of its body too.
Exprs loop(const Step& step) {
  const Expr trips = step.scalar(0, DType::i64), condition = step.scalar(1, DType::boolean);
  step.graph.set_input(step.node, 0, trips.value());
  step.graph.set_input(step.node, 1, condition ? condition.value() : scalar(step.graph, 1, DType::boolean));
  return {};
}

Exprs custom(const Step& step) {
  const std::string& reason = step.op<ops::Custom>().reason;
  fail("{}", reason.empty() ? "ulna does not know this operator" : reason);
}

Exprs stay(const Step&) { return {}; }

constexpr Translator kControlRows[] = {
    {"Custom", custom, Takes::anything},
    {"If", stay, Takes::anything},
    {"Loop", loop, Takes::anything},
    {"Standard", stay, Takes::anything},
};

Table table_of(std::initializer_list<Translators> families) {
  Table table;
  for (const Translators family : families)
    for (const Translator& row : family) table.emplace(row.name, row);
  return table;
}

bool is_read(const Value* value) { return !value->uses.empty() || value->output_count > 0; }

// Nothing if the results should be left for the run to compute.
std::vector<Tensor> constant_results(const Node& node) {
  std::vector<Tensor> known;
  int64_t read = 0, made = 0;
  for (const Value* output : node.outputs) {
    if (!output->shape().is_static()) return {};
    made += output->shape().count();
    if (output->known.has_data()) known.push_back(output->known);
  }
  if (known.size() == node.outputs.size()) return known;
  for (const Value* input : node.inputs) {
    if (input != nullptr && !input->is_constant()) return {};
    if (input != nullptr) read += input->known.count();
  }
  const bool dequantizes = node.op.is<ops::Identity>() && !node.output()->type.is_quantized();
  if (!can_evaluate(node) || dequantizes || made > std::max(read, kMostMadeElements)) return {};
  return evaluate(node, known_inputs(node));
}

class Driver {
 public:
  // With `is_last`, a node that has no row is a fault.
  Driver(Table table, bool is_last) : table_(std::move(table)), is_last_(is_last) {}

  void run(Graph& graph) {
    std::vector<Node*> pending = graph.sorted();
    while (!pending.empty()) {
      Node& node = *pending.back();
      pending.pop_back();
      if (std::ranges::none_of(node.outputs, is_read)) {
        graph.remove(node);
        continue;
      }
      try {
        const size_t first_new = graph.all_nodes().size();
        translate(graph, node);
        for (size_t id = first_new; id < graph.all_nodes().size(); ++id)
          if (Node& added = graph.all_nodes()[id]; !fold(graph, added)) pending.push_back(&added);
      } catch (const Error& error) {
        // One node of the source may have become several.
        const std::string fault = format("{}: {}", node, error.what());
        if (faults_.empty() || faults_.back() != fault) faults_.push_back(fault);
      }
    }
  }

  void require_no_fault() const {
    std::string text;
    for (size_t i = 0; i < std::min(faults_.size(), kMostNamedFaults); ++i)
      text += (i == 0 ? "" : "; ") + faults_.rbegin()[static_cast<ptrdiff_t>(i)];
    if (faults_.size() > kMostNamedFaults) text += format("; and {} more", faults_.size() - kMostNamedFaults);
    require(faults_.empty(), "ONNX can't express {}", text);
  }

 private:
  void translate(Graph& graph, Node& node) {
    for (Graph* subgraph : subgraphs(node)) run(*subgraph);
    const auto row = table_.find(node.op.name());
    require(row != table_.end() || !is_last_, "it has no such operator");
    if (row == table_.end()) return;

    graph.set_sources(node.sources);
    const Step step(graph, node);
    Exprs results = on_wider_dtype(step, row->second.takes);
    if (results.empty()) results = row->second.translate(step);
    if (results.empty()) return;
    for (size_t i = 0; i < node.outputs.size(); ++i)
      graph.replace(node.outputs[i], encoded(results[i], node.outputs[i]->type).value());
    graph.remove(node);
  }

  static bool fold(Graph& graph, Node& node) {
    const std::vector<Tensor> results = constant_results(node);
    for (size_t i = 0; i < results.size(); ++i) graph.replace(node.outputs[i], graph.constant(results[i]));
    if (!results.empty()) graph.remove(node);
    return !results.empty();
  }

  Table table_;
  bool is_last_;
  std::vector<std::string> faults_;
};

}  // namespace

// Standardizing meets any fault again, and names it among the others.
void put_channels_first(Graph& graph) { Driver(table_of({window_translators()}), false).run(graph); }

void standardize(Graph& graph) {
  Driver driver(table_of({kControlRows, detection_translators(), elementwise_translators(), movement_translators(),
                          product_translators(), quantize_translators(), recurrent_translators(),
                          statistics_translators(), window_translators()}),
                true);
  driver.run(graph);
  driver.require_no_fault();
}

}  // namespace ulna::onnx
