"""LiteRT's (TFLite's) Interpreter. Tensors have the indices that the file gives them."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

import ulna
from ulna import _core
from ulna.compat._common import mapped, name_idle

Details = dict[str, Any]


class _Tensor(NamedTuple):
    """As the file declares it."""

    name: str
    part_type: str
    is_complex: bool
    shape: list[int]
    signature: list[int]  # Empty unless a dimension is open.
    scales: list[float]
    zero_points: list[int]
    axis: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.part_type, 1j) if self.is_complex else np.dtype(self.part_type)


def _fits(shape: Sequence[int], pattern: Sequence[int]) -> bool:
    return len(shape) == len(pattern) and all(wanted in (-1, dim) for dim, wanted in zip(shape, pattern, strict=True))


def _opened(shape: list[int], pattern: list[int]) -> list[int]:
    """A pattern that fits both."""
    if len(shape) != len(pattern):
        return shape
    return [dim if dim == wanted else -1 for dim, wanted in zip(shape, pattern, strict=True)]


class _Subgraph:
    """A subgraph's model, and the arrays of its inputs and outputs."""

    def __init__(self, content: memoryview, number: int, outline: tuple[Any, ...], threads: int | None) -> None:
        self.content, self.number, self.threads = content, number, threads
        self.tensors = [_Tensor(*fields) for fields in outline[0]]
        self.inputs: list[int] = outline[1]
        self.outputs: list[int] = outline[2]
        self.shapes = {index: self.tensors[index].shape for index in self.inputs}
        # The shapes that the model takes, or will once it is loaded.
        self.patterns = [self.tensors[index].signature or self.shapes[index] for index in self.inputs]
        self.model: ulna.Model | None = None
        self.arrays: dict[int, NDArray[Any]] = {}
        self.is_allocated = False

    def declared(self, index: int) -> _Tensor:
        if not 0 <= index < len(self.tensors):
            raise ValueError(f"there is no tensor {index}: the subgraph has {len(self.tensors)}")
        return self.tensors[index]

    def details(self, index: int) -> Details:
        tensor = self.declared(index)
        shape = self.shapes.get(index, self.arrays[index].shape if index in self.arrays else tensor.shape)
        zero_points = tensor.zero_points or [0] * len(tensor.scales)
        return {
            "name": tensor.name,
            "index": index,
            "shape": np.array(shape, np.int32),
            "shape_signature": np.array(tensor.signature or shape, np.int32),
            "dtype": tensor.dtype.type,
            "quantization": (tensor.scales[0], zero_points[0]) if len(tensor.scales) == 1 else (0.0, 0),
            "quantization_parameters": {
                "scales": np.array(tensor.scales, np.float32),
                "zero_points": np.array(zero_points, np.int32),
                "quantized_dimension": tensor.axis,
                "block_size": 0,
            },
            "sparsity_parameters": {},
        }

    def resize(self, index: int, size: ArrayLike, strict: bool = False) -> None:
        tensor, shape = self.declared(index), np.array(size, np.int64).tolist()
        if index not in self.shapes:
            raise ValueError(f"tensor {index} is not an input")
        if not isinstance(shape, list) or any(not isinstance(dim, int) or dim < 0 for dim in shape):
            raise ValueError(f"{shape} is not a shape")
        if strict and not _fits(shape, tensor.signature or self.shapes[index]):
            raise RuntimeError(f'"{tensor.name}" is {tensor.signature or self.shapes[index]}, and only -1 may change')
        if shape != self.shapes[index]:
            self.shapes[index], self.is_allocated = shape, False

    def allocate(self) -> None:
        if self.is_allocated:
            return
        shapes = [self.shapes[index] for index in self.inputs]
        results = _core.infer_subgraph(self.content, self.number, shapes)
        if self.model is None or not all(map(_fits, shapes, self.patterns)):
            # A dimension that has changed once stays open, so that the weights are not packed again for each size.
            try:
                self.load(list(map(_opened, shapes, self.patterns)))
            except ulna.Error:  # Some operators need a fixed size.
                self.load(shapes)
        self.reset()

        self.arrays = {}
        for index, result in zip(self.outputs, results, strict=True):
            tensor, dims = self.tensors[index], result.shape or ()
            known = [dim for dim in dims if dim is not None]
            is_known = result.shape is not None and len(known) == len(dims)
            shape = known[: len(known) - tensor.is_complex] if is_known else tensor.shape
            self.arrays[index] = np.zeros(shape, tensor.dtype)
        self.arrays |= {index: np.zeros(shape, self.tensors[index].dtype) for index, shape in self.shapes.items()}
        self.is_allocated = True

    def load(self, patterns: list[list[int]]) -> None:
        settings = ulna._settings({**(ulna.load.__kwdefaults__ or {}), "threads": self.threads})
        self.model = _core.load_subgraph(self.content, self.number, patterns, settings)
        self.patterns = patterns

    def reset(self) -> None:
        if self.model is not None:
            self.model.reset()

    def array(self, index: int) -> NDArray[Any]:
        name = self.declared(index).name
        if not self.is_allocated:
            raise ValueError(f'"{name}" has no memory: call allocate_tensors() first')
        if index not in self.arrays:
            raise ValueError(f'"{name}" is no input or output, and ulna keeps no others: see `debug` of ulna.load')
        return self.arrays[index]

    def set(self, index: int, value: ArrayLike) -> None:
        target, given = self.array(index), np.asarray(value)
        if (given.dtype.type, given.shape) != (target.dtype.type, target.shape):
            wanted = f"{target.dtype}{list(target.shape)}"
            raise ValueError(f'"{self.tensors[index].name}" is {wanted}, not {given.dtype}{list(given.shape)}')
        np.copyto(target, given)

    def invoke(self) -> None:
        if self.model is None or not self.is_allocated:
            raise RuntimeError("call allocate_tensors() before invoke()")
        feeds = [self.arrays[index] for index in self.inputs]
        results = self.model(*(x[..., None].view(x.real.dtype) if x.dtype.kind == "c" else x for x in feeds))
        for index, result in zip(self.outputs, results if isinstance(results, tuple) else [results], strict=True):
            tensor = self.tensors[index]
            self.arrays[index] = result.view(tensor.dtype)[..., 0] if tensor.is_complex else result


