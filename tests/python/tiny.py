"""Models small enough to write in ONNX's text syntax, and the command to run them with."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx

import ulna

ADD = "(float[n, 2] a, float[2] b) => (float[n, 2] sum, float[n, 2] product) { sum = Add(a, b) product = Mul(a, b) }"
COUNTER = (
    "(float[1] step, float[1] before) => (float[1] after, float[1] y) { after = Add(step, before) y = Neg(after) }"
)


def onnx_model(graph):
    return onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> main {graph}')


def onnx_bytes(graph):
    return onnx_model(graph).SerializeToString()


def identity(dtype, shape):
    """A model whose output y is its input x."""
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (onnx.helper.make_tensor_value_info(name, element, shape) for name in "xy")
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "main", [x], [y])
    return onnx.helper.make_model(graph).SerializeToString()


def program(name="ulna"):
    """That of the build tree that the package comes from, or else the installed one."""
    built = Path(ulna.__file__).parents[2] / name
    return built if built.is_file() else shutil.which(name)


def start(name, *arguments, status=0, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    done = subprocess.run([program(name), *map(str, arguments)], text=True, timeout=120, **options)
    assert done.returncode == status, done.stderr
    return done


def command(*arguments, status=0, **options):
    done = start("ulna", *arguments, status=status, **options)
    if status != 0:
        assert not done.stdout
    return done


def report(*arguments):
    return json.loads(command(*arguments, "--json").stdout)
