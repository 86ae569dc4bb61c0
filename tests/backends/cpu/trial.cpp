#include "backends/cpu/trial.h"

#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "api/load.h"
#include "backends/cpu/isa.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

void* operator new(size_t size) {
  ++allocations;
  if (void* memory = std::malloc(std::max<size_t>(size, 1))) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { std::free(memory); }

namespace ulna {
namespace {

// A copy that ends at an unreadable page, so that a kernel which reads too far crashes.
Tensor guarded(const Tensor& tensor) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t size = (tensor.byte_size() / page + 1) * page;
  auto* memory =
      static_cast<std::byte*>(mmap(nullptr, size + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(memory + size, page, PROT_NONE);
  std::byte* data = memory + size - tensor.byte_size();
  std::memcpy(data, tensor.bytes(), tensor.byte_size());
  return {tensor.type(), data,
          std::shared_ptr<std::byte>(memory, [=](std::byte* start) { munmap(start, size + page); })};
}

}  // namespace

void expect_close(const Tensor& got, const Tensor& want, const Expected& expected) {
  const std::vector<double> found = got.read<double>();
  const std::vector<double> wanted = want.read<double>();
  double largest = 0;
  for (const double x : wanted) largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
  const double share = want.dtype() == DType::f16 ? 2e-3 : expected.float_error;
  const double allowed = is_float(want.dtype()) ? largest * share : expected.steps;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const bool is_close = std::isnan(wanted[i]) ? std::isnan(found[i])
                                                : found[i] == wanted[i] || std::abs(found[i] - wanted[i]) <= allowed;
    if (!is_close)
      FAIL() << "element " << i << " of " << to_string(want) << " is " << found[i] << ", not " << wanted[i];
  }
}

std::string describe(const Graph& graph) {
  std::string text;
  for (const Node* node : graph.sorted())
    text += format("\n{} {} of {} gives {}", node->op.name(), node->op.describe(), node->inputs[0]->type,
                   node->output()->type);
  return text;
}

Shape Trial::shape(int64_t rank, int64_t largest) {
  Shape result;
  while (result.rank() < rank) result.push_back(between(1, largest));
  return result;
}

Encoding Trial::quantized(DType dtype, float range) {
  const double span = highest(dtype) - lowest(dtype);
  const auto scale = static_cast<float>(range * static_cast<double>(between(150, 250)) / 100 / span);
  const int64_t zero =
      dtype == DType::i16 ? 0 : static_cast<int64_t>(lowest(dtype)) + one_of<int64_t>({0, 128, between(0, 255)});
  return Encoding::quantized(dtype, scale, static_cast<int32_t>(zero));
}

Tensor Trial::tensor(const Type& type) {
  std::vector<double> numbers(type.shape.count());
  const auto low = static_cast<int64_t>(is_float(type.dtype) ? -100000 : std::max(lowest(type.dtype), -1e4 * 4));
  const auto high = static_cast<int64_t>(is_float(type.dtype) ? 100000 : std::min(highest(type.dtype), 1e4 * 4));
  for (double& number : numbers) number = static_cast<double>(between(low, high)) / (is_float(type.dtype) ? 1e5 : 1);
  Tensor result = Tensor::uninitialized(type);
  result.write(numbers);
  return result;
}

Value* Trial::input(const Tensor& tensor) {
  inputs.push_back(guarded(tensor));
  return graph.add_input(format("input {}", inputs.size()), tensor.type());
}

Value* Trial::epilogue(Value* x) {
  for (int64_t left = between(0, 3); left > 0; --left) {
    const Encoding encoding = x->type.encoding();
    const Encoding result = encoding.is_quantized() && chance() ? quantized(encoding.dtype, 4) : encoding;
    const Shape shape = x->shape();
    switch (between(0, 3)) {
      case 0:
        x = graph.add(ops::Unary::clamp(one_of({-0.5, 0.0}), one_of({2.0, HUGE_VAL})), {x}, result);
        break;
      case 1:
        x = graph.add(ops::Binary{ops::BinaryFn::add}, {input({encoding, shape}), x}, result);
        break;
      case 2:
        x = graph.add(ops::Binary{one_of({ops::BinaryFn::prelu, ops::BinaryFn::min})},
                      {x, constant({encoding, shape.slice(shape.rank() - 1, shape.rank())})}, result);
        break;
      default:
        x = graph.add(ops::Unary{ops::UnaryFn::leaky_relu, 0.25}, {x}, result);
    }
  }
  return x;
}

void expect_like_reference(int trials, const Expected& expected, const std::function<Value*(Trial&)>& build) {
  // Emulators are slow.
  if (const char* most = std::getenv("ULNA_TRIALS")) trials = std::min(trials, std::stoi(most));
  for (int seed = 0; seed < trials && !testing::Test::HasFailure(); ++seed) {
    Trial trial(seed);
    trial.graph.add_output("result", build(trial));
    SCOPED_TRACE(format("seed {}{}", seed, describe(trial.graph)));
    const Tensor want =
        load(trial.graph.clone(), {.threads = 1, .backends = {"reference"}, .optimize = false})(trial.inputs)[0];
    for (const cpu::Isa& isa : cpu::instruction_sets()) {
      if (!isa.is_usable()) continue;
      SCOPED_TRACE(isa.name);
      std::vector<Tensor> results;
      for (const int threads : {1, 3}) {
        Options options = {.threads = threads, .optimize = false};
        options.precision = expected.precision;
        options.backend_options["cpu"]["isa"] = isa.name;
        const Model model = load(trial.graph.clone(), options);
        const auto is_expected = [&](const Placement& place) {
          return place.kernel.starts_with(expected.kernel) || place.kernel.ends_with(expected.kernel);
        };
        EXPECT_GE(std::ranges::count_if(model.placement(), is_expected),
                  expected.is_alone ? std::ssize(model.placement()) : 1);
        results.push_back(guarded(Tensor::zeros(want.type())));
        Session session = model.session();
        session.run_into(trial.inputs, std::span(&results.back(), 1));
        const auto is_plain = [](const Placement& place) { return place.kernel == "reference"; };
        if (threads > 1 || expected.may_fall_back || std::ranges::any_of(model.placement(), is_plain)) continue;
        const int64_t before = allocations;
        session.run_into(trial.inputs, std::span(&results.back(), 1));
        EXPECT_EQ(allocations, before) << "a repeated run allocates";
      }
      expect_close(results[0], want, expected);
      EXPECT_TRUE(results[0] == results[1]) << "the thread count changes the result";
    }
  }
}

}  // namespace ulna
