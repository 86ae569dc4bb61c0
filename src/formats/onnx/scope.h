// Translates the nodes of one graph or function body, and keeps what its names stand for.
#pragma once

#include <unordered_map>

#include "formats/import.h"
#include "formats/onnx/call.h"

namespace ulna::onnx {

// The newest opset of the default domain that the lowerings were written for.
inline constexpr int64_t kNewestOpset = 27;

// What all scopes of a file share.
struct Translation {
  Translation(const ModelProto& model, const ImportRequest& request, Graph& graph);

  Graph& main_graph;
  TensorReader tensors;
  std::map<std::array<std::string_view, 3>, const FunctionProto*> functions;  // By domain, name and overload.
  // Functions that call each other can multiply a small file without bound.
  int64_t node_count = 0;
  int64_t max_nodes;
  // The kind of the first ops::Custom. The types that follow one are guesses.
  std::string first_custom;
  // A hidden input that counts the runs, so that each draws other random numbers. Made on demand.
  Expr run_count;
};

class Scope {
 public:
  Scope(Translation& translation, const Opsets& opsets)
      : translation_(translation), graph_(translation.main_graph), opsets_(&opsets) {}
  // For a subgraph, whose nodes go into `graph`. It starts with no names.
  Scope inner(Graph& graph) const;

  Translation& translation() const { return translation_; }
  Graph& graph() const { return graph_; }
  const std::vector<std::shared_ptr<const Source>>& sources() const { return sources_; }
  const Binding& find(std::string_view name) const;
  void bind(std::string_view name, const Binding& binding);
  // Null if the function's caller gave none, and there is no default.
  const Attribute* caller_attribute(std::string_view name) const;
  Binding constant(const TensorProto& proto) const;

  // Adds the nodes, and returns the outputs. The inputs and captures must be bound.
  Bindings translate(const GraphProto& proto);

 private:
  Scope(Translation& translation, Graph& graph) : translation_(translation), graph_(graph) {}

  void translate(const NodeProto& node, const GraphProto& proto);
  Bindings lower(const NodeProto& node, const Call& call) const;
  Bindings expand(const FunctionProto& function, const Call& call) const;

  Translation& translation_;
  Graph& graph_;
  const Opsets* opsets_ = nullptr;
  std::map<std::string_view, const Attribute*> caller_attributes_;
  std::unordered_map<std::string_view, Binding> names_;
  // The node that is being translated, and then the nodes that it lies in.
  std::vector<std::shared_ptr<const Source>> sources_;
};

// What the file says of a value. The dtype is `none` if it says nothing that ulna can hold.
Type declared_type(const ValueInfo& info);

}  // namespace ulna::onnx
