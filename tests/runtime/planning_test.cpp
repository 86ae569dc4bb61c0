// Plans and their cache, stages and views.
#include <random>

#include "fixture.h"
#include "graph/infer.h"
#include "ulna/ops/indexing.h"

namespace ulna::test {
namespace {

// Copies its input, and counts how often its shape rule runs.
struct Counted {
  static constexpr Traits kTraits{.name = "Counted"};
  int* count;

  void infer(Inputs in, Types out) const {
    ++*count;
    out[0].shape = in[0].shape();
  }
  static void reference(Inputs in, Outputs out) { in[0].encode_into(out[0]); }
  bool operator==(const Counted&) const = default;
};

TEST_F(Runtime, KeepsTheLatestEightPlans) {
  int plans = 0;
  const Model model = finish({graph.add(Counted{&plans}, {graph.add_input("x", kList)})});
  const auto new_plans = [&](std::initializer_list<int64_t> lengths) {
    plans = 0;
    for (const int64_t length : lengths) EXPECT_TRUE(all_match(model(Tensors{wave({length})}), {wave({length})}));
    return plans;
  };
  EXPECT_EQ(new_plans({1, 1, 500, 0, 1, 500}), 3);
  EXPECT_EQ(new_plans({2, 3, 4, 5, 6, 0, 1, 500}), 5);
  EXPECT_EQ(new_plans({7, 3, 4, 5, 6, 0, 1, 500}), 1);
  EXPECT_EQ(new_plans({2}), 1);
}

TEST_F(Runtime, ShapeArithmeticReachesNoBackend) {
  Value* x = graph.add_input("x", {DType::f32, {kUnknown, kUnknown}});
  const Model model = finish({binary(graph, ops::BinaryFn::mul, dimension(graph, x, 0), dimension(graph, x, 1))});
  for (const Placement& place : model.placement()) EXPECT_EQ(place.kernel, "planner");
  for (const int64_t rows : {2, 0, 3, 2}) EXPECT_TRUE(all_match(model(Tensors{wave({rows, 5})}), {ints({rows * 5})}));
}

TEST_F(Runtime, AShapeMadeOfOthersFollowsThem) {
  Value* x = graph.add_input("x", {DType::f32, {kUnknown, kUnknown}});
  Value* columns = dimension(graph, negated(graph, x), 1);
  Value* shape = concat(graph, {columns, integers(graph, Shape{1}), dimension(graph, x, 0)}, 0);
  const Model model = finish({graph.add(ops::Reshape{}, {x, shape}), binary(graph, ops::BinaryFn::add, columns, 1)});
  for (const int64_t rows : {2, 3, 2}) {
    const Tensor given = wave({rows, rows + 4});
    EXPECT_TRUE(all_match(model(Tensors{given}), {given.reshaped({rows + 4, 1, rows}), ints({rows + 5})}));
  }
}

TEST_F(Runtime, AShapeFollowsTheData) {
  Value* found = graph.add(ops::NonZero{}, {negated(graph, graph.add_input("x", {DType::f32, {3}}))});
  const Model model = finish({reshape(graph, found, {-1}), shape_of(graph, found)});
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(all_match(model(Tensors{floats({1, 0, 1})}), {ints({0, 2}), ints({2, 1})}));
    EXPECT_TRUE(all_match(model(Tensors{floats({0, 0, 0})}), {ints({}), ints({0, 1})}));
    EXPECT_TRUE(all_match(model(Tensors{floats({0, 1, 1})}), {ints({1, 2}), ints({2, 1})}));
  }
}

TEST_F(Runtime, AFailedPlanSpoilsNoOther) {
  Value* x = negated(graph, graph.add_input("x", kList));
  Session session = finish({sum(graph, x, graph.add_input("z", kList))}).session();
  for (int round = 0; round < 2; ++round) {
    EXPECT_TRUE(all_match(session(Tensors{floats({1, 2}), floats({5})}), {floats({4, 3})}));
    EXPECT_TRUE(fails_with("[3] and [2] do not broadcast", [&] { session(Tensors{wave({3}), wave({2})}); }));
  }
}

TEST_F(Runtime, APlanOutlivesThePlanThatItCameFrom) {
  Value* length = shape_of(graph, graph.add_input("x", kList));
  Value* other = negated(graph, graph.add_input("other", kList));
  Value* late = graph.add(ops::Reshape{}, {scalar(graph, 0, DType::f32),  //
                                           negated(graph, graph.add_input("shape", kIntegerList))});
  Session session = finish({graph.add(ops::Reshape{}, {length, shape_of(graph, late)}), other}).session();
  // This run leaves a plan for the first stage alone.
  EXPECT_THROW(session(Tensors{wave({5}), wave({0}), ints({-7})}), Error);
  session(Tensors{wave({6}), wave({0}), ints({-1})});
  const Tensors again = {wave({5}), wave({0}), ints({-1})};
  session(again);
  // These push out the first stage's plans, but not the second's.
  for (int64_t size = 1; size < 40; ++size) session(Tensors{wave({6}), wave({size}), ints({-1})});
  EXPECT_TRUE(matches(session(again)[0], ints({5})));
}

TEST_F(Runtime, EveryOutputHasMemoryOfItsOwn) {
  Value* x = graph.add_input("x", kList);
  Value* y = negated(graph, x);
  Value* fixed = graph.constant(floats({7}));
  const Model model =
      finish({x, y, y, unsqueeze(graph, y, {0}), unsqueeze(graph, x, {1}), fixed, squeeze(graph, fixed, {0})});
  const Tensors in = {floats({1, 2})};
  const Tensors want = {floats({1, 2}),         floats({-1, -2}), floats({-1, -2}), floats({1, 2}, {-1, -2}),
                        floats({2, 1}, {1, 2}), floats({7}),      floats({}, {7})};
  for (int round = 0; round < 2; ++round) {
    const Tensors got = model(in);
    for (size_t i = 0; i < got.size(); ++i) {
      EXPECT_TRUE(matches(got[i], want[i])) << i;
      std::ranges::fill(got[i].elements<float>(), 99.0F);
    }
  }
}

TEST_F(Runtime, TakesAnUnalignedInput) {
  const Model model = finish({negated(graph, graph.add_input("x", kList))});
  const Tensor bytes = Tensor::zeros({DType::u8, {9}});
  std::copy_n(floats({1, 2}).bytes(), 8, bytes.bytes() + 1);
  EXPECT_TRUE(all_match(model(Tensors{Tensor({DType::f32, {2}}, bytes.bytes() + 1)}), {floats({-1, -2})}));
}

TEST_F(Runtime, RefusesOnlyBuffersThatShareBytes) {
  Value* x = graph.add_input("x", kList);
  Session session = finish({negated(graph, x), slice(graph, x, 0, 0, 0)}).session();
  const Tensor memory = floats({1, 2, 3, 4});
  const auto part = [&](int64_t first, int64_t count) {
    return Tensor({DType::f32, {count}}, memory.bytes() + first * sizeof(float));
  };
  EXPECT_TRUE(fails_with("overlaps", [&] { session.run_into(Tensors{part(0, 2)}, Tensors{part(1, 2), part(4, 0)}); }));
  session.run_into(Tensors{part(0, 2)}, Tensors{part(2, 2), part(1, 0)});
  EXPECT_TRUE(matches(memory, floats({1, 2, -1, -2})));
}

// Node by node, each result in memory of its own.
Tensors interpret(const Graph& graph, const Tensors& inputs) {
  Tensors values;
  for (const Value& value : graph.all_values()) values.push_back(value.known);
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs()[i].value->id] = inputs[i];
  for (const Node* node : graph.sorted()) {
    Tensors in;
    for (const Value* input : node->inputs) in.push_back(input ? values[input->id] : Tensor());
    const Tensors out = node->op.is<ops::If>()
                            ? interpret(*subgraphs(*node)[in[0].item<int>() ? 0 : 1], {in.begin() + 1, in.end()})
                            : evaluate(*node, in);
    values[node->output()->id] = out[0];
  }
  Tensors outputs;
  for (const Graph::Port& port : graph.outputs()) outputs.push_back(values[port.value->id]);
  return outputs;
}

