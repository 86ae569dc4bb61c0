// The driver for products with constant weights. Each output pixel is a row, which sums over a list of taps. A fully
// connected layer is a convolution with one tap.
#include "backends/cpu/weights.h"
#include "backends/cpu/winograd.h"
#include "backends/cpu/work.h"

namespace ulna::cpu {
namespace {

constexpr int64_t kMostRows = 240;
// A tap's last steps may reach so many bytes past a converted input.
constexpr int64_t kOverreach = 64;
// What a block may keep in each cache, in bytes.
constexpr int64_t kFirstLevelShare = 20 << 10;
constexpr int64_t kSecondLevelShare = 200 << 10;

// Batch, depth, height and width.
using Grid = std::array<int64_t, 4>;

int64_t count_of(const Grid& grid) { return times(times(grid[0], grid[1]), times(grid[2], grid[3])); }

class Convolver {
 public:
  Convolver(const Weights& weights, const Epilogue& epilogue, const ops::WindowAxes& axes, Inputs in, const Tensor& out,
            int threads)
      : weights_(weights),
        epilogue_(epilogue),
        spreads_(epilogue.prepare(in, out.shape())),
        axes_(axes),
        channels_(weights.layout().groups * weights.layout().columns),
        rows_(out.count() / channels_),
        pixel_size_(in[0].shape()[-1]),
        zero_count_(in[1] ? in[1].count() : 0) {
    const WeightLayout& layout = weights.layout();
    const auto is_padded = [](const ops::WindowAxis& axis) {
      return axis.pad_begin > 0 || axis.reach(axis.output - 1, axis.kernel - 1) >= axis.input;
    };
    const bool is_pointwise = layout.taps == 1 && layout.depth == pixel_size_;
    stages_input_ = std::ranges::any_of(axes, is_padded) || (weights.converts_input() && !is_pointwise);
    converts_rows_ = weights.converts_input() && !stages_input_;
    outputs_ = {rows_ / (axes[0].output * axes[1].output * axes[2].output), axes[0].output, axes[1].output,
                axes[2].output};
    lay_out_input(threads);
    choose_blocks(threads);
  }

  Launch launch() && {
    const size_t shared = stages_input_ ? staged_bytes() + kOverreach : 0;
    const size_t own = scratch_.size();
    const int64_t products = this->products();
    return {std::move(*this), shared, own, products};
  }

  LineLaunch in_lines(int64_t most_lines) && {
    const int64_t staged_lines = (most_lines - 1) * axes_[1].stride + axes_[1].extent();
    const size_t shared = stages_input_ ? staged_lines * staged_line_bytes() + kOverreach : 0;
    const size_t own = scratch_.size();
    const int64_t products = this->products();
    return {
        [self = std::move(*this)](const Call& call, int64_t first, int64_t last) { self.run_lines(call, first, last); },
        shared, own, products};
  }

  void operator()(const Call& call) const {
    if (stages_input_) lines_.run(call, [&](int64_t first, int64_t last, int) { stage_lines(call, first, last); });
    const int64_t column_chunks = column_split_.chunks();
    call.workers.for_each(row_split_.chunks() * column_chunks, [&](int64_t chunk, int worker) {
      const int64_t rows = chunk / column_chunks;
      run_chunk(call, row_split_.start(rows), row_split_.start(rows + 1), chunk % column_chunks,
                call.worker_scratch(worker));
    });
  }

 private:
  int64_t staged_bytes() const { return times(count_of(inputs_), pixel_size_ * weights_.operand_size()); }
  int64_t staged_line_bytes() const { return inputs_[3] * pixel_size_ * weights_.operand_size(); }
  int64_t products() const { return rows_ * channels_ * weights_.layout().taps * weights_.layout().depth; }

