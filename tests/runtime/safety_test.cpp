// Cancelling, forking, many threads and long runs.
#include <malloc.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "fixture.h"
#include "ulna/ops/products.h"

namespace ulna::test {
namespace {

using Values = std::vector<Value*>;

const Type kCount = {DType::i64, {}};

// Adds 1 to its state `trips` times, and gives the sum.
Model counter() {
  Graph graph;
  const Type one = {DType::f32, {1}};
  const auto body = [](Graph& g, Values in) { return Values{in[1], binary(g, ops::BinaryFn::add, in[2], 1)}; };
  Value* trips = graph.add_input("trips", kCount);
  Value* total =
      graph.add(ops::Loop{subgraph({kCount, kFlag, one}, body), 1}, {trips, nullptr, graph.add_input("total", one)});
  add_outputs(graph, {total, total});
  return load(std::move(graph), {.state = {{"y0", "total"}}});
}

float count(auto& runner, int64_t trips, const ShouldCancel& should_cancel = nullptr) {
  return runner(Tensors{Tensor::scalar(trips)}, should_cancel)[0].template item<float>();
}

// `layers` products, on any number of rows.
Model dense(int64_t width, int layers, int threads, double phase = 0) {
  Graph graph;
  Value* x = graph.add_input("x", {DType::f32, {kUnknown, width}});
  for (int layer = 0; layer < layers; ++layer)
    x = unary(graph, ops::UnaryFn::tanh,
              graph.add(ops::MatMul{}, {x, graph.constant(wave({width, width}, phase + layer))}));
  add_outputs(graph, {x});
  return load(std::move(graph), {.threads = threads});
}

int64_t heap_bytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<int64_t>(heap.uordblks + heap.hblkhd);
}

TEST(Cancel, EndsAnEndlessLoopAndKeepsTheState) {
  const Model model = counter();
  EXPECT_EQ(count(model, 3), 3);
  int polls = 0;
  EXPECT_THROW(count(model, INT64_MAX, [&] { return ++polls > 100; }), Cancelled);
  EXPECT_THROW(count(model, 0, [] { return true; }), Cancelled);
  EXPECT_EQ(count(model, 2, [] { return false; }), 5);
}

TEST(Cancel, IsAskedBetweenLargeKernels) {
  Session session = dense(256, 4, 1).session();
  const Tensors in = {wave({300, 256})};
  const Tensors want = session(in);
  int polls = 0;
  EXPECT_THROW(session(in, [&] { return ++polls == 3; }), Cancelled);
  EXPECT_TRUE(session(in) == want);
}

TEST(Session, ACloneStartsInTheSameStateAndGoesItsOwnWay) {
  Session session = counter().session();
  count(session, 3);
  Session clone = session.clone();
  EXPECT_EQ(count(session, 10), 13);
  EXPECT_EQ(count(session, 10), 23);
  EXPECT_EQ(count(clone, 1), 4);
}

TEST(Fork, DuringARunLeavesTheChildTheStateBeforeIt) {
  const Model model = counter();
  count(model, 3);
  std::atomic<int> polls = 0;
  const std::jthread runner([&](const std::stop_token& token) {
    EXPECT_THROW(count(model, INT64_MAX, [&] { return ++polls > 0 && token.stop_requested(); }), Cancelled);
  });
  while (polls < 10) std::this_thread::yield();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(count(model, 1) == 4 && count(model, 1) == 5 ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

TEST(EightThreads, GetTheAnswersOfOne) {
  for (const bool share : {true, false}) {
    const Model common = dense(8, 2, 2);
    std::vector<std::jthread> callers;
    for (int caller = 0; caller < 8; ++caller)
      callers.emplace_back([&, caller] {
        const double phase = share ? 0 : caller;
        const Model model = share ? common : dense(8, 2, 2, phase);
        // The second is large enough for the pool.
        const Tensors inputs[] = {{wave({1 + caller, 8}, caller)}, {wave({5000, 8}, caller)}};
        const Model alone = dense(8, 2, 1, phase);
        const Tensors answers[] = {alone(inputs[0]), alone(inputs[1])};
        for (int run = 0; run < 10'000; ++run) {
          const int which = run % 100 == 0 ? 1 : 0;
          ASSERT_TRUE(model(inputs[which]) == answers[which]);
        }
      });
  }
}

TEST(Memory, IsFlatOverRunsWithChangingShapes) {
  const Model model = dense(8, 2, 1);
  std::vector<Tensors> inputs;
  for (int64_t rows = 1; rows <= 100; ++rows) inputs.push_back({wave({rows, 8})});
  int64_t early = 0;
  for (int run = 0; run < 100'000; ++run) {
    if (run == 1000) early = heap_bytes();
    model(inputs[run * 37 % 100]);
  }
  EXPECT_LT(heap_bytes() - early, 50'000);
}

TEST(Memory, IsFlatOverLoads) {
  int64_t early = 0;
  for (int round = 0; round < 1000; ++round) {
    if (round == 20) early = heap_bytes();
    dense(8, 2, 1)(Tensors{wave({1, 8})});
    const Model model = counter();
    count(model, 2);
  }
  EXPECT_LT(heap_bytes() - early, 50'000);
}

TEST(Memory, FallsBackAfterAHugeInput) {
  const Model model = dense(8, 3, 1);
  const Tensors small = {wave({1, 8})};
  model(small);
  const int64_t before = heap_bytes();
  model(Tensors{Tensor::zeros({DType::f32, {1 << 20, 8}})});
  for (int run = 0; run < 20; ++run) model(small);
  EXPECT_LT(heap_bytes() - before, 1 << 20);
}

TEST_F(Runtime, FlushesDenormalsOnEveryThreadButNotForTheCaller) {
  const Model model = finish({binary(graph, ops::BinaryFn::mul, graph.add_input("x", kList), 1e30)}, {.threads = 2});
  const volatile float denormal = 1e-40F;
  const Tensor in = Tensor::list(std::vector<float>(1 << 20, float{denormal}));
  EXPECT_TRUE(model(Tensors{in})[0] == Tensor::zeros(in.type()));
  EXPECT_GT(denormal * 1e30F, 0);
}

TEST(Cancel, GivesTheCallerItsFloatModeBack) {
  const Model model = counter();
  int polls = 0;
  EXPECT_THROW(count(model, 10, [&] { return ++polls > 3; }), Cancelled);
  const volatile float denormal = 1e-40F;
  EXPECT_GT(denormal * 1e30F, 0);
}

}  // namespace
}  // namespace ulna::test
