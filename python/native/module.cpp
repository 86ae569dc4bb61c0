// The module ulna._core, its errors and its messages.
#include "convert.h"
#include "core/library.h"

namespace ulna::python {
namespace {

// A message may quote bytes from a model that aren't UTF-8, and must still print.
nb::object to_message(std::string_view text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

// Of several that fit an exception, the latest counts.
template <class Thrown>
PyObject* bind_error(nb::module_& module, const char* name, const char* help, PyObject* base) {
  PyObject* type = PyErr_NewExceptionWithDoc(format("ulna.{}", name).c_str(), help, base, nullptr);
  module.attr(name) = nb::handle(type);
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* payload) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Thrown& error) {
          PyErr_SetObject(static_cast<PyObject*>(payload), to_message(error.what()).ptr());
        }
      },
      type);
  return type;
}

nb::list operators() {
  nb::list all;
  for (const auto& [format, domain, name, limits] : supported_operators())
    all.append(nb::make_tuple(to_python(format), to_python(domain), to_python(name), to_python(limits)));
  return all;
}

void forward_to_logging() {
  set_log_callback([](Severity severity, std::string_view message) {
    const nb::gil_scoped_acquire acquire;
    constexpr std::array kMethods = {"debug", "info", "warning"};
    const nb::object logger = nb::module_::import_("logging").attr("getLogger")("ulna");
    logger.attr(kMethods[static_cast<size_t>(severity)])(to_message(message));
  });
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] { set_log_callback(nullptr); }));
}

}  // namespace
}  // namespace ulna::python

NB_MODULE(_core, module) {
  using namespace ulna::python;
  // A program may well end with a model still in a global or a daemon thread.
  nb::set_leak_warnings(false);
  module.attr("__version__") = ULNA_VERSION;
  import_numpy();
  PyObject* error = bind_error<ulna::Error>(module, "Error", "Every failure of ulna.", PyExc_RuntimeError);
  bind_error<ulna::Cancelled>(module, "Cancelled", "A run that Session.cancel has ended.", error);
  bind_tensor_info(module);
  bind_model(module);
  module.def("operators", operators);
  module.def("library_folder", [] { return to_python(ulna::own_folder().string()); });
  bind_backends(module);
  bind_outlines(module);
  bind_builder(module);
  forward_to_logging();
}
