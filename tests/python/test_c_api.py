"""The C API, called as another language would call it."""

import ctypes as c
from pathlib import Path

import numpy as np
import pytest

import ulna
from tiny import ADD, COUNTER, onnx_bytes, onnx_model

OK, WRONG_CALL, LOAD_FAILED, RUN_FAILED, CANCELLED = range(5)
DTYPES = ["float32", "float16", "bfloat16", "float64", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]

# The library that the package has loaded.
lib = c.CDLL(ulna._core.__file__)
for name in ("last_error", "version", "model_label", "model_metadata"):
    getattr(lib, f"ulna_{name}").restype = c.c_char_p


class Tensor(c.Structure):
    _fields_ = [("dtype", c.c_int32), ("rank", c.c_int32), ("shape", c.c_int64 * 8), ("data", c.c_void_p)]

    def floats(self):
        return np.ctypeslib.as_array(c.cast(self.data, c.POINTER(c.c_float)), self.shape[: self.rank]).tolist()


class Info(c.Structure):
    _fields_ = [
        ("name", c.c_char_p),
        ("tensor", Tensor),
        ("scale_count", c.c_size_t),
        ("scales", c.POINTER(c.c_float)),
        ("zero_points", c.POINTER(c.c_int32)),
        ("axis", c.c_int32),
        ("block", c.c_int64),
    ]


def tensors(*arrays):
    views = (Tensor * len(arrays))(*((DTYPES.index(x.dtype.name) + 1, x.ndim, x.shape, x.ctypes.data) for x in arrays))
    views.owners = arrays
    return views


def call(name, *arguments, status=OK, cause=""):
    arguments = [c.c_size_t(it) if isinstance(it, int) else it for it in arguments]
    assert getattr(lib, f"ulna_{name}")(*arguments) == status, lib.ulna_last_error()
    assert cause in lib.ulna_last_error().decode()


@pytest.fixture
def make():
    """Calls a function whose last argument receives a handle, and frees that after the test."""
    made = []

    def make(name, *arguments, **expected):
        handle = c.c_void_p()
        call(name, *arguments, c.byref(handle), **expected)
        made.append((name.split("_")[0], handle))
        return handle

    yield make
    for kind, handle in made:
        getattr(lib, f"ulna_{kind}_free")(handle)


def session_of(make, graph, options=None):
    content, model = onnx_bytes(graph), c.c_void_p()
    call("model_load_bytes", content, len(content), options, c.byref(model))
    session = make("session_create", model)
    lib.ulna_model_free(model)
    return session


A, B = np.float32([[1, 2], [3, 4], [5, 6]]), np.float32([10, 20])


def test_version():
    assert lib.ulna_version().decode() == ulna.__version__


def test_describes_a_model(make, tmp_path):
    proto = onnx_model(ADD)
    proto.metadata_props.add(key="task", value="sums")
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    model, info = make("model_load", bytes(tmp_path / "m.onnx"), None), Info()
    assert (lib.ulna_model_input_count(model), lib.ulna_model_output_count(model)) == (2, 2)
    call("model_output", model, 1, c.byref(info))
    assert (info.name, info.tensor.dtype, info.tensor.shape[: info.tensor.rank]) == (b"product", 1, [-1, 2])
    assert info.scale_count == 0
    call("tensor_size", c.byref(info.tensor), c.byref(c.c_size_t()), status=WRONG_CALL, cause="can't be -1")
    call("model_input", model, 2, c.byref(info), status=WRONG_CALL, cause="no input 2")
    assert [lib.ulna_model_metadata(model, key) for key in (b"task", b"other")] == [b"sums", None]


def test_quantization_and_labels(make, shared):
    path = shared / "models/yamnet_int8.tflite"
    wanted, model = ulna.load(path), make("model_load", bytes(path), None)
    labels = [lib.ulna_model_label(model, c.c_size_t(index)) for index in (0, len(wanted.labels))]
    assert labels == [wanted.labels[0].encode(), None]
    path, info, size = shared / "models/micro_speech_int8.tflite", Info(), c.c_size_t()
    call("model_input", make("model_load", bytes(path), None), 0, c.byref(info))
    wanted = ulna.load(path).inputs[0]
    assert (info.scale_count, info.scales[0]) == (1, wanted.quantization.scale)
    assert (info.tensor.dtype, info.zero_points[0]) == (5, wanted.quantization.zero_point)
    call("tensor_size", c.byref(info.tensor), c.byref(size))
    assert size.value == np.prod(wanted.shape)


def test_a_result_may_be_the_next_input(make):
    session, inputs, outputs = session_of(make, ADD), tensors(A, B), (Tensor * 2)()
    for _ in range(3):
        call("session_run", session, inputs, 2, outputs, 2)
        inputs[0] = outputs[0]
    assert outputs[0].floats() == (A + 3 * B).tolist()


def test_runs_into_the_callers_buffers(make):
    session, results = session_of(make, ADD), np.zeros((2, 3, 2), np.float32)
    call("session_run_into", session, tensors(A, B), 2, tensors(*results), 2)
    assert results.tolist() == [(A + B).tolist(), (A * B).tolist()]
    call("session_run_into", session, tensors(A[:1], B), 2, tensors(*results), 2, status=RUN_FAILED, cause="its buffer")


