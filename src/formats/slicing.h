// TensorFlow's ways to slice and pad, which TFLite and Arm NN both took over. Lists are int64, and x keeps its
// encoding.
#pragma once

#include "formats/common.h"

namespace ulna {

// A size of -1 reaches the end.
Value* slice_by_size(Graph& graph, Value* x, Value* starts, Value* sizes);

// Each has a bit for each entry of the lists.
struct SliceMasks {
  uint32_t begin = 0, end = 0, ellipsis = 0, new_axis = 0, shrink = 0;
  bool ends_are_lengths = false;
};
// The lists are the starts, the ends and the steps.
Value* strided_slice(Graph& graph, Value* x, const std::array<Value*, 3>& lists, const SliceMasks& masks);

Value* reverse_axes(Graph& graph, Value* x, Value* axes);

// From a pair for each axis to Pad's form.
Value* pad_list(Graph& graph, Value* pairs);
// The pads and the crops are a pair for each spatial axis.
Value* space_to_batch(Graph& graph, Value* x, Value* blocks, Value* pads);
Value* batch_to_space(Graph& graph, Value* x, Value* blocks, Value* crops);

}  // namespace ulna
