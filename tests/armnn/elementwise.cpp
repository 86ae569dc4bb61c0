#include "net.h"

namespace {

// Both releases save SoftReLu as Sigmoid.
void activations() {
  using enum ActivationFunction;
  for (const auto& [name, function] : Named<ActivationFunction>{{"sigmoid", Sigmoid},
                                                                {"tanh", TanH},
                                                                {"linear", Linear},
                                                                {"relu", ReLu},
                                                                {"bounded_relu", BoundedReLu},
                                                                {"leaky_relu", LeakyReLu},
                                                                {"abs", Abs},
                                                                {"sqrt", Sqrt},
                                                                {"square", Square},
                                                                {"elu", Elu},
                                                                {"hard_swish", HardSwish}})
    one_layer("Activation-" + name, {f32({2, 8}, function == Sqrt ? 0 : -4, 4)}, {}, &INetwork::AddActivationLayer,
              ActivationDescriptor(function, 1.5F, -0.5F));
  one_layer("Activation-uint8", {u8({2, 8}, 0.03F, 120)}, {u8({}, 0.01F, 130)}, &INetwork::AddActivationLayer,
            ActivationDescriptor(TanH, 1.2F, 0.5F));
  one_layer("Activation-int16", {i16({2, 8}, 0.002F)}, {i16({}, 0.0001F)}, &INetwork::AddActivationLayer,
            ActivationDescriptor(Sigmoid));
  one_layer("Activation-float16", {f16({2, 8})}, {}, &INetwork::AddActivationLayer, ActivationDescriptor(Elu, 0.5F));
}

void unary() {
  using enum UnaryOperation;
  Named<UnaryOperation> operations = {{"abs", Abs}, {"exp", Exp}, {"neg", Neg}, {"rsqrt", Rsqrt}, {"sqrt", Sqrt}};
#if IS_NEW
  operations.insert(operations.end(), {{"log", Log}, {"sin", Sin}, {"ceil", Ceil}});
  one_layer("ElementwiseUnary-not", {flags({2, 4})}, {}, &INetwork::AddElementwiseUnaryLayer,
            ElementwiseUnaryDescriptor(LogicalNot));
#endif
  for (const auto& [name, operation] : operations)
    one_layer("ElementwiseUnary-" + name, {f32({2, 4}, name == "log" || name.ends_with("sqrt") ? 0.25F : -2)}, {},
              &INetwork::AddElementwiseUnaryLayer, ElementwiseUnaryDescriptor(operation));
  one_layer("Floor", {f32({2, 4})}, {}, &INetwork::AddFloorLayer);
}

void binary() {
  const std::vector<Spec> reals = {f32({2, 1, 4}), f32({1, 3, 4}, 0.25F)};
  const std::vector<Spec> bytes = {u8({2, 1, 4}, 0.02F, 128), u8({1, 3, 4}, 0.011F, 90)};
  for (const auto& [name, add_layer] :
       Named<decltype(&INetwork::AddAdditionLayer)>{{"Addition", &INetwork::AddAdditionLayer},
                                                    {"Subtraction", &INetwork::AddSubtractionLayer},
                                                    {"Multiplication", &INetwork::AddMultiplicationLayer},
                                                    {"Division", &INetwork::AddDivisionLayer},
                                                    {"Minimum", &INetwork::AddMinimumLayer},
                                                    {"Maximum", &INetwork::AddMaximumLayer},
                                                    {"Prelu", &INetwork::AddPreluLayer}}) {
    one_layer(name, reals, {}, add_layer);
    one_layer(name + "-uint8", bytes, {u8({}, 0.037F, 120)}, add_layer);
  }
  one_layer("Division-int32", {i32({12}, -50, 50), i32({12}, 2, 7)}, {}, &INetwork::AddDivisionLayer);

  using enum ComparisonOperation;
  for (const auto& [name, operation] : Named<ComparisonOperation>{{"equal", Equal},
                                                                  {"greater", Greater},
                                                                  {"greater_or_equal", GreaterOrEqual},
                                                                  {"less", Less},
                                                                  {"less_or_equal", LessOrEqual},
                                                                  {"not_equal", NotEqual}})
    one_layer("Comparison-" + name, {f32({4, 4}, 0, 0.04F), f32({1, 4}, 0, 0.04F)}, {flags()},
              &INetwork::AddComparisonLayer, ComparisonDescriptor(operation));
  one_layer("Comparison-uint8", bytes, {flags()}, &INetwork::AddComparisonLayer, ComparisonDescriptor(Less));

#if IS_NEW
  using enum BinaryOperation;
  for (const auto& [name, operation] : Named<BinaryOperation>{{"add", Add},
                                                              {"div", Div},
                                                              {"maximum", Maximum},
                                                              {"minimum", Minimum},
                                                              {"mul", Mul},
                                                              {"sub", Sub},
                                                              {"squared_difference", SqDiff},
                                                              {"power", Power}})
    one_layer("ElementwiseBinary-" + name, {f32({2, 3, 4}, 0.25F), f32({4}, 0.25F)}, {},
              &INetwork::AddElementwiseBinaryLayer, ElementwiseBinaryDescriptor(operation));
  for (const auto& [name, operation] : Named<LogicalBinaryOperation>{{"and", LogicalBinaryOperation::LogicalAnd},
                                                                     {"or", LogicalBinaryOperation::LogicalOr}})
    one_layer("LogicalBinary-" + name, {flags({4, 4}), flags({4, 4})}, {}, &INetwork::AddLogicalBinaryLayer,
              LogicalBinaryDescriptor(operation));
#endif
}

void conversions() {
  one_layer("Quantize", {f32({2, 8})}, {i8({}, 0.013F, -5)}, &INetwork::AddQuantizeLayer);
  one_layer("Quantize-again", {u8({2, 8}, 0.02F, 100)}, {i8({}, 0.013F, -5)}, &INetwork::AddQuantizeLayer);
  one_layer("Dequantize", {u8({2, 8}, 0.02F, 100)}, {f32()}, &INetwork::AddDequantizeLayer);
  one_layer("Dequantize-to_float16", {i16({2, 8}, 0.02F)}, {f16()}, &INetwork::AddDequantizeLayer);
#if IS_NEW
  one_layer("Dequantize-per_axis", {symmetric({2, 3}, {0.1F, 0.2F, 0.3F}, 1)}, {f32()}, &INetwork::AddDequantizeLayer);
  for (const auto& [name, types] :
       Named<std::pair<Spec, Spec>>{{"float_to_int32", {f32({16}, -9, 9), i32()}},
                                    {"float_to_uint8", {f32({16}, -99, 300), u8({}, 0.5F, 3)}},
                                    {"int32_to_float", {i32({8}), f32()}},
                                    {"uint8_to_float", {u8({8}, 0.5F, 3), f32()}},
                                    {"int8_to_uint8", {i8({8}, 0.5F, 3), u8({}, 0.1F, 9)}},
                                    {"float_to_float16", {f32({8}), f16()}}})
    one_layer("Cast-" + name, {types.first}, {types.second}, &INetwork::AddCastLayer);
#endif
}

void constants() {
  for (const auto& [name, spec] :
       Named<Spec>{{"float32", f32()}, {"int32", i32()}, {"uint8", u8({}, 0.1F, 128)}, {"int16", i16({}, 0.1F)}}) {
    Net net("Constant-" + name);
    net.save(
        net.add(net->AddAdditionLayer(), {net.input(spec.with({2, 3})), net.constant(net.tensor(spec.with({2, 3})))}));
  }
}

void markers() {
  one_layer("Switch", {f32({2, 3}), f32({2, 3})}, {}, &INetwork::AddSwitchLayer);
  one_layer("Merge", {f32({2, 3}), f32({2, 3})}, {}, &INetwork::AddMergeLayer);
  one_layer("StandIn", {f32({2, 3})}, {f32({4})}, &INetwork::AddStandInLayer, StandInDescriptor(1, 1));
}

}  // namespace

void elementwise_cases() {
  for (const auto family : {activations, unary, binary, conversions, constants, markers}) family();
}
