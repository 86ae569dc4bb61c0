import array
import gc
import logging
import subprocess
import sys
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import ulna
from tiny import ADD, COUNTER, identity, onnx_bytes, onnx_model

A = np.float32([[1, 2], [3, 4], [5, 6]])
B = np.float32([10, 20])
DTYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "bool", ml_dtypes.bfloat16]


@pytest.fixture
def add():
    return ulna.load(onnx_bytes(ADD))


def same(found, wanted):
    assert_array_equal(found, wanted, strict=True)


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview])
def test_loads_from_bytes(wrap):
    same(ulna.load(wrap(onnx_bytes(ADD)))(A, B)[0], A + B)


@pytest.mark.parametrize("wrap", [str, lambda path: path])
def test_loads_from_a_path(tmp_path, wrap):
    path = tmp_path / "größe.onnx"
    path.write_bytes(onnx_bytes(ADD))
    same(ulna.load(wrap(path))(A, B)[0], A + B)


def test_describes_itself():
    model = ulna.load(onnx_bytes(ADD), threads=2, backends=["reference"], optimize=False)
    described = [(tensor.name, tensor.shape, tensor.dtype, tensor.quantization) for tensor in model.inputs]
    assert described == [("a", (None, 2), np.float32, None), ("b", (2,), np.float32, None)]
    assert [tensor.name for tensor in model.outputs] == ["sum", "product"]
    assert (model.threads, model.labels, model.rewrites) == (2, [], {})
    assert model.granted_precision == {"reference": "f32"}
    assert sorted((place.node.sources[0].kind, place.backend) for place in model.placement) == [
        ("Add", "reference"),
        ("Mul", "reference"),
    ]


@pytest.mark.parametrize("mapping", [dict, types.MappingProxyType])
@pytest.mark.parametrize("in_session", [False, True])
def test_runs_by_name_and_in_order(add, mapping, in_session):
    runner = add.session() if in_session else add
    outputs = runner.run(mapping({"b": B, "a": A}))
    assert list(outputs) == ["sum", "product"]
    same(outputs["product"], A * B)
    total, product = runner(A, B)
    same(total, A + B)
    same(product, A * B)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
def test_every_dtype_goes_in_and_out(dtype, shape):
    x = np.arange(1, 1 + np.prod(shape)).reshape(shape).astype(dtype)
    model = ulna.load(identity(dtype, shape))
    assert model.inputs[0].dtype == dtype
    same(model(x), x)


class OnlyDLPack:
    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(A),
        A.repeat(2, 1)[:, ::2],
        A[::-1].copy()[::-1],
        A.astype(">f4"),
        np.frombuffer(b"." + A.tobytes(), np.float32, offset=1).reshape(3, 2),
        memoryview(A),
        memoryview(array.array("f", A.flat)).cast("B").cast("f", A.shape),
        memoryview(A.repeat(2, 1)[::-1, ::2].copy()[::-1]),
        OnlyDLPack(np.asfortranarray(A)),
        OnlyDLPack(A.repeat(2, 1)[:, ::2]),
        [[1, 2], [3, 4], [5.0, 6.0]],
    ],
    ids=[
        *("columns", "strided", "backwards", "big-endian", "unaligned"),
        *("buffer", "array", "strided-buffer", "dlpack", "strided-dlpack", "list"),
    ],
)
def test_takes_any_array(add, x):
    same(add(x, B)[0], A + B)


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"a": A.astype("f8"), "b": B}, 'input "a" must be float32.*not float64'),
        ({"a": A.astype("i4"), "b": B}, 'input "a" must be float32.*not int32'),
        ({"a": A.T, "b": B}, r'input "a" must be .*not float32\[2, 3\]'),
        ({"a": A.astype("c8"), "b": B}, 'input "a".*complex64'),
        ({"a": None, "b": B}, 'input "a".*object'),
        ({"a": [[1, 2], [3]], "b": B}, 'input "a".*array'),
        ({"a": np.zeros((1,) * 9, "f4"), "b": B}, 'input "a"'),
        ({"a": A}, 'input "b" is missing'),
        ({"a": A, "c": B}, 'no input "c"'),
        ({"a": A, 1: B}, "expected a str"),
        ([A, B], "expected a mapping"),
    ],
)
def test_refuses_wrong_inputs_and_still_works(add, inputs, cause):
    with pytest.raises(ulna.Error, match=cause):
        add.run(inputs)
    same(add(A, B)[0], A + B)