  void run_lines(Call call, int64_t first, int64_t last) const {
    if (stages_input_) {
      const int64_t top = first / outputs_[2] * inputs_[2] + first % outputs_[2] * axes_[1].stride;
      call.shared_scratch -= top * staged_line_bytes();
      stage_lines(call, top, top + (last - first - 1) * axes_[1].stride + axes_[1].extent());
    }
    run_chunk(call, first * outputs_[3], last * outputs_[3], 0, call.worker_scratch(0));
  }

  void lay_out_input(int threads) {
    inputs_[0] = outputs_[0];
    for (int i = 0; i < 3; ++i) {
      const ops::WindowAxis& axis = axes_[i];
      inputs_[1 + i] = stages_input_ ? axis.reach(axis.output - 1, axis.kernel - 1) + axis.pad_begin + 1 : axis.input;
    }
    Grid strides;
    strides[3] = pixel_size_ * (converts_rows_ ? weights_.input_size() : weights_.operand_size());
    for (int i = 3; i > 0; --i) strides[i - 1] = times(strides[i], inputs_[i]);
    steps_ = {strides[0], strides[1] * axes_[0].stride, strides[2] * axes_[1].stride, strides[3] * axes_[2].stride};
    is_dense_ = inputs_ == outputs_ && axes_[2].stride == 1;
    if (stages_input_)
      lines_ = Split::by_cost(count_of(inputs_) / inputs_[3], static_cast<double>(strides[2]) / 16, threads);

    // Neighbouring taps of a row may have been joined into one.
    const int64_t columns = weights_.layout().taps / (axes_[0].kernel * axes_[1].kernel);
    for (int64_t z = 0; z < axes_[0].kernel; ++z)
      for (int64_t y = 0; y < axes_[1].kernel; ++y)
        for (int64_t x = 0; x < columns; ++x)
          tap_offsets_.push_back(z * axes_[0].dilation * strides[1] + y * axes_[1].dilation * strides[2] +
                                 x * axes_[2].dilation * strides[3]);
  }

  void choose_blocks(int threads) {
    const Panels& panels = weights_.panels();
    const int64_t groups = weights_.layout().groups;
    const int64_t tile_rows = panels.tile().rows;
    const int64_t row_bytes = panels.steps() * 4;
    const int64_t weight_bytes = groups * panels.byte_size();
    const double cycles =
        static_cast<double>(rows_) * (static_cast<double>(weight_bytes) / (8.0 * panels.tile().lanes) +
                                      static_cast<double>(channels_) * (0.2 + epilogue_.cycles()));
    // Threads share whichever side is smaller, and each reads only its part of the other.
    const int64_t chunks = chunk_count(std::max(cycles, static_cast<double>(weight_bytes) / 16), threads);
    const bool splits_columns =
        weight_bytes > rows_ * pixel_size_ * weights_.operand_size() * 2 || rows_ < chunks * tile_rows;
    const bool prepares_rows = converts_rows_ || weights_.is_recoded();
    column_split_ = Split(groups * panels.count(), !splits_columns ? 1
                                                   : prepares_rows ? std::min<int64_t>(chunks, 2 * threads)
                                                                   : chunks);
    row_split_ =
        Split(rows_, std::max<int64_t>(chunks / column_split_.chunks() / (splits_columns && prepares_rows ? 2 : 1), 1),
              tile_rows);

    // Weights that stay in the second-level cache can pass by a few rows in the first. Larger ones must be used for
    // many rows each time that they are fetched.
    const bool weights_stay = weight_bytes / column_split_.chunks() <= kSecondLevelShare;
    panels_per_block_ = weights_stay || weights_.is_float() || rows_ < tile_rows ? panels.count()
                                                                                 : std::min<int64_t>(4, panels.count());
    const int64_t widest =
        std::min(panels.columns(), (panels_per_block_ + 1) * panels.tile().panel_vectors * panels.tile().lanes);
    const int64_t fitting = weights_stay
                                ? kFirstLevelShare / (row_bytes + (weights_.is_float() ? 0 : widest * 4))
                                : weights_.isa().cache_bytes() * 2 / 5 /
                                      (weights_.is_recoded() ? row_bytes : pixel_size_ * weights_.operand_size());
    const int64_t least = weights_stay && weights_.isa().columns.lanes < 16 ? 12 : 60;
    const int64_t most = std::max(std::clamp(fitting, least, kMostRows) / tile_rows, int64_t{1}) * tile_rows;
    rows_per_block_ =
        std::min(round_up(ceil_div(row_split_.largest(), ceil_div(row_split_.largest(), most)), tile_rows), kMostRows);

    converted_at_ = scratch_.add(converts_rows_ ? rows_per_block_ * pixel_size_ * weights_.operand_size() : 0);
    own_at_ = scratch_.add(weights_.scratch_size(rows_per_block_, widest));
  }

