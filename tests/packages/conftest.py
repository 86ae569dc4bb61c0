"""The packages that `make dist` and `make dist-arm` have left in dist/."""

import platform
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).resolve().parents[2]
ARM_SYSTEM = ROOT / "build/arm64/python"
DIGITS = ROOT / "examples/digits"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def newest(pattern):
    return max((ROOT / "dist").glob(pattern), key=lambda path: path.stat().st_mtime)


class Machine(NamedTuple):
    name: str
    emulator: tuple

    @property
    def wheel(self):
        return newest(f"ulna-*_{self.name}.whl")

    @property
    def deb(self):
        return newest(f"ulna_*_{'arm64' if self.name == 'aarch64' else 'amd64'}.deb")

    def run(self, *command, **options):
        return run(*self.emulator, *command, **options)

    def check_programs(self, folder):
        seven = self.run(folder / "ulna", "run", DIGITS / "digits.onnx", DIGITS / "seven.png", "--top", "1")
        assert seven.split()[-1] == "7"
        program = ["-0", "ExecuteNetwork", folder / "ulna"] if self.emulator else [folder / "ExecuteNetwork"]
        assert "Inference time" in self.run(*program, "-m", DIGITS / "digits.onnx", "-N")


MACHINES = {
    "native": Machine(platform.machine(), ()),
    "cross": Machine("aarch64", ("qemu-aarch64", "-L", ARM_SYSTEM, "-cpu", "cortex-a76")),
}


@pytest.fixture(scope="session", params=MACHINES)
def machine(request):
    return MACHINES[request.param]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
