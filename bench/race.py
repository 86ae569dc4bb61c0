"""Races ulna against ONNX Runtime, LiteRT and OpenVINO, and prints Markdown tables.

Every engine gets the same file, inputs and thread count, in a process of its own. They take turns, and those that wait
are stopped. A time is the median over the rounds of each round's median. A speed-up is the best peer's time over
ulna's.
"""

import argparse
import dataclasses
import fnmatch
import importlib.metadata
import json
import os
import platform
import sys
from collections.abc import Callable, Collection
from pathlib import Path

import table
from answers import Answers, invent_inputs
from converters import ConversionFailure
from engines import CONTESTS, ENGINES, PEERS, Job
from runner import EngineFailure, Runner
from table import Result, Row
from workloads import REPEAT, Workload

SHARED_MODELS = Path(__file__).resolve().parents[2] / "shared" / "models"
# The least that each precision is allowed to miss by.
TOLERANCES = {"f32": 0, "fast": 1e-3, "bf16": 5e-2, "f16": 5e-2}


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def thread_counts(text: str) -> list[int]:
    return list(map(positive, text.split(",")))


def among(choices: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if not set(text.split(",")) <= set(choices):
            raise argparse.ArgumentTypeError(f"choose among {', '.join(choices)}")
        return text.split(",")

    return names


def add_timing_options(parser: argparse.ArgumentParser, rounds: int) -> None:
    add = parser.add_argument
    add("--only", default="*", help="parts of names, or patterns, between commas: 'mobilenet,*_qdq.onnx'")
    add("--threads", default=[1, 2], type=thread_counts, help="default: 1,2")
    add("--seconds", type=float, default=1.0, help="of timing for each engine on each model (default: 1)")
    add("--rounds", type=positive, default=rounds, help=f"turns that those seconds are split into (default: {rounds})")


def contests(text: str) -> list[str]:
    return [name for name in among(CONTESTS)(text) if CONTESTS[name].machine in (None, platform.machine())]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("places", nargs="*", type=Path, default=[SHARED_MODELS], help="models or folders (default: ../shared/models)")
    add_timing_options(parser, rounds=5)
    add("--starts", type=positive, default=3, help="new processes that time the first answer (default: 3)")
    add(
        "--precision", choices=TOLERANCES, default="f32", help="ulna's; the peers keep float32, but for OpenVINO's bf16"
    )
    add("--also", default=[], type=contests, help=f"further contests, between commas: {', '.join(CONTESTS)}")
    add("--no-peers", action="store_true", help="time ulna alone")
    add("--json", type=Path, help="also write every measurement to this file")
    arguments = parser.parse_args()
    for place in arguments.places:
        if not place.exists():
            parser.error(f"{place} does not exist")
    return arguments


def find_models(places: list[Path], only: str) -> dict[str, list[Path]]:
    """By folder. Each gets a table."""
    groups: dict[str, list[Path]] = {}
    for place in places:
        for path in sorted(place.iterdir()) if place.is_dir() else [place]:
            is_chosen = any(fnmatch.fnmatch(path.name, f"*{pattern}*") for pattern in only.split(","))
            if is_chosen and path.suffix in ENGINES["ulna"].suffixes:
                groups.setdefault(path.absolute().parent.name, []).append(path)
    return groups


def start(engine: str, job: Job, workload: Workload, count: int, result: Result) -> Runner:
    if converter := ENGINES[engine].converter:
        job = dataclasses.replace(job, path=converter.convert(job.path, job.inputs))
    for _ in range(count - 1):
        runner = Runner(engine, job, workload)
        result.start_seconds.append(runner.start.seconds)
        runner.close()
    runner = Runner(engine, job, workload)
    result.start_seconds.append(runner.start.seconds)
    return runner


def take_turns(runners: dict[str, Runner], results: dict[str, Result], rounds: int, seconds: float) -> None:
    engines = list(runners)
    for _ in range(rounds):
        for engine in engines:
            result = results[engine]
            if result.failure:
                continue
            try:
                measured = runners[engine].time_round(seconds / rounds)
                result.run_seconds.append(measured.seconds)
                result.peak_bytes = measured.peak_bytes
            except EngineFailure as failure:
                result.failure = str(failure)
        engines = engines[1:] + engines[:1]


def race(
    path: Path, engines: list[str], threads: int, arguments: argparse.Namespace, workload: Workload = REPEAT
) -> Row:
    stored = path.with_suffix(".npz")
    try:
        answers = Answers.read(stored) if stored.exists() else Answers(invent_inputs(path))
    except (RuntimeError, ValueError) as error:
        return Row(path.name, {"ulna": Result(failure=str(error))})
    path.read_bytes()  # So that the first engine does not pay for the disk.
    job = Job(path, answers.inputs, threads, arguments.precision)
    entrants = [engine for engine in engines if path.suffix in ENGINES[engine].suffixes]
    results = {engine: Result(is_extra=engine not in ("ulna", *PEERS)) for engine in entrants}
    precisions = {engine: ENGINES[engine].precision or arguments.precision for engine in entrants}
    runners: dict[str, Runner] = {}
    try:
        for engine, result in results.items():
            try:
                job = dataclasses.replace(job, precision=precisions[engine])
                runners[engine] = start(engine, job, workload, 1 if result.is_extra else arguments.starts, result)
                job = dataclasses.replace(job, names=runners[engine].start.names)
            except (ConversionFailure, EngineFailure) as failure:
                result.failure = str(failure)
        take_turns(runners, results, arguments.rounds, arguments.seconds)
    finally:
        for runner in runners.values():
            runner.close()

    # Without stored answers, the first peer's stand in for them.
    for engine in sorted(runners, key=lambda name: name not in PEERS):
        answers.outputs = answers.outputs or runners[engine].start.outputs
        results[engine].error = answers.error(runners[engine].start.outputs)
        results[engine].is_wrong = results[engine].error > max(answers.tolerance, TOLERANCES[precisions[engine]])
    return Row(path.name, results)


def describe_cpu() -> str:
    pairs = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    facts = {key.strip(): value.strip() for key, _, value in pairs}
    flags = facts.get("flags", facts.get("Features", "")).split()
    notable = ["avx2", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16", "amx_int8", "asimddp", "i8mm", "bf16"]
    details = [f"family {facts['cpu family']} model {facts['model']}"] if "cpu family" in facts else []
    details += [f"implementer {facts['CPU implementer']} part {facts['CPU part']}"] if "CPU part" in facts else []
    details += [f"{len(os.sched_getaffinity(0))} logical cores", *(flag for flag in notable if flag in flags)]
    return f"{facts.get('model name', platform.machine())} ({', '.join(details)})"


def describe_machine(engines: list[str]) -> str:
    titles: dict[str, str] = {}
    for engine in engines:
        titles.setdefault(ENGINES[engine].package, engine)
    versions = [f"{title} {importlib.metadata.version(name)}" for name, title in titles.items() if name != "ulna"]
    return "; ".join([describe_cpu(), *versions])


def choose_engines(arguments: argparse.Namespace) -> list[str]:
    chosen = ["ulna", *PEERS]
    for name in arguments.also:
        chosen += [CONTESTS[name].ours, *CONTESTS[name].rivals]
    peers = [] if arguments.no_peers else [engine for engine in dict.fromkeys(chosen) if is_installed_peer(engine)]
    if not peers and not arguments.no_peers:
        sys.exit("no peer is installed: `make bench` installs them, and --no-peers times ulna alone")
    return [engine for engine in dict.fromkeys(chosen) if is_ours(engine) or engine in peers]


def is_installed_peer(engine: str) -> bool:
    """Not every peer has a wheel for every machine."""
    if is_ours(engine):
        return False
    converter = ENGINES[engine].converter
    for package in [ENGINES[engine].package, *([converter.package] if converter else [])]:
        if not any(importlib.metadata.distributions(name=package)):
            print(f"{engine} is left out, since {package} is not installed", file=sys.stderr)
            return False
    return True


def is_ours(engine: str) -> bool:
    return ENGINES[engine].package == "ulna"


def has_fault(row: Row) -> bool:
    return any(result.failure or result.is_wrong for engine, result in row.results.items() if is_ours(engine))


def main() -> int:
    arguments = parse_arguments()
    groups = find_models(arguments.places, arguments.only)
    if not groups:
        sys.exit("no .onnx or .tflite model is chosen")
    engines = choose_engines(arguments)
    machine = f"{describe_machine(engines)}; precision {arguments.precision}"
    print(machine)

    records = []
    status = 0
    for group, paths in groups.items():
        for threads in arguments.threads:
            print(f"\n### {group}, {table.threads_title(threads)}\n\n{table.header(engines)}", flush=True)
            rows = []
            for path in paths:
                rows.append(race(path, engines, threads, arguments))
                print(table.row_line(rows[-1], engines), flush=True)
            print(table.footer(rows, engines), flush=True)
            for contest in (CONTESTS[name] for name in arguments.also):
                mean = table.mean_speed_up(row.between(contest.ours, contest.rivals) for row in rows)
                print(f"- {contest.title}: {mean}", flush=True)
            records += [{"group": group, "threads": threads, **dataclasses.asdict(row)} for row in rows]
            status |= any(map(has_fault, rows))
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "rows": records}, indent=1))
    return status


if __name__ == "__main__":
    sys.exit(main())
