#include <armnn/LstmParams.hpp>
#include <armnn/QuantizedLstmParams.hpp>

#include "net.h"

namespace {

constexpr unsigned kBatch = 2, kTime = 3, kFeatures = 5, kUnits = 4, kProjected = 3;

struct Types {
  Spec weights, bias, peephole, norm, projection_bias;
};

const Types kFloat{f32({}, -1, 1), f32({}, -1, 1), f32(), f32(), f32()};

template <class Descriptor>
Descriptor with_options(const std::string& options) {
  const auto has = [&](const char* option) { return options.find(option) != std::string::npos; };
  Descriptor own;
  own.m_CifgEnabled = has("cifg");
  own.m_PeepholeEnabled = has("peephole");
  own.m_ProjectionEnabled = has("projection");
  own.m_LayerNormEnabled = has("norm");
  return own;
}

// The tests count on this order: input weights, recurrent weights and biases, each for the input, forget, cell and
// output gates.
template <class Params>
Params gates(Net& net, const Types& types, unsigned hidden) {
  Params own;
  for (auto* field : {&own.m_InputToInputWeights, &own.m_InputToForgetWeights, &own.m_InputToCellWeights,
                      &own.m_InputToOutputWeights})
    *field = &net.tensor(types.weights.with({kUnits, kFeatures}));
  for (auto* field : {&own.m_RecurrentToInputWeights, &own.m_RecurrentToForgetWeights, &own.m_RecurrentToCellWeights,
                      &own.m_RecurrentToOutputWeights})
    *field = &net.tensor(types.weights.with({kUnits, hidden}));
  for (auto* field : {&own.m_InputGateBias, &own.m_ForgetGateBias, &own.m_CellBias, &own.m_OutputGateBias})
    *field = &net.tensor(types.bias.with({kUnits}));
  return own;
}

// Those that the descriptor does not ask for are ignored.
LstmInputParams all_constants(Net& net, const Types& types, unsigned hidden) {
  auto own = gates<LstmInputParams>(net, types, hidden);
  for (auto* field : {&own.m_CellToInputWeights, &own.m_CellToForgetWeights, &own.m_CellToOutputWeights})
    *field = &net.tensor(types.peephole.with({kUnits}));
  for (auto* field : {&own.m_InputLayerNormWeights, &own.m_ForgetLayerNormWeights, &own.m_CellLayerNormWeights,
                      &own.m_OutputLayerNormWeights})
    *field = &net.tensor(types.norm.with({kUnits}));
  own.m_ProjectionWeights = &net.tensor(types.weights.with({hidden, kUnits}));
  own.m_ProjectionBias = &net.tensor(types.projection_bias.with({hidden}));
  return own;
}

void float_layers() {
  for (const auto& [options, activation] : Named<unsigned>{{"plain", 4},
                                                           {"cifg_peephole", 4},
                                                           {"peephole_projection_norm", 4},
                                                           {"cifg_relu", 1},
                                                           {"cifg_relu6", 3},
                                                           {"cifg_sigmoid", 6}}) {
    // 20.08 crashes as it saves an input gate that has no peephole.
    if (!IS_NEW && options == "plain") continue;
    auto own = with_options<LstmDescriptor>(options);
    own.m_ActivationFunc = activation;
    own.m_ClippingThresCell = own.m_PeepholeEnabled ? 0.9F : 0;
    own.m_ClippingThresProj = 1.5F;
    const unsigned hidden = own.m_ProjectionEnabled ? kProjected : kUnits;
    const Spec state = f32({kBatch, hidden}), cell = f32({kBatch, kUnits});
    Net net("Lstm-" + options);
    const Slots results = net.add(net->AddLstmLayer(own, all_constants(net, kFloat, hidden)),
                                  {net.input(f32({kBatch, kFeatures})), net.input(state), net.input(cell)},
                                  {f32({kBatch, kUnits * (own.m_CifgEnabled ? 3 : 4)}), state, cell, state});
    net.save({results[1], results[2], results[3]});

#if IS_NEW
    if (activation != 4) continue;
    own.m_TimeMajor = own.m_CifgEnabled;
    const auto steps = [&](unsigned size) {
      return f32(own.m_TimeMajor ? Dims{kTime, kBatch, size} : Dims{kBatch, kTime, size});
    };
    Types types = kFloat;
    if (own.m_CifgEnabled) types.weights = types.peephole = i8({}, 0.01F, 0);
    Net sequence("UnidirectionalSequenceLstm-" + options);
    sequence.save(
        {sequence.add(sequence->AddUnidirectionalSequenceLstmLayer(own, all_constants(sequence, types, hidden)),
                      {sequence.input(steps(kFeatures)), sequence.input(state), sequence.input(cell)},
                      {steps(hidden), steps(kUnits), steps(hidden)})[2]});
#endif
  }
}

void integer_layers() {
  constexpr float kStep = 1.0F / 128, kWeightStep = 1.0F / 256, kNormStep = 1.0F / 2048;
  for (const std::string options : {"plain", "cifg_norm", "peephole_projection_norm"}) {
    auto own = with_options<QLstmDescriptor>(options);
    own.m_InputIntermediateScale = own.m_ForgetIntermediateScale = 1.0F / 4096;
    own.m_CellIntermediateScale = own.m_OutputIntermediateScale = 1.0F / 4096;
    own.m_HiddenStateScale = kStep;
    Types types{symmetric({}, {kWeightStep}),
                sums({}, {own.m_LayerNormEnabled ? kNormStep / 1024 : kStep * kWeightStep}), i16({}, 1.0F / 4096),
                i16({}, kNormStep), sums({}, {kStep * kWeightStep})};
    types.bias.high = own.m_LayerNormEnabled ? 1 << 20 : 1 << 14;
    types.bias.low = -types.bias.high;
    const unsigned hidden = own.m_ProjectionEnabled ? kProjected : kUnits;
    const Spec state = i8({kBatch, hidden}, kStep, 0), cell = i16({kBatch, kUnits}, 1.0F / 2048);
    Net net("QLstm-" + options);
    net.save(net.add(net->AddQLstmLayer(own, all_constants(net, types, hidden)),
                     {net.input(i8({kBatch, kFeatures}, kStep, 0)), net.input(state), net.input(cell)},
                     {state, cell, state}));
  }

  const Spec state = u8({kBatch, kUnits}, kStep, 128), cell = i16({kBatch, kUnits}, 1.0F / 2048);
  const Types types{u8({}, kWeightStep, 100), sums({}, {kStep * kWeightStep})};
  Net net("QuantizedLstm");
  net.save(net.add(net->AddQuantizedLstmLayer(gates<QuantizedLstmInputParams>(net, types, kUnits)),
                   {net.input(state.with({kBatch, kFeatures})), net.input(cell), net.input(state)}, {cell, state}));
}

}  // namespace

void recurrent_cases() {
  for (const auto family : {float_layers, integer_layers}) family();
}
