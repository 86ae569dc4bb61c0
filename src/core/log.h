// For ulna's own parts that a host loads, which may or may not have said where messages go.
#pragma once

#include "ulna/error.h"

namespace ulna {

// Sets the log callback, unless there is one.
void offer_log_callback(LogCallback callback);

}  // namespace ulna
