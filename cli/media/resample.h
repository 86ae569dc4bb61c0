// Pictures and sounds at another size.
#pragma once

#include "files/pictures.h"

namespace ulna::cli {

// As float32[height, width, channels], from 0 to 255.
Tensor resize_picture(const Tensor& pixels, Size size);
Sound resample(const Sound& sound, int rate);

}  // namespace ulna::cli
