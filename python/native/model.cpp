// Loading and running. No Python code lies on the way of a run, and the GIL is free while ulna works.
#include <unistd.h>

#include <optional>

#include "api/load.h"
#include "convert.h"
#include "interruption.h"

namespace ulna::python {
namespace {

using namespace nb::literals;

// Once Python is shutting down, it ends a daemon thread that asks for the GIL by unwinding its stack, which aborts a
// C++ program. Such a thread sleeps instead, as it does from Python 3.14 on.
void regain_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) pause();
  }
}

template <class Work>
auto without_gil(const Work& work) {
  const std::unique_ptr<PyThreadState, decltype(&regain_gil)> released(PyEval_SaveThread(), regain_gil);
  return work();
}

// Calls work(should_cancel).
template <class Work>
auto interruptibly(const std::atomic<bool>* is_cancelled, const Work& work) {
  Interruption interruption(is_cancelled);
  return without_gil([&] { return work(ShouldCancel(std::ref(interruption))); });
}

// Calls visit(key, value) for each entry of a mapping or of None.
template <class Visitor>
void for_each_entry(nb::handle mapping, const Visitor& visit) {
  if (mapping.is_none()) return;
  if (!nb::hasattr(mapping, "items")) fail("expected a mapping of names, not {}", nb::inst_name(mapping).c_str());
  for (const nb::handle entry : mapping.attr("items")()) visit(to_text(entry[0]), nb::object(entry[1]));
}

int64_t to_integer(nb::handle number, std::string_view what) {
  int64_t integer = 0;
  if (!nb::try_cast(number, integer)) fail("{} must be an integer, not {}", what, nb::repr(number).c_str());
  return integer;
}

std::map<std::string, std::string> to_texts(nb::handle mapping) {
  std::map<std::string, std::string> texts;
  for_each_entry(mapping, [&](const std::string& key, nb::handle value) { texts[key] = to_text(nb::str(value)); });
  return texts;
}

// Python's arrays as tensors, for the time of one call.
struct Lent {
  std::vector<Tensor> tensors;
  std::vector<nb::object> owners;

  explicit Lent(size_t count) {
    tensors.reserve(count);
    owners.reserve(count);
  }
  const Tensor& add(Borrowed borrowed) {
    owners.push_back(std::move(borrowed.owner));
    return tensors.emplace_back(std::move(borrowed.tensor));
  }
  const Tensor& add_input(const std::string& name, nb::handle array, DType dtype) {
    try {
      return add(borrow(array, dtype));
    } catch (const Error& error) {
      fail("input \"{}\": {}", name, error.what());
    }
  }
};

// A model, with its names ready as Python strings.
struct BoundModel {
  Model model;
  std::vector<nb::object> input_names;
  std::vector<nb::object> output_names;
  // What ulna._origins needs to load it again.
  nb::object origin = nb::none();
  // Only in a session's copy.
  std::shared_ptr<std::atomic<bool>> is_cancelled;

  explicit BoundModel(Model loaded) : model(std::move(loaded)) {
    for (const TensorInfo& input : model.inputs()) input_names.push_back(to_python(input.name));
    for (const TensorInfo& output : model.outputs()) output_names.push_back(to_python(output.name));
  }

  Lent lend_in_order(nb::handle arrays) const {
    const std::vector<TensorInfo>& inputs = model.inputs();
    const nb::tuple all(arrays);
    Lent lent(all.size());
    for (size_t i = 0; i < all.size(); ++i) {
      if (i < inputs.size())
        lent.add_input(inputs[i].name, all[i], inputs[i].type.dtype);
      else  // The library refuses the count.
        lent.tensors.emplace_back();
    }
    return lent;
  }

  // Nothing unless it is a dict of exactly the inputs.
  std::optional<Lent> lend_by_name(nb::handle arrays) const {
    if (!PyDict_CheckExact(arrays.ptr()) || nb::len(arrays) != input_names.size()) return std::nullopt;
    Lent lent(input_names.size());
    for (size_t i = 0; i < input_names.size(); ++i) {
      const nb::object array = nb::borrow(PyDict_GetItem(arrays.ptr(), input_names[i].ptr()));
      if (!array.is_valid()) return std::nullopt;
      lent.add_input(model.inputs()[i].name, array, model.inputs()[i].type.dtype);
    }
    return lent;
  }

