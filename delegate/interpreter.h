// The C structs through which a TFLite interpreter and a delegate talk. No package ships TFLite's headers, so those
// that are needed are declared here. TFLite only ever appends to them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>

namespace ulna::delegate::tfl {

enum class Status : int { ok, error };

// A count, and right after it the elements.
template <class T>
struct Array {
  int count;

  const T* begin() const { return reinterpret_cast<const T*>(this + 1); }
  const T* end() const { return begin() + count; }
};
using Ints = Array<int>;
using OwnedInts = std::unique_ptr<Ints, decltype(&std::free)>;

// From malloc, since the interpreter frees those that it is given.
template <class Range>
OwnedInts make_ints(const Range& numbers) {
  const auto count = static_cast<int>(numbers.end() - numbers.begin());
  OwnedInts ints(static_cast<Ints*>(std::malloc(sizeof(int) * (1 + count))), std::free);
  if (ints == nullptr) throw std::bad_alloc();
  ints->count = count;
  std::copy(numbers.begin(), numbers.end(), const_cast<int*>(ints->begin()));
  return ints;
}

enum class Allocation : int { none, constant, arena, persistent_arena, dynamic, made_in_prepare };
enum class QuantizationKind : int { none, affine, blocks, multi_axis, shaped_blocks };

struct AffineQuantization {
  Array<float>* scales;
  Ints* zeros;
  int axis;
};

// `scales` and `zeros` are indices of tensors.
struct BlockQuantization {
  int scales;
  int zeros;
  int block;
  int axis;
  Ints* block_shape;  // Only there for QuantizationKind::shaped_blocks.
};

struct SparseLevel {
  int is_compressed;
  int size;
  Ints* segments;
  Ints* indices;
};

struct Sparsity {
  Ints* order;
  Ints* blocked_axes;
  SparseLevel* levels;
  int level_count;
};

struct Delegate;

struct Tensor {
  int type;
  std::byte* data;
  Ints* dims;
  float only_scale;
  int only_zero;
  Allocation allocation;
  size_t byte_size;
  const void* mapping;
  const char* name;
  Delegate* delegate;
  int buffer_handle;
  bool is_stale;
  bool is_variable;
  QuantizationKind quantization_kind;
  const void* quantization;
  Sparsity* sparsity;
  const Ints* open_dims;  // Null or empty, unless one is -1.
};
static_assert(sizeof(Tensor) == 112);

struct Node {
  Ints* inputs;
  Ints* outputs;
  Ints* intermediates;
  Ints* temporaries;
  void* user_data;
  const void* parameters;  // A struct that depends on the operator; a Partition for a delegate's node.
  const std::byte* custom_options;
  int custom_options_size;
  Delegate* delegate;
};

// Nodes that become one node of a delegate.
struct Partition {
  Delegate* delegate;
  Ints* nodes;
  Ints* inputs;
  Ints* outputs;
};

struct Context;

struct Registration {
  void* (*init)(Context*, const char*, size_t) = nullptr;
  void (*free)(Context*, void* user_data) = nullptr;
  Status (*prepare)(Context*, Node*) = nullptr;
  Status (*invoke)(Context*, Node*) = nullptr;
  const char* (*profiling_string)(const Context*, const Node*) = nullptr;
  int code = 0;
  const char* custom_name = nullptr;
  int version = 1;
  void* later_fields[8] = {};  // Three so far. Null leaves each unused.
};

// One subgraph of an interpreter.
struct Context {
  size_t tensor_count;
  Status (*get_plan)(Context*, Ints** nodes);
  Tensor* tensors;
  void* subgraph;
  Status (*resize)(Context*, Tensor*, Ints* owned_dims);
  void (*report_error)(Context*, const char* pattern, ...);
  void* add_tensors;
  Status (*get_node)(Context*, int index, Node**, Registration**);
  Status (*replace_nodes)(Context*, Registration, const Ints* nodes, Delegate*);
  int recommended_threads;
  void* unused[9];
  Status (*preview_partitions)(Context*, const Ints* nodes, Partition** partitions, int* count);
};

inline constexpr int64_t kAllowsDynamicTensors = 1;

struct Delegate {
  void* data = nullptr;
  Status (*prepare)(Context*, Delegate*) = nullptr;
  void* buffer_handle_functions[3] = {};
  int64_t flags = 0;
  void* later_fields[4] = {};  // One so far.
};

}  // namespace ulna::delegate::tfl
