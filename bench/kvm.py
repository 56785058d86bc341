"""The KVM paths.

overhead  A recording of a bare-metal guest, against the same code as a process of the host. Any KVM runs it.
trackers  What each tracker and activation costs a bare-metal guest.
linux     The whole path with a Linux guest: on this host if it has VT-x or SVM, and otherwise in an emulated machine.
"""

import shlex
import statistics
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import bare_metal
import nested
from bare_metal import UNDER_KVM
from product import BINARY, QEMU, Document, FailedError, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

TRACKERS = ("log", "cow", "kvm --activation early", "kvm --activation late")
RUNS = 3
# Two vCPUs that compute, write to the disk and interrupt each other.
SCRIPT = """work() { for i in $(seq $2); do seq $i $3 | gzip > $1; sync; md5sum < $1; done; }
    work a "$@" > one & work b "$@"; wait; md5sum one"""
# The rounds and numbers of SCRIPT, and the interval. The emulated machine is about a hundred times slower.
ON_HARDWARE = (["40", "400000"], "1s")
IN_EMULATOR = (["3", "20000"], "300ms")


def median_of(run: Document, field: str) -> float:
    return float(statistics.median(cut[field] for cut in run["checkpoints"][1:]))


def overhead(card: Scorecard, directory: Path) -> None:
    queries = bare_metal.queries(directory)
    rows = list[dict[str, Cell]]()
    on_host = list[float]()
    recorded = list[float]()
    for number in range(RUNS):
        progress("running the queries on the host, and then recording them")
        on_host.append(queries.run_on_host())
        outcome = queries.record(directory / f"queries-{number}.run")
        recorded.append(outcome.wall_seconds)
        rows.append(
            {
                "host_seconds": on_host[-1],
                "record_seconds": recorded[-1],
                "tracker": outcome.document["tracker"],
                "checkpoints": len(outcome.document["checkpoints"]),
                "median_dirty_pages": median_of(outcome.document, "dirty_pages"),
                "median_pause_ms": median_of(outcome.document, "pause_ms"),
            }
        )
    card.table("overhead", f"Queries in 36.5 MiB, whole commands, QEMU {qemu_version(QEMU)}", rows)
    card.target("seconds of the host's process", statistics.median(on_host), ">=", 10)
    card.target("recording / host process", statistics.median(recorded) / statistics.median(on_host), "<=", 1.15)


def trackers(card: Scorecard, directory: Path) -> None:
    guest = bare_metal.random_writes(directory)
    rows = list[dict[str, Cell]]()
    checksums = set[str]()
    for interval in ("100ms", "1s"):
        for tracker in TRACKERS:
            progress(f"recording with --tracker {tracker} --interval {interval}")
            runs = [directory / f"{len(rows)}-{number}.run" for number in range(RUNS)]
            options = (*UNDER_KVM, "--interval", interval, "--tracker", *tracker.split())
            fastest = min((record(run, guest, *options).document for run in runs), key=lambda it: it["record_seconds"])
            checksums.update((run / "console.log").read_text() for run in runs)
            cuts = fastest["checkpoints"][1:]
            counts = {name: sum(cut[name] for cut in cuts) for name in ("dirty_pages", "write_faults", "cow_faults")}
            rows.append(
                {
                    "tracker": tracker,
                    "interval": interval,
                    "seconds": fastest["record_seconds"],
                    "median_pause_ms": median_of(fastest, "pause_ms"),
                    **counts,
                }
            )
    card.table("trackers", f"Random writes to 2 MiB under KVM, fastest of {RUNS}, QEMU {qemu_version(QEMU)}", rows)
    card.target("different checksums", len(checksums), "==", 1)


def restore_command(run: Path, index: int, accelerator: str) -> list[str]:
    return [str(BINARY), "restore", str(run), str(index), "--accel", accelerator, "--qemu", QEMU, "--duration", "1h"]


def outputs_under_tcg(points: list[tuple[Path, int]]) -> list[bytes]:
    commands = [restore_command(run, index, "tcg") for run, index in points]
    return [subprocess.run(it, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False).stdout for it in commands]


