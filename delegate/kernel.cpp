#include "kernel.h"

#include <chrono>
#include <cstdio>

#include "api/load.h"
#include "claim.h"
#include "core/output.h"

namespace ulna::delegate {
namespace {

void resize(tfl::Context& context, tfl::Tensor& tensor, const Shape& shape) {
  const Shape dims = shape.slice(0, shape.rank() - is_complex(tensor));
  require(std::ranges::all_of(dims, [](int64_t dim) { return std::in_range<int>(dim); }),
          "a result of shape {} is too large for the interpreter", dims);
  check(context.resize(&context, &tensor, tfl::make_ints(dims).release()), "resize a tensor");
}

// The interpreter then prepares the nodes that follow only once this one has run.
void make_dynamic(tfl::Tensor& tensor) {
  if (tensor.allocation == tfl::Allocation::arena)
    tensor.data = nullptr;
  else if (tensor.allocation != tfl::Allocation::made_in_prepare)  // That is on the heap already.
    return;
  tensor.allocation = tfl::Allocation::dynamic;
}

void copy(const Tensor& from, tfl::Tensor& to) {
  require(to.byte_size == from.byte_size() && (to.data != nullptr || to.byte_size == 0), "a buffer does not hold {}",
          from);
  std::copy_n(from.bytes(), to.byte_size, to.data);
}

void print_tensor(const Observation& observation) {
  std::fputs(cli::describe_layer_output(observation).c_str(), stdout);
  cli::flush_results();
}

}  // namespace

void Kernel::load(Graph graph, std::vector<Shape> shapes) {
  print_profile();
  const auto start = std::chrono::steady_clock::now();
  Options options = settings_.options;
  if (settings_.prints_tensors) options.debug = print_tensor;
  const Graph* final_graph = nullptr;
  const LoadHooks hooks = {.before_compiling = [&](Model::Loaded& model) { final_graph = &model.graph; }};
  const Model model = ulna::load({std::move(graph)}, options, "", hooks);
  load_seconds_ = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  if (const std::filesystem::path& file = settings_.dot_file; !file.empty())
    within(file.string(), [&] { write_whole(file, to_dot(*final_graph, model.placement())); });
  session_ = model.session();
  model_ = model;
  loaded_shapes_ = std::move(shapes);
}

void Kernel::fit(const tfl::Context& context, const std::vector<Shape>& shapes) {
  shapes_.reset();
  Graph graph = import_part(context, part_, shapes);
  for (const auto& [place, reason] : refusals(graph, settings_.options))
    fail("node {} ({}): {}", part_.operations[place].index, part_.operations[place].kind, reason);

  inputs_.clear();
  results_.clear();
  is_static_ = true;
  for (size_t i = 0; i < shapes.size(); ++i) inputs_.push_back(Tensor::placeholder(graph.inputs()[i].value->type));
  for (size_t i = 0; i < part_.outputs.size() + part_.variables.size(); ++i) {
    const Type& type = graph.outputs()[i].value->type;
    is_static_ &= type.shape.is_static();
    results_.push_back(i < part_.outputs.size() ? Tensor::placeholder(type) : Tensor::uninitialized(type));
  }

  // A dimension that has changed once stays open, so that the weights are not packed again for each size.
  std::vector<Shape> open = shapes;
  for (size_t i = 0; i < loaded_shapes_.size(); ++i)
    for (int axis = 0; open[i].rank() == loaded_shapes_[i].rank() && axis < open[i].rank(); ++axis)
      if (open[i][axis] != loaded_shapes_[i][axis]) open[i][axis] = kUnknown;
  if (!session_ || open != loaded_shapes_) {
    if (open != shapes) {
      Graph general = import_part(context, part_, open);
      if (refusals(general, settings_.options).empty())
        graph = std::move(general);
      else
        open = shapes;
    }
    load(std::move(graph), open);
  }
  shapes_ = shapes;
}

void Kernel::prepare(tfl::Context& context) {
  if (part_.outputs.empty() && part_.variables.empty()) return;
  std::vector<Shape> shapes;
  for (const int input : part_.inputs) shapes.push_back(shape_of(context.tensors[input].dims));
  if (shapes != shapes_) fit(context, shapes);

  for (size_t i = 0; i < part_.outputs.size(); ++i) {
    tfl::Tensor& output = context.tensors[part_.outputs[i]];
    const bool is_static = results_[i].shape().is_static();
    // Other nodes would take a tensor that was made in `prepare` for a constant.
    if (!is_static || output.allocation == tfl::Allocation::made_in_prepare) make_dynamic(output);
    if (is_static) resize(context, output, results_[i].shape());
  }
}

void Kernel::invoke(tfl::Context& context) {
  if (part_.outputs.empty() && part_.variables.empty()) return;
  require(shapes_.has_value(), "the nodes are not prepared");
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const tfl::Tensor& input = context.tensors[part_.inputs[i]];
    require(input.byte_size == inputs_[i].byte_size(), "a buffer does not hold {}", inputs_[i]);
    inputs_[i].rebind(input.data);
  }
  if (settings_.profiles) runs_.push_back(session_->profile(inputs_));

  std::vector<Tensor> fresh;
  if (is_static_) {
    for (size_t i = 0; i < part_.outputs.size(); ++i) results_[i].rebind(context.tensors[part_.outputs[i]].data);
    session_->run_into(inputs_, results_);
  } else {
    fresh = (*session_)(inputs_);
    for (size_t i = 0; i < part_.outputs.size(); ++i) {
      tfl::Tensor& output = context.tensors[part_.outputs[i]];
      if (!results_[i].shape().is_static()) resize(context, output, fresh[i].shape());
      copy(fresh[i], output);
    }
  }
  for (size_t i = 0; i < part_.variables.size(); ++i)
    copy((is_static_ ? results_ : fresh)[part_.outputs.size() + i], context.tensors[part_.variables[i]]);
}

void Kernel::print_profile() {
  const cli::Runs runs = std::exchange(runs_, {});
  if (runs.empty()) return;
  cli::print_profile(*model_, true, load_seconds_, settings_.profile_has_times ? runs : cli::Runs());
  cli::flush_results();
}

}  // namespace ulna::delegate
