"""Records a builder's layers as bytes, and adds them to a new builder."""

import io
import itertools
import pickle
from typing import Any

from ulna._builder import Builder, Quantized
from ulna._core import Operand

# A layer of these kinds shows the lists of its descriptor as further inputs.
_WITH_ONE_INPUT = ("Reduce", "Reshape", "Slice")


def _quantized(operand: Operand) -> Quantized | None:
    return Quantized(operand.dtype, *operand.quantization) if operand.quantization else None


class _Recorder(pickle.Pickler):
    def persistent_id(self, value: object) -> tuple[Any, ...] | None:
        if not isinstance(value, Operand):
            return None
        return (
            ("result", value.layer, value.slot)
            if value.layer >= 0
            else ("constant", value._elements, _quantized(value))
        )


class _Player(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, results: list[list[Operand]]) -> None:
        super().__init__(stream)
        self._results = results

    def persistent_load(self, key: tuple[Any, ...]) -> Operand:
        kind, first, second = key
        return self._results[int(first)][int(second)] if kind == "result" else Builder.constant(first, second)


def record(builder: Builder, count: int) -> bytes:
    stream = io.BytesIO()
    for layer in itertools.islice(builder.layers(), count):
        inputs = layer.inputs[:1] if layer.kind in _WITH_ONE_INPUT else layer.inputs
        types = [(output.shape, _quantized(output) or output.dtype) for output in layer.outputs]
        _Recorder(stream).dump((layer.kind, layer.descriptor, layer.name, layer.backend, inputs, types))
    return stream.getvalue()


def replay(recording: bytes) -> Builder:
    builder = Builder()
    results: list[list[Operand]] = []
    stream = io.BytesIO(recording)
    while stream.tell() < len(recording):
        kind, descriptor, name, backend, inputs, types = _Player(stream, results).load()
        if kind == "Input":
            results.append([builder.input(name, *types[0])])
        elif kind == "Output":
            builder.output(name, *inputs)
            results.append([])
        else:
            dtypes = [dtype for _, dtype in types]
            results.append(builder.add_all(descriptor, *inputs, name=name, backend=backend, dtypes=dtypes))
    return builder
