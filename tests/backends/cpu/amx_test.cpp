// Runs the AMX tiles' own machine code. On a CPU without AMX each of those instructions traps, and is done here.
#ifdef __x86_64__
#include <ucontext.h>

#include <bit>
#include <csignal>
#include <cstring>

#include "backends/cpu/recoded.h"
#include "backends/cpu/trial.h"

namespace ulna::cpu {
namespace {

template <class T>
T read(const void* from) {
  T number;
  std::memcpy(&number, from, sizeof number);
  return number;
}

// The fields of an instruction with a VEX prefix of three bytes.
struct Instruction {
  explicit Instruction(const greg_t* registers) {
    static constexpr int kByNumber[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                                        REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    const auto* code = std::bit_cast<const uint8_t*>(registers[REG_RIP]);
    if (code[0] != 0xc4 || (code[1] & 0x1f) != 2) std::abort();
    opcode = (code[2] & 3) << 8 | code[3];
    const int mode = code[4] >> 6;
    tile = code[4] >> 3 & 7;
    left = code[4] & 7;
    right = ~code[2] >> 3 & 15;
    if (mode == 3) return;
    const bool has_index = left == 4;
    const int base = has_index ? code[length++] & 7 : left;
    if (const int index = (code[5] >> 3 & 7) | (~code[1] >> 3 & 8); has_index && index != 4)
      stride = registers[kByNumber[index]] << (code[5] >> 6);
    const bool is_relative = mode == 0 && base == 5;
    const int size = mode == 1 ? 1 : mode == 2 || is_relative ? 4 : 0;
    const int64_t offset = size == 1 ? read<int8_t>(code + length) : size == 4 ? read<int32_t>(code + length) : 0;
    length += size;
    address = std::bit_cast<uint8_t*>(
        offset + (is_relative ? registers[REG_RIP] + length : registers[kByNumber[base | (~code[1] >> 2 & 8)]]));
  }

  int opcode, tile, left, right, length = 5;
  uint8_t* address = nullptr;
  int64_t stride = 0;
};

// It takes one layout alone: eight tiles of 16 rows of 64 bytes.
struct MatrixUnit {
  void configure(const uint8_t* layout) {
    is_configured = layout != nullptr;
    for (int i = 0; is_configured && i < 64; ++i)
      if (layout[i] != (i == 0 ? 1 : i >= 16 && i < 32 && i % 2 == 0 ? 64 : i >= 48 && i < 56 ? 16 : 0)) std::abort();
    std::memset(tiles, 0, sizeof tiles);
  }

  template <class Sum, class Left, class Right>
  void add_product(const Instruction& in) {
    constexpr int kTerms = 4 / sizeof(Left);
    const auto number = [](auto stored) {
      if constexpr (kTerms == 2)
        return std::bit_cast<float>(uint32_t{stored} << 16);
      else
        return static_cast<uint32_t>(stored);
    };
    if (in.tile == in.left || in.tile == in.right || in.left == in.right) std::abort();
    for (int row = 0; row < 16; ++row) {
      const auto* a = reinterpret_cast<const Left*>(tiles[in.left][row]);
      for (int k = 0; k < 16 * kTerms; ++k) {
        const Sum factor = number(a[k]);
        const auto* b = reinterpret_cast<const Right*>(tiles[in.right][k / kTerms]) + k % kTerms;
        for (int column = 0; column < 16; ++column)
          reinterpret_cast<Sum*>(tiles[in.tile][row])[column] += factor * number(b[column * kTerms]);
      }
    }
  }

  void execute(const Instruction& in) {
    enum Opcode : uint16_t { kConfigure = 0x049, kLoad = 0x34b, kStore = 0x24b, kBytes = 0x15e, kBfloats = 0x25c };
    if (in.opcode == kConfigure) return configure(in.address);
    if (!is_configured) std::abort();
    if (in.opcode == kBytes) return add_product<uint32_t, uint8_t, int8_t>(in);
    if (in.opcode == kBfloats) return add_product<float, uint16_t, uint16_t>(in);
    if (in.opcode != kLoad && in.opcode != kStore) std::abort();
    for (int row = 0; row < 16; ++row) {
      uint8_t* memory = in.address + row * in.stride;
      in.opcode == kLoad ? std::memcpy(tiles[in.tile][row], memory, 64) : std::memcpy(memory, tiles[in.tile][row], 64);
    }
  }

  bool is_configured;
  alignas(4) uint8_t tiles[8][16][64];
};

void emulate(int /*signal*/, siginfo_t* /*info*/, void* context) {
  thread_local MatrixUnit unit;
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const Instruction instruction(registers);
  unit.execute(instruction);
  registers[REG_RIP] += instruction.length;
}

class CpuAmx : public testing::Test {
 protected:
  void SetUp() override {
    struct sigaction action = {};
    action.sa_sigaction = emulate;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGILL, &action, &before_);
    if (const Isa* best = choose_isa(""); !best || best->byte_tile != amx_.byte_tile)
      GTEST_SKIP() << "the rest of those tiles needs AVX-512 VNNI";
  }
  void TearDown() override { sigaction(SIGILL, &before_, nullptr); }

