// The tiles for sets with dot products. Compiled without those, they are models for tests.
#include "backends/cpu/x86/dots.h"

namespace ulna::cpu::ULNA_SET {

extern const Tile kByteTile = with_halved<ByteDot>(make_tile<ByteDot>());
extern const Tile kWordTile = make_tile<WordDot>();
#if HWY_TARGET != HWY_AVX2
extern const Tile kBfloatTile = make_tile<BfloatDot>();
#endif

}  // namespace ulna::cpu::ULNA_SET
