"""The benchmark's own arithmetic, and one very short race."""

import argparse
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from answers import Answers
from engines import ENGINES
from race import choose_engines, contests
from table import Result, Row, footer
from tiny import identity


@pytest.mark.parametrize(
    ("metric", "found", "right", "error"),
    [
        ("max", [1, 2, 5], [1, 2, 4], 0.25),
        ("l2", [7, 10, 15], [7, 10, 14], 0.2),
        ("max", [np.nan, np.inf, 3], [np.nan, np.inf, 2], 0.5),
        ("max", [np.nan, 1], [0, 1], np.inf),
        ("max", [0, 1], [np.nan, 1], np.inf),
        ("max", [1, 1], [1], np.inf),
    ],
)
def test_error(metric, found, right, error):
    assert Answers([], [np.array(right)], metric).error([np.array(found)]) == pytest.approx(error)


def test_the_mean_is_over_the_fastest_peer_of_each_model():
    def row(**seconds):
        return Row(
            "m", {engine: Result([time], [1], 1, failure="" if time else "no") for engine, time in seconds.items()}
        )

    rows = [row(ulna=1, a=2, b=9), row(ulna=1, a=0, b=8), row(ulna=1, a=0, b=0)]
    assert footer(rows, []).startswith("| **geometric mean of 2** | **4.00x** |")


def test_an_extra_engine_counts_only_in_its_own_contest():
    seconds = {"ulna": 4, "peer": 8, "ulna fast": 1, "extra": 3}
    row = Row("m", {name: Result([time], [1], 1, is_extra=time < 4) for name, time in seconds.items()})
    contests = [row, row.between("ulna fast", ["peer"]), row.between("ulna fast", ["extra"])]
    assert [contest.ratios()[0] for contest in contests] == [2, 8, 3]


@pytest.mark.parametrize(("answer", "status"), [(1, 0), (2, 1)])
def test_a_race_checks_the_answer(root, tmp_path, answer, status):
    (tmp_path / "m.onnx").write_bytes(identity("f4", [1]))
    Answers([np.float32([1])], [np.float32([answer])]).write(tmp_path / "m.npz")
    options = ["--no-peers", "--threads=1", "--seconds=0.01", "--starts=1"]
    done = subprocess.run([sys.executable, root / "bench/race.py", tmp_path, *options], capture_output=True, text=True)
    assert (done.returncode, "≠" in done.stdout) == (status, bool(status))
    assert "| m.onnx | " in done.stdout


def test_a_peer_that_is_not_installed_is_left_out(monkeypatch, capsys):
    monkeypatch.setitem(ENGINES, "LiteRT", dataclasses.replace(ENGINES["LiteRT"], package="not-installed"))
    assert set(choose_engines(argparse.Namespace(also=[], no_peers=False))) - {"OpenVINO"} == {"ulna", "ONNX Runtime"}
    assert "LiteRT is left out" in capsys.readouterr().err


@pytest.mark.parametrize(("machine", "kept"), [("x86_64", ["fast", "avx2"]), ("aarch64", ["fast"])])
def test_a_contest_of_another_machine_is_left_out(monkeypatch, machine, kept):
    monkeypatch.setattr("platform.machine", lambda: machine)
    assert contests("fast,avx2") == kept
