"""What each analysis costs in time and memory. These are parts of `make bench B=analysis`."""

import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

import workloads
from product import BINARY, MIB, QEMU, FailedError, qemu_version, record, simuboost
from scorecard import Cell, Scorecard, progress

ROUNDS = 3
PLAIN = "plain replay"
ANALYSES = (
    "count",
    "events",
    "cache",
    "cache:by=function",
    "cache:by=line",
    "cache:by=process",
    "branch",
    "branch:predictor=tage",
    "reuse",
    "profile",
)
TOGETHER = ("cache:by=line", "branch:by=function", "reuse", "profile", "events")


def serial_seconds(run: Path, analysis: str) -> float:
    chosen = [] if analysis == PLAIN else ["--analysis", analysis]
    outcome = simuboost("simulate", run, "--serial", "--fresh", *chosen)
    shutil.rmtree(outcome.document["output_dir"])
    return outcome.wall_seconds


def times(card: Scorecard, directory: Path) -> None:
    run = directory / "costs.run"
    record(run, workloads.database(rows=20_000))
    rounds = []
    for number in range(1, ROUNDS + 1):
        progress(f"timing each analysis, round {number}")
        rounds.append({analysis: serial_seconds(run, analysis) for analysis in (PLAIN, *ANALYSES)})
    seconds = {analysis: median(each[analysis] for each in rounds) for analysis in rounds[0]}
    rows: list[dict[str, Cell]] = [
        {"analysis": analysis, "seconds": own, "against_count": own / seconds["count"]}
        for analysis, own in seconds.items()
    ]
    card.table("costs", f"sqlite3 with --serial, as medians of {ROUNDS}, QEMU {qemu_version(QEMU)}", rows)
    card.target("events / a plain replay", seconds["events"] / seconds[PLAIN], "<=", 1.5)
    for by in ("function", "line", "process"):
        card.target(f"cache:by={by} / cache", seconds[f"cache:by={by}"] / seconds["cache"], "<=", 1.3)


def anonymous_bytes(pid: int | str) -> int:
    """That of a process that has just ended is 0."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    except OSError:
        return 0
    return sum(1024 * int(line.split()[1]) for line in lines if line.startswith("RssAnon"))


def children(pid: int) -> list[str]:
    try:
        return [child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()]
    except OSError:
        return []


def peak_memory(run: Path) -> dict[str, float]:
    """The most that the supervisor and its one QEMU have taken besides the guest's RAM."""
    analyses = [word for analysis in TOGETHER for word in ("--analysis", analysis)]
    command = [str(BINARY), "simulate", str(run), "--serial", "--qemu", QEMU, *analyses]
    supervisor = qemu = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            supervisor = max(supervisor, anonymous_bytes(process.pid))
            qemu = max([qemu, *map(anonymous_bytes, children(process.pid))])
            time.sleep(0.02)
    if process.returncode != 0:
        raise FailedError(f"simuboost simulate exited with {process.returncode}")
    return {"supervisor_MiB": supervisor / MIB, "QEMU_MiB": qemu / MIB}


def memory(card: Scorecard, directory: Path) -> None:
    """One process does the same work once and ten times, so that its code and footprint stay the same."""
    _, program, database, script = workloads.database(rows=5_000)
    peaks = {}
    for repeats in (1, 10):
        progress(f"simulating the work {repeats} times over")
        run = directory / f"length-{repeats}.run"
        record(run, ["--", program, database, *[f"{script} DROP TABLE orders;"] * repeats])
        peaks[repeats] = peak_memory(run)
    rows: list[dict[str, Cell]] = [{"length": repeats, **peak} for repeats, peak in peaks.items()]
    card.table("memory", f"Peak memory under {', '.join(TOGETHER)} at once", rows)
    for who in peaks[1]:
        card.target(f"{who} at ten times the length, ratio", peaks[10][who] / peaks[1][who], "<=", 1.5)
