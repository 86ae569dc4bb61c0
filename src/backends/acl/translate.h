// ulna's types, shapes and attributes in Compute Library's terms. What it can't express is an Error.
//
// The library counts axes from the innermost, so its axis i is ulna's axis rank - 1 - i.
#pragma once

#include <arm_compute/core/PixelValue.h>
#include <arm_compute/core/TensorInfo.h>

#include "ulna/ops/normalize.h"
#include "ulna/ops/pool.h"

namespace ulna::acl {

namespace arm = arm_compute;

arm::DataType data_type(const Encoding& encoding);
// Of a tensor that `data_type` could have made. A list of scales belongs to `channel_axis`.
Encoding encoding_of(const arm::ITensorInfo& info, int channel_axis = 0);
// "NHWC", "NCHW", "NDHWC" or "NCDHW".
arm::DataLayout data_layout(std::string_view name);

// A scalar becomes one element. Leading ones are dropped, as far as that brings the rank down to `rank`.
arm::TensorShape tensor_shape(const Shape& shape, int rank = kMaxRank);
arm::TensorInfo tensor_info(const Type& type, std::string_view layout = "NHWC");

// Output axis i is input axis order[i].
arm::PermutationVector transposition(const Shape& order);
// Input axis i becomes output axis destinations[i].
arm::PermutationVector permutation(const Shape& destinations);
// No axes means all of them.
std::vector<unsigned> reduction_axes(const Shape& axes, int rank);

arm::PadStrideInfo pads_and_strides(const ops::WindowAxes& axes, bool ceil = false);
// `sums_wider` keeps the sums of float16 in float32.
arm::PoolingLayerInfo pooling_2d(const ops::Pool& pool, const ops::WindowAxes& axes, bool sums_wider);
arm::Pooling3dLayerInfo pooling_3d(const ops::Pool& pool, const ops::WindowAxes& axes, bool sums_wider);
// Over all positions.
arm::PoolingLayerInfo global_pooling(ops::PoolFn fn, bool sums_wider);
// Of a channels-last tensor of rank 4.
arm::NormalizationLayerInfo normalization(const ops::LocalNormalize& op);

// `stored` is the number in memory: it is not quantized again.
arm::PixelValue pad_value(const Encoding& encoding, double stored);
unsigned depth_multiplier(const arm::ITensorInfo& weights, const arm::ITensorInfo& input);

}  // namespace ulna::acl
