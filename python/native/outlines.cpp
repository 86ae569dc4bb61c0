// What a file declares beyond what a model keeps. The classes of ulna.compat show it, as their originals do.
#include "convert.h"
#include "formats/onnx/proto.h"
#include "formats/tflite/file.h"
#include "formats/tflite/tflite.h"

namespace ulna::python {
namespace {

Bytes bytes_of(const Borrowed& file) { return {file.tensor.bytes(), file.tensor.byte_size()}; }

template <class T>
nb::list to_list(const flatbuffers::Vector<T>* numbers) {
  nb::list all;
  for (const T number : all_of<T>(numbers)) all.append(number);
  return all;
}

// The fields of ulna.compat._litert._Tensor.
nb::tuple outline_tensor(const tflite::fb::Tensor& tensor, const tflite::Declared& declared) {
  const tflite::fb::Quantization* quantization = tensor.quantization();
  const bool is_quantized = quantization != nullptr && length(quantization->scales()) > 0;
  return nb::make_tuple(to_python(declared.name()), to_python(to_string(declared.dtype())), declared.is_complex(),
                        to_list(tensor.shape()), to_list(tensor.shape_signature()),
                        to_list(is_quantized ? quantization->scales() : nullptr),
                        to_list(is_quantized ? quantization->zeros() : nullptr),
                        is_quantized ? quantization->axis() : 0);
}

nb::dict outline_ports(const std::vector<const tflite::fb::Port*>& ports) {
  nb::dict tensors;
  for (const tflite::fb::Port* port : ports) tensors[to_python(text(port->name()))] = port->tensor();
  return tensors;
}

// Each subgraph's tensors, inputs and outputs; and by name, each signature's subgraph, inputs and outputs.
nb::tuple outline_tflite(nb::handle buffer) {
  const Borrowed borrowed = borrow(buffer);
  const tflite::File file(bytes_of(borrowed));
  nb::list subgraphs;
  for (const tflite::fb::Subgraph* subgraph : tables(file.model().subgraphs())) {
    nb::list tensors;
    for (const tflite::fb::Tensor* tensor : tables(subgraph->tensors()))
      tensors.append(outline_tensor(*tensor, {file, *subgraph, static_cast<int64_t>(tensors.size())}));
    subgraphs.append(nb::make_tuple(tensors, to_list(subgraph->inputs()), to_list(subgraph->outputs())));
  }
  require(subgraphs.size() > 0, "the file has no subgraph");
  nb::dict signatures;
  for (const tflite::fb::Signature* signature : tables(file.model().signatures()))
    signatures[to_python(text(signature->name()))] = nb::make_tuple(
        signature->subgraph(), outline_ports(tables(signature->inputs())), outline_ports(tables(signature->outputs())));
  return nb::make_tuple(subgraphs, signatures);
}

// The outputs, without the work of a load.
nb::list infer_subgraph(nb::handle buffer, int subgraph, nb::handle shapes) {
  const Graph graph = import_subgraph(buffer, subgraph, shapes).graph;
  nb::list outputs;
  for (const auto& [name, value] :
       std::span(graph.outputs()).first(graph.outputs().size() - graph.initial_state().size()))
    outputs.append(nb::cast(TensorInfo{name, value->type}));
  return outputs;
}

// The first fields of ulna.compat.ModelMetadata; and by name, the dimensions of each input and output.
nb::tuple outline_onnx(nb::handle buffer) {
  const Borrowed file = borrow(buffer);
  const onnx::ModelProto model =
      onnx::parse_model({reinterpret_cast<const char*>(file.tensor.bytes()), file.tensor.byte_size()});
  nb::dict shapes;
  for (const auto* ports : {&model.graph.inputs, &model.graph.outputs}) {
    for (const onnx::ValueInfo& port : *ports) {
      nb::list dims;
      for (size_t i = 0; i < port.dims.size(); ++i) {
        if (port.dims[i] >= 0)
          dims.append(port.dims[i]);
        else
          dims.append(port.dim_names[i].empty() ? nb::object(nb::none()) : to_python(port.dim_names[i]));
      }
      shapes[to_python(port.name)] = dims;
    }
  }
  return nb::make_tuple(nb::make_tuple(to_python(model.producer), to_python(model.domain), to_python(model.description),
                                       model.version, to_python(model.graph.name), to_python(model.graph.description)),
                        shapes);
}

}  // namespace

Imported import_subgraph(nb::handle buffer, int subgraph, nb::handle shapes) {
  std::vector<Shape> input_shapes;
  for (const nb::handle dims : shapes) {
    Shape& shape = input_shapes.emplace_back();
    for (const nb::handle dim : dims) shape.push_back(nb::cast<int64_t>(dim) < 0 ? kUnknown : nb::cast<int64_t>(dim));
  }
  return import_tflite({bytes_of(borrow(buffer))}, {.subgraph = subgraph, .input_shapes = input_shapes});
}

void bind_outlines(nb::module_& module) {
  module.def("outline_tflite", outline_tflite);
  module.def("outline_onnx", outline_onnx);
  module.def("infer_subgraph", infer_subgraph);
}

}  // namespace ulna::python
