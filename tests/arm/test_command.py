"""The cross-built command under qemu."""

import json
import subprocess
from itertools import chain, count, takewhile
from pathlib import Path

import numpy as np
import pytest

from answers import Answers
from race import TOLERANCES

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
SHARED = ROOT.parent / "shared" / "models"
MODELS = sorted(path for path in SHARED.rglob("*") if path.suffix in (".onnx", ".tflite"))
CORES = {"cortex-a53": "neon", "cortex-a76": "dotprod", "max,sve=off": "bf16"}

needs_models = pytest.mark.skipif(not MODELS, reason="../shared is not there")


def start(core, program, *arguments):
    """On an emulated core; without one, the host's own program. Only Compute Library needs Debian 13's libraries."""
    system = BUILD / "arm64/runtime" if "acl,cpu" in arguments else "/usr/aarch64-linux-gnu"
    command = ["qemu-aarch64", "-L", system, "-cpu", core, BUILD / "aarch64" / program] if core else [BUILD / program]
    done = subprocess.run([*command, *arguments], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def ulna(core, *arguments):
    return json.loads(start(core, "ulna", *arguments, "--json"))


def check_answers(core, model, folder, *options, tolerance=0):
    answers = Answers.read(model.with_suffix(".npz"))
    np.savez(folder / "in.npz", *answers.inputs)
    ulna(core, "run", model, folder / "in.npz", "-o", folder / "out.npz", "--threads", "2", *options)
    with np.load(folder / "out.npz") as outputs:
        assert answers.error(list(outputs.values())) <= max(answers.tolerance, tolerance)


@pytest.mark.parametrize("core", CORES)
def test_each_core_gets_its_instruction_set(core):
    assert f'"isa": "{CORES[core]}"' in json.dumps(ulna(core, "backends"))


@needs_models
@pytest.mark.parametrize("model", MODELS, ids=lambda path: path.stem)
def test_stored_answers(model, tmp_path):
    """ExecuteNetwork carries the state from one stored run to the next. With a delegate, outputs keep their order."""
    runs = list(takewhile(lambda run: run.outputs, (Answers.read(model.with_suffix(".npz"), step) for step in count())))
    inputs = {tmp_path / f"in{step}_{i}.npy": x for step, run in enumerate(runs) for i, x in enumerate(run.inputs)}
    outputs = [[tmp_path / f"out{step}_{i}.npy" for i in range(len(run.outputs))] for step, run in enumerate(runs)]
    for path, array in inputs.items():
        np.save(path, array)
    files = ["-d", ",".join(map(str, inputs)), "-w", ",".join(map(str, chain(*outputs)))]
    start("cortex-a76", "ExecuteNetwork", "-m", model, "-I", str(len(runs)), "-T", "delegate", "-N", *files)
    for run, paths in zip(runs, outputs, strict=True):
        assert run.error([np.load(path) for path in paths]) <= run.tolerance


@needs_models
@pytest.mark.parametrize("core", CORES)
def test_int8_convolutions_equal_the_hosts_bit_for_bit(core, tmp_path):
    model = SHARED / "mobilenet_v2_int8.tflite"
    for where, name in [(None, "host.npz"), (core, "arm.npz")]:
        check_answers(where, model, tmp_path, "--dump", tmp_path / name)
    with np.load(tmp_path / "host.npz") as host, np.load(tmp_path / "arm.npz") as arm:
        convolutions = [name for name in host if "_Conv_" in name]
        assert len(convolutions) >= 52
        assert [name for name in convolutions if not np.array_equal(host[name], arm[name])] == []


@needs_models
@pytest.mark.parametrize("model", [path for path in MODELS if "mobilenet" in path.stem], ids=lambda path: path.stem)
def test_mobilenets_convolve_on_acl(model, tmp_path):
    nodes = ulna("cortex-a76", "inspect", model, "--optimized", "--backends", "acl,cpu")["nodes"]
    assert {node["backend"] for node in nodes if node["operator"] == "Conv"} == {"acl"}
    check_answers("cortex-a76", model, tmp_path, "--backends", "acl,cpu")


@needs_models
def test_bf16_runs_on_its_tile_and_stays_near(tmp_path):
    model, options = SHARED / "resnet8_cifar_f32.tflite", ["--precision", "bf16"]
    nodes = ulna("max,sve=off", "inspect", model, "--optimized", *options)["nodes"]
    assert "convolution bf16" in {node["kernel"] for node in nodes}
    check_answers("max,sve=off", model, tmp_path, *options, tolerance=TOLERANCES["bf16"])
