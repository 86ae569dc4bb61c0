// One stage, worked out for one set of shapes: each tensor's shape and place, and each kernel's arguments.
#pragma once

#include <vector>

#include "runtime/program.h"

namespace ulna {

struct Plan {
  struct Action {
    const CompiledStep* step;
    Launch launch;                          // Empty for a view.
    size_t first_input, first_output, end;  // In `tensors`.
    size_t scratch_offset;
  };
  // A tensor that lies in the arena.
  struct Placed {
    size_t tensor, offset;
  };
  // A tensor whose memory is a value's that lives outside the stage, and may move between runs.
  struct Linked {
    size_t tensor;
    const Value* value;
  };
  // A value that outlives the stage: one that a step writes, a view of another such, or one that the planner computed.
  struct Result {
    const Value* value;
    Tensor tensor;
    const Value* view_of;
  };

  // The shapes and elements that the stage depends on.
  std::vector<int64_t> key;
  std::vector<Action> actions;
  std::vector<Tensor> tensors;
  std::vector<Placed> placed;
  std::vector<Linked> linked;
  std::vector<Result> results;
  // What the planner computed, for the debug callback.
  std::vector<std::pair<const Value*, Tensor>> computed;
  size_t worker_scratch_offset = 0, worker_scratch_stride = 0;
  size_t arena_size = 0;
  // The arena that the placed tensors point into.
  const std::byte* arena = nullptr;
};

// What a stage's last plan was made from. The next visits only the nodes that a change reaches.
struct PlanHistory {
  // False before the first plan, and after one that failed.
  bool is_valid = false;
  // Each dependency's part of the key.
  std::vector<std::vector<int64_t>> keys;
  // The open nodes that the last plan visited.
  std::vector<const Stage::OpenNode*> visited;
};

// `values` holds, by id, the tensors of the constants, the inputs and the earlier stages' results. The entries of the
// stage's own values are overwritten, and must be left alone unless the values outlive the stage.
Plan make_plan(const Program& program, const Stage& stage, std::vector<Tensor>& values, PlanHistory& history,
               int threads);

// Writes what the stage's plan depends on.
void make_key(const Stage& stage, const std::vector<Tensor>& values, std::vector<int64_t>& key);

}  // namespace ulna
