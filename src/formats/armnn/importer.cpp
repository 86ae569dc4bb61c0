// Walks back from the outputs, and hands each layer to its row.
#include "formats/armnn/importer.h"

#include <unordered_map>

#include "formats/armnn/armnn.h"
#include "ulna/ops/custom.h"

namespace ulna::armnn {
namespace {

const std::map<std::string_view, const Row*>& table() {
  static const auto rows = [] {
    std::map<std::string_view, const Row*> all;
    for (const Rows family : {elementwise_rows(), movement_rows(), product_rows(), recurrent_rows(), statistics_rows()})
      for (const Row& row : family) all[fb::EnumNameKind(row.kind)] = &row;
    return all;
  }();
  return rows;
}

struct Layer {
  enum class Mark : uint8_t { unseen, open, done };
  fb::Kind kind;
  const fb::Tables* fields;
  const fb::Base& base;
  int binding;
  std::shared_ptr<const Source> source;
  Mark mark = Mark::unseen;
  std::vector<Slot> results = {};
};

Layer read_layer(const File& file, const fb::Layer& entry, int number) {
  const fb::Kind kind = entry.kind();
  const bool is_bound = kind == fb::Kind::Input || kind == fb::Kind::Output;
  const fb::Binding& binding = or_defaults(is_bound ? file.field<fb::Binding>(entry.fields(), 0) : nullptr);
  const fb::Base* base = is_bound ? binding.base() : file.field<fb::Base>(entry.fields(), 0);
  require(base != nullptr, "it is empty");
  std::string name = fb::EnumNameKind(kind);
  if (name.empty()) name = format("Layer{}", static_cast<int>(kind));
  return {kind, entry.fields(), *base, binding.id(),
          std::make_shared<Source>(Source{number, text(base->name()), name})};
}

Shape without_ones(const Shape& shape) {
  Shape rest;
  for (const int64_t dim : shape)
    if (dim != 1) rest.push_back(dim);
  return rest;
}

// Arm NN has few true scalars, and can be told to overlook dimensions of 1, so those follow the declaration.
Value* with_declared_shape(Graph& graph, Value* x, const Shape& declared) {
  if (may_equal(x->shape(), declared)) return x;
  require(declared.is_static() && may_equal(without_ones(x->shape()), without_ones(declared)),
          "the result has shape {}, but is declared as {}", x->shape(), declared);
  return reshape(graph, x, declared);
}

Value* with_declared_encoding(Graph& graph, Value* x, const Encoding& declared) {
  if (declared.dtype == DType::none) return x;
  if (x->type.dtype == declared.dtype && !(x->type.is_quantized() && declared.is_quantized()))
    return reinterpret(graph, x, declared);
  require(is_float(x->type.real_dtype()) == is_float(declared.real_dtype()), "the result is {}, but is declared as {}",
          x->type, declared.dtype);
  return encode(graph, x, declared);
}

// Leaves the layer to a plug-in, or else to the list of what can't run.
Values refuse(const Call& call, const std::string& kind, const std::string& reason) {
  ops::Custom custom{kind, reason};
  std::vector<Encoding> encodings;
  for (const Type& result : call.results) {
    encodings.push_back(without_bias_scale(result));
    custom.results.emplace_back(encodings.back(), result.shape);
  }
  return call.graph.add_node(std::move(custom), call.all_inputs(), encodings)->outputs;
}

Values lower_or_refuse(Call& call, const std::string& kind) {
  const auto row = table().find(kind);
  if (row == table().end()) return refuse(call, kind, "");
  try {
    return row->second->lower(call);
  } catch (const Unsupported& unsupported) {
    return refuse(call, kind, unsupported.what());
  } catch (const NotYetKnown&) {
    return refuse(call, kind, "an input whose rank is known only at run time");
  }
}

class Importer {
 public:
  Importer(const File& file, Graph& graph) : file_(file), graph_(graph) {
    for (const fb::Layer* entry : tables(file.network().layers())) {
      const auto number = static_cast<int>(layers_.size());
      layers_.push_back(within(format("node {}", number), [&] { return read_layer(file, *entry, number); }));
      const Layer& layer = layers_.back();
      require(places_.emplace(layer.base.index(), number).second, "{}: another layer has index {}", *layer.source,
              layer.base.index());
      for (const fb::InputSlot* slot : tables(layer.base.inputs()))
        if (slot->source() != nullptr) connected_.emplace(slot->source()->layer(), slot->source()->slot());
    }
  }

  // Returns their binding ids, with commas between.
  std::string add_ports(fb::Kind kind) {
    const bool is_input = kind == fb::Kind::Input;
    const std::string_view side = is_input ? "input" : "output";
    std::unordered_map<int64_t, Layer*> by_id;
    for (Layer& layer : layers_)
      if (layer.kind == kind)
        by_id.emplace(file_.versions().binding_ids() == 0 ? layer.base.index() : int64_t{layer.binding}, &layer);

    std::set<std::string> taken;
    std::string ids;
    for (const int64_t id : all_of(is_input ? file_.network().inputs() : file_.network().outputs())) {
      const auto found = by_id.extract(id);
      require(!found.empty(), "{} {} has no layer of its own", side, id);
      Layer& layer = *found.mapped();
      const std::string name = port_name(layer.source->name, side, taken);
      if (is_input)
        within(*layer.source, [&] { add_input(layer, name); });
      else
        add_output(layer, name);
      ids += format("{}{}", ids.empty() ? "" : ",", layer.binding);
    }
    return ids;
  }

