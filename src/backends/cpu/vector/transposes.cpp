// Transposes, as squares of 16 bytes by as many rows. A wider vector holds several squares, one below the other.
#include "backends/cpu/vector/transposes.h"

namespace ulna::cpu::ULNA_SET {
namespace {

template <class T>
constexpr int kSide = 16 / sizeof(T);
template <class T>
using Square = hn::Full128<T>;

// Each 16 bytes come from their own place.
template <class D, class T = hn::TFromD<D>>
ULNA_INLINE hn::Vec<D> load_pieces(D d, const T* from, int64_t stride) {
  constexpr int kPieces = hn::MaxLanes(D()) / kSide<T>;
  if constexpr (kPieces == 1) {
    return load(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_pieces(half, from + kPieces / 2 * stride, stride), load_pieces(half, from, stride));
  }
}

// Each perfect shuffle moves one bit of an element's row number into its column number.
template <class D, int kCount>
ULNA_INLINE void transpose_squares(D d, hn::Vec<D> (&rows)[kCount]) {
  ULNA_UNROLL for (int done = 1; done < kCount; done *= 2) {
    hn::Vec<D> mixed[kCount];
    ULNA_UNROLL for (int r = 0; r < kCount / 2; ++r) {
      mixed[2 * r] = hn::InterleaveLower(d, rows[r], rows[r + kCount / 2]);
      mixed[2 * r + 1] = hn::InterleaveUpper(d, rows[r], rows[r + kCount / 2]);
    }
    ULNA_UNROLL for (int r = 0; r < kCount; ++r) rows[r] = mixed[r];
  }
}

template <class T>
struct Matrix {
  // As many rows as D has lanes, by the side of a square. Only the first `kept` columns are stored.
  template <class D>
  ULNA_INLINE void move_block(D d, int64_t row, int64_t column, int64_t kept = kSide<T>) const {
    hn::Vec<D> lines[kSide<T>];
    const T* source = from + row * from_stride + column;
    ULNA_UNROLL for (auto& line : lines) {
      line = load_pieces(d, source, kSide<T> * from_stride);
      keep_opaque(source += from_stride);
    }
    transpose_squares(d, lines);
    T* target = to + column * to_stride + row;
    ULNA_UNROLL for (int i = 0; i < kSide<T>; ++i) {
      if (i < kept) store(d, lines[i], target);
      keep_opaque(target += to_stride);
    }
  }

  void move_singly(int64_t first_row, int64_t first_column) const {
    for (int64_t row = first_row; row < rows; ++row)
      for (int64_t column = first_column; column < columns; ++column)
        __builtin_memcpy(to + column * to_stride + row, from + row * from_stride + column, sizeof(T));
  }

