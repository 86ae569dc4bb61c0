// The register tile on Arm. Its multiplies name a lane of their input, so one load brings four steps of a row, and
// each row keeps a register. A `Dot` gives what differs by type and instruction set:
//
//   using Sums = Floats or Integers;
//   static constexpr Operands kOperands;
//   static constexpr int kVectors;          in a panel
//   static constexpr int kStepsTogether;
//   static constexpr int rows(int vectors);
//   static void add(Raw (&sums)[rows][vectors], const std::byte* (&rows)[rows], const TileArgs&, const Raw* weights);
//
// The multiplies are volatile text, since g++ 12 reorders intrinsics until the 32 registers no longer suffice.
#pragma once

#include "backends/cpu/vector/tile.h"

namespace ulna::cpu::ULNA_SET::arm {

template <int kValue>
struct Constant {
  static constexpr int value = kValue;
};

// The first steps of a vector. The other lanes are zero.
template <class Raw, int kSteps>
ULNA_INLINE Raw load_steps(const void* from) {
  Raw steps;
  const auto& bytes = *static_cast<const std::byte(*)[4 * kSteps]>(from);
  if constexpr (kSteps == 4)
    __builtin_memcpy(&steps, from, sizeof steps);
  else if constexpr (kSteps == 2)
    asm("ldr %d0, %1" : "=w"(steps) : "Q"(bytes));
  else
    asm("ldr %s0, %1" : "=w"(steps) : "Q"(bytes));
  return steps;
}

// Calls body(offset, Constant<steps>) along the whole sum: four steps at a time, and each tap's rest by kFewest.
template <int kFewest, class Body>
ULNA_INLINE void for_steps(const TileArgs& args, const Body& body) {
  const int64_t* tap = args.tap_offsets;
  const int64_t* last_tap = tap + args.taps;
  const int64_t whole_bytes = args.steps / 4 * 16;
  const int64_t all_bytes = args.steps * 4;
  do {
    int64_t offset = *tap;
    const int64_t end = offset + all_bytes;
    for (const int64_t stop = offset + whole_bytes; offset != stop; offset += 16, keep_opaque(offset))
      body(offset, Constant<4>());
    for (; offset != end; offset += 4 * kFewest, keep_opaque(offset)) body(offset, Constant<kFewest>());
  } while (++tap != last_tap);
}

// The Dot for a `Step`, whose multiply<lane, vectors>(sums, first vector, inputs, weights) takes one or two vectors.
template <class Step>
struct ByLane : Step {
  static constexpr int kVectors = 4;
  static constexpr int kStepsTogether = 1;
  // Two registers are left for the weights.
  static constexpr int rows(int vectors) { return vectors > 2 ? 6 : kMostRows; }

  template <int kSteps, int kLane = 0, class Raw, int kRows, int kWidth>
  ULNA_INLINE static void add_lanes(Raw (&sums)[kRows][kWidth], const Raw (&inputs)[kRows], const Raw* weights) {
    ULNA_UNROLL for (int v = 0; v + 1 < kWidth; v += 2) Step::template multiply<kLane, 2>(sums, v, inputs, weights + v);
    if constexpr (kWidth % 2 == 1) Step::template multiply<kLane, 1>(sums, kWidth - 1, inputs, weights + kWidth - 1);
    if constexpr (kLane + 1 < kSteps) add_lanes<kSteps, kLane + 1>(sums, inputs, weights + kWidth);
  }

