"""Each script here runs unchanged on ulna's class and on its original, and must see the same."""

import logging

import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import interpreter as litert

import ulna
import ulna.compat
from tflite_files import TANH, VALID, Graph, Op, build, const, pack, table, write, x
from tiny import ADD, onnx_bytes, onnx_model


def assert_same(got, want):
    assert type(got) is type(want)
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()))
    elif isinstance(want, list | tuple):
        for mine, theirs in zip(got, want, strict=True):
            assert_same(mine, theirs)
    elif isinstance(want, np.ndarray):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(
            got, want, rtol=0, atol=1e-5 * np.abs(want).max(initial=0) * (want.dtype.kind in "fc")
        )
    else:
        assert got == want


def both(script, original, *arguments):
    seen = list(script(ulna.compat, *arguments))
    assert seen
    assert_same(seen, list(script(original, *arguments)))


def numbers(shape, dtype):
    return (np.arange(np.prod(shape, dtype=int)) % 7).astype(dtype).reshape(shape)


def everyday(tflite, path, sizes):
    interpreter = tflite.Interpreter(model_path=str(path), num_threads=1)
    yield interpreter.get_input_details(), interpreter.get_signature_list(), interpreter.num_subgraphs()
    for size in sizes:
        if size:
            interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], size)
        interpreter.allocate_tensors()
        inputs, outputs = interpreter.get_input_details(), interpreter.get_output_details()
        yield inputs, outputs
        for details in inputs:
            interpreter.set_tensor(details["index"], numbers(details["shape"], details["dtype"]))
        interpreter.invoke()
        yield [interpreter.get_tensor(details["index"]) for details in outputs]
        interpreter.tensor(inputs[0]["index"])().fill(1)
        interpreter.invoke()
        yield interpreter.tensor(outputs[0]["index"])().copy()
        interpreter.reset_all_variables()
        interpreter.invoke()
        yield interpreter.get_tensor(outputs[0]["index"])


def convolution(**fields):
    inputs = [x(1, 4, 4, 2, fields=fields), x(3, 3, 3, 2).constant(), x(3).constant()]
    return Op("CONV_2D", inputs, strideH=1, strideW=1, padding=VALID)


def recurrent():
    weights = [x(*shape, span=(-0.3, 0.3)).constant() for shape in [(3, 2), (3, 3), (3,)]]
    return Op("RNN", [x(1, 2), *weights, x(1, 3).variable()], fusedActivationFunction=TANH)


