"""Checks ulna's answers on an OpenCL device, and times it there beside CLBlast and OpenCV's DNN module."""

import argparse
import ctypes
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import ulna
from answers import Answers, Array
from networks import classifiers
from networks.convnet import ConvNet, sample_pictures
from networks.to_onnx import to_onnx
from table import line, three_digits

Run = Callable[[], Array]
MakePeer = Callable[[dict[str, str]], Run]

# Rows, depth and columns.
PRODUCTS = [(512, 512, 512), (3136, 64, 256), (197, 384, 1536)]
TOLERANCE = 1e-4
ALL_DEVICES, DEVICE_NAME, READ_WRITE = 0xFFFFFFFF, 0x102B, 1
ROW_MAJOR, PLAIN = 101, 111


def succeed(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"OpenCL gave error {status}")


def find_device(cl: ctypes.CDLL, name: str) -> c_void_p:
    def handles(get: Callable[..., int]) -> list[c_void_p]:
        found, count = (c_void_p * 64)(), c_int()
        get(len(found), found, byref(count))
        return [c_void_p(handle) for handle in found[: count.value]]

    for platform in handles(cl.clGetPlatformIDs):
        for device in handles(partial(cl.clGetDeviceIDs, platform, c_uint64(ALL_DEVICES))):
            text = ctypes.create_string_buffer(1024)
            cl.clGetDeviceInfo(device, DEVICE_NAME, c_size_t(len(text)), text, None)
            if text.value.decode() == name:
                return device
    raise RuntimeError(f"there is no device {name}")


def clblast(a: Array, b: Array, facts: dict[str, str]) -> Run:
    """As in ulna, the weights stay on the device, and each run moves the input and the result."""
    cl, blas = ctypes.CDLL("libOpenCL.so.1"), ctypes.CDLL("libclblast.so.1")

    def create(function: Any, *arguments: Any) -> c_void_p:
        status = c_int()
        function.restype = c_void_p
        handle = function(*arguments, byref(status))
        succeed(status.value)
        return c_void_p(handle)

    def move(function: Any, buffer: c_void_p, array: Array, waits: bool) -> None:
        succeed(
            function(queue, buffer, waits, start, c_size_t(array.nbytes), c_void_p(array.ctypes.data), 0, None, None)
        )

    device = find_device(cl, facts["device"])
    context = create(cl.clCreateContext, None, 1, byref(device), None, None)
    queue = create(cl.clCreateCommandQueue, context, device, c_uint64(0))
    c = np.zeros((len(a), b.shape[1]), np.float32)
    on_a, on_b, on_c = (
        create(cl.clCreateBuffer, context, c_uint64(READ_WRITE), c_size_t(x.nbytes), None) for x in (a, b, c)
    )
    start, rows, depth, columns = map(c_size_t, (0, len(a), *b.shape))
    move(cl.clEnqueueWriteBuffer, on_b, b, True)
    move(cl.clEnqueueWriteBuffer, on_c, c, True)
    sizes = (ROW_MAJOR, PLAIN, PLAIN, rows, columns, depth)
    operands = (c_float(1), on_a, start, depth, on_b, start, columns, c_float(0), on_c, start, columns)

    def run() -> Array:
        move(cl.clEnqueueWriteBuffer, on_a, a, False)
        succeed(blas.CLBlastSgemm(*sizes, *operands, byref(queue), None))
        move(cl.clEnqueueReadBuffer, on_c, c, True)
        return c

    return run


def opencv(path: Path, image: Array, facts: dict[str, str]) -> Run:
    # Without the second, it quietly leaves OpenCL on any device but Intel's GPUs.
    os.environ["OPENCV_OPENCL_DEVICE"] = (
        f"{facts['platform']}:{'GPU' if facts['gpu'] == 'true' else 'CPU'}:{facts['device']}"
    )
    os.environ["OPENCV_DNN_OPENCL_ALLOW_ALL_DEVICES"] = "1"
    import cv2

    if not cv2.ocl.useOpenCL() or cv2.ocl.Device.getDefault().name() != facts["device"]:
        raise RuntimeError("OpenCV does not use the device")
    net = cv2.dnn.readNetFromONNX(str(path))
    net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(cv2.dnn.DNN_TARGET_OPENCL)

    def run() -> Array:
        net.setInput(image)
        return np.asarray(net.forward())

    return run


