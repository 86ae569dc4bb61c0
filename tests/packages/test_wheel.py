import os
import re
import subprocess
import sys
import wave
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from binaries import BASE_LIBRARY, check_versions, outside_needs

from conftest import ARM_SYSTEM, MACHINES, ROOT, run

PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check"]


def install(folder, requirement, **options):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    run(*PIP, "--python", folder / "bin/python", "install", "--no-compile", requirement, "pillow", **options)


def install_under_emulation(folder, wheel):
    run(ARM_SYSTEM / "run", "-m", "venv", "--without-pip", folder)
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in (28, 34)]
    target = ["--python-version=3.11", "--only-binary=:all:", "--target", folder / "lib/python3.11/site-packages"]
    run(*PIP, "install", "--no-compile", *platforms, *target, wheel, "pillow")


@pytest.fixture(scope="module")
def environment(machine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    (install_under_emulation if machine.emulator else install)(folder, machine.wheel)
    return folder


def package_in(environment):
    return next(environment.glob("lib/*/site-packages/ulna"))


def check_use(machine, environment):
    python = environment / "bin/python"
    assert machine.run(python, ROOT / "examples/classify.py") == "this is a 7\n"
    machine.run(python, "-c", "import ctypes, ulna; ctypes.CDLL(ulna.delegate_path()).tflite_plugin_create_delegate")
    # qemu can't follow a script into another program.
    machine.check_programs(package_in(environment) if machine.emulator else environment / "bin")


def test_the_wheel_classifies_a_picture(machine, environment):
    check_use(machine, environment)


def test_the_wheel_reads_a_sound_with_its_own_libraries(machine, environment):
    graph = '<ir_version: 9, opset_import: ["" : 19]> main (float[1, 64] x) => (float[1, 64] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(graph), "m.onnx")
    with wave.open("s.wav", "wb") as sound:
        sound.setparams((1, 2, 16000, 0, "NONE", ""))
        sound.writeframes(np.full(64, 16384, np.int16).tobytes())
    command = [*machine.emulator, package_in(environment) / "ulna", "run", "m.onnx", "s.wav", "-o", "y.npy"]
    log = subprocess.run(command, env=os.environ | {"LD_DEBUG": "libs"}, capture_output=True, text=True, check=True)
    assert np.load("y.npy").tolist() == [[-0.5] * 64]
    # What comes before is qemu's own.
    loaded = map(Path, re.findall(r"calling init: (.+)", log.stderr[log.stderr.index("libulna.so") :]))
    assert not [path for path in loaded if not path.is_relative_to(environment) and not BASE_LIBRARY.match(path.name)]


def test_the_wheel_needs_only_what_is_stated(machine, tmp_path):
    assert "-manylinux_2_34_" in machine.wheel.name
    zipfile.ZipFile(machine.wheel).extractall(tmp_path)
    assert (tmp_path / "ulna/ulna-backends/ulna_opencl_backend.so").is_file()
    assert outside_needs(tmp_path) == set()
    check_versions(tmp_path)


def test_pip_installs_from_git(tmp_path):
    # The same compiler's name and relative paths as in `make build`, so that ccache has the objects.
    settings = {"CXX": "c++", "SKBUILD_BUILD_DIR": "build", "TMPDIR": str(tmp_path), "CCACHE_BASEDIR": str(tmp_path)}
    install(
        tmp_path / "environment",
        f"git+{ROOT.as_uri()}@{run('git', '-C', ROOT, 'rev-parse', 'HEAD').strip()}",
        env=os.environ | settings,
    )
    check_use(MACHINES["native"], tmp_path / "environment")
