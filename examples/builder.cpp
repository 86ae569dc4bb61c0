// Makes a network for exclusive or, layer by layer.
#include <ulna/builder.h>

#include <cstdio>

int main() {
  using namespace ulna;

  Builder builder;
  Operand x = builder.input("bits", {DType::f32, {kUnknown, 2}});
  x = builder.add(layers::FullyConnected{}, {x, Tensor::of<float>({1, 1, 1, 1}, {2, 2}), Tensor::list<float>({0, -1})});
  x = builder.add(layers::Activation{layers::ActivationFn::relu}, {x});
  builder.output("xor", builder.add(layers::FullyConnected{}, {x, Tensor::of<float>({1, -2}, {1, 2})}));

  const Model model = builder.build();
  const NamedTensors outputs = model.run({{"bits", Tensor::of<float>({0, 0, 0, 1, 1, 0, 1, 1}, {4, 2})}});
  for (const float bit : outputs.at("xor").elements<float>()) std::printf("%g ", bit);
  std::puts("");
}
