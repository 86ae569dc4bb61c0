"""Each operator, converted, gives its answers in ONNX Runtime and again in ulna."""

import ml_dtypes
import numpy as np
import pytest

import test_armnn_layers as armnn
import test_builder
import test_onnx_conformance as conformance
import test_onnx_operators
import test_tflite_operators
import ulna
from converted import Peer, convert, kinds, reloaded
from onnx_models import floats, integers, load, longs, one_node, parse
from tflite_files import Graph, assert_close, in_parts, run, write
from ulna import Quantized, layers

# ONNX Runtime fails on the originals of these too.
BEYOND_THE_PEER = {
    "test_convinteger_with_padding",
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
    "test_top_k_uint64",
}


def engines(path):
    """ONNX Runtime's optimizer must take the file, but it trades accuracy for speed, so the answers come without it."""
    Peer(path)
    return Peer(path, optimize=False), reloaded(path)


def test_onnx_conformance(tmp_path):
    faults = {}
    for folder, model in conformance.cases():
        path = convert(model.SerializeToString(), tmp_path)
        feeds = conformance.feeds_of(folder, model).values()
        for engine in [reloaded(path)] if folder.name in BEYOND_THE_PEER else engines(path):
            faults[folder.name] = faults.get(folder.name) or conformance.mismatch(folder, model, engine(*feeds))
    assert len(faults) > 1500
    assert not any(faults.values()), {name: text for name, text in faults.items() if text}


def is_soft_suppression(case):
    last = case.graphs[0].ops[-1]
    return last.kind == "NON_MAX_SUPPRESSION_V5" and np.any(last.inputs[5].values)


@pytest.mark.parametrize("case", test_tflite_operators.CASES, ids=str)
def test_tflite_operator(case, tmp_path):
    if is_soft_suppression(case):
        with pytest.raises(ulna.Error, match=r"\(NON_MAX_SUPPRESSION_V5\): it has no soft suppression"):
            convert(write(*case.graphs), tmp_path)
        return
    answers = case.answers()
    for engine in engines(convert(write(*case.graphs), tmp_path)):
        for arrays, want in zip(case.feeds(), answers, strict=True):
            assert_close(engine(*map(in_parts, arrays)), want, **case.tolerance)


@pytest.mark.parametrize("op", test_tflite_operators.RANDOM, ids=lambda op: op.kind)
def test_random_numbers_keep_their_distribution_and_need_no_state(op, tmp_path):
    peer = Peer(convert(write(Graph(op)), tmp_path))
    assert not peer.session.get_inputs()
    (got,), want = peer(), ulna.load(write(Graph(op)))()
    assert not np.array_equal(got, peer()[0])
    for edge in np.linspace(-2, 2, 17):
        np.testing.assert_allclose((got <= edge).mean(1), (want <= edge).mean(1), atol=0.02)


@pytest.mark.parametrize("name", [name for name in armnn.NAMES if armnn.kind_of(name) not in armnn.REFUSED])
def test_armnn_layer(name, tmp_path):
    model = ulna.load(armnn.FILES[name + ".armnn"])
    arrays = [armnn.arrays(name, "in")[int(port.name.removeprefix("in"))] for port in model.inputs]
    wanted = run(model, arrays)
    for engine in engines(convert(armnn.FILES[name + ".armnn"], tmp_path)):
        for port, got, want in zip(model.outputs, engine(*arrays), wanted, strict=True):
            armnn.assert_close(got, want, steps=1 if port.quantization else 0)


case, recurrent = test_onnx_operators.case, test_onnx_operators.recurrent
HARD = {"activation_alpha": [0.2] * 2, "activation_beta": [0.5] * 2, "direction": "bidirectional", "hidden_size": 3}
# fmt: off
OWN_CASES = [
    case("Conv", floats(1, 2, 9, 8), floats(3, 2, 3, 2), auto_pad="SAME_LOWER", strides=[2, 3], dilations=[2, 2]),
    case("ConvTranspose", floats(1, 4, 3, 4), floats(4, 3, 2, 3), floats(6), group=2, strides=[2, 2],
         output_shape=[7, 8]),
    case("LSTM", *recurrent(4, 2), floats(2, 2, 3), floats(2, 9), outputs=3, fed=5,
         activations=["HardSigmoid", "Tanh", "Softsign"] * 2, **HARD),
    case("GRU", *recurrent(3, 2), outputs=2, activations=["HardSigmoid", "Tanh"] * 2, **HARD),
    case("GRU", *recurrent(3, 2), outputs=2, activations=["HardSigmoid", "Tanh"] * 2, linear_before_reset=1, **HARD),
    case("RNN", *recurrent(1, 2), outputs=2, activations=["HardSigmoid"] * 2, clip=0.7, **HARD),
    case("MatMulInteger", integers(np.uint8, 2, 3, 4), integers(np.uint8, 4, 5), integers(np.uint8, 3), np.uint8(7)),
    case("Split", floats(7, 2), outputs=3, num_outputs=3),
    case("Pad", floats(2, 3), longs(1, 2), None, longs(-1), fed=4, mode="edge"),
]
# fmt: on


