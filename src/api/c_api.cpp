#include <forward_list>

#include "api/load.h"
#include "ulna/allocator.h"
#include "ulna/registry.h"
#include "ulna/ulna.h"

struct ulna_options : ulna::Options {};
struct ulna_model : ulna::Model {};
struct ulna_session {
  ulna::Model model;
  ulna::Session session;
  // Kept between runs, so that a run allocates no lists.
  std::vector<ulna::Tensor> inputs = {};
  std::vector<ulna::Tensor> buffers = {};
  // What the caller was last handed.
  std::vector<ulna::Tensor> results = {};
  ulna::ShouldCancel should_cancel = nullptr;
};

namespace ulna {
namespace {

static_assert(ULNA_MAX_RANK == kMaxRank && ULNA_WARNING == static_cast<int>(Severity::warning));
static_assert(ULNA_FLOAT32 == static_cast<int>(DType::f32) && ULNA_BOOL == static_cast<int>(DType::boolean));

thread_local std::string last_error;

// No exception may reach C.
template <class Work>
ulna_status attempt(ulna_status failure, const Work& work) {
  try {
    work();
    return ULNA_OK;
  } catch (const Cancelled& error) {
    last_error = error.what();
    return ULNA_CANCELLED;
  } catch (const std::exception& error) {
    last_error = error.what();
    return failure;
  }
}

template <class Check, class Work>
ulna_status attempt(const Check& check_call, ulna_status failure, const Work& work) {
  const ulna_status status = attempt(ULNA_WRONG_CALL, check_call);
  return status == ULNA_OK ? attempt(failure, work) : status;
}

template <class T>
T* given(T* pointer, const char* name) {
  require(pointer != nullptr, "`{}` is null", name);
  return pointer;
}

template <class Change>
ulna_status change(ulna_options* options, const Change& apply) {
  return attempt(ULNA_WRONG_CALL, [&] { apply(*given(options, "options")); });
}

Type type_of(const ulna_tensor& tensor) {
  require(tensor.dtype >= ULNA_FLOAT32 && tensor.dtype <= ULNA_BOOL, "{} is not a dtype", tensor.dtype);
  require(tensor.rank >= 0 && tensor.rank <= ULNA_MAX_RANK, "the rank must be 0 to {}, not {}", kMaxRank, tensor.rank);
  const std::span<const int64_t> dims(tensor.shape, tensor.rank);
  for (const int64_t dim : dims) require(dim >= 0, "a dimension can't be {}", dim);
  return {static_cast<DType>(tensor.dtype), Shape(dims)};
}

Tensor view_of(const ulna_tensor& tensor) {
  const Type type = type_of(tensor);
  if (tensor.data != nullptr) return {type, tensor.data};
  require(type.byte_size() == 0, "its data is null");
  return Tensor::uninitialized(type);
}

ulna_tensor to_c(const Type& type, void* data) {
  ulna_tensor tensor = {static_cast<ulna_dtype>(type.dtype), ULNA_OPEN, {}, data};
  if (!type.shape.is_ranked()) return tensor;
  tensor.rank = type.rank();
  std::ranges::transform(type.shape, tensor.shape,
                         [](int64_t dim) { return is_known(dim) ? dim : int64_t{ULNA_OPEN}; });
  return tensor;
}

ulna_tensor_info describe(const std::vector<TensorInfo>& list, size_t index, const char* kind) {
  require(index < list.size(), "there is no {} {}: the model has {}", kind, index, list.size());
  const auto& [name, type] = list[index];
  ulna_tensor_info info = {name.c_str(), to_c(type, nullptr), 0, nullptr, nullptr, 0, 0};
  if (!type.is_quantized()) return info;
  const auto& [scales, zeros, axis, block] = *type.quantization;
  return {info.name, info.tensor, scales.size(), scales.data(), zeros.data(), axis, block};
}

void require_count(const std::vector<TensorInfo>& wanted, const ulna_tensor* tensors, size_t count, const char* kind) {
  require(count == wanted.size(), "the model has {} {}s, not {}", wanted.size(), kind, count);
  require(count == 0 || tensors != nullptr, "`{}s` is null", kind);
}

void take_views(std::vector<Tensor>& views, const std::vector<TensorInfo>& wanted, const ulna_tensor* tensors,
                size_t count, const char* kind) {
  require_count(wanted, tensors, count, kind);
  views.clear();
  for (size_t i = 0; i < count; ++i) {
    try {
      views.push_back(view_of(tensors[i]));
    } catch (const Error& error) {
      fail("{} \"{}\": {}", kind, wanted[i].name, error.what());
    }
  }
}

void take_inputs(ulna_session* session, const ulna_tensor* inputs, size_t count) {
  const std::vector<TensorInfo>& wanted = given(session, "session")->model.inputs();
  take_views(session->inputs, wanted, inputs, count, "input");
  for (size_t i = 0; i < count; ++i) check_input(wanted[i], session->inputs[i]);
}

// `source()` checks and gives a path or bytes.
template <class Source>
ulna_status load_from(const Source& source, const ulna_options* options, ulna_model** model) {
  const auto check_call = [&] {
    *given(model, "model") = nullptr;
    source();
  };
  return attempt(check_call, ULNA_LOAD_FAILED, [&] {
    *model = new ulna_model{options != nullptr ? Model::load(source(), *options) : Model::load(source())};
  });
}

class CallbackAllocator : public std::pmr::memory_resource {
 public:
  using Allocate = void*(void*, size_t, size_t);
  using Release = void(void*, void*, size_t);

