#include "net.h"

namespace {

const Spec kBytes = u8({}, 0.02F, 100);

template <class Descriptor>
Descriptor window(PoolingAlgorithm algorithm, DataLayout layout) {
  Descriptor own;
  own.m_PoolType = algorithm;
  own.m_DataLayout = layout;
  own.m_PadLeft = own.m_PadBottom = 1;
  own.m_PoolHeight = own.m_StrideX = 2;
  own.m_PoolWidth = own.m_StrideY = 3;
  return own;
}

void pools() {
  using enum PoolingAlgorithm;
  const auto save = [](const std::string& name, const Pooling2dDescriptor& own, const Spec& type = f32()) {
    one_layer("Pooling2d-" + name, {type.with(laid_out(own.m_DataLayout, {1, 4, 5, 2}))}, {},
              &INetwork::AddPooling2dLayer, own);
  };
  for (const auto& [name, algorithm] : Named<PoolingAlgorithm>{{"max", Max}, {"average", Average}, {"l2", L2}}) {
    auto own = window<Pooling2dDescriptor>(algorithm, DataLayout::NCHW);
    save(name + "_nchw", own);
    own.m_DataLayout = DataLayout::NHWC;
    save(name + "_uint8", own, kBytes);
    own.m_OutputShapeRounding = OutputShapeRounding::Ceiling;
    own.m_PaddingMethod = PaddingMethod::IgnoreValue;
    save(name + "_ceiling_with_padding", own);
#if IS_NEW
    auto solid = window<Pooling3dDescriptor>(algorithm, algorithm == Max ? DataLayout::NCDHW : DataLayout::NDHWC);
    solid.m_PadFront = solid.m_StrideZ = 1;
    solid.m_PoolDepth = 2;
    if (algorithm == L2) solid.m_PaddingMethod = PaddingMethod::IgnoreValue;
    one_layer("Pooling3d-" + name, {f32(laid_out(solid.m_DataLayout, {1, 3, 4, 5, 2}))}, {},
              &INetwork::AddPooling3dLayer, solid);
#endif
  }
  auto own = window<Pooling2dDescriptor>(Average, DataLayout::NHWC);
  own.m_PadRight = 4;
  save("last_window_dropped", own);
  own = {};
  own.m_PoolType = Average;
  own.m_PoolHeight = 4;
  own.m_PoolWidth = 5;
  save("global", own);
}

void resizes() {
  for (const auto& [method_name, method] :
       Named<ResizeMethod>{{"nearest", ResizeMethod::NearestNeighbor}, {"bilinear", ResizeMethod::Bilinear}}) {
    for (const std::string mode : {"nchw", "align_corners", "half_pixel"}) {
      ResizeDescriptor own;
      own.m_TargetHeight = 8;
      own.m_TargetWidth = 4;
      own.m_Method = method;
      own.m_DataLayout = mode == "nchw" ? DataLayout::NCHW : DataLayout::NHWC;
      own.m_AlignCorners = mode == "align_corners";
      own.m_HalfPixelCenters = mode == "half_pixel";
      one_layer("Resize-" + method_name + "_" + mode, {f32(laid_out(own.m_DataLayout, {1, 3, 5, 2}))}, {},
                &INetwork::AddResizeLayer, own);
    }
  }
}

void normalizations() {
  for (const auto& [name, layout] : kLayouts) {
    const Spec x = f32(laid_out(layout, {2, 2, 3, 4}));
    NormalizationDescriptor local;
    local.m_NormSize = 3;
    local.m_Alpha = 0.4F;
    local.m_Beta = 0.75F;
    local.m_K = 2;
    local.m_DataLayout = layout;
    one_layer("Normalization-across_" + name, {x}, {}, &INetwork::AddNormalizationLayer, local);
    local.m_NormChannelType = NormalizationAlgorithmChannel::Within;
    one_layer("Normalization-within_" + name, {x}, {}, &INetwork::AddNormalizationLayer, local);
    local.m_NormMethodType = NormalizationAlgorithmMethod::LocalContrast;
    Net contrast("Normalization-contrast_" + name);  // CpuRef leaves its output as it finds it.
    contrast.save_without_answer(contrast.add(contrast->AddNormalizationLayer(local), {contrast.input(x)}));

    L2NormalizationDescriptor l2;
    l2.m_Eps = 4;
    l2.m_DataLayout = layout;
    one_layer("L2Normalization-" + name, {x}, {}, &INetwork::AddL2NormalizationLayer, l2);
    one_layer("L2Normalization-matrix_" + name, {f32({3, 4}, -4, 4)}, {}, &INetwork::AddL2NormalizationLayer, l2);

    InstanceNormalizationDescriptor instance;
    instance.m_Gamma = 1.5F;
    instance.m_Beta = -0.25F;
    instance.m_Eps = 0.1F;
    instance.m_DataLayout = layout;
    one_layer("InstanceNormalization-" + name, {x}, {}, &INetwork::AddInstanceNormalizationLayer, instance);

    BatchNormalizationDescriptor batch;
    batch.m_Eps = 0.1F;
    batch.m_DataLayout = layout;
    for (const auto& [suffix, type] : Named<Spec>{{"", f32()}, {"_uint8", kBytes}}) {
      Net net("BatchNormalization-" + name + suffix);
      const ConstTensor lists[] = {net.tensor(type.with({4})), net.tensor(type.with({4}), {110, 130, 150, 170}),
                                   net.tensor(type.with({4})), net.tensor(type.with({4}))};
      net.save(net.add(net->AddBatchNormalizationLayer(batch, lists[0], lists[1], lists[2], lists[3]),
                       {net.input(type.with(x.shape))}));
    }
  }
}

void softmaxes() {
  SoftmaxDescriptor own;
  own.m_Beta = 0.5F;
  one_layer("Softmax", {f32({2, 3, 4})}, {}, &INetwork::AddSoftmaxLayer, own);
  one_layer("Softmax-uint8", {kBytes.with({2, 5})}, {u8({}, 1.0F / 256, 0)}, &INetwork::AddSoftmaxLayer, own);
  own.m_Axis = 1;
  one_layer("LogSoftmax", {f32({2, 3, 4})}, {}, &INetwork::AddLogSoftmaxLayer, own);
  // 20.08 does not save the axis.
  if (IS_NEW) one_layer("Softmax-axis1", {f32({2, 3, 4})}, {}, &INetwork::AddSoftmaxLayer, own);
}

void reductions() {
  one_layer("Mean", {f32({2, 3, 4})}, {f32({2, 1, 1})}, &INetwork::AddMeanLayer, MeanDescriptor({1, 2}, true));
  one_layer("Mean-all", {f32({2, 3, 4})}, {f32({1})}, &INetwork::AddMeanLayer, MeanDescriptor());
  one_layer("Mean-uint8", {kBytes.with({2, 3, 4})}, {u8({2, 4}, 0.013F, 90)}, &INetwork::AddMeanLayer,
            MeanDescriptor({1}, false));
  ArgMinMaxDescriptor arg;
  one_layer("ArgMinMax-min", {f32({2, 3, 4})}, {i32()}, &INetwork::AddArgMinMaxLayer, arg);
  arg.m_Function = ArgMinMaxFunction::Max;
  arg.m_Axis = 0;
  one_layer("ArgMinMax-max_of_list", {kBytes.with({9})}, {i32()}, &INetwork::AddArgMinMaxLayer, arg);
#if IS_NEW
  one_layer("ArgMinMax-int64", {f32({3, 4})}, {{{}, DataType::Signed64}}, &INetwork::AddArgMinMaxLayer, arg);
  using enum ReduceOperation;
  for (const auto& [name, operation] :
       Named<ReduceOperation>{{"sum", Sum}, {"max", Max}, {"mean", Mean}, {"min", Min}, {"product", Prod}}) {
    ReduceDescriptor own;
    own.m_KeepDims = operation == Max;
    own.m_vAxis = {0, 2};
    own.m_ReduceOperation = operation;
    one_layer("Reduce-" + name, {f32({2, 3, 4})}, {}, &INetwork::AddReduceLayer, own);
  }
#endif
}

void detections() {
  for (const std::string mode : {"fast", "regular", "uint8"}) {
    DetectionPostProcessDescriptor own;
    own.m_MaxDetections = 4;
    own.m_MaxClassesPerDetection = 1;
    own.m_DetectionsPerClass = 3;
    own.m_NmsScoreThreshold = 0.1F;
    own.m_NmsIouThreshold = 0.4F;
    own.m_NumClasses = 2;
    own.m_UseRegularNms = mode == "regular";
    own.m_ScaleX = 10;
    own.m_ScaleY = 8;
    own.m_ScaleW = 5;
    own.m_ScaleH = 4;
    const bool is_quantized = mode == "uint8";
    Net net("DetectionPostProcess-" + mode);
    const ConstTensor& anchors = net.tensor(is_quantized ? u8({10, 4}, 0.01F, 0) : f32({10, 4}, 0.25F, 1));
    const Slots inputs = {net.input(is_quantized ? kBytes.with({1, 10, 4}) : f32({1, 10, 4})),
                          net.input(is_quantized ? u8({1, 10, 3}, 0.004F, 0) : f32({1, 10, 3}, 0, 9))};
    net.save(net.add(net->AddDetectionPostProcessLayer(own, anchors), inputs,
                     {f32({1, 4, 4}), f32({1, 4}), f32({1, 4}), f32({1})}));
  }
}

}  // namespace

void statistics_cases() {
  for (const auto family : {pools, resizes, normalizations, softmaxes, reductions, detections}) family();
}
