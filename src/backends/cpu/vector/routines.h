// The inner loops. Each file in this folder is compiled once for each instruction set, and fills in one table.
// No routine reads or writes past the ends that it is given, except in arrays that are said to be padded.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ulna/ops/elementwise.h"

namespace ulna::cpu {

// A padded array can be read for so many elements past its end.
inline constexpr int64_t kPadding = 64;

// result = min(sum * multiplier + late bias, ceiling), by channel; quantized unless it is float32.
struct Rescaling {
  // All repeat themselves through their padding. No product may leave the range of int32. The last two are both null,
  // or both there.
  const float *multipliers, *late_biases, *ceilings;
  int64_t channels;
  DType dtype;
  int32_t zero;
  float low, high;  // Without the zero point.
  // The same for signed bytes, repeated to fill four bytes: the zero as words. `flip` then makes them unsigned.
  struct Packed {
    int32_t zero, low, high, flip;
  } packed;
};

// ---- Matrix products

// A tile may read so many bytes past the last panel of weights.
inline constexpr int64_t kWeightOverreach = 4096;

// What the four bytes of one step of a sum hold.
enum class Operands : uint8_t {
  floats,
  words,           // Two int16, with the zero points taken off.
  unsigned_bytes,  // Four uint8 of the input, by four int8 weights.
  signed_bytes,    // Four int8 by four int8.
  bfloats,         // Two bfloat16.
};

// A number for each row of a product, and a padded one for each column.
template <class T>
struct RowsAndColumns {
  const T* by_row;
  const T* by_column;
};

// c[row, column] = bias[column] + the sum over taps and steps of a[row_offsets[row] + tap_offsets[tap] + 4 * step]
// times the weights. Sums are float32 or int32.
struct TileArgs {
  const std::byte* a;
  const int64_t* row_offsets;
  int64_t rows;
  const int64_t* tap_offsets;
  int64_t taps;
  int64_t steps;
  // Panel after panel, each [taps * steps][its width]. The last takes the remaining columns, in whole vectors.
  const std::byte* weights;
  int64_t panels;
  int64_t columns;
  const void* bias;  // Padded, or null.
  void* c;
  int64_t c_stride;  // In elements.
  // Integers only: so many pairs whose products are added, to take zero points off.
  const RowsAndColumns<int32_t>* zero_terms;
  int zero_term_count;
  // If `by_column` is not null, c holds floats: sum * by_column * by_row + late_bias.
  RowsAndColumns<float> scales;
  const float* late_bias;  // Padded.
  // For the paired tile, as its Recoder gives them.
  RowsAndColumns<float> pair_sums;
  // If c holds floats: an array laid out like c that is added, or null; and then the bounds.
  const float* residual;
  float low, high;
  bool fetches_results;  // They are floats that may be out of the cache.
  // Integers only, and whole vectors of columns: if not null, c holds the rescaled bytes, from this channel on.
  const Rescaling* rescaling;
  int64_t channel;
  // What to fetch meanwhile, and how many bytes for each step, if not the panel after each.
  const std::byte* upcoming;
  uint32_t upcoming_per_step;
};

struct Tile {
  Operands operands;
  int lanes;
  int panel_vectors;
  int widest_panel_vectors;
  // It is fastest on a multiple of so many rows.
  int rows;
  void (*multiply)(const TileArgs&);
  // So many steps of a column lie side by side in its panel, and each tap has a multiple of them.
  int steps_together = 1;
  // A tile for few columns, whose vectors hold half as many, for two steps. Or null.
  const Tile* halved = nullptr;
};

struct TileRoutines {
  Tile floats;
  Tile narrow_floats;
  Tile words;
};

// Rows of float32, gathered from their taps as a tile reads them. Weights are recoded as rows too.
struct RecodeArgs {
  const std::byte* a;
  const int64_t* row_offsets;
  int64_t rows;
  const int64_t* tap_offsets;
  int64_t taps, depth;
  const float* factors;  // Padded. For a Recoder that scales, each of a row's numbers is first multiplied by one.
  std::byte* to;         // Each row is padded, and its last steps are filled with zeros.
  int64_t to_stride;
  // A number for each row, from a Recoder that scales. One of the two is NaN if the row is not finite.
  float *scales, *pair_sums;
};

// Puts float32 operands into a form that a tile multiplies faster.
struct Recoder {
  void (*recode)(const RecodeArgs&);
  // Each group of so many numbers becomes so many steps.
  int numbers, steps;
  // A row then stands for its numbers times a scale, and errors follow the sizes of whole rows and columns.
  bool scales;
};

struct RecodeRoutines {
  Recoder to_pairs, to_fixed_point, to_bfloats;
  // As one, two or three bfloat16 that add up to each number, in whole matrix registers.
  Recoder to_parts[3];
  // shares[i] += row[i]² over the row's sum of squares, and peaks[i] rises to |row[i]|. Both are padded.
  void (*add_shares)(const float* row, int64_t count, float* shares, float* peaks);
};

// Four vectors of columns of unsigned weights. Each word holds one column's next four or eight, from its low bits up.
struct SmallPanel {
  static constexpr int kVectors = 4;

