"""Joined intervals of fast recordings: their accuracy against one uncut simulation, and their speed.

tcg:   programs that are recorded under multi-threaded TCG.
kvm:   one of each kind, recorded under KVM. Without VT-x or SVM, that KVM runs in an emulated machine.
speed: a bare-metal guest that this host's KVM runs natively for over 10 s.
"""

import math
import operator
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from statistics import median

import bare_metal
import nested
import workloads
from product import QEMU, Document, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

ANALYSES = ("--analysis", "count", "--analysis", "cache")
LEAST_INTERVALS = 20
PLANNED_WORKERS = 128
Figure = tuple[str, ...]
FIGURES: dict[str, Figure] = {
    "user_instructions": ("count", "user", "instructions"),
    "L1D_misses": ("cache", "l1d", "misses"),
    "LLC_misses": ("cache", "llc", "misses"),
}


@dataclass(frozen=True)
class Goals:
    joined_fraction: float
    error_percent: tuple[float, float, float]
    """For each of FIGURES."""


ONE_PROCESS = Goals(0.99, (0.1, 1, 3))
SEVERAL_PROCESSES = Goals(0.9, (1, 2, 5))


@dataclass(frozen=True)
class Case:
    guest: Callable[[Path], list[str]]
    goals: Goals | None
    """None for work that depends on the clock, which only has to lie inside its stated interval."""
    interval: str
    cpus: int = 1


def until_deadline(directory: Path) -> list[str]:
    program = directory.resolve() / "until-deadline"
    subprocess.run(["cc", "-O2", "-o", program, workloads.TEST_PROGRAMS / "until_deadline.c"], check=True)
    return ["--", str(program), "1500"]


UNDER_TCG = {
    "gzip": Case(workloads.on_log(12, "gzip", "--keep"), ONE_PROCESS, "80ms"),
    "xz": Case(workloads.on_log(2, "xz", "--keep", "-T1", "-2"), ONE_PROCESS, "100ms"),
    "sqlite3": Case(lambda _: workloads.database(rows=20_000), ONE_PROCESS, "120ms"),
    "python3": Case(workloads.python_word_count, ONE_PROCESS, "100ms"),
    "pipeline": Case(workloads.pipeline, SEVERAL_PROCESSES, "80ms"),
    "pipeline, 2 vCPUs": Case(workloads.pipeline, SEVERAL_PROCESSES, "50ms", cpus=2),
    "make": Case(workloads.make_c_files, SEVERAL_PROCESSES, "250ms"),
    "make, 2 vCPUs": Case(workloads.make_c_files, SEVERAL_PROCESSES, "300ms", cpus=2),
    "until a deadline": Case(until_deadline, None, "60ms"),
}
# These intervals suit the emulated machine. On real hardware the same work needs shorter ones.
UNDER_KVM = {
    "gzip": Case(workloads.on_log(6, "gzip", "--keep"), ONE_PROCESS, "30ms"),
    "pipeline, 2 vCPUs": Case(lambda directory: workloads.pipeline(directory, 2), SEVERAL_PROCESSES, "60ms", cpus=2),
    "until a deadline": Case(until_deadline, None, "40ms"),
}


def figure(simulation: Document, path: Figure) -> int:
    return int(reduce(operator.getitem, path, simulation["results"]))


def stated_interval(simulation: Document, path: Figure) -> tuple[int, float]:
    """A figure that is not estimated has none but itself."""
    confidence = simulation["estimate"]["confidence"]
    if not confidence:
        return figure(simulation, path), figure(simulation, path)
    low, high = reduce(operator.getitem, path, confidence)
    return low, math.inf if high is None else high


def compare(card: Scorecard, name: str, goals: Goals | None, run: Path) -> dict[str, Cell]:
    """Simulates a run in intervals and uncut, and judges the difference."""
    progress(f"simulating {name}")
    joined = simuboost("simulate", run, *ANALYSES).document
    serial = simuboost("simulate", run, *ANALYSES, "--serial").document
    row: dict[str, Cell] = {
        "workload": name,
        "intervals": len(joined["intervals"]),
        "instructions": joined["results"]["count"]["instructions"],
        "joined_fraction": joined["joined_fraction"],
    }
    card.target(f"{name}: intervals", len(joined["intervals"]), ">=", LEAST_INTERVALS)
    if goals:
        card.target(f"{name}: joined fraction", joined["joined_fraction"], ">=", goals.joined_fraction)
    for position, (title, path) in enumerate(FIGURES.items()):
        uncut = figure(serial, path)
        error = (figure(joined, path) / uncut - 1) * 100
        row[f"{title}_%"] = error
        if goals:
            card.target(f"{name}: {title}, % off", abs(error), "<=", goals.error_percent[position])
    if not goals:
        path = FIGURES["user_instructions"]
        low, high = stated_interval(joined, path)
        is_inside = low <= figure(serial, path) <= high
        row["stated_interval"] = f"{low:,} to {high:,}"
        card.target(f"{name}: user instructions inside the stated interval", is_inside, "==", 1)
    progress(str(row))
    return row