  const Isa& amx_ = *std::ranges::find(instruction_sets(), "amx", &Isa::name);
  struct sigaction before_ = {};
};

// Random, and followed by an unreadable page.
Tensor fenced(Trial& trial, DType dtype, const Shape& shape) {
  trial.input({dtype, shape});
  return trial.inputs.back();
}

std::vector<int64_t> multiples(int64_t count, int64_t step) {
  std::vector<int64_t> list(count);
  for (int64_t i = 0; i < count; ++i) list[i] = i * step;
  return list;
}

// Rows that lie one after another, by all panels.
struct Product {
  Product(const Panels& panels, const Tensor& packed, const Tensor& x, const Tensor& bias, const Tensor& out)
      : rows(multiples(x.shape()[0], static_cast<int64_t>(x.byte_size()) / x.shape()[0])),
        taps(multiples(x.shape()[1], x.shape()[2] * 4)),
        args(panels.args(packed.bytes(), 0, panels.count())) {
    args.a = x.bytes();
    args.row_offsets = rows.data();
    args.rows = std::ssize(rows);
    args.tap_offsets = taps.data();
    args.taps = std::ssize(taps);
    args.steps = x.shape()[2];
    args.bias = bias.bytes();
    args.c = out.bytes();
    args.c_stride = panels.columns();
  }

  std::vector<int64_t> rows, taps;
  TileArgs args;
};

// Rows, taps, steps and columns: on both sides of a register, a block, a chunk of steps and a run of columns.
constexpr int64_t kSizes[][4] = {{4, 1, 17, 16}, {17, 3, 11, 64}, {33, 2, 150, 33}, {16, 1, 1, 81}, {5, 9, 33, 200}};

TEST_F(CpuAmx, BytesEqualTheVectorTile) {
  for (Trial trial(0); const auto& [rows, taps, steps, columns] : kSizes) {
    const Panels panels(amx_, *amx_.matrix_tile, columns, taps * steps);
    const Tensor packed = fenced(trial, DType::i8, {panels.byte_size() + kWeightOverreach});
    const Tensor x = fenced(trial, DType::f32, {rows, taps, steps});  // Any four bytes will do for a step.
    const Tensor bias = trial.chance(70) ? fenced(trial, DType::i32, {columns + kPadding}) : Tensor();
    const Tensor got = fenced(trial, DType::i32, {rows, columns}), want = fenced(trial, DType::i32, {rows, columns});
    amx_.matrix_tile->multiply(Product(panels, packed, x, bias, got).args);
    amx_.byte_tile->multiply(Product(panels, packed, x, bias, want).args);
    expect_close(got, want, {});
  }
}

TEST_F(CpuAmx, FloatsInPartsKeepEachPromise) {
  for (Trial trial(1); const auto& [rows, taps, depth, columns] : kSizes) {
    const Tensor weights = trial.tensor({DType::f32, {columns, taps * depth}});
    const Tensor x = fenced(trial, DType::f32, {rows, taps, depth});
    const Tensor bias = fenced(trial, DType::f32, {columns + kPadding});
    const auto multiply = [&](const Panels& panels, const auto& prepare) {
      const Tensor packed = Tensor::zeros({DType::u8, {panels.byte_size()}});
      Tensor out = fenced(trial, DType::f32, {x.shape()[0], panels.columns()});
      Product product(panels, packed, x, bias, out);
      prepare(packed.bytes(), product.args);
      panels.tile().multiply(product.args);
      return out;
    };
    const int64_t length = taps * depth;
    const Panels plain(amx_, amx_.tiles.floats, columns, length);
    const Tensor want =
        multiply(plain, [&](std::byte* packed, TileArgs&) { plain.pack(weights.bytes(), length, 1, packed); });
    for (const Recoding& recoding : amx_.recodings) {
      SCOPED_TRACE(recoding.name);
      Recoded recoded = Recoded::of(amx_, recoding, weights, columns, false).value();
      const Panels panels(amx_, recoding.tile, columns, Recoded::steps(recoding, length));
      const Tensor scratch = fenced(trial, DType::u8, {recoded.scratch_size(rows)});
      const Tensor got = multiply(panels, [&](std::byte* packed, TileArgs& args) {
        ASSERT_TRUE(recoded.pack(amx_, weights, false, panels, packed));
        recoded.recode_rows(args, args.steps, scratch.bytes());
        recoded.redirect(args, 0, scratch.bytes());
      });
      const Precision precision = recoding.precision;
      expect_close(got, want, {"", precision == Precision::f32 ? 1e-5 : precision == Precision::fast ? 1e-3 : 1e-2});
    }
  }
}

}  // namespace
}  // namespace ulna::cpu
#endif
