"""One engine on one model, in a process of its own that is stopped whenever it is not being timed."""

import ctypes
import importlib
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np

from answers import Array
from engines import ENGINES, Job, Names, keep_peers_offline
from workloads import Workload

PATIENCE_SECONDS = 300
MOST_RUNS = 20_000  # In a round. More times would show in the peak memory.
PR_SET_PDEATHSIG = 1


class EngineFailure(Exception):
    pass


@dataclass(frozen=True)
class Start:
    seconds: float  # From the file to the first answer. Importing the engine is not counted.
    outputs: list[Array]
    names: Names | None


@dataclass(frozen=True)
class Round:
    seconds: float  # The median run.
    peak_bytes: int  # Of the whole process.


def peak_bytes() -> int:
    words = Path("/proc/self/status").read_text().split()
    return int(words[words.index("VmHWM:") + 1]) * 1024


def time_round(run: Callable[[], object], workload: Workload, seconds: float) -> Round:
    run()  # The caches are cold and the threads asleep after a stop.
    clock = workload.clock
    deadline = time.perf_counter() + seconds
    times: list[float] = []
    while len(times) < 3 or (time.perf_counter() < deadline and len(times) < MOST_RUNS):
        start = clock()
        run()
        times.append(clock() - start)
    return Round(statistics.median(times) / workload.calls, peak_bytes())


def serve(engine: str, job: Job, workload: Workload, connection: Connection) -> None:
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)  # A stopped process would outlive the race.
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The peers print as they load.
    os.dup2(1, 2)
    try:
        keep_peers_offline()
        os.environ |= ENGINES[engine].environment
        importlib.import_module(ENGINES[engine].module)
        start = time.perf_counter()
        loaded = workload.load(engine, job)
        outputs = loaded.run()
        seconds = time.perf_counter() - start
        connection.send(Start(seconds, [np.array(output) for output in outputs], loaded.names))
        while True:
            connection.send(time_round(loaded.run, workload, connection.recv()))
    except Exception as error:
        connection.send(EngineFailure(" ".join(f"{type(error).__name__}: {error}".split())[:300]))


class Runner:
    def __init__(self, engine: str, job: Job, workload: Workload) -> None:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # NumPy's own pool spins as each process starts.
        context = multiprocessing.get_context("spawn")
        self._connection, other_end = context.Pipe()
        self._process = context.Process(target=serve, args=(engine, job, workload, other_end), daemon=True)
        self._process.start()
        other_end.close()
        self.start: Start = self._receive()

    def time_round(self, seconds: float) -> Round:
        self._signal(signal.SIGCONT)
        self._connection.send(seconds)
        result: Round = self._receive()
        return result

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _signal(self, number: int) -> None:
        assert self._process.pid is not None
        os.kill(self._process.pid, number)

    def _receive(self) -> Any:
        try:
            reply = self._connection.recv() if self._connection.poll(PATIENCE_SECONDS) else EngineFailure("it hung")
        except EOFError:
            reply = EngineFailure("it crashed")
        if isinstance(reply, EngineFailure):
            self.close()
            raise reply
        self._signal(signal.SIGSTOP)  # Idle thread pools spin.
        return reply
