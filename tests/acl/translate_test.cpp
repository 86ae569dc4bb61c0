#include "backends/acl/translate.h"

#include <arm_compute/runtime/NEON/functions/NEPermute.h>
#include <arm_compute/runtime/Tensor.h>

#include "support/tensors.h"

namespace ulna::acl {
namespace {

using test::fails_with;
using List = std::vector<size_t>;

template <class Dimensions>
List list_of(const Dimensions& dimensions) {
  return {dimensions.begin(), dimensions.begin() + dimensions.num_dimensions()};
}

TEST(AclTranslate, TypesGoBothWays) {
  const std::pair<Encoding, arm::DataType> cases[] = {
      {{DType::f16}, arm::DataType::F16},
      {{DType::f32}, arm::DataType::F32},
      {{DType::bf16}, arm::DataType::BFLOAT16},
      {{DType::boolean}, arm::DataType::U8},
      {{DType::i32}, arm::DataType::S32},
      {{DType::i64}, arm::DataType::S64},
      {Encoding::quantized(DType::u8, 0.5, 7), arm::DataType::QASYMM8},
      {Encoding::quantized(DType::i8, 0.25, -3), arm::DataType::QASYMM8_SIGNED},
      {Encoding::quantized(DType::i16, 0.125, 0), arm::DataType::QSYMM16},
      {Encoding::quantized(DType::i32, 0.125, 0), arm::DataType::S32},
      {Encoding::quantized(DType::i8, {{1, 2, 3}, {0, 0, 0}, 1}), arm::DataType::QSYMM8_PER_CHANNEL},
  };
  for (const auto& [encoding, type] : cases) {
    const Type whole = {encoding, {2, 3}};
    const arm::TensorInfo info = tensor_info(whole);
    EXPECT_EQ(info.data_type(), type) << to_string(whole);
    EXPECT_TRUE(encoding_of(info, 1) == encoding) << to_string(whole);
  }
  const arm::TensorInfo symmetric(arm::TensorShape(2), 1, arm::DataType::QSYMM8, arm::QuantizationInfo(0.5F));
  EXPECT_TRUE(encoding_of(symmetric) == Encoding::quantized(DType::i8, 0.5, 0));
}

TEST(AclTranslate, RefusesUnknownTypes) {
  for (const Encoding& encoding : {Encoding{DType::f64}, Encoding{DType::u8}, Encoding::quantized(DType::i16, 1, 5),
                                   Encoding::quantized(DType::i8, {{1, 2}, {0, 1}})})
    EXPECT_TRUE(fails_with("has no type", [&] { data_type(encoding); }));
  EXPECT_TRUE(fails_with("has no type", [] { encoding_of(arm::TensorInfo(1, arm::DataType::SIZET)); }));
}

TEST(AclTranslate, ShapesReverse) {
  EXPECT_EQ(list_of(tensor_shape({1, 3, 4, 5})), (List{5, 4, 3, 1}));
  EXPECT_EQ(list_of(tensor_shape({})), (List{1}));
  EXPECT_EQ(list_of(tensor_shape({1, 1, 3, 2}, 3)), (List{2, 3, 1}));
  EXPECT_EQ(list_of(tensor_shape({1, 2, 1, 2}, 1)), (List{2, 1, 2}));
  EXPECT_TRUE(fails_with("fixed shapes", [] { tensor_shape({kUnknown, 2}); }));
  EXPECT_TRUE(fails_with("empty", [] { tensor_shape({0, 2}); }));
  EXPECT_TRUE(fails_with("at most 6 axes", [] { tensor_shape(Shape::filled(7, 2)); }));
  EXPECT_TRUE(fails_with("size of", [] { tensor_shape({1 << 16, 1 << 16}); }));
}

TEST(AclTranslate, LayoutsMapByName) {
  EXPECT_EQ(data_layout("NCHW"), arm::DataLayout::NCHW);
  EXPECT_EQ(data_layout("NHWC"), arm::DataLayout::NHWC);
  EXPECT_EQ(data_layout("NCDHW"), arm::DataLayout::NCDHW);
  EXPECT_EQ(data_layout("NDHWC"), arm::DataLayout::NDHWC);
  EXPECT_TRUE(fails_with("no layout", [] { data_layout("HWCN"); }));
}

TEST(AclTranslate, Pooling) {
  const ops::Pool pool = {ops::PoolFn::l2, {7, 8, 9}, {{1, 2, 3}, {}, {1, 2, 3}, {4, 5, 6}, {}, true}};
  const ops::WindowAxes axes = pool.window.resolve({1, 20, 20, 20, 1}, pool.kernel);
  const arm::Pooling3dLayerInfo deep = pooling_3d(pool, axes, true);
  EXPECT_EQ(deep.pool_type, arm::PoolingType::L2);
  EXPECT_EQ((List{deep.pool_size.x(), deep.pool_size.y(), deep.pool_size.z()}), (List{9, 8, 7}));
  EXPECT_EQ((List{deep.stride.x(), deep.stride.y(), deep.stride.z()}), (List{3, 2, 1}));
  const auto [left, right, top, bottom, front, back] = deep.padding;
  EXPECT_EQ((List{left, right, top, bottom, front, back}), (List{3, 6, 2, 5, 1, 4}));
  EXPECT_EQ(deep.round_type, arm::DimensionRoundingType::CEIL);
  EXPECT_TRUE(deep.exclude_padding && deep.fp_mixed_precision && !deep.is_global_pooling);

  const arm::PoolingLayerInfo flat = pooling_2d({ops::PoolFn::average, {}, {}, true}, axes, false);
  const arm::PadStrideInfo& window = flat.pad_stride_info;
  EXPECT_EQ(flat.pool_type, arm::PoolingType::AVG);
  EXPECT_EQ((List{flat.pool_size.x(), flat.pool_size.y(), window.stride().first, window.stride().second}),
            (List{9, 8, 3, 2}));
  EXPECT_EQ((List{window.pad_left(), window.pad_right(), window.pad_top(), window.pad_bottom()}), (List{3, 6, 2, 5}));
  EXPECT_EQ(window.round(), arm::DimensionRoundingType::FLOOR);
  EXPECT_FALSE(flat.exclude_padding || flat.fp_mixed_precision || flat.is_global_pooling);
  EXPECT_TRUE(global_pooling(ops::PoolFn::max, false).is_global_pooling);
}

TEST(AclTranslate, NormalizationKeepsAlphaWhole) {
  const arm::NormalizationLayerInfo across = normalization({{-1}, 2, 2, 0.25, 0.75, 3});
  EXPECT_EQ(across.type(), arm::NormType::CROSS_MAP);
  EXPECT_EQ(across.norm_size(), 5U);
  EXPECT_EQ((std::vector{across.scale_coeff(), across.beta(), across.kappa()}), (std::vector<float>{0.25, 0.75, 3}));
  EXPECT_EQ(normalization({{1, 2}, 1, 1}).type(), arm::NormType::IN_MAP_2D);
  EXPECT_TRUE(fails_with("centred", [] { normalization({{-1}, 1, 2}); }));
}

TEST(AclTranslate, PermutationVectors) {
  EXPECT_EQ(list_of(transposition({1, 0, 2, 3})), (List{0, 1, 3, 2}));
  EXPECT_EQ(list_of(permutation({0, 2, 3, 1})), (List{1, 2, 0, 3}));
  EXPECT_EQ(list_of(permutation({0, 2, 1, 3})), (List{0, 2, 1, 3}));
}

Tensor permuted_by_library(const Tensor& x, const Shape& shape, const arm::PermutationVector& how) {
  const Tensor result = Tensor::zeros(x.type().with(shape));
  arm::Tensor from, to;
  from.allocator()->init(tensor_info(x.type()));
  to.allocator()->init(tensor_info(result.type()));
  EXPECT_TRUE(bool{arm::NEPermute::validate(from.info(), to.info(), how)});
  arm::NEPermute function;
  function.configure(&from, &to, how);
  from.allocator()->import_memory(x.bytes());
  to.allocator()->import_memory(result.bytes());
  function.run();
  return result;
}

TEST(AclTranslate, EveryPermutationRunsInTheLibrary) {
  int count = 0;
  for (int rank = 1; rank <= 4; ++rank) {
    const Tensor x = test::counting(Shape{2, 3, 4, 5}.slice(0, rank));
    Shape order = Shape{0, 1, 2, 3}.slice(0, rank);
    do {
      const Shape shape = x.shape().permuted(order);
      const Shape strides = x.shape().strides().permuted(order);
      std::vector<double> want;
      Shape index = Shape::filled(rank, 0);
      do want.push_back(static_cast<double>(offset_of(index, strides) + 1));
      while (next_index(index, shape));
      Shape destinations = order;
      for (int axis = 0; axis < rank; ++axis) destinations[order[axis]] = axis;
      for (const arm::PermutationVector& how : {transposition(order), permutation(destinations)})
        EXPECT_TRUE(test::matches(permuted_by_library(x, shape, how), test::floats(shape, want))) << to_string(order);
      ++count;
    } while (std::next_permutation(order.begin(), order.end()));
  }
  EXPECT_EQ(count, 1 + 2 + 6 + 24);
}

TEST(AclTranslate, ReductionAxesReverse) {
  EXPECT_EQ(reduction_axes({2, 3, -4}, 4), (std::vector<unsigned>{1, 0, 3}));
  EXPECT_EQ(reduction_axes({}, 3), (std::vector<unsigned>{0, 1, 2}));
}

TEST(AclTranslate, PadValuesAreStoredNumbers) {
  EXPECT_EQ(pad_value({DType::f32}, 1.5).get<float>(), 1.5F);
  EXPECT_EQ(pad_value({DType::f16}, 1).get<uint16_t>(), 0x3c00);
  EXPECT_EQ(pad_value({DType::f16}, -HUGE_VAL).get<uint16_t>(), 0xfc00);
  EXPECT_EQ(pad_value(Encoding::quantized(DType::u8, 0.5, 9), 200).get<uint8_t>(), 200);
  EXPECT_EQ(pad_value(Encoding::quantized(DType::i8, 0.5, 9), -100).get<int8_t>(), -100);
  EXPECT_EQ(pad_value(Encoding::quantized(DType::i16, 0.5, 0), -300).get<int16_t>(), -300);
  EXPECT_EQ(pad_value({DType::i32}, -70000).get<int32_t>(), -70000);
  EXPECT_TRUE(fails_with("does not fit", [] { pad_value({DType::f16}, 70000); }));
  EXPECT_TRUE(fails_with("does not fit", [] { pad_value(Encoding::quantized(DType::u8, 1, 0), 256); }));
  EXPECT_TRUE(fails_with("does not fit", [] { pad_value({DType::i32}, NAN); }));
  EXPECT_TRUE(fails_with("can't pad", [] { pad_value({DType::i64}, 0); }));
}

TEST(AclTranslate, DepthMultiplier) {
  const auto multiplier = [](const Shape& weights, const Shape& x, std::string_view layout) {
    return depth_multiplier(tensor_info({DType::f32, weights}, layout), tensor_info({DType::f32, x}, layout));
  };
  EXPECT_EQ(multiplier({1, 5, 5, 12}, {1, 9, 9, 4}, "NHWC"), 3U);
  EXPECT_EQ(multiplier({1, 8, 5, 5}, {1, 4, 9, 9}, "NCHW"), 2U);
  EXPECT_TRUE(fails_with("do not divide", [&] { multiplier({1, 5, 5, 6}, {1, 9, 9, 4}, "NHWC"); }));
  EXPECT_TRUE(fails_with("NHWC or NCHW", [&] { multiplier({1, 5, 5, 8}, {1, 9, 9, 4}, "NDHWC"); }));
}

}  // namespace
}  // namespace ulna::acl
