// What runs in place of a partition's nodes.
#pragma once

#include "execute_network/formats.h"
#include "part.h"
#include "settings.h"

namespace ulna::delegate {

class Kernel {
 public:
  Kernel(Part part, Settings settings) : part_(std::move(part)), settings_(std::move(settings)) {}

  // Called whenever an input may have a new shape. Gives the outputs theirs.
  void prepare(tfl::Context& context);
  void invoke(tfl::Context& context);
  // Of the runs since the model was loaded, if one was asked for.
  void print_profile();

 private:
  void fit(const tfl::Context& context, const std::vector<Shape>& shapes);
  void load(Graph graph, std::vector<Shape> shapes);

  Part part_;
  Settings settings_;
  std::optional<Model> model_;
  std::optional<Session> session_;
  // The shapes that the session takes, in which a dimension may be open, and those that the inputs have now.
  std::vector<Shape> loaded_shapes_;
  std::optional<std::vector<Shape>> shapes_;
  // Views of the interpreter's tensors, but for the next values of variables.
  std::vector<Tensor> inputs_;
  std::vector<Tensor> results_;
  // Whether the results' shapes follow from those of the inputs.
  bool is_static_ = true;
  double load_seconds_ = 0;
  cli::Runs runs_;
};

}  // namespace ulna::delegate
