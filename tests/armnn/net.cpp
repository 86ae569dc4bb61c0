// usage: generate BACKENDS_FOLDER. Writes every case into the current folder.
#include "net.h"

#include <armnnSerializer/ISerializer.hpp>
#include <cstring>
#include <fstream>
#include <iostream>
#include <map>

namespace {

// Binding ids are neither positions nor layer indices, so that a reader can't mix them up unnoticed.
constexpr int kFirstInput = 70;
constexpr int kFirstOutput = 40;

IRuntime* runtime = nullptr;

template <class T>
void append(std::vector<char>& bytes, float number) {
  const auto element = static_cast<T>(number);
  bytes.resize(bytes.size() + sizeof element);
  std::memcpy(&bytes[bytes.size() - sizeof element], &element, sizeof element);
}

struct Element {
  const char* numpy;
  void (*append)(std::vector<char>&, float);
};

const std::map<DataType, Element> kElements = {
    {DataType::Float32, {"<f4", append<float>}},    {DataType::Float16, {"<f2", append<_Float16>}},
    {DataType::Signed32, {"<i4", append<int32_t>}}, {DataType::Boolean, {"|b1", append<bool>}},
    {DataType::QAsymmU8, {"|u1", append<uint8_t>}}, {DataType::QAsymmS8, {"|i1", append<int8_t>}},
    {DataType::QSymmS8, {"|i1", append<int8_t>}},   {DataType::QSymmS16, {"<i2", append<int16_t>}},
#if IS_NEW
    {DataType::Signed64, {"<i8", append<int64_t>}},
#endif
};

void write_npy(const std::string& stem, size_t number, const TensorInfo& info, const void* elements) {
  std::string header =
      std::string("{'descr':'") + kElements.at(info.GetDataType()).numpy + "','fortran_order':False,'shape':(";
  if (info.GetShape().GetDimensionality() != Dimensionality::Scalar)
    for (unsigned axis = 0; axis < info.GetNumDimensions(); ++axis)
      header += std::to_string(info.GetShape()[axis]) + ",";
  header += ")}\n";
  std::ofstream file(stem + std::to_string(number) + ".npy", std::ios::binary);
  file << "\x93NUMPY\x01" << '\0' << static_cast<char>(header.size()) << '\0' << header;
  file.write(static_cast<const char*>(elements), info.GetNumBytes());
}

}  // namespace

TensorInfo Spec::info() const {
  const TensorShape dims =
      shape.empty() ? TensorShape(Dimensionality::Scalar) : TensorShape(shape.size(), shape.data());
  if (scales.size() > 1) return {dims, type, scales, axis};
  return scales.empty() ? TensorInfo(dims, type) : TensorInfo(dims, type, scales[0], zero);
}

const ConstTensor& Net::tensor(const Spec& spec, const std::vector<float>& numbers) {
  TensorInfo info = spec.info();
#if IS_NEW
  info.SetConstant();
#endif
  const bool is_float = spec.type == DataType::Float32 || spec.type == DataType::Float16;
  const float step = is_float ? 1.0F / 64 : 1;
  const auto choices = static_cast<unsigned>((spec.high - spec.low) / step) + 1;
  std::vector<char>& bytes = storage_.emplace_back();
  for (unsigned i = 0; i < info.GetNumElements(); ++i)
    kElements.at(spec.type).append(bytes, numbers.empty() ? spec.low + random_() % choices * step : numbers.at(i));
  return tensors_.emplace_back(info, bytes.data());
}

IOutputSlot* Net::input(const Spec& spec, const std::vector<float>& numbers) {
  const int id = kFirstInput + static_cast<int>(inputs_.size());
  inputs_.emplace_back(id, tensor(spec, numbers));
  tensors_.pop_back();
  IOutputSlot& slot = network_->AddInputLayer(id, ("in" + std::to_string(id - kFirstInput)).c_str())->GetOutputSlot(0);
  slot.SetTensorInfo(spec.info());
  return &slot;
}

IOutputSlot* Net::constant(const ConstTensor& tensor) {
  IOutputSlot& slot = network_->AddConstantLayer(tensor)->GetOutputSlot(0);
  slot.SetTensorInfo(tensor.GetInfo());
  return &slot;
}

Slots Net::add(IConnectableLayer* layer, const Slots& inputs, const std::vector<Spec>& results,
               const std::vector<TensorShape>& members) {
  std::vector<TensorShape> shapes;
  for (unsigned i = 0; i < inputs.size(); ++i) {
    inputs[i]->Connect(layer->GetInputSlot(i));
    shapes.push_back(inputs[i]->GetTensorInfo().GetShape());
  }
  shapes.insert(shapes.end(), members.begin(), members.end());
  Slots slots;
  for (unsigned i = 0; i < layer->GetNumOutputSlots(); ++i) {
    TensorInfo info = i < results.size() ? results[i].info() : inputs[0]->GetTensorInfo();
    if ((i >= results.size() || results[i].shape.empty()) && layer->GetName() != std::string("Rank"))
      info.SetShape(layer->InferOutputShapes(shapes).at(i));
    slots.push_back(&layer->GetOutputSlot(i));
    slots.back()->SetTensorInfo(info);
  }
  return slots;
}

void Net::save_without_answer(const Slots& outputs) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string name = "out" + std::to_string(i);
    outputs[i]->Connect(network_->AddOutputLayer(kFirstOutput + static_cast<int>(i), name.c_str())->GetInputSlot(0));
  }
  const auto serializer = armnnSerializer::ISerializer::Create();
  serializer->Serialize(*network_);
  std::ofstream file(name_ + ".armnn", std::ios::binary);
  serializer->SaveSerializedToStream(file);
  for (size_t i = 0; i < inputs_.size(); ++i)
    write_npy(name_ + ".in", i, inputs_[i].second.GetInfo(), inputs_[i].second.GetMemoryArea());
  for (size_t i = 0; i < tensors_.size(); ++i)
    write_npy(name_ + ".constant", i, tensors_[i].GetInfo(), tensors_[i].GetMemoryArea());
}

void Net::save(const Slots& outputs) {
  save_without_answer(outputs);
  try {
    run(outputs);
  } catch (const Exception& error) {
    std::cerr << name_ << " has no answer: " << error.what() << '\n';
  }
}

void Net::run(const Slots& outputs) {
  IOptimizedNetworkPtr optimized = Optimize(*network_, {Compute::CpuRef}, runtime->GetDeviceSpec());
  NetworkId id = 0;
  std::string problem = "CpuRef lacks a layer";
  if (!optimized || runtime->LoadNetwork(id, std::move(optimized), problem) != Status::Success)
    throw Exception(problem);
  OutputTensors results;
  for (const IOutputSlot* output : outputs) {
    const TensorInfo& info = output->GetTensorInfo();
    results.emplace_back(kFirstOutput + results.size(), Tensor(info, storage_.emplace_back(info.GetNumBytes()).data()));
  }
  if (runtime->EnqueueWorkload(id, inputs_, results) != Status::Success) throw Exception("the run failed");
  runtime->UnloadNetwork(id);
  for (size_t i = 0; i < results.size(); ++i)
    write_npy(name_ + ".out", i, results[i].second.GetInfo(), results[i].second.GetMemoryArea());
}

int main(int /*count*/, char** arguments) {
  IRuntime::CreationOptions options;
  options.m_DynamicBackendsPath = arguments[1];
  const IRuntimePtr owner = IRuntime::Create(options);
  runtime = owner.get();
  for (const auto family : {elementwise_cases, movement_cases, product_cases, recurrent_cases, statistics_cases})
    family();
}
