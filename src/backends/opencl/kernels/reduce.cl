// One pass of a reduction. With one column, the lanes run along the length instead, and are folded at the end.
kernel void run(COMMON_PARAMETERS, Bytes x, Bytes shifts EPILOGUE_PARAMETERS) {
  TAKE_TILE;
  const ReduceArguments p = read(ReduceArguments, words + arguments_at);
  const int lane_numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Ints ahead = columns == 1 ? load_lanes(lane_numbers) : (Ints)0;
  const int first = batch * p.length * columns + column, end = min((row + 1) * p.chunk, p.length);
  const bool can_rescue = p.fold == kSum && (p.map == kPlain || p.takes_root);
  Floats total, shift = 0, scale = 1;
  if (p.shift.spread >= 0) shift = load_operand(shifts, first, p.shift, words);
  for (bool is_second = false;; is_second = true) {
    // Numbers shrink before they are subtracted, and grow after it.
    const Floats before = min(scale, 1.0f), after = max(scale, 1.0f) * p.beta;
    total = neutral(p.fold);
    for (int i = row * p.chunk; i < end; i += columns == 1 ? WIDTH : 1) {
      const Floats term = mapped((load(x, first + i * columns, p.x) * before - shift * before) * after, p.map);
      total = folded(total, i + ahead < end ? term : (Floats)neutral(p.fold), p.fold);
    }
    if (columns == 1) {
      float each[WIDTH];
      store_lanes(total, each);
      total = each[0];
      for (int lane = 1; lane < WIDTH; ++lane) total = folded(total, (Floats)each[lane], p.fold);
    }
    total /= p.divisor;
    if (p.takes_root) total += p.epsilon * scale * scale;
    if (is_second || !can_rescue) break;
    scale = rescue_scale(total, p.takes_root);
    if (all(scale == 1)) break;
  }
  if (p.takes_root) total = sqrt(total);
  FINISH(total / scale, (batch * rows + row) * columns + column);
}
