#include "execute_network/formats.h"

#include <charconv>
#include <cmath>
#include <cstdio>
#include <nlohmann/json.hpp>

#include "media/findings.h"

namespace ulna::cli {
namespace {

// Calls take(text) for each stored number.
template <class Take>
void for_each_spelled(const Tensor& tensor, Place place, const Take& take) {
  std::array<char, 400> buffer{};  // The largest double, written out.
  const auto spell_all = [&](const auto& numbers, auto... style) {
    for (const auto number : numbers)
      take(std::string_view(buffer.data(), std::to_chars(buffer.begin(), buffer.end(), number, style...).ptr));
  };
  if (is_float(tensor.dtype()))
    spell_all(tensor.read<double>(), place == Place::console ? std::chars_format::fixed : std::chars_format::general,
              6);
  else if (tensor.dtype() == DType::u64)
    spell_all(tensor.read<uint64_t>());
  else
    spell_all(tensor.integers());
}

// As lists within lists.
std::string nested(const Tensor& tensor) {
  if (tensor.count() == 0) return "[]";
  std::vector<int64_t> sizes;
  for (int axis = 0; axis < tensor.rank(); ++axis) sizes.push_back(tensor.shape().count(axis, tensor.rank()));
  std::string text;
  int64_t done = 0;
  for_each_spelled(tensor, Place::file, [&](std::string_view number) {
    if (done > 0) text += ", ";
    for (const int64_t size : sizes) text += done % size == 0 ? "[" : "";
    if (number.ends_with("nan") || number.ends_with("inf"))
      text += format("\"{}\"", number.ends_with("nan") ? "nan" : number);
    else
      text += number;
    ++done;
    for (const int64_t size : sizes) text += done % size == 0 ? "]" : "";
  });
  return text;
}

std::string_view type_name(const Type& type) {
  switch (type.dtype) {
    case DType::f32:
      return "Float32";
    case DType::f16:
      return "Float16";
    case DType::bf16:
      return "BFloat16";
    case DType::u8:
      return "QAsymmU8";
    case DType::i8:
      return "QAsymmS8";
    case DType::i16:
      return "QSymmS16";
    case DType::i32:
      return "Signed32";
    case DType::i64:
      return "Signed64";
    case DType::boolean:
      return "Boolean";
    default:
      return to_string(type.dtype);
  }
}

std::string compact(const Shape& shape) {
  std::string text = to_string(shape);
  std::erase(text, ' ');
  return text;
}

std::string list_tensors(const std::vector<TensorInfo>& tensors) {
  std::string text;
  for (const auto& [name, type] : tensors) {
    text += format("{}, {}, {}", printable(name), compact(type.shape), type_name(type));
    if (type.is_quantized_per_tensor())
      text += format(" Quantization Offset: {} Quantization scale: {:g}", type.zero(), type.scale());
    text += '\n';
  }
  return text;
}

std::string layer_name(const Observation& seen) {
  const std::string name = name_of(seen.node);
  return name.empty() ? seen.node.outputs[seen.slot]->name : name;
}

Json event(int number, const std::vector<double>& seconds) {
  Json raw = Json::array();
  for (const double each : seconds) raw.push_back(each * 1e6);
  return {{"type", "Event"},
          {format("Wall clock time_#{}", number), {{"type", "Measurement"}, {"raw", raw}, {"unit", "us"}}}};
}

void add_measurements(Json& profile, double load_seconds, const Runs& runs) {
  // Runs may take different ways through a model, so a kernel is known by its nodes.
  std::vector<const Timing*> kernels;
  std::map<std::vector<const Node*>, std::vector<double>> seconds;
  std::vector<double> totals(runs.size());
  for (size_t run = 0; run < runs.size(); ++run)
    for (const Timing& timing : runs[run]) {
      const auto [entry, is_new] = seconds.try_emplace(timing.nodes, runs.size());
      if (is_new) kernels.push_back(&timing);
      entry->second[run] += timing.seconds;
      totals[run] = std::max(totals[run], timing.start_seconds + timing.seconds);
    }

  int number = 2;
  Json execute = event(number, totals);
  for (const Timing* kernel : kernels) {
    Json entry = event(++number, seconds[kernel->nodes]);
    if (!kernel->nodes.empty()) entry["GUID"] = format("{}", kernel->nodes[0]->id);
    execute[format("{}_{}_Execute_#{}", kernel->backend, kernel->kernel, number)] = std::move(entry);
  }
  profile["inference_measurements_#1"] = event(1, totals);
  profile["inference_measurements_#1"]["Execute_#2"] = std::move(execute);
  profile[format("loaded_network_measurements_#{}", number + 1)] = event(number + 1, {load_seconds});
}

void add_layer_details(Json& profile, const Model& model) {
  Json layers = Json::array();
  for (const Placement& placement : model.placement()) {
    const Node& node = *placement.node;
    Json layer = {{"Name", name_of(node)},        {"GUID", format("{}", node.id)},
                  {"Operator", node.op.name()},   {"Attributes", node.op.describe()},
                  {"Backend", placement.backend}, {"Kernel", placement.kernel}};
    for (const auto& [side, values] : {std::pair("Input", &node.inputs), std::pair("Output", &node.outputs)})
      for (size_t slot = 0; slot < values->size(); ++slot)
        if (const Value* value = (*values)[slot])
          layer[format("{} {}", side, slot)] = {{"Shape", compact(value->shape())},
                                                {"DataType", type_name(value->type)}};
    layers.push_back(std::move(layer));
  }
  profile["layer_details_#0"] = std::move(layers);
}

}  // namespace

std::string spell(const Tensor& tensor, Place place) {
  std::string text;
  for_each_spelled(tensor, place, [&](std::string_view number) { text.append(number) += ' '; });
  return text;
}

std::string network_info(const std::vector<TensorInfo>& inputs, const std::vector<TensorInfo>& outputs) {
  return format("===== Network Info =====\nInputs in order:\n{}Outputs in order:\n{}", list_tensors(inputs),
                list_tensors(outputs));
}

double byte_error(const Tensor& a, const Tensor& b) {
  require(a.dtype() == b.dtype() && a.count() == b.count(), "{} can't be compared with {}", a, b);
  const size_t size = a.byte_size();
  const auto* first = reinterpret_cast<const uint8_t*>(a.bytes());
  const auto* second = reinterpret_cast<const uint8_t*>(b.bytes());
  double sum = 0;
  for (size_t i = 0; i < size; ++i) sum += (first[i] - second[i]) * (first[i] - second[i]);
  return size == 0 ? 0 : std::sqrt(sum / static_cast<double>(size));
}

double largest_difference(const Tensor& a, const Tensor& b) {
  const std::vector<double> first = a.dequantized().read<double>();
  const std::vector<double> second = b.dequantized().read<double>();
  double largest = 0;
  for (size_t i = 0; i < first.size(); ++i) {
    if (std::isnan(first[i]) != std::isnan(second[i])) return NAN;
    largest = std::fmax(largest, std::abs(first[i] - second[i]));
  }
  return largest;
}

std::string describe_layer_output(const Observation& seen) {
  const Tensor& tensor = seen.tensor;
  const Range range = range_of(tensor);
  std::string line = to_text({{"layerGuid", seen.node.id},
                              {"layerName", layer_name(seen)},
                              {"outputSlot", seen.slot},
                              {"shape", std::vector(tensor.shape().begin(), tensor.shape().end())},
                              {"min", to_number(range.low)},
                              {"max", to_number(range.high)}});
  line.pop_back();
  return line + ",\"data\":" + nested(tensor) + "}\n";
}

std::string file_name_for(const Observation& seen) {
  constexpr size_t kLongest = 200;
  std::string name = layer_name(seen).substr(0, kLongest);
  std::ranges::replace_if(name, [](uint8_t letter) { return std::isalnum(letter) == 0 && letter != '-'; }, '_');
  return format("{}_{}_{}.numpy", seen.node.id, name, seen.slot);
}

void print_profile(const Model& model, bool with_details, double load_seconds, const Runs& runs) {
  Json profile = Json::object();
  if (with_details) add_layer_details(profile, model);
  if (!runs.empty()) add_measurements(profile, load_seconds, runs);
  std::puts(Json{{"ArmNN", profile}}.dump(1, '\t', true, Json::error_handler_t::replace).c_str());
}

}  // namespace ulna::cli