  // `runner` is the model or one of its sessions.
  template <class Runner>
  nb::dict run(Runner& runner, nb::handle arrays) const {
    const std::optional<Lent> lent = lend_by_name(arrays);
    if (!lent) return run_with_any_names(runner, arrays);
    std::vector<Tensor> outputs =
        interruptibly(is_cancelled.get(), [&](const ShouldCancel& stop) { return runner(lent->tensors, stop); });
    nb::dict results;
    for (size_t i = 0; i < outputs.size(); ++i) results[output_names[i]] = to_array(std::move(outputs[i]));
    return results;
  }

  // Leaves it to the library to say which name is wrong or missing.
  template <class Runner>
  nb::dict run_with_any_names(Runner& runner, nb::handle arrays) const {
    Lent lent(input_names.size());
    NamedTensors inputs;
    for_each_entry(arrays, [&](const std::string& name, nb::handle array) {
      const auto input = std::ranges::find(model.inputs(), name, &TensorInfo::name);
      inputs[name] = lent.add_input(name, array, input == model.inputs().end() ? DType::none : input->type.dtype);
    });
    const NamedTensors outputs =
        interruptibly(is_cancelled.get(), [&](const ShouldCancel& stop) { return runner.run(inputs, stop); });
    nb::dict results;
    for (const TensorInfo& output : model.outputs())
      results[to_python(output.name)] = to_array(outputs.at(output.name));
    return results;
  }

  template <class Runner>
  nb::object call(Runner& runner, const nb::args& arrays) const {
    const Lent lent = lend_in_order(arrays);
    std::vector<Tensor> outputs =
        interruptibly(is_cancelled.get(), [&](const ShouldCancel& stop) { return runner(lent.tensors, stop); });
    if (outputs.size() == 1) return to_array(std::move(outputs[0]));
    nb::list results;
    for (Tensor& output : outputs) results.append(to_array(std::move(output)));
    return nb::tuple(results);
  }
};

struct BoundSession {
  BoundSession(BoundModel model, Session own) : bound(std::move(model)), session(std::move(own)) {
    bound.is_cancelled = std::make_shared<std::atomic<bool>>();
  }

  BoundModel bound;
  Session session;
  bool is_busy = false;
};

