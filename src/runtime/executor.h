// Runs a program. An Executor holds one session's memory and plans for it.
#pragma once

#include <chrono>
#include <functional>
#include <list>
#include <vector>

#include "runtime/plan.h"

namespace ulna {

// Memory that grows at once, and shrinks after it has long been far too large.
class Buffer {
 public:
  // What it held may be lost.
  std::byte* reserve(size_t size);
  // Keeps its first `kept` bytes.
  std::byte* extend(size_t kept, size_t size);

 private:
  std::shared_ptr<std::byte> memory_;
  size_t capacity_ = 0;
  int oversized_count_ = 0;
};

// Not an Error, so that no node takes the blame on its way out.
struct Cancellation {};

struct RunOptions {
  // Throws Cancellation if the caller wants that.
  void poll() const {
    if (should_cancel && (*should_cancel)()) throw Cancellation();
  }

  int threads = 1;
  const std::function<void(const Observation&)>* debug = nullptr;
  std::vector<Timing>* timings = nullptr;
  std::chrono::steady_clock::time_point start = {};
  const std::function<bool()>* should_cancel = nullptr;
};

class Executor {
 public:
  // Gives the memory for an output of a type, or null to leave that to the executor.
  using OutputMemory = std::function<std::byte*(size_t output, const Type& type)>;

  explicit Executor(const Program& program);

  // The inputs must fit the graph's, and stay alive until the outputs have been read.
  void set_input(size_t index, const Shape& shape, const std::byte* data);
  void run(const RunOptions& options, const OutputMemory& memory = nullptr);
  // Valid until the next run. It may lie elsewhere than `memory` said: in an input, a constant or another output.
  const Tensor& output(size_t index) const { return values_[program_.graph->outputs()[index].value->id]; }
  // The next run takes what it needs anew.
  void release_memory();
  // After a run: throws, naming the node, unless all later ones on the same shapes can do without allocating.
  // Given the inputs whose elements may vary between those runs, it returns the outputs that may.
  std::vector<bool> require_real_time(const std::vector<bool>& input_varies) const;

 private:
  struct Stack {
    Buffer buffer;
    size_t size = 0;
  };
  struct StageState {
    PlanHistory history;
    std::list<Plan> plans;  // The latest first.
    std::vector<Executor> subprograms;
    // Of a Loop: two for each carried value, and each stacked output.
    std::vector<Buffer> carried;
    std::vector<Stack> stacks;
  };

  Plan& plan_for(const Stage& stage, StageState& state, int threads);
  void bind(Plan& plan, const OutputMemory& memory);
  void perform(const Plan& plan, const RunOptions& options);
  size_t branch_of(const Node& node) const;
  void run_if(const Stage& stage, StageState& state, const RunOptions& options);
  void run_loop(const Stage& stage, StageState& state, const RunOptions& options);
  void pass(const Tensor& argument, Executor& callee, size_t parameter) const;
  void set_value(const Value* value, const Shape& shape, const std::byte* data);

  const Program& program_;
  std::vector<Tensor> values_;   // By value id.
  std::vector<Buffer> buffers_;  // By value id, for those that outlive their stage.
  std::vector<StageState> stages_;
  Buffer arena_;
  size_t last_arena_size_ = 0;
  std::vector<int64_t> key_;
};

// Throws, naming the first. Unlike require_real_time it needs no run, which a loop might never end.
void refuse_loops(const Program& program);

}  // namespace ulna
