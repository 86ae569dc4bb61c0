"""Races ulna against its peers in the ways that models are used beyond one picture after another.

The models come from `suite.py FOLDER --group scenarios`. The command `ulna` must be on the PATH.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import race
import workloads
from answers import Answers, Array
from engines import PEERS, Job
from summary import SCENARIOS_HEADING, split_page
from table import Row, faults, line, ratio_cell, threads_title, three_digits, time_cell

ENTRANTS = ["ulna", *filter(race.is_installed_peer, PEERS)]
REPLANNED_TEXTS = 3

# Name: title, folder of models, workload.
SCENARIOS = {
    "batch": ("Batch 8", "batch", workloads.REPEAT),
    "lengths": ("A new length on every call", "sentence", workloads.VARY_LENGTH),
    "decoding": ("Decoding, for each token", "decoder", workloads.DECODE),
    "streams": ("Four streams at 5 frames/s, CPU time for each frame", "picture", workloads.PACE_STREAMS),
    "area": ("Ten times the picture area", "large_picture", workloads.REPEAT),
    "tiny": ("A tiny model, from Python", "tiny", workloads.REPEAT),
    "command": ("The command line, from start to exit", "picture", workloads.START_COMMAND),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("folder", type=Path, help="FOLDER/scenarios")
    add("--scenarios", default=list(SCENARIOS), type=race.among(SCENARIOS), help=f"default: {','.join(SCENARIOS)}")
    race.add_timing_options(parser, rounds=2)
    add("--page", type=Path, help="also write the table as the last section of this Markdown file")
    parser.set_defaults(starts=1, precision="f32")
    arguments = parser.parse_args()
    for name in arguments.scenarios:
        if not (place := arguments.folder / SCENARIOS[name][1]).is_dir():
            parser.error(f"{place} does not exist")
    if "command" in arguments.scenarios and not shutil.which("ulna"):
        parser.error("the command ulna is not on the PATH")
    return arguments


def replanning(path: Path, threads: int) -> str:
    """Each token runs twice. Only the first run has new shapes, so the difference is what they cost."""
    import ulna  # noqa: F401

    job = Job(path, Answers.read(path.with_suffix(".npz")).inputs, threads, "f32")
    _, (call,) = workloads.open_streams("ulna", job, 1)
    firsts, extras = [], []

    def call_twice(arrays: Sequence[Array]) -> Sequence[Array]:
        start = time.perf_counter()
        call(arrays)
        middle = time.perf_counter()
        outputs = call(arrays)
        firsts.append(middle - start)
        extras.append(firsts[-1] - (time.perf_counter() - middle))
        return outputs

    for _ in range(REPLANNED_TEXTS):
        list(workloads.decode_steps(call_twice, job.inputs))
    extra, token = statistics.median(extras), statistics.median(firsts)
    share = f"{three_digits(extra * 1e3)} ms, or {extra / token:.1%} of a token"
    return f"- Replanning {path.name} with {threads_title(threads)} takes {share}."


def row_line(title: str, threads: int, row: Row) -> str:
    times = [time_cell(row.results.get(engine)) for engine in ENTRANTS]
    return line([title, row.model, str(threads), *times, ratio_cell(row.ratios()[0])])


def report(arguments: argparse.Namespace, rows: list[Row]) -> Iterator[str]:
    """The lines of the section, as they are measured. `rows` gets the races."""
    yield f"`make bench-scenarios` writes this section. {race.describe_machine(ENTRANTS)}. Times are in milliseconds."
    yield ""
    yield line(["Scenario", "Model", "Threads", *ENTRANTS, "Speed-up"])
    yield line(["---"] * 2 + ["--:"] * (len(ENTRANTS) + 2))
    notes = []
    for title, folder, workload in (SCENARIOS[name] for name in arguments.scenarios):
        for path in race.find_models([arguments.folder / folder], arguments.only).get(folder, []):
            for threads in arguments.threads:
                rows.append(race.race(path, ENTRANTS, threads, arguments, workload))
                yield row_line(title, threads, rows[-1])
                if workload is workloads.DECODE and not race.has_fault(rows[-1]):
                    notes.append(replanning(path, threads))
    if notes := notes + list(dict.fromkeys(faults(rows))):
        yield from ["", *notes]


def main() -> int:
    arguments = parse_arguments()
    rows: list[Row] = []
    section = ""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TMPDIR"] = folder  # The engines' processes are killed, so they can't tidy up.
        for text in report(arguments, rows):
            print(text, flush=True)
            section += f"\n{text}"
    if not rows:
        sys.exit("no model is chosen")
    if arguments.page:
        arguments.page.write_text(f"{split_page(arguments.page)[0]}{SCENARIOS_HEADING}{section}\n")
    return int(any(map(race.has_fault, rows)))


if __name__ == "__main__":
    sys.exit(main())