def outputs_under_kvm(points: list[tuple[Path, int]]) -> list[bytes]:
    files = [run.with_suffix(f".{index}.out") for run, index in points]
    commands = [shlex.join(restore_command(run, index, "kvm")) for run, index in points]
    lines = [f"{command} >{shlex.quote(str(file))} || true" for command, file in zip(commands, files, strict=True)]
    nested.run_script(files[0].parent, "\n".join(lines))
    return [file.read_bytes() for file in files]


def linux(card: Scorecard, directory: Path) -> None:
    sizes, interval = ON_HARDWARE if nested.has_hardware() else IN_EMULATOR
    command = ["sh", "-c", SCRIPT, "sh", *sizes]
    expected = subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout
    options = ["--cpus", "2", "--cpu", "Haswell-noTSX", "--memory", "128M", "--interval", interval]
    progress("recording Linux on two vCPUs with each tracker")
    recordings = {it.split()[-1]: [*options, "--tracker", *it.split(), "--", *command] for it in TRACKERS}
    runs = list(nested.record_under_kvm(directory, recordings).values())

    # What each checkpoint has yet to print. The emulated machine restores only the middle one of each run.
    rest = dict[tuple[Path, int], bytes]()
    middles = list[tuple[Path, int]]()
    for run in runs:
        cuts = simuboost("list", run).document["checkpoints"]
        rest |= {(run, cut["index"]): expected[cut["console_bytes"] :] for cut in cuts}
        middles.append((run, len(cuts) // 2))
    progress("restoring checkpoints under KVM and under TCG")
    kvm_points = list(rest) if nested.has_hardware() else middles
    restored = {
        "kvm": dict(zip(kvm_points, outputs_under_kvm(kvm_points), strict=True)),
        "tcg": dict(zip(rest, outputs_under_tcg(list(rest)), strict=True)),
    }

    rows = list[dict[str, Cell]]()
    wrong = 0
    for tracker, run in zip(TRACKERS, runs, strict=True):
        checkpoints = sum(point[0] == run for point in rest)
        wrong += (run / "console.log").read_bytes() != expected
        row: dict[str, Cell] = {"tracker": tracker, "checkpoints": checkpoints}
        for accelerator, outputs in restored.items():
            verdicts = [output == rest[point] for point, output in outputs.items() if point[0] == run]
            row[f"finish_under_{accelerator}"] = f"{sum(verdicts)} of {len(verdicts)}"
            wrong += verdicts.count(False)
        estimate = simuboost("simulate", run, "--analysis", "cache", "--window", "1M").document["estimate"]
        rows.append({**row, "windows_simulated": estimate["windows"]})
        wrong += estimate["windows"] < checkpoints - 2
    where = "this host's KVM" if nested.has_hardware() else "KVM in an emulated machine"
    card.table("linux", f"Linux on two vCPUs under {where}, QEMU {qemu_version(QEMU)}", rows)
    card.target("recordings, restores and estimates that went wrong", wrong, "==", 0)
    if wrong:
        raise FailedError(f"{wrong} recordings, restores or estimates of the Linux guest went wrong")


PARTS: dict[str, Callable[[Scorecard, Path], None]] = {"overhead": overhead, "trackers": trackers, "linux": linux}


def main() -> None:
    parts = chosen_parts(__doc__, list(PARTS)) or list(PARTS)
    kvm = next(check for check in simuboost("doctor", check=False).document["checks"] if check["name"] == "KVM")
    card = Scorecard("kvm")
    with workspace("kvm") as directory:
        for part in parts:
            if part != "linux" and not kvm["ok"]:
                print(f"SKIPPED {part}: {kvm['detail']}", file=sys.stderr)
                continue
            try:
                PARTS[part](card, directory)
            except nested.UnavailableError as error:
                print(f"SKIPPED {part}: {error}", file=sys.stderr)
    card.finish()


if __name__ == "__main__":
    main()
