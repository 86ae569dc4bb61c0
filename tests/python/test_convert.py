"""Converted models as a whole: their answers, inputs and outputs, and files."""

import resource
import runpy
import signal
from collections import Counter

import numpy as np
import onnx
import pytest

import ulna
from converted import Peer, convert, kinds, reloaded
from onnx_models import floats, parse
from tiny import ADD, command, onnx_bytes, onnx_model, report
from ulna import Quantized, layers

WEIGHTS = floats(64, 64)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = parse("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }", w=WEIGHTS)
    onnx.save(model, "dense.onnx")
    return tmp_path


def interface(model):
    ports = [(info.name, info.dtype, info.shape, str(info.quantization)) for info in [*model.inputs, *model.outputs]]
    return ports, model.labels


@pytest.mark.parametrize("kind", ["models", "cases", "armnn"])
def test_public_models_give_their_stored_answers(shared, kind):
    check = runpy.run_path(str(shared / "check.py"))
    sources = [path for path in sorted((shared / kind).rglob("*")) if path.suffix in check["SUFFIXES"]]
    assert sources
    for source in sources:
        ulna.convert(source, "new.onnx")
        onnx.checker.check_model("new.onnx", full_check=True)
        assert interface(ulna.load("new.onnx")) == interface(ulna.load(source)), source.name
        case = dict(np.load(source.with_suffix(".npz")))
        for engine in Peer("new.onnx"), reloaded("new.onnx"):
            for step in range(sum(key.endswith("_out0") for key in case)):
                results = engine(*check["arrays"](case, step, "in"))
                for got, want in zip(results, check["arrays"](case, step, "out"), strict=True):
                    error = check["error"](got, want, str(case["metric"]), int(case.get("top", 0)))
                    assert error <= case["tolerance"], source.name


@pytest.mark.parametrize("name", ["mobilenet_v2_int8", "mobilenet_v2_uint8", "kws_dscnn_int16x8", "deeplabv3_f32"])
def test_a_converted_model_loads_onto_the_same_kernels(shared, name):
    source = shared / "models" / f"{name}.tflite"
    ulna.convert(source, "new.onnx")
    before, after = (Counter(node.kernel for node in ulna.load(path).placement) for path in (source, "new.onnx"))
    assert after == before


@pytest.mark.parametrize(("layout", "transposes"), [("NCHW", 0), ("NHWC", 2)])
@pytest.mark.parametrize("dtype", [None, Quantized("int8", 0.1, -3)], ids=["float", "quantized"])
def test_no_transpose_lies_between_convolutions(layout, transposes, dtype):
    builder = ulna.Builder()
    x = builder.input("x", (None, 4, 4, 4), dtype or "float32")
    weights = builder.constant(floats(4, 4, 4, 4), dtype and Quantized("int8", [0.02, 0.03, 0.04, 0.05], [0] * 4))
    convolution = layers.Convolution(layout=layout, padding="same_upper")
    y = builder.add(layers.Activation("tanh"), builder.add(convolution, x, weights, dtype=dtype), dtype=dtype)
    y = builder.add(layers.Binary("add"), builder.add(convolution, y, weights, dtype=dtype), y, dtype=dtype)
    builder.output("y", builder.add(layers.Pooling("max", (2, 2), layout=layout), y, dtype=dtype))
    builder.save("built.onnx")
    assert kinds("built.onnx").count("Transpose") == transposes
    assert interface(ulna.load("built.onnx")) == interface(ulna.load(builder))


@pytest.mark.parametrize(("int8_weights", "stored"), [(False, np.uint8), (True, np.int8)])
def test_weights_that_could_saturate_become_unsigned(int8_weights, stored):
    builder = ulna.Builder()
    x = builder.input("x", (1, 64), Quantized("int8", 1, 0))
    weights = builder.constant(np.full((2, 64), 127, np.int8), Quantized("int8", 1))
    builder.output("y", builder.add(layers.FullyConnected(), x, weights, dtype=Quantized("int8", 127 * 127)))
    builder.save("built.onnx", int8_weights=int8_weights)
    matrices = [
        onnx.numpy_helper.to_array(it) for it in onnx.load("built.onnx").graph.initializer if it.dims == [2, 64]
    ]
    assert [matrix.dtype for matrix in matrices] == [stored]
    for engine in Peer("built.onnx", optimize=not int8_weights), reloaded("built.onnx"):
        assert engine(np.full((1, 64), 127, np.int8))[0].tolist() == [[64, 64]]


