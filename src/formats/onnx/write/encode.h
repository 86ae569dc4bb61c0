// A standardized graph as protobuf.
#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "formats/onnx/write/standard.h"
#include "formats/onnx/write/write.h"

namespace ulna::onnx {

// A file has this opset, unless a node needs a later one.
inline constexpr int64_t kUsualOpset = 19;

// One message's fields, in the order of adding. Each number is that of a field in onnx.proto.
class Message {
 public:
  Message& integer(uint32_t field, int64_t number);
  Message& real(uint32_t field, float number);
  Message& text(uint32_t field, std::string_view text);
  Message& message(uint32_t field, const Message& inner) { return text(field, inner.bytes); }
  // A key and its value, as a message.
  Message& entry(uint32_t field, std::string_view key, std::string_view value);
  // The start of a field whose bytes the caller puts after the message.
  Message& opening(uint32_t field, uint64_t size);

  std::string bytes;
};

struct Constant {
  std::string name;
  Tensor tensor;
};

// Writes the nodes, and gathers the constants of all graphs, each once, for the main graph to hold.
class GraphEncoder {
 public:
  // All of the main graph's fields but its constants. It leaves out the inputs and outputs that have no name, and may
  // rename the others.
  Message encode(const Graph& graph, Interface& interface);
  // Gives its name, which is like `wanted` unless an equal constant has one already.
  std::string add_constant(const Tensor& tensor, const std::string& wanted);

  const std::deque<Constant>& constants() const { return constants_; }
  int64_t opset() const { return opset_; }

 private:
  // What the values of one graph are called in the file.
  using Names = std::unordered_map<const Value*, std::string>;

  std::string name_of(const Value* value, Names& names);
  void add_nodes(const Graph& graph, const std::vector<Interface::Port>& outputs, Names& names, Message& message);
  Message encode_node(const Node& node, Names& names);
  Message encode_subgraph(const Graph& graph, size_t own_inputs, std::span<Value* const> captured, Names& outer);
  void annotate(const Interface::Port& port, Message& graph);

  // Hands out each name once.
  class Namer {
   public:
    std::string operator()(const std::string& wanted);

   private:
    std::unordered_map<std::string, int> repeats_;
  };

  Namer value_names_, node_names_;
  std::deque<Constant> constants_;
  std::unordered_multimap<size_t, const Constant*> by_contents_;
  int64_t opset_ = kUsualOpset;
};

std::string_view bytes_of(const Tensor& tensor);
// The values that `roots` depend on, themselves included.
std::set<const Value*> needed_for(std::vector<const Value*> roots);

}  // namespace ulna::onnx