  int32_t zero_of(const Call& call, int64_t row) const {
    if (zero_count_ == 0) return weights_.input_zero();
    const std::byte zero = call.in[1].bytes()[row % zero_count_];
    return call.in[1].dtype() == DType::i8 ? static_cast<int8_t>(zero) : static_cast<int32_t>(zero);
  }

  // Copies lines of the input into shared scratch, converted and padded.
  void stage_lines(const Call& call, int64_t first, int64_t last) const {
    const int32_t zero = zero_of(call, 0);
    const int64_t size = weights_.operand_size();
    const int64_t length = inputs_[3] * pixel_size_;
    const int64_t before = std::min(axes_[2].pad_begin * pixel_size_, length);
    const int64_t inside = std::min(axes_[2].input * pixel_size_, length - before);
    for (int64_t line = first; line < last; ++line) {
      std::byte* to = call.shared_scratch + line * length * size;
      const int64_t y = line % inputs_[2] - axes_[1].pad_begin;
      const int64_t z = line / inputs_[2] % inputs_[1] - axes_[0].pad_begin;
      if (y < 0 || y >= axes_[1].input || z < 0 || z >= axes_[0].input) {
        weights_.fill_zeros(to, length, zero);
        continue;
      }
      const int64_t source = (line / inputs_[2] / inputs_[1] * axes_[0].input + z) * axes_[1].input + y;
      weights_.fill_zeros(to, before, zero);
      weights_.convert(call.in[0].bytes() + source * axes_[2].input * pixel_size_ * weights_.input_size(),
                       to + before * size, inside, zero);
      weights_.fill_zeros(to + (before + inside) * size, length - before - inside, zero);
    }
  }

  void find_rows(int64_t row, int64_t count, int64_t* offsets) const {
    while (count > 0) {
      int64_t offset = row * steps_[3];
      int64_t run = count;
      if (!is_dense_) {
        const int64_t line = row / outputs_[3];
        const int64_t plane = line / outputs_[2];
        const int64_t x = row - line * outputs_[3];
        offset = plane / outputs_[1] * steps_[0] + plane % outputs_[1] * steps_[1] + line % outputs_[2] * steps_[2] +
                 x * steps_[3];
        run = std::min(count, outputs_[3] - x);
      }
      for (int64_t i = 0; i < run; ++i, offset += steps_[3]) *offsets++ = offset;
      row += run;
      count -= run;
    }
  }

  // Points the block at converted copies of its rows.
  void convert_rows(Weights::Block& block, int64_t* offsets, std::byte* to) const {
    const int64_t row_bytes = pixel_size_ * weights_.operand_size();
    const auto zero = [&](int64_t row) { return block.zeros ? block.zeros[row] : weights_.input_zero(); };
    const bool at_once = is_dense_ && zero_count_ <= 1;
    for (int64_t row = 0; row < (at_once ? 1 : block.rows); ++row)
      weights_.convert(block.a + offsets[row], to + row * row_bytes, pixel_size_ * (at_once ? block.rows : 1),
                       zero(row));
    for (int64_t row = 0; row < block.rows; ++row) offsets[row] = row * row_bytes;
    block.a = to;
  }

