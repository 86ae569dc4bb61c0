"""ONNX Runtime's InferenceSession."""

import enum
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from numpy.typing import ArrayLike, NDArray

import ulna
from ulna import _core
from ulna.compat._common import logger, mapped, name_idle

_CPU = "CPUExecutionProvider"
# Where ONNX and NumPy name a type differently.
_TYPE_NAMES = {"float32": "float", "float64": "double"}

Provider = str | tuple[str, Mapping[str, object]]
Dims = list[int | str | None]


class GraphOptimizationLevel(enum.IntEnum):
    """ulna has two levels: none and all."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    intra_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    # The rest have no effect. Those that tune ONNX Runtime's own insides are named in the log at level INFO.
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    profile_file_prefix: str = "onnxruntime_profile_"
    # These promise a file, so they get a warning.
    enable_profiling: bool = field(default=False, metadata={"warns": True})
    optimized_model_filepath: str = field(default="", metadata={"warns": True})
    _entries: dict[str, str] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f'the options have no entry "{key}"')
        return self._entries[key]

    def _name_idle(self) -> None:
        for option in fields(self)[2:-1]:
            if getattr(self, option.name) != option.default:
                name_idle(f"SessionOptions.{option.name}", logging.WARNING if option.metadata else logging.INFO)
        for key in self._entries:
            name_idle(f'the session entry "{key}"', logging.INFO)


@dataclass(slots=True)
class RunOptions:
    """`terminate` refuses a run, but does not stop one that has begun."""

    terminate: bool = False
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0


class NodeArg(NamedTuple):
    """An input or output. An open dimension is its name in the file, or else None."""

    name: str
    type: str
    shape: Dims


class ModelMetadata(NamedTuple):
    producer_name: str
    domain: str
    description: str
    version: int
    graph_name: str
    graph_description: str
    custom_metadata_map: dict[str, str]


def get_available_providers() -> list[str]:
    return [_CPU]


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(severity: int) -> None:
    """From 0 for verbose to 4 for fatal. It sets the level of the logger `ulna`."""
    if severity not in range(5):
        raise ValueError(f"a severity is from 0 to 4, not {severity}")
    logger.setLevel(logging.DEBUG * (severity + 1))


def _describe(tensor: ulna.TensorInfo, declared: Dims) -> NodeArg:
    shape = declared
    if tensor.shape is not None:
        names = declared if len(declared) == len(tensor.shape) else [None] * len(tensor.shape)
        shape = [name if dim is None else dim for dim, name in zip(tensor.shape, names, strict=True)]
    return NodeArg(tensor.name, f"tensor({_TYPE_NAMES.get(tensor.dtype.name, tensor.dtype.name)})", list(shape))


class InferenceSession:
    """Runs an ONNX model on the CPU, whatever the providers. Any number of threads may call `run`."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
        **others: object,
    ) -> None:
        self._options = sess_options or SessionOptions()
        self._options._name_idle()
        self.set_providers(providers, provider_options)
        for name in others:
            name_idle(name)
        self._model = ulna.load(
            path_or_bytes,
            threads=self._options.intra_op_num_threads,
            optimize=self._options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
        )
        content = mapped(path_or_bytes) if isinstance(path_or_bytes, str | os.PathLike) else memoryview(path_or_bytes)
        self._about, self._shapes = _core.outline_onnx(content)

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, ArrayLike],
        run_options: RunOptions | None = None,
    ) -> list[NDArray[Any]]:
        """The outputs that are named, or else all."""
        if run_options is not None and run_options.terminate:
            raise ulna.Error("the run's options say to terminate")
        results = self._model.run(input_feed)
        for name in output_names or ():
            if name not in results:
                raise ulna.Error(f'there is no output "{name}"; the outputs are {list(results)}')
        return [results[name] for name in output_names or results]

    def get_inputs(self) -> list[NodeArg]:
        return [_describe(tensor, self._shapes[tensor.name]) for tensor in self._model.inputs]

    def get_outputs(self) -> list[NodeArg]:
        return [_describe(tensor, self._shapes[tensor.name]) for tensor in self._model.outputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """None: weights are packed at the load."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(*self._about, self._model.metadata)

    def get_session_options(self) -> SessionOptions:
        return self._options

    def get_providers(self) -> list[str]:
        return [_CPU]

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {_CPU: {}}

    def set_providers(
        self,
        providers: Sequence[Provider] | None = None,
        provider_options: Sequence[Mapping[str, object]] | None = None,
    ) -> None:
        """Names each provider but the CPU's, and each option, in a warning."""
        options = [key for own in provider_options or () for key in own]
        for provider in providers or ():
            name, own = (provider, {}) if isinstance(provider, str) else provider
            options += own
            if name != _CPU:
                name_idle(name)
        for key in options:
            name_idle(f'the provider option "{key}"')