// With the GIL released, a second thread could enter a session that is running.
class Exclusive {
 public:
  explicit Exclusive(BoundSession& session) : is_busy_(session.is_busy) {
    require(!is_busy_, "this session is already running: give each thread a session of its own");
    is_busy_ = true;
    session.bound.is_cancelled->store(false, std::memory_order_relaxed);
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;
  ~Exclusive() { is_busy_ = false; }

 private:
  bool& is_busy_;
};

void run_into(BoundSession& self, nb::handle inputs, nb::handle outputs) {
  const Exclusive exclusive(self);
  for (const nb::handle arrays : {inputs, outputs})
    require(nb::isinstance<nb::list>(arrays) || nb::isinstance<nb::tuple>(arrays),
            "run_into takes a list of inputs and a list of outputs");
  const Lent sources = self.bound.lend_in_order(inputs);
  Lent targets(nb::len(outputs));
  for (const nb::handle array : outputs) targets.add(within("an output", [&] { return borrow_writable(array); }));
  interruptibly(self.bound.is_cancelled.get(),
                [&](const ShouldCancel& stop) { self.session.run_into(sources.tensors, targets.tensors, stop); });
}

void prepare(BoundSession& self, nb::handle shapes) {
  const Exclusive exclusive(self);
  std::vector<Shape> all;
  for (const nb::handle shape : shapes) {
    require(nb::isinstance<nb::list>(shape) || nb::isinstance<nb::tuple>(shape), "prepare takes a list of shapes");
    Shape& dims = all.emplace_back();
    for (const nb::handle dim : shape) dims.push_back(to_integer(dim, "a dimension"));
  }
  without_gil([&] { self.session.prepare(all); });
}

std::function<void(const Observation&)> to_debug_callback(nb::handle function) {
  if (function.is_none()) return nullptr;
  // The library copies and drops the callback without the GIL.
  const std::shared_ptr<PyObject> shared(function.inc_ref().ptr(), [](PyObject* object) {
    const nb::gil_scoped_acquire acquire;
    Py_DECREF(object);
  });
  return [shared](const Observation& observation) {
    const nb::gil_scoped_acquire acquire;
    const nb::handle callback(shared.get());
    callback(to_python(observation));
  };
}

// `settings` holds the keyword arguments of ulna.load.
Options to_options(const nb::dict& settings) {
  Options options;
  const nb::object threads = settings["threads"];
  if (!nb::try_cast(threads, options.threads)) fail("{} is not a thread count", nb::repr(threads).c_str());
  options.backends.clear();
  for (const nb::handle name : settings["backends"]) options.backends.push_back(to_text(name));
  options.precision = parse_precision(to_text(settings["precision"]));
  options.optimize = nb::cast<bool>(settings["optimize"]);
  options.state = to_texts(settings["state"]);
  for_each_entry(settings["constants"], [&](const std::string& name, nb::handle array) {
    options.constants[name] = within(format("constant \"{}\"", name), [&] { return borrow(array).tensor.clone(); });
  });
  options.signature = to_text(settings["signature"]);
  options.hints = to_texts(settings["hints"]);
  for_each_entry(settings["backend_options"], [&](const std::string& backend, nb::handle values) {
    options.backend_options[backend] = to_texts(values);
  });
  options.debug = to_debug_callback(settings["debug"]);
  if (!settings["max_nodes"].is_none()) options.max_nodes = to_integer(settings["max_nodes"], "max_nodes");
  if (!settings["max_memory"].is_none()) options.max_memory = to_integer(settings["max_memory"], "max_memory");
  return options;
}

// The model, and the names of its files of external data.
nb::tuple load_file(const nb::bytes& path, const nb::dict& settings) {
  const Options options = to_options(settings);
  const std::filesystem::path file = to_path(path);
  Imported imported = without_gil([&] { return import_file(file, options); });
  nb::list external_files;
  for (const std::string& name : imported.external_files) external_files.append(to_python(name));
  BoundModel model(without_gil([&] { return load(std::move(imported), options, file.string()); }));
  return nb::make_tuple(std::move(model), external_files);
}

void convert_file(const nb::bytes& source, const nb::bytes& target, nb::handle signature, bool int8_weights,
                  bool external_data) {
  const std::filesystem::path from = to_path(source), to = to_path(target);
  const ConvertOptions options{to_text(signature), int8_weights, external_data};
  const nb::gil_scoped_release release;
  convert(from, to, options);
}

BoundModel load_bytes(nb::handle buffer, const nb::dict& settings) {
  const Options options = to_options(settings);
  const Borrowed file = borrow(buffer);
  const std::span<const std::byte> bytes(file.tensor.bytes(), file.tensor.byte_size());
  return BoundModel(without_gil([&] { return Model::load(bytes, options); }));
}

BoundModel load_subgraph(nb::handle buffer, int subgraph, nb::handle shapes, const nb::dict& settings) {
  const Options options = to_options(settings);
  Imported imported = import_subgraph(buffer, subgraph, shapes);
  return BoundModel(without_gil([&] { return load(std::move(imported), options); }));
}

// The GIL stays held, so that no other thread adds a layer meanwhile.
BoundModel load_built(nb::handle builder, const nb::dict& settings) {
  return BoundModel(build(builder, to_options(settings)));
}

// `source` is a path if `is_path`. `loaded` is the same model, which knows the inputs' dtypes.
nb::object compare_model(const BoundModel& loaded, nb::handle source, bool is_path, nb::handle inputs,
                         const nb::dict& settings) {
  const Options options = to_options(settings);
  const Lent lent = loaded.lend_in_order(inputs);
  const Borrowed file = borrow(source);
  const std::span<const std::byte> bytes(file.tensor.bytes(), file.tensor.byte_size());
  return to_python(without_gil([&] {
    if (!is_path) return compare(bytes, lent.tensors, options);
    return compare(std::string(reinterpret_cast<const char*>(bytes.data()), bytes.size()), lent.tensors, options);
  }));
}

nb::object to_item(const TensorInfo& info) { return nb::cast(info, nb::rv_policy::copy); }
nb::object to_item(const Placement& placement) { return to_python(placement); }
nb::object to_item(const std::string& text) { return to_python(text); }
nb::object to_item(Precision precision) { return to_python(to_string(precision)); }
nb::object to_item(int number) { return nb::int_(number); }

template <auto kMember>
nb::list list_of(const BoundModel& self) {
  nb::list items;
  for (const auto& item : (self.model.*kMember)()) items.append(to_item(item));
  return items;
}

template <auto kMember>
nb::dict dict_of(const BoundModel& self) {
  nb::dict items;
  for (const auto& [key, item] : (self.model.*kMember)()) items[to_python(key)] = to_item(item);
  return items;
}

constexpr const char* kRunHelp = "Runs on a mapping of input names to arrays, and returns the outputs by name.";
constexpr const char* kCallHelp = "Runs on the inputs in order. Returns the only output, or else a tuple of them.";
constexpr const char* kResetHelp = "Puts the state that runs carry back to its start.";

}  // namespace

