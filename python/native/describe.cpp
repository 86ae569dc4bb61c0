// What a model says of itself: its inputs, outputs and nodes.
#include "convert.h"
#include "core/text.h"

namespace ulna::python {
namespace {

using namespace nb::literals;

nb::object record(const char* name) { return nb::module_::import_("ulna._records").attr(name); }

nb::object source_of(const Source& source) {
  return record("Source")(source.number, to_python(source.name), to_python(source.kind));
}

nb::object node_of(const Node& node) {
  nb::list sources;
  for (const auto& source : node.sources) sources.append(source_of(*source));
  return record("Node")(node.id, to_python(node.op.name()), nb::tuple(sources));
}

nb::object shape_of(const TensorInfo& info) {
  if (!info.type.shape.is_ranked()) return nb::none();
  nb::list dims;
  for (const int64_t dim : info.type.shape) dims.append(is_known(dim) ? nb::object(nb::int_(dim)) : nb::none());
  return nb::tuple(dims);
}

nb::object quantize(const TensorInfo& info, nb::handle real) {
  return within(info.name, [&] {
    const Borrowed given = borrow(real, DType::f32);
    require(is_float(given.tensor.dtype()), "quantize takes real numbers as floats, not {}", given.tensor.dtype());
    require(info.type.is_quantized() || is_float(info.type.dtype), "{} is not quantized", info.type);
    return to_array(given.tensor.encoded(info.type.encoding()));
  });
}

nb::object dequantize(const TensorInfo& info, nb::handle stored) {
  return within(info.name, [&] {
    const Borrowed given = borrow(stored, info.type.dtype);
    require(given.tensor.dtype() == info.type.dtype, "expected {}, not {}", info.type.dtype, given.tensor.dtype());
    return to_array(given.tensor.as(info.type.with(given.tensor.shape())).dequantized());
  });
}

}  // namespace

nb::str to_python(std::string_view text) {
  PyObject* decoded = PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

std::string to_text(nb::handle text) {
  if (!nb::isinstance<nb::str>(text)) fail("expected a str, not {}", nb::repr(text).c_str());
  const nb::bytes encoded(text.attr("encode")("utf-8", "surrogateescape"));
  return {encoded.c_str(), encoded.size()};
}

nb::object quantization_of(const Type& type) {
  if (!type.is_quantized()) return nb::none();
  const Quantization& quantization = *type.quantization;
  return record("Quantization")(to_array(Tensor::list(quantization.scales)), to_array(Tensor::list(quantization.zeros)),
                                quantization.axis, quantization.block);
}

nb::object to_python(const Placement& placement) {
  nb::dict declined;
  for (const auto& [backend, reason] : placement.declined) declined[to_python(backend)] = to_python(reason);
  return record("Placement")(node_of(*placement.node), to_python(placement.backend), to_python(placement.kernel),
                             declined);
}

nb::object to_python(const Observation& observation) {
  return record("Observation")(node_of(observation.node), observation.slot,
                               to_python(observation.node.outputs[observation.slot]->name),
                               to_array(observation.tensor.clone()), quantization_of(observation.tensor.type()));
}

nb::object to_python(const Comparison& comparison) {
  nb::object found = nb::none();
  if (const std::optional<Stray>& stray = comparison.stray) {
    nb::list sources;
    for (const Source& source : stray->sources) sources.append(source_of(source));
    found = record("Stray")(nb::tuple(sources), to_python(stray->rewrite), to_python(stray->backend),
                            to_python(stray->kernel), to_python(stray->message));
  }
  nb::dict errors;
  for (const auto& [name, error] : comparison.outputs) errors[to_python(name)] = error;
  return record("Comparison")(found, errors, comparison.replacements, comparison.kernel_calls);
}

void bind_tensor_info(nb::module_& module) {
  nb::class_<TensorInfo>(module, "TensorInfo", "An input or output of a model.")
      .def_prop_ro("name", [](const TensorInfo& info) { return to_python(info.name); })
      .def_prop_ro("shape", shape_of)
      .def_prop_ro("dtype", [](const TensorInfo& info) { return to_python(info.type.dtype); })
      .def_prop_ro("quantization", [](const TensorInfo& info) { return quantization_of(info.type); })
      .def("quantize", quantize, "real"_a, "Real numbers as this tensor stores them.")
      .def("dequantize", dequantize, "stored"_a, "The real numbers that stored ones stand for.")
      .def("__repr__",
           [](const TensorInfo& info) { return to_python(format("<{}: {}>", printable(info.name), info.type)); });
}

}  // namespace ulna::python
