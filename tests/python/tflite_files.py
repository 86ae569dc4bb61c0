"""Writes small .tflite files, and runs them through LiteRT's reference kernels and through ulna."""

from dataclasses import dataclass, field, replace

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import ulna

BACKENDS = ["reference", "cpu"]
SAME, VALID = 0, 1
NONE, RELU, RELU_N1_TO_1, RELU6, TANH = range(5)

# Where an operator's table of options is not named after it.
OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Reducer": "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL",
    "Random": "RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
}

_rng = np.random.default_rng(0)


@dataclass(eq=False)
class Tensor:
    shape: tuple = ()
    dtype: str = "float32"
    scale: object = None
    zero: object = 0
    axis: int = 0
    span: tuple | None = None  # Of the random numbers that it gets.
    values: object = None  # In place of random numbers.
    is_constant: bool = False
    stored: bytes | None = None  # In place of the values' own bytes.
    blocks: tuple | None = None  # (a tensor of scales, the size of a block)
    fields: dict = field(default_factory=dict)  # Of the schema's tensor.

    def sample(self, rng):
        if self.values is not None:
            return np.array(self.values, self.dtype).reshape(self.shape)
        kind = np.dtype(self.dtype).kind
        if kind == "b":
            return np.array(rng.random(self.shape) < 0.5)
        if kind in "fc":
            real, imaginary = rng.uniform(*self.span or (-3, 3), (2, *self.shape))
            return np.array(real + 1j * imaginary if kind == "c" else real, self.dtype)
        limits = np.iinfo(self.dtype)
        low, high = self.span or ((limits.min, limits.max) if self.scale is not None else (max(limits.min, -9), 9))
        return np.array(rng.integers(low, high, self.shape, endpoint=True), self.dtype)

    def constant(self):
        return replace(self, values=self.sample(_rng), is_constant=True)

    def variable(self):
        return replace(self, fields={"isVariable": True})


def x(*shape, dtype="float32", **more):
    """A tensor without data. As an output it needs no shape."""
    return Tensor(shape, dtype, **more)


def given(values, dtype="int32", **more):
    """An input that gets these values when the model runs."""
    return Tensor(np.shape(values), dtype, values=values, **more)


def const(values, dtype="int32", **more):
    return given(values, dtype, **more).constant()


def like(tensor):
    return x(dtype=tensor.dtype, scale=tensor.scale, zero=tensor.zero)


class Op:
    """By default the output is like the first input. Options have the names of the schema's object API."""

    def __init__(self, kind, inputs, outputs=None, *, custom=None, intermediates=(), **options):
        outputs = like(inputs[0]) if outputs is None else outputs
        self.kind, self.inputs, self.custom, self.options = kind, inputs, custom, options
        self.outputs = outputs if isinstance(outputs, list) else [outputs]
        self.intermediates = intermediates


class Graph:
    """By default the inputs are what no operator writes, and the outputs are the last operator's."""

    def __init__(self, *ops, inputs=None, outputs=None):
        written = [tensor for op in ops for tensor in op.outputs]
        read = dict.fromkeys(tensor for op in ops for tensor in op.inputs if tensor is not None)
        free = [t for t in read if not (t in written or t.is_constant or t.fields.get("isVariable"))]
        self.ops = ops
        self.inputs = free if inputs is None else inputs
        self.outputs = ops[-1].outputs if outputs is None else outputs


def as_graph(part):
    return part if isinstance(part, Graph) else Graph(part)


def table(name, /, **fields):
    result = getattr(schema, name + "T")()
    for key, value in fields.items():
        assert hasattr(result, key), f"{name} has no {key}"
        setattr(result, key, value)
    return result


def _options(op):
    if not op.options:
        return {}
    stem = next((stem for stem, kinds in OPTIONS.items() if op.kind in kinds.split()), op.kind.replace("_", ""))
    name = next(name for name in vars(schema) if name.lower() == stem.lower() + "options")
    union = "builtinOptions" if hasattr(schema.BuiltinOptions, name) else "builtinOptions2"
    return {union: table(name, **op.options), union + "Type": getattr(getattr(schema, "B" + union[1:]), name)}