def under_tcg(card: Scorecard, directory: Path) -> None:
    rows = []
    for number, (name, case) in enumerate(UNDER_TCG.items()):
        run = directory / f"tcg-{number}.run"
        options = ("--mode", "fast", "--accel", "tcg", "--cpus", str(case.cpus), "--interval", case.interval)
        record(run, case.guest(directory), *options)
        rows.append(compare(card, name, case.goals, run))
    card.table("tcg", f"Recorded under TCG: joined intervals against --serial, QEMU {qemu_version(QEMU)}", rows)


def under_kvm(card: Scorecard, directory: Path) -> None:
    recordings = {}
    for number, case in enumerate(UNDER_KVM.values()):
        interval = "2ms" if nested.has_hardware() and case.goals else case.interval
        options = ["--memory", "128M", "--cpus", str(case.cpus), "--interval", interval]
        recordings[f"kvm-{number}"] = [*options, *case.guest(directory)]
    progress("recording under KVM")
    runs = nested.record_under_kvm(directory, recordings).values()
    rows = [
        compare(card, f"{name} (KVM)", case.goals, run)
        for (name, case), run in zip(UNDER_KVM.items(), runs, strict=True)
    ]
    where = "this host's KVM" if nested.has_hardware() else "KVM in an emulated machine"
    card.table("kvm", f"Recorded under {where}: joined intervals against --serial", rows)


def search_share(simulation: Document) -> float:
    """The time of the searches, as a share of the rest of the workers' time."""
    intervals = simulation["intervals"]
    searches: float = sum(interval["search_seconds"] for interval in intervals)
    parts = ("load_seconds", "simulate_seconds", "verify_seconds")
    everything: float = sum(interval[part] for interval in intervals for part in parts)
    return searches / (everything - searches)


def speed(card: Scorecard, directory: Path) -> None:
    queries = bare_metal.queries(directory)
    on_host = []
    recorded = []
    for number in range(3):
        progress("running the queries on the host, and recording them")
        on_host.append(queries.run_on_host())
        recorded.append(queries.record(directory / f"queries-{number}.run").wall_seconds)
    run = directory / "queries-0.run"
    progress("simulating them")
    first = simuboost("simulate", run, "--trust", "--analysis", "cache").document
    plan = simuboost("plan", run, "--workers", PLANNED_WORKERS).document
    progress("simulating two intervals again")
    second = simuboost("simulate", run, "--trust", "--analysis", "cache", "--intervals", "1..3").document
    rows: list[dict[str, Cell]] = [
        {"figure": "host process, s (median of 3)", "value": median(on_host)},
        {"figure": "record, s (median of 3)", "value": median(recorded)},
        {"figure": "intervals", "value": len(first["intervals"])},
        {"figure": "instructions", "value": first["estimate"]["instructions"]},
        {"figure": "joined fraction", "value": first["joined_fraction"]},
        {"figure": "the intervals' analyses together, s", "value": plan["serial_seconds"]},
        {"figure": "planned interval, s", "value": plan["interval_seconds"]},
        {"figure": f"planned time on {PLANNED_WORKERS} workers, s", "value": plan["parallel_seconds"]},
    ]
    card.table("speed", f"A bare-metal guest under KVM, and `cache`, QEMU {qemu_version(QEMU)}", rows)
    card.target("seconds on the host", median(on_host), ">=", 10)
    card.target("record / host process", median(recorded) / median(on_host), "<=", 1.15)
    card.target("search / first analysis", search_share(first), "<=", 0.35)
    # What is left is the reading of the stored joins.
    card.target("search / second analysis", round(search_share(second), 2), "==", 0)
    card.target(f"planned speedup on {PLANNED_WORKERS} workers, not measured", plan["speedup"], ">=", 40)


def main() -> None:
    parts = {"tcg": under_tcg, "kvm": under_kvm, "speed": speed}
    card = Scorecard("joined")
    with workspace("joined") as directory:
        for name in chosen_parts(__doc__, list(parts)) or parts:
            parts[name](card, directory)
    card.finish()


if __name__ == "__main__":
    main()
