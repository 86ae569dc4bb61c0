"""Turns the measurements that `race.py --json` saved into the manual's speed page and its chart."""

import argparse
import html
import json
import math
import statistics
from collections.abc import Sequence
from pathlib import Path

from engines import CONTESTS, PEERS
from table import Result, Row, line, ratio_cell, threads_title, three_digits, time_cell

Models = dict[str, dict[int, Row]]  # By name, then thread count.
Races = dict[str, Models]  # By group.

COLOURS = ["#1f6fb2", "#e08a1e", "#3a9a5b"]
LABEL_WIDTH, PLOT_WIDTH, ROW_HEIGHT = 230, 480, 15
TICKS = [0.5, 1, 2, 4, 8, 16, 32]
SCENARIOS_HEADING = "\n## Scenarios\n"


def read(paths: list[Path]) -> tuple[str, Races]:
    saved = [json.loads(path.read_text()) for path in paths]
    races: Races = {}
    for record in (record for file in saved for record in file["rows"]):
        row = Row(record["model"], {engine: Result(**result) for engine, result in record["results"].items()})
        races.setdefault(record["group"], {}).setdefault(row.model, {})[record["threads"]] = row
    return max((file["machine"] for file in saved), key=len), races


def between(races: Races, ours: str, rivals: Sequence[str]) -> Races:
    """Of the models that `ours` entered and a rival ran. One that it failed stays, with no speed-up."""
    chosen: Races = {}
    for group, models in races.items():
        for model, rows in models.items():
            pairs = {threads: row.between(ours, rivals) for threads, row in rows.items()}
            if all("ulna" in row.results and row.peers() for row in pairs.values()):
                chosen.setdefault(group, {})[model] = pairs
    return chosen


def thread_counts(models: Models) -> list[int]:
    return list(next(iter(models.values())))


def means_line(title: str, group: str, models: Models, figure: int) -> str:
    """`figure` is a place in Row.ratios."""
    means = []
    for threads in thread_counts(models):
        ratios = [ratio for rows in models.values() if (ratio := rows[threads].ratios()[figure])]
        means.append(ratio_cell(statistics.geometric_mean(ratios)) if ratios else "")
    ratio, model = min((row.ratios()[figure] or 0, row.model) for rows in models.values() for row in rows.values())
    return line([title, f"{group} ({len(models)})", *means, f"{model} {ratio_cell(ratio) if ratio else 'fails'}"])


def means_table(main: Races, contests: dict[str, Races]) -> list[str]:
    counts = [threads_title(threads) for threads in thread_counts(next(iter(main.values())))]
    figures = [("Run", main, 0), *((title, races, 0) for title, races in contests.items())]
    figures += [("From file to first answer", main, 1), ("Peak memory", main, 2)]
    rows = [means_line(title, *group, figure) for title, races, figure in figures for group in races.items()]
    return [line(["Figure", "Models", *counts, "Lowest"]), line(["---", "---", *["--:"] * len(counts), "---"]), *rows]


def time_cells(row: Row) -> list[str]:
    engine, best = row.fastest_peer()
    return [time_cell(row.results["ulna"]), f"{engine} {time_cell(best)}", ratio_cell(row.ratios()[0])]


def memory_cell(row: Row) -> str:
    return " / ".join(three_digits(result.peak_mb()) for result in (row.results["ulna"], row.fastest_peer()[1]))


def models_table(models: Models) -> list[str]:
    titles = [
        title
        for threads in thread_counts(models)
        for title in (f"ulna, {threads_title(threads)}", "Fastest peer", "Speed-up", "Memory")
    ]
    rows = [
        line([model, *(cell for row in rows.values() for cell in (*time_cells(row), memory_cell(row)))])
        for model, rows in models.items()
    ]
    return [line(["Model", *titles]), line(["---"] + ["--:"] * len(titles)), *rows]


def chart(races: Races) -> str:
    """A dot for each model and thread count, on a logarithmic axis of speed-ups."""
    models = [rows for group in races.values() for rows in group.items()]
    bottom = ROW_HEIGHT * (len(models) + 2)

    def x_of(ratio: float) -> int:
        share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
        return round(LABEL_WIDTH + PLOT_WIDTH * min(max(share, 0), 1))

    marks = ['<rect width="100%" height="100%" fill="white"/>']
    for tick in TICKS:
        marks.append(f'<path d="M{x_of(tick)} {ROW_HEIGHT + 5}V{bottom}" stroke="{"#333" if tick == 1 else "#ddd"}"/>')
        marks.append(f'<text x="{x_of(tick)}" y="{bottom + ROW_HEIGHT}" text-anchor="middle">{tick}x</text>')
    for index, (threads, colour) in enumerate(zip(models[0][1], COLOURS, strict=False)):
        label = f"● {threads_title(threads)}"
        marks.append(f'<text x="{LABEL_WIDTH + 90 * index}" y="{ROW_HEIGHT}" fill="{colour}">{label}</text>')
    for index, (model, rows) in enumerate(models):
        y = ROW_HEIGHT * (index + 2)
        dots = "".join(
            f'<circle cx="{x_of(row.ratios()[0] or TICKS[0])}" cy="{y}" r="3.5" fill="{colour}"/>'
            for row, colour in zip(rows.values(), COLOURS, strict=False)
        )
        marks.append(f'<text x="{LABEL_WIDTH - 8}" y="{y + 4}" text-anchor="end">{html.escape(model)}</text>{dots}')
    size = f'width="{LABEL_WIDTH + PLOT_WIDTH + 20}" height="{bottom + 2 * ROW_HEIGHT}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
    return "\n".join([opening, *marks, "</svg>\n"])


def page(machine: str, races: Races, chart_name: str) -> str:
    main = between(races, "ulna", PEERS)
    contests = {contest.title: between(races, contest.ours, contest.rivals) for contest in CONTESTS.values()}
    lines = [
        "# Speed",
        "",
        "`make bench-page` writes this page. [Benchmarks](benchmarks.md) has the method and the limits.",
        "",
        f"{machine}.",
        "",
        "Each figure here is the best peer's over ulna's, as a geometric mean over the models that a peer runs.",
        "Peak memory is compared with the fastest peer's.",
        "",
        *means_table(main, contests),
        "",
        f"![Each model's speed-up over its fastest peer]({chart_name})",
        "",
        "Times are in milliseconds, and `≠` marks a wrong answer. Memory is ulna's peak and that peer's, in MB.",
    ]
    for group, models in main.items():
        lines += ["", f"## {group}", "", *models_table(models)]
    for title, groups in contests.items():
        for group, models in groups.items():
            lines += ["", f"## {group}: {title}", "", *models_table(models)]
    return "\n".join(lines) + "\n"


def split_page(path: Path) -> tuple[str, str]:
    """The races' part, and the last section, which is scenarios.py's."""
    races, heading, scenarios = (path.read_text() if path.exists() else "").partition(SCENARIOS_HEADING)
    return races, heading + scenarios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", type=Path, nargs="+", help="of races with the same thread counts")
    parser.add_argument("page", type=Path, help="the Markdown file; the chart goes beside it")
    arguments = parser.parse_args()
    machine, races = read(arguments.measurements)
    picture = arguments.page.with_suffix(".svg")
    picture.write_text(chart(between(races, "ulna", PEERS)))
    arguments.page.write_text(page(machine, races, picture.name) + split_page(arguments.page)[1])


if __name__ == "__main__":
    main()
