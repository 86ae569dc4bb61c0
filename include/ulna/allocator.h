// Tensors in the caller's own memory.
#pragma once

#include <memory_resource>

namespace ulna {

// From now on, the process takes the host memory for weights, arenas, state and outputs from `allocator`, or from the
// C library if that is null. Any thread may call the allocator. Each block goes back to the allocator that gave it,
// which must last until then. Returns the one that was set before.
std::pmr::memory_resource* set_allocator(std::pmr::memory_resource* allocator);

}  // namespace ulna