@pytest.mark.parametrize("inputs", [(), (A,), (A, B, B)])
def test_refuses_a_wrong_count(add, inputs):
    with pytest.raises(ulna.Error, match=f"takes 2 inputs, not {len(inputs)}"):
        add(*inputs)


@pytest.mark.parametrize(
    ("dtype", "number"), [("u1", 256), ("u1", -1), ("i4", 1.5), ("bool", 2), ("i8", 2**63), ("i8", 2**70)]
)
def test_refuses_a_python_number_that_does_not_fit(dtype, number):
    with pytest.raises(ulna.Error, match='input "x"'):
        ulna.load(identity(dtype, ()))(number)


@pytest.mark.parametrize(
    ("source", "options", "cause"),
    [
        ("missing.onnx", {}, "missing.onnx: can't be opened"),
        (b"", {}, "."),
        (b"not a model", {}, "."),
        (onnx_bytes(ADD), {"backends": ["abacus"]}, "abacus"),
        (onnx_bytes(ADD), {"precision": "exact"}, "exact"),
        (onnx_bytes(ADD), {"threads": -1}, "-1"),
        (onnx_bytes(ADD), {"threads": 2**40}, "thread"),
        (onnx_bytes(ADD), {"state": {"total": "a"}}, "total"),
        (identity("i4", ()), {"constants": {"x": 0.5}}, "int32"),
        (identity("u1", ()), {"constants": {"x": -1}}, "uint8"),
    ],
    ids=range(10),
)
def test_refuses_a_wrong_load(source, options, cause):
    with pytest.raises(ulna.Error, match=cause):
        ulna.load(source, **options)


@pytest.mark.parametrize(
    ("dtype", "number"),
    [("i8", 16000), ("i4", 16000), ("f2", 0.1), ("f4", 0.1), ("f8", 0.1), ("f4", 2), ("bool", True)],
)
def test_a_python_number_fixes_an_input(dtype, number):
    model = ulna.load(identity(dtype, ()), constants={"x": number})
    assert model.inputs == []
    same(model(), np.array(number, dtype))


def test_outputs_belong_to_the_caller():
    model = ulna.load(identity("f4", A.shape))
    first = model(A)
    model(-A)
    del model
    gc.collect()
    same(first, A)
    assert first.flags.writeable and not np.shares_memory(first, A)


def test_keeps_no_reference_to_inputs(add):
    before = sys.getrefcount(A)
    add(A, B)
    add.run({"a": A, "b": B})
    assert sys.getrefcount(A) == before


def test_each_session_has_its_own_state():
    model = ulna.load(onnx_bytes(COUNTER), state={"after": "before"})
    session = model.session()
    assert [model([1])[0], model([1])[0], session([5])[0], model([1])[0], session([5])[0]] == [-1, -2, -5, -3, -10]
    model.reset()
    assert [model([1])[0], session([5])[0]] == [-1, -15]
    session.reset()
    del model
    assert session([5])[0] == -5


def test_runs_into_the_callers_arrays(add):
    total, product = np.zeros_like(A), np.zeros_like(A)
    add.session().run_into([A, B], [total, memoryview(product)])
    same(total, A + B)
    same(product, A * B)


@pytest.mark.parametrize(
    "buffer",
    [np.zeros((2, 3), "f4").T, np.zeros((3, 2)), np.zeros(6, "f4"), np.broadcast_to(A.copy(), A.shape), A.tolist(), A],
)
def test_refuses_a_buffer_that_would_not_get_the_result(add, buffer):
    with pytest.raises(ulna.Error, match="output"):
        add.session().run_into([A, B], [np.zeros_like(A), buffer])


