"""Each engine behind one interface, set up as its own documentation advises for low latency."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from answers import Array


@dataclass(frozen=True)
class Job:
    path: Path
    inputs: list[Array]  # In the file's order.
    threads: int
    precision: str
    # The names of the inputs and of the outputs in the file's order, once an engine has told them.
    names: tuple[list[str], list[str]] | None = None


@dataclass(frozen=True)
class Loaded:
    run: Callable[[], Sequence[Array]]
    names: tuple[list[str], list[str]] | None


def load_ulna(job: Job) -> Loaded:
    ulna: Any = sys.modules["ulna"]
    model = ulna.load(job.path, threads=job.threads, precision=job.precision)
    names = [tensor.name for tensor in model.inputs], [tensor.name for tensor in model.outputs]
    inputs = job.inputs
    return Loaded((lambda: (model(*inputs),)) if len(names[1]) == 1 else lambda: model(*inputs), names)


def load_onnxruntime(job: Job) -> Loaded:
    runtime = sys.modules["onnxruntime"]
    options = runtime.SessionOptions()
    options.intra_op_num_threads = job.threads
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    session = runtime.InferenceSession(job.path, options, providers=["CPUExecutionProvider"])
    inputs, outputs = ([tensor.name for tensor in side] for side in (session.get_inputs(), session.get_outputs()))
    feed = dict(zip(inputs, job.inputs, strict=True))
    return Loaded(lambda: session.run(outputs, feed), (inputs, outputs))


def load_litert(job: Job) -> Loaded:
    interpreter = sys.modules["ai_edge_litert.interpreter"].Interpreter(str(job.path), num_threads=job.threads)
    inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
    feed = [(tensor["index"], array) for tensor, array in zip(inputs, job.inputs, strict=True)]
    for tensor, array in zip(inputs, job.inputs, strict=True):
        if tuple(tensor["shape"]) != array.shape:
            interpreter.resize_tensor_input(tensor["index"], array.shape)
    interpreter.allocate_tensors()
    results = [tensor["index"] for tensor in outputs]

    def run() -> list[Array]:
        for index, array in feed:
            interpreter.set_tensor(index, array)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in results]

    return Loaded(run, ([tensor["name"] for tensor in inputs], [tensor["name"] for tensor in outputs]))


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
    if any(port.get_partial_shape().is_dynamic for port in model.inputs):  # It is much faster on fixed shapes.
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
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    # Bound once, so that a run spends no time in Python on sorting its arguments.
    for place, array in feed.items():
        request.get_input_tensor(place).data[...] = array

    def run() -> list[Array]:
        results = request.infer(share_outputs=True)
        return [results[place] for place in order]

    return Loaded(run, job.names)


@dataclass(frozen=True)
class Engine:
    module: str
    package: str
    suffixes: tuple[str, ...]
    load: Callable[[Job], Loaded]
    precision: str | None = None  # In place of the race's.
    environment: dict[str, str] = field(default_factory=dict)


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
}


@dataclass(frozen=True)
class Contest:
    """A further comparison within a race. Its own engines never count as peers of the main one."""

    title: str
    ours: str
    rivals: tuple[str, ...]


CONTESTS = {
    "fast": Contest("`fast` against the peers' float32", "ulna fast", PEERS),
    "bf16": Contest("`bf16` against OpenVINO's bf16", "ulna bf16", ("OpenVINO bf16",)),
    "avx2": Contest("AVX2 against OpenVINO's AVX2", "ulna AVX2", ("OpenVINO AVX2",)),
}


def keep_peers_offline() -> None:
    """Two of them report their use over the network, unless told otherwise before they are imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
