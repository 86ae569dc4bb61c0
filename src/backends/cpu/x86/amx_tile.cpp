// Products of bytes and of bfloat16 on Intel's matrix registers. Compiled without AMX, this is a model for tests.
#include "backends/cpu/x86/dots.h"

namespace ulna::cpu::ULNA_SET {

extern const Tile kByteTile;

namespace {

// A register holds 16 rows of the input by 16 steps, 16 steps by a vector of columns, or their sums.
constexpr int kSide = 16;
enum Register : uint8_t { kSums = 0, kInputs = 4, kWeights = 6 };
constexpr int row_bytes(int number) { return number >= kInputs && number < kWeights ? 4 * kSide : 4 * kLanes; }

#if defined(__AMX_INT8__) || defined(__AMXINT8__)

// As text, since g++ 12's intrinsics don't say that they touch memory.
struct Registers {
  // Another library may have set them up otherwise since the last call.
  Registers() {
    struct alignas(64) Layout {
      uint8_t palette[16] = {1};
      uint16_t bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {kSide, kSide, kSide, kSide, kSide, kSide, kSide, kSide};
    };
    static constexpr Layout kLayout;
    static_assert(row_bytes(kSums) == 64);
    asm volatile("ldtilecfg %0" : : "m"(kLayout));
  }
  ~Registers() { asm volatile("tilerelease"); }

  template <int kTo>
  ULNA_INLINE void load(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "n"(kTo) : "memory");
  }
  template <int kFrom>
  ULNA_INLINE void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "n"(kFrom) : "memory");
  }
  template <class Dot, int kTo, int kLeft, int kRight>
  ULNA_INLINE void add_product() {
    if constexpr (Dot::kOperands == Operands::bfloats)
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kTo), "n"(kLeft), "n"(kRight));
    else
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(kTo), "n"(kLeft), "n"(kRight));
  }
};

#else

struct Registers {
  template <int kTo>
  void load(const void* from, int64_t stride) {
    for (int row = 0; row < kSide; ++row)
      __builtin_memcpy(bytes[kTo][row], static_cast<const uint8_t*>(from) + row * stride, row_bytes(kTo));
  }
  template <int kFrom>
  void store(void* to, int64_t stride) {
    for (int row = 0; row < kSide; ++row)
      __builtin_memcpy(static_cast<uint8_t*>(to) + row * stride, bytes[kFrom][row], row_bytes(kFrom));
  }
  template <class Dot, int kTo, int kLeft, int kRight>
  [[gnu::noinline]] void add_product() {
    using Element = hn::TFromD<typename Dot::Sums>;
    const typename Dot::Sums d;
    const auto at = [&](int number, int row) { return reinterpret_cast<Element*>(bytes[number][row]); };
    for (int row = 0; row < kSide; ++row)
      for (int step = 0; step < kSide; ++step)
        hn::StoreU(wrapped(Dot::step(raw(hn::LoadU(d, at(kTo, row))), raw(hn::Set(d, at(kLeft, row)[step])),
                                     raw(hn::LoadU(d, at(kRight, step))))),
                   d, at(kTo, row));
  }

  alignas(64) uint8_t bytes[8][kSide][4 * kSide];
};

#endif

// So many steps of the input are laid side by side at a time, and so many columns keep their sums meanwhile.
constexpr int64_t kChunk = 288;
constexpr int64_t kChunkStride = 4 * kChunk + 64;
constexpr int64_t kColumns = 192;
constexpr int64_t kSumStride = kColumns + 16;

struct Block {
  const std::byte* inputs;
  const std::byte* weights;
  int64_t weight_stride, steps;
  // Where the sums start from: the bias, with a stride of 0, or the earlier chunks' sums.
  const int32_t* start;
  int64_t start_stride;
  int32_t* sums;
};

// Of operands in parts, it leaves out the products that are smaller than the last part.
template <class Dot, int kParts, int kDown, int kAcross>
void multiply_block(Registers& registers, const Block& block) {
  const auto for_each = [](const auto& visit) ULNA_LAMBDA {
    visit.template operator()<0, 0>();
    if constexpr (kAcross == 2) visit.template operator()<0, 1>();
    if constexpr (kDown == 2) visit.template operator()<1, 0>();
    if constexpr (kDown == 2 && kAcross == 2) visit.template operator()<1, 1>();
  };
  for_each([&]<int kY, int kX>() ULNA_LAMBDA {
    registers.load<kSums + 2 * kY + kX>(block.start + kY * kSide * block.start_stride + kX * kLanes,
                                        4 * block.start_stride);
  });
  for (int64_t step = 0; step < block.steps; step += kParts * kSide) {
    ULNA_UNROLL for (int right = 0; right < kParts; ++right) {
      ULNA_UNROLL for (int left = 0; left + right < kParts; ++left) {
        for_each([&]<int kY, int kX>() ULNA_LAMBDA {
          if (kX == 0)
            registers.load<kInputs + kY>(block.inputs + kY * kSide * kChunkStride + 4 * (step + left * kSide),
                                         kChunkStride);
          if (kY == 0 && left == 0)
            registers.load<kWeights + kX>(
                block.weights + (step + right * kSide) * block.weight_stride + 4 * kX * kLanes, block.weight_stride);
          registers.add_product<Dot, kSums + 2 * kY + kX, kInputs + kY, kWeights + kX>();
        });
      }
    }
  }
  for_each([&]<int kY, int kX>() ULNA_LAMBDA {
    registers.store<kSums + 2 * kY + kX>(block.sums + kY * kSide * kSumStride + kX * kLanes, 4 * kSumStride);
  });
}

