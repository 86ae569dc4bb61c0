"""Builds a model for each operator family alone, small and large, in float32 and quantized, for the race to time."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from answers import Answers, Array
from engines import keep_peers_offline
from networks.convnet import ConvNet, Layer
from networks.to_tflite import FORMS, stored_input, to_tflite
from suite import plain_answer

# The side of a picture. Other sizes follow from it.
SIDES = {"small": 12, "large": 96}
STEP = np.float32(1 / 32)
BLOCK = 32  # Weights of four bits that share a scale.
CONTRIB = "com.microsoft"
# Tolerances. A quantized result may be one step off, and an engine may round float32 activations to 8 bits as it runs.
ONE_STEP, ROUNDED_AT_RUN_TIME = 1e-2, 3e-2


class Case:
    """Builds one model. In a quantized one, activations come and go as `stored`, and weights are int8."""

    def __init__(self, stored: str | None = None, opset: int = 20) -> None:
        self.inputs: list[Array] = []
        self._stored = stored
        self._opset = opset
        self._random = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def __call__(self, kind: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> str:
        """Adds a node and gives its first output. An input that is not a name becomes a constant."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        results = [f"{kind}_{len(self._nodes)}_{i}" for i in range(outputs)]
        self._nodes.append(helper.make_node(kind, names, results, **attributes))
        return results[0]

    def given(self, array: Array) -> str:
        self.inputs.append(array)
        return f"input_{len(self.inputs) - 1}"

    def x(self, *shape: int, step: np.float32 = STEP) -> str:
        if self._stored:
            limits = np.iinfo(self._stored)
            stored = self._random.integers(limits.min, limits.max + 1, shape, limits.dtype)
            return self("DequantizeLinear", self.given(stored), *self._scale_and_zero(step))
        return self.given(self._random.standard_normal(shape, np.float32))

    def weights(self, *shape: int) -> str | Array:
        size = np.float32(np.prod(shape[1:]) ** -0.5)
        if self._stored:
            return self("DequantizeLinear", self.integers(63, *shape), size / np.float32(64), np.int8(0))
        return self._random.standard_normal(shape, np.float32) * size

    def integers(self, largest: int, *shape: int) -> Array:
        return self._random.integers(-largest, largest + 1, shape, dtype=np.int8)

    def scales(self, *shape: int) -> Array:
        return self._random.uniform(0.005, 0.01, shape)

    def corners(self, limit: int, *shape: int) -> Array:
        return self._random.random(shape, np.float32) * np.float32(limit)

    def indices(self, limit: int, *shape: int) -> str:
        return self.given(self._random.integers(limit, size=shape))

    def shuffled(self, count: int) -> str:
        return self.given(self._random.permutation(count)[: count // 2, None])

    def finish(self, result: str) -> onnx.ModelProto:
        if self._stored:
            result = self("QuantizeLinear", result, *self._scale_and_zero(STEP))
        inputs = [
            helper.make_tensor_value_info(f"input_{i}", helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for i, array in enumerate(self.inputs)
        ]
        output = onnx.ValueInfoProto(name=result)
        if self._nodes[-1].domain == CONTRIB:  # ONNX can't infer its type.
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        graph = helper.make_graph(self._nodes, "main", inputs, [output], self._constants)
        opsets = [helper.make_opsetid("", self._opset), helper.make_opsetid(CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model, strict_mode=True)

    def _scale_and_zero(self, step: np.float32) -> tuple[np.generic, np.generic]:
        return (step, np.uint8(128)) if self._stored == "uint8" else (step / np.float32(256), np.int16(0))

    def _constant(self, value: Any) -> str:
        array = np.asarray(value, np.float32 if np.asarray(value).dtype == np.float64 else None)
        self._constants.append(numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return self._constants[-1].name


Build = Callable[[Case, int], str]


def recurrent(kind: str, gates: int, directions: int = 1, **attributes: Any) -> Build:
    def build(g: Case, n: int) -> str:
        units = 32 + 2 * n
        weights = [g.weights(directions, gates * units, units) for _ in range(2)]
        return g(kind, g.x(n, 1, units), *weights, hidden_size=units, **attributes)

    return build


def suppression(g: Case, n: int) -> str:
    boxes, scores = g.x(1, 40 * n, 4), g.x(1, 4, 40 * n)
    return g("NonMaxSuppression", boxes, scores, [20], [0.5], [1.0])


def roi_align(g: Case, n: int) -> str:
    boxes = g.given(np.sort(g.corners(n, n, 2, 2), axis=1).reshape(n, 4))
    return g("RoiAlign", g.x(1, 64, n, n), boxes, g.indices(1, n), output_height=7, output_width=7, sampling_ratio=2)


def dynamic_lstm(g: Case, n: int) -> str:
    units = 32 + 2 * n
    weights = [g.integers(63, 1, units, 4 * units) for _ in range(2)]
    scale_and_zero = [np.array([units**-0.5 / 64]), np.zeros(1, np.int8)]
    inputs = [g.x(n, 1, units), *weights, *[""] * 5, *scale_and_zero * 2]
    return g("DynamicQuantizeLSTM", *inputs, hidden_size=units, domain=CONTRIB)


def dynamic_matmul(g: Case, n: int) -> str:
    inputs = g.x(n, 8 * n), g.integers(63, 8 * n, 8 * n), g.scales(8 * n)
    return g("DynamicQuantizeMatMul", *inputs, domain=CONTRIB)


def matmul_nbits(g: Case, rows: int, width: int) -> str:
    packed = g.integers(127, width, width // BLOCK, BLOCK // 2).view(np.uint8)
    sizes: dict[str, Any] = {"K": width, "N": width, "bits": 4, "block_size": BLOCK}
    return g("MatMulNBits", g.x(rows, width), packed, g.scales(width * width // BLOCK), domain=CONTRIB, **sizes)


def matmul_blocks(g: Case, rows: int, width: int) -> str:
    stored = g.integers(7, width, width).astype(helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    weights = g("DequantizeLinear", stored, g.scales(width // BLOCK, width), axis=0, block_size=BLOCK)
    return g("MatMul", g.x(rows, width), weights)


# Timed in float32, in int8 and in 16x8.
PRODUCTS: dict[str, Build] = {
    "conv": lambda g, n: g("Conv", g.x(1, 32, n, n), g.weights(32, 32, 3, 3), pads=[1] * 4),
    "conv_pointwise": lambda g, n: g("Conv", g.x(1, 64, n, n), g.weights(96, 64, 1, 1)),
    "conv_depthwise": lambda g, n: g("Conv", g.x(1, 64, n, n), g.weights(64, 1, 3, 3), group=64, pads=[1] * 4),
    "matmul": lambda g, n: g("MatMul", g.x(n, 8 * n), g.weights(8 * n, 8 * n)),
    "matmul_vector": lambda g, n: g("MatMul", g.x(1, 16 * n), g.weights(16 * n, 16 * n)),
}

# In float32 and in int8.
LAYERS: dict[str, Build] = {
    "matmul_batched": lambda g, n: g("MatMul", g.x(8, 2 * n, 32, step=STEP / np.float32(16)), g.x(8, 32, 2 * n)),
    "conv_grouped": lambda g, n: g("Conv", g.x(1, 64, n, n), g.weights(64, 8, 3, 3), group=8, pads=[1] * 4),
    "conv_dilated": lambda g, n: g("Conv", g.x(1, 32, n, n), g.weights(32, 32, 3, 3), dilations=[2, 2], pads=[2] * 4),
    "conv_1d": lambda g, n: g("Conv", g.x(1, 64, n * n // 4), g.weights(64, 64, 5), pads=[2, 2]),
    "conv_3d": lambda g, n: g("Conv", g.x(1, 16, 8, n // 2, n // 2), g.weights(16, 16, 3, 3, 3), pads=[1] * 6),
    "conv_transposed_2": lambda g, n: g("ConvTranspose", g.x(1, 32, n, n), g.weights(32, 16, 2, 2), strides=[2, 2]),
    "conv_transposed_4": lambda g, n: g(
        "ConvTranspose", g.x(1, 32, n, n), g.weights(32, 16, 4, 4), strides=[2, 2], pads=[1] * 4
    ),
    "pool_max": lambda g, n: g("MaxPool", g.x(1, 64, n, n), kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4),
    "pool_average": lambda g, n: g("AveragePool", g.x(1, 64, n, n), kernel_shape=[3, 3], pads=[1] * 4),
    "pool_global": lambda g, n: g("GlobalAveragePool", g.x(1, 64, n, n)),
    "resize_nearest": lambda g, n: g("Resize", g.x(1, 16, n, n), "", [1.0, 1.0, 2.0, 2.0]),
    "resize_linear": lambda g, n: g("Resize", g.x(1, 16, n, n), "", [1.0, 1.0, 2.0, 2.0], mode="linear"),
    "add": lambda g, n: g("Add", g.x(n * n, 64), g.x(n * n, 64)),
    "mul_by_row": lambda g, n: g("Mul", g.x(n * n, 24), g.x(24)),
    "mul_by_column": lambda g, n: g("Mul", g.x(n * n, 24), g.x(n * n, 1)),
    "sigmoid": lambda g, n: g("Sigmoid", g.x(n * n, 64)),
    "softmax": lambda g, n: g("Softmax", g.x(4 * n, 4 * n)),
    "transpose": lambda g, n: g("Transpose", g.x(1, 64, n, n), perm=[0, 2, 3, 1]),
    "concat": lambda g, n: g("Concat", g.x(n * n, 24), g.x(n * n, 8, step=STEP / np.float32(2)), axis=1),
    "pad": lambda g, n: g("Pad", g.x(1, 32, n, n), [0, 0, 1, 1] * 2),
    "reduce_mean": lambda g, n: g("ReduceMean", g.x(8 * n, 8 * n), [1]),
    "reduce_max": lambda g, n: g("ReduceMax", g.x(8 * n, 8 * n), [1]),
    "gather": lambda g, n: g("Gather", g.weights(2000, 256), g.indices(2000, 4 * n)),
    "gather_channels": lambda g, n: g("Gather", g.x(1, 64, n, n), g.indices(64, 32), axis=1),
    "slice_strided": lambda g, n: g("Slice", g.x(1, 32, n, n), [0, 0], [n, n], [2, 3], [2, 2]),
    "depth_to_space": lambda g, n: g("DepthToSpace", g.x(1, 32, n, n), blocksize=2, mode="CRD"),
    "lstm": recurrent("LSTM", 4),
    "gru": recurrent("GRU", 3, linear_before_reset=1),
}

FLOAT_ONLY: dict[str, Build] = {
    "lstm_bidirectional": recurrent("LSTM", 4, 2, direction="bidirectional"),
    "gru_reset_first": recurrent("GRU", 3),
    "rnn": recurrent("RNN", 1),
    "grid_sample": lambda g, n: g("GridSample", g.x(1, 32, n, n), g.given(g.corners(2, 1, n, n, 2) - 1)),
    "roi_align": roi_align,
    "stft": lambda g, n: g("STFT", g.x(1, 160 * n, 1), 160, g.weights(512), onesided=1),
    "resize_cubic": lambda g, n: g("Resize", g.x(1, 3, n, n), "", [1.0, 1.0, 2.0, 2.0], mode="cubic"),
    "gelu": lambda g, n: g("Gelu", g.x(n * n, 64)),
    "tanh": lambda g, n: g("Tanh", g.x(n * n, 64)),
    "sin": lambda g, n: g("Sin", g.x(n * n, 16)),
    "pow": lambda g, n: g("Pow", g("Abs", g.x(n * n, 16)), 0.3),
    "where": lambda g, n: g("Where", g("Less", g.x(n * n, 16), 0.0), g.x(n * n, 16), 1.0),
    "integers": lambda g, n: g("Add", g("Mul", g.indices(999, n * n, 4), 7), g.indices(999, n * n, 4)),
    "cast": lambda g, n: g("Cast", g.x(n * n, 16), to=onnx.TensorProto.INT32),
    "softmax_short": lambda g, n: g("Softmax", g.x(n * n, 4)),
    "softmax_channels": lambda g, n: g("Softmax", g.x(1, 21, n, n), axis=1),
    "norm_layer": lambda g, n: g("LayerNormalization", g.x(2 * n, 384), g.weights(384), g.weights(384)),
    "norm_instance": lambda g, n: g("InstanceNormalization", g.x(1, 32, n, n), g.weights(32), g.weights(32)),
    "norm_local": lambda g, n: g("LRN", g.x(1, 32, n, n), size=5),
    "reduce_columns": lambda g, n: g("ReduceSum", g.x(8 * n, 8 * n), [0]),
    "arg_max": lambda g, n: g("ArgMax", g.x(8 * n, 8 * n), axis=1),
    "arg_max_channels": lambda g, n: g("ArgMax", g.x(1, 21, n, n), axis=1),
    "top_k": lambda g, n: g("TopK", g.x(2, 5 * n * n), [50], outputs=2),
    "cumsum": lambda g, n: g("CumSum", g.x(4 * n, 4 * n), 1),
    "gather_elements": lambda g, n: g("GatherElements", g.x(2 * n, 256), g.indices(256, 2 * n, 128), axis=1),
    "gather_nd": lambda g, n: g("GatherND", g.x(n, n, 16), g.indices(n, n * n // 2, 2)),
    "scatter_nd": lambda g, n: g("ScatterND", g.x(n * n, 16), g.shuffled(n * n), g.x(n * n // 2, 16)),
    "scatter_add": lambda g, n: g(
        "ScatterElements", g.x(4 * n, 64), g.indices(4 * n, 16 * n, 64), g.x(16 * n, 64), reduction="add"
    ),
    "fft": lambda g, n: g("DFT", g.x(n, 512, 1), onesided=1),
    "fft_400": lambda g, n: g("DFT", g.x(n, 400, 1), onesided=1),
    "dynamic_quantize": lambda g, n: g("DynamicQuantizeLinear", g.x(2 * n, 384), outputs=3),
    "suppression": suppression,
}

# These two have quantized weights, and float32 activations.
DYNAMIC: dict[str, Build] = {"lstm_dynamic": dynamic_lstm, "matmul_dynamic": dynamic_matmul}
FOUR_BITS: dict[str, Build] = {
    "matmul_nbits": lambda g, n: matmul_nbits(g, n, 8 * n),
    "matmul_nbits_vector": lambda g, n: matmul_nbits(g, 1, 16 * n),
    "matmul_blocks": lambda g, n: matmul_blocks(g, n, 8 * n),
    "matmul_blocks_vector": lambda g, n: matmul_blocks(g, 1, 16 * n),
}

# Most models in 16x8, and some with weights of four bits, are TFLite files. Each of these takes 64 channels.
TfliteBuild = Callable[[ConvNet, Layer], Layer]
TFLITE_PRODUCTS: dict[str, TfliteBuild] = {
    "conv": lambda net, x: net.conv(x, 32, 3),
    "conv_pointwise": lambda net, x: net.conv(x, 96),
    "conv_depthwise": lambda net, x: net.depthwise(x, 3, 1, ""),
}
TFLITE_OTHERS: dict[str, TfliteBuild] = {
    "add": lambda net, x: net.add(x, x),
    "pool_max": lambda net, x: net.max_pool(x, 3, 2),
    "reduce_mean": lambda net, x: net.mean(x),
}

Cases = Iterator[tuple[str, bytes, list[Array], float]]  # Each one's path, its file, its inputs and its tolerance.


def onnx_cases() -> Cases:
    for folder, builds, stored, opset, tolerance in [
        ("float32", PRODUCTS | LAYERS | FLOAT_ONLY, None, 20, 1e-4),
        ("int8", PRODUCTS | LAYERS, "uint8", 20, ONE_STEP),
        ("int8", DYNAMIC, None, 20, ROUNDED_AT_RUN_TIME),
        ("16x8", PRODUCTS, "int16", 21, ONE_STEP),
        ("int4", FOUR_BITS, None, 21, ROUNDED_AT_RUN_TIME),
    ]:
        for (name, build), (size, side) in itertools.product(builds.items(), SIDES.items()):
            case = Case(stored, opset)
            contents = case.finish(build(case, side)).SerializeToString()
            yield f"{folder}/{name}_{size}.onnx", contents, case.inputs, tolerance


def tflite_cases() -> Cases:
    for folder, builds in [("16x8", TFLITE_PRODUCTS | TFLITE_OTHERS), ("int4", TFLITE_PRODUCTS)]:
        for (name, build), (size, side) in itertools.product(builds.items(), SIDES.items()):
            net, form = ConvNet(pads_as_tensorflow=True), FORMS[folder]
            net.image.samples = np.random.default_rng(0).random((1, side, side, 64), np.float32)
            build(net, net.image)
            inputs = [stored_input(net, net.image.samples, form)]
            yield f"{folder}/tflite_{name}_{size}.tflite", to_tflite(net, 1, form), inputs, ONE_STEP


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets the folders float32, int8, 16x8 and int4")
    folder = parser.parse_args().folder
    keep_peers_offline()
    for name, contents, inputs, tolerance in itertools.chain(onnx_cases(), tflite_cases()):
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents)
        Answers(inputs, [plain_answer(path, inputs)], "max", tolerance).write(path.with_suffix(".npz"))


if __name__ == "__main__":
    main()