def test_a_callback_cancels_a_run(make):
    session, outputs, answer = session_of(make, ADD), (Tensor * 2)(), c.c_int(1)
    callback = c.CFUNCTYPE(c.c_int, c.POINTER(c.c_int))(lambda user: user[0])
    call("session_set_cancel_callback", session, callback, c.byref(answer))
    call("session_run", session, tensors(A, B), 2, outputs, 2, status=CANCELLED, cause="cancelled")
    call("session_run_into", session, tensors(A, B), 2, tensors(A + 0, A + 0), 2, status=CANCELLED)
    call("session_set_cancel_callback", session, None, None)
    call("session_run", session, tensors(A, B), 2, outputs, 2)
    assert outputs[0].floats() == (A + B).tolist()


def test_limits_and_real_time(make):
    options, content = make("options_create"), onnx_bytes(ADD)
    call("options_set_threads", options, 1)
    call("options_set_max_memory", options, 10_000)
    session = session_of(make, ADD, options)
    call("session_prepare", session, tensors(A, B), 2)
    call("session_prepare", session, tensors(A), 1, status=WRONG_CALL, cause="2 inputs")
    call("session_prepare", session, tensors(np.tile(A, (999, 1)), B), 2, status=RUN_FAILED, cause="max_memory")
    call("options_set_max_nodes", options, 1)
    make("model_load_bytes", content, len(content), options, status=LOAD_FAILED, cause="max_nodes")


def test_options_and_state(make):
    options, outputs = make("options_create"), (Tensor * 1)()
    call("options_set_threads", options, 1)
    call("options_set_backends", options, b"reference, cpu")
    call("options_set_precision", options, b"fast")
    call("options_set_optimize", options, 0)
    call("options_add_state", options, b"after", b"before")
    call("options_add_constant", options, b"step", tensors(np.float32([2])))
    call("options_add_hint", options, b"node", None, status=WRONG_CALL, cause="`backend` is null")
    session = session_of(make, COUNTER, options)
    seen = []
    for _ in range(2):
        for _ in range(2):
            call("session_run", session, None, 0, outputs, 1)
            seen += outputs[0].floats()
        call("session_reset", session)
    assert seen == [-2, -4, -2, -4]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        (("set_backends", b"cpu,none"), '"none"'),
        (("set_signature", b"other"), '"other"'),
        (("add_hint", b"missing", b"cpu"), '"missing"'),
        (("add_backend_option", b"cpu", b"unknown", b"1"), "unknown"),
    ],
)
def test_options_reach_the_load(make, setting, cause):
    options, content = make("options_create"), onnx_bytes(ADD)
    call(f"options_{setting[0]}", options, *setting[1:])
    assert not make("model_load_bytes", content, len(content), options, status=LOAD_FAILED, cause=cause)


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("dtype", 99, "99 is not a dtype"),
        ("dtype", 9, "must be float32"),
        ("rank", 9, "rank must be 0 to 8"),
        ("shape", (-3, 2), "can't be -3"),
        ("data", None, 'input "a": its data is null'),
    ],
)
def test_refuses_a_wrong_input(make, field, value, cause):
    inputs = tensors(A, B)
    setattr(inputs[0], field, value)
    call("session_run", session_of(make, ADD), inputs, 2, (Tensor * 2)(), 2, status=WRONG_CALL, cause=cause)


def test_refuses_wrong_counts_and_missing_files(make):
    session = session_of(make, ADD)
    call("session_run", session, tensors(A), 1, (Tensor * 2)(), 2, status=WRONG_CALL, cause="2 inputs, not 1")
    call("session_run", session, tensors(A, B), 2, (Tensor * 1)(), 1, status=WRONG_CALL, cause="2 outputs, not 1")
    make("model_load", b"missing.onnx", None, status=LOAD_FAILED, cause="missing.onnx")
    call("load_plugins", b"missing.so", status=LOAD_FAILED, cause="missing.so")


def test_every_function_with_a_status_refuses_nulls(root):
    header = Path(root / "include/ulna/ulna.h").read_text()
    names = [line.split()[1].split("(")[0] for line in header.splitlines() if line.startswith("ulna_status ulna_")]
    assert len(names) > 20
    for name in names:
        if not name.startswith("ulna_set_"):
            call(name.removeprefix("ulna_"), *[None] * 5, status=WRONG_CALL, cause="is null")


def test_a_callers_allocator(make):
    blocks = {}

    @c.CFUNCTYPE(c.c_void_p, c.c_void_p, c.c_size_t, c.c_size_t)
    def allocate(budget, size, alignment):
        if size > budget:
            return None
        memory = np.empty(size + alignment, np.uint8)
        address = -(-memory.ctypes.data // alignment) * alignment
        blocks[address, size] = memory
        return address

    @c.CFUNCTYPE(None, c.c_void_p, c.c_void_p, c.c_size_t)
    def release(_, address, size):
        del blocks[address, size]

    call("set_allocator", allocate, None, None, status=WRONG_CALL, cause="`release` is null")
    content, session, outputs = onnx_bytes(ADD), c.c_void_p(), (Tensor * 2)()
    call("session_create", make("model_load_bytes", content, len(content), None), c.byref(session))
    call("set_allocator", allocate, release, 4096)
    try:
        large = tensors(np.zeros((4096, 2), np.float32), B)
        call("session_run", session, large, 2, outputs, 2, status=RUN_FAILED, cause="out of memory")
        call("session_run", session, tensors(A, B), 2, outputs, 2)
        assert outputs[1].data in [address for address, _ in blocks]
        assert outputs[1].floats() == (A * B).tolist()
    finally:
        call("set_allocator", None, None, None)
        lib.ulna_session_free(session)
    assert not blocks
