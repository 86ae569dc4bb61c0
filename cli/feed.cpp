#include "feed.h"

#include <algorithm>
#include <charconv>
#include <random>

#include "api/load.h"
#include "core/system.h"
#include "report.h"

namespace ulna::cli {
namespace {

// "16000" and "1,2,3" are values, unless there is such a file.
bool is_literal(const std::string& text) {
  std::error_code error;
  if (std::filesystem::exists(text, error)) return false;
  for (const DType dtype : {DType::f64, DType::boolean}) {
    try {
      return parse_numbers(text.substr(0, text.find(',')), dtype).count() > 0;
    } catch (const Error&) {
      continue;
    }
  }
  return false;
}

Tensor fit_numbers(const Tensor& numbers, const Type& type) {
  const Type fitted = type.with(shape_for(type.shape, numbers.count()));
  require(numbers.count() == fitted.shape.count(), "{} numbers do not fill {}{}", numbers.count(), type,
          type.shape.is_static() ? format(", which takes {}", type.shape.count()) : "");
  return numbers.as(fitted);
}

// One number fills the whole input.
Tensor fit_literal(const std::string& text, const Type& type) {
  const Tensor numbers = parse_numbers(text, type.dtype);
  if (numbers.count() != 1) return fit_numbers(numbers, type);
  Tensor filled = Tensor::uninitialized(type.with(type.shape.is_ranked() ? shape_for(type.shape, 1) : Shape()));
  for (size_t at = 0; at < filled.byte_size(); at += numbers.byte_size())
    std::copy_n(numbers.bytes(), numbers.byte_size(), filled.bytes() + at);
  return filled;
}

// One batch, of a picture or a sentence of a usual size.
Shape invent_shape(const Shape& declared) {
  require(declared.is_ranked(), "its shape is open: give --shape");
  Shape shape = declared;
  for (int axis = 0; axis < shape.rank(); ++axis)
    if (!is_known(shape[axis])) shape[axis] = axis == 0 ? 1 : shape.rank() == 4 ? 224 : 128;
  return shape;
}

Fitted invent(const Type& declared) {
  const Type type = declared.with(invent_shape(declared.shape));
  // Other integers are indices, masks or sizes, for which 1 is the safest guess.
  const bool is_signal =
      is_float(type.dtype) || type.is_quantized() || (is_integer(type.dtype) && size_of(type.dtype) == 1);
  if (!is_signal) return {fit_literal("1", type), format("invented {}, all ones", type)};
  const auto low = static_cast<float>(is_float(type.dtype) ? 0 : lowest(type.dtype));
  const auto high = static_cast<float>(is_float(type.dtype) ? 1 : highest(type.dtype));
  const Tensor real = Tensor::uninitialized({DType::f32, type.shape});
  std::minstd_rand random(1);
  std::uniform_real_distribution<float> uniform(low, high);
  for (float& number : real.elements<float>()) number = uniform(random);
  return {real.cast(type.dtype).as(type), format("invented {}, random from {} to {}", type, low, high)};
}

Fitted invent_zeros(const Type& declared) {
  const Type type = declared.with(invent_shape(declared.shape));
  return {Tensor::zeros(type), format("invented {}, all zeros", type)};
}

Tensor fit_array(const Tensor& array, const Type& type) {
  require(array.dtype() == type.dtype && may_equal(array.shape(), type.shape), "expected {}, not {}", type, array);
  return array;
}

}  // namespace

Tensor parse_array(Bytes bytes, const Type& type, std::string_view name) {
  if (is_npy(bytes)) return fit_array(parse_npy(bytes), type);
  return fit_numbers(parse_numbers(as_text(bytes), type.dtype, name), type);
}

Feeder::Feeder(const Model& model, const FeedSettings& settings)
    : fit_settings_(settings), quantizes_(settings.quantizes), inputs_(model.inputs()) {
  const auto& stored = model.metadata();
  if (settings.mean.empty() && settings.deviation.empty() && stored.contains("mean") && stored.contains("std")) {
    fit_settings_.mean = stored.at("mean");
    fit_settings_.deviation = stored.at("std");
  }
  if (settings.rate == 0 && stored.contains("sample_rate")) {
    const std::string& rate = stored.at("sample_rate");
    std::from_chars(rate.data(), rate.data() + rate.size(), fit_settings_.rate);
  }
  feed_.tensors.resize(inputs_.size());
  for (const std::string& text : settings.shapes) {
    const auto [name, dims] = split_assignment("--shape", text);
    set_shape(find_tensor(inputs_, name, "input"), dims);
  }
  for (const std::string& text : settings.named) {
    const auto assignment = split_assignment("-i", text);
    const size_t index = find_tensor(inputs_, assignment.first, "input");
    const std::string& value = assignment.second;
    if (is_literal(value))
      set(index, value, [&](const Type& type) { return take_numbers(type, std::bind_front(fit_literal, value)); });
    else
      read_input(index, value);
  }
}

size_t Feeder::open_count() const {
  return std::ranges::count_if(feed_.tensors, [](const Tensor& tensor) { return !tensor; });
}

void Feeder::set_shape(size_t index, const std::string& dims) {
  Type& type = inputs_[index].type;
  within(format("{}: shape {}", place(index), dims), [&] {
    const Shape shape(parse_numbers(dims, DType::u32).integers());
    require(may_equal(shape, type.shape), "the model takes {}", type.shape);
    type.shape = shape;
  });
}

void Feeder::read_input(size_t index, const std::string& path) {
  set(index, path, [&](const Type& type) { return read_file(path, type); });
}

void Feeder::read_files(const std::vector<std::string>& paths) {
  for (const std::string& path : paths)
    if (is_npz(path)) within(path, [&] { read_archive(path); });
  for (const std::string& path : paths)
    if (!is_npz(path)) read_input(next_open(path), path);
}

Feed Feeder::finish(Missing missing) {
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (feed_.tensors[i]) continue;
    require_usage(missing != Missing::refuse, "input \"{}\", {}, is not given: name a file, or use -i NAME=VALUE",
                  inputs_[i].name, inputs_[i].type);
    set(i, "", missing == Missing::zeros ? invent_zeros : invent);
  }
  return feed_;
}