def test_debug_callback_sees_every_node():
    seen = []
    ulna.load(onnx_bytes(ADD), debug=seen.append)(A, B)
    found = {observation.node.sources[0].kind: observation for observation in seen}
    assert (found["Add"].name, found["Add"].slot) == ("sum", 0)
    same(found["Add"].array, A + B)
    same(found["Mul"].array, A * B)
    assert [one.name for one in seen if one.node.sources[0].kind == "Input"] == ["a", "b"]


def test_an_exception_in_the_debug_callback_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        ulna.load(onnx_bytes(ADD), debug=lambda _: 1 / 0)(A, B)


def test_a_running_session_refuses_a_second_run():
    session = ulna.load(onnx_bytes(ADD), debug=lambda _: session(A, B)).session()
    with pytest.raises(ulna.Error, match="already running"):
        session(A, B)


def test_threads_share_a_model(add):
    with ThreadPoolExecutor(4) as pool:
        for i, total in enumerate(pool.map(lambda i: add(A + i, B)[0], range(400))):
            same(total, A + i + B)


def test_a_run_releases_the_gil():
    model = ulna.load(identity("f4", (1 << 20,)), threads=1)
    x = np.zeros(1 << 20, "f4")
    gate, passed = threading.Event(), []
    other = threading.Thread(target=lambda: passed.append(gate.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # Now only a release lets the other thread in.
    try:
        other.start()
        gate.set()
        assert any(model(x) is not None and passed for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_python_may_end_while_a_daemon_thread_runs():
    program = f"""
import threading, ulna
model = ulna.load({identity("f4", ())!r})
has_run = threading.Event()
def run():
    while True:
        model(1.0)
        has_run.set()
threading.Thread(target=run, daemon=True).start()
has_run.wait()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_file_may_be_overwritten_once_it_is_loaded(tmp_path):
    model = onnx_model("(float[100] x) => (float[100] y, float[100] w) { y = Add(x, w) }")
    weights = np.arange(100, dtype="f4")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(model, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    loaded = ulna.load(tmp_path / "m.onnx")
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    same(loaded(weights), np.stack([2 * weights, weights]))


def test_too_small_an_input_is_named_by_its_spatial_size():
    model = ulna.load(
        onnx_bytes("(float[1, 5, h, w] x) => (float[1, 5, a, b] y) { y = MaxPool<kernel_shape=[3, 3]>(x) }")
    )
    with pytest.raises(ulna.Error, match=r"size \[2, 4\] is smaller"):
        model(np.zeros((1, 5, 2, 4), "f4"))


def test_names_that_are_not_utf8_survive():
    model = ulna.load(onnx_bytes(ADD).replace(b"product", b"pro\xffuct").replace(b"\n\x01b", b"\n\x01\xfe"))
    outputs = model.run(dict(zip([tensor.name for tensor in model.inputs], [A, B], strict=True)))
    same(outputs["pro\udcffuct"], A * B)
    with pytest.raises(ulna.Error, match=r"\\xfe"):
        model.run({"a": A})


def test_quantizes_and_dequantizes(shared):
    image = ulna.load(shared / "models/kws_dscnn_int8.tflite").inputs[0]
    scale, zero = image.quantization.scale, image.quantization.zero_point
    stored = image.quantize([0, 3 * scale, -1e9, 1e9])
    same(stored, np.int8([zero, zero + 3, -128, 127]))
    same(image.dequantize(stored), (stored.astype("f4") - zero) * np.float32(scale))
    with pytest.raises(ulna.Error, match="expected int8"):
        image.dequantize(stored.astype("u1"))


def test_messages_go_to_logging(shared, caplog):
    damaged = (shared / "models/yamnet_int8.tflite").read_bytes().replace(b"M001", b"M999")
    ulna.load(damaged)
    assert ("ulna", logging.WARNING, "the model's metadata is damaged") in caplog.record_tuples