  CallbackAllocator(Allocate* allocate, Release* release, void* user)
      : allocate_(given(allocate, "allocate")), release_(given(release, "release")), user_(user) {}

 private:
  void* do_allocate(size_t size, size_t alignment) override {
    void* block = allocate_(user_, size, alignment);
    if (block == nullptr) throw std::bad_alloc();
    return block;
  }
  void do_deallocate(void* block, size_t size, size_t /*alignment*/) override { release_(user_, block, size); }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  Allocate* allocate_;
  Release* release_;
  void* user_;
};

}  // namespace
}  // namespace ulna

using namespace ulna;

const char* ulna_last_error() { return last_error.c_str(); }
const char* ulna_version() { return ULNA_VERSION; }

ulna_status ulna_tensor_size(const ulna_tensor* tensor, size_t* size) {
  return attempt(ULNA_WRONG_CALL, [&] { *given(size, "size") = type_of(*given(tensor, "tensor")).byte_size(); });
}

ulna_status ulna_options_create(ulna_options** options) {
  return attempt([&] { given(options, "options"); }, ULNA_LOAD_FAILED, [&] { *options = new ulna_options; });
}

void ulna_options_free(ulna_options* options) { delete options; }

ulna_status ulna_options_set_threads(ulna_options* options, int threads) {
  return change(options, [&](Options& own) { own.threads = threads; });
}

ulna_status ulna_options_set_backends(ulna_options* options, const char* names) {
  return change(options, [&](Options& own) { own.backends = split_list(given(names, "names")); });
}

ulna_status ulna_options_set_precision(ulna_options* options, const char* precision) {
  return change(options, [&](Options& own) { own.precision = parse_precision(given(precision, "precision")); });
}

ulna_status ulna_options_set_optimize(ulna_options* options, int optimize) {
  return change(options, [&](Options& own) { own.optimize = optimize != 0; });
}

ulna_status ulna_options_set_signature(ulna_options* options, const char* signature) {
  return change(options, [&](Options& own) { own.signature = given(signature, "signature"); });
}

ulna_status ulna_options_set_max_nodes(ulna_options* options, int64_t count) {
  return change(options, [&](Options& own) { own.max_nodes = count; });
}

ulna_status ulna_options_set_max_memory(ulna_options* options, int64_t bytes) {
  return change(options, [&](Options& own) { own.max_memory = bytes; });
}

// In these, the right side of an assignment is evaluated first, so a refused call adds no entry.
ulna_status ulna_options_add_state(ulna_options* options, const char* output, const char* input) {
  return change(options, [&](Options& own) { own.state[given(output, "output")] = given(input, "input"); });
}

ulna_status ulna_options_add_constant(ulna_options* options, const char* input, const ulna_tensor* value) {
  return change(options,
                [&](Options& own) { own.constants[given(input, "input")] = view_of(*given(value, "value")).clone(); });
}

ulna_status ulna_options_add_hint(ulna_options* options, const char* node, const char* backend) {
  return change(options, [&](Options& own) { own.hints[given(node, "node")] = given(backend, "backend"); });
}

ulna_status ulna_options_add_backend_option(ulna_options* options, const char* backend, const char* key,
                                            const char* value) {
  return change(options, [&](Options& own) {
    const std::string name = given(key, "key");
    own.backend_options[given(backend, "backend")][name] = given(value, "value");
  });
}

ulna_status ulna_model_load(const char* path, const ulna_options* options, ulna_model** model) {
  return load_from([&] { return std::filesystem::path(given(path, "path")); }, options, model);
}

ulna_status ulna_model_load_bytes(const void* bytes, size_t size, const ulna_options* options, ulna_model** model) {
  return load_from([&] { return std::span(static_cast<const std::byte*>(given(bytes, "bytes")), size); }, options,
                   model);
}

void ulna_model_free(ulna_model* model) { delete model; }

size_t ulna_model_input_count(const ulna_model* model) { return model != nullptr ? model->inputs().size() : 0; }
size_t ulna_model_output_count(const ulna_model* model) { return model != nullptr ? model->outputs().size() : 0; }