std::string Feeder::place(size_t index) const { return format("input \"{}\"", inputs_[index].name); }

size_t Feeder::next_open(const std::string& what) const {
  const auto open = std::ranges::find_if(feed_.tensors, [](const Tensor& tensor) { return !tensor; });
  require_usage(open != feed_.tensors.end(), "no input is left for {}: the model has {}", what, inputs_.size());
  return open - feed_.tensors.begin();
}

void Feeder::set(size_t index, const std::string& source, const std::function<Fitted(const Type&)>& make) {
  require_usage(!feed_.tensors[index], "{} is given twice", place(index));
  const Fitted fitted =
      within(place(index) + (source.empty() ? "" : ": ") + source, [&] { return make(inputs_[index].type); });
  feed_.tensors[index] = fitted.tensor;
  if (!fitted.how.empty()) feed_.notes.push_back(format("{}: {}", place(index), fitted.how));
  if (!fitted.view || feed_.view) return;
  feed_.view = fitted.view;
  feed_.picture_path = source;
}

Fitted Feeder::read_file(const std::string& path, const Type& type) {
  const MappedFile file(path);
  const Bytes bytes = file.bytes();
  require(!bytes.empty(), "is empty");
  if (is_picture(bytes) || is_sound(bytes)) {
    feed_.has_media = true;
    return is_sound(bytes) ? fit_sound(read_sound(path), type, fit_settings_) : fit_picture(bytes, type, fit_settings_);
  }
  return take_numbers(type, [&](const Type& given) {
    if (is_npz(path)) {
      const Arrays arrays = read_npz(path);
      require(arrays.size() == 1, "holds {} arrays for one input", arrays.size());
      return fit_array(arrays[0].second, given);
    }
    require(is_npy(bytes) || !path.ends_with(".npy"), "is not a .npy file");
    require(is_npy(bytes) || is_text(bytes), "is not JPEG, PNG, BMP, WAV, FLAC, .npy, .npz or text");
    return parse_array(bytes, given);
  });
}

// The numbers are stored ones, unless they are to be quantized.
Fitted Feeder::take_numbers(const Type& type, const std::function<Tensor(const Type&)>& read) const {
  if (!quantizes_ || !type.is_quantized()) return {read(type)};
  return {read({DType::f32, type.shape}).encoded(type)};
}

// By name. numpy.savez calls the arrays that it gets without names arr_0, arr_1 and so on, and these go in order.
void Feeder::read_archive(const std::string& path) {
  const MappedFile readable(path);
  for (const auto& member : read_npz(path)) {
    const std::string& name = member.first;
    const bool is_unnamed = name.starts_with("arr_") && std::ranges::count(inputs_, name, &TensorInfo::name) == 0;
    set(is_unnamed ? next_open(name) : find_tensor(inputs_, name, "input"), "", [&](const Type& type) {
      return take_numbers(type, [&](const Type& given) { return fit_array(member.second, given); });
    });
  }
}

Parameters FeedSettings::parameters() {
  return {
      {"inputs", "FILE", "Pictures, sounds, .npy or text, in the order of the inputs; or .npz, by name", &files},
      {"-i,--input", "NAME=VALUE", "An input by name: a file, or numbers such as 16000 or 1,2,3", &named},
      {"--shape", "NAME=1,3,224,224", "The shape of an input that the model leaves open", &shapes},
      {"--mean", "N[,N,N]", "Subtracted from a picture's pixels, which run from 0 to 255", &mean},
      {"--std", "N[,N,N]", "Divides the pixels after that", &deviation},
      {"--bgr", "", "Give a picture's channels as blue, green, red", &is_bgr},
      {"--rate", "HZ", "Resample a sound (default: to the model's own rate, if it has one)", &rate},
      {"--quantize", "", "Arrays and numbers for a quantized input are real numbers", &quantizes},
  };
}

std::vector<std::string> FeedSettings::paths() const {
  std::vector<std::string> all = files;
  for (const std::string& text : named) all.push_back(split_assignment("-i", text).second);
  return all;
}

Feed read_feed(const Model& model, const FeedSettings& settings, Missing missing) {
  Feeder feeder(model, settings);
  feeder.read_files(settings.files);
  Feed feed = feeder.finish(missing);
  for (const std::string& text : feed.notes) note(text);
  return feed;
}

}  // namespace ulna::cli
