// What a lowering works with. Each family of operators is a file with a table of Row.
#pragma once

#include <set>
#include <unordered_map>

#include "formats/tflite/file.h"
#include "ulna/ops/custom.h"

namespace ulna::tflite {

using Values = std::vector<Value*>;
using Unary = ops::UnaryFn;
using Binary = ops::BinaryFn;

// The current value of each variable, by its number.
using Variables = std::map<int, Value*>;

// What all subgraphs of one import share.
struct Importer {
  const File& file;
  Graph& root;
  // Subgraphs may call each other, so the work is bounded.
  int64_t operators_left = 0;
  bool has_refusals = false;
  // Refused operators that no output would lead to.
  std::vector<std::pair<ops::Custom, std::shared_ptr<const Source>>> refused_effects = {};
  // The subgraphs that CALL_ONCE has run.
  std::set<int> initializers = {};
  std::map<std::string, int> variable_numbers = {};

  struct State {
    Value* input;
    Tensor initial;
  };
  // The variables that last from run to run.
  std::map<int, State> states = {};
  // For each subgraph, those of them that are its own tensors.
  std::map<int, std::vector<int>> variable_tensors = {};

  int variable_number(const std::string& name);
  Value* add_state(int number, const Tensor& initial);
};

// One subgraph, while it is translated.
struct Scope {
  Importer& importer;
  int number;
  const fb::Subgraph& subgraph;
  Graph& graph;
  Variables& variables;
  int depth = 0;
  std::unordered_map<int64_t, Value*> values = {};

  Declared declared(int64_t tensor) const { return {importer.file, subgraph, tensor}; }
  // Adds the subgraph's operators to the graph, and returns its outputs.
  Values translate(const Values& arguments);
  Value* read(int64_t tensor);
  void write(int64_t tensor, Value* value);
};

// One operator of the file.
struct Call {
  Scope& scope;
  Graph& graph;
  const fb::Operator& op;
  std::shared_ptr<const Source> source;
  Values inputs = {};

  Value* optional(size_t slot) const { return slot < inputs.size() ? inputs[slot] : nullptr; }
  Value* operator[](size_t slot) const;
  // The stored numbers, without their quantization.
  Value* plain(size_t slot) const;
  // The stored numbers under the result's quantization: a kernel that only moves them never requantizes.
  Value* stored(size_t slot) const;
  // An optional input as float32. Here the quantization of a bias counts.
  Value* real(size_t slot) const;
  // As an int64 list.
  Value* list(size_t slot) const;
  // These must be constant.
  std::vector<int64_t> integers(size_t slot) const;
  int integer(size_t slot) const;

  size_t output_count() const { return length(op.outputs()); }
  Declared input(size_t slot) const;
  Declared output(size_t slot = 0) const;
  Encoding result() const { return output().encoding(); }
  // Adds the node that gives the result, and then the activation.
  Value* finish(Op last, Values operands, fb::Activation activation = fb::Activation::NONE) const;
  // Replaces an input that is a variable tensor.
  void update(size_t slot, Value* value) const;

  // Adds another subgraph's operators to this graph or another, and returns its outputs.
  Values translate(int subgraph, Graph& into, const Values& arguments, Variables& variables) const;

  // Absent options have all their defaults.
  template <class T>
  const T& options() const {
    if constexpr (fb::OptionsTraits<T>::enum_value != fb::Options::NONE)
      return or_defaults(op.options_as<T>());
    else
      return or_defaults(op.more_options_as<T>());
  }
};

// What an operator does with complex tensors.
enum class Complex : uint8_t {
  refused,
  by_parts,  // The same to the real and to the imaginary parts.
  handled,
};

// The lowering gives one value for each output. One that has the declared dtype keeps its stored numbers, whatever its
// quantization; any other is converted.
struct Row {
  std::string_view name;
  Values (*lower)(const Call&);
  std::string_view limits = {};
  Complex complex = Complex::refused;
};

using Rows = std::span<const Row>;
Rows control_rows();
Rows custom_rows();
Rows elementwise_rows();
Rows indexing_rows();
Rows movement_rows();
Rows product_rows();
Rows random_rows();
Rows recurrent_rows();
Rows reduce_rows();
Rows stablehlo_rows();

// The state of the random operators, if the file has any.
void add_draw_counter(Importer& importer, Variables& variables);

// Puts dilation - 1 fillers between neighbours.
Value* dilate(Graph& graph, Value* x, const Shape& dilations, Value* filler);
Value* complex_part(Graph& graph, Value* x, int part);
Value* complex_from(Graph& graph, Value* real, Value* imaginary);
ops::Unary activation_function(fb::Activation activation);
// Dynamic-range weights: 8-bit ones for a float input. Early converters called their signed bytes uint8.
Value* hybrid_weights(Graph& graph, Value* weights);

}  // namespace ulna::tflite
