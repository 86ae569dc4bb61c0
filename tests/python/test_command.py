"""What each subcommand prints, and how it fails."""

import json
import os
import resource
import subprocess
import wave
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import ulna
from tflite_files import quantized_identity
from tiny import ADD, COUNTER, command, identity, onnx_bytes, onnx_model, program, report, start

ADD_INPUTS = ["-i", "a=1,2,3,4", "-i", "b=10"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "add.onnx").write_bytes(onnx_bytes(ADD))
    return tmp_path


def test_classifies_the_bundled_picture(root):
    digits = root / "examples/digits"
    done = command("run", digits / "digits.onnx", digits / "seven.png", "--labels", digits / "labels.txt")
    lines = done.stdout.splitlines()
    assert len(lines) == 5 and lines[0].split()[1:] == ["7", "seven"]
    assert "64x64 picture as 8x8 grey, --mean 0 --std 255" in done.stderr


@pytest.mark.parametrize(
    ("model", "sample", "best"),
    [
        ("mobilenet_v2_int8.tflite", "cat.bmp", 286),
        ("mobilenet_v2_uint8.tflite", "burger.jpg", 934),
        ("mobilenet_v2_qdq.onnx", "cat.bmp", 285),  # It has no background class.
        ("mobilenet_v1_025_224_f32.tflite", "burger.jpg", 934),
        ("yamnet_int8.tflite", "speech.wav", 0),
        ("mnist_cntk.onnx", "mnist_nine.bmp", 9),
    ],
)
def test_known_classes(shared, model, sample, best):
    found = report("run", shared / "models" / model, shared / "samples" / sample)
    assert found["outputs"][0]["top"][0]["class"] == best


def test_known_detections(shared):
    model, samples = shared / "models/ssd_mobilenet_v1_uint8.tflite", shared / "samples"
    found = report("run", model, samples / "cats_and_dogs.jpg", "--labels", samples / "coco_labels.txt", "--top", 4)
    assert [(each["class"], each["label"]) for each in found["detections"]] == [(16, "cat")] * 3 + [(17, "dog")]


def test_prints_values():
    done = command("run", "add.onnx", *ADD_INPUTS)
    assert done.stdout == "sum: float32[2, 2]\n  11 12 13 14\nproduct: float32[2, 2]\n  10 20 30 40\n"
    assert done.stderr == ""


def test_json_spells_out_nan_and_infinity():
    total = report("run", "add.onnx", "-i", "a=nan,inf,-inf,1", "-i", "b=1")["outputs"][0]
    values = ["nan", "inf", "-inf", 2]
    assert total == {"name": "sum", "dtype": "float32", "shape": [2, 2], "quantization": None, "values": values}


def test_saves_outputs_and_dumps_nodes():
    command("run", "add.onnx", *ADD_INPUTS, "-o", "out.npz", "--dump", "nodes.npz")
    wanted = {"sum": [[11, 12], [13, 14]], "product": [[10, 20], [30, 40]]}
    assert {name: array.tolist() for name, array in np.load("out.npz").items()} == wanted
    dumped = {name.split("_")[-1]: array.tolist() for name, array in np.load("nodes.npz").items()}
    assert dumped == wanted | {"a": [[1, 2], [3, 4]], "b": [10, 10]}


@pytest.mark.parametrize("name", ["out.npy", "out.npz"])
@pytest.mark.parametrize("size", [100, 100_000])
def test_a_failed_write_keeps_the_old_file(folder, name, size):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))

    (folder / "big.onnx").write_bytes(identity("f4", [size]))
    (folder / name).write_text("old")
    done = command("run", "big.onnx", "-i", "x=1", "-o", name, status=1, preexec_fn=limit_file_size)
    assert f"{name}: can't be written: File too large" in done.stderr
    assert (folder / name).read_text() == "old"
    assert {path.name for path in folder.iterdir()} == {"add.onnx", "big.onnx", name}


@pytest.mark.parametrize("call", ["run add.onnx -i a=1 -i b=1", "inspect add.onnx --json", "backends", "--help"])
def test_a_full_stdout_is_an_error(call):
    with Path("/dev/full").open("w") as full:
        assert "can't be written: No space left" in command(*call.split(), status=1, stdout=full).stderr


def test_writes_to_a_pipe_and_keeps_a_files_permissions(folder):
    assert command("inspect", "add.onnx", "--dot", "/dev/stdout").stdout.startswith("digraph")
    (folder / "private.npz").touch(0o600)
    command("run", "add.onnx", *ADD_INPUTS, "-o", "private.npz")
    assert (folder / "private.npz").stat().st_mode & 0o777 == 0o600


