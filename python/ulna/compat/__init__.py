"""The everyday parts of LiteRT's and ONNX Runtime's Python APIs, so that a script changes only its import.

>>> from ulna.compat import Interpreter  # was: from ai_edge_litert.interpreter import Interpreter
>>> import ulna.compat as ort  # was: import onnxruntime as ort
"""

from ulna._core import __version__
from ulna.compat._litert import Delegate, Interpreter, SignatureRunner, load_delegate
from ulna.compat._onnxruntime import (
    ExecutionMode,
    GraphOptimizationLevel,
    InferenceSession,
    ModelMetadata,
    NodeArg,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)

__all__ = [
    "Delegate",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Interpreter",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "SignatureRunner",
    "__version__",
    "get_available_providers",
    "get_device",
    "load_delegate",
    "set_default_logger_severity",
]
