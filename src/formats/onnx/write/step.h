// What the rows of the writer's tables share.
#pragma once

#include "formats/onnx/write/standard.h"

namespace ulna::onnx {

// The node that a row translates.
class Step {
 public:
  Step(Graph& graph, Node& node) : graph(graph), node(node) {}

  template <class T>
  const T& op() const {
    return *node.op.as<T>();
  }
  // False where the input was left out.
  Expr operator[](size_t slot) const { return {graph, node.input(slot)}; }
  Exprs inputs() const { return exprs_of(graph, node.inputs); }
  // An input as ONNX wants indices, lists and single numbers, or false if it was left out.
  Expr indices(size_t slot) const;
  Expr list(size_t slot) const;
  Expr scalar(size_t slot, DType dtype) const;
  DType real_dtype(size_t slot = 0) const { return node.inputs[slot]->type.real_dtype(); }
  const Type& result() const { return node.output()->type; }

  // One ONNX node, with the same results as this one.
  Exprs as(const std::string& kind, const Exprs& inputs, const Settings& attributes = {}) const;
  // The same for a window: x and the result are channels-last, and the ONNX node lies between transposes.
  Expr channels_first(Standard op, Exprs inputs, int rank) const;

  Graph& graph;
  Node& node;
};

// Which dtypes a row takes. The others are cast to a wider one before it, and back after it.
enum class Takes : uint8_t {
  anything,
  any_integer,    // Not bfloat16.
  wide_integers,  // Nor booleans, uint32, or integers of 8 and 16 bits.
};

struct Translator {
  std::string_view name;
  // Gives the node's results, as real numbers or in any encoding. It may add ulna's own operators, which are
  // translated in turn. With no results, the node stays.
  Exprs (*translate)(const Step&);
  Takes takes = Takes::any_integer;
};
using Translators = std::span<const Translator>;

// The node again, on wider inputs. Empty if it has no dtype that `takes` leaves out.
Exprs on_wider_dtype(const Step& step, Takes takes);

// The rows of put_channels_first.
Translators window_translators();
// With those, the rows of standardize.
Translators detection_translators();
Translators elementwise_translators();
Translators movement_translators();
Translators product_translators();
Translators quantize_translators();
Translators recurrent_translators();
Translators statistics_translators();

}  // namespace ulna::onnx