  const T* from;
  int64_t from_stride;
  T* to;
  int64_t to_stride, rows, columns;
};

// The last block of each axis overlaps the one before.
template <class D, class T = hn::TFromD<D>>
void move_blocks(const Matrix<T> m) {
  constexpr int64_t kRows = hn::MaxLanes(D());
  if constexpr (kRows > kSide<T>)
    if (m.rows < kRows) return move_blocks<hn::Half<D>>(m);
  // A band fills whole cache lines of the result: several, if its own rows are close enough to stay in the cache.
  constexpr int64_t kLine = 64 / sizeof(T);
  const int64_t height = m.from_stride <= 6 * kLine ? 128 : m.from_stride <= 12 * kLine ? 64 : kLine;
  for (int64_t band = 0; band < m.rows; band += height) {
    for (int64_t next_column = 0; next_column < m.columns; next_column += kSide<T>) {
      const int64_t column = smaller(next_column, m.columns - kSide<T>);
      for (int64_t next_row = band; next_row < smaller(band + height, m.rows); next_row += kRows)
        m.move_block(D(), smaller(next_row, m.rows - kRows), column);
    }
  }
}

// Dense rows that are shorter than a square's side. Loads run on into the next rows.
template <class T>
void move_narrow(const Matrix<T> m) {
  constexpr int64_t kRows = HWY_LANES(T);
  int64_t row = 0;
  for (; (m.rows - row - kRows + 1) * m.columns >= kSide<T>; row += kRows)
    m.move_block(hn::ScalableTag<T>(), row, 0, m.columns);
  m.move_singly(row, 0);
}

// The same for the result's rows. What a store spills is overwritten by the next.
template <class T>
void move_flat(const Matrix<T> m) {
  const Square<T> d;
  int64_t column = 0;
  for (; (m.columns - column - kSide<T> + 1) * m.rows >= kSide<T>; column += kSide<T>) {
    hn::Vec<Square<T>> lines[kSide<T>];
    ULNA_UNROLL for (int r = 0; r < kSide<T>; ++r) lines[r] =
        load(d, m.from + smaller<int64_t>(r, m.rows - 1) * m.from_stride + column);
    transpose_squares(d, lines);
    ULNA_UNROLL for (int i = 0; i < kSide<T>; ++i) store(d, lines[i], m.to + (column + i) * m.rows);
  }
  m.move_singly(0, column);
}

// Two or three planes to pixels, or pixels to planes.
template <int kPlanes, bool kToPixels, class T>
void interleave(const T* from, T* to, int64_t plane_stride, int64_t count) {
  constexpr int64_t kWidth = HWY_LANES(T);
  const hn::ScalableTag<T> d;
  hn::Vec<decltype(d)> v[kPlanes];
  for (int64_t next = 0; next < count; next += kWidth) {
    const int64_t i = smaller(next, count - kWidth);
    if constexpr (kToPixels) {
      ULNA_UNROLL for (int plane = 0; plane < kPlanes; ++plane) v[plane] = load(d, from + plane * plane_stride + i);
      if constexpr (kPlanes == 2)
        hn::StoreInterleaved2(v[0], v[1], d, to + 2 * i);
      else
        hn::StoreInterleaved3(v[0], v[1], v[2], d, to + 3 * i);
    } else {
      if constexpr (kPlanes == 2)
        hn::LoadInterleaved2(d, from + 2 * i, v[0], v[1]);
      else
        hn::LoadInterleaved3(d, from + 3 * i, v[0], v[1], v[2]);
      ULNA_UNROLL for (int plane = 0; plane < kPlanes; ++plane) store(d, v[plane], to + plane * plane_stride + i);
    }
  }
}

}  // namespace

template <class T>
void transpose(const void* source, int64_t from_stride, void* target, int64_t to_stride, int64_t rows,
               int64_t columns) {
  constexpr int64_t kWidth = HWY_LANES(T);
  const Matrix<T> m = {static_cast<const T*>(source), from_stride, static_cast<T*>(target), to_stride, rows, columns};
  if (rows >= kSide<T> && columns >= kSide<T>) return move_blocks<hn::ScalableTag<T>>(m);
  if (rows < kSide<T> && to_stride == rows) {
    if (columns < kWidth || rows < 2 || rows > 3) return move_flat(m);
    return (rows == 2 ? interleave<2, true, T> : interleave<3, true, T>)(m.from, m.to, from_stride, columns);
  }
  if (columns < kSide<T> && from_stride == columns) {
    if (rows < kWidth || columns < 2 || columns > 3) return move_narrow(m);
    return (columns == 2 ? interleave<2, false, T> : interleave<3, false, T>)(m.from, m.to, to_stride, rows);
  }
  m.move_singly(0, 0);
}

template void transpose<uint8_t>(const void*, int64_t, void*, int64_t, int64_t, int64_t);
template void transpose<uint16_t>(const void*, int64_t, void*, int64_t, int64_t, int64_t);
template void transpose<uint32_t>(const void*, int64_t, void*, int64_t, int64_t, int64_t);

}  // namespace ulna::cpu::ULNA_SET
