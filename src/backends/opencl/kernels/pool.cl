// Rows are the result's pixels, and columns the channels.
INLINE int taps_before(Axis axis, int start, int index) {
  return min((max(index - start, 0) + axis.dilation - 1) / axis.dilation, axis.taps);
}

kernel void run(COMMON_PARAMETERS, Bytes x EPILOGUE_PARAMETERS) {
  TAKE_TILE;
  const PoolArguments p = read(PoolArguments, words + arguments_at);
  uint image = row;
  int start[3], first[3], last[3];
  float size = 1;
  UNROLL for (int i = 2; i >= 0; --i) {
    const Axis axis = p.axes[i];
    start[i] = peel(&image, axis.output) * axis.stride - axis.pad_begin;
    first[i] = taps_before(axis, start[i], 0);
    last[i] = taps_before(axis, start[i], axis.input);
    size *= p.counts_padding ? taps_before(axis, start[i], axis.input + axis.pad_end) : last[i] - first[i];
  }
  Floats total, scale = 1;
  for (bool is_second = false;; is_second = true) {
    total = neutral(p.fold);
    for (int i = first[0]; i < last[0]; ++i) {
      const int plane = image * p.axes[0].input + start[0] + i * p.axes[0].dilation;
      for (int j = first[1]; j < last[1]; ++j) {
        const int left = (plane * p.axes[1].input + start[1] + j * p.axes[1].dilation) * p.axes[2].input + start[2];
        for (int k = first[2]; k < last[2]; ++k) {
          const Floats term = load(x, (left + k * p.axes[2].dilation) * columns + column, p.x);
          total = folded(total, mapped(term * scale, p.map), p.fold);
        }
      }
    }
    if (p.fold != kSum) break;
    if (size > 0) total /= size;
    if (is_second) break;
    scale = rescue_scale(total, p.map == kSquare);
    if (all(scale == 1)) break;
  }
  if (p.map == kSquare) total = sqrt(total);
  FINISH(total / scale, row * columns + column);
}