def _subgraph(graph, model):
    subgraph = table("SubGraph", tensors=[], operators=[])
    numbers = {None: -1}

    def number(tensor):
        if tensor in numbers:
            return numbers[tensor]
        entry = table("Tensor", shape=list(tensor.shape), type=getattr(schema.TensorType, tensor.dtype.upper()))
        if tensor.blocks:
            details = table("BlockwiseQuantization", scales=number(tensor.blocks[0]), zeroPoints=-1)
            details.blockSize = tensor.blocks[1]
            entry.quantization = table("QuantizationParameters", detailsType=2, details=details)
        elif tensor.scale is not None:
            scales = np.ravel(tensor.scale).tolist()
            entry.quantization = table("QuantizationParameters", scale=scales, quantizedDimension=tensor.axis)
            entry.quantization.zeroPoint = [tensor.zero] * len(scales)
        if tensor.is_constant:
            entry.buffer = len(model.buffers)
            data = tensor.values.tobytes() if tensor.stored is None else tensor.stored
            model.buffers.append(table("Buffer", data=np.frombuffer(data, np.uint8)))
        numbers[tensor] = len(subgraph.tensors)
        entry.name = f"t{numbers[tensor]}"
        vars(entry).update(tensor.fields)
        subgraph.tensors.append(entry)
        return numbers[tensor]

    subgraph.inputs = [number(tensor) for tensor in graph.inputs]
    for op in graph.ops:
        code = getattr(schema.BuiltinOperator, op.kind, schema.BuiltinOperator.CUSTOM)
        entry = table("Operator", opcodeIndex=len(model.operatorCodes), **_options(op))
        model.operatorCodes.append(table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        if op.kind == "BROADCAST_TO":
            model.operatorCodes[-1].version = 2  # LiteRT has no first version.
        if code == schema.BuiltinOperator.CUSTOM:
            model.operatorCodes[-1].customCode = op.kind
            entry.customOptions = list(op.custom or b"")
        for side in ("inputs", "outputs", "intermediates"):
            setattr(entry, side, [number(tensor) for tensor in getattr(op, side)])
        subgraph.operators.append(entry)
    subgraph.outputs = [number(tensor) for tensor in graph.outputs]
    return subgraph


def build(*graphs):
    model = table("Model", version=3, operatorCodes=[], buffers=[table("Buffer")])
    model.subgraphs = [_subgraph(graph, model) for graph in graphs]
    return model


def pack(model):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def write(*graphs):
    return pack(build(*graphs))


def quantized_identity():
    """Hands back two int8 numbers, of scale 0.5 and zero point 3."""
    source = x(2, dtype="int8", scale=0.5, zero=3)
    return write(Graph(Op("RESHAPE", [source, const([2])], [replace(source)])))


class LiteRT:
    """Runs a file by the reference kernels, or by others where there are none."""

    def __init__(self, content, kernels=OpResolverType.BUILTIN_REF, **options):
        self.interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels, **options)

    def __call__(self, *arrays):
        interpreter = self.interpreter
        inputs = list(zip(interpreter.get_input_details(), arrays, strict=True))
        for details, array in inputs:
            if tuple(details["shape"]) != array.shape:
                interpreter.resize_tensor_input(details["index"], array.shape)
        interpreter.allocate_tensors()
        for details, array in inputs:
            interpreter.set_tensor(details["index"], array)
        interpreter.invoke()
        return [
            interpreter.get_tensor(out["index"]) if out["shape"].all() else np.zeros(out["shape"], out["dtype"])
            for out in interpreter.get_output_details()
        ]


def in_parts(array):
    """Complex numbers go into and out of ulna as pairs along a last axis."""
    return np.stack([array.real, array.imag], -1) if np.iscomplexobj(array) else array


def run(model, arrays):
    results = model.run({info.name: in_parts(array) for info, array in zip(model.inputs, arrays, strict=True)})
    return [results[info.name] for info in model.outputs]


def assert_close(got, want, *, steps=0, error=1e-5):
    """Integers may differ by `steps`, and floats by `error` times the largest that is expected."""
    assert len(got) == len(want)
    for mine, theirs in zip(got, map(in_parts, want), strict=True):
        assert (mine.dtype, mine.shape) == (theirs.dtype, theirs.shape)
        if theirs.dtype.kind == "f":
            largest = np.abs(theirs[np.abs(theirs) < np.finfo(theirs.dtype).max]).max(initial=0)
            np.testing.assert_allclose(mine, theirs, rtol=0, atol=error * largest)
        elif steps:
            np.testing.assert_allclose(mine.astype(np.int64), theirs.astype(np.int64), rtol=0, atol=steps)
        else:
            np.testing.assert_array_equal(mine, theirs)


def collect(*families):
    """The cases that the families yield. Their constants do not depend on what was made before."""
    cases = []
    for family in families:
        _rng.bit_generator.state = np.random.default_rng(0).bit_generator.state
        cases += family()
    return cases


class Case:
    """A file, and how closely ulna must follow LiteRT on it.

    Where LiteRT can't give the answer, it runs `same_as` instead, or `expect` computes it.
    """

    def __init__(self, *graphs, runs=2, kernels=OpResolverType.BUILTIN_REF, expect=None, same_as=None, **tolerance):
        self.graphs = [as_graph(graph) for graph in graphs]
        self.runs, self.kernels, self.expect, self.tolerance = runs, kernels, expect, tolerance
        self.for_litert = [as_graph(same_as)] if same_as else self.graphs
        self.kinds = [op.kind for graph in self.graphs for op in graph.ops]

    def __str__(self):
        main = self.graphs[0]
        return "-".join([self.kinds[0], *(tensor.dtype for tensor in main.inputs[:1] + main.outputs[:1])])

    def feeds(self):
        rng = np.random.default_rng(1)
        return [[tensor.sample(rng) for tensor in self.graphs[0].inputs] for _ in range(self.runs)]

    def answers(self):
        oracle = self.expect or LiteRT(write(*self.for_litert), self.kernels)
        return [oracle(*arrays) for arrays in self.feeds()]

    def check(self, backend, *, forget=False):
        model = ulna.load(write(*self.graphs), backends=backend, optimize=backend != "reference")
        for arrays, want in zip(self.feeds(), self.answers(), strict=True):
            assert_close(run(model, arrays), want, **self.tolerance)
            if forget:
                model.reset()
