"""The command under the name of Arm NN's ExecuteNetwork."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

from tflite_files import quantized_identity
from tiny import ADD, COUNTER, identity, onnx_bytes, onnx_model, start

CALL = "-m add.onnx -d a.txt,b.txt"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    Path("add.onnx").write_bytes(onnx_bytes(ADD))
    Path("a.txt").write_text("0.1234567:2\n")
    Path("b.txt").write_text("10,\t1e6")


def execute(call, **options):
    return start("ExecuteNetwork", *call.split(), **options)


def printed(call, name="sum"):
    return re.findall(rf"^{name}: (.*)$", execute(call).stdout, re.MULTILINE)


def errors(call):
    return [float(error) for error in printed(call, "Byte level root mean square error")]


def test_prints_as_arm_nn_does():
    done = execute(f"{CALL} -c CpuAcc,CpuRef -c CpuAcc --number-of-threads 0")
    assert done.stderr == ""
    assert re.sub(r"\d+\.\d\d ms", "T ms", done.stdout).splitlines() == [
        "Info: Initialization time: T ms.",
        "===== Network Info =====",
        "Inputs in order:",
        "a, [?,2], Float32",
        "b, [2], Float32",
        "Outputs in order:",
        "product, [?,2], Float32",
        "sum, [?,2], Float32",
        "",
        "product: 1.234567 2000000.000000 ",
        "sum: 10.123457 1000002.000000 ",
        "Info: Inference time: T ms",
    ]


def test_writes_text_and_npy_even_when_quiet():
    assert printed(f"{CALL} -N -o sum,product -w sum.txt,product.npy") == []
    assert Path("sum.txt").read_text() == "sum: 10.1235 1e+06 "
    assert np.load("product.npy").tolist() == (np.float32([[0.1234567, 2]]) * np.float32([10, 1e6])).tolist()


@pytest.mark.parametrize("executor", ["delegate", "opaquedelegate", "tflite"])
def test_other_executors_keep_the_files_order_and_omit_names(executor):
    assert f"--tflite-executor {executor}: " in execute(f"{CALL} -T {executor} -w 1.txt,2.txt").stderr
    assert Path("1.txt").read_text() == "10.1235 1e+06 "


def test_names_order_the_files_and_shapes():
    Path("rows.txt").write_text("1 2 3 4")
    assert printed("-m add.onnx -i b,a -d b.txt,rows.txt")[0].split()[::2] == ["11.000000", "13.000000"]
    assert printed("-m add.onnx -i b,a -s 2:3,2") == ["0.000000 " * 6]


@pytest.mark.parametrize("pool", [0, 3])
def test_sets_of_files_take_turns(pool):
    Path("same.onnx").write_bytes(identity("i8", [1]))
    for number in (1, 2, 3):
        Path(str(number)).write_text(str(number))
    assert printed(f"-m same.onnx -d 1,2,3 -I 5 -w odd,even -P {pool}", "y") == ["1 ", "2 ", "3 ", "1 ", "2 "]
    assert (Path("odd").read_text(), Path("even").read_text()) == ("y: 2 ", "y: 1 ")
    assert "has 3 sets of files, and --iterations uses only 1" in execute("-m same.onnx -d 1,2,3").stderr


def test_quantized_tensors_are_raw_unless_asked():
    Path("half.tflite").write_bytes(quantized_identity())
    Path("x.txt").write_text("4 -2")
    found = [printed(f"-m half.tflite -d x.txt {flags}", r"(?!Info)\S+") for flags in ("", "-q", "-l", "-q -l")]
    assert found == [["4 -2 "], ["11 -1 "], ["0.500000 -2.500000 "], ["4.000000 -2.000000 "]]
    assert "[2], QAsymmS8 Quantization Offset: 3 Quantization scale: 0.5\n" in execute("-m half.tflite").stdout


def test_compares_with_files_and_backends():
    execute(f"{CALL} -w p.txt,s.npy")
    assert errors(f"{CALL} -C p.txt,s.npy") == errors(f"{CALL} -B CpuRef") == errors(f"{CALL} -A") == [0, 0]
    Path("bytes.onnx").write_bytes(identity("u1", [4]))
    Path("y.txt").write_text("y: 0 0 6 8 ")
    done = execute("-m bytes.onnx -C y.txt")
    assert "Byte level root mean square error: 5\nInfo: Largest difference in y: 8\n" in done.stdout


def test_prints_and_writes_each_layer_once():
    done = execute(f"{CALL} -p -F -e -N")
    layers = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"layerGuid"')]
    assert sorted(layer["layerName"] for layer in layers) == ["a", "b", "product", "sum"]
    total = next(layer for layer in layers if layer["layerName"] == "sum")
    assert list(total) == ["layerGuid", "layerName", "outputSlot", "shape", "min", "max", "data"]
    assert (total["shape"], total["max"], total["data"]) == ([1, 2], 1000002, [[10.1235, 1e6]])
    files = [json.loads(path.read_text()) for path in Path("ArmNNIntermediateLayerOutputs").glob("*.numpy")]
    assert sorted(files, key=str) == sorted(layers, key=str)


def test_names_stay_text():
    name = '../../\x1b[2J"\n' + "x" * 300
    model = onnx_model(COUNTER)
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.output[1].name = name
    onnx.save(model, "odd.onnx")
    Path("nan.txt").write_text("nan")
    call = "-m odd.onnx -d nan.txt,nan.txt"
    assert "\x1b" not in execute(f"{call} -p -F -e --output-network-details -w 1.txt,2.txt").stdout
    layers = [json.loads(path.read_text()) for path in Path("ArmNNIntermediateLayerOutputs").iterdir()]
    assert [layer["data"] for layer in layers if layer["layerName"] == name] == [["nan"]]
    assert len(errors(f"{call} -C 1.txt,2.txt")) == 2


def test_does_not_write_layers_through_a_link():
    Path("ArmNNIntermediateLayerOutputs").symlink_to(".")
    assert "is not a folder of your own" in execute(f"{CALL} -F", status=1).stderr


def profile(flags):
    text = execute(f"{CALL} -c CpuRef -I 3 -e {flags}").stdout
    return json.loads(text[text.index("{") :])["ArmNN"]


def test_profiles():
    run = profile("")["inference_measurements_#1"]["Execute_#2"]
    kernels = [event[f"Wall clock time_#{key[-1]}"] for key, event in run.items() if key.startswith("reference_")]
    assert [(each["type"], each["unit"], len(each["raw"])) for each in kernels] == [("Measurement", "us", 3)] * 2
    assert 0 < kernels[0]["raw"][0] < run["Wall clock time_#2"]["raw"][0]
    (layers,) = profile("--output-network-details-only").values()
    assert [layer["Input 1"] for layer in layers] == [{"Shape": "[2]", "DataType": "Float32"}] * 2
    assert len(profile("--output-network-details")) == 3


def test_writes_dot_beside_the_model():
    execute(f"{CALL} -v")
    assert Path("add.dot").read_text().startswith("digraph Optimized {")


def test_serializes_as_onnx_and_does_not_run():
    done = execute("-m add.onnx --serialize-to-armnn")
    assert "ONNX in place of .armnn" in done.stderr and "Inference time" not in done.stdout
    assert Path("ArmNNSerializeNetwork/add.dot").read_text().startswith("digraph")
    assert printed("-m ArmNNSerializeNetwork/add.onnx -d a.txt,b.txt") == ["10.123457 1000002.000000 "]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-a", "--enable-external-profiling is ignored: "),
        ("-f onnx-binary", "--model-format is ignored: "),
        ("--infer-output-shape=true", "--infer-output-shape is ignored: "),
        ("--tuning-level 2", "--tuning-level is ignored: "),
        ("--fp16-turbo-mode --enable-fast-math", "--enable-fast-math is ignored: "),
        ("--fp16-turbo-mode -c CpuRef", "--fp16-turbo-mode: reference computes with the precision f32"),
        ("-A", "--compare-with-tflite: there is no TFLite here"),
    ],
)
def test_a_flag_without_meaning_is_named(flags, message):
    assert message in execute(f"{CALL} {flags}").stderr


@pytest.mark.parametrize(
    ("call", "status", "cause"),
    [
        ("-c CpuAcc", 2, "--model-path is required"),
        (f"{CALL} --colour", 2, "--colour"),
        (f"{CALL} -c EthosNAcc", 1, "EthosNAcc"),
        (f"{CALL} -T other", 2, "not other"),
        (f"{CALL} -x 1", 2, "--signature"),
        (f"{CALL} -I 0", 2, "above 0"),
        (f"{CALL} -i a", 2, "1 names, and the model 2 inputs"),
        (f"{CALL} -i a,a", 2, "given twice"),
        (f"{CALL} -o total", 1, 'no output "total"'),
        (f"{CALL} -s 1,2", 2, "1 shapes, and the model 2 inputs"),
        (f"{CALL} -s 2,2:2", 1, "a.txt: 2 numbers do not fill float32[2, 2]"),
        (f"{CALL} -w one.txt", 2, "needs a multiple of 2"),
        (f"{CALL} -o sum -w /dev/full", 1, "/dev/full: can't be written: No space left"),
        (f"{CALL} -o sum -C missing.txt", 1, "missing.txt: can't be opened"),
        (f"{CALL} --output-network-details", 2, "needs -e"),
        (f"{CALL} -r 1e-9", 1, "--threshold-time"),
    ],
)
def test_a_failure_names_its_cause(call, status, cause):
    assert cause in execute(call, status=status).stderr


def test_the_page_has_every_flag(root):
    def flags(text):
        return set(re.findall(r"--[A-Za-z][\w-]+", text))

    assert flags(execute("--help").stdout) - flags((root / "docs/execute-network.md").read_text()) == {
        "--help",
        "--version",
    }
