"""The everyday parts of LiteRT's and ONNX Runtime's Python APIs, so that a script changes only its import.

>>> from ulna.compat import Interpreter  # was: from ai_edge_litert.interpreter import Interpreter
>>> import ulna.compat as ort  # was: import onnxruntime as ort
"""

from ulna.compat._litert import Interpreter, SignatureRunner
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
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "Interpreter",
    "ModelMetadata",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "SignatureRunner",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
