#pragma once

#include "backends/cpu/kernels.h"

namespace ulna::cpu {

// Lets a float32 kernel serve a node whose first input or output is quantized or float16, by converting around it.
// The kernel must not read other inputs of those kinds. Indices it writes as they are.
// Where `reads_stored` says so, the kernel gets its first input as it is stored. Nothing if they can't be converted.
std::optional<Step> float_step(const Request& request, std::string name, decltype(Kernel::prepare) prepare,
                               const std::function<bool(Inputs)>& reads_stored = nullptr);

}  // namespace ulna::cpu
