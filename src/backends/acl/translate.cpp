#include "backends/acl/translate.h"

#include <cmath>
#include <cstring>

namespace ulna::acl {
namespace {

enum class Scales : uint8_t { none, one, one_without_zero, list_without_zeros };

struct TypeRow {
  DType dtype;
  Scales scales;
  arm::DataType type;
};

// The first row that fits is taken, so QSYMM8 only comes back.
constexpr TypeRow kTypes[] = {
    {DType::f32, Scales::none, arm::DataType::F32},
    {DType::f16, Scales::none, arm::DataType::F16},
    {DType::bf16, Scales::none, arm::DataType::BFLOAT16},
    {DType::boolean, Scales::none, arm::DataType::U8},
    {DType::i32, Scales::none, arm::DataType::S32},
    {DType::i64, Scales::none, arm::DataType::S64},
    {DType::u8, Scales::one, arm::DataType::QASYMM8},
    {DType::i8, Scales::one, arm::DataType::QASYMM8_SIGNED},
    {DType::i8, Scales::one_without_zero, arm::DataType::QSYMM8},
    {DType::i8, Scales::list_without_zeros, arm::DataType::QSYMM8_PER_CHANNEL},
    {DType::i16, Scales::one_without_zero, arm::DataType::QSYMM16},
    {DType::i32, Scales::one_without_zero, arm::DataType::S32},
    {DType::i32, Scales::list_without_zeros, arm::DataType::S32},
};

constexpr std::pair<std::string_view, arm::DataLayout> kLayouts[] = {{"NHWC", arm::DataLayout::NHWC},
                                                                     {"NCHW", arm::DataLayout::NCHW},
                                                                     {"NDHWC", arm::DataLayout::NDHWC},
                                                                     {"NCDHW", arm::DataLayout::NCDHW}};

bool has(const Encoding& encoding, Scales scales) {
  if (!encoding.is_quantized()) return scales == Scales::none;
  const Quantization& how = *encoding.quantization;
  const bool has_zeros = std::ranges::any_of(how.zeros, [](int32_t zero) { return zero != 0; });
  if (how.is_per_tensor()) return scales == Scales::one || (scales == Scales::one_without_zero && !has_zeros);
  return scales == Scales::list_without_zeros && !has_zeros && how.block == 0;
}

// The library computes with int.
unsigned small(int64_t number) {
  require(number >= 0 && number <= INT32_MAX, "Compute Library can't take a size of {}", number);
  return static_cast<unsigned>(number);
}

arm::DimensionRoundingType rounding(bool ceil) {
  return ceil ? arm::DimensionRoundingType::CEIL : arm::DimensionRoundingType::FLOOR;
}

arm::PoolingType pooling_type(ops::PoolFn fn) {
  if (fn == ops::PoolFn::max) return arm::PoolingType::MAX;
  return fn == ops::PoolFn::average ? arm::PoolingType::AVG : arm::PoolingType::L2;
}

void require_dense(const ops::WindowAxes& axes) {
  for (const ops::WindowAxis& axis : axes) require(axis.dilation == 1, "Compute Library has no dilated pooling");
}

}  // namespace

arm::DataType data_type(const Encoding& encoding) {
  for (const TypeRow& row : kTypes)
    if (row.dtype == encoding.dtype && has(encoding, row.scales)) return row.type;
  fail("Compute Library has no type for {} {}", encoding.is_quantized() ? "this quantized" : "plain", encoding.dtype);
}

Encoding encoding_of(const arm::ITensorInfo& info, int channel_axis) {
  const auto* row = std::ranges::find(kTypes, info.data_type(), &TypeRow::type);
  require(row != std::end(kTypes), "ulna has no type for Compute Library's {}", static_cast<int>(info.data_type()));
  const arm::QuantizationInfo how = info.quantization_info();
  if (how.scale().empty()) return {row->dtype};
  std::vector<int32_t> zeros = how.offset();
  zeros.resize(how.scale().size());
  return Encoding::quantized(row->dtype, {how.scale(), zeros, zeros.size() > 1 ? channel_axis : 0});
}

arm::DataLayout data_layout(std::string_view name) {
  for (const auto& [known, layout] : kLayouts)
    if (known == name) return layout;
  fail("Compute Library has no layout \"{}\"", name);
}

arm::TensorShape tensor_shape(const Shape& shape, int rank) {
  require(shape.is_static(), "Compute Library needs fixed shapes, not {}", shape);
  require(small(shape.count()) > 0, "Compute Library has no empty tensors");
  int kept = shape.rank();
  while (kept > rank && shape[-kept] == 1) --kept;
  require(kept <= int{arm::MAX_DIMS}, "Compute Library has at most {} axes, not {}", arm::MAX_DIMS, kept);
  arm::TensorShape result(1);
  for (int axis = 0; axis < kept; ++axis) result.set(axis, shape[-1 - axis], /*apply_dim_correction=*/false);
  return result;
}

arm::TensorInfo tensor_info(const Type& type, std::string_view layout) {
  const arm::DataType element = data_type(type);
  arm::TensorInfo info(tensor_shape(type.shape), 1, element, data_layout(layout));
  small(static_cast<int64_t>(type.byte_size()));
  if (type.is_quantized_per_tensor())
    info.set_quantization_info({type.scale(), type.zero()});
  else if (type.is_quantized())
    info.set_quantization_info({type.quantization->scales});
  return info;
}

arm::PermutationVector transposition(const Shape& order) {
  const int rank = order.rank();
  require(rank <= int{arm::MAX_DIMS}, "Compute Library has at most {} axes, not {}", arm::MAX_DIMS, rank);
  arm::PermutationVector result(0U);
  for (int axis = 0; axis < rank; ++axis) result.set(axis, rank - 1 - order.axis(order[rank - 1 - axis]));
  return result;
}

arm::PermutationVector permutation(const Shape& destinations) {
  Shape order = destinations;
  for (int axis = 0; axis < order.rank(); ++axis) order[destinations[axis]] = axis;
  return transposition(order);
}

std::vector<unsigned> reduction_axes(const Shape& axes, int rank) {
  const Shape whole = Shape::filled(rank, 1);
  std::vector<unsigned> result;
  for (const int64_t axis : axes) result.push_back(rank - 1 - whole.axis(axis));
  for (int axis = 0; axes.rank() == 0 && axis < rank; ++axis) result.push_back(axis);
  return result;
}

arm::PadStrideInfo pads_and_strides(const ops::WindowAxes& axes, bool ceil) {
  const auto& [depth, height, width] = axes;
  return {small(width.stride),     small(height.stride),  small(width.pad_begin), small(width.pad_end),
          small(height.pad_begin), small(height.pad_end), rounding(ceil)};
}

arm::PoolingLayerInfo pooling_2d(const ops::Pool& pool, const ops::WindowAxes& axes, bool sums_wider) {
  require_dense(axes);
  return arm::PoolingLayerInfo(pooling_type(pool.fn), arm::Size2D(small(axes[2].kernel), small(axes[1].kernel)),
                               arm::DataLayout::NHWC, pads_and_strides(axes, pool.window.ceil), !pool.counts_padding,
                               sums_wider);
}

arm::Pooling3dLayerInfo pooling_3d(const ops::Pool& pool, const ops::WindowAxes& axes, bool sums_wider) {
  require_dense(axes);
  const auto& [depth, height, width] = axes;
  return arm::Pooling3dLayerInfo(pooling_type(pool.fn),
                                 arm::Size3D(small(width.kernel), small(height.kernel), small(depth.kernel)),
                                 arm::Size3D(small(width.stride), small(height.stride), small(depth.stride)),
                                 arm::Padding3D(small(width.pad_begin), small(width.pad_end), small(height.pad_begin),
                                                small(height.pad_end), small(depth.pad_begin), small(depth.pad_end)),
                                 !pool.counts_padding, sums_wider, rounding(pool.window.ceil));
}

arm::PoolingLayerInfo global_pooling(ops::PoolFn fn, bool sums_wider) {
  arm::PoolingLayerInfo info(pooling_type(fn), arm::DataLayout::NHWC);
  info.fp_mixed_precision = sums_wider;
  return info;
}

arm::NormalizationLayerInfo normalization(const ops::LocalNormalize& op) {
  const bool is_across = op.axes == Shape{-1} || op.axes == Shape{3};
  require(is_across || op.axes == Shape{1, 2}, "Compute Library can't normalize along axes {}", op.axes);
  require(op.before == op.after && !op.centre, "Compute Library normalizes only by a centred window of squares");
  return {is_across ? arm::NormType::CROSS_MAP : arm::NormType::IN_MAP_2D,
          small(2 * int64_t{small(op.before)} + 1),
          op.alpha,
          op.beta,
          op.bias,
          /*is_scaled=*/false};
}

arm::PixelValue pad_value(const Encoding& encoding, double stored) {
  const DType dtype = encoding.dtype;
  const bool is_narrow = encoding.is_quantized() && size_of(dtype) <= 2;
  require(dtype == DType::f32 || dtype == DType::f16 || dtype == DType::i32 || is_narrow,
          "Compute Library can't pad {}", dtype);
  const Tensor value = Tensor::scalar(stored).cast(dtype);
  const bool fits = is_float(dtype) ? std::isinf(value.item<double>()) == std::isinf(stored)
                                    : stored >= lowest(dtype) && stored <= highest(dtype);
  require(fits, "a pad value of {} does not fit {}", stored, dtype);
  uint64_t bits = 0;
  std::memcpy(&bits, value.bytes(), value.byte_size());
  return {bits};
}

unsigned depth_multiplier(const arm::ITensorInfo& weights, const arm::ITensorInfo& input) {
  const arm::DataLayout layout = input.data_layout();
  require(layout == arm::DataLayout::NHWC || layout == arm::DataLayout::NCHW, "a depthwise input is NHWC or NCHW");
  const size_t axis = layout == arm::DataLayout::NHWC ? 0 : 2;
  const size_t filters = weights.dimension(axis);
  const size_t channels = input.dimension(axis);
  require(filters % channels == 0, "{} filters do not divide among {} channels", filters, channels);
  return static_cast<unsigned>(filters / channels);
}

}  // namespace ulna::acl