class SignatureRunner:
    """Runs one signature, on keyword arguments of any size. Get it from `Interpreter.get_signature_runner`."""

    def __init__(self, subgraph: _Subgraph, inputs: dict[str, int], outputs: dict[str, int]) -> None:
        self._subgraph, self._inputs, self._outputs = subgraph, inputs, outputs

    def __call__(self, /, **arrays: ArrayLike) -> dict[str, NDArray[Any]]:
        if arrays.keys() != self._inputs.keys():
            raise ValueError(f"the signature takes {sorted(self._inputs)}, not {sorted(arrays)}")
        for name, array in arrays.items():
            self._subgraph.resize(self._inputs[name], np.shape(array))
        self._subgraph.allocate()
        for name, array in arrays.items():
            self._subgraph.set(self._inputs[name], array)
        self._subgraph.invoke()
        return {name: self._subgraph.array(index).copy() for name, index in self._outputs.items()}

    def get_input_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._inputs.items()}

    def get_output_details(self) -> dict[str, Details]:
        return {name: self._subgraph.details(index) for name, index in self._outputs.items()}


class Delegate(NamedTuple):
    """What `load_delegate` was asked for."""

    library: str
    options: Mapping[str, object]


def load_delegate(library: str, options: Mapping[str, object] | None = None) -> Delegate:
    """Loads nothing, since ulna runs the whole model. `Interpreter` names the delegate in a warning."""
    return Delegate(library, options or {})


class Interpreter:
    """Runs a TFLite file. Without `num_threads` it uses as many as `ulna.load` does."""

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        **experimental: object,
    ) -> None:
        for delegate in experimental_delegates or ():
            name_idle(repr(delegate))
        for name, value in experimental.items():
            if not name.startswith("experimental_"):
                raise TypeError(f"Interpreter takes no argument {name}")
            if value:
                name_idle(name)
        if bool(model_path) == bool(model_content):
            raise ValueError("give either model_path or model_content")
        if num_threads is not None and num_threads < 1:
            raise ValueError(f"num_threads must be at least 1, not {num_threads}")
        try:
            content = mapped(model_path) if model_path else memoryview(bytes(model_content or b""))
            outlines, signatures = _core.outline_tflite(content)
        except (OSError, ValueError, ulna.Error) as error:
            raise ValueError(f"{model_path or 'the model'} can't be opened: {error}") from error
        self._subgraphs = [_Subgraph(content, *numbered, num_threads) for numbered in enumerate(outlines)]
        self._main = self._subgraphs[0]
        self._signatures = {
            name: SignatureRunner(self._subgraph(number), dict(sorted(inputs.items())), dict(sorted(outputs.items())))
            for name, (number, inputs, outputs) in signatures.items()
        }

    def _subgraph(self, number: int) -> _Subgraph:
        if not 0 <= number < len(self._subgraphs):
            raise ValueError(f"there is no subgraph {number}")
        return self._subgraphs[number]

    def num_subgraphs(self) -> int:
        return len(self._subgraphs)

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._main.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        """Tensors between the inputs and the outputs have the shapes that the file declares."""
        subgraph = self._subgraph(subgraph_index)
        return [subgraph.details(index) for index in range(len(subgraph.tensors))]

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Unless `strict`, any dimension may change, even one that the file fixes."""
        self._main.resize(input_index, tensor_size, strict)

    def allocate_tensors(self) -> None:
        self._main.allocate()

    def set_tensor(self, tensor_index: int, value: ArrayLike) -> None:
        self._main.set(tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> NDArray[Any]:
        """A copy of an input or an output."""
        return self._subgraph(subgraph_index).array(tensor_index).copy()

    def tensor(self, tensor_index: int) -> Callable[[], NDArray[Any]]:
        """A function that gives the tensor's present array, without a copy."""
        return lambda: self._main.array(tensor_index)

    def invoke(self) -> None:
        self._main.invoke()

    def reset_all_variables(self) -> None:
        self._main.reset()

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {key: {"inputs": list(it._inputs), "outputs": list(it._outputs)} for key, it in self._signatures.items()}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if there is only one."""
        if signature_key is None and len(self._signatures) == 1:
            (signature_key,) = self._signatures
        if signature_key not in self._signatures:
            raise ValueError(f"the signatures are {list(self._signatures)}, and {signature_key!r} is none of them")
        return self._signatures[signature_key]