void bind_model(nb::module_& module) {
  nb::class_<BoundSession>(module, "Session", "The memory and state of one stream of runs, for one thread at a time.")
      .def(
          "run",
          [](BoundSession& self, nb::handle inputs) {
            const Exclusive exclusive(self);
            return self.bound.run(self.session, inputs);
          },
          "inputs"_a, kRunHelp)
      .def(
          "__call__",
          [](BoundSession& self, const nb::args& inputs) {
            const Exclusive exclusive(self);
            return self.bound.call(self.session, inputs);
          },
          kCallHelp)
      .def("run_into", run_into, "inputs"_a, "outputs"_a, "Runs on the inputs in order, and writes into `outputs`.")
      .def("prepare", prepare, "shapes"_a, "Readies `run_into` for real time, on inputs of these shapes.")
      .def(
          "cancel", [](const BoundSession& self) { *self.bound.is_cancelled = true; },
          "From any thread: makes the run in progress, if there is one, raise Cancelled.")
      .def(
          "clone",
          [](BoundSession& self) {
            const Exclusive exclusive(self);
            return BoundSession(self.bound, self.session.clone());
          },
          "Another stream, which starts in this one's state.")
      .def(
          "reset",
          [](BoundSession& self) {
            const Exclusive exclusive(self);
            self.session.reset();
          },
          kResetHelp);

  nb::class_<BoundModel>(module, "Model", "A loaded model. Any number of threads may call it.")
      .def_rw("_origin", &BoundModel::origin)
      .def_prop_ro("inputs", list_of<&Model::inputs>)
      .def_prop_ro("outputs", list_of<&Model::outputs>)
      .def_prop_ro("metadata", dict_of<&Model::metadata>)
      .def_prop_ro("labels", list_of<&Model::labels>)
      .def_prop_ro("threads", [](const BoundModel& self) { return self.model.threads(); })
      .def_prop_ro("placement", list_of<&Model::placement>)
      .def_prop_ro("granted_precision", dict_of<&Model::granted_precision>)
      .def_prop_ro("rewrites", dict_of<&Model::rewrites>)
      .def(
          "run", [](const BoundModel& self, nb::handle inputs) { return self.run(self.model, inputs); }, "inputs"_a,
          kRunHelp)
      .def(
          "__call__", [](const BoundModel& self, const nb::args& inputs) { return self.call(self.model, inputs); },
          kCallHelp)
      .def(
          "reset", [](const BoundModel& self) { without_gil([&] { self.model.reset(); }); }, kResetHelp)
      .def(
          "session", [](const BoundModel& self) { return BoundSession{self, self.model.session()}; },
          "A new stream of runs, with memory and state of its own.");

  module.def("copy_array", [](nb::handle array) { return to_array(borrow(array).tensor); });
  module.def("load_file", load_file);
  module.def("load_bytes", load_bytes);
  module.def("load_subgraph", load_subgraph);
  module.def("load_built", load_built);
  module.def("convert", convert_file);
  module.def("compare", compare_model);
}

}  // namespace ulna::python