// Lists of one length, through kernels, views, planned values, later stages and branches.
Graph random_graph(std::minstd_rand& random) {
  Graph graph;
  std::vector<Value*> lists = {graph.add_input("x", kList)};
  Value* flag = graph.add_input("flag", kFlag);
  Value* minus_one = graph.add_input("minus one", {DType::i64, {1}});
  const auto any = [&] { return lists[lists.size() - 1 - random() % std::min<size_t>(lists.size(), 5)]; };
  const auto next = [&](Value* a, Value* b) {
    switch (random() % 7) {
      case 0:
        return negated(graph, a);
      case 1:
        return sum(graph, a, b);
      case 2:
        return graph.add(ops::Identity{}, {a});
      case 3:
        return graph.add(ops::Reshape{}, {a, shape_of(graph, b)});
      case 4:
        return sum(graph, a, cast(graph, shape_of(graph, b), DType::f32));
      case 5:  // The shape is computed, so this starts a stage.
        return graph.add(ops::Reshape{}, {a, negated(graph, negated(graph, minus_one))});
      default:
        return graph.add(
            ops::If{subgraph({kList, kList}, [](Graph&, auto in) { return std::vector{in[0]}; }),
                    subgraph({kList, kList}, [](Graph& g, auto in) { return std::vector{sum(g, in[0], in[1])}; })},
            {flag, a, b});
    }
  };
  for (int i = 0; i < 20; ++i) {
    Value* first = any();
    lists.push_back(next(first, any()));
  }
  add_outputs(graph, {lists.back(), any(), lists[random() % lists.size()]});
  return graph;
}