def cases(folder: Path, only: str) -> Iterator[tuple[Path, Array, str, MakePeer]]:
    random = np.random.default_rng(0)
    for rows, depth, columns in PRODUCTS:
        path = folder / f"matmul_{rows}x{depth}x{columns}.onnx"
        if only not in path.stem:
            continue
        a, b = (random.standard_normal(shape, np.float32) for shape in [(rows, depth), (depth, columns)])
        graph = f"main (float[{rows}, {depth}] a) => (float[{rows}, {columns}] c) {{ c = MatMul(a, b) }}"
        model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 19]> {graph}')
        model.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
        onnx.save(model, path)
        yield path, a, "CLBlast", partial(clblast, a, b)
    image = np.ascontiguousarray(sample_pictures(1, random).transpose(0, 3, 1, 2))
    for build in (classifiers.mobilenet_v2, classifiers.resnet50):
        path = folder / f"{build.__name__}.onnx"
        if only in path.stem:
            onnx.save(to_onnx(build(ConvNet()), 1), path)
            yield path, image, "OpenCV", partial(opencv, path, image)


def race(runs: list[Run], clock: Callable[[], float], rounds: int) -> list[float]:
    """Each one's median, in milliseconds. They take turns."""
    times: list[list[float]] = [[] for _ in runs]
    for _ in range(rounds):
        for run, own in zip(runs, times, strict=True):
            start = clock()
            run()
            own.append(clock() - start)
    return [statistics.median(own) * 1e3 for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="", help="its number, or a part of its name")
    parser.add_argument("--only", default="", help="a part of the cases' names")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-tune", action="store_true", help="use the stored tiles, or else the defaults")
    arguments = parser.parse_args()
    backend = ulna.describe_backend("opencl", options={"device": arguments.device})
    if backend.why_unusable:
        sys.exit(backend.why_unusable)
    facts = backend.capabilities
    is_gpu = facts["gpu"] == "true"
    print(f"{facts['device']}; {facts['platform']}; {facts['driver']}")
    print("Wall time.\n" if is_gpu else "This device is no GPU: the times are CPU time, and say nothing of GPUs.\n")
    # The table comes last, since OpenCV prints its build logs to stdout.
    rows = [["Case", "Error", "ulna, ms", "Peer", "Peer, ms", "Speed-up"], ["---"] * 6]

    def on_device(path: Path, x: Array, tune: str) -> Run:
        options = {"opencl": {"device": arguments.device, "tune": tune}}
        return partial(ulna.load(path, backends=["opencl"], backend_options=options), x)

    is_right = True
    with tempfile.TemporaryDirectory() as folder:
        for path, x, peer, make_peer in cases(Path(folder), arguments.only):
            print(f"{path.stem}...", file=sys.stderr)
            answers = Answers([x], [np.asarray(ulna.load(path)(x))], "max")
            if not arguments.no_tune:
                on_device(path, x, "on")()
            runs = [on_device(path, x, "off")]
            error = answers.error([runs[0]()])
            is_right &= error <= TOLERANCE
            try:
                runs.append(make_peer(facts))
                if answers.error([runs[1]()]) > TOLERANCE:
                    peer += " (wrong answer)"
            except Exception as why:  # OpenCV has an error type of its own.
                peer, runs = f"{peer} does not run: {' '.join(str(why).split())}", runs[:1]
            own, *other = race(runs, time.perf_counter if is_gpu else time.process_time, arguments.rounds)
            beside = [three_digits(other[0]), f"{other[0] / own:.1f}x"] if other else ["", ""]
            rows.append([path.stem, f"{error:.0e}", three_digits(own), peer, *beside])
    print(*map(line, rows), sep="\n")
    sys.exit(0 if is_right else "ulna gave a wrong answer")


if __name__ == "__main__":
    main()
