#include "ulna/ops/recurrent.h"

#include "backends/cpu/trial.h"

namespace ulna {
namespace {

// The inputs that every recurrent layer has. An unusual one also has a clip and other activations, at times.
struct Layer {
  Layer(Trial& trial, int64_t gates_per_unit, bool is_unusual)
      : trial(trial),
        is_unusual(is_unusual),
        sequence{trial.chance(), trial.chance(), rarely(30) ? 0.8F : 0},
        times(trial.between(1, 5)),
        batch(trial.between(1, 9)),
        units(trial.between(is_unusual ? 8 : 1, 40)),
        gates(units * gates_per_unit) {}

  bool rarely(int percent) const { return is_unusual && trial.chance(percent); }
  Value* projected() const {
    return trial.input({DType::f32, sequence.batch_first ? Shape{batch, times, gates} : Shape{times, batch, gates}});
  }
  // Small enough that errors don't grow from step to step.
  Value* weights(const Shape& shape) const {
    const Tensor numbers = trial.tensor({DType::f32, shape});
    for (float& number : numbers.elements<float>()) number *= is_unusual ? 0.3F : 1;
    return trial.graph.constant(numbers);
  }
  Value* state(int64_t size) const { return trial.chance() ? trial.input({DType::f32, {batch, size}}) : nullptr; }
  Value* lengths() const {
    std::vector<int32_t> each(batch);
    for (int32_t& length : each) length = static_cast<int32_t>(trial.between(1, times));
    return trial.chance() ? trial.input(Tensor::list(each)) : nullptr;
  }
  ops::Activation activation(const ops::Activation& usual) const {
    if (!rarely(30)) return usual;
    return trial.one_of<ops::Activation>(
        {{ops::Unary::relu()}, {{ops::UnaryFn::hard_sigmoid, 0.2, 0.5}}, {{ops::UnaryFn::tanh}, 0.7F, 1.5F, 0.1F}});
  }
  Value* any_output(const Op& op, std::vector<Value*> inputs, int64_t count) const {
    return trial.graph.add_node(op, std::move(inputs), std::vector<Encoding>(count))
        ->outputs[trial.between(0, count - 1)];
  }

  Trial& trial;
  bool is_unusual;
  ops::Sequence sequence;
  int64_t times, batch, units, gates;
};

TEST(CpuRecurrent, Lstm) {
  expect_like_reference(100, {"lstm"}, [](Trial& trial) {
    using enum ops::Lstm::Coupling;
    const Layer it(trial, 4, trial.chance(60));
    ops::Lstm op = {.sequence = it.sequence, .cell_clip = trial.one_of({0.0F, 0.5F})};
    for (ops::Activation* activation : {&op.gate, &op.candidate, &op.cell}) *activation = it.activation(*activation);
    if (it.rarely(40)) op.coupling = trial.one_of({input_from_forget, forget_from_input});
    const bool is_normalized = it.rarely(40);
    const bool projects = it.rarely(50);
    const int64_t hidden = projects ? trial.between(4, 40) : it.units;
    op.projection_clip = projects ? trial.one_of({0.0F, 0.3F}) : 0;
    const auto weights_if = [&](bool is_there, const Shape& shape) { return is_there ? it.weights(shape) : nullptr; };
    return it.any_output(
        op,
        {it.projected(), it.weights({it.gates, hidden}), it.state(hidden), it.state(it.units), it.lengths(),
         weights_if(it.rarely(50), {3, it.units}), weights_if(is_normalized, {4, it.units}),
         weights_if(is_normalized && trial.chance(), {4, it.units}), weights_if(projects, {hidden, it.units}),
         weights_if(projects && trial.chance(), {hidden})},
        3);
  });
}

TEST(CpuRecurrent, Gru) {
  expect_like_reference(80, {"gru"}, [](Trial& trial) {
    const Layer it(trial, 3, trial.chance());
    ops::Gru op = {.sequence = it.sequence, .reset_after_product = !it.rarely(60)};
    for (ops::Activation* activation : {&op.gate, &op.candidate}) *activation = it.activation(*activation);
    return it.any_output(op,
                         {it.projected(), it.weights({it.gates, it.units}), it.state(it.units), it.lengths(),
                          trial.chance(80) ? it.weights({it.gates}) : nullptr},
                         2);
  });
}

TEST(CpuRecurrent, Rnn) {
  expect_like_reference(30, {"rnn"}, [](Trial& trial) {
    const Layer it(trial, 1, true);
    return it.any_output(ops::Rnn{it.sequence, it.activation({})},
                         {it.projected(), it.weights({it.units, it.units}), it.state(it.units), it.lengths()}, 2);
  });
}

}  // namespace
}  // namespace ulna