  void run_chunk(const Call& call, int64_t row, int64_t end, int64_t column_chunk, std::byte* scratch) const {
    const Panels& panels = weights_.panels();
    const int64_t first = column_split_.start(column_chunk);
    const int64_t last = column_split_.start(column_chunk + 1);
    const auto channel_of = [&](int64_t index) {
      return index / panels.count() * panels.columns() + panels.start(index % panels.count());
    };
    const int64_t first_channel = channel_of(first);
    const int64_t chunk_channels = channel_of(last) - first_channel;
    const int64_t group_bytes = pixel_size_ / weights_.layout().groups * weights_.operand_size();
    const float* residual = epilogue_.residual(call);
    int64_t offsets[kMostRows];
    int32_t zeros[kMostRows];

    for (; row < end; row += rows_per_block_) {
      Weights::Block block = {stages_input_ ? call.shared_scratch : call.in[0].bytes(),
                              offsets,
                              std::min(rows_per_block_, end - row),
                              tap_offsets_.data(),
                              first / panels.count(),
                              first % panels.count(),
                              0,
                              call.out[0].bytes() + row * channels_ * weights_.output_size(),
                              residual ? residual + row * channels_ : nullptr,
                              epilogue_.scales(call),
                              zero_count_ > 0 ? zeros : nullptr,
                              scratch + own_at_};
      for (int64_t i = 0; block.zeros && i < block.rows; ++i) zeros[i] = zero_of(call, row + i);
      find_rows(row, block.rows, offsets);
      if (converts_rows_) convert_rows(block, offsets, scratch + converted_at_);
      block.a += block.group * group_bytes;
      for (int64_t left = last - first; left > 0;) {
        block.last_panel = std::min(block.first_panel + std::min(left, panels_per_block_), panels.count());
        if (left == last - first || block.first_panel == 0) weights_.start_rows(block);
        weights_.multiply(block);
        left -= block.last_panel - block.first_panel;
        block.first_panel = block.last_panel;
        if (block.first_panel < panels.count()) continue;
        block.first_panel = 0;
        block.a += group_bytes;
        ++block.group;
      }
      epilogue_.run(spreads_, call, row * channels_ + first_channel, block.rows, chunk_channels, channels_);
    }
  }

