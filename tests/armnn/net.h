// A tiny network that Arm NN itself saves and runs. It builds against 20.08 and 23.08, and is no part of ulna's build.
#pragma once

#include <algorithm>
#include <armnn/ArmNN.hpp>
#include <deque>
#include <random>
#include <string>
#include <vector>

// Whether this is 23.08, which has more layers, and takes weights as inputs.
#define IS_NEW (ARMNN_MAJOR_VERSION >= 33)

using namespace armnn;
using Dims = std::vector<unsigned>;

// A tensor's type, and the range that its stored numbers are drawn from.
struct Spec {
  Dims shape = {};  // Of a result: empty to let Arm NN work it out.
  DataType type = DataType::Float32;
  float low = -2, high = 2;
  std::vector<float> scales = {};
  int zero = 0;
  unsigned axis = 0;

  Spec with(const Dims& other) const { return {other, type, low, high, scales, zero, axis}; }
  TensorInfo info() const;
};

inline Spec f32(const Dims& shape = {}, float low = -2, float high = 2) {
  return {shape, DataType::Float32, low, high};
}
inline Spec f16(const Dims& shape = {}) { return {shape, DataType::Float16}; }
inline Spec flags(const Dims& shape = {}) { return {shape, DataType::Boolean, 0, 1}; }
inline Spec i32(const Dims& shape = {}, float low = -9, float high = 9) {
  return {shape, DataType::Signed32, low, high};
}
inline Spec u8(const Dims& shape, float scale, int zero) { return {shape, DataType::QAsymmU8, 0, 255, {scale}, zero}; }
inline Spec i8(const Dims& shape, float scale, int zero) {
  return {shape, DataType::QAsymmS8, -128, 127, {scale}, zero};
}
inline Spec symmetric(const Dims& shape, const std::vector<float>& scales, unsigned axis = 0) {
  return {shape, DataType::QSymmS8, -127, 127, scales, 0, axis};
}
inline Spec i16(const Dims& shape, float scale) { return {shape, DataType::QSymmS16, -2000, 2000, {scale}}; }
inline Spec sums(const Dims& shape, const std::vector<float>& scales) {
  return {shape, DataType::Signed32, -2000, 2000, scales};
}

template <class T>
using Named = std::vector<std::pair<std::string, T>>;

inline const Named<DataLayout> kLayouts = {{"nhwc", DataLayout::NHWC}, {"nchw", DataLayout::NCHW}};

// A channels-last shape, in a layout.
inline Dims laid_out(DataLayout layout, Dims dims) {
  if (GetDataLayoutName(layout)[1] == 'C') std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  return dims;
}

using Slots = std::vector<IOutputSlot*>;

class Net {
 public:
  explicit Net(std::string name) : name_(std::move(name)) {}
  INetwork* operator->() const { return network_.get(); }

  // These are filled with `numbers`, or else with random ones.
  IOutputSlot* input(const Spec& spec, const std::vector<float>& numbers = {});
  const ConstTensor& tensor(const Spec& spec, const std::vector<float>& numbers = {});
  IOutputSlot* constant(const ConstTensor& tensor);

  // Results that are not described are like the first input. The shape rule also sees the shapes of `members`.
  Slots add(IConnectableLayer* layer, const Slots& inputs, const std::vector<Spec>& results = {},
            const std::vector<TensorShape>& members = {});
  // Writes NAME.armnn, and NAME.in0.npy, NAME.constant0.npy, ...
  void save_without_answer(const Slots& outputs);
  // The same, and NAME.out0.npy, ... if CpuRef can run it.
  void save(const Slots& outputs);

 private:
  void run(const Slots& outputs);

  std::string name_;
  INetworkPtr network_ = INetwork::Create();
  std::mt19937 random_{1};
  std::deque<std::vector<char>> storage_;
  std::deque<ConstTensor> tensors_;
  InputTensors inputs_;
};

// The common case: one layer, of random inputs.
template <class AddLayer, class... Descriptor>
void one_layer(const std::string& name, const std::vector<Spec>& inputs, const std::vector<Spec>& results,
               AddLayer add_layer, const Descriptor&... descriptor) {
  Net net(name);
  Slots slots;
  for (const Spec& input : inputs) slots.push_back(net.input(input));
  net.save(net.add((net.operator->()->*add_layer)(descriptor..., name.c_str()), slots, results));
}

void elementwise_cases();
void movement_cases();
void product_cases();
void recurrent_cases();
void statistics_cases();