// Hands the sums of rows [row, end) to the vector registers' finish.
template <class Dot, int kWidth, int kRows = 4>
void finish_block(const int32_t* sums, const TileArgs& args, int64_t row, int64_t end, int64_t column) {
  const typename Dot::Sums d;
  for (; row + kRows <= end; row += kRows, sums += kRows * kSumStride) {
    decltype(raw(hn::Zero(d))) tile[kRows][kWidth];
    ULNA_UNROLL for (int i = 0; i < kRows * kWidth; ++i) tile[i / kWidth][i % kWidth] =
        raw(hn::BitCast(d, load(Integers(), sums + i / kWidth * kSumStride + i % kWidth * kLanes)));
    finish_tile(tile, args, row, column);
  }
  if constexpr (kRows > 1) finish_block<Dot, kWidth, 1>(sums, args, row, end, column);
}

// Copies steps of one row from its taps, and fills the last register with zeros, which hide the weights past the end.
void gather_row(const TileArgs& args, int64_t row, int64_t first, int64_t count, int32_t* to) {
  const Integers d;
  for (int i = 0; i < kSide; i += kLanes) store(d, splat(0), to + (count - 1) / kSide * kSide + i);
  for (int64_t tap = first / args.steps, step = first % args.steps; count > 0; ++tap, step = 0) {
    const auto* from = reinterpret_cast<const int32_t*>(args.a + args.row_offsets[row] + args.tap_offsets[tap]) + step;
    const int64_t length = smaller(count, args.steps - step);
    for_vectors(length,
                [&](int64_t i, auto extent) ULNA_LAMBDA { store(d, load(d, from + i, extent), to + i, extent); });
    to += length;
    count -= length;
  }
}

template <class Dot, int kParts>
void multiply_matrices(const TileArgs& args) {
  constexpr int64_t kPanelWidth = Dot::kPanelVectors * kLanes;
  constexpr void (*kBlocks[2][2])(Registers&, const Block&) = {
      {multiply_block<Dot, kParts, 1, 1>, multiply_block<Dot, kParts, 1, 2>},
      {multiply_block<Dot, kParts, 2, 1>, multiply_block<Dot, kParts, 2, 2>}};
  alignas(64) static constexpr int32_t kZeros[2 * kLanes] = {};
  // Rows past the last hold anything, and their sums go nowhere.
  alignas(64) std::byte inputs[2 * kSide * kChunkStride];
  alignas(64) int32_t sums[2 * kSide * kSumStride];
  Registers registers;
  const int64_t depth = args.taps * args.steps;
  const int64_t columns = (args.columns + kLanes - 1) / kLanes * kLanes;
  for (int64_t row = 0; row < args.rows; row += 2 * kSide) {
    const int64_t height = smaller<int64_t>(2 * kSide, args.rows - row);
    for (int64_t left = 0; left < columns; left += kColumns) {
      for (int64_t first = 0; first < depth; first += kChunk) {
        const int64_t steps = smaller(kChunk, depth - first);
        for (int64_t i = 0; i < height && (left == 0 || depth > kChunk); ++i)
          gather_row(args, row + i, first, steps, reinterpret_cast<int32_t*>(inputs + i * kChunkStride));
        for (int64_t column = left; column < smaller(left + kColumns, columns); column += 2 * kLanes) {
          const int64_t panel = smaller(column / kPanelWidth, args.panels - 1) * kPanelWidth;
          const int64_t width = panel == (args.panels - 1) * kPanelWidth ? columns - panel : kPanelWidth;
          const int32_t* bias = args.bias ? static_cast<const int32_t*>(args.bias) + column : kZeros;
          int32_t* kept = sums + (depth > kChunk ? column - left : 0);
          const bool is_wide = columns - column > kLanes;
          kBlocks[height > kSide][is_wide](
              registers, {inputs, args.weights + 4 * (panel * depth + first * width + column - panel), 4 * width, steps,
                          first == 0 ? bias : kept, first == 0 ? 0 : kSumStride, kept});
          if (first + steps == depth)
            (is_wide ? finish_block<Dot, 2> : finish_block<Dot, 1>)(kept, args, row, row + height, column);
        }
      }
    }
  }
}

void multiply_bytes(const TileArgs& args) {
  (args.rows < 4 || args.columns < kLanes ? kByteTile.multiply : multiply_matrices<ByteDot, 1>)(args);
}

constexpr Tile matrix_tile(Operands operands, void (*function)(const TileArgs&)) {
  return {operands, kLanes, PlainDot::kPanelVectors, PlainDot::kWidestPanelVectors, 2 * kSide, function};
}

}  // namespace

extern const Tile kMatrixTile = matrix_tile(Operands::unsigned_bytes, multiply_bytes);
extern const Tile kMatrixTilesOfParts[3] = {matrix_tile(Operands::bfloats, multiply_matrices<BfloatDot, 1>),
                                            matrix_tile(Operands::bfloats, multiply_matrices<BfloatDot, 2>),
                                            matrix_tile(Operands::bfloats, multiply_matrices<BfloatDot, 3>)};

}  // namespace ulna::cpu::ULNA_SET
