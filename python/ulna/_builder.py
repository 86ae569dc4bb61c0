"""Makes a model layer by layer, without a file."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ulna import _core, layers
from ulna._core import Error, Operand

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike, NDArray

    Dims = Sequence[int | None] | None
    Input = Operand | ArrayLike | None

Descriptor = TypeVar("Descriptor")


class Quantized(NamedTuple):
    """Stands where a dtype may: real = (stored - zero_point) * scale.

    There is one scale for the tensor, or one for each index along `axis`, or one for every `block` of them.
    """

    dtype: DTypeLike
    scale: ArrayLike
    zero_point: ArrayLike = 0
    axis: int = 0
    block: int = 0


class Layer(NamedTuple):
    """One call of a builder."""

    number: int
    kind: str
    name: str
    backend: str
    binding: int | None  # Of an Input or Output, its place among the model's inputs or outputs.
    descriptor: Any
    inputs: list[Operand | None]
    outputs: list[Operand]
    constants: list[NDArray[Any]]  # Copies: those among the inputs, and then those in the descriptor.


class Visitor:
    """Calls the handler for a layer's kind, or else the default policy."""

    @staticmethod
    def ignore(layer: Layer) -> None:
        """A default policy."""

    @staticmethod
    def refuse(layer: Layer) -> None:
        """A default policy."""
        raise Error(f"the visitor does not handle layer {layer.number} ({layer.kind})")

    def __init__(self, default_policy: Callable[[Layer], object] | None = None) -> None:
        self._default_policy = default_policy or self.ignore
        self._handlers: dict[type, Callable[[Layer, Any], object]] = {}

    def on(self, kind: type[Descriptor], handler: Callable[[Layer, Descriptor], object]) -> Visitor:
        self._handlers[kind] = handler
        return self

    def __call__(self, layer: Layer) -> None:
        if handler := self._handlers.get(type(layer.descriptor)):
            handler(layer, layer.descriptor)
        else:
            self._default_policy(layer)


class Builder:
    """A layer is checked as it is added. `ulna.load(builder)` makes the model."""

    def __init__(self) -> None:
        self._native = _core.Builder()
        self._descriptors: list[object] = []

    def input(self, name: str, shape: Dims, dtype: DTypeLike | Quantized = "float32") -> Operand:
        """A dimension may be None, and so may the whole shape."""
        operand = self._native.input(name, shape, dtype)
        self._descriptors.append(layers.Input())
        return operand

    def output(self, name: str, value: Input) -> None:
        self._native.output(name, value)
        self._descriptors.append(layers.Output())

    @staticmethod
    def constant(array: ArrayLike, dtype: DTypeLike | Quantized | None = None) -> Operand:
        """A copy of the array. Floats are rounded into `dtype`; integers are taken as it stores them."""
        return _core.constant(array, dtype)

    def add(
        self,
        layer: object,
        *inputs: Input,
        name: str = "",
        backend: str = "",
        shape: Dims = None,
        dtype: DTypeLike | Quantized | None = None,
    ) -> Operand:
        """Adds a layer of `ulna.layers`, and returns its first result.

        Args:
            inputs: Results of other layers, or constants. None leaves one out.
            backend: The backend that is asked first for this layer.
            shape: Checked against the inferred shape.
            dtype: A quantized one is applied to the result; a plain one is checked.
        """
        return self.add_all(layer, *inputs, name=name, backend=backend, shapes=[shape], dtypes=[dtype])[0]

    def add_all(
        self,
        layer: object,
        *inputs: Input,
        name: str = "",
        backend: str = "",
        shapes: Sequence[Dims] = (),
        dtypes: Sequence[DTypeLike | Quantized | None] = (),
    ) -> list[Operand]:
        """The same, for all of the layer's results."""
        options = {"name": name, "backend": backend, "shapes": shapes, "dtypes": dtypes}
        results = self._native.add(type(layer).__name__, layer, inputs, options)
        self._descriptors.append(copy.deepcopy(layer))  # The caller may go on to change its lists and arrays.
        return results

    def save(self, path: str | os.PathLike[str], *, int8_weights: bool = False, external_data: bool = False) -> None:
        """Writes the model as standard ONNX, as `ulna.convert` does."""
        self._native.save(os.fsencode(path), bool(int8_weights), bool(external_data))

    def layers(self) -> Iterator[Layer]:
        """In the order of adding, so each comes after those that it reads."""
        for number, descriptor in enumerate(tuple(self._descriptors)):
            yield Layer(descriptor=descriptor, **self._native.describe(number))

    def visit(self, visitor: Callable[[Layer], object]) -> None:
        for layer in self.layers():
            visitor(layer)
