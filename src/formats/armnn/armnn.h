#pragma once

#include "formats/import.h"

namespace ulna {

// Arm NN writes no identifier, so this is a guess, to be made once the other formats are ruled out.
bool looks_like_armnn(std::span<const std::byte> bytes);
Imported import_armnn(const ImportRequest& request);
std::vector<SupportedOperator> armnn_operators();

}  // namespace ulna
