#include <random>

#include "core/system.h"
#include "fixture.h"
#include "runtime/arena.h"
#include "runtime/executor.h"
#include "runtime/recycler.h"
#include "ulna/ops/movement.h"

namespace ulna::test {
namespace {

TEST(Arena, TakesTheSmallestGapThatFits) {
  ArenaLayout arena;
  const size_t wide = arena.take(256);
  arena.take(1);
  const size_t narrow = arena.take(128);
  arena.take(1);
  arena.give_back(wide, 256);
  arena.give_back(narrow, 128);
  EXPECT_EQ(arena.take(100), narrow);
  EXPECT_EQ(arena.take(200), wide);
  EXPECT_EQ(arena.size(), 512);
}

TEST(Arena, GrowsAGapAtItsEnd) {
  ArenaLayout arena;
  arena.give_back(arena.take(64), 64);
  EXPECT_EQ(arena.take(0), 0);
  EXPECT_EQ(arena.take(640), 0);
  EXPECT_EQ(arena.size(), 640);
}

TEST(Arena, LiveBuffersNeverOverlapAndGapsJoin) {
  std::minstd_rand random(1);
  ArenaLayout arena;
  std::vector<std::pair<size_t, size_t>> live;
  for (int step = 0; step < 1000; ++step) {
    if (!live.empty() && random() % 2 == 0) {
      std::swap(live[random() % live.size()], live.back());
      arena.give_back(live.back().first, live.back().second);
      live.pop_back();
      continue;
    }
    const size_t size = 1 + random() % 1000;
    const size_t offset = arena.take(size);
    ASSERT_TRUE(offset % kAlignment == 0 && offset + size <= arena.size());
    for (const auto& [start, length] : live) ASSERT_TRUE(offset + size <= start || start + length <= offset);
    live.emplace_back(offset, size);
  }
  for (const auto& [offset, size] : live) arena.give_back(offset, size);
  EXPECT_EQ(arena.take(arena.size()), 0);
}

TEST(Buffer, StaysPutWhileSizesSwing) {
  Buffer buffer;
  const std::byte* first = buffer.reserve(8 << 20);
  for (int use = 0; use < 100; ++use) ASSERT_EQ(buffer.reserve(use % 10 == 0 ? 8 << 20 : 0), first);
}

TEST(Recycler, HandsOutOnlyWhatWasLetGo) {
  const Type type = {DType::u8, {1 << 20}};
  auto recycler = std::make_unique<Recycler>();
  const Tensor kept = recycler->take(type);
  const std::byte* dropped = recycler->take(type).bytes();
  EXPECT_NE(dropped, kept.bytes());
  const Tensor elsewhere = Tensor::uninitialized(type);
  EXPECT_NE(elsewhere.bytes(), dropped);
  EXPECT_EQ(recycler->take(type).bytes(), dropped);
  recycler.reset();
  kept.elements<uint8_t>().back() = 7;
  EXPECT_EQ(kept.read<uint8_t>().back(), 7);
}

TEST_F(Runtime, AChainNeedsRoomForTwoValues) {
  Value* x = graph.add_input("x", {DType::f32, {256}});
  for (int i = 0; i < 10; ++i) x = reshape(graph, negated(graph, x), {-1, 1 << i % 2});
  const Model::Loaded* loaded = nullptr;
  add_outputs(graph, {x});
  const Model model = load({std::move(graph)}, {.backends = {"reference"}, .optimize = false}, "",
                           {.before_compiling = [&](Model::Loaded& seen) { loaded = &seen; }});
  std::vector<Tensor> values;
  for (const Value& value : loaded->graph.all_values())
    values.push_back(value.is_constant() ? value.known : Tensor::placeholder(value.type));
  PlanHistory history;
  EXPECT_EQ(make_plan(loaded->program, loaded->program.stages[0], values, history, 1).arena_size,
            2 * 256 * sizeof(float));
}

TEST_F(Runtime, TooLargeAResultIsAnError) {
  Value* shape = graph.add_input("shape", kIntegerList);
  const Model model = finish({graph.add(ops::Expand{}, {scalar(graph, 1, DType::f32), shape})});
  EXPECT_TRUE(fails_with("too large", [&] { model(Tensors{ints({1L << 40, 1L << 40})}); }));
  EXPECT_TRUE(all_match(model(Tensors{ints({2})}), {floats({1, 1})}));
}

TEST(Arena, KeepsPlacesForTheSameSizeWhileThereIsRoom) {
  ArenaLayout layout(1024);
  layout.give_back(layout.take(512), 512);
  EXPECT_EQ(layout.take(256), 512);
  EXPECT_EQ(layout.take(512), 0);
  layout.give_back(0, 512);
  EXPECT_EQ(layout.take(384), 0);
  EXPECT_EQ(layout.size(), 768);
}

}  // namespace
}  // namespace ulna::test
