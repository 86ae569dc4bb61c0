// What a layer of ulna::layers has at hand while it turns itself into nodes, for the builder and for .armnn files.
#pragma once

#include "graph/lstm.h"
#include "ulna/layers.h"

namespace ulna::layers {

class Lowering {
 public:
  // `encodings` are those that were asked for the first results.
  Lowering(Graph& graph, Values inputs, std::vector<Encoding> encodings)
      : graph(graph), inputs_(std::move(inputs)), encodings_(std::move(encodings)) {}

  // Throws unless there are `required` inputs, and at most `optional` more. Returns them all, null where left out.
  Values inputs(size_t required, size_t optional = 0) const;
  const Values& all_inputs() const { return inputs_; }
  // Adds the node that computes the layer's results, so that it writes them in the encodings that were asked for.
  Values finish(const Op& op, const Values& inputs, size_t results = 1) const;

  Graph& graph;
  // For a layer that has operands among its members. Null for one that is left out.
  std::function<Value*(const Operand&)> value_of;

 private:
  Values inputs_;
  std::vector<Encoding> encodings_;
};

Value* channels_last(Graph& graph, Layout layout, Value* x);
// From channels-last back to the layout.
Value* in_layout(Graph& graph, Layout layout, Value* x);
// Finishes with an operator that wants its first input channels-last.
Values finish_in_layout(const Lowering& to, Layout layout, const Op& op, Values inputs);
// The inputs and results of layers::Lstm, for gates that are values already.
Values finish_lstm(const Lowering& to, const LstmLayer& layer);

}  // namespace ulna::layers
