#include <cstring>

#include "api/load.h"
#include "core/budget.h"
#include "runtime/executor.h"
#include "runtime/float_mode.h"
#include "runtime/recycler.h"
#include "runtime/rehearsal.h"

namespace ulna {

struct Session::Stream {
  // A run reads one side and writes the other, and only then do they change places. Neither a failure nor a fork can
  // thus catch the state half changed.
  struct State {
    struct Side {
      Shape shape;
      const std::byte* data = nullptr;
      Buffer buffer;
    };
    Side sides[2];
    // Where this run writes. It is reserved once, since reserving may move the buffer.
    std::byte* next = nullptr;
  };

  explicit Stream(const Model::Loaded& model)
      : model(model),
        budget(std::make_shared<MemoryBudget>(model.max_memory)),
        executor(model.program),
        states(model.graph.initial_state().size()),
        realigned(model.inputs.size()),
        recyclers(model.outputs.size()) {
    reset();
  }

  const State::Side& current(size_t state) const { return states[state].sides[turn.load(std::memory_order_relaxed)]; }
  State::Side& spare(size_t state) { return states[state].sides[1 - turn.load(std::memory_order_relaxed)]; }
  void change_sides() { turn.store(1 - turn.load(std::memory_order_relaxed), std::memory_order_release); }

  void reset() {
    for (size_t i = 0; i < states.size(); ++i) {
      spare(i).shape = model.graph.initial_state()[i].shape();
      spare(i).data = model.graph.initial_state()[i].bytes();
    }
    change_sides();
  }

  void copy_state(const Stream& other) {
    const MemoryBudget::Scope counted(budget.get());
    for (size_t i = 0; i < states.size(); ++i) {
      const State::Side& from = other.current(i);
      const size_t size = model.graph.initial_state()[i].type().with(from.shape).byte_size();
      std::byte* copy = spare(i).buffer.reserve(size);
      std::copy_n(from.data, size, copy);
      spare(i).shape = from.shape;
      spare(i).data = copy;
    }
    change_sides();
  }

  void set_inputs(std::span<const Tensor> inputs) {
    require(inputs.size() == model.inputs.size(), "the model takes {} inputs, not {}", model.inputs.size(),
            inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Tensor& input = inputs[i];
      check_input(model.inputs[i], input);
      std::byte* data = input.bytes();
      if (data == nullptr || reinterpret_cast<uintptr_t>(data) % size_of(input.dtype()) != 0) {
        data = realigned[i].reserve(input.byte_size());
        std::copy_n(input.bytes(), input.byte_size(), data);
      }
      executor.set_input(i, input.shape(), data);
    }
    for (size_t i = 0; i < states.size(); ++i) executor.set_input(inputs.size() + i, current(i).shape, current(i).data);
  }

  // `memory(index, type)` gives the place for each of the caller's outputs. It may be asked twice for one.
  template <class Memory>
  void run(std::span<const Tensor> inputs, const Memory& memory, const ShouldCancel& should_cancel,
           std::vector<Timing>* timings = nullptr) try {
    const MemoryBudget::Scope counted(budget.get());
    const size_t visible = model.outputs.size();
    const auto place = [&](size_t index, const Type& type) {
      if (index < visible) return memory(index, type);
      State& state = states[index - visible];
      if (state.next == nullptr) state.next = spare(index - visible).buffer.reserve(type.byte_size());
      return state.next;
    };
    for (State& state : states) state.next = nullptr;
    within_model(model.name, [&] {
      set_inputs(inputs);
      RunOptions options = {model.threads, model.debug ? &model.debug : nullptr, timings};
      if (timings) options.start = std::chrono::steady_clock::now();
      if (should_cancel) options.should_cancel = &should_cancel;
      options.poll();
      {
        const KernelFloatMode float_mode;
        executor.run(options, std::cref(place));
      }
      for (size_t i = 0; i < states.size(); ++i) {
        const auto& [name, value] = model.graph.inputs()[inputs.size() + i];
        const Tensor& next = executor.output(visible + i);
        require(may_equal(next.shape(), value->shape()), "state \"{}\" must be {}, not {}", name, value->type, next);
        // A cache that grows would otherwise keep its made-up first entry.
        require(!model.is_start_guessed[i] || next.shape() == current(i).shape,
                "state \"{}\" changes from {} to {}, so give its first value in `constants`", name, current(i).shape,
                next.shape());
      }
      for (size_t index = 0; index < visible + states.size(); ++index) {
        const Tensor& result = executor.output(index);
        std::byte* wanted = place(index, result.type());
        if (wanted != result.bytes() && result.count() > 0) std::memcpy(wanted, result.bytes(), result.byte_size());
      }
      for (size_t i = 0; i < states.size(); ++i) {
        spare(i).shape = executor.output(visible + i).shape();
        spare(i).data = states[i].next;
      }
      change_sides();
    });
  } catch (const Error&) {
    // What this run has grown could crowd out the next.
    if (budget->has_just_refused()) executor.release_memory();
    throw;
  } catch (const Cancellation&) {
    throw Cancelled(format("{}{}the run was cancelled", printable(model.name), model.name.empty() ? "" : ": "));
  }

  std::vector<Tensor> run_to_new(std::span<const Tensor> inputs, const ShouldCancel& should_cancel = nullptr,
                                 std::vector<Timing>* timings = nullptr) {
    std::vector<Tensor> outputs(model.outputs.size());
    size_t total = 0;
    const auto allocate_once = [&](size_t index, const Type& type) {
      if (outputs[index]) return outputs[index].bytes();
      // They must fit, but are then the caller's, who may keep any number of them.
      budget->require_room(total += type.byte_size());
      const MemoryBudget::Scope uncounted(nullptr);
      outputs[index] = recyclers[index].take(type);
      return outputs[index].bytes();
    };
    run(inputs, allocate_once, should_cancel, timings);
    return outputs;
  }

