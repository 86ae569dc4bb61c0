"""Runs TFLite, ONNX and Arm NN models.

>>> model = ulna.load("mobilenet.tflite")
>>> scores = model(image)
"""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from ulna import _core, _origins, layers
from ulna._backends import BackendInfo, backend_names, deregister_backend, describe_backend, load_plugins
from ulna._builder import Builder, Layer, Quantized, Visitor
from ulna._core import Cancelled, Error, Model, Operand, Session, TensorInfo, __version__
from ulna._records import Comparison, Node, Observation, Operator, Placement, Quantization, Source, Stray

__all__ = [
    "BackendInfo",
    "Builder",
    "Cancelled",
    "Comparison",
    "Error",
    "Layer",
    "Model",
    "Node",
    "Observation",
    "Operand",
    "Operator",
    "Placement",
    "Quantization",
    "Quantized",
    "Session",
    "Source",
    "Stray",
    "TensorInfo",
    "Visitor",
    "__version__",
    "backend_names",
    "compare",
    "convert",
    "delegate_path",
    "deregister_backend",
    "describe_backend",
    "layers",
    "load",
    "load_plugins",
    "operators",
]


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview | Builder,
    *,
    threads: int | None = None,
    backends: str | Sequence[str] = ("cpu",),
    precision: Literal["f32", "fast", "bf16", "f16"] = "f32",
    optimize: bool = True,
    state: Mapping[str, str] | None = None,
    constants: Mapping[str, Any] | None = None,
    signature: str | None = None,
    hints: Mapping[str, str] | None = None,
    backend_options: Mapping[str, Mapping[str, object]] | None = None,
    debug: Callable[[Observation], object] | None = None,
    max_nodes: int | None = None,
    max_memory: int | None = None,
) -> Model:
    """Loads a model from a path, from the bytes of a file, or from a builder.

    Args:
        threads: By default ULNA_THREADS, or else the cores that the process may use.
        backends: In order of preference.
        precision: "f32" has float32 rounding only; the others trade accuracy for speed.
        optimize: Whether to rewrite the graph.
        state: Output name to input name. Each run's output is the next run's input, which starts as zeros.
        constants: Inputs that are fixed now.
        signature: Which of a TFLite file's signatures to load. By default the first.
        hints: Node name to the backend that is asked first for it.
        backend_options: Backend name to its own options.
        debug: Sees every node's outputs. Backends then don't fuse nodes.
        max_nodes: The most that the file may have. By default 500,000.
        max_memory: The most bytes for the load, and for each session. By default three quarters of the machine's.
    """
    return _origins.load(source, _settings(locals()))


def convert(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    signature: str | None = None,
    int8_weights: bool = False,
    external_data: bool = False,
) -> None:
    """Writes any file that `load` reads as standard ONNX, whole or not at all.

    Args:
        target: Its name ends in ".onnx".
        signature: Which of a TFLite file's signatures to convert. By default the first.
        int8_weights: Leaves int8 weights so. ONNX Runtime is faster on them than on uint8, but can be far off on
            x86-64 without VNNI.
        external_data: Puts the weights into a second file, with ".data" added. Models over 2 GB always do.
    """
    _core.convert(os.fsencode(source), os.fsencode(target), signature or "", bool(int8_weights), bool(external_data))


def operators() -> list[Operator]:
    """The operators that ulna can load, each with its limits."""
    return sorted(Operator(*fields) for fields in _core.operators())


def delegate_path() -> str:
    """The TFLite delegate's file, for `load_delegate`."""
    path = _core.library_folder() + "/libulna_delegate.so"
    if not os.access(path, os.R_OK):
        raise Error(f"there is no {path}: ulna was built without ULNA_DELEGATE")
    return path


def compare(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    inputs: Mapping[str, Any] | Sequence[Any],
    **options: Any,
) -> Comparison:
    """Checks each rewrite and each kernel against the reference, on inputs by name or in order.

    `options` are those of `load`.
    """
    model = load(source, **options)
    if isinstance(inputs, Mapping):
        model.run(inputs)  # Says which name is wrong or missing.
        inputs = [inputs[info.name] for info in model.inputs]
    settings = _settings({**(load.__kwdefaults__ or {}), **options})
    if isinstance(source, str | os.PathLike):
        return _core.compare(model, memoryview(os.fsencode(source)), True, inputs, settings)
    return _core.compare(model, memoryview(source), False, inputs, settings)


def _settings(keywords: dict[str, Any]) -> dict[str, Any]:
    """The keywords of `load`, as the native module takes them."""
    backends = keywords["backends"]
    return {name: keywords[name] for name in load.__kwdefaults__ or ()} | {
        "threads": keywords["threads"] or 0,
        "backends": [name.strip() for name in backends.split(",")] if isinstance(backends, str) else backends,
        "optimize": bool(keywords["optimize"]),
        "signature": keywords["signature"] or "",
    }
