// Walks the subgraphs, and hands each operator to its row.
#include "formats/tflite/importer.h"

#include "formats/tflite/tflite.h"

namespace ulna::tflite {
namespace {

constexpr int kMaxDepth = 32;
constexpr size_t kMostVariables = 10'000;
constexpr int64_t kMostStateElements = 1 << 26;
// How much more often than once operators may be translated, as subgraphs are called or loops are tried again.
constexpr int64_t kRepeats = 4;
constexpr int64_t kSpareOperators = 50'000;

using Table = std::map<std::pair<bool, std::string_view>, const Row*>;

const Table& table() {
  static const Table rows = [] {
    Table all;
    for (const Rows family : {control_rows(), elementwise_rows(), indexing_rows(), movement_rows(), product_rows(),
                              random_rows(), recurrent_rows(), reduce_rows(), stablehlo_rows()})
      for (const Row& row : family) all[{false, row.name}] = &row;
    for (const Row& row : custom_rows()) all[{true, row.name}] = &row;
    return all;
  }();
  return rows;
}

std::string state_name(int subgraph, int64_t tensor) { return format("tensor {} of subgraph {}", tensor, subgraph); }

Value* as_declared(Graph& graph, Value* x, const Encoding& declared) {
  if (x->type.dtype == declared.dtype) return reinterpret(graph, x, declared);
  require(is_float(x->type.real_dtype()) == is_float(declared.real_dtype()), "the result is {}, but is declared as {}",
          x->type, declared.dtype);
  return encode(graph, x, declared);
}

Values lower_by_parts(const Row& row, const Call& call) {
  Values parts[2];
  for (const int part : {0, 1}) {
    Call half = call;
    for (size_t slot = 0; slot < call.inputs.size(); ++slot)
      if (call.optional(slot) != nullptr && call.input(slot).is_complex())
        half.inputs[slot] = complex_part(call.graph, call[slot], part);
    parts[part] = row.lower(half);
  }
  for (size_t i = 0; i < parts[0].size(); ++i) parts[0][i] = complex_from(call.graph, parts[0][i], parts[1][i]);
  return parts[0];
}

Values lower(const Row& row, const Call& call) {
  bool has_complex = false;
  for (const auto* tensors : {call.op.inputs(), call.op.outputs()}) {
    for (const int64_t tensor : all_of(tensors)) {
      if (tensor == -1) continue;
      const Declared declared = call.scope.declared(tensor);
      require_support(declared.obstacle().empty(), "{}", declared.obstacle());
      has_complex |= declared.is_complex();
    }
  }
  require_support(!has_complex || row.complex != Complex::refused, "complex tensors");
  Values results = has_complex && row.complex == Complex::by_parts ? lower_by_parts(row, call) : row.lower(call);
  require(results.size() == call.output_count(), "it has {} outputs, not {}", call.output_count(), results.size());
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = as_declared(call.graph, results[i], call.output(i).encoding());
  return results;
}

// Leaves the operator to a plug-in, or else to the list of what can't run.
Values refuse(const Call& call, const std::string& kind, const std::string& reason) {
  call.scope.importer.has_refusals = true;
  call.graph.set_sources({call.source});
  ops::Custom custom{kind, reason};
  if (call.output_count() == 0) {
    call.scope.importer.refused_effects.emplace_back(custom, call.source);
    return {};
  }
  if (const Bytes options = call.scope.importer.file.custom_options(call.op); !options.empty())
    custom.attributes["options"] = Tensor({DType::u8, {std::ssize(options)}}, options.data()).clone();
  const bool is_fixed = std::ranges::all_of(call.inputs, [](const Value* x) { return !x || x->shape().is_static(); });
  std::vector<Encoding> encodings;
  for (size_t i = 0; i < call.output_count(); ++i) {
    const Declared output = call.output(i);
    custom.results.emplace_back(output.encoding(), is_fixed ? output.shape() : output.open_shape());
    encodings.push_back(output.encoding());
  }
  return call.graph.add_node(std::move(custom), call.inputs, encodings)->outputs;
}

Values lower_or_refuse(const Call& call, const Kind& kind) {
  const auto row = table().find({kind.is_custom, kind.name});
  if (row == table().end()) return refuse(call, kind.name, "");
  try {
    return lower(*row->second, call);
  } catch (const Unsupported& unsupported) {
    return refuse(call, kind.name, unsupported.what());
  } catch (const NotYetKnown&) {
    return refuse(call, kind.name, "an input whose rank is known only at run time");
  } catch (const Error& error) {
    // The shapes that follow a refused operator are guesses, so this may be no fault of the file.
    if (!call.scope.importer.has_refusals || call.scope.importer.operators_left < 0) throw;
    return refuse(call, kind.name, error.what());
  }
}

void translate_operator(Scope& scope, int number) {
  const fb::Operator& op = *scope.subgraph.operators()->Get(number);
  const Kind kind = within(format("node {}", number), [&] { return scope.importer.file.kind(op); });
  const auto source = std::make_shared<Source>(Source{.number = number, .kind = kind.name});
  if (length(op.outputs()) > 0)
    source->name = within(*source, [&] { return scope.declared(op.outputs()->Get(0)).name(); });
  scope.graph.set_sources({source});
  within(*source, [&] {
    scope.importer.operators_left -= 1 + static_cast<int64_t>(length(op.inputs()) + length(op.outputs())) / 16;
    require(scope.importer.operators_left >= 0, "the subgraphs call each other too often");
    Call call{scope, scope.graph, op, source};
    for (const int64_t tensor : all_of(op.inputs())) call.inputs.push_back(tensor == -1 ? nullptr : scope.read(tensor));
    const Values results = lower_or_refuse(call, kind);
    for (size_t i = 0; i < results.size(); ++i) scope.write(op.outputs()->Get(i), results[i]);
  });
}

// Null if the file has none.
const fb::Signature* choose_signature(const File& file, const std::string& name) {
  for (const fb::Signature* signature : tables(file.model().signatures()))
    if (name.empty() || name == text(signature->name())) return signature;
  const std::string names = file.signature_names();
  require(name.empty(), "there is no signature \"{}\"; the file has {}", name, names.empty() ? "none" : names);
  return nullptr;
}

// The tensors' own names, or those that a signature gives them, made unique.
std::vector<std::string> port_names(const Scope& scope, const std::vector<int64_t>& tensors,
                                    std::vector<const fb::Port*> ports, std::string_view side) {
  std::vector<std::string> names;
  std::set<std::string> taken;
  for (const int64_t tensor : tensors) {
    std::string name = scope.declared(tensor).name();
    if (const auto port = std::ranges::find(ports, tensor, &fb::Port::tensor); port != ports.end()) {
      name = text((*port)->name());
      ports.erase(port);
    }
    names.push_back(port_name(name, side, taken));
  }
  return names;
}

// Recurrent layers keep their state in tensors marked as variables, which start at zero.
void add_variable_tensors(Importer& importer, Variables& variables) {
  int64_t elements = 0;
  for (int number = 0; number < static_cast<int>(length(importer.file.model().subgraphs())); ++number) {
    const fb::Subgraph& subgraph = importer.file.subgraph(number);
    for (int64_t tensor = 0; tensor < static_cast<int64_t>(length(subgraph.tensors())); ++tensor) {
      const Declared declared(importer.file, subgraph, tensor);
      if (!declared.is_variable()) continue;
      elements = plus(elements, declared.shape().count());
      require(elements <= kMostStateElements, "variable \"{}\" is too large", declared.name());
      const int variable = importer.variable_number(state_name(number, tensor));
      importer.variable_tensors[number].push_back(variable);
      variables[variable] =
          importer.add_state(variable, Tensor::zeros({DType::f32, declared.shape()}).encoded(declared.encoding()));
    }
  }
}

// Feeds each variable back. One that never changes is a constant.
void close_states(const Importer& importer, const Variables& variables) {
  Graph& graph = importer.root;
  const auto place_of = [&](const Value* input) -> size_t {
    return std::ranges::find(graph.inputs(), input, &Graph::Port::value) - graph.inputs().begin();
  };
  for (const auto& [number, state] : importer.states) {
    Value* last = variables.at(number);
    if (last == state.input) continue;
    require(may_equal(last->shape(), state.initial.shape()), "a variable of shape {} is assigned {}",
            state.initial.shape(), last->type);
    graph.add_output(state.input->name, last);
    graph.add_state(place_of(state.input), graph.outputs().size() - graph.initial_state().size() - 1, state.initial);
  }
  for (const auto& [number, state] : importer.states)
    if (variables.at(number) == state.input) graph.fix_input(place_of(state.input), state.initial);
}

void translate_model(const File& file, const ImportRequest& request, const TfliteChanges& changes, Graph& graph) {
  const std::string& signature_name = request.signature;
  Importer importer{file, graph, kSpareOperators, changes.is_lenient};
  int64_t operators = 0;
  for (const fb::Subgraph* subgraph : tables(file.model().subgraphs()))
    operators += static_cast<int64_t>(length(subgraph->operators()));
  require_node_count(operators, request.max_nodes);
  importer.operators_left += kRepeats * operators;
  const fb::Signature* signature = choose_signature(file, signature_name);
  const int number = changes.subgraph.value_or(signature != nullptr ? static_cast<int>(signature->subgraph()) : 0);
  Variables variables;
  Scope scope{importer, number, file.subgraph(number), graph, variables};

  const bool is_named = !signature_name.empty();
  const std::vector<int64_t> inputs = all_of(scope.subgraph.inputs());
  const std::vector<int64_t> outputs = all_of(scope.subgraph.outputs());
  require(!outputs.empty(), "the model has no outputs");
  const auto input_names = port_names(scope, inputs, tables(is_named ? signature->inputs() : nullptr), "input");
  const auto output_names = port_names(scope, outputs, tables(is_named ? signature->outputs() : nullptr), "output");

  Values arguments;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Declared input = scope.declared(inputs[i]);
    const bool is_changed = i < changes.input_shapes.size();
    const Shape shape = is_changed ? input.with_parts(changes.input_shapes[i]) : input.open_shape();
    arguments.push_back(graph.add_input(input_names[i], {input.encoding(), shape}));
  }
  add_variable_tensors(importer, variables);
  add_draw_counter(importer, variables);
  const Values results = scope.translate(arguments);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Declared output = scope.declared(outputs[i]);
    require(importer.has_refusals || output.obstacle().empty(), "output \"{}\": {} are not supported", output_names[i],
            output.obstacle());
    graph.add_output(output_names[i], results[i]);
  }
  for (auto& [custom, source] : importer.refused_effects) {
    custom.results = {{DType::boolean, {}}};
    graph.set_sources({source});
    graph.add_output(to_string(*source), graph.add(custom, {}));
  }
  close_states(importer, variables);
  graph.set_sources({});
}

}  // namespace