@pytest.mark.parametrize("dynamic", [False, True], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(("op", "inputs", "steps", "options"), test_onnx_operators.CASES + OWN_CASES)
def test_onnx_operator(op, inputs, steps, options, dynamic, tmp_path):
    model, feeds = one_node(op, inputs, dynamic=dynamic, **{k: v for k, v in options.items() if k != "first_only"})
    results = load(model).run(feeds)
    for engine in engines(convert(model.SerializeToString(), tmp_path)):
        assert_close(engine(*feeds.values()), [results[port.name] for port in model.graph.output], steps=steps)


def assert_saves(builder, folder, *arrays, **tolerance):
    builder.save(folder / "built.onnx")
    want = reloaded(builder)(*arrays)
    for engine in engines(convert((folder / "built.onnx").read_bytes(), folder)) + engines(folder / "built.onnx"):
        assert_close(engine(*arrays), want, **tolerance)


LAYERS = [(layer, constants) for layer, constants, _ in test_builder.CASES] + [
    (layers.Convolution(strides=(2, 2), pads_end=(1, 0), ceil=True), [floats(2, 2, 2, 4)]),
    (layers.TransposedConvolution(strides=(2, 3), padding="same_upper"), [floats(2, 3, 2, 4), floats(2)]),
    (layers.Pooling("l2", (2, 2), padding="same_lower"), []),
    (layers.LocalNormalization("within", "contrast", size=3), []),
    (layers.Pad([0, 3, 0, -1], [1, 5, -1, 2], "symmetric"), []),
    (layers.Softmax(2, True, 0.5), []),
    (layers.Binary("atan2"), [np.float32([0, -0.0, 1, -1])]),
    (layers.Binary("floor_mod"), [np.float32([0.3, -0.3, 1, -1])]),
    (layers.Binary("prelu"), [floats(3, 1, 1, 1)]),
]


@pytest.mark.parametrize("shape", [test_builder.X.shape, (None, 2, None, 4)], ids=["fixed", "dynamic"])
@pytest.mark.parametrize(("layer", "constants"), LAYERS, ids=[type(layer).__name__ for layer, _ in LAYERS])
def test_layer(layer, constants, shape, tmp_path):
    builder = ulna.Builder()
    builder.output("y", builder.add(layer, builder.input("x", shape), *constants))
    assert_saves(builder, tmp_path, test_builder.X)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("fn", ["sub", "max", "floor_div", "trunc_mod", "less", "xor", "shift_left", "shift_right"])
def test_integers(fn, dtype, tmp_path):
    builder = ulna.Builder()
    builder.output(
        "y", builder.add(layers.Binary(fn), builder.input("a", (64,), dtype), builder.input("b", (64,), dtype))
    )
    assert_saves(
        builder,
        tmp_path,
        integers("int64" if dtype == "uint64" else dtype, 64).astype(dtype),
        integers(dtype, 64, low=1, high=70),
    )


@pytest.mark.parametrize(
    "weights",
    [
        Quantized("int8", 0.02),
        Quantized("uint8", [0.02, 0.03, 0.04], [120, 128, 130]),
        Quantized("int8", np.linspace(0.01, 0.05, 6), [0] * 6, axis=1, block=4),
    ],
    ids=["tensor", "axis", "block"],
)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32"])
def test_encodings(weights, dtype, tmp_path):
    builder = ulna.Builder()
    x = builder.input("x", (None, 2, 8), Quantized(dtype, 0.05, 3))
    constants = builder.constant(floats(3, 8), weights), floats(3)
    builder.output("y", builder.add(layers.MatMul(transpose_b=True), x, *constants, dtype=Quantized(dtype, 0.2, 5)))
    assert_saves(builder, tmp_path, integers(dtype, 4, 2, 8, low=0, high=100), steps=1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_floats(dtype, tmp_path):
    builder = ulna.Builder()
    x = builder.add(layers.Cast(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype), builder.input("x", (3, 4)))
    y = builder.add(
        layers.Softmax(), builder.add(layers.MatMul(transpose_b=True), builder.add(layers.Normalize(), x), x)
    )
    builder.output("y", builder.add(layers.Cast("float32"), builder.add(layers.Transpose([1, 0]), y)))
    assert_saves(builder, tmp_path, floats(3, 4), error={"float16": 2**-8, "bfloat16": 2**-6, "float64": 1e-6}[dtype])


def test_plain_recurrent_layers_need_no_loop(tmp_path):
    for op, gates in [("LSTM", 4), ("GRU", 3), ("RNN", 1)]:
        model, _ = one_node(op, recurrent(gates, 1), hidden_size=3)
        assert set(kinds(convert(model.SerializeToString(), tmp_path))) <= {op, "Squeeze", "Unsqueeze", "Reshape"}


def test_a_branch_that_cannot_run_still_fails(tmp_path):
    model = parse("""g (bool c, float[2, 3] x) => (float[2, 3] y) { y = If(c) <
        then_branch = a () => (float[] p) { p = Neg(x) },
        else_branch = b () => (float[] q) { q = MatMul(x, x) }> }""")
    for engine in engines(convert(model.SerializeToString(), tmp_path)):
        np.testing.assert_array_equal(engine(np.array(True), np.ones((2, 3), np.float32))[0], -np.ones((2, 3)))
        with pytest.raises(Exception, match=r"out of data bounds|is outside an axis"):
            engine(np.array(False), np.ones((2, 3), np.float32))
