"""The opencl backend as users meet it: its options, its cache, its fallbacks, and some whole models."""

import os
import subprocess
import sys

import numpy as np
import pytest

import ulna
from answers import Answers
from tflite_files import Graph, Op, write, x
from tiny import ADD, command, onnx_bytes, report

pytestmark = pytest.mark.skipif(
    "opencl" not in ulna.backend_names() or bool(ulna.describe_backend("opencl").why_unusable),
    reason="the opencl backend is not built, or has no device",
)

PRODUCT = "(float[n, 2] x) => (float[n, 2] y) <float[2, 2] w = {1, 2, 3, 4}> { y = MatMul(x, w) }"
X = np.float32([[1, 1], [0, 2]])
Y = [[4, 6], [6, 8]]


def load(model, backends=("opencl",), **options):
    return ulna.load(model, backends=list(backends), backend_options={"opencl": {"cache": "off", **options}})


def places(model):
    return {place.backend for place in model.placement} - {""}


@pytest.fixture
def product(tmp_path, monkeypatch):
    """The command's arguments for a model whose cache is a new folder."""
    monkeypatch.setenv("ULNA_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "product.onnx").write_bytes(onnx_bytes(PRODUCT))
    return [tmp_path / "product.onnx", "--backends", "GpuAcc", "-i", "x=1,1,0,2"]


@pytest.mark.parametrize("name", ["mobilenet_v1_025_224_f32.tflite", "mobilenet_v2_int8.tflite"])
def test_a_model_runs_as_one_region(shared, name):
    path = shared / "models" / name
    model, answers = load(path), Answers.read(path.with_suffix(".npz"))
    assert {place.kernel for place in model.placement} == {f"region of {len(model.placement)}"}
    assert answers.error([model(*answers.inputs)]) <= answers.tolerance


def test_floor_div_floors_the_exact_quotient():
    numbers = np.float32([0, 0.1, 0.3, 1, 2, 3, 7, 1e-30, np.inf, np.nan])
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.concatenate([numbers, -numbers])] * 2))
    model = write(Graph(Op("FLOOR_DIV", [x(a.size), x(b.size)])))
    np.testing.assert_array_equal(load(model)(a, b), ulna.load(model, backends=["reference"])(a, b))


def test_a_region_without_products_goes_on_if_it_can():
    assert places(load(onnx_bytes(ADD))) == {"opencl"}
    model = load(onnx_bytes(ADD), ["opencl", "cpu"])
    assert places(model) == {"cpu"} and "no convolution" in model.placement[0].declined["opencl"]


@pytest.mark.parametrize(
    ("options", "cause"), [({"memory": 10}, "too little memory"), ({"device": "abacus"}, "the devices are 0: ")]
)
def test_falls_back_or_says_why_not(options, cause):
    with pytest.raises(ulna.Error, match=cause):
        load(onnx_bytes(PRODUCT), **options)
    model = load(onnx_bytes(PRODUCT), ["opencl", "cpu"], **options)
    assert model(X).tolist() == Y and cause in model.placement[0].declined["opencl"]


def test_a_shape_that_does_not_fit_is_an_error_and_the_model_lives_on():
    model = load(onnx_bytes(PRODUCT), memory=1000, device=0)
    with pytest.raises(ulna.Error, match="too little memory"):
        model(np.ones((1000, 2), np.float32))
    assert model(X).tolist() == Y


@pytest.mark.parametrize("option", [{"tune": "maybe"}, {"memory": "1 GB"}, {"colour": "red"}])
def test_a_bad_option_is_an_error_even_with_a_fallback(option):
    with pytest.raises(ulna.Error, match=next(iter(option))):
        load(onnx_bytes(PRODUCT), ["opencl", "cpu"], **option)


def test_without_a_platform(product, tmp_path):
    nowhere = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    assert "no OpenCL platform" in command("run", *product, status=1, env=nowhere).stderr
    product[2] = "opencl,cpu"
    assert "no OpenCL platform" in command("run", *product, env=nowhere).stderr


def test_a_failed_build(product):
    if "Portable" not in ulna.describe_backend("opencl").capabilities["platform"]:
        pytest.skip("only PoCL can be made to fail")
    broken = os.environ | {"POCL_EXTRA_BUILD_FLAGS": "-DPoolArguments=1"}
    assert "failed to build a kernel" in command("run", *product, status=1, env=broken).stderr
    product[2] = "opencl,cpu"
    assert "failed to build a kernel" in command("run", *product, env=broken).stderr


def test_the_cache_is_used_repaired_and_dispensable(product, tmp_path):
    answer = command("run", *product).stdout
    entry = max((tmp_path / "cache").iterdir(), key=lambda file: file.stat().st_size)
    whole, inode = entry.read_bytes(), entry.stat().st_ino
    assert command("run", *product).stdout == answer and entry.stat().st_ino == inode
    for damaged in (whole[: len(whole) // 2], whole[:-100] + bytes(range(100))):
        entry.write_bytes(damaged)
        assert command("run", *product).stdout == answer and entry.read_bytes() != damaged
    # No one can make a folder below a file, not even root.
    assert command("run", *product, "--backend-option", f"opencl.cache={entry}/below").stdout == answer


def test_a_cache_is_filled_with_what_the_process_has_compiled_before(tmp_path):
    load(onnx_bytes(PRODUCT))
    load(onnx_bytes(PRODUCT), cache=str(tmp_path))
    assert any(b"kernel void run" in file.read_bytes() for file in tmp_path.iterdir())


def test_tuned_tiles_are_stored_and_the_profile_shows_them(product, tmp_path):
    product[0].write_bytes(onnx_bytes(PRODUCT.replace("[n, ", "[1, ")))
    product[-1] = "x=1,1"
    (step,) = report("bench", *product, "--tune", "--runs", 1, "--profile")["profile"]
    (tile,) = (text for file in (tmp_path / "cache").iterdir() if b"\ntile of matmul" in (text := file.read_bytes()))
    assert step["backend"] == "opencl" and step["ms"] > 0 and step["products"] == 4
    assert tile.decode().endswith(step["kernel"].removeprefix("matmul "))
    assert "no node runs on that" in command("bench", product[0], "--tune", status=1).stderr


def test_a_forked_child_gets_an_error_and_does_not_hang(product):
    script = f"""
import os, numpy, ulna
model = ulna.load({str(product[0])!r}, backends=["opencl"], backend_options={{"opencl": {{"cache": "off"}}}})
if os.fork() == 0:
    model(numpy.ones((1, 2), "float32"))
os.wait()
"""
    assert (
        "was forked"
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60).stderr
    )