int Importer::variable_number(const std::string& name) {
  require(variable_numbers.size() <= kMostVariables, "there are too many variables");
  return variable_numbers.try_emplace(name, variable_numbers.size()).first->second;
}

Value* Importer::add_state(int number, const Tensor& initial) {
  require(!states.contains(number), "a variable is initialized twice");
  Value* input = root.add_input(format("variable {}", number), initial.type());
  states[number] = {input, initial.owned()};
  return input;
}

Values Scope::translate(const Values& arguments) {
  const std::vector<int64_t> inputs = all_of(subgraph.inputs());
  require(inputs.size() == arguments.size(), "subgraph {} takes {} inputs, not {}", number, inputs.size(),
          arguments.size());
  require(depth <= kMaxDepth, "subgraphs are nested more than {} deep", kMaxDepth);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Declared input = declared(inputs[i]);
    require(arguments[i] != nullptr && arguments[i]->type.dtype == input.dtype(), "input {} of subgraph {} must be {}",
            i, number, input.dtype());
    write(inputs[i], reinterpret(graph, arguments[i], input.encoding()));
  }
  for (int i = 0; i < static_cast<int>(length(subgraph.operators())); ++i) translate_operator(*this, i);
  Values results;
  for (const int64_t tensor : all_of(subgraph.outputs())) results.push_back(read(tensor));
  return results;
}

