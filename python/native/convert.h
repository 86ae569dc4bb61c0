// Between Python's objects and ulna's.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "formats/import.h"
#include "ulna/compare.h"
#include "ulna/convert.h"

namespace ulna::python {

namespace nb = nanobind;

// A name from a model may be any bytes. Those that aren't UTF-8 survive the way there and back.
nb::str to_python(std::string_view text);
std::string to_text(nb::handle text);
inline std::filesystem::path to_path(const nb::bytes& path) { return std::string(path.c_str(), path.size()); }

void import_numpy();
nb::object to_python(DType dtype);
// An ndarray that shares the tensor's elements, or copies those of a view.
nb::object to_array(Tensor tensor);

// A tensor, and the Python object that keeps its elements alive.
struct Borrowed {
  Tensor tensor;
  nb::object owner;
};

// An array keeps its dtype, and is copied only if it isn't dense, aligned and in native byte order. Python's own
// numbers and lists have no dtype, and take `for_numbers` if they are of its kind and fit.
Borrowed borrow(nb::handle object, DType for_numbers = DType::none);
// Refuses what would need a copy, since what is written would then be lost.
Borrowed borrow_writable(nb::handle object);

// The named tuples of ulna._records.
nb::object to_python(const Placement& placement);
nb::object to_python(const Observation& observation);
nb::object to_python(const Comparison& comparison);
nb::object quantization_of(const Type& type);

void bind_tensor_info(nb::module_& module);
void bind_model(nb::module_& module);
void bind_backends(nb::module_& module);
void bind_outlines(nb::module_& module);
// Of a TFLite file, with its inputs in `shapes`, where -1 is an open dimension. The weights are views into `buffer`.
Imported import_subgraph(nb::handle buffer, int subgraph, nb::handle shapes);
void bind_builder(nb::module_& module);
// `builder` is a _core.Builder.
Model build(nb::handle builder, const Options& options);

}  // namespace ulna::python