TEST(Planner, KeepsOnlyWhatAChangeDoesNotReach) {
  Graph graph;
  const auto branch = [&](Value* x) {
    return sum(graph, negated(graph, x), cast(graph, negated(graph, shape_of(graph, x)), DType::f32));
  };
  Value* first = branch(graph.add_input("a", {DType::f32, {kUnknown}}));
  Value* second = branch(graph.add_input("b", {DType::f32, {kUnknown}}));
  add_outputs(graph, {negated(graph, sum(graph, first, second)), negated(graph, second)});
  const Model model = load(graph.clone(), {.optimize = false});
  std::minstd_rand random(1);
  int64_t lengths[] = {1, 1};
  for (int run = 0; run < 300; ++run) {
    int64_t& changed = lengths[random() % 2];
    changed = random() % 2 == 0 ? 1 : static_cast<int64_t>(random() % 12);
    const Tensors in = {wave({lengths[0]}, run), wave({lengths[1]}, run + 1)};
    if (lengths[0] == lengths[1] || lengths[0] == 1 || lengths[1] == 1)
      ASSERT_TRUE(all_match(model(in), interpret(graph, in))) << "run " << run;
    else
      ASSERT_THROW(model(in), Error) << "run " << run;
  }
}

TEST(Planner, AgreesWithRunningNodeByNode) {
  std::minstd_rand random(1);
  for (int trial = 0; trial < 200; ++trial) {
    const Graph graph = random_graph(random);
    const Model model = load(graph.clone(), {.backends = {kBackends[trial % 2]}, .optimize = trial % 4 == 3});
    for (const int64_t length : {3, 40, 3, 0, 1, 40}) {
      const Tensors in = {wave({length}, trial), Tensor::scalar(random() % 2 == 0), ints({-1})};
      ASSERT_TRUE(all_match(model(in), interpret(graph, in))) << "trial " << trial << ", length " << length;
    }
  }
}

}  // namespace
}  // namespace ulna::test