  std::vector<Tensor> zeros(std::span<const Shape> shapes) const {
    require(shapes.size() == model.inputs.size(), "the model takes {} inputs, not {}", model.inputs.size(),
            shapes.size());
    const MemoryBudget::Scope counted(budget.get());
    std::vector<Tensor> inputs;
    for (const TensorInfo& input : model.inputs) {
      const Shape& shape = shapes[inputs.size()];
      require(shape.is_static() && std::ranges::all_of(shape, [](int64_t dim) { return dim >= 0; }),
              "input \"{}\" can't have shape {}", input.name, shape);
      inputs.push_back(Tensor::zeros({input.type.dtype, shape}));
    }
    return inputs;
  }

  const Model::Loaded& model;
  std::shared_ptr<MemoryBudget> budget;
  Executor executor;
  std::vector<State> states;
  std::atomic<int> turn = 0;
  std::vector<Buffer> realigned;
  std::vector<Recycler> recyclers;
};

Session::Session(std::shared_ptr<const Model::Loaded> loaded)
    : loaded_(std::move(loaded)), stream_(std::make_unique<Stream>(*loaded_)) {}
Session::Session(Session&& other) noexcept = default;
Session::~Session() = default;

Session& Session::operator=(Session&& other) noexcept {
  stream_ = std::move(other.stream_);  // First, since the old stream needs the old model.
  loaded_ = std::move(other.loaded_);
  return *this;
}

std::vector<Tensor> Session::operator()(std::span<const Tensor> inputs, const ShouldCancel& should_cancel) {
  return stream_->run_to_new(inputs, should_cancel);
}

NamedTensors Session::run(const NamedTensors& inputs, const ShouldCancel& should_cancel) {
  std::vector<Tensor> ordered(loaded_->inputs.size());
  within_model(loaded_->name, [&] {
    for (const auto& [name, tensor] : inputs) ordered[find_tensor(loaded_->inputs, name, "input")] = tensor;
    for (size_t i = 0; i < ordered.size(); ++i)
      require(static_cast<bool>(ordered[i]), "input \"{}\" is missing", loaded_->inputs[i].name);
  });
  std::vector<Tensor> outputs = (*this)(ordered, should_cancel);
  NamedTensors named;
  for (size_t i = 0; i < outputs.size(); ++i) named[loaded_->outputs[i].name] = std::move(outputs[i]);
  return named;
}

void Session::run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                       const ShouldCancel& should_cancel) {
  within_model(loaded_->name, [&] {
    require(outputs.size() == loaded_->outputs.size(), "the model has {} outputs, not {}", loaded_->outputs.size(),
            outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto overlaps = [&](const Tensor& other) {
        return std::max(other.bytes(), outputs[i].bytes()) <
               std::min(other.bytes() + other.byte_size(), outputs[i].bytes() + outputs[i].byte_size());
      };
      require(std::ranges::none_of(inputs, overlaps) && std::ranges::none_of(outputs.first(i), overlaps),
              "the buffer for output \"{}\" overlaps another", loaded_->outputs[i].name);
    }
  });
  const auto given_buffer = [&](size_t index, const Type& type) {
    const Tensor& buffer = outputs[index];
    const std::string& name = loaded_->outputs[index].name;
    require(buffer.dtype() == type.dtype && buffer.shape() == type.shape, "output \"{}\" is {}{}, but its buffer is {}",
            name, type.dtype, type.shape, buffer);
    require(buffer.count() == 0 ||
                (buffer.has_data() && reinterpret_cast<uintptr_t>(buffer.bytes()) % size_of(type.dtype) == 0),
            "the buffer for output \"{}\" is not aligned to its elements", name);
    return buffer.bytes();
  };
  stream_->run(inputs, given_buffer, should_cancel);
}

void Session::prepare(std::span<const Shape> input_shapes) {
  const Model::Loaded& model = *loaded_;
  const auto check = [&](const auto& work) {
    within_model(model.name, [&] { within("not fit for real time", work); });
  };
  check([&] {
    require(model.threads == 1, "it was loaded with {} threads, not 1", model.threads);
    require(!model.debug, "it was loaded with a debug callback");
    refuse_loops(model.program);
  });
  // Memory that earlier runs have sized might shrink at any time, so the rehearsal starts from none.
  auto stream = std::make_unique<Stream>(model);
  const std::vector<Tensor> inputs = within_model(model.name, [&] { return stream->zeros(input_shapes); });
  stream->copy_state(*stream_);
  // The first run plans, and sizes the arena.
  const std::vector<Tensor> outputs = stream->run_to_new(inputs);  // The check may read a condition among them.
  check([&] {
    stream->executor.require_real_time(std::vector<bool>(model.graph.inputs().size(), true));
    for (size_t i = 0; i < stream->states.size(); ++i)
      require(stream->current(i).shape == stream_->current(i).shape, "state \"{}\" changes its shape",
              model.graph.inputs()[inputs.size() + i].name);
  });
  // The second takes it at that size, and the other side of each state.
  const RealTimeRehearsal rehearsal;
  stream->run_to_new(inputs);
  stream->copy_state(*stream_);
  stream_ = std::move(stream);
}

std::vector<Timing> Session::profile(std::span<const Tensor> inputs) {
  std::vector<Timing> timings;
  stream_->run_to_new(inputs, nullptr, &timings);
  return timings;
}

void Session::reset() { stream_->reset(); }

Session Session::clone() const {
  Session copy(loaded_);
  copy.stream_->copy_state(*stream_);
  return copy;
}

}  // namespace ulna