def test_quantizes_real_numbers_on_request(folder):
    (folder / "half.tflite").write_bytes(quantized_identity())
    np.save("real.npy", np.float32([1, -100]))
    name = report("inspect", "half.tflite")["inputs"][0]["name"]
    for given in (["real.npy"], ["-i", f"{name}=1,-100"]):
        assert report("run", "half.tflite", *given, "--quantize")["outputs"][0]["values"] == [5, -128]
    assert report("run", "half.tflite", "-i", f"{name}=1,-100")["outputs"][0]["values"] == [1, -100]


def test_resamples_to_the_rate_in_the_model(shared):
    with wave.open(str(shared / "samples/speech.wav")) as source, wave.open("fast.wav", "wb") as sound:
        sound.setparams((1, 2, 48000, 0, "NONE", ""))
        sound.writeframes(np.frombuffer(source.readframes(-1), np.int16).repeat(3).tobytes())
    found = report("run", shared / "models/yamnet_int8.tflite", "fast.wav")
    assert "at 48000 Hz as one channel, resampled to 16000 Hz" in found["notes"][0]
    assert found["outputs"][0]["top"][0]["label"] == "Speech"


def test_state_needs_no_input(folder):
    (folder / "count.onnx").write_bytes(onnx_bytes(COUNTER))
    assert report("run", "count.onnx", "-i", "step=3", "--state", "after=before")["outputs"][0]["values"] == [-3]


@pytest.mark.parametrize(
    ("call", "status", "cause"),
    [
        ("", 2, "subcommand"),
        ("walk", 2, "walk"),
        ("run", 2, "model is required"),
        ("run add.onnx --colour", 2, "--colour"),
        ("run add.onnx --threads 0", 2, "above 0"),
        ("run add.onnx --precision exact", 2, "exact"),
        ("run add.onnx --backends cpu,", 2, "--backends"),
        ("run add.onnx -i a", 2, "NAME=VALUE"),
        ("run add.onnx -i a=1,2", 2, 'input "b", float32[2], is not given'),
        ("run add.onnx -i a=1 -i a=2", 2, "given twice"),
        ("run add.onnx -i a=1 -i b=1 more.npy", 2, "no input is left for more.npy"),
        ("run add.onnx -o out.txt", 2, ".npz or .npy"),
        ("run add.onnx -o out.npz --dump ./out.npz", 2, "-o and --dump both name"),
        ("bench add.onnx --seconds nan", 2, "above 0"),
        ("inspect missing.onnx", 1, "missing.onnx: can't be opened"),
        ("inspect .", 1, "not a regular file"),
        ("inspect add.onnx --backends abacus", 1, "abacus"),
        ("run add.onnx missing.npy", 1, "missing.npy: can't be opened"),
        ("run add.onnx missing.npz", 1, "missing.npz: can't be opened"),
        ("run add.onnx add.onnx", 1, "is not JPEG, PNG"),
        ("run add.onnx -i c=1", 1, 'no input "c"'),
        ("run add.onnx -i b=1,2,3", 1, "3 numbers do not fill float32[2]"),
        ("run add.onnx -i a=1,2,3", 1, "3 numbers do not fill float32[?, 2]"),
        ("run add.onnx -i a=1 -i b=1 -o out.npy", 1, "can't hold 2 outputs"),
        ("run add.onnx -i a=1 -i b=1 -o nowhere/out.npz", 1, "nowhere/out.npz: can't be written"),
        ("bench add.onnx --shape a=2,3", 1, "the model takes [?, 2]"),
    ],
)
def test_a_failure_names_its_cause(call, status, cause):
    assert cause in command(*call.split(), status=status).stderr


@pytest.mark.parametrize(
    "call",
    [
        "ulna run add.onnx a.npy -i b=1 -o link.npy",
        "ulna run add.onnx -i a=a.npy -i b=1 -o ./a.npy",
        "ulna run add.onnx a.npy.npz -i b=1 --dump a.npy.npz",
        "ulna run add.onnx a.npy a.npy.npz -i b=1 -o .",
        "ulna inspect add.onnx --dot add.onnx",
        "ulna bench add.onnx --trace add.onnx",
        "ulna bench add.onnx a.npy --trace a.npy",
        "ExecuteNetwork -m add.onnx -o sum -w add.onnx",
        "ExecuteNetwork -m add.onnx -o sum -d a.npy,b.txt -w b.txt",
    ],
)
def test_no_result_replaces_an_input(folder, call):
    np.save("a.npy", np.ones((1, 2), "f"))
    np.savez("a.npy.npz", a=np.ones((1, 2), "f"))
    Path("b.txt").write_text("1 2")
    Path("link.npy").symlink_to("a.npy")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    assert "would write over the input" in start(*call.split(), status=2).stderr
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_write_protected_file_stays():
    Path("kept.dot").write_text("kept")
    Path("kept.dot").chmod(0o444)
    # Root may write anything, unless it gives that up.
    as_user = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    call = [*as_user, program(), "inspect", "add.onnx", "--dot", "kept.dot"]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.returncode == 1 and "kept.dot: can't be written: Permission denied" in done.stderr
    assert Path("kept.dot").read_text() == "kept"


