#pragma once

#include <vector>

#include "core/text.h"
#include "ulna/error.h"

namespace ulna {

// An error with a line for each of several faults. Its message is printable but for those line breaks, so whoever
// would escape it passes it on as it is.
class ListError : public Error {
 public:
  ListError(std::string_view heading, const std::vector<std::string>& faults) : Error(joined(heading, faults)) {}
  ListError(std::string_view prefix, const ListError& inner) : Error(printable(prefix) + inner.what()) {}

 private:
  static std::string joined(std::string_view heading, const std::vector<std::string>& faults) {
    std::string text = printable(heading);
    for (const std::string& fault : faults) text += "\n  " + printable(fault);
    return text;
  }
};

}  // namespace ulna
