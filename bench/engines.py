"""Each engine behind one interface, set up as its own documentation advises for low latency."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from answers import Array
from converters import TO_MNN, TO_NCNN, Converter

Call = Callable[[Sequence[Array]], Sequence[Array]]
Names = tuple[list[str], list[str]]


@dataclass(frozen=True)
class Job:
    path: Path
    inputs: list[Array]  # In the file's order.
    threads: int
    precision: str
    # The names of the inputs and of the outputs in the file's order, once an engine has told them.
    names: Names | None = None
    changes_shapes: bool = False


@dataclass(frozen=True)
class Loaded:
    run: Callable[[], Sequence[Array]]  # On the job's inputs.
    names: Names | None
    # Gives a way to run on other inputs, which one more thread may use.
    open_stream: Callable[[], Call] | None = None


def load_ulna(job: Job) -> Loaded:
    ulna: Any = sys.modules["ulna"]
    model = ulna.load(job.path, threads=job.threads, precision=job.precision)
    names = [tensor.name for tensor in model.inputs], [tensor.name for tensor in model.outputs]
    inputs = job.inputs
    is_single = len(names[1]) == 1

    def open_stream() -> Call:
        session = model.session()
        return (lambda arrays: (session(*arrays),)) if is_single else lambda arrays: session(*arrays)

    return Loaded((lambda: (model(*inputs),)) if is_single else lambda: model(*inputs), names, open_stream)


def load_onnxruntime(job: Job) -> Loaded:
    runtime = sys.modules["onnxruntime"]
    options = runtime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    session = runtime.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
    inputs, outputs = ([tensor.name for tensor in side] for side in (session.get_inputs(), session.get_outputs()))
    feed = dict(zip(inputs, job.inputs, strict=True))

    def call(arrays: Sequence[Array]) -> Any:
        return session.run(outputs, dict(zip(inputs, arrays, strict=True)))

    return Loaded(lambda: session.run(outputs, feed), (inputs, outputs), lambda: call)


def open_litert(job: Job) -> tuple[Call, Names]:
    interpreter = sys.modules["ai_edge_litert.interpreter"].Interpreter(str(job.path), num_threads=job.threads)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    feed = [(tensor["index"], place) for place, tensor in enumerate(inputs)]
    for tensor, array in zip(inputs, job.inputs, strict=True):
        if tuple(tensor["shape"]) != array.shape:
            interpreter.resize_tensor_input(tensor["index"], array.shape)
    interpreter.allocate_tensors()
    results = [tensor["index"] for tensor in outputs]

    def call(arrays: Sequence[Array]) -> list[Array]:
        for index, place in feed:
            interpreter.set_tensor(index, arrays[place])
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return call, ([tensor["name"] for tensor in inputs], [tensor["name"] for tensor in outputs])


def load_litert(job: Job) -> Loaded:
    call, names = open_litert(job)
    return Loaded(partial(call, job.inputs), names, lambda: open_litert(job)[0])


def in_file_order(ports: Sequence[Any], names: list[str] | None) -> list[int]:
    """OpenVINO has an order of its own."""
    places = {name: place for place, port in enumerate(ports) for name in port.get_names()}
    return [places[name] for name in names] if names and places.keys() >= set(names) else list(range(len(ports)))


def load_openvino(job: Job) -> Loaded:
    core = sys.modules["openvino"].Core()
    model = core.read_model(job.path)
    input_names, output_names = job.names or (None, None)
    feed = dict(zip(in_file_order(model.inputs, input_names), job.inputs, strict=True))
    order = in_file_order(model.outputs, output_names)
    # It is much faster on fixed shapes.
    if not job.changes_shapes and any(port.get_partial_shape().is_dynamic for port in model.inputs):
        model.reshape({place: list(array.shape) for place, array in feed.items()})
    if job.precision == "bf16" and "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        raise RuntimeError("this CPU has no bf16")
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "NUM_STREAMS": 1,
        "INFERENCE_NUM_THREADS": job.threads,
        # Or else it uses fewer threads than it is given, where they share a core.
        "ENABLE_HYPER_THREADING": True,
        # It would take bf16 by itself where the CPU has it.
        "INFERENCE_PRECISION_HINT": "bf16" if job.precision == "bf16" else "f32",
    }
    compiled = core.compile_model(model, "CPU", settings)
    request = compiled.create_infer_request()
    # Bound once, so that a run spends no time in Python on sorting its arguments.
    for place, array in feed.items():
        tensor = request.get_input_tensor(place)
        tensor.shape = array.shape
        tensor.data[...] = array

    def run() -> list[Array]:
        results = request.infer(share_outputs=True)
        return [results[place] for place in order]

    def call(stream: Any, arrays: Sequence[Array]) -> list[Array]:
        # Outputs are copied, since they may come back as the next call's inputs.
        results = stream.infer(dict(zip(feed, arrays, strict=True)), share_inputs=True).to_tuple()
        return [results[place] for place in order]

    return Loaded(run, job.names, lambda: partial(call, compiled.create_infer_request()))


def narrowed(array: Array) -> Array:
    """Neither ncnn nor MNN has 64-bit integers."""
    return array.astype(np.int32) if array.dtype == np.int64 else array


def load_ncnn(job: Job) -> Loaded:
    ncnn = sys.modules["ncnn"]
    net = ncnn.Net()
    net.opt.num_threads = job.threads
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_packed", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param(str(job.path)) or net.load_model(str(job.path.with_suffix(".bin"))):
        raise RuntimeError("it refuses the converted model")
    # The converter takes a batch axis out of some tensors, and tells which only in the example that it writes.
    example = job.path.with_name("model_ncnn.py").read_text()
    found = re.findall(r"\b((?:in|out)\d+)\.numpy.*batch_index=(\d+)", example)
    axes = {name: {"batch_index": int(axis)} for name, axis in found}
    inputs = {f"in{place}": narrowed(array) for place, array in enumerate(job.inputs)}
    feed = {name: ncnn.Mat(array, **axes.get(name, {})).clone() for name, array in inputs.items()}
    outputs = [f"out{place}" for place in range(len(net.output_names()))]

    def run() -> list[Array]:
        with net.create_extractor() as extractor:
            for name, matrix in feed.items():
                extractor.input(name, matrix)
            results = {name: extractor.extract(name) for name in outputs}
            if any(status for status, _ in results.values()):
                raise RuntimeError("a layer failed")
            return [np.array(matrix.numpy(**axes.get(name, {}))) for name, (_, matrix) in results.items()]

    return Loaded(run, job.names)


def load_mnn(job: Job) -> Loaded:
    mnn = sys.modules["MNN"]
    expr = mnn.expr
    runtime = mnn.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": job.threads},))
    inputs, outputs = job.names or ([], [])
    module = mnn.nn.load_module_from_file(str(job.path), inputs, outputs, runtime_manager=runtime, shape_mutable=False)
    layout = expr.NHWC if module.get_info()["inputs"][0].data_format == expr.NHWC else expr.NCHW
    dtypes = {"float32": expr.float, "int32": expr.int, "uint8": expr.uint8, "int8": expr.int8}
    arrays = list(map(narrowed, job.inputs))
    feed = [expr.const(array.tobytes(), list(array.shape), layout, dtypes[array.dtype.name]) for array in arrays]

    def run() -> list[Array]:
        if not (results := module.forward(feed)):
            raise RuntimeError("a layer failed")
        plain = [expr.convert(value, layout) if value.data_format == expr.NC4HW4 else value for value in results]
        return [np.array(value.read()) for value in plain]

    return Loaded(run, job.names)


@dataclass(frozen=True)
class Engine:
    module: str
    package: str
    suffixes: tuple[str, ...]
    load: Callable[[Job], Loaded]
    precision: str | None = None  # In place of the race's.
    environment: dict[str, str] = field(default_factory=dict)
    converter: Converter | None = None


ENGINES = {
    "ulna": Engine("ulna", "ulna", (".onnx", ".tflite"), load_ulna),
    "ONNX Runtime": Engine("onnxruntime", "onnxruntime", (".onnx",), load_onnxruntime),
    "LiteRT": Engine("ai_edge_litert.interpreter", "ai-edge-litert", (".tflite",), load_litert),
    "OpenVINO": Engine("openvino", "openvino", (".onnx", ".tflite"), load_openvino),
}
PEERS = tuple(engine for engine in ENGINES if engine != "ulna")
ENGINES |= {
    "ulna fast": replace(ENGINES["ulna"], precision="fast"),
    "ulna bf16": replace(ENGINES["ulna"], precision="bf16"),
    "OpenVINO bf16": replace(ENGINES["OpenVINO"], precision="bf16"),
    "ulna AVX2": replace(ENGINES["ulna"], environment={"ULNA_ISA": "avx2"}),
    "OpenVINO AVX2": replace(ENGINES["OpenVINO"], environment={"ONEDNN_MAX_CPU_ISA": "AVX2"}),
    "ncnn": Engine("ncnn", "ncnn", (".onnx",), load_ncnn, "f32", converter=TO_NCNN),
    "MNN": Engine("MNN", "MNN", (".onnx", ".tflite"), load_mnn, "f32", converter=TO_MNN),
}


@dataclass(frozen=True)
class Contest:
    """A further comparison within a race. Its own engines never count as peers of the main one."""

    title: str
    ours: str
    rivals: tuple[str, ...]
    machine: str | None = None  # Any other leaves it out.


CONTESTS = {
    "fast": Contest("`fast` against the peers' float32", "ulna fast", PEERS),
    "bf16": Contest("`bf16` against OpenVINO's bf16", "ulna bf16", ("OpenVINO bf16",)),
    "avx2": Contest("AVX2 against OpenVINO's AVX2", "ulna AVX2", ("OpenVINO AVX2",), "x86_64"),
    "ncnn": Contest("Against ncnn", "ulna", ("ncnn",)),
    "MNN": Contest("Against MNN", "ulna", ("MNN",)),
}


def keep_peers_offline() -> None:
    """Two of them report their use over the network, unless told otherwise before they are imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