def test_names_order_dimensions_and_properties_stay(folder):
    model = onnx_model("""(float[batch, 2] b, int64[3] unread, float[2] a)
        => (float[batch, 2] z, float[2] a, float[batch, 2] again, float[1] fixed) {
        z = Add(b, a)  again = Identity(z)  fixed = Constant<value_floats = [5.0]>() }""")
    onnx.helper.set_model_props(model, {"author": "someone", "names": "{0: 'cat', 1: 'dog'}"})
    new = onnx.load(convert(model.SerializeToString(), folder))
    assert (new.graph.input, new.graph.output) == (model.graph.input, model.graph.output)
    assert new.metadata_props == model.metadata_props
    assert [(opset.domain, opset.version) for opset in new.opset_import] == [("", 19)]


def test_an_output_that_is_named_like_an_input_is_renamed(caplog):
    builder = ulna.Builder()
    builder.output("x", builder.add(layers.Unary("neg"), builder.input("x", (2,))))
    builder.save("built.onnx")
    assert 'the next is "x_1"' in caplog.text
    assert ulna.load("built.onnx").run({"x": [1.0, 2.0]})["x_1"].tolist() == [-1, -2]


def test_state_becomes_inputs_and_outputs(shared, caplog):
    ulna.convert(shared / "models/mnist_lstm_int8.tflite", "new.onnx")
    assert "the model has state" in caplog.text
    graph = onnx.load("new.onnx").graph
    assert [port.name for port in graph.input[1:]] == ["state_0", "state_1"]
    assert [port.name for port in graph.output[1:]] == ["next_state_0", "next_state_1"]


def test_unknown_operators_are_refused_by_node(folder):
    model = parse("g (float[2] x) => (float[2] y) { [first] a = local.Blend(x)  b = Neg(a)  [last] y = local.Fade(b) }")
    with pytest.raises(ulna.Error, match=r'express node 0 "first" \(local.Blend\).*; node 2 "last" \(local.Fade\)'):
        convert(model.SerializeToString(), folder)
    assert not (folder / "converted.onnx").exists()


def test_external_data(folder):
    ulna.convert("dense.onnx", "new.onnx", external_data=True)
    assert (folder / "new.onnx.data").read_bytes() == WEIGHTS.tobytes()
    assert (folder / "new.onnx").stat().st_size < 1000
    onnx.checker.check_model("new.onnx", full_check=True)
    for engine in Peer("new.onnx"), reloaded("new.onnx"):
        np.testing.assert_array_equal(engine(np.eye(64, dtype=np.float32))[0], WEIGHTS)


def test_the_source_is_never_replaced(folder):
    ulna.convert("dense.onnx", "new.onnx", external_data=True)
    (folder / "new.onnx").rename("old.onnx")  # Its weights are still in new.onnx.data.
    (folder / "link.onnx").symlink_to("old.onnx")
    before = {path.name: path.read_bytes() for path in folder.iterdir()}
    for target in ["old.onnx", "link.onnx", "new.onnx"]:
        with pytest.raises(ulna.Error, match="would replace the source"):
            ulna.convert("old.onnx", target, external_data=True)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("flags", [[], ["--external-data"]])
def test_a_failed_write_keeps_the_old_files(folder, flags):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    for name in ["new.onnx", "new.onnx.data"]:
        (folder / name).write_text("old")
    done = command("convert", "dense.onnx", "new.onnx", *flags, status=1, preexec_fn=limit_file_size)
    assert "can't be written: File too large" in done.stderr
    assert [path.read_text() for path in folder.iterdir() if path.name != "dense.onnx"] == ["old", "old"]


def test_the_command(folder):
    (folder / "add.onnx").write_bytes(onnx_bytes(ADD))
    assert command("convert", "add.onnx", "new.onnx").stdout == ""
    assert kinds("new.onnx") == ["Add", "Mul"]
    assert report("convert", "add.onnx", "new.onnx") == {"model": "add.onnx", "output": "new.onnx"}
    assert "must end in .onnx" in command("convert", "add.onnx", "new.tflite", status=1).stderr
    assert "absent.tflite" in command("convert", "absent.tflite", "new.onnx", status=1).stderr
    assert "No such file" in command("convert", "add.onnx", "absent/new.onnx", status=1).stderr
    assert "no signature" in command("convert", "add.onnx", "new.onnx", "--signature", "x", status=1).stderr
    command("convert", "add.onnx", status=2)