def test_a_list_of_backends_may_have_blanks():
    command("run", "add.onnx", *ADD_INPUTS, "--backends", "reference, cpu")
    assert ulna.load("add.onnx", backends="reference, cpu").placement[0].backend == "reference"


def test_convert_says_that_it_keeps_the_precision():
    assert "--precision is ignored" in command("convert", "add.onnx", "new.onnx", "--precision", "f16").stderr
    assert command("convert", "add.onnx", "new.onnx").stderr == ""


@pytest.mark.parametrize("subcommand", ["run", "inspect", "bench", "compare", "backends"])
def test_every_subcommand_has_the_common_options(subcommand):
    assert {"--backends", "--threads", "--precision", "--json"} <= set(command(subcommand, "--help").stdout.split())


def test_inspects():
    found = report("inspect", "add.onnx", "--backends", "reference")
    assert [(tensor["name"], tensor["shape"]) for tensor in found["inputs"]] == [("a", [None, 2]), ("b", [2])]
    assert found["operators"] == [{"operator": "Binary", "backend": "reference", "count": 2}]
    assert found["precision"] == {"reference": "f32"}
    assert "  a  float32[?, 2]\n" in command("inspect", "add.onnx").stdout


def test_benches():
    found = report("bench", "add.onnx", "--shape", "a=5,2", "-i", "b=1", "--runs", 7, "--threads", 2)
    assert (found["runs"], found["threads"]) == (7, 2)
    assert found["notes"] == ['input "a": invented float32[5, 2], random from 0 to 1']
    assert 0 < found["median_ms"] <= found["p99_ms"]
    assert min(found["load_ms"], found["first_run_ms"], found["peak_memory_bytes"]) > 0


def test_profiles_and_traces(folder):
    call = ["bench", "add.onnx", "--runs", 3, "--backends", "reference", "--profile"]
    steps = report(*call, "--trace", "trace.json")["profile"]
    assert [(step["backend"], step["nodes"][0]["operator"]) for step in steps] == [("reference", "Binary")] * 2
    first, second = json.loads((folder / "trace.json").read_text())["traceEvents"]
    assert first["ph"] == "X" and first["ts"] < second["ts"]
    assert command(*call).stdout.count("[?, 2]") == 2


def test_a_profile_counts_work_and_names_the_limit(folder):
    model = onnx_model(
        """(float[5000, 512] table, int64[256] ids, float[512, 512] weights) => (float[256, 512] y) {
            rows = Gather(table, ids)
            y = MatMul(rows, weights)
        }"""
    )
    (folder / "lookup.onnx").write_bytes(model.SerializeToString())
    lookup, product = report("bench", "lookup.onnx", "--runs", 1, "--profile")["profile"]
    assert (lookup["limit"]["name"], lookup["bytes"]) == ("memory", 2 * 256 * 512 * 4)
    assert product["products"] == 256 * 512 * 512
    for step in (lookup, product):
        work = step["bytes"] if step["limit"]["name"] == "memory" else 2 * step["products"]
        assert step["limit"]["share"] == pytest.approx(work / (step["ms"] / 1e3) / step["limit"]["rate"])


def test_names_stay_text(folder):
    name = '../\x1b[2J"\n\u009b\u202eé!'
    model = onnx_model(ADD)
    model.graph.node[0].name = model.graph.node[0].output[0] = model.graph.output[0].name = name
    onnx.helper.set_model_props(model, {name: name})
    (folder / "odd.onnx").write_bytes(model.SerializeToString().replace("é!".encode(), "é".encode() + b"\xff"))
    for call in (["inspect"], ["run", *ADD_INPUTS], ["bench", "--runs", 1, "--profile", "--backends", "reference"]):
        assert '../\\x1b[2J"\\x0a\\xc2\\x9b\\xe2\\x80\\xaeé\\xff' in command(call[0], "odd.onnx", *call[1:]).stdout
    assert report("run", "odd.onnx", *ADD_INPUTS, "-o", "out.npz")["outputs"][0]["name"] == name.replace("!", "\ufffd")
    assert zipfile.ZipFile("out.npz").namelist()[0] == '..%2F%1B[2J"%0A\u009b\u202eé%FF.npy'


def test_names_stay_text_in_the_librarys_errors():
    model = onnx_model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = "\x1b[2J"
    with pytest.raises(ulna.Error, match=r'input "\\x1b\[2J" is missing'):
        ulna.load(model.SerializeToString()).run({})
    assert repr(ulna.load(model.SerializeToString()).inputs[0]) == r"<\x1b[2J: float32[2]>"
    model.graph.node[0].name = model.graph.node[0].op_type = "\x1b[2J\0!"
    with pytest.raises(ulna.Error, match=r'"\\x1b\[2J\\x00!"') as caught:
        ulna.load(model.SerializeToString())
    assert [line.isprintable() for line in str(caught.value).split("\n")] == [True, True]
