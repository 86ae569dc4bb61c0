"""TFLite files, in the forms that its converter writes: float32, or quantized with a weight scale for each channel."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from answers import Array
from networks.convnet import ConvNet, Layer, same_pads

FUSED = {
    "": schema.ActivationFunctionType.NONE,
    "relu": schema.ActivationFunctionType.RELU,
    "relu6": schema.ActivationFunctionType.RELU6,
}


class Form(NamedTuple):
    """The element types of a model."""

    activations: str
    weights: str
    biases: str


FORMS = {
    "float32": Form("float32", "float32", "float32"),
    "int8": Form("int8", "int8", "int32"),
    "16x8": Form("int16", "int8", "int64"),
    "int4": Form("int8", "int4", "int32"),
}


def make(table: str, **fields: Any) -> Any:
    made = getattr(schema, f"{table}T")()
    vars(made).update(fields)
    return made


def quantization_of(layer: Layer, form: Form) -> tuple[float, int]:
    samples = layer.inputs[0].samples if layer.kind == "max_pool" else layer.samples  # Pooling keeps its input's.
    low, high = min(float(samples.min()), 0), max(float(samples.max()), 0)
    if form.activations == "int16":
        return float(np.float32(max(-low, high) / 32767)), 0
    scale = float(np.float32((high - low) / 255))
    return scale, round(-128 - low / scale)


def stored_input(net: ConvNet, values: Array, form: Form) -> Array:
    if form.activations == "float32":
        return values
    scale, zero = quantization_of(net.image, form)
    limits = np.iinfo(form.activations)
    return np.asarray(np.clip(np.rint(values / scale) + zero, limits.min, limits.max), form.activations)


class TfliteGraph:
    def __init__(self, batch: int, form: Form) -> None:
        self._batch = batch
        self._form = form
        self._codes: list[int] = []
        self._buffers = [make("Buffer")]
        self._tensors: list[Any] = []
        self._operators: list[Any] = []

    def activation(self, name: str, shape: Sequence[int], like: Layer) -> int:
        shape = [self._batch, *shape[1:]]
        if self._form.activations == "float32":
            return self._tensor(name, shape, "float32")
        scale, zero = quantization_of(like, self._form)
        quantization = make("QuantizationParameters", scale=[scale], zeroPoint=[zero])
        return self._tensor(name, shape, self._form.activations, quantization=quantization)

    def add_layer(self, layer: Layer, inputs: list[int]) -> int:
        output = self.activation(layer.name, layer.samples.shape, layer)
        options: dict[str, Any] = {"fusedActivationFunction": FUSED[layer.activation]}
        if layer.kind in ("conv", "depthwise", "max_pool"):
            inputs[0], padding = self._pad(layer, inputs[0])
            options |= {"padding": padding, "strideH": layer.window.stride, "strideW": layer.window.stride}
        match layer.kind:
            case "conv":
                inputs += self._weights(layer, layer.weights.transpose(0, 2, 3, 1), 0)
                self._operator("CONV_2D", inputs, output, "Conv2DOptions", **options)
            case "depthwise":
                inputs += self._weights(layer, layer.weights.transpose(1, 2, 3, 0), 3)
                self._operator(
                    "DEPTHWISE_CONV_2D", inputs, output, "DepthwiseConv2DOptions", depthMultiplier=1, **options
                )
            case "dense":
                inputs += self._weights(layer, layer.weights, 0)
                self._operator("FULLY_CONNECTED", inputs, output, "FullyConnectedOptions", **options)
            case "max_pool":
                size = layer.window.size
                self._operator(
                    "MAX_POOL_2D", inputs, output, "Pool2DOptions", filterHeight=size, filterWidth=size, **options
                )
            case "mean":
                inputs.append(self._constant(np.array([1, 2], np.int32)))
                self._operator("MEAN", inputs, output, "ReducerOptions", keepDims=layer.samples.ndim == 4)
            case "add":
                self._operator("ADD", inputs, output, "AddOptions", potScaleInt16=False, **options)
            case _:
                raise ValueError(f"no TFLite form is written for {layer.kind}")
        return output

    def finish(self, image: int, logits: int) -> bytes:
        graph = make("SubGraph", tensors=self._tensors, operators=self._operators, inputs=[image], outputs=[logits])
        codes = [make("OperatorCode", builtinCode=code, deprecatedBuiltinCode=code) for code in self._codes]
        model = make("Model", version=3, operatorCodes=codes, subgraphs=[graph], buffers=self._buffers)
        builder = flatbuffers.Builder()
        builder.Finish(model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def _pad(self, layer: Layer, x: int) -> tuple[int, int]:
        """A PAD operator goes first unless SAME means the same."""
        window, source = layer.window, layer.inputs[0]
        count, height, width, channels = source.samples.shape
        if window.pads == same_pads(height, window.size, window.stride):
            return x, schema.Padding.SAME
        shape = [count, height + sum(window.pads), width + sum(window.pads), channels]
        padded = self.activation(f"{layer.name}_pad", shape, source)
        pads = self._constant(np.array([(0, 0), window.pads, window.pads, (0, 0)], np.int32))
        self._operator("PAD", [x, pads], padded, "PadOptions")
        return padded, schema.Padding.VALID

    def _weights(self, layer: Layer, weights: Array, axis: int) -> list[int]:
        if self._form.weights == "float32":
            return [self._constant(weights.astype(np.float32)), self._constant(layer.bias.astype(np.float32))]
        largest = 7 if self._form.weights == "int4" else 127
        scales = np.abs(weights).max(tuple(set(range(weights.ndim)) - {axis}), keepdims=True) / largest
        bias_scales = scales.ravel() * np.float32(quantization_of(layer.inputs[0], self._form)[0])
        return [
            self._constant(np.rint(weights / scales).astype(np.int8), scales.ravel(), axis),
            self._constant(np.rint(layer.bias / bias_scales).astype(self._form.biases), bias_scales),
        ]

    def _constant(self, array: Array, scales: Array | None = None, axis: int = 0) -> int:
        quantization = None
        if scales is not None:
            zeros = [0] * len(scales)
            quantization = make(
                "QuantizationParameters", scale=scales.tolist(), zeroPoint=zeros, quantizedDimension=axis
            )
        dtype = self._form.weights if array.dtype == np.int8 else array.dtype.name
        data = np.frombuffer(array.tobytes(), np.uint8)
        self._buffers.append(make("Buffer", data=data[::2] & 15 | data[1::2] << 4 if dtype == "int4" else data))
        buffer = len(self._buffers) - 1
        return self._tensor(f"constant_{buffer}", array.shape, dtype, buffer=buffer, quantization=quantization)

    def _tensor(self, name: str, shape: Sequence[int], dtype: str, **fields: Any) -> int:
        element = getattr(schema.TensorType, dtype.upper())
        self._tensors.append(make("Tensor", name=name, shape=list(shape), type=element, **fields))
        return len(self._tensors) - 1

    def _operator(self, kind: str, inputs: list[int], output: int, table: str, **options: Any) -> None:
        code = getattr(schema.BuiltinOperator, kind)
        if code not in self._codes:
            self._codes.append(code)
        operator = make("Operator", opcodeIndex=self._codes.index(code), inputs=inputs, outputs=[output])
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, table)
        operator.builtinOptions = make(table, **options)
        self._operators.append(operator)


def to_tflite(net: ConvNet, batch: int, form: Form) -> bytes:
    graph = TfliteGraph(batch, form)
    tensors = {net.image: graph.activation("image", net.image.samples.shape, net.image)}
    for layer in net.layers:
        tensors[layer] = graph.add_layer(layer, [tensors[x] for x in layer.inputs])
    return graph.finish(tensors[net.image], tensors[net.layers[-1]])
