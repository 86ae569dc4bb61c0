import copy
import os
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest

import ulna
from test_builder import CASES, X, wave
from tiny import ADD, COUNTER, onnx_bytes, onnx_model
from ulna import Quantized, _origins, layers


def again(model):
    return pickle.loads(pickle.dumps(model))


def times(factor):
    return f"(float[1] x) => (float[1] y) <float[1] w = {{{factor}}}> {{ y = Mul(x, w) }}"


def save_with_external_data(factor, path):
    model = onnx_model(times(factor))
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(np.float32([factor]), "w"))
    (path.parent / "data").mkdir()
    onnx.save(model, path, save_as_external_data=True, location="data/w.bin", size_threshold=0)


@pytest.fixture(params=["new", "old"])
def file(request, tmp_path, monkeypatch):
    """A new file is told by its content, and an old one by its stamp."""
    (tmp_path / "m.onnx").write_bytes(onnx_bytes(times(2)))
    if request.param == "new":
        monkeypatch.setattr(_origins, "_TICK_NS", 10**18)
        monkeypatch.setattr(_origins, "_stamp", lambda status: ())
    else:
        monkeypatch.setattr(_origins, "_TICK_NS", -(10**18))
        os.utime(tmp_path / "m.onnx", (0, 0))
    return tmp_path / "m.onnx"


def test_another_process_needs_no_file(file):
    pickled = pickle.dumps(ulna.load(file))
    file.unlink()
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)([3]))"
    assert subprocess.check_output([sys.executable, "-c", script], input=pickled) == b"[6.]\n"


def test_a_changed_file_is_refused(file):
    model = ulna.load(file)
    pickled = pickle.dumps(model)
    file.write_bytes(onnx_bytes(times(5)))
    assert pickle.loads(pickled)([3]) == 6
    with pytest.raises(ulna.Error, match=r"m\.onnx has changed since it was loaded"):
        pickle.dumps(model)
    file.unlink()
    with pytest.raises(ulna.Error, match=r"can't be pickled: .*m\.onnx: No such file"):
        pickle.dumps(model)


def test_a_relative_path_outlasts_a_change_of_folder(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    model = ulna.load(file.name)
    monkeypatch.chdir("/")
    assert again(model)([3]) == 6


def test_external_data_travels_too(tmp_path):
    save_with_external_data(2, tmp_path / "m.onnx")
    model = ulna.load(tmp_path / "m.onnx")
    pickled = pickle.dumps(model)
    (tmp_path / "data/w.bin").write_bytes(np.float32(5).tobytes())
    assert again(pickle.loads(pickled))([3]) == 6
    with pytest.raises(ulna.Error, match=r"w\.bin has changed"):
        pickle.dumps(model)


def test_later_changes_to_the_arguments_do_not_count():
    content, b, backends = bytearray(onnx_bytes(ADD)), np.float32([1, 2]), ["reference"]
    model = ulna.load(content, constants={"b": memoryview(b)}, backends=backends)
    content[:], b[:], backends[:] = bytes(len(content)), 0, ["cpu"]
    copied = copy.deepcopy(model)
    assert copied([[1, 1]])[0].tolist() == [[2, 3]]
    assert list(copied.granted_precision) == ["reference"]


def test_options_travel_and_state_starts_afresh():
    model = ulna.load(onnx_bytes(COUNTER), threads=3, precision="fast", state={"after": "before"})
    model([5])
    copied = again(again(model))
    assert (copied.threads, copied.granted_precision) == (3, model.granted_precision)
    assert [copied([1]), copied([1])] == [-1, -2]


@pytest.mark.parametrize(("layer", "constants", "_"), CASES, ids=[type(case[0]).__name__ for case in CASES])
def test_every_built_layer(layer, constants, _):
    builder = ulna.Builder()
    builder.output("y", builder.add(layer, builder.input("x", X.shape), *constants))
    model = ulna.load(builder)
    np.testing.assert_array_equal(again(model)(X), model(X), strict=True)


def test_a_built_model_stays_as_it_was_loaded():
    builder = ulna.Builder()
    x = builder.input("x", (None, 3), Quantized("uint8", 0.5, 10))
    weights = builder.constant(wave(2, 3), Quantized("int8", [0.01, 0.02], axis=0))
    x = builder.add(
        layers.FullyConnected(), x, weights, dtype=Quantized("int8", 0.25, -1), name="fc", backend="reference"
    )
    recurrent = wave(4, 4)
    gate = layers.Gate(builder.constant(wave(4, 2)), recurrent, wave(4))
    builder.output("y", builder.add_all(layers.Lstm(forget=gate, candidate=gate, output=gate), x, wave(2, 4))[3])
    model = ulna.load(builder, backends=["cpu", "reference"])
    recurrent[:] = 0
    builder.output("later", x)
    copied = again(model)
    stored = np.uint8([[1, 12, 20], [15, 9, 10]])
    np.testing.assert_array_equal(copied(stored), model(stored), strict=True)
    assert copied.placement == model.placement
