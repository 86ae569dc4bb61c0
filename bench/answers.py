"""The inputs and right answers that stand beside a model, and how far an engine is from them.

NAME.npz has the arrays step0_in0, step0_in1, ... and step0_out0, ..., a `tolerance`, and a `metric`: "max" is the
largest error over the largest output, and "l2" the length of the error over the outputs' spread about their median.
With `top`, only so many leading detections count.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass
class Answers:
    inputs: list[Array]
    outputs: list[Array] = field(default_factory=list)
    metric: str = "l2"
    tolerance: float = 0.1
    top: int = 0

    @staticmethod
    def read(path: Path, step: int = 0) -> "Answers":
        with np.load(path) as file:
            inputs, outputs = (
                [file[f"{prefix}{i}"] for i in range(sum(key.startswith(prefix) for key in file))]
                for prefix in (f"step{step}_in", f"step{step}_out")
            )
            return Answers(inputs, outputs, str(file["metric"]), float(file["tolerance"]), int(file.get("top", 0)))

    def write(self, path: Path) -> None:
        arrays: dict[str, Any] = {f"step0_in{i}": array for i, array in enumerate(self.inputs)}
        arrays |= {f"step0_out{i}": array for i, array in enumerate(self.outputs)}
        np.savez(path, metric=self.metric, tolerance=self.tolerance, **arrays)

    def error(self, outputs: Sequence[Array]) -> float:
        """That of the worst output. Infinite if a shape differs, or if NaN or infinity stands in another place."""
        if [array.shape for array in outputs] != [array.shape for array in self.outputs]:
            return np.inf
        return max(map(self._error_of, outputs, self.outputs), default=0.0)

    def _error_of(self, found: Array, right: Array) -> float:
        if self.top and right.ndim > 1:
            found, right = found[:, : self.top], right[:, : self.top]
        found, right = found.astype(float), right.astype(float)
        differs = (found != right) & ~(np.isnan(found) & np.isnan(right))
        misses = found[differs] - right[differs]
        if misses.size == 0 or not np.isfinite(misses).all():
            return np.inf if misses.size else 0.0
        right = right[np.isfinite(right)]
        if self.metric == "max":
            return float(np.abs(misses).max() / (np.abs(right).max() or 1))
        return float(np.linalg.norm(misses) / (np.linalg.norm(right - np.median(right)) or np.linalg.norm(right) or 1))


def invent_inputs(model: Path) -> list[Array]:
    """Seeded noise for signals, and ones for indices and masks."""
    import ulna

    random = np.random.default_rng(0)
    arrays: list[Array] = []
    for tensor in ulna.load(model, threads=1).inputs:
        if tensor.shape is None or None in tensor.shape[1:]:
            raise ValueError(f"the shape of {tensor.name} is open: put inputs in {model.with_suffix('.npz')}")
        shape = [1 if dim is None else dim for dim in tensor.shape]
        if tensor.dtype.kind == "f":
            arrays.append(random.random(shape).astype(tensor.dtype))
        elif tensor.quantization or tensor.dtype == np.uint8:
            limits = np.iinfo(tensor.dtype)
            arrays.append(random.integers(limits.min, limits.max, shape).astype(tensor.dtype))
        else:
            arrays.append(np.ones(shape, tensor.dtype))
    return arrays
