// What the host tells the kernels. This is both C++ and OpenCL C, so it holds nothing but ints and floats.
//
// A plan has one array of such words. A "spread" is the place of a list in it: a rank, and then a count and a stride
// for each axis, innermost first.
#ifndef ULNA_OPENCL_ARGUMENTS_H
#define ULNA_OPENCL_ARGUMENTS_H

#ifdef __cplusplus
namespace ulna::opencl {
#endif

// Weights lie in panels of so many columns: one 64-byte cache line of float32 for each step of a sum. No vector is
// wider.
enum { kPanel = 16 };

enum { kFloat, kHalf, kInt8, kUInt8, kInt16, kBoolean };

// How real numbers are stored. `low` and `high` are for integers.
typedef struct {
  int kind;
  float scale, zero, low, high;
} Format;

// A tensor that broadcasts. An absent one has a spread of -1.
typedef struct {
  Format format;
  int spread;
} Operand;

typedef struct {
  int input, taps, stride, dilation, pad_begin, pad_end, output;
} Axis;

// How the exact sums of one panel become results.
typedef struct {
  int weight_zeros[kPanel];
  int bias_low_words[kPanel], bias_high_words[kPanel];
  float multipliers[kPanel], late_biases[kPanel];
} Rescale;

typedef struct {
  Axis axes[3];
  int depth, groups;
  int x_batches, weight_batches;  // Spreads, for a matrix product.
  int padding;                    // The place of a pixel of zeros.
  Format x, bias, result;
  int has_bias;
  float scale;  // Of float sums.
} ProductArguments;

enum { kPlain, kMagnitude, kSquare, kPower };
enum { kSum, kProduct, kLargest, kSmallest };

typedef struct {
  Format x;
  Axis axes[3];
  int map, fold;
  int counts_padding;
} PoolArguments;

// x is [batches, length, columns]. Each `chunk` of the length gives a row of fold(map(beta * (x - shift))),
// over the divisor. Before a root is taken, epsilon is added.
typedef struct {
  Format x;
  Operand shift;
  int length, chunk, map, fold;
  float beta, divisor, epsilon;
  int takes_root;
} ReduceArguments;

enum { kStandardize, kSoftmax, kLogSoftmax, kLocal };

typedef struct {
  Format x;
  Operand shift, total, scale, bias;
  int function;
  float beta;
  float root_of_bias, root_of_alpha;  // For kLocal.
} NormalizeArguments;

// x is [batches, length, columns]. Each row of the result blends `taps` of its rows.
typedef struct {
  Format x;
  int length, taps;
  int indices, weights;  // Places.
} ResampleArguments;

typedef struct {
  Format x;
  int from, from_rows, from_step;  // The second is a spread.
  int to, to_rows, to_step;
  int writes_zeros;
} CopyArguments;

#ifdef __cplusplus
}  // namespace ulna::opencl
#endif
#endif
