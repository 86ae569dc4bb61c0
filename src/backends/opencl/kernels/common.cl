// What every kernel starts with. The host defines the tile: ROWS rows by WIDTH columns, summed STEP terms at a time.
//
// Every buffer has a whole vector of spare bytes at its end, so loads never look at how many lanes are in use.
#pragma OPENCL FP_CONTRACT OFF

#define JOIN_NOW(a, b) a##b
#define JOIN(a, b) JOIN_NOW(a, b)
#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")

typedef JOIN(float, WIDTH) Floats;
typedef JOIN(int, WIDTH) Ints;
typedef global const uchar* Bytes;
typedef global const int* Words;

#define load_lanes(from) JOIN(vload, WIDTH)(0, from)
#define store_lanes(x, to) JOIN(vstore, WIDTH)(x, 0, to)
#define convert_lanes(type, x) JOIN(JOIN(convert_, type), WIDTH)(x)
#define load_halves(from) JOIN(vload_half, WIDTH)(0, from)
#define store_halves(x, to) JOIN(vstore_half, WIDTH)(x, 0, to)
#define read(Type, words) (*(global const Type*)(words))

// A kernel covers `batches` matrices of `rows` by `columns`. The generated epilogue adds parameters of its own.
#define COMMON_PARAMETERS \
  Words words, int arguments_at, int epilogue_at, int rows, int columns, int batches, int band, global uchar* out

// Declares the work-item's tile. Neighbours go down a band of rows, and then across it, so that they share both the
// band's inputs and a panel of weights in the cache.
#define TAKE_TILE                                                                       \
  const uint bands = (rows + ROWS * band - 1) / (ROWS * band);                          \
  const uint tiles_across = (columns + WIDTH - 1) / WIDTH;                              \
  const uint item = get_global_id(0), strip = item / band, line = strip / tiles_across; \
  const int batch = line / bands;                                                       \
  const int row = ((line - batch * bands) * band + item - strip * band) * ROWS;         \
  const int column = (strip - line * tiles_across) * WIDTH;                             \
  const int lanes = min(WIDTH, columns - column);                                       \
  if (batch >= batches || row >= rows) return

// Runs the epilogue on the elements of the result from `at` on, and stores them.
#define FINISH(x, at)                                                                      \
  store(epilogue(x, at, words, words + epilogue_at EPILOGUE_ARGUMENTS), out, at, 1, lanes, \
        read(Format, words + epilogue_at))

// These pass a NaN on.
#define larger(x, y) ((y) > (x) || (y) != (y) ? (y) : (x))
#define smaller(x, y) ((y) < (x) || (y) != (y) ? (y) : (x))

INLINE int offset_in(Words spread, uint index) {
  int offset = 0;
  const int last = 2 * spread[0] - 1;
  for (int i = 1; i < last; i += 2) {
    const uint outer = index / spread[i];
    offset += (int)(index - outer * spread[i]) * spread[i + 1];
    index = outer;
  }
  return offset + (int)index * spread[last + 1];
}

INLINE Floats load(Bytes from, int at, Format format) {
  if (format.kind == kFloat) return load_lanes((global const float*)from + at);
  if (format.kind == kHalf) return load_halves((global const half*)from + at);
  Ints stored;
  if (format.kind == kInt16)
    stored = convert_lanes(int, load_lanes((global const short*)from + at));
  else if (format.kind == kInt8)
    stored = convert_lanes(int, load_lanes((global const char*)from + at));
  else
    stored = min(convert_lanes(int, load_lanes(from + at)), (Ints)(int)format.high);
  return (convert_lanes(float, stored) - format.zero) * format.scale;
}

INLINE float load_one(Bytes from, int at, Format format) {
  if (format.kind == kFloat) return ((global const float*)from)[at];
  if (format.kind == kHalf) return vload_half(at, (global const half*)from);
  const int stored = format.kind == kInt16  ? ((global const short*)from)[at]
                     : format.kind == kInt8 ? ((global const char*)from)[at]
                                            : min((int)from[at], (int)format.high);
  return (stored - format.zero) * format.scale;
}

// The lanes that meet the result's elements from `at` on.
INLINE Floats load_operand(Bytes from, int at, Operand operand, Words words) {
  const Floats x = load(from, offset_in(words + operand.spread, at), operand.format);
  if (words[operand.spread + 2] == 0) return (Floats)x.s0;
  return x;
}

// From steps of the scale to stored numbers.
INLINE Floats saturated(Floats steps, Format format) {
  steps = steps == steps ? steps : (Floats)0;
  steps = steps < format.low - format.zero ? (Floats)(format.low - format.zero) : steps;
  steps = steps > format.high - format.zero ? (Floats)(format.high - format.zero) : steps;
  return rint(steps) + format.zero;
}

INLINE Floats rounded_to_integers(Floats x, Format format) {
  return (saturated(x / format.scale, format) - format.zero) * format.scale;
}

INLINE Floats rounded_to_halves(Floats x, Format format) {
  ushort halves[WIDTH];
  store_halves(x, (half*)halves);
  return load_halves((const half*)halves);
}

INLINE void store(Floats x, global uchar* to, int at, int step, int lanes, Format format) {
  if (format.kind > kHalf) x = saturated(x / format.scale, format);
  if (lanes == WIDTH && step == 1) {
    if (format.kind == kFloat)
      store_lanes(x, (global float*)to + at);
    else if (format.kind == kHalf)
      store_halves(x, (global half*)to + at);
    else if (format.kind == kInt16)
      store_lanes(convert_lanes(short, convert_lanes(int, x)), (global short*)to + at);
    else
      store_lanes(convert_lanes(uchar, convert_lanes(int, x)), to + at);
    return;
  }
  float each[WIDTH];
  store_lanes(x, each);
  for (int lane = 0; lane < lanes; ++lane, at += step) {
    if (format.kind == kFloat)
      ((global float*)to)[at] = each[lane];
    else if (format.kind == kHalf)
      vstore_half(each[lane], at, (global half*)to);
    else if (format.kind == kInt16)
      ((global short*)to)[at] = (int)each[lane];
    else
      to[at] = (int)each[lane];
  }
}

INLINE Floats mapped(Floats x, int map) {
  if (map == kPlain) return x;
  if (map == kSquare) return x * x;
  if (map == kMagnitude) return fabs(x);
  return exp(x);
}

INLINE float neutral(int fold) {
  return fold == kSum ? 0 : fold == kProduct ? 1 : fold == kLargest ? -INFINITY : INFINITY;
}

INLINE Floats folded(Floats total, Floats x, int fold) {
  if (fold == kSum) return total + x;
  if (fold == kLargest) return larger(total, x);
  if (fold == kSmallest) return smaller(total, x);
  return total * x;
}

// A mean or a root may fit float32 though its sum does not. Such a sum is taken once more, with its terms scaled by
// this power of two. It is 1 where the sum is good.
INLINE Floats rescue_scale(Floats sum, bool takes_root) {
  const float least = takes_root ? 0x1p-100f : 0;
  return fabs(sum) < least ? (Floats)0x1p80f : fabs(sum) < INFINITY ? (Floats)1 : (Floats)0x1p-80f;
}

// Takes the remainder off an index.
INLINE int peel(uint* index, int count) {
  const uint whole = *index;
  *index = whole / count;
  return whole - *index * count;
}
