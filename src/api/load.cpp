#include "api/load.h"

#include "api/backends.h"
#include "core/budget.h"
#include "core/system.h"
#include "runtime/thread_pool.h"
#include "runtime/widen.h"
#include "ulna/ops/elementwise.h"

namespace ulna {
namespace {

// The ports that users see.
std::vector<TensorInfo> describe(const Graph& graph, const std::vector<Graph::Port>& ports) {
  std::vector<TensorInfo> list;
  for (const auto& [name, value] : std::span(ports).first(ports.size() - graph.initial_state().size()))
    list.push_back({name, value->type});
  return list;
}

// A constant is written before the model's types can be asked for, so a plain 16000 must do for any integer type,
// and a plain 0.1 for any float type.
Tensor fit_constant(const Tensor& given, const Type& wanted) {
  if (!given.has_data() || given.type().is_quantized() || wanted.is_quantized()) return given;
  Tensor cast = given.cast(wanted.dtype);
  if (given.dtype() == DType::f64 && is_float(wanted.dtype)) return cast;
  return cast.cast(given.dtype()) == given && cast.read<double>() == given.read<double>() ? cast : given;
}

Tensor constant_for(const TensorInfo& input, const Tensor& given) {
  const Tensor tensor = fit_constant(given, input.type);
  check_input(input, tensor);
  return tensor.as(input.type.with(tensor.shape())).clone();
}

void fix_constants(Graph& graph, const Options& options) {
  for (const auto& [name, given] : options.constants) {
    if (std::ranges::count(options.state, name, &decltype(options.state)::value_type::second) > 0) continue;
    const std::vector<TensorInfo> inputs = describe(graph, graph.inputs());
    const size_t input = find_tensor(inputs, name, "input");
    graph.fix_input(input, constant_for(inputs[input], given));
  }
}

// A dimension that the file leaves open, such as the batch, starts as 1.
Tensor initial_state(const Type& type) {
  Shape shape = type.shape;
  std::ranges::replace_if(shape, [](int64_t dim) { return !is_known(dim); }, 1);
  return Tensor::zeros({DType::f32, shape}).encoded(type.encoding());
}

void connect_state(Model::Loaded& model, const Options& options) {
  Graph& graph = model.graph;
  model.is_start_guessed.resize(graph.initial_state().size());
  for (const auto& [from, to] : options.state) {
    const size_t output = find_tensor(describe(graph, graph.outputs()), from, "output");
    const size_t input = find_tensor(describe(graph, graph.inputs()), to, "input");
    const Type& given = graph.outputs()[output].value->type;
    const Type& wanted = graph.inputs()[input].value->type;
    require(given.encoding() == wanted.encoding() && may_equal(given.shape, wanted.shape) && wanted.shape.is_ranked(),
            "output \"{}\" is {}, and can't be the state for input \"{}\", which is {}", from, given, to, wanted);
    const auto start = options.constants.find(to);
    const bool is_given = start != options.constants.end();
    model.is_start_guessed.push_back(!is_given && !wanted.shape.is_static());
    graph.add_state(input, output, is_given ? constant_for({to, wanted}, start->second) : initial_state(wanted));
  }
}

// The debug callback sees what nodes write, so each input passes through a node, which copies nothing.
void show_inputs(Graph& graph) {
  int number = 0;
  for (const auto& [name, input] : graph.inputs()) {
    graph.set_sources({std::make_shared<Source>(Source{number++, name, "Input", "reference"})});
    Value* shown = graph.add(ops::Identity{}, {input}, input->type);
    graph.replace(input, shown);
    graph.set_input(*shown->producer, 0, input);
  }
  graph.set_sources({});
}

void finish_loading(Model::Loaded& model, const Options& options, const LoadHooks& hooks) {
  Graph& graph = model.graph;
  model.threads = resolve_thread_count(options.threads);
  model.max_memory = options.max_memory;
  const auto budget = std::make_shared<MemoryBudget>(options.max_memory);
  const MemoryBudget::Scope counted(budget.get());
  model.debug = options.debug;
  model.backends = make_backends(options);
  settle_hints(graph, options.hints, model.backends, options);
  for (const auto& [name, backend, is_usable] : model.backends.backends)
    if (is_usable) model.granted_precision[name] = backend->granted_precision();

  fix_constants(graph, options);
  connect_state(model, options);
  if (hooks.optimize || options.optimize)
    for (const AppliedRewrite& rewrite : hooks.optimize ? hooks.optimize(graph) : optimize(graph))
      ++model.rewrites[std::string(rewrite.name)];
  widen_floats(graph, model.backends, "cpu");
  if (options.debug) show_inputs(graph);
  settle_hints(graph, {}, model.backends, options);  // Those of the new nodes.
  model.inputs = describe(graph, graph.inputs());
  model.outputs = describe(graph, graph.outputs());
  if (hooks.before_compiling) hooks.before_compiling(model);
  require_all_assigned(graph, model.backends);
  model.program = compile(graph, model.backends, hooks.fuses && !options.debug, model.placement);
  if (hooks.warns) warn_of_fallbacks(model.placement);
}

Imported import_within_limits(std::span<const std::byte> bytes, const std::filesystem::path& folder,
                              const Options& options) {
  const std::shared_ptr<MemoryBudget> budget = MemoryBudget::for_import(options.max_memory);
  const MemoryBudget::Scope counted(budget.get());
  MemoryBudget::allow_for_file(bytes.size());
  return import_model({bytes, folder, options.signature, options.max_nodes});
}

}  // namespace

void check_input(const TensorInfo& wanted, const Tensor& tensor) {
  const bool fits =
      tensor.dtype() == wanted.type.dtype && tensor.shape().is_static() && may_equal(tensor.shape(), wanted.type.shape);
  if (!fits)
    fail("input \"{}\" must be {}{}, not {}{}", wanted.name, wanted.type.dtype, wanted.type.shape, tensor.dtype(),
         tensor.shape());
  require(!tensor.type().is_quantized() || tensor.type().encoding() == wanted.type.encoding(),
          "input \"{}\" must be {}, not {}", wanted.name, wanted.type, tensor);
  require(tensor.byte_size() == 0 || tensor.has_data(), "input \"{}\" has no elements", wanted.name);
}

size_t find_tensor(const std::vector<TensorInfo>& list, const std::string& name, std::string_view kind) {
  const auto found = std::ranges::find(list, name, &TensorInfo::name);
  if (found != list.end()) return found - list.begin();
  std::string names;
  for (const TensorInfo& info : list) names += format("{}\"{}\"", names.empty() ? "" : ", ", info.name);
  fail("there is no {} \"{}\"; the {}s are {}", kind, name, kind, names.empty() ? "none" : names);
}

Model load(Imported imported, const Options& options, const std::string& name, const LoadHooks& hooks) {
  auto model = std::make_shared<Model::Loaded>();
  model->name = name;
  model->graph = std::move(imported.graph);
  model->metadata = std::move(imported.metadata);
  model->labels = std::move(imported.labels);
  within_model(name, [&] { finish_loading(*model, options, hooks); });
  return Model(std::move(model));
}

Imported import_file(const std::filesystem::path& path, const Options& options) {
  return within_model(path.string(), [&] {
    const auto file = std::make_shared<MappedFile>(path);
    Imported imported = import_within_limits(file->bytes(), std::filesystem::absolute(path).parent_path(), options);
    imported.storage.push_back(file);
    return imported;
  });
}

Imported import_bytes(std::span<const std::byte> bytes, const Options& options) {
  return within_model("", [&] { return import_within_limits(bytes, {}, options); });
}

Model Model::load(const std::filesystem::path& path, const Options& options) {
  return ulna::load(import_file(path, options), options, path.string());
}

Model Model::load(std::span<const std::byte> bytes, const Options& options) {
  return ulna::load(import_bytes(bytes, options), options);
}

}  // namespace ulna
