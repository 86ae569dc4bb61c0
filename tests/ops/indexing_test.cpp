#include "ulna/ops/indexing.h"

#include "support/cases.h"

namespace ulna::test {
namespace {

using namespace ops;
using enum DType;

TEST(Indexing, GathersAndScatters) {
  using enum Combine;
  const Tensor x = counting({2, 3});
  const Tensor twice = ints({1, 2}, {1, -2});
  const Tensor updates = floats({1, 2}, {7, -1});
  check({
      {"repeats", Gather{}, {x, ints({1, -1})}, {floats({2, 3}, {4, 5, 6, 4, 5, 6})}},
      {"a scalar index", Gather{-1}, {x, typed({i32}, {}, {0})}, {floats({1, 4})}},
      {"no indices", Gather{}, {x, ints({})}, {counting({0, 3})}},
      {"by batch", Gather{2, 1}, {counting({2, 2, 2}), ints({2, 1}, {1, 0})}, {floats({2, 2, 1}, {2, 4, 5, 7})}},
      {"fewer columns", GatherElements{}, {x, ints({2, 2}, {1, 0, -2, 1})}, {floats({2, 2}, {4, 2, 1, 5})}},
      {"elements", GatherNd{}, {x, ints({2, 2}, {1, -1, 0, 1})}, {floats({6, 2})}},
      {"rows", GatherNd{}, {x, ints({1})}, {floats({4, 5, 6})}},
      {"by batch", GatherNd{1}, {x, ints({2, 1}, {2, 0})}, {floats({3, 4})}},
      {"the last wins", ScatterElements{1}, {x, twice, updates}, {floats({2, 3}, {1, -1, 3, 4, 5, 6})}},
      {"add", ScatterElements{1, add}, {x, twice, updates}, {floats({2, 3}, {1, 8, 3, 4, 5, 6})}},
      {"mul", ScatterElements{1, mul}, {x, twice, updates}, {floats({2, 3}, {1, -14, 3, 4, 5, 6})}},
      {"max", ScatterElements{1, max}, {x, twice, updates}, {floats({2, 3}, {1, 7, 3, 4, 5, 6})}},
      {"rows", ScatterNd{}, {x, ints({1, 1}, {1}), counting({1, 3})}, {floats({2, 3}, {1, 2, 3, 1, 2, 3})}},
      {"min", ScatterNd{min}, {x, ints({1}), floats({9, 0, 9})}, {floats({2, 3}, {1, 2, 3, 4, 0, 6})}},
      {"no updates", ScatterNd{add}, {x, ints({0, 2}, {}), floats({})}, {x}},
  });
  check_refused({
      {"index 2 is outside an axis of 2", Gather{}, {x, ints({2})}},
      {"index -4 is outside", GatherNd{}, {x, ints({0, -4})}},
      {"index 3 is outside an axis of 3", GatherElements{1}, {x, ints({2, 1}, {0, 3})}},
      {"index -4 is outside an axis of 3", GatherElements{1}, {x, ints({2, 1}, {-3, -4})}},
      {"must be of integers", Gather{}, {x, floats({0})}},
      {"do not share", Gather{1, 1}, {x, ints({0, 0, 0})}},
      {"reach outside", GatherElements{}, {x, ints({1, 4}, {0, 0, 0, 0})}},
      {"too many", GatherNd{}, {x, ints({0, 0, 0})}},
      {"the updates must have shape [3]", ScatterNd{}, {x, ints({0}), counting({2})}},
  });
}

TEST(Indexing, MakesListsOfAnyLength) {
  check({
      {"coordinates", NonZero{}, {floats({2, 2}, {0, kNan, 0.5, 0})}, {ints({2, 2}, {0, 1, 1, 0})}},
      {"none", NonZero{}, {ints({0})}, {ints({0, 1}, {})}},
      {"floats", Range{}, {floats({1}), floats({2.1}), floats({0.5})}, {floats({1, 1.5, 2})}},
      {"downwards", Range{}, {ints({10}), ints({4}), ints({-3})}, {ints({10, 7})}},
      {"the wrong way", Range{}, {ints({1}), ints({0}), ints({1})}, {ints({})}},
      {"end to end",
       Range{},
       {ints({INT64_MIN}), ints({INT64_MAX}), ints({INT64_MAX})},
       {ints({INT64_MIN, -1, INT64_MAX - 1})}},
  });
  check_refused({
      {"the step is 0", Range{}, {ints({0}), ints({1}), ints({0})}},
      {"a range would have", Range{}, {floats({0}), floats({kNan}), floats({1})}},
  });
}

}  // namespace
}  // namespace ulna::test
