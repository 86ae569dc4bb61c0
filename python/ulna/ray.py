"""Runs a model over a Ray dataset. Ray does the scheduling, and replaces workers that die.

>>> scores = ulna.ray.map_batches(dataset, ulna.load("mobilenet.tflite"), inputs="image")
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import ray.data

from ulna import _origins
from ulna._core import Error, Model, TensorInfo

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Batch = dict[str, NDArray[Any]]
    Columns = str | Mapping[str, str] | None

__all__ = ["Predictor", "map_batches"]


def map_batches(
    dataset: ray.data.Dataset,
    model: Model,
    *,
    inputs: Columns = None,
    outputs: Columns = None,
    batched: bool = False,
    **ray_options: Any,
) -> ray.data.Dataset:
    """The dataset, with the model's outputs as further columns.

    Each worker loads the model once, and reserves a CPU for each of its threads. A model that was loaded without
    `threads` gets `num_cpus` of them, or else one. `ray_options` go to `Dataset.map_batches`, and the other keywords
    to `Predictor`.
    """
    Predictor(model, inputs, outputs, batched)  # A wrong name fails here, and not on every worker.
    recipe = _origins.recipe(model)
    threads = recipe.settings["threads"] or max(int(ray_options.get("num_cpus", 1)), 1)
    arguments = [ray.put(recipe), threads, inputs, outputs, batched]
    return dataset.map_batches(_Worker, fn_constructor_args=arguments, **({"num_cpus": threads} | ray_options))


class Predictor:
    """A callable for `Dataset.map_batches` that adds a model's outputs to a batch.

    Args:
        inputs: Input name to column, or the column for the only input. By default the input's own name.
        outputs: Output name to column, or the column for the only output. By default every output, by its own name.
        batched: Whether a whole batch is one run. Otherwise each row is, from the model's first state, so that results
            don't depend on how Ray cuts the batches. A row may then leave out a first axis of size 1.
    """

    def __init__(self, model: Model, inputs: Columns = None, outputs: Columns = None, batched: bool = False) -> None:
        self._session = model.session()
        self._ranks = {info.name: len(info.shape) for info in model.inputs if info.shape is not None}
        self._inputs = _own_names(model.inputs) | _columns(inputs, model.inputs, "input")
        self._outputs = _columns(outputs, model.outputs, "output") or _own_names(model.outputs)
        self._batched = batched
        if not self._inputs:
            raise Error("the model has no input to take the rows")
        if len(set(self._outputs.values())) < len(self._outputs):
            raise Error("two outputs can't go to one column")

    def __call__(self, batch: Batch) -> Batch:
        for name, column in self._inputs.items():
            if column not in batch:
                raise Error(f'there is no column "{column}" for input "{name}"; the columns are {_listed(list(batch))}')
        for name, column in self._outputs.items():
            if column in batch:
                raise Error(f'there is already a column "{column}": name another for output "{name}" in `outputs`')
        arrays = {name: batch[column] for name, column in self._inputs.items()}
        results = self._run_batch(arrays) if self._batched else self._run_rows(arrays)
        return batch | {column: results[name] for name, column in self._outputs.items()}

    def _run(self, arrays: Batch) -> Batch:
        self._session.reset()
        return self._session.run(arrays)

    def _run_batch(self, arrays: Batch) -> Batch:
        results = self._run(arrays)
        rows = len(next(iter(arrays.values())))
        for name in self._outputs:
            if results[name].shape[:1] != (rows,):
                raise Error(f'output "{name}" has shape {results[name].shape}, so it is not a batch of {rows} rows')
        return results

    def _run_rows(self, arrays: Batch) -> Batch:
        rows = [self._run_row(dict(zip(arrays, row, strict=True))) for row in zip(*arrays.values(), strict=True)]
        return {name: _column([row[name] for row in rows]) for name in self._outputs}

    def _run_row(self, row: Batch) -> Batch:
        lifted = {name: np.expand_dims(x, 0) for name, x in row.items() if np.ndim(x) + 1 == self._ranks.get(name)}
        results = self._run(row | lifted)
        return {name: y[0] if lifted and y.shape[:1] == (1,) else y for name, y in results.items()}


class _Worker(Predictor):
    def __init__(self, recipe: ray.ObjectRef[_origins.Recipe], threads: int, *arguments: Any) -> None:
        super().__init__(ray.get(recipe).load(threads=threads), *arguments)


def _own_names(tensors: Sequence[TensorInfo]) -> dict[str, str]:
    return {info.name: info.name for info in tensors}


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)


def _columns(given: Columns, tensors: Sequence[TensorInfo], kind: str) -> dict[str, str]:
    names = [info.name for info in tensors]
    if isinstance(given, str):
        if len(names) != 1:
            raise Error(f"the {kind}s are {_listed(names)}, so `{kind}s` must map their names to columns")
        return {names[0]: given}
    for name in given or ():
        if name not in names:
            raise Error(f'there is no {kind} "{name}"; the {kind}s are {_listed(names)}')
    return dict(given or {})


def _column(rows: list[NDArray[Any]]) -> NDArray[Any]:
    """Ray takes rows of different shapes as an array of objects."""
    if len({row.shape for row in rows}) == 1:
        return np.stack(rows)
    return np.fromiter(rows, object, len(rows))
