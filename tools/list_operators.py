"""Prints docs/operators.md, from the importers' tables."""

import textwrap
from itertools import groupby

import ulna

INTRODUCTION = """\
# Operators

These are the operators that ulna loads. A model with any other is refused, with all of them named at once, and
`ulna inspect` still describes it. In Python, `ulna.operators()` gives the same list.

This page is generated: `PYTHONPATH=build/python .venv/bin/python tools/list_operators.py > docs/operators.md`.
"""
FORMATS = {"tflite": "TFLite", "onnx": "ONNX", "armnn": "Arm NN"}


def section(title: str, operators: list[ulna.Operator]) -> str:
    whole = " ".join(f"`{operator.name}`" for operator in operators if not operator.limits)
    rows = [f"| `{operator.name}` | {operator.limits} |" for operator in operators if operator.limits]
    table = "\n".join(["| Operator | Limits |", "|---|---|", *rows]) if rows else ""
    return "\n\n".join(filter(None, [f"## {title} ({len(operators)})", textwrap.fill(whole, 120), table])) + "\n"


def page() -> str:
    groups = groupby(ulna.operators(), lambda operator: f"{FORMATS[operator.format]} {operator.domain}".strip())
    return "\n".join([INTRODUCTION, *(section(title, list(group)) for title, group in groups)])


if __name__ == "__main__":
    print(page(), end="")
