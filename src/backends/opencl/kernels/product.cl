// Matrix products, and dense, grouped and transposed convolutions, whose rows are pixels. AXES is 0 for matrices, else
// 2 or 3. A TRANSPOSED convolution takes each phase of its stride as a batch, so that a tile's rows share their taps.
// Padding is multiplied like any pixel if the weights are known to be FINITE.
#define FIRST_AXIS (3 - AXES)
#define phases_of(axis) (TRANSPOSED ? (axis).stride : 1)

INLINE void add_products(Sums* sums, global const X** pixels, global const WEIGHT* weights, Bytes extras, int panel,
                         int column, const ProductArguments p) {
  TAKE_ZEROS;
  int k = 0;
#if STEP == 4
  for (; k + 4 <= p.depth; k += 4, weights += 4 * kPanel) {
    const Sums w0 = load_weights(weights), w1 = load_weights(weights + kPanel);
    const Sums w2 = load_weights(weights + 2 * kPanel), w3 = load_weights(weights + 3 * kPanel);
    UNROLL for (int r = 0; r < ROWS; ++r) {
      const JOIN(SUM, 4) x = load_xs(4, pixels[r] + k);
      sums[r] = add_product(add_product(add_product(add_product(sums[r], x.s0, w0), x.s1, w1), x.s2, w2), x.s3, w3);
    }
  }
#endif
  for (; k < p.depth; ++k, weights += kPanel) {
    const Sums w = load_weights(weights);
    UNROLL for (int r = 0; r < ROWS; ++r) sums[r] = add_product(sums[r], load_x(pixels[r] + k), w);
  }
}

// A row's place along each axis, counted within its phase, and then its image.
INLINE int locate(uint row, int* place, const ProductArguments* p) {
  UNROLL for (int i = 2; i >= FIRST_AXIS; --i) {
    place[i] = peel(&row, (p->axes[i].output + phases_of(p->axes[i]) - 1) / phases_of(p->axes[i]));
  }
  return row;
}

kernel void run(COMMON_PARAMETERS, global const X* x, global const WEIGHT* weights, Bytes extras EPILOGUE_PARAMETERS) {
  TAKE_TILE;
  const ProductArguments p = read(ProductArguments, words + arguments_at);
  const int panels = (columns + kPanel - 1) / kPanel;
  global const X* pixels[ROWS];
  Sums sums[ROWS];
  UNROLL for (int r = 0; r < ROWS; ++r) sums[r] = 0;

#if AXES == 0
  const int group = 0, panel = column / kPanel;
  x += offset_in(words + p.x_batches, batch) * rows * p.depth;
  weights += (offset_in(words + p.weight_batches, batch) * panels + panel) * p.depth * kPanel + column % kPanel;
  UNROLL for (int r = 0; r < ROWS; ++r) pixels[r] = x + min(row + r, rows - 1) * p.depth;
  add_products(sums, pixels, weights, extras, panel, column, p);
#else
  uint rest = batch;
  const int group = peel(&rest, p.groups), panel = group * panels + column / kPanel;
  int phase[3], start[ROWS][3], first[ROWS];
  UNROLL for (int i = 2; i >= FIRST_AXIS; --i) phase[i] = peel(&rest, phases_of(p.axes[i]));
  UNROLL for (int r = 0; r < ROWS; ++r) {
    first[r] = locate(min(row + r, rows - 1), start[r], &p);
    UNROLL for (int i = FIRST_AXIS; i < 3; ++i) {
      if (!TRANSPOSED) start[r][i] = start[r][i] * p.axes[i].stride - p.axes[i].pad_begin;
      first[r] = first[r] * p.axes[i].input + start[r][i];
    }
  }
  x += group * p.depth;
  weights += panel * p.axes[0].taps * p.axes[1].taps * p.axes[2].taps * p.depth * kPanel + column % kPanel;
  int tap[3];
  for (tap[0] = 0; tap[0] < (AXES == 3 ? p.axes[0].taps : 1); ++tap[0]) {
    for (tap[1] = 0; tap[1] < p.axes[1].taps; ++tap[1]) {
      for (tap[2] = 0; tap[2] < p.axes[2].taps; ++tap[2], weights += p.depth * kPanel) {
        int reach[3], moved = 0;
        bool is_in_phase = true;
        UNROLL for (int i = FIRST_AXIS; i < 3; ++i) {
          reach[i] = tap[i] * p.axes[i].dilation;
          if (TRANSPOSED) {
            const int back = phase[i] + p.axes[i].pad_begin - reach[i];
            reach[i] = back / p.axes[i].stride;
            is_in_phase &= reach[i] * p.axes[i].stride == back;
          }
          moved = moved * p.axes[i].input + reach[i];
        }
        if (!is_in_phase) continue;
        global const X* const padding = (global const X*)(words + p.padding);
        Sums earlier[ROWS];
        UNROLL for (int r = 0; r < ROWS; ++r) {
          bool is_inside = true;
          UNROLL for (int i = FIRST_AXIS; i < 3; ++i) is_inside &= (uint)(start[r][i] + reach[i]) < p.axes[i].input;
          pixels[r] = is_inside ? x + (first[r] + moved) * p.groups * p.depth : padding;
          if (!FINITE) earlier[r] = sums[r];
        }
        add_products(sums, pixels, weights, extras, panel, column, p);
        UNROLL for (int r = 0; r < ROWS; ++r) {
          if (!FINITE && pixels[r] == padding) sums[r] = earlier[r];
        }
      }
    }
  }
#endif

  const int channel = group * columns + column;
  for (int r = row; r < min(row + ROWS, rows); ++r) {
    int pixel = AXES == 0 ? batch * rows + r : r;
    bool is_inside = true;
#if TRANSPOSED
    int place[3];
    pixel = locate(r, place, &p);
    UNROLL for (int i = FIRST_AXIS; i < 3; ++i) {
      const int index = place[i] * p.axes[i].stride + phase[i];
      is_inside &= index < p.axes[i].output;
      pixel = pixel * p.axes[i].output + index;
    }
#endif
    const int at = pixel * p.groups * columns + channel;
    if (is_inside) FINISH(real_results(sums[0], extras, panel, column, channel, &p), at);
    NEXT_ROW;
  }
}
