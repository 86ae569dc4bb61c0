// What a lowering works with. Each family of layers is a file with a table of Row.
#pragma once

#include "formats/armnn/file.h"
#include "graph/layers.h"

namespace ulna::armnn {

using layers::Values;
using Unary = ops::UnaryFn;
using Binary = ops::BinaryFn;

// A value, with the type that the file gives it.
struct Slot {
  Value* value = nullptr;
  Type declared = {};
};

// One layer of the file.
struct Call {
  const File& file;
  Graph& graph;
  const fb::Tables* fields;
  std::vector<Slot> inputs = {};
  // As declared. A lowering clears what Arm NN declares but does not keep to.
  std::vector<Type> results = {};

  Value* operator[](size_t slot) const;
  // The stored numbers under the result's quantization, for the layers that Arm NN runs as a copy of bytes.
  Value* stored(size_t slot) const;
  Values all_inputs() const;

  // An absent one has all its defaults.
  template <class T>
  const T& descriptor() const {
    return or_defaults(file.field<T>(fields, 1));
  }
  // A constant among some tables, as plain numbers whatever its declared quantization. Empty if it is absent.
  Slot constant(const fb::Tables* tables, int number) const;
  // One among the layer's own fields, which must be there, with its quantization.
  Value* member(int number, std::string_view what) const;

  layers::Lowering lowering(Values operands) const;
  template <class Layer>
  Values lower(const Layer& layer, Values operands) const {
    layers::Lowering to = lowering(std::move(operands));
    return layer.lower(to);
  }
  // Adds the node that gives the result.
  Values finish(const Op& op, const Values& operands) const { return lowering({}).finish(op, operands); }
};

// The lowering gives one value for each output. It is then converted to the declared encoding.
struct Row {
  fb::Kind kind;
  Values (*lower)(Call&);
  std::string_view limits = {};
};

using Rows = std::span<const Row>;
Rows elementwise_rows();
Rows movement_rows();
Rows product_rows();
Rows recurrent_rows();
Rows statistics_rows();

Layout layout_of(fb::Layout layout);
// The slot's value with the quantization that is declared for it. Null stays null.
Value* quantized(Graph& graph, const Slot& slot);
// The same for a bias. An integer one with no scale of its own counts in steps of `factor` times the weights' scales.
Value* scaled_bias(Graph& graph, const Slot& bias, float factor, const Value* weights);

}  // namespace ulna::armnn