  const int32_t* words;
  int64_t blocks, block;  // So many weights of a column share a scale.
  // For each block and column: the scale, and 2^23 plus the zero point.
  const float *scales, *origins;
  int64_t origin_stride;  // 0 if all blocks have the same.
};

struct SmallWeightRoutines {
  // Adds the products with one row to `sums`.
  void (*multiply_row)(const SmallPanel&, const float* row, float* sums);
  // Writes whole vectors of its columns as a panel of floats.
  void (*expand)(const SmallPanel&, int64_t column, int64_t width, float* to);
};

// ---- Windows

// One row of a depthwise convolution or a pooling, from column `first` up to `last`.
struct WindowRow {
  // The input rows under the window, but for those in the padding.
  const std::byte* const* lines;
  int64_t line_count;
  int64_t channels;
  int64_t width, kernel, stride, dilation, pad;
  int64_t first, last;
  void* out;  // At column `first`.
};

struct DepthwiseRow : WindowRow {
  // For each line, [kernel][channels], padded.
  const float* const* filters;
  const float* bias;
  float low, high;
  // Bytes are read as (byte ^ flip) - zero.
  int32_t flip, zero;
};

// A row of a depthwise convolution of bytes, whose window is three wide. Each dot product sums a column of the window
// for one channel. A block is as many bytes as a vector has.
struct DotRow {
  const std::byte* lines[3];
  // In bytes: a line's length, where the first window starts, and from one of its columns to the next.
  int64_t length, first, column_step;
  // From one window to the next, in the input and the output. The last block of each overlaps the one before.
  int64_t in_step, out_step;
  uint8_t* out;
  int64_t out_length;
  // For each block, the bias and then [parts][3 columns] of weights, each four vectors. The rescaling's channels are in
  // the same order.
  const int32_t* filters;
  int parts;
  const Rescaling* rescaling;
  uint8_t flip, zero;
};

struct PoolRow : WindowRow {
  // Of an average: the sum at column x is divided by counts[x] * line_factor.
  const float* counts;
  float line_factor;
};

struct WindowRoutines {
  void (*depthwise_floats)(const DepthwiseRow&);
  // The sums are whole numbers in float32.
  void (*depthwise_bytes)(const DepthwiseRow&);
  // The input has no zero point. Filters, bias and sums hold the bits of int32.
  void (*depthwise_words)(const DepthwiseRow&);
  void (*average_floats)(const PoolRow&);
  void (*max_floats)(const PoolRow&);
  void (*max_signed_bytes)(const PoolRow&);
  void (*max_unsigned_bytes)(const PoolRow&);
};

// ---- Conversions

// Rescales `count` padded sums, which start at `channel` and wrap around after the last.
using Rescale = void (*)(const Rescaling&, const void* sums, int64_t channel, int64_t count, void* out);

// To float32: (stored - zero) * scale. From it: round_even(real / scale) + zero, saturated.
struct Scaling {
  float scale = 1;
  int32_t zero = 0;
};
using Decode = void (*)(const void* from, float* to, int64_t count, Scaling);
using Encode = void (*)(const float* from, void* to, int64_t count, Scaling);

// Bytes that are read as ((byte ^ flip) - zero) * scale.
struct ByteOperand {
  const uint8_t* bytes;
  int32_t flip, zero;
  float scale;
};

struct ByteSums {
  int32_t sum, magnitude;
};

// to[column * to_stride + row] = from[row * from_stride + column]
using Transpose = void (*)(const void* from, int64_t from_stride, void* to, int64_t to_stride, int64_t rows,
                           int64_t columns);

struct ConvertRoutines {
  Rescale rescale_integers;
  Rescale rescale_floats;
  // Null for a dtype that has none.
  Decode (*decoder)(DType);
  Encode (*encoder)(DType);
  // Decodes, adds and encodes in one pass. `to` may be an operand.
  void (*add_bytes)(ByteOperand a, ByteOperand b, void* to, DType, int64_t count, Scaling);
  // As Tensor::cast.
  void (*truncate)(const float* from, int32_t* to, int64_t count);
  // stored - zero, from int8, uint8 or int16.
  void (*to_words)(const void* from, DType, int16_t* to, int64_t count, int32_t zero);
  // Of stored - zero, and of its absolute value.
  ByteSums (*sum_bytes)(const void* from, DType, int64_t count, int32_t zero);
  void (*flip_bytes)(const void* from, void* to, int64_t count, uint8_t flip);
  void (*look_up)(const uint8_t* table, const void* from, void* to, int64_t count);
  // On elements of four bytes, and of two.
  Transpose transpose, transpose_words;
};

// ---- Functions of single elements. Booleans are 0 and 1. `out` may be one of the operands.

// An operand is read at index & mask, so a mask of 0 repeats its first vector. An only operand must have all bits set.
struct Lane {
  const float* data;
  int64_t mask;
};
struct ElementArgs {
  Lane a, b, c;
  float* out;
  int64_t count;
  float alpha, beta;
};
using ElementFn = void (*)(const ElementArgs&);

struct ElementRoutines {
  // Null for a function that has none.
  ElementFn (*unary)(ops::UnaryFn);
  ElementFn (*binary)(ops::BinaryFn);
  ElementFn select;
  // What encoding a to the range [alpha, beta] of stored numbers less their zero point, with b as the scale, and
  // decoding it again would give.
  ElementFn round_trip;
  // Writes each of `count` numbers `times` times. `to` is padded.
  void (*repeat)(const float* from, int64_t count, int64_t times, float* to);
  // Widens [range[0], range[1]] to hold all the numbers but NaN.
  void (*widen_range)(const float* from, int64_t count, float* range);
  // To int8 from `low` up: x * factor + offset, with ties away from zero, and NaN as 0.
  void (*round_away)(const float* from, int8_t* to, int64_t count, float factor, float offset, float low);
};

// ---- Rows

enum class Fold : uint8_t { sum, sum_square, max, min };

struct NormalizeArgs {
  const float* in;
  float* out;
  int64_t count;
  const float* scale;  // Or null.
  const float* bias;   // Or null.
  float epsilon;
  bool centre;
  // So many neighbours share an entry of the scale and the bias.
  int64_t run;
};

// out[i, :] = the sum over t < taps of weights[i * taps + t] * in[indices[i * taps + t], :]
struct SampleArgs {
  const float* in;
  float* out;
  const int64_t* indices;
  const float* weights;
  int64_t count, taps, width;
};

// One time step of one sequence, with the usual activations. Each gate is the sum of the two arrays' parts.
struct CellArgs {
  const float* projected;
  const float* recurrent;
  float* hidden;
  float* cell;  // Of an LSTM.
  int64_t units;
  float cell_bound;
};

// out[i] = in[i] / (bias + alpha * the sum over t < taps of neighbours[i + t * step]²)^beta
struct LocalArgs {
  const float* in;
  const float* neighbours;
  float* out;
  int64_t count, taps, step;
  float alpha, beta, bias;
};

struct RowRoutines {
  // out[row] = scale * fold of in[row, :]
  void (*fold_rows)(Fold, const float* in, int64_t rows, int64_t count, float scale, float* out);
  // out[column] = scale * fold of in[:, column]
  void (*fold_columns)(Fold, const float* in, int64_t rows, int64_t stride, int64_t columns, float scale, float* out);
  // The same on the real numbers of bytes, but for sum_square. The scale is positive, and there are at most 2^23 terms.
  void (*fold_byte_rows)(Fold, ByteOperand in, int64_t rows, int64_t count, float* out);
  void (*fold_byte_columns)(Fold, ByteOperand in, int64_t rows, int64_t stride, int64_t columns, float* out);
  // Writes each i for which in[i] * sign <= bar does not hold, and gives how many there are. `indices` is padded.
  int64_t (*list_above)(const float* in, int64_t count, float sign, float bar, int32_t* indices);
  // Of beta * in + mask, where the mask may be null.
  void (*softmax)(const float* in, const float* mask, float* out, int64_t count, float beta, bool log);
  void (*normalize)(const NormalizeArgs&);
  void (*local_normalize)(const LocalArgs&);
  void (*sample)(const SampleArgs&);
  // to[row * to_stride + i] += from[row * from_stride + i] * factors[i], for i < width. The factors may be null.
  void (*accumulate)(const float* from, int64_t from_stride, const float* factors, float* to, int64_t to_stride,
                     int64_t rows, int64_t width);
  void (*lstm_cell)(const CellArgs&);
  void (*gru_cell)(const CellArgs&);
};

// ---- Columns: each lane works on its own

struct Columns {
  const float* in;
  int64_t rows, stride, count;
};

// The forward transform of as many complex signals as there are lanes. Each array is [length][real, imaginary][lanes].
struct FourierArgs {
  float* signals;
  float* spare;
  int64_t length;
  const int* radices;  // Their product is the length.
  const float* roots;  // [length][real, imaginary]: e^(-2πik / length)
};

struct ColumnRoutines {
  int lanes;
  // The row of each column's best number, which is a NaN if there is one. Also takes one column with a stride of 1.
  void (*find_best)(const Columns&, bool largest, bool last_of_equals, int64_t* out);
  // `out` has the same stride, and may be `in`.
  void (*softmax)(const Columns&, float* out, float beta, bool log);
  // out[column] = the sum of (in[:, column] - means[column])²
  void (*deviations)(const Columns&, const float* means, float* out);
  // out[row, column] = (in[row, column] - means[column]) * factors[column] + biases[column]
  void (*standardize)(const Columns&, const float* means, const float* factors, const float* biases, float* out);
  // Gives the one of the two arrays that holds the result.
  float* (*fourier)(const FourierArgs&);
  Transpose transpose_bytes;
};

// ---- Winograd's convolution: 4 x 4 outputs of a 3 x 3 filter from 6 x 6 products

// A square of pixels, and its 36 transformed planes.
struct WinogradTile {
  // The image's rows are `row_stride` elements apart, and its pixels `pixel_stride`.
  int64_t row_stride, pixel_stride;
  // The parts of the square that lie inside the image.
  int first_row, last_row, first_column, last_column;
  int64_t channels;
  void* planes;  // Padded to whole vectors of channels.
  int64_t plane_stride;
};

struct WinogradResult {
  const void* bias;  // Padded.
  void* out;
  // Floats only, as in TileArgs.
  const float* residual;
  float low, high;
};

struct WinogradTransforms {
  // The square starts at image[corner].
  void (*input)(const WinogradTile&, const void* image, int64_t corner);
  // Makes one row of six planes from nine taps of `count` weights, which is a multiple of the vector.
  void (*weights)(int row, const void* filters, int64_t tap_stride, int64_t count, void* planes, int64_t plane_stride);
  // False if a sum was not finite.
  bool (*output)(const WinogradTile&, const WinogradResult&);
};

struct WinogradRoutines {
  WinogradTransforms floats;
  // For words of nine bits. Exact while the sums, without their bias, stay below kLargestWinogradSum.
  WinogradTransforms words;
  // The same along one axis, on floats. A line that is null holds zeros, and so do the taps after the first `taps`.
  void (*line_input)(const float* const* lines, int64_t count, float* planes, int64_t plane_stride);
  void (*line_weights)(const float* filters, int64_t taps, int64_t count, float* planes, int64_t plane_stride);
  bool (*line_output)(const WinogradTile&, const WinogradResult&);
};
inline constexpr int32_t kLargestWinogradSum = 1 << 25;

}  // namespace ulna::cpu