  const Weights& weights_;
  const Epilogue& epilogue_;
  Chain::Spreads spreads_;
  ops::WindowAxes axes_;
  int64_t channels_, rows_, pixel_size_, zero_count_;
  // The input is padded or converted as a whole, or converted block by block, or read where it lies.
  bool stages_input_, converts_rows_;
  Grid inputs_ = {}, outputs_ = {};
  // The bytes from one row's input to the next's, along each axis.
  Grid steps_ = {};
  bool is_dense_ = false;
  std::vector<int64_t> tap_offsets_;
  // Columns are counted in panels, group after group.
  Split lines_, row_split_, column_split_;
  int64_t rows_per_block_ = 0, panels_per_block_ = 0;
  ScratchLayout scratch_;
  size_t converted_at_ = 0, own_at_ = 0;
};

// The weights are packed at load, so sizes that are still open count as a typical one.
Weights::Form choose_form(const Request& request, const WeightLayout& layout, ops::WindowAxes axes) {
  constexpr int64_t kTypicalSize = 64;
  const bool is_signal = axes[1].input == 1;
  for (ops::WindowAxis& axis : axes)
    if (!is_known(axis.input) || !is_known(axis.output))
      axis.input = axis.output = is_signal ? kTypicalSize * kTypicalSize : kTypicalSize;
  const Shape& result = request.node.output()->shape();
  double rows = result.is_ranked() ? 1 : kTypicalSize;
  for (int axis = 0; result.is_ranked() && axis < result.rank() - 1; ++axis)
    rows *= static_cast<double>(is_known(result[axis])           ? result[axis]
                                : axis == 0 && result.rank() > 2 ? 1
                                                                 : kTypicalSize);

  const DType input = request.node.inputs[kX]->type.dtype;
  const Tile* tile = &Weights::choose_tile(request.isa, input, layout);
  double share = tile->operands == Operands::floats
                     ? std::min({1.0, winograd_share(*tile, layout, axes), winograd_lines_share(*tile, layout, axes)})
                     : 1;
  // Its loads are the limit where a tile is one vector wide, so the tile of half vectors gains even on a full one.
  const int64_t halves = ceil_div(2 * layout.columns, tile->lanes);
  const double halved_share =
      halves == 2 ? 0.8 : static_cast<double>(halves) / static_cast<double>(round_up(halves, 2));
  const int64_t step_pair = tile->operands == Operands::floats ? 2 : 8;
  if (tile->halved && halves <= tile->halved->panel_vectors && layout.depth % step_pair == 0 && halved_share < share) {
    tile = tile->halved;
    share = halved_share;
  }
  if (!is_float_product(request.node) || layout.groups > 1) return {*tile};
  return {*tile,
          choose_recoding(request.isa, request.precision, rows, layout.taps * layout.depth, layout.columns, share)};
}

// `axes_of` gives the window for an input's shape.
template <class AxesOf>
std::optional<Step> product_step(const Request& request, std::string_view name, const WeightLayout& layout,
                                 const AxesOf& axes_of) {
  Step step = request.step();
  step.inputs = {request.node.inputs[kX], request.node.input(kXZero)};
  const Epilogue epilogue(request, Weights::abilities(request.node), step);
  const Shape& x = request.node.inputs[kX]->shape();
  const ops::WindowAxes known = x.is_ranked() ? axes_of(x) : ops::WindowAxes();
  const std::shared_ptr<const Weights> weights =
      Weights::pack(request, layout, epilogue, choose_form(request, layout, known));
  if (!weights) return std::nullopt;
  if (request.node.op.is<ops::Conv>() && x.is_static() && !choose_winograd(*weights, known))
    request.line_kernel = [=](Inputs in, const Tensor& out, int64_t most_lines) {
      return Convolver(*weights, epilogue, known, in, out, 1).in_lines(most_lines);
    };
  step.kernel = {format("{} {}", name, weights->type_name()),
                 [=, &isa = request.isa](Inputs in, Outputs out, int threads) {
                   const ops::WindowAxes axes = axes_of(in[0].shape());
                   Launch direct = Convolver(*weights, epilogue, axes, in, out[0], threads).launch();
                   const auto faster = choose_winograd(*weights, axes);
                   if (faster == nullptr) return direct;
                   return faster(isa, *weights, epilogue, axes, in, out[0], threads, std::move(direct));
                 }};
  return step;
}

}  // namespace

std::optional<Step> convolution(const Request& request) {
  if (!has_constant_weights(request.node)) return std::nullopt;
  const ops::Conv conv = *request.node.op.as<ops::Conv>();
  const Shape shape = request.node.inputs[kWeights]->shape();
  WeightLayout layout = {conv.groups, shape[0] / conv.groups, shape.count(1, shape.rank() - 1), shape[-1], 0};
  // The taps of a row lie side by side, and so make one long tap.
  if (conv.groups == 1 && (conv.window.dilations.rank() == 0 || conv.window.dilations[-1] == 1)) {
    layout.taps /= shape[-2];
    layout.depth *= shape[-2];
  }
  return product_step(request, "convolution", layout, [=](const Shape& x) { return conv.axes(x, shape); });
}

std::optional<Step> fully_connected(const Request& request) {
  const ops::MatMul& matmul = *request.node.op.as<ops::MatMul>();
  if (!has_constant_weights(request.node) || matmul.transpose_a) return std::nullopt;
  const Shape& shape = request.node.inputs[kWeights]->shape();
  const int axis = matmul.column_axis(shape);
  if (axis < 0 || shape.count(0, shape.rank() - 2) != 1) return std::nullopt;
  const WeightLayout layout = {1, shape[axis], 1, shape.count() / shape[axis], axis, !matmul.transpose_b};
  return product_step(request, "fully connected", layout, [](const Shape&) { return ops::WindowAxes(); });
}

}  // namespace ulna::cpu
