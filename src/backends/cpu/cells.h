// One time step of a recurrent layer: its product with the hidden state, and what the cell makes of that.
#pragma once

#include <functional>
#include <optional>

#include "backends/cpu/padded.h"
#include "backends/cpu/panels.h"

namespace ulna::cpu {

// Rows [first, first + count) of constant weights, with those of a bias that may be null.
class Matrix {
 public:
  Matrix(const Isa& isa, const Value& weights, const Value* bias, int64_t first, int64_t count);

  int64_t inputs() const { return panels_.steps(); }
  int64_t outputs() const { return panels_.columns(); }
  // Going through the weights backwards on every other step starts it on those that are still in the cache.
  void multiply(const float* in, int64_t rows, float* out, bool goes_backwards = false) const;

 private:
  Panels panels_;
  std::shared_ptr<std::byte> weights_;
  Padded<float> bias_;
};

struct Cell {
  // Of an Lstm, Gru or Rnn whose weights are constants. Nothing if an activation has no routine.
  static std::optional<Cell> of(const Isa& isa, const Node& node);

  Matrix recurrent;
  int64_t units;
  float bound;
  // `spare` has room for 4 * units.
  std::function<void(const CellArgs&, float* spare)> finish;
};

}  // namespace ulna::cpu
