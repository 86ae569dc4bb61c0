// Some of an interpreter's nodes, as a graph. They are written as a TFLite file in memory, for the importer to read.
#pragma once

#include "graph/graph.h"
#include "interpreter.h"
#include "parameters.h"

namespace ulna::delegate {

// A node of the interpreter. What the pointers reach lives as long as that does.
struct Operation {
  int index;
  fb::Builtin code;
  std::string kind;
  std::vector<int> inputs;  // Tensors; -1 where one is left out.
  std::vector<int> outputs;
  const void* parameters;
  std::span<const std::byte> custom_options;
};

struct Part {
  std::vector<Operation> operations = {};
  // The tensors that it reads, but for constants.
  std::vector<int> inputs = {};
  std::vector<int> outputs = {};
  // The inputs that hold a recurrent layer's state. Their next values follow the graph's outputs.
  std::vector<int> variables = {};
};

// Throws unless the interpreter has returned Status::ok.
void check(tfl::Status status, std::string_view action);
// The indices of the nodes that run, in order.
std::vector<int> plan_of(tfl::Context& context);
std::pair<tfl::Node*, tfl::Registration*> node_of(tfl::Context& context, int index);

// As a file would declare it. Nothing for a type that files of this schema lack.
std::optional<fb::TensorType> file_type(const tfl::Tensor& tensor);
// A complex tensor has one more axis in ulna.
bool is_complex(const tfl::Tensor& tensor);
Shape shape_of(const tfl::Ints* dims);

// `shapes` has one for each input, as the interpreter counts axes. The weights are views of the interpreter's.
Graph import_part(const tfl::Context& context, const Part& part, std::span<const Shape> shapes);

}  // namespace ulna::delegate
