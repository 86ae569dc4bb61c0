"""The ways in which a race can use a model. Each gives a run that ends with the answer to the job's inputs."""

import dataclasses
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from answers import Array
from engines import ENGINES, Call, Job, Loaded

LENGTHS = range(4, 129, 4)  # Up to the stored sentence's.
DECODED_TOKENS = 32
STREAMS = 4
FRAME_SECONDS = 0.2


@dataclasses.dataclass(frozen=True)
class Workload:
    load: Callable[[str, Job], Loaded]
    calls: int = 1  # In one run. Times are for one call.
    clock: Callable[[], float] = time.perf_counter


def load(engine: str, job: Job) -> Loaded:
    return ENGINES[engine].load(job)


def open_streams(engine: str, job: Job, count: int) -> tuple[Loaded, list[Call]]:
    loaded = load(engine, job)
    assert loaded.open_stream is not None
    return loaded, [loaded.open_stream() for _ in range(count)]


def vary_length(engine: str, job: Job) -> Loaded:
    loaded, (call,) = open_streams(engine, dataclasses.replace(job, changes_shapes=True), 1)
    lengths = np.random.default_rng(0).permutation(LENGTHS[:-1])
    shorter = [[array[:, :length].copy() for array in job.inputs] for length in lengths]

    def run() -> Sequence[Array]:
        for sentence in shorter:
            call(sentence)
        return call(job.inputs)

    return Loaded(run, loaded.names)


def decode_steps(call: Call, inputs: list[Array]) -> Iterator[Array]:
    """Each token's logits. `inputs` has the whole text and an empty cache, so every engine sees the same tokens."""
    ids, mask, positions, *cache = inputs
    for done in range(ids.shape[1]):
        logits, *cache = call([ids[:, done : done + 1], mask[:, : done + 1], positions[:, done : done + 1], *cache])
        yield logits


def decode(engine: str, job: Job) -> Loaded:
    loaded, (call,) = open_streams(engine, dataclasses.replace(job, changes_shapes=True), 1)
    return Loaded(lambda: deque(decode_steps(call, job.inputs), maxlen=1), loaded.names)


def pace_streams(engine: str, job: Job) -> Loaded:
    """A run is one frame of each stream, evenly spread, with the idle time between them."""
    loaded, calls = open_streams(engine, job, STREAMS)
    threads = [ThreadPoolExecutor(1) for _ in calls]

    def run() -> Sequence[Array]:
        frames = []
        for thread, call in zip(threads, calls, strict=True):
            frames.append(thread.submit(call, job.inputs))
            time.sleep(FRAME_SECONDS / STREAMS)
        return [frame.result() for frame in frames][-1]

    return Loaded(run, loaded.names)


def start_command(engine: str, job: Job) -> Loaded:
    """A run is a whole process. The peers have no command that runs a model on files, so once.py stands in."""
    folder = Path(tempfile.mkdtemp())
    inputs, output = folder / "inputs.npz", folder / "output.npy"
    np.savez(inputs, *job.inputs)
    program = ["ulna", "run"] if engine == "ulna" else [sys.executable, Path(__file__).with_name("once.py"), engine]
    command = [*map(str, program), str(job.path), str(inputs), "-o", str(output), "--threads", str(job.threads)]

    def run() -> list[Array]:
        subprocess.run(command, check=True)
        return [np.load(output)]

    return Loaded(run, None)


REPEAT = Workload(load)
VARY_LENGTH = Workload(vary_length, len(LENGTHS))
DECODE = Workload(decode, DECODED_TOKENS)
PACE_STREAMS = Workload(pace_streams, STREAMS, time.process_time)
START_COMMAND = Workload(start_command)
