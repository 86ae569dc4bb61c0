// Fits pictures and sounds to an input's size, layout and encoding.
#pragma once

#include "files/pictures.h"

namespace ulna::cli {

struct FitSettings {
  std::string mean;
  std::string deviation;
  bool is_bgr = false;
  int rate = 0;
};

// How a model sees a picture.
struct View {
  Size size;
  bool is_planar;
};

// A tensor, and how it was made from its file.
struct Fitted {
  Tensor tensor;
  std::string how = {};
  std::optional<View> view = {};
};

Fitted fit_picture(Bytes file, const Type& type, const FitSettings& settings);
Fitted fit_sound(Sound sound, const Type& type, const FitSettings& settings);
// The shape with its open dimensions set to hold `count` elements, if they can. An open batch is 1.
Shape shape_for(const Shape& shape, int64_t count);

}  // namespace ulna::cli
