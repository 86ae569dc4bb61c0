// Builds small random graphs, and checks the fast kernels against the reference on them.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "graph/emit.h"
#include "ulna/backend/backend.h"

namespace ulna {

class Trial {
 public:
  explicit Trial(int seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(random_() % (high - low + 1)); }
  bool chance(int percent = 50) { return between(0, 99) < percent; }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  Shape shape(int64_t rank, int64_t largest);
  // Per tensor, spanning about ±range.
  Encoding quantized(DType dtype, float range = 1);
  Encoding bytes(float range = 1) { return quantized(one_of({DType::i8, DType::u8}), range); }

  // Floats lie in [-1, 1]; integers fill their type.
  Tensor tensor(const Type& type);
  Value* input(const Tensor& tensor);
  Value* input(const Type& type) { return input(tensor(type)); }
  Value* constant(const Type& type) { return graph.constant(tensor(type)); }
  // Up to three elementwise nodes of the kinds that follow a layer.
  Value* epilogue(Value* x);

  Graph graph;
  std::vector<Tensor> inputs;

 private:
  std::mt19937_64 random_;
};

struct Expected {
  // The name of a kernel that must run starts or ends with this.
  std::string kernel = {};
  // For floats, as a share of the largest output. For integers, in steps.
  double float_error = 1e-5;
  int steps = 0;
  // That kernel must stand for every node.
  bool is_alone = false;
  // It leaves some shapes to the reference, which allocates as it runs.
  bool may_fall_back = false;
  Precision precision = Precision::f32;
};

void expect_close(const Tensor& got, const Tensor& want, const Expected& expected);
// A line for each node.
std::string describe(const Graph& graph);

// On each instruction set that this CPU has, with one thread and with three.
void expect_like_reference(int trials, const Expected& expected, const std::function<Value*(Trial&)>& build);

}  // namespace ulna
