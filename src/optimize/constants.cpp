// Work that is done once, at load.
#include "graph/infer.h"
#include "optimize/rewrite.h"
#include "ulna/ops/products.h"

namespace ulna::rewrites {
namespace {

// A result may be twice its inputs, or have so many elements. Beyond that, reading it costs more than making it.
constexpr int64_t kMostMadeElements = int64_t{1} << 20;
// So much work uses up the budget for one element, so that a small file can't make for a long load either.
constexpr int64_t kWorkPerElement = 64;

bool is_worked_out(const Node& node) {
  return std::ranges::all_of(node.outputs, [](const Value* output) { return output->known.has_data(); });
}

bool is_constant_work(const Node& node) {
  return is_worked_out(node) ||
         (std::ranges::all_of(node.inputs, [](const Value* input) { return !input || input->is_constant(); }) &&
          std::ranges::all_of(node.outputs, [](const Value* output) { return output->shape().is_static(); }) &&
          can_evaluate(node));
}

bool shares_bytes(const Node& node) {
  if (const std::optional<Shape> order = order_of(&node)) return moves_nothing(node.inputs[0]->shape(), *order);
  return node.op.traits().is_view && moves_stored_elements(node);
}

int64_t elements(const std::vector<Value*>& values, const Node* only_user = nullptr) {
  int64_t count = 0;
  for (const Value* value : values)
    if (value && (!only_user || value->only_user() == only_user)) count = plus(count, value->shape().count());
  return count;
}

// The elements that folding makes, less those that it frees.
int64_t growth(const Node& node) {
  if (is_worked_out(node) || shares_bytes(node)) return 0;
  return std::max<int64_t>(0, elements(node.outputs) - elements(node.inputs, &node));
}

// The elements that folding reads and writes, or the multiply-adds of a product.
int64_t work(const Node& node) {
  if (is_worked_out(node) || shares_bytes(node)) return 0;
  const int64_t made = elements(node.outputs);
  if (made > 0 && node.op.is<ops::MatMul>()) {
    const Shape& a = node.inputs[0]->shape();
    return times(made, a[node.op.as<ops::MatMul>()->transpose_a && a.rank() > 1 ? -2 : -1]);
  }
  if (made > 0 && (node.op.is<ops::Conv>() || node.op.is<ops::ConvTranspose>()))
    return times(made, node.inputs[1]->shape().count() / std::max<int64_t>(node.inputs[1]->shape()[0], 1));
  return node.op.traits().moved.empty() ? plus(made, elements(node.inputs)) : made;
}

int64_t cost(const Node& node) { return std::max(growth(node), work(node) / kWorkPerElement); }

Value* fold(const Match& m, Patch& patch) {
  Node& node = m.root;
  std::vector<Tensor> tensors;
  if (is_worked_out(node))
    for (const Value* output : node.outputs) tensors.push_back(output->known);
  else if (shares_bytes(node))
    tensors = {node.inputs[0]->known.as(node.output()->type)};
  else
    tensors = evaluate(node, known_inputs(node));
  m.notes.spare_elements -= cost(node);
  std::vector<Value*> results;
  for (const Tensor& tensor : tensors) results.push_back(patch.constant(tensor));
  patch.replace(node, results);
  return nullptr;
}

// What is not folded is computed in each run, where it can be cancelled.
constexpr Guard kStaysInBudget{"the model stays small",
                               [](const Match& m) { return cost(m.root) <= m.notes.spare_elements; }};

}  // namespace

std::vector<Rewrite> constants() {
  return {
      {.name = "fold_constants",
       .pattern = any_node(is_constant_work).any_rank(),
       .guards = {{"it does not dequantize", [](const Match& m) { return quantized_form(m.result()) == nullptr; }},
                  {"the result is not far larger than the inputs",
                   [](const Match& m) {
                     const int64_t made = elements(m.root.outputs);
                     return made <= kMostMadeElements || made <= 2 * elements(m.root.inputs);
                   }},
                  kStaysInBudget},
       .replacement = fold},

      // By now, whatever can read the integers does.
      {.name = "dequantize_constant",
       .stage = Stage::finish,
       .pattern = any_node([](const Node& node) { return quantized_form(node.output()) && is_constant_work(node); }),
       .guards = {kStaysInBudget},
       .replacement = fold},
  };
}

}  // namespace ulna::rewrites
