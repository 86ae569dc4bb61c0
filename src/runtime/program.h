// A graph made ready to run: what is fixed at load, and shared by all sessions.
#pragma once

#include <memory>
#include <vector>

#include "runtime/assign.h"
#include "ulna/reports.h"

namespace ulna {

struct Program;

struct CompiledStep : Step {
  const std::string* backend;
  // Of the constants that its nodes read.
  int64_t weight_bytes = 0;

  bool is_view() const { return !kernel.prepare; }
};

// Nodes whose shapes can all be worked out before the first of them runs. A shape or a condition that depends on data
// starts a new stage.
struct Stage {
  // A value from the caller or an earlier stage that a plan depends on: on its shape, or on its elements too.
  struct Dependency {
    const Value* value;
    bool on_elements;
  };

  // An entry of a short list: a dimension of a value or, where that is null, just the number.
  struct Entry {
    const Value* value;
    int64_t axis_or_number;
  };
  struct OpenNode {
    const Node* node;
    // If its result is known to hold just these, the planner writes them down, and needs none of the node's inputs.
    std::vector<Entry> entries = {};
    // The ids of the values that the planner reads for it.
    std::vector<int> reads = {};
    // Whether its results stay as the last plan left them, so that the same reads need no visit.
    bool keeps_results = false;
    // Its result, if it keeps one that the planner computes.
    const Value* planned = nullptr;
  };

  // The nodes that the planner visits, sorted: those whose shapes are not fixed, and those that it computes.
  std::vector<OpenNode> open_nodes;
  std::vector<Dependency> dependencies;
  std::vector<CompiledStep> steps;

  // Or else it is one If or Loop, with a program for each subgraph.
  const Node* control = nullptr;
  std::vector<Program> subprograms;
};

struct Program {
  struct ValueFacts {
    // The planner computes it, from shapes and constants alone.
    bool is_planned = false;
    // A later stage or the caller reads it, so it can't lie in the stage's arena.
    bool outlives_stage = false;
    int stage = -1;
  };

  const Graph* graph = nullptr;
  std::vector<Stage> stages;
  std::vector<ValueFacts> facts;  // By value id.
};

// Assigns, fuses and packs. The graph must outlive the program, and keeps only the constants that are read in a run,
// each in memory of its own. With `fuse` off, each node is a step.
Program compile(Graph& graph, const BackendChoice& choice, bool fuse, std::vector<Placement>& placement);

}  // namespace ulna
