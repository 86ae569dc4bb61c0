#include "backends/cpu/isa.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <cpuid.h>
#endif

#include "core/system.h"

#define ULNA_DECLARE_SET(set)                        \
  namespace set {                                    \
  extern const TileRoutines kTiles;                  \
  extern const WindowRoutines kWindows;              \
  extern const ConvertRoutines kConversions;         \
  extern const ElementRoutines kElements;            \
  extern const RowRoutines kRows;                    \
  extern const ColumnRoutines kColumns;              \
  extern const WinogradRoutines kWinograd;           \
  extern const RecodeRoutines kRecoders;             \
  extern const SmallWeightRoutines kSmallWeights[2]; \
  }
#define ULNA_ROUTINES(set)                                                                                  \
  set::kTiles, set::kWindows, set::kConversions, set::kElements, set::kRows, set::kColumns, set::kWinograd, \
      set::kRecoders, set::kSmallWeights
#define ULNA_DECLARE_EXTENSIONS(set)                                                                     \
  namespace set {                                                                                        \
  extern const Tile kByteTile, kWordTile, kBfloatTile, kPairedTile, kMatrixTile, kMatrixTilesOfParts[3]; \
  void depthwise_dots(const DotRow&);                                                                    \
  }

namespace ulna::cpu {

#ifdef __aarch64__

ULNA_DECLARE_SET(neon)
ULNA_DECLARE_EXTENSIONS(dotprod)
ULNA_DECLARE_EXTENSIONS(i8mm)

namespace {

bool has_neon() { return true; }
bool has_dotprod() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
bool has_i8mm() { return has_dotprod() && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0; }
bool has_bf16() { return has_i8mm() && (getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0; }

// The costs follow from counts of instructions, not from timings.
constexpr Recoding kOnBf16[] = {{"bf16", Precision::bf16, neon::kRecoders.to_bfloats, i8mm::kBfloatTile, 0.3, 8}};

const Isa kSets[] = {
    {"neon", has_neon, ULNA_ROUTINES(neon)},
    {"dotprod", has_dotprod, ULNA_ROUTINES(neon), {}, &dotprod::kByteTile},
    {"i8mm", has_i8mm, ULNA_ROUTINES(neon), {}, &i8mm::kByteTile},
    {"bf16", has_bf16, ULNA_ROUTINES(neon), kOnBf16, &i8mm::kByteTile},
};

}  // namespace

#else

ULNA_DECLARE_SET(baseline)
ULNA_DECLARE_SET(avx2)
ULNA_DECLARE_SET(avx512)
ULNA_DECLARE_EXTENSIONS(vnni_model)
ULNA_DECLARE_EXTENSIONS(avx_vnni)
ULNA_DECLARE_EXTENSIONS(avx512_vnni)

namespace {

bool has_baseline() { return __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt"); }

bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
}

bool has_avx512() {
  return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
}

// Older compilers have no name for it. Asked once, since cpuid is slow in a virtual machine.
bool has_avx_vnni() {
  static const bool has = [] {
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return has_avx2() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
  }();
  return has;
}

bool has_avx512_vnni() { return has_avx512() && __builtin_cpu_supports("avx512vnni"); }

// AMD's cores add floats on other units than they multiply on.
bool has_avx512_amd() { return has_avx512_vnni() && __builtin_cpu_supports("avx512bf16") && __builtin_cpu_is("amd"); }

bool has_amx() {
  static const bool has = [] {
    constexpr unsigned kTiles = 3U << 24 | 1U << 22;
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    return has_avx512_vnni() && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kTiles) == kTiles &&
           request_matrix_registers();
  }();
  return has;
}

constexpr Recoding fixed_point(const RecodeRoutines& recoders, const Tile& words, double cost) {
  return {"fixed point", Precision::fast, recoders.to_fixed_point, words, cost, 7, 100'000};
}

constexpr std::array<Recoding, 3> on_amd(const RecodeRoutines& recoders, const Tile& paired, const Tile& words,
                                         const Tile& bfloats) {
  return {{{"paired f32", Precision::f32, recoders.to_pairs, paired, 0.73, 8},
           fixed_point(recoders, words, 0.5),
           {"bf16", Precision::bf16, recoders.to_bfloats, bfloats, 0.54, 3}}};
}

constexpr std::array<Recoding, 3> on_amx(const RecodeRoutines& recoders, const Tile (&tiles)[3]) {
  return {{{"f32 in three parts", Precision::f32, recoders.to_parts[2], tiles[2], 0.65, 24},
           {"f32 in two parts", Precision::fast, recoders.to_parts[1], tiles[1], 0.4, 16},
           {"bf16", Precision::bf16, recoders.to_parts[0], tiles[0], 0.15, 5}}};
}

constexpr Recoding kOnAvx2[] = {fixed_point(avx2::kRecoders, avx2::kTiles.words, 0.7)};
constexpr Recoding kOnAvxVnni[] = {fixed_point(avx2::kRecoders, avx_vnni::kWordTile, 0.5)};
constexpr Recoding kOnAvx512Vnni[] = {fixed_point(avx512::kRecoders, avx512_vnni::kWordTile, 0.5)};
constexpr auto kOnAmd =
    on_amd(avx512::kRecoders, avx512_vnni::kPairedTile, avx512_vnni::kWordTile, avx512_vnni::kBfloatTile);
constexpr auto kOnAmdModel =
    on_amd(baseline::kRecoders, vnni_model::kPairedTile, vnni_model::kWordTile, vnni_model::kBfloatTile);
constexpr auto kOnAmx = on_amx(avx512::kRecoders, avx512_vnni::kMatrixTilesOfParts);
constexpr auto kOnAmxModel = on_amx(baseline::kRecoders, vnni_model::kMatrixTilesOfParts);

#define ULNA_DOTS(set) &set::kByteTile, &set::kWordTile, set::depthwise_dots

constexpr Isa kSets[] = {
    {"baseline", has_baseline, ULNA_ROUTINES(baseline)},
    {"vnni_model", has_baseline, ULNA_ROUTINES(baseline), kOnAmdModel, ULNA_DOTS(vnni_model)},
    {"amx_model", has_baseline, ULNA_ROUTINES(baseline), kOnAmxModel, ULNA_DOTS(vnni_model), &vnni_model::kMatrixTile},
    {"avx2", has_avx2, ULNA_ROUTINES(avx2), kOnAvx2},
    {"avx_vnni", has_avx_vnni, ULNA_ROUTINES(avx2), kOnAvxVnni, ULNA_DOTS(avx_vnni)},
    {"avx512", has_avx512, ULNA_ROUTINES(avx512)},
    {"avx512_vnni", has_avx512_vnni, ULNA_ROUTINES(avx512), kOnAvx512Vnni, ULNA_DOTS(avx512_vnni)},
    {"avx512_amd", has_avx512_amd, ULNA_ROUTINES(avx512), kOnAmd, ULNA_DOTS(avx512_vnni)},
    {"amx", has_amx, ULNA_ROUTINES(avx512), kOnAmx, ULNA_DOTS(avx512_vnni), &avx512_vnni::kMatrixTile},
};

}  // namespace

#endif

std::span<const Isa> instruction_sets() { return kSets; }

const Isa& narrowed(const Isa& isa, int64_t floats) {
  const Isa* best = &isa;
  while (best != kSets && best->columns.lanes > floats) --best;
  return best->columns.lanes < isa.columns.lanes ? *best : isa;
}

const Isa* choose_isa(std::string_view cap) {
  const Isa* best = nullptr;
  std::string names;
  for (const Isa& isa : kSets) {
    if (isa.is_usable() && (!isa.is_model() || isa.name == cap)) best = &isa;
    if (isa.name == cap) return best;
    if (!isa.is_model()) names += format("{}{}", names.empty() ? "" : ", ", isa.name);
  }
  require(cap.empty(), "there is no instruction set \"{}\"; there are {}", cap, names);
  return best;
}

}  // namespace ulna::cpu
