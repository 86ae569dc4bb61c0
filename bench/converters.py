"""The converters of the engines that read only their own format. What they write is kept for the next race."""

import hashlib
import importlib.metadata
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from answers import Array

CACHE = Path(__file__).resolve().parents[1] / "build" / "converted"
PATIENCE_SECONDS = 300
PNNX_DTYPES = {"float32": "f32", "float16": "f16", "int64": "i64", "int32": "i32", "int8": "i8", "uint8": "u8"}


class ConversionFailure(Exception):
    pass


@dataclass(frozen=True)
class Converter:
    package: str
    command: Callable[[str, list[Array]], list[str]]  # For a file in the current folder, and its inputs.
    result: str

    def convert(self, model: Path, inputs: list[Array]) -> Path:
        source = f"model{model.suffix}"
        command = self.command(source, inputs)
        recipe = repr((importlib.metadata.version(self.package), command)).encode()
        folder = CACHE / f"{model.stem}-{self.package}-{hashlib.sha256(recipe + model.read_bytes()).hexdigest()[:16]}"
        if not folder.exists():
            draft = folder.with_name(f"{folder.name}.draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            (draft / source).symlink_to(model.resolve())
            try:
                subprocess.run(command, cwd=draft, capture_output=True, check=True, timeout=PATIENCE_SECONDS)
                if not (draft / self.result).exists():
                    raise ConversionFailure("its converter wrote no model")
                for leftover in draft.glob("model.pnnx*"):  # Three more copies of the weights.
                    leftover.unlink()
                draft.rename(folder)
            except subprocess.SubprocessError as error:
                raise ConversionFailure("its converter failed") from error
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        return folder / self.result


def pnnx_command(source: str, inputs: list[Array]) -> list[str]:
    """The package's program itself, since its Python wrapper needs PyTorch."""
    program = importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx")
    shapes = (f"[{','.join(map(str, array.shape))}]{PNNX_DTYPES.get(array.dtype.name, '')}" for array in inputs)
    return [str(program), source, f"inputshape={','.join(shapes)}", "fp16=0"]


def mnn_command(source: str, _inputs: list[Array]) -> list[str]:
    """The native module itself. The wrappers in MNN.tools would install a logging package, and report each use."""
    program = "import sys, _tools; _tools.mnnconvert(sys.argv)"
    form = Path(source).suffix[1:].upper()
    return [sys.executable, "-c", program, "-f", form, "--modelFile", source, "--MNNModel", "model.mnn"]


TO_NCNN = Converter("pnnx", pnnx_command, "model.ncnn.param")
TO_MNN = Converter("MNN", mnn_command, "model.mnn")
