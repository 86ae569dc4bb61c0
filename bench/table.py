"""The results of a race, as Markdown."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace


@dataclass
class Result:
    """One engine on one model."""

    run_seconds: list[float] = field(default_factory=list)  # The median of each round.
    start_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    error: float = 0
    is_wrong: bool = False
    failure: str = ""
    is_extra: bool = False  # Shown, but not a peer.

    def run_ms(self) -> float:
        return statistics.median(self.run_seconds) * 1e3

    def start_ms(self) -> float:
        return statistics.median(self.start_seconds) * 1e3

    def peak_mb(self) -> float:
        return self.peak_bytes / 1e6


@dataclass
class Row:
    model: str
    results: dict[str, Result]

    def finishers(self) -> dict[str, Result]:
        return {engine: result for engine, result in self.results.items() if not result.failure}

    def peers(self) -> dict[str, Result]:
        """A peer with a wrong answer still counts, so that a tolerance never works in ulna's favour."""
        return {name: result for name, result in self.finishers().items() if name != "ulna" and not result.is_extra}

    def fastest_peer(self) -> tuple[str, Result]:
        return min(self.peers().items(), key=lambda peer: peer[1].run_ms())

    def between(self, ours: str, rivals: Sequence[str]) -> "Row":
        """With `ours` in ulna's place, and the rivals as its only peers."""
        places = {ours: "ulna"} | {rival: rival for rival in rivals}
        found = ((places[name], result) for name, result in self.results.items() if name in places)
        return Row(self.model, {name: replace(result, is_extra=False) for name, result in found})

    def ratio(self, figure: Callable[[Result], float], peer_by: Callable[[Result], float]) -> float | None:
        """The figure of the peer that is best by `peer_by`, over ulna's."""
        ours = self.finishers().get("ulna")
        if ours is None or ours.is_wrong or not self.peers():
            return None
        return figure(min(self.peers().values(), key=peer_by)) / figure(ours)

    def ratios(self) -> list[float | None]:
        return [
            self.ratio(Result.run_ms, Result.run_ms),
            self.ratio(Result.start_ms, Result.start_ms),
            self.ratio(Result.peak_mb, Result.run_ms),
        ]


def line(cells: Iterable[str]) -> str:
    return "| " + " | ".join(cells) + " |"


def three_digits(number: float) -> str:
    return f"{number:.0f}" if number >= 99.95 else f"{number:#.3g}"


def threads_title(threads: int) -> str:
    return f"{threads} thread{'s' * (threads > 1)}"


def header(engines: Sequence[str]) -> str:
    titles = [f"{engine}, ms" for engine in engines]
    titles += ["speed-up", "first answer, ms", "speed-up", "peak memory, MB", "peer's over ulna's"]
    return line(["model", *titles]) + "\n" + line(["---"] + ["--:"] * len(titles))


def time_cell(result: Result | None) -> str:
    if result is None or result.failure:
        return "" if result is None else "fails"
    return three_digits(result.run_ms()) + (" ≠" if result.is_wrong else "")


def ratio_cell(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def row_line(row: Row, engines: Sequence[str]) -> str:
    ours = row.finishers().get("ulna")
    start, peak = (three_digits(ours.start_ms()), three_digits(ours.peak_mb())) if ours else ("", "")
    speed, sooner, smaller = map(ratio_cell, row.ratios())
    times = [time_cell(row.results.get(engine)) for engine in engines]
    return line([row.model, *times, speed, start, sooner, peak, smaller])


def mean_speed_up(rows: Iterable[Row]) -> str:
    ratios = [ratio for row in rows if (ratio := row.ratios()[0]) is not None]
    return f"{ratio_cell(statistics.geometric_mean(ratios))} over {len(ratios)}" if ratios else "no model to compare"


def footer(rows: Sequence[Row], engines: Sequence[str]) -> str:
    compared = [ratios for row in rows if (ratios := [ratio for ratio in row.ratios() if ratio is not None])]
    lines = []
    if compared:
        speed, sooner, smaller = (
            f"**{ratio_cell(statistics.geometric_mean(column))}**" for column in zip(*compared, strict=True)
        )
        title = f"**geometric mean of {len(compared)}**"
        lines.append(line([title, *[""] * len(engines), speed, "", sooner, "", smaller]))
    return "\n".join([*lines, "", *faults(rows)])


def faults(rows: Sequence[Row]) -> list[str]:
    lines = []
    for row in rows:
        for engine, result in row.results.items():
            if result.failure:
                lines.append(f"- {engine} fails on {row.model}: `{result.failure.replace('`', '')}`")
            elif result.is_wrong:
                lines.append(f"- {engine} is off by {result.error:.2g} on {row.model} (≠)")
    return lines
