// The instruction sets, and the choice among them at run time.
#pragma once

#include <span>
#include <string_view>

#include "backends/cpu/vector/routines.h"
#include "ulna/backend/backend.h"

namespace ulna::cpu {

// A way to run float32 products on another tile.
struct Recoding {
  std::string_view name;
  // It is at least as accurate as this asks.
  Precision precision;
  const Recoder& recoder;
  const Tile& tile;
  // In multiply-adds of the float tile: for one of those, and to recode a vector.
  double product_cost, recode_cost;
  // Networks of narrower layers amplify its errors beyond what `fast` allows.
  int64_t fewest_weights = 0;
};

struct Isa {
  std::string_view name;
  bool (*is_usable)();
  const TileRoutines& tiles;
  const WindowRoutines& windows;
  const ConvertRoutines& conversions;
  const ElementRoutines& elements;
  const RowRoutines& rows;
  const ColumnRoutines& columns;
  const WinogradRoutines& winograd;
  const RecodeRoutines& recoders;
  const SmallWeightRoutines (&small_weights)[2];  // Of four bits, and of eight.
  std::span<const Recoding> recodings = {};
  // These are null where there are no dot products.
  const Tile* byte_tile = nullptr;
  const Tile* word_tile = nullptr;
  void (*depthwise_dots)(const DotRow&) = nullptr;
  // A tile for the same bytes that is faster on long sums, or null.
  const Tile* matrix_tile = nullptr;

  // Of the second level, as the CPUs with such vectors have it at least.
  int64_t cache_bytes() const { return columns.lanes == 16 ? 1 << 20 : 512 << 10; }
  // It emulates another set's instructions so that tests can run anywhere, and is used only when named.
  bool is_model() const { return name.ends_with("_model"); }
};

// From the slowest up.
std::span<const Isa> instruction_sets();

// The set itself, or a lesser one whose vectors so few floats fill.
const Isa& narrowed(const Isa& isa, int64_t floats);

// The best that this CPU has, up to `cap` if that is not empty. Null if it has none.
const Isa* choose_isa(std::string_view cap);

}  // namespace ulna::cpu