ulna_status ulna_model_input(const ulna_model* model, size_t index, ulna_tensor_info* info) {
  return attempt(ULNA_WRONG_CALL,
                 [&] { *given(info, "info") = describe(given(model, "model")->inputs(), index, "input"); });
}

ulna_status ulna_model_output(const ulna_model* model, size_t index, ulna_tensor_info* info) {
  return attempt(ULNA_WRONG_CALL,
                 [&] { *given(info, "info") = describe(given(model, "model")->outputs(), index, "output"); });
}

const char* ulna_model_label(const ulna_model* model, size_t index) {
  return model != nullptr && index < model->labels().size() ? model->labels()[index].c_str() : nullptr;
}

const char* ulna_model_metadata(const ulna_model* model, const char* key) {
  if (model == nullptr || key == nullptr) return nullptr;
  for (const auto& [name, text] : model->metadata())
    if (name == key) return text.c_str();
  return nullptr;
}

ulna_status ulna_session_create(const ulna_model* model, ulna_session** session) {
  const auto check_call = [&] {
    *given(session, "session") = nullptr;
    given(model, "model");
  };
  return attempt(check_call, ULNA_RUN_FAILED, [&] { *session = new ulna_session{*model, model->session()}; });
}

void ulna_session_free(ulna_session* session) { delete session; }

ulna_status ulna_session_run(ulna_session* session, const ulna_tensor* inputs, size_t input_count, ulna_tensor* outputs,
                             size_t output_count) {
  const auto check_call = [&] {
    take_inputs(session, inputs, input_count);
    require_count(session->model.outputs(), outputs, output_count, "output");
  };
  return attempt(check_call, ULNA_RUN_FAILED, [&] {
    // The earlier results may be this run's inputs, so they go only once it is over.
    session->results = session->session(session->inputs, session->should_cancel);
    std::ranges::transform(session->results, outputs,
                           [](const Tensor& result) { return to_c(result.type(), result.bytes()); });
  });
}

ulna_status ulna_session_run_into(ulna_session* session, const ulna_tensor* inputs, size_t input_count,
                                  const ulna_tensor* outputs, size_t output_count) {
  const auto check_call = [&] {
    take_inputs(session, inputs, input_count);
    take_views(session->buffers, session->model.outputs(), outputs, output_count, "output");
  };
  return attempt(check_call, ULNA_RUN_FAILED,
                 [&] { session->session.run_into(session->inputs, session->buffers, session->should_cancel); });
}

ulna_status ulna_session_prepare(ulna_session* session, const ulna_tensor* inputs, size_t input_count) {
  std::vector<Shape> shapes;
  const auto check_call = [&] {
    require_count(given(session, "session")->model.inputs(), inputs, input_count, "input");
    for (const ulna_tensor& input : std::span(inputs, input_count)) shapes.push_back(type_of(input).shape);
  };
  return attempt(check_call, ULNA_RUN_FAILED, [&] {
    session->session.prepare(shapes);
    session->inputs.reserve(input_count);
    session->buffers.reserve(session->model.outputs().size());
  });
}

ulna_status ulna_session_set_cancel_callback(ulna_session* session, int (*should_cancel)(void*), void* user) {
  const auto forward = [=] { return should_cancel(user) != 0; };
  return attempt(ULNA_WRONG_CALL, [&] {
    given(session, "session")->should_cancel = should_cancel != nullptr ? ShouldCancel(forward) : nullptr;
  });
}

ulna_status ulna_session_reset(ulna_session* session) {
  return attempt(ULNA_WRONG_CALL, [&] { given(session, "session")->session.reset(); });
}

ulna_status ulna_set_log_callback(void (*callback)(void*, ulna_severity, const char*), void* user) {
  const auto forward = [=](Severity severity, std::string_view message) {
    callback(user, static_cast<ulna_severity>(severity), std::string(message).c_str());
  };
  return attempt(ULNA_WRONG_CALL, [&] { set_log_callback(callback != nullptr ? LogCallback(forward) : nullptr); });
}

ulna_status ulna_set_allocator(void* (*allocate)(void*, size_t, size_t), void (*release)(void*, void*, size_t),
                               void* user) {
  return attempt(ULNA_WRONG_CALL, [&] {
    // Never freed, since a block may go back even while the process exits.
    static auto& all = *new std::forward_list<CallbackAllocator>;
    static std::mutex mutex;
    const std::lock_guard lock(mutex);
    set_allocator(allocate == nullptr && release == nullptr ? nullptr : &all.emplace_front(allocate, release, user));
  });
}

ulna_status ulna_load_plugins(const char* path) {
  return attempt([&] { given(path, "path"); }, ULNA_LOAD_FAILED, [&] { load_plugins(path); });
}
