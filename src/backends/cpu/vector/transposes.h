// Routines of transposes.cpp, which stand in the tables of other files.
#pragma once

#include "backends/cpu/vector/simd.h"

namespace ulna::cpu::ULNA_SET {

// For T of uint8_t, uint16_t and uint32_t.
template <class T>
void transpose(const void* source, int64_t from_stride, void* target, int64_t to_stride, int64_t rows, int64_t columns);

}  // namespace ulna::cpu::ULNA_SET