RESIZES = [None, [3, 4, 4, 2], [2, 4, 4, 2], [2, 6, 5, 2], [1, 4, 4, 2]]
MODELS = {
    "fixed": (convolution(), RESIZES),
    "open": (convolution(shapeSignature=[-1, 4, 4, 2]), RESIZES),
    "another rank": (Op("NEG", [x(2)]), [[2, 3], [4]]),
    "quantized": (Op("DEQUANTIZE", [x(2, 3, dtype="int8", scale=0.25, zero=-3)], x()), [None]),
    "by channel": (Op("DEQUANTIZE", [x(2, 3, dtype="int8", scale=[1, 2, 4], axis=1)], x()), [None]),
    "complex": (Op("MUL", [x(2, dtype="complex64"), const([1j, 2], "complex64")]), [None, [3, 2]]),
    "state": (recurrent(), [None, None]),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_litert_script(name, tmp_path):
    op, sizes = MODELS[name]
    (tmp_path / "model.tflite").write_bytes(write(Graph(op)))
    both(everyday, litert, tmp_path / "model.tflite", sizes)


def test_a_litert_script_on_a_public_model(shared):
    both(everyday, litert, shared / "models/resnet8_cifar_f32.tflite", [None, [2, 32, 32, 3]])


def signed():
    def signature(key, subgraph, **inputs):
        ports = [table("TensorMap", name=name, tensorIndex=index) for name, index in inputs.items()]
        output = table("TensorMap", name="out", tensorIndex=len(inputs))
        return table("SignatureDef", signatureKey=key, subgraphIndex=subgraph, inputs=ports, outputs=[output])

    file = build(Graph(Op("NEG", [x(2)], x(2))), Graph(Op("SUB", [x(2), x(2)], x(2))))
    file.signatureDefs = [signature("subtract", 1, b=1, a=0), signature("negate", 0, a=0)]
    return pack(file)


def test_a_litert_script_with_signatures():
    def script(tflite):
        interpreter = tflite.Interpreter(model_content=signed())
        yield interpreter.get_signature_list(), interpreter.get_tensor_details(), interpreter.get_tensor_details(1)
        subtract = interpreter.get_signature_runner("subtract")
        for size in (2, 5):
            yield subtract(b=np.ones(size, "f"), a=numbers([size], "f"))
            yield subtract.get_input_details(), subtract.get_output_details()
        yield interpreter.get_signature_runner("negate")(a=np.float32([1, 2]))
        yield interpreter.get_tensor(1)

    both(script, litert)


def test_a_litert_script_that_makes_mistakes(tmp_path):
    def script(tflite):
        it = tflite.Interpreter(model_content=signed())
        for mistake in (
            lambda: tflite.Interpreter(),
            lambda: tflite.Interpreter(model_path=str(tmp_path / "missing.tflite")),
            lambda: tflite.Interpreter(model_content=b"not a model"),
            lambda: tflite.Interpreter(model_content=signed(), num_threads=0),
            lambda: tflite.Interpreter(model_content=signed(), threads=1),
            lambda: it.set_tensor(0, np.ones(2, "f")),
            it.invoke,
            lambda: it.allocate_tensors() or it.set_tensor(0, np.ones(2)),
            lambda: it.set_tensor(0, np.ones(3, "f")),
            lambda: it.get_tensor(9),
            lambda: it.resize_tensor_input(0, [3], strict=True),
            it.get_signature_runner,
            lambda: it.get_signature_runner("negate")(b=np.ones(2, "f")),
        ):
            with pytest.raises((ValueError, RuntimeError, TypeError)) as caught:
                mistake()
            yield caught.type

    both(script, litert)


def test_a_bad_size_fails_at_allocation_and_loses_nothing():
    interpreter = ulna.compat.Interpreter(model_content=write(Graph(convolution())))
    interpreter.resize_tensor_input(0, [1, 4, 4, 3])
    with pytest.raises(RuntimeError, match="CONV_2D"):
        interpreter.allocate_tensors()
    interpreter.resize_tensor_input(0, [2, 4, 4, 2])
    interpreter.allocate_tensors()
    interpreter.invoke()
    assert interpreter.get_tensor(3).shape == (2, 2, 2, 3)
    with pytest.raises(ValueError, match="is no input or output"):
        interpreter.get_tensor(1)


def sessions(ort, source):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [name for name in ort.get_available_providers() if name.startswith("CPU")]
    session = ort.InferenceSession(source, sess_options=options, providers=providers)
    yield ort.get_device(), session.get_providers(), session.get_session_options().intra_op_num_threads
    yield [(it.name, it.type, it.shape) for it in session.get_inputs() + session.get_outputs()]
    meta = session.get_modelmeta()
    yield meta.producer_name, meta.graph_name, meta.domain, meta.description, meta.graph_description, meta.version
    yield sorted(meta.custom_metadata_map.items())
    dtypes = {"tensor(float)": "f", "tensor(double)": "d", "tensor(int64)": "l", "tensor(bool)": "?"}
    for size in (1, 3):
        shapes = {it.name: [dim if isinstance(dim, int) else size for dim in it.shape] for it in session.get_inputs()}
        feeds = {it.name: numbers(shapes[it.name], dtypes[it.type]) for it in session.get_inputs()}
        yield session.run(None, feeds)
        yield session.run([it.name for it in session.get_outputs()][::-1][:2], feeds, ort.RunOptions())


def test_an_onnx_runtime_script(tmp_path):
    model = onnx_model("""(float[batch, 2] a, double[?] b, int64 c) => (float[batch, 2] x, bool[?] y, int64 z) {
        x = Relu(a) y = Equal(b, b) z = Neg(c) }""")
    model.model_version = 7
    both(sessions, onnxruntime, model.SerializeToString())
    model.producer_name, model.domain, model.doc_string = "tests", "org.example", "Three"
    model.graph.doc_string = "outputs"
    onnx.helper.set_model_props(model, {"author": "nobody"})
    onnx.save(model, tmp_path / "model.onnx")
    both(sessions, onnxruntime, tmp_path / "model.onnx")


def test_an_onnx_runtime_script_on_a_public_model(shared):
    both(sessions, onnxruntime, str(shared / "models/mnist_cntk.onnx"))


def test_a_wrong_name_is_an_error():
    session, feeds = ulna.compat.InferenceSession(onnx_bytes(ADD)), {"a": [[1, 2]], "b": [3, 4]}
    assert session.run(["product"], feeds)[0].tolist() == [[3, 8]]
    with pytest.raises(ulna.Error, match='no output "difference"'):
        session.run(["difference"], feeds)
    with pytest.raises(ulna.Error, match='"b" is missing'):
        session.run(None, {"a": feeds["a"]})
    with pytest.raises(ulna.Error, match="terminate"):
        session.run(None, feeds, ulna.compat.RunOptions(terminate=True))


def test_a_script_that_loads_a_delegate_runs_without_it(caplog):
    delegate = ulna.compat.load_delegate("libarmnnDelegate.so", {"backends": "GpuAcc"})
    ulna.compat.Interpreter(model_content=signed(), experimental_delegates=[delegate]).allocate_tensors()
    (record,) = caplog.records
    assert all(text in record.getMessage() for text in ("libarmnnDelegate.so", "GpuAcc", "has no effect"))
    assert ulna.compat.__version__ == ulna.__version__


def test_what_has_no_effect_is_named(caplog):
    caplog.set_level(logging.INFO, "ulna")
    options = ulna.compat.SessionOptions()
    options.enable_profiling, options.enable_mem_pattern = True, False
    ulna.compat.InferenceSession(onnx_bytes(ADD), options, [("CUDAExecutionProvider", {"device_id": 0})])
    ulna.compat.Interpreter(model_content=signed(), experimental_preserve_all_tensors=True)
    for name in (
        "enable_profiling",
        "enable_mem_pattern",
        "CUDAExecutionProvider",
        "device_id",
        "preserve_all_tensors",
    ):
        assert name in caplog.text
    assert len(caplog.records) == 5
