"""ONNX files, in the forms that PyTorch's exporter writes for opset 17."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from answers import Array
from networks.convnet import EPSILON, SIDE, ConvNet, Layer

Dims = Sequence[int | str]
NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


class OnnxGraph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, shape: Dims, element: int = onnx.TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def add(self, kind: str, *inputs: str | Array | float | list[int], **attributes: Any) -> str:
        """An input that is not a name becomes a constant: float32 or int64."""
        name = f"{kind}_{len(self._nodes)}"
        names = [value if isinstance(value, str) else self.constant(np.asarray(value)) for value in inputs]
        self._nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def split(self, x: str, sizes: list[int], axis: int) -> list[str]:
        name = self.add("Split", x, sizes, axis=axis)
        self._nodes[-1].output.extend(f"{name}_{part}" for part in range(1, len(sizes)))
        return list(self._nodes[-1].output)

    def expose(self, output: str, shape: Dims) -> str:
        """The last node gives an output, which has this name from now on."""
        self._nodes[-1].output[0] = output
        self._outputs.append(helper.make_tensor_value_info(output, onnx.TensorProto.FLOAT, shape))
        return output

    def finish(self, output: str, shape: Dims) -> onnx.ModelProto:
        """The last node gives the first output."""
        self.expose(output, shape)
        *further, first = self._outputs
        graph = helper.make_graph(self._nodes, "main", self._inputs, [first, *further], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)

    def constant(self, array: Array) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array.astype("f4" if array.dtype.kind == "f" else "i8"), name))
        return name


def add_layer(graph: OnnxGraph, layer: Layer, inputs: list[str]) -> str:
    before, after = layer.window.pads
    window = {
        "kernel_shape": [layer.window.size] * 2,
        "strides": [layer.window.stride] * 2,
        "pads": [before, before, after, after],
    }
    match layer.kind:
        case "conv" | "depthwise":
            groups = layer.channels if layer.kind == "depthwise" else 1
            return graph.add("Conv", *inputs, layer.weights, layer.bias, group=groups, **window)
        case "dense":
            return graph.add("Gemm", *inputs, layer.weights, layer.bias, transB=1)
        case "transposed":
            return graph.add("ConvTranspose", *inputs, layer.weights, layer.bias, **window)
        case "batch_norm":
            return graph.add("BatchNormalization", *inputs, *layer.weights, epsilon=EPSILON)
        case "max_pool" | "average_pool":
            return graph.add("MaxPool" if layer.kind == "max_pool" else "AveragePool", *inputs, **window)
        case "upsample":
            return graph.add("Resize", *inputs, "", np.array([1.0, 1, 2, 2]), **NEAREST)
        case "concat":
            return graph.add("Concat", *inputs, axis=1)
        case "shuffle":
            _, height, width, channels = layer.samples.shape
            halves = graph.add("Reshape", *inputs, [-1, 2, channels // 2, height, width])
            mixed = graph.add("Transpose", halves, perm=[0, 2, 1, 3, 4])
            return graph.add("Reshape", mixed, [-1, channels, height, width])
        case "mean":
            mean = graph.add("GlobalAveragePool", *inputs)
            return graph.add("Flatten", mean) if layer.samples.ndim == 2 else mean
    return graph.add({"add": "Add", "multiply": "Mul"}[layer.kind], *inputs)


def add_activation(graph: OnnxGraph, activation: str, x: str) -> str:
    match activation:
        case "":
            return x
        case "relu6":
            return graph.add("Clip", x, 0.0, 6.0)
        case "silu":
            return graph.add("Mul", x, graph.add("Sigmoid", x))
        case "hard_sigmoid":
            return graph.add("HardSigmoid", x, alpha=1 / 6)
    return graph.add({"relu": "Relu", "sigmoid": "Sigmoid", "hard_swish": "HardSwish"}[activation], x)


def add_layers(graph: OnnxGraph, net: ConvNet, batch: int, side: int) -> dict[Layer, str]:
    names = {net.image: graph.input("image", [batch, net.image.channels, side, side])}
    second_halves = {}
    for layer in net.layers:
        inputs = [names[x] for x in layer.inputs]
        if layer.kind == "first_half":
            names[layer], second_halves[inputs[0]] = graph.split(inputs[0], [layer.channels] * 2, axis=1)
        elif layer.kind == "second_half":
            names[layer] = second_halves[inputs[0]]
        else:
            names[layer] = add_activation(graph, layer.activation, add_layer(graph, layer, inputs))
    return names


def to_onnx(net: ConvNet, batch: int, side: int = SIDE) -> onnx.ModelProto:
    """The logits are for the whole picture, or for each of its pixels."""
    graph = OnnxGraph()
    add_layers(graph, net, batch, side)
    last = net.layers[-1]
    return graph.finish("logits", [batch, last.channels, *[side] * (last.samples.ndim - 2)])
