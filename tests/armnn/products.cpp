#include "net.h"

namespace {

// The types of a product's tensors, for four output channels.
struct Types {
  std::string name;
  Spec x, weights, bias, result;
};

const Types kFloat{"float32", f32(), f32(), f32({4}), f32()};
const Types kUnsigned{"uint8", u8({}, 0.02F, 120), u8({}, 0.01F, 135), sums({4}, {0.0002F}), u8({}, 0.07F, 128)};
const Types kSigned{"int8", i8({}, 0.02F, -7), i8({}, 0.01F, 0), sums({4}, {0.0002F}), i8({}, 0.07F, 4)};
const Types kPerAxis{"per_axis", i8({}, 0.02F, -7), symmetric({}, {0.01F, 0.02F, 0.005F, 0.015F}),
                     sums({4}, {0.0002F, 0.0004F, 0.0001F, 0.0003F}), i8({}, 0.1F, 4)};
const Types kHalf{"float16", f16(), f16(), f16({4}), f16()};

template <class Descriptor>
Descriptor window(DataLayout layout, bool has_bias) {
  Descriptor own;
  own.m_PadLeft = own.m_StrideY = 1;
  own.m_PadBottom = own.m_StrideX = 2;
  if constexpr (requires { own.m_DilationY; }) own.m_DilationY = 2;
  own.m_BiasEnabled = has_bias;
  own.m_DataLayout = layout;
  return own;
}

// 20.08 takes weights as members, and 23.08 as inputs. `add_layer` gets the descriptor, and any members.
template <class Descriptor, class AddLayer>
void product(const std::string& name, const Descriptor& descriptor, const Types& types, const Dims& x,
             const Spec& weights, const AddLayer& add_layer) {
  Net net(name);
  Slots inputs = {net.input(types.x.with(x))};
  const ConstTensor& kernel = net.tensor(weights);
  Optional<ConstTensor> bias;
  if (descriptor.m_BiasEnabled) bias = Optional<ConstTensor>(net.tensor(types.bias));
  if constexpr (std::is_invocable_v<AddLayer, Net&, Descriptor>) {
    inputs.push_back(net.constant(kernel));
    if (bias.has_value()) inputs.push_back(net.constant(bias.value()));
    IConnectableLayer* layer = add_layer(net, descriptor);
    if (bias.has_value()) inputs.back()->Connect(layer->GetInputSlot(2));
    net.save(net.add(layer, {inputs[0], inputs[1]}, {types.result}));
  } else {
    net.save(net.add(add_layer(net, descriptor, kernel, bias), inputs, {types.result}, {kernel.GetShape()}));
  }
}

#define ADD(Kind) \
  [](Net& net, const auto&... all) -> decltype(net->Add##Kind##Layer(all...)) { return net->Add##Kind##Layer(all...); }

void convolutions() {
  for (const auto& [layout_name, layout] : kLayouts) {
    for (const Types& types : {kFloat, kUnsigned, kPerAxis, kHalf}) {
      if (layout == DataLayout::NCHW && types.name != "float32") continue;
      const std::string name = "-" + layout_name + "_" + types.name;
      const bool has_bias = layout == DataLayout::NHWC;
      // 20.08 miscounts a transposed convolution's channels for a larger batch.
      const Dims x = laid_out(layout, {IS_NEW ? 2U : 1U, 4, 5, 2});
      const Spec weights = types.weights.with(laid_out(layout, {4, 2, 3, 2}));
      product("Convolution2d" + name, window<Convolution2dDescriptor>(layout, has_bias), types, x, weights,
              ADD(Convolution2d));
      product("TransposeConvolution2d" + name, window<TransposeConvolution2dDescriptor>(layout, has_bias), types, x,
              weights, ADD(TransposeConvolution2d));
      Spec depthwise = types.weights.with(IS_NEW ? Dims{1, 2, 3, 4} : Dims{2, 2, 2, 3});
      depthwise.axis = IS_NEW ? 3 : 0;
      product("DepthwiseConvolution2d" + name, window<DepthwiseConvolution2dDescriptor>(layout, has_bias), types, x,
              depthwise, ADD(DepthwiseConvolution2d));
    }
  }

  auto longer = window<TransposeConvolution2dDescriptor>(DataLayout::NHWC, true);
  longer.m_OutputShapeEnabled = true;
  longer.m_OutputShape = {1, 3, 7, 4};
  // 23.08 refuses a shape that does not follow from the pads.
  if (!IS_NEW)
    product("TransposeConvolution2d-output_shape", longer, {"", f32(), f32(), f32({4}), f32(longer.m_OutputShape)},
            {1, 3, 3, 2}, f32({4, 2, 3, 2}), ADD(TransposeConvolution2d));

#if IS_NEW
  for (const auto& [name, layout] : Named<DataLayout>{{"ndhwc", DataLayout::NDHWC}, {"ncdhw", DataLayout::NCDHW}}) {
    auto own = window<Convolution3dDescriptor>(layout, true);
    own.m_PadFront = 1;
    own.m_StrideZ = 2;
    product("Convolution3d-" + name, own, kFloat, laid_out(layout, {1, 3, 3, 4, 2}), f32({2, 2, 3, 2, 4}),
            ADD(Convolution3d));
  }
#endif
}

void fully_connected() {
  for (const Types& types : {kFloat, kUnsigned, kSigned}) {
    for (const bool outputs_first : {false, true}) {
      FullyConnectedDescriptor own;
      own.m_BiasEnabled = true;
      own.m_TransposeWeightMatrix = outputs_first;
      product("FullyConnected-" + types.name + (outputs_first ? "_outputs_first" : ""), own, types,
              outputs_first ? Dims{2, 6} : Dims{2, 1, 2, 3},
              types.weights.with(outputs_first ? Dims{4, 6} : Dims{6, 4}), ADD(FullyConnected));
    }
  }
#if IS_NEW
  FullyConnectedDescriptor own;
  own.m_ConstantWeights = false;
  one_layer("FullyConnected-changing_weights", {f32({2, 6}), f32({6, 4})}, {}, &INetwork::AddFullyConnectedLayer, own);
#endif
}

void matrices() {
#if IS_NEW
  const struct {
    std::string name;
    Spec a, b;
    BatchMatMulDescriptor own = {};
    Spec result = f32();
  } rows[] = {
      {"broadcast", f32({2, 1, 2, 3}), f32({1, 3, 3, 4})},
      {"transpose_x", f32({2, 3, 2}), f32({2, 3, 4}), {true}},
      {"transpose_y", f32({2, 3}), f32({4, 3}), {false, true}},
      {"adjoint_x", f32({2, 3, 3}), f32({2, 3, 2}), {false, false, true}},
      {"adjoint_y", f32({3, 2}), f32({2, 2}), {false, false, false, true}},
      {"nhwc", f32({1, 2, 3, 2}), f32({1, 3, 4, 2}), {false, false, false, false, DataLayout::NHWC, DataLayout::NHWC}},
      {"int8", i8({2, 3}, 0.02F, 3), i8({3, 4}, 0.01F, -9), {}, i8({}, 0.05F, 0)},
  };
  for (const auto& [name, a, b, own, result] : rows)
    one_layer("BatchMatMul-" + name, {a, b}, {result}, &INetwork::AddBatchMatMulLayer, own);
#endif
}

}  // namespace

void product_cases() {
  for (const auto family : {convolutions, fully_connected, matrices}) family();
}
