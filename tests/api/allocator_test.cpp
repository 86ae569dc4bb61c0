#include "ulna/allocator.h"

#include <gmock/gmock.h>

#include <cstring>

#include "ulna/builder.h"

namespace ulna {
namespace {

using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Its blocks start as NaNs, and `skew` bytes off their alignment.
struct Ledger : std::pmr::memory_resource {
  void* do_allocate(size_t size, size_t alignment) override {
    if (budget-- == 0) throw std::bad_alloc();
    auto* block = static_cast<std::byte*>(std::pmr::new_delete_resource()->allocate(size + skew, alignment)) + skew;
    blocks[block] = size;
    return std::memset(block, 0xff, size);
  }
  void do_deallocate(void* block, size_t size, size_t alignment) override {
    EXPECT_EQ(blocks[block], size);
    blocks.erase(block);
    std::pmr::new_delete_resource()->deallocate(static_cast<std::byte*>(block) - skew, size + skew, alignment);
  }
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  std::map<void*, size_t> blocks;
  int64_t budget = -1;
  size_t skew = 0;
};

class Allocator : public ::testing::Test {
 protected:
  Allocator() { set_allocator(&ledger); }
  ~Allocator() override {
    set_allocator(nullptr);
    EXPECT_TRUE(ledger.blocks.empty());
  }

  static constexpr int64_t kSize = 64;
  static Tensor ones(const Shape& shape) { return Tensor::of(std::vector<float>(shape.count(), 1), shape); }
  static Model two_layers() {
    Builder builder;
    Operand x = builder.input("x", {DType::f32, {1, kSize}});
    for (int layer = 0; layer < 2; ++layer) x = builder.add(layers::FullyConnected{}, {x, ones({kSize, kSize})});
    builder.output("y", x);
    return builder.build({.threads = 1});
  }
  static Tensor run(const Model& model) { return model.run({{"x", ones({1, kSize})}}).at("y"); }

  Ledger ledger;
};

TEST_F(Allocator, HoldsWeightsAndOutputsAndGetsThemBackAfterItIsReplaced) {
  const Model model = two_layers();
  const auto holds_weights = [](const auto& block) { return block.second >= kSize * kSize * sizeof(float); };
  EXPECT_TRUE(std::ranges::any_of(ledger.blocks, holds_weights));
  const Tensor y = run(model);
  EXPECT_THAT(y.read<float>(), Each(kSize * kSize));
  EXPECT_TRUE(ledger.blocks.contains(y.bytes()));

  EXPECT_EQ(set_allocator(nullptr), &ledger);
  EXPECT_FALSE(ledger.blocks.contains(run(model).bytes()));
}

TEST_F(Allocator, MayRunOutAtAnyPoint) {
  int failures = 0;
  for (bool has_run = false; !has_run;) {
    ledger.budget = failures;
    try {
      EXPECT_THAT(run(two_layers()).read<float>(), Each(kSize * kSize));
      has_run = ledger.budget >= 0;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("the allocator is out of memory"));
    }
    failures += has_run ? 0 : 1;
    ASSERT_TRUE(ledger.blocks.empty());
  }
  EXPECT_GT(failures, 4);
}

TEST_F(Allocator, IsRefusedIfItIgnoresTheAlignment) {
  ledger.skew = 16;
  EXPECT_THAT([] { ones({1}); }, ThrowsMessage<Error>(HasSubstr("not aligned to 64 bytes")));
}

}  // namespace
}  // namespace ulna
