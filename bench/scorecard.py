"""A benchmark's command line and output: tables, then targets, then one line of JSON."""

import argparse
import json
import math
import operator
import os
import platform
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

Cell = str | float | None
RELATIONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


def chosen_parts(description: str | None, parts: Sequence[str]) -> list[str]:
    """The parts named on the command line, in the order of `parts`; empty if none is."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    names = parser.parse_args().parts
    for name in names:
        if name not in parts:
            parser.error(f"unknown part {name}; choose from {', '.join(parts)}")
    return [part for part in parts if part in names]


def progress(message: str) -> None:
    print(f"... {message}", file=sys.stderr, flush=True)


def percentile(values: Iterable[float], percent: float) -> float:
    """By nearest rank, so always one of the values."""
    ordered = sorted(values)
    return ordered[max(0, math.ceil(len(ordered) * percent / 100) - 1)]


def _text(cell: Cell) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, str):
        return cell
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 1000 else f"{cell:.4g}"


def _print_table(title: str, rows: Sequence[Mapping[str, Cell]]) -> None:
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [[column.replace("_", " ") for column in columns]]
    lines += [[_text(row.get(column)) for column in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    textual = [any(isinstance(row.get(column), str) for row in rows) for column in columns]
    print(f"\n{title}")
    for line in lines:
        cells = zip(line, widths, textual, strict=True)
        print("".join(f"  {cell:{'<' if left else '>'}{width}}" for cell, width, left in cells).rstrip())
    sys.stdout.flush()


class Scorecard:
    def __init__(self, benchmark: str) -> None:
        self._benchmark = benchmark
        self._tables: dict[str, Sequence[Mapping[str, Cell]]] = {}
        self._targets: list[tuple[str, float, str, float, bool]] = []

    def table(self, key: str, title: str, rows: Sequence[Mapping[str, Cell]]) -> None:
        """Prints the rows now, and keeps them under `key` for the JSON. Their keys are the columns."""
        self._tables[key] = rows
        _print_table(title, rows)

    def target(self, name: str, value: float, relation: Literal["<=", ">=", "=="], bound: float) -> None:
        self._targets.append((name, value, relation, bound, RELATIONS[relation](value, bound)))

    def finish(self, **headlines: float) -> None:
        """`headlines` go at the top level of the JSON."""
        rows: list[dict[str, Cell]] = [
            {"target": name, "measured": value, "goal": f"{relation} {_text(bound)}", "holds": "yes" if ok else "NO"}
            for name, value, relation, bound, ok in self._targets
        ]
        _print_table("Targets", rows)
        targets = [dict(zip(("name", "value", "relation", "bound", "holds"), t, strict=True)) for t in self._targets]
        summary = {
            "benchmark": self._benchmark,
            "host": {"cores": len(os.sched_getaffinity(0)), "machine": platform.machine(), "linux": platform.release()},
            **headlines,
            "figures": self._tables,
            "targets": targets,
            "all_hold": all(target["holds"] for target in targets),
        }
        print(f"\n{json.dumps(summary)}")
