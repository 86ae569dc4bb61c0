// Makes a model layer by layer, without a file.
#pragma once

#include <any>
#include <deque>
#include <typeindex>

#include "ulna/convert.h"
#include "ulna/layers.h"
#include "ulna/model.h"

namespace ulna {

// What may be said of any layer.
struct LayerOptions {
  std::string name = {};
  // The backend that is asked first for this layer.
  std::string backend = {};
  // For the first results, the shapes that they must have. Shapes are inferred; these are only checked.
  std::vector<Shape> shapes = {};
  // For the first results, how they are stored. A quantized entry is applied, a plain one checked, an empty one left.
  std::vector<Encoding> encodings = {};
  // How many results an operator of ulna::ops has. A layer of ulna::layers knows its own number.
  int results = 1;
};

// One call of a builder.
struct Layer {
  int number = 0;
  std::string_view kind = {};
  std::string name = {};
  std::string backend = {};
  // Of an Input or Output, its place among the model's inputs or outputs. Otherwise -1.
  int binding = -1;
  // The struct that was passed to `add`.
  std::any descriptor = {};
  std::vector<Operand> inputs = {};
  std::vector<Operand> outputs = {};
  // The constants among the inputs, and then those in the descriptor.
  std::vector<Tensor> constants = {};
};

// layer 3 "conv1" (Convolution)
std::string to_string(const Layer& layer);

// Calls the handler for a layer's kind, or else the default policy.
class Visitor {
 public:
  using Handler = std::function<void(const Layer&)>;

  // Two default policies. Any Handler will do.
  static void ignore(const Layer& /*layer*/) {}
  static void refuse(const Layer& layer) { fail("the visitor does not handle {}", layer); }

  explicit Visitor(Handler default_policy = ignore) : default_policy_(std::move(default_policy)) {}

  template <class Descriptor>
  Visitor& on(std::function<void(const Layer&, const Descriptor&)> handler) {
    handlers_[typeid(Descriptor)] = [handler](const Layer& layer) {
      handler(layer, std::any_cast<const Descriptor&>(layer.descriptor));
    };
    return *this;
  }
  void operator()(const Layer& layer) const;

 private:
  std::map<std::type_index, Handler> handlers_;
  Handler default_policy_;
};

// A layer is checked as it is added. One that is refused leaves the builder as it was.
class Builder {
 public:
  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  Builder(Builder&&) = default;
  Builder& operator=(Builder&&) = default;
  ~Builder() = default;

  // A dimension may be kUnknown.
  Operand input(const std::string& name, const Type& type);
  void output(const std::string& name, const Operand& value);

  // Adds a layer of ulna::layers, or any operator of ulna::ops, and returns its results.
  template <class Descriptor>
  std::vector<Operand> add_all(const Descriptor& descriptor, const std::vector<Operand>& inputs,
                               const LayerOptions& options = {}) {
    if constexpr (requires { Descriptor::kTraits; })
      return add_operator(descriptor, descriptor, inputs, options);
    else
      return add_layer(Descriptor::kKind, descriptor, inputs, options,
                       [&](layers::Lowering& to) { return descriptor.lower(to); });
  }
  // The same, for the first result alone.
  template <class Descriptor>
  Operand add(const Descriptor& descriptor, const std::vector<Operand>& inputs, const LayerOptions& options = {}) {
    return add_all(descriptor, inputs, options)[0];
  }

  // In the order of adding, so each comes after those that it reads.
  const std::deque<Layer>& layers() const { return layers_; }
  void visit(const Visitor::Handler& visitor) const;

  // The builder stays usable, and the model does not depend on it.
  Model build(const Options& options = {}) const;
  // Writes the model as standard ONNX, as ulna::convert does.
  void save(const std::filesystem::path& path, const ConvertOptions& options = {}) const;

 private:
  using Lower = std::function<layers::Values(layers::Lowering&)>;
  std::vector<Operand> add_layer(std::string_view kind, std::any descriptor, const std::vector<Operand>& inputs,
                                 const LayerOptions& options, const Lower& lower);
  std::vector<Operand> add_operator(const Op& op, std::any descriptor, const std::vector<Operand>& inputs,
                                    const LayerOptions& options);

  std::shared_ptr<Graph> graph_;
  std::deque<Layer> layers_;
};

}  // namespace ulna