Value* Scope::read(int64_t tensor) {
  const Declared source = declared(tensor);
  if (source.is_variable()) {
    const auto variable = variables.find(importer.variable_number(state_name(number, tensor)));
    require(variable != variables.end(), "variable \"{}\" is read before the first run", source.name());
    return variable->second;
  }
  Value*& value = values[tensor];
  if (value == nullptr) {
    const Tensor elements = source.constant();
    require(static_cast<bool>(elements), "tensor {} \"{}\" is read before it is written", tensor, source.name());
    value = graph.constant(elements, source.name());
  }
  return value;
}

void Scope::write(int64_t tensor, Value* value) {
  const Declared target = declared(tensor);
  if (value->name.empty()) value->name = target.name();
  (target.is_variable() ? variables[importer.variable_number(state_name(number, tensor))] : values[tensor]) = value;
}

}  // namespace ulna::tflite

namespace ulna {

bool looks_like_tflite(std::span<const std::byte> bytes) {
  return bytes.size() >= 8 && tflite::fb::ModelBufferHasIdentifier(bytes.data());
}

Imported import_tflite(const ImportRequest& request, const TfliteChanges& changes) {
  const tflite::File file(request.bytes, changes.buffers);
  Imported imported;
  tflite::translate_model(file, request, changes, imported.graph);
  tflite::read_metadata(file, imported);
  return imported;
}

std::vector<SupportedOperator> tflite_operators() {
  std::vector<SupportedOperator> operators;
  for (const auto& [key, row] : tflite::table())
    operators.push_back({"tflite", key.first ? "custom" : "", std::string(row->name), std::string(row->limits)});
  return operators;
}

}  // namespace ulna