 private:
  void add_input(Layer& layer, const std::string& name) {
    const Type type = declared_type(at(layer.base.outputs(), 0, "output slot")->info());
    require(type.dtype != DType::none, "it has no type");
    layer.results = {{graph_.add_input(name, {without_bias_scale(type), type.shape}), type}};
    layer.mark = Layer::Mark::done;
  }

  void add_output(Layer& output, const std::string& name) {
    translate_sources(output);
    within(*output.source, [&] { graph_.add_output(name, read(*at(output.base.inputs(), 0, "input slot")).value); });
  }

  // No recursion, since a chain may be very long.
  void translate_sources(Layer& output) {
    std::vector<std::pair<Layer*, size_t>> path = {{&output, 0}};
    while (!path.empty()) {
      Layer& layer = *path.back().first;
      const size_t next = path.back().second++;
      within(*layer.source, [&] {
        if (next == length(layer.base.inputs())) {
          graph_.set_sources({layer.source});
          if (&layer != &output) translate(layer);
          path.pop_back();
        } else if (Layer& source = source_of(*layer.base.inputs()->Get(next)); source.mark != Layer::Mark::done) {
          require(source.mark == Layer::Mark::unseen, "it depends on itself");
          source.mark = Layer::Mark::open;
          path.emplace_back(&source, 0);
        }
      });
    }
  }

  Layer& source_of(const fb::InputSlot& slot) {
    require(slot.source() != nullptr, "an input is not connected");
    const auto place = places_.find(slot.source()->layer());
    require(place != places_.end(), "it reads the layer with index {}, but there is none", slot.source()->layer());
    Layer& source = layers_[place->second];
    require(source.kind != fb::Kind::Output && slot.source()->slot() < length(source.base.outputs()),
            "{} has no output {}", *source.source, slot.source()->slot());
    return source;
  }

  Slot read(const fb::InputSlot& slot) {
    const Layer& source = source_of(slot);
    require(slot.source()->slot() < source.results.size(), "{} has one output", *source.source);
    const Slot& result = source.results[slot.source()->slot()];
    if (!slot.is_overridden() || slot.info() == nullptr) return result;
    const Type type = declared_type(slot.info());
    Value* x = reinterpret(graph_, result.value, {result.value->type.dtype});
    if (type.shape.is_static()) x = reshape(graph_, x, type.shape);
    require(type.dtype == x->type.dtype, "it reads {} as {}", result.value->type, type);
    return {reinterpret(graph_, x, without_bias_scale(type)), type};
  }

  void translate(Layer& layer) {
    require(layer.kind != fb::Kind::Input, "it is not among the network's inputs");
    Call call{file_, graph_, layer.fields};
    for (const fb::InputSlot* slot : tables(layer.base.inputs())) call.inputs.push_back(read(*slot));
    // An output that nothing reads may be declared anyhow.
    for (const fb::OutputSlot* slot : tables(layer.base.outputs())) {
      const bool is_read = connected_.contains({layer.base.index(), call.results.size()});
      call.results.push_back(declared_type(is_read ? slot->info() : nullptr));
    }
    const Values values = lower_or_refuse(call, layer.source->kind);
    require(values.size() == call.results.size(), "it has {} outputs, not {}", call.results.size(), values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      const Type& declared = call.results[i];
      Value* value = with_declared_shape(graph_, values[i], declared.shape);
      value = with_declared_encoding(graph_, value, without_bias_scale(declared));
      if (value->name.empty()) value->name = layer.source->name;
      layer.results.push_back({value, declared});
    }
    layer.mark = Layer::Mark::done;
  }

  const File& file_;
  Graph& graph_;
  std::vector<Layer> layers_;
  // By a layer's index.
  std::unordered_map<uint32_t, int> places_;
  // The index and the slot of each output that some layer reads.
  std::set<std::pair<uint32_t, size_t>> connected_;
};

}  // namespace
}  // namespace ulna::armnn

namespace ulna {

bool looks_like_armnn(std::span<const std::byte> bytes) {
  if (bytes.size() < 8) return false;
  // The root table comes first, after at most an identifier and the list of its few fields.
  uint32_t root = 0;
  std::memcpy(&root, bytes.data(), sizeof root);
  return root >= 4 && root <= 32 && root % 4 == 0;
}

Imported import_armnn(const ImportRequest& request) {
  const armnn::File file(request.bytes);
  require(request.signature.empty(), "an Arm NN model has no signature \"{}\"", request.signature);
  require(length(file.network().outputs()) > 0, "it starts like an Arm NN file, but has no outputs");
  require_node_count(static_cast<int64_t>(length(file.network().layers())), request.max_nodes);
  Imported imported;
  armnn::Importer importer(file, imported.graph);
  imported.metadata["input_ids"] = importer.add_ports(armnn::fb::Kind::Input);
  imported.metadata["output_ids"] = importer.add_ports(armnn::fb::Kind::Output);
  imported.graph.set_sources({});
  return imported;
}

std::vector<SupportedOperator> armnn_operators() {
  std::vector<SupportedOperator> operators;
  for (const auto& [name, row] : armnn::table())
    operators.push_back({"armnn", "", std::string(name), std::string(row->limits)});
  return operators;
}

}  // namespace ulna