  template <class Raw, int kRows, int kWidth>
  ULNA_INLINE static void add(Raw (&sums)[kRows][kWidth], const std::byte* (&rows)[kRows], const TileArgs& args,
                              const Raw* weights) {
    for_steps<1>(args, [&](int64_t offset, auto steps) ULNA_LAMBDA {
      Raw inputs[kRows];
      ULNA_UNROLL for (int r = 0; r < kRows; ++r) inputs[r] = load_steps<Raw, steps.value>(rows[r] + offset);
      add_lanes<steps.value>(sums, inputs, weights);
      weights += steps.value * kWidth;
      keep_opaque(weights);
    });
  }
};

// The Step for an instruction that does a whole step: Instruction::step<lane>(sum, input, weights).
template <class Instruction>
struct WholeStep : Instruction {
  template <int kLane, int kCount, class Raw, int kRows, int kWidth>
  ULNA_INLINE static void multiply(Raw (&sums)[kRows][kWidth], int first, const Raw (&inputs)[kRows], const Raw* from) {
    Raw weights[kCount];
    ULNA_UNROLL for (int v = 0; v < kCount; ++v) weights[v] = load_steps<Raw, 4>(from + v);
    if constexpr (kCount == 2) asm volatile("" : "+w"(weights[0]), "+w"(weights[1]));
    ULNA_UNROLL for (int v = 0; v < kCount; ++v) {
      ULNA_UNROLL for (int r = 0; r < kRows; ++r)
          Instruction::template by_lane<kLane>(sums[r][first + v], inputs[r], weights[v]);
    }
  }
};

template <int kRows, int kWidth>
[[gnu::noinline]] void finish_apart(const RawIntegers (&stored)[kRows][kWidth], const TileArgs& args, int64_t row,
                                    int64_t column) {
  RawIntegers sums[kRows][kWidth];
  ULNA_UNROLL for (int i = 0; i < kRows * kWidth; ++i) sums[i / kWidth][i % kWidth] = stored[i / kWidth][i % kWidth];
  finish_tile(sums, args, row, column);
}

template <int kRows, int kWidth>
ULNA_INLINE void finish(RawFloats (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
  finish_tile(sums, args, row, column);
}

// The rarer endings stand in a function of their own. Beside the multiplies, they make g++ 12 spill the sums.
template <int kRows, int kWidth>
ULNA_INLINE void finish(RawIntegers (&sums)[kRows][kWidth], const TileArgs& args, int64_t row, int64_t column) {
  if (args.rescaling && args.zero_term_count == 0) [[likely]]
    return rescale_tile(sums, args, row, column);
  RawIntegers stored[kRows][kWidth];
  ULNA_UNROLL for (int i = 0; i < kRows * kWidth; ++i) stored[i / kWidth][i % kWidth] = sums[i / kWidth][i % kWidth];
  finish_apart(stored, args, row, column);
}

// All rows from `row` on, by one panel. What full tiles leave goes to smaller ones.
template <class Dot, int kWidth, int kRows = Dot::rows(kWidth)>
[[gnu::noinline]] void multiply_rows(const TileArgs& args, int64_t row, int64_t column) {
  using Element = hn::TFromD<typename Dot::Sums>;
  const typename Dot::Sums d;
  using Raw = decltype(raw(hn::Zero(d)));
  const auto* weights = reinterpret_cast<const Raw*>(args.weights + column * args.taps * args.steps * 4);
  static constexpr Element kNoBias[kWidth * kLanes] = {};
  const Element* bias = args.bias ? static_cast<const Element*>(args.bias) + column : kNoBias;

  for (; row + kRows <= args.rows; row += kRows) {
    Raw sums[kRows][kWidth];
    const std::byte* rows[kRows];
    ULNA_UNROLL for (int r = 0; r < kRows; ++r) {
      rows[r] = args.a + args.row_offsets[row + r];
      // Loading the bias again for each row takes half the instructions of copying it.
      if constexpr (Dot::kStepsTogether == 1) keep_opaque(bias);
      ULNA_UNROLL for (int v = 0; v < kWidth; ++v) sums[r][v] = load_steps<Raw, 4>(bias + v * kLanes);
    }
    Dot::add(sums, rows, args, weights);
    finish(sums, args, row, column);
  }
  constexpr int kFewer = kRows > 4 ? 4 : kRows / 2;
  if constexpr (kRows > 1)
    if (row < args.rows) multiply_rows<Dot, kWidth, kFewer>(args, row, column);
}

template <class Dot, int kWidth = Dot::kVectors>
ULNA_INLINE void multiply_one_panel(const TileArgs& args, int64_t column) {
  if constexpr (kWidth > 1)
    if (args.columns - column <= (kWidth - 1) * kLanes) return multiply_one_panel<Dot, kWidth - 1>(args, column);
  multiply_rows<Dot, kWidth>(args, 0, column);
}

template <class Dot>
constexpr Tile tile_of() {
  const auto multiply = [](const TileArgs& args) {
    for (int64_t panel = 0; panel < args.panels; ++panel) multiply_one_panel<Dot>(args, panel * Dot::kVectors * kLanes);
  };
  Tile tile = {Dot::kOperands, kLanes, Dot::kVectors, Dot::kVectors, Dot::rows(Dot::kVectors), multiply};
  tile.steps_together = Dot::kStepsTogether;
  return tile;
}

}  // namespace ulna::cpu::ULNA_SET::arm
