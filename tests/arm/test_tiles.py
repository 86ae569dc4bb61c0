"""The cross-built tiles under llvm-mca, after `make build-arm`."""

import re
import subprocess
from pathlib import Path

import pytest

BUILD = Path(__file__).resolve().parents[2] / "build"


def innermost_loops(source):
    """The instructions of each loop without a branch inside, in one of the files of src/backends/cpu/arm."""
    (compiled,) = (BUILD / "aarch64").rglob(f"arm/{source}.o")
    text = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", compiled], text=True)
    run = []
    for address, instruction in re.findall(r"^ *([0-9a-f]+):\t([^/\n]*)", text, re.MULTILINE):
        run.append((int(address, 16), instruction))
        if branch := re.match(r"(?:b\b|cb|tb[nz]|ret).*?(?:([0-9a-f]+) <|$)", instruction):
            target = int(branch[1] or "0", 16)
            if run[0][0] <= target < run[-1][0]:
                yield [line for at, line in run[:-1] if at >= target] + ["b.ne ."]
            run = []


@pytest.mark.parametrize(
    ("source", "multiply", "core", "per_cycle"),
    [
        ("tiles.cpp", "fmla", "neoverse-n1", 2),
        ("tiles.cpp", "fmla", "neoverse-v2", 4),
        ("tiles.cpp", "smlal", "neoverse-n1", 1),
        ("dot_tile.cpp", "sdot", "neoverse-n1", 2),
        ("dot_tile.cpp", "sdot", "neoverse-v2", 4),
        ("matrix_tile.cpp", "smmla", "neoverse-v2", 4),
        ("matrix_tile.cpp", "bfmmla", "neoverse-v2", 4),
    ],
)
def test_the_full_tile_keeps_the_multipliers_busy(source, multiply, core, per_cycle):
    def multiplies(loop):
        return sum(line.startswith(multiply) for line in loop)

    loop = max(innermost_loops(source), key=lambda loop: (multiplies(loop), len(loop)))
    command = ["llvm-mca-19", "-mtriple=aarch64", f"-mcpu={core}", "-iterations=200"]
    cycles = int(
        re.search(r"Total Cycles: *(\d+)", subprocess.check_output(command, input="\n".join(loop), text=True))[1]
    )
    share = 200 * multiplies(loop) / per_cycle / cycles
    print(f"{multiply} on {core}: {multiplies(loop)} of {len(loop)} instructions, {share:.1%} of the rate")
    assert share >= 0.9
