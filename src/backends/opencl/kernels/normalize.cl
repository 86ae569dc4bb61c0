// The last pass of a softmax or a normalization, whose shifts and totals come from reductions.
kernel void run(COMMON_PARAMETERS, Bytes x, Bytes shifts, Bytes totals, Bytes scales,
                Bytes biases EPILOGUE_PARAMETERS) {
  TAKE_TILE;
  const NormalizeArguments p = read(NormalizeArguments, words + arguments_at);
  const int at = row * columns + column;
  const Floats total = load_operand(totals, at, p.total, words);
  Floats y = load(x, at, p.x);
  Floats shift = 0;
  if (p.shift.spread >= 0) shift = load_operand(shifts, at, p.shift, words);
  if (p.function == kStandardize) {
    y = (0.5f * y - 0.5f * shift) / (0.5f * total);  // The difference of halves can't overflow.
  } else if (p.function == kSoftmax) {
    y = exp(p.beta * (y - shift)) / total;
  } else if (p.function == kLogSoftmax) {
    y = p.beta * (y - shift) - log(total);
  } else {
    const Floats root = pow(hypot(p.root_of_alpha * total, (Floats)p.root_of_bias), (Floats)p.beta);
    y = y / root / root;
  }
  if (p.scale.spread >= 0) y *= load_operand(scales, at, p.scale, words);
  if (p.bias.spread >= 0) y += load_operand(biases, at, p.bias, words);
  FINISH(y, at);
}
