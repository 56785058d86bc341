"""The KVM paths.

trackers  What each tracker and activation costs a bare-metal guest, which any KVM runs.
linux     The whole path with a Linux guest. It needs a KVM with VT-x or SVM beneath it.
"""

import statistics
import subprocess
import sys
from pathlib import Path

from product import BINARY, QEMU, ROOT, FailedError, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

TRACKERS = ("log", "cow", "kvm --activation early", "kvm --activation late")
FAST = ("--mode", "fast", "--accel", "kvm")
RUNS = 3
SCRIPT = """work() { for i in $(seq 40); do seq $i 400000 | gzip > $1; sync; md5sum < $1; done; }
    work a > one & work b; wait; md5sum one"""


def bare_metal(directory: Path) -> list[str]:
    source, code, image, disk = ROOT / "crates/simuboost/tests/programs/bare_metal.s", *map(directory.joinpath, "oid")
    # With many more pages, a tracker that faults on each would spend a whole short interval on that.
    sizes = "-Wa,--defsym,ROUNDS=500,--defsym,WRITES=2000000,--defsym,AREA_BYTES=2097152"
    subprocess.run(["cc", "-c", sizes, source, "-o", code], check=True)
    subprocess.run(["objcopy", "-O", "binary", "-j", ".text", code, image], check=True)
    disk.write_bytes(bytes(1 << 20))
    firmware = ["--qemu-arg", "-bios", "--qemu-arg", "qboot.rom"]
    return ["--memory", "64M", "--disk", str(disk), "--kernel", str(image), *firmware]


def trackers(card: Scorecard, directory: Path) -> None:
    guest, rows, checksums = bare_metal(directory), list[dict[str, Cell]](), set[str]()
    for interval in ("100ms", "1s"):
        for tracker in TRACKERS:
            progress(f"recording with --tracker {tracker} --interval {interval}")
            runs = [directory / f"{len(rows)}-{number}.run" for number in range(RUNS)]
            options = (*FAST, "--interval", interval, "--tracker", *tracker.split())
            fastest = min((record(run, guest, *options).document for run in runs), key=lambda it: it["record_seconds"])
            checksums.update((run / "console.log").read_text() for run in runs)
            cuts = fastest["checkpoints"][1:]
            counts = {name: sum(cut[name] for cut in cuts) for name in ("dirty_pages", "write_faults", "cow_faults")}
            rows.append(
                {
                    "tracker": tracker,
                    "interval": interval,
                    "seconds": fastest["record_seconds"],
                    "median_pause_ms": statistics.median(cut["pause_ms"] for cut in cuts),
                    **counts,
                }
            )
    card.table("trackers", f"Random writes to 2 MiB under KVM, fastest of {RUNS}, QEMU {qemu_version(QEMU)}", rows)
    card.target("different checksums", len(checksums), "==", 1)


def finishes(run: Path, index: int, accelerator: str, expected: bytes) -> bool:
    command = [str(BINARY), "restore", str(run), str(index), "--accel", accelerator, "--qemu", QEMU, "--duration", "1h"]
    restored = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return restored.returncode == 0 and restored.stdout == expected


def linux(card: Scorecard, directory: Path) -> None:
    expected = subprocess.run(["sh", "-c", SCRIPT], cwd=directory, capture_output=True, check=True).stdout
    rows, wrong = list[dict[str, Cell]](), 0
    for tracker in TRACKERS:
        progress(f"recording Linux on two vCPUs with --tracker {tracker}")
        run = directory / f"linux-{len(rows)}.run"
        options = (*FAST, "--cpus", "2", "--tracker", *tracker.split())
        cuts = record(run, ["--", "sh", "-c", SCRIPT], *options).document["checkpoints"]
        wrong += (run / "console.log").read_bytes() != expected
        row: dict[str, Cell] = {"tracker": tracker, "checkpoints": len(cuts)}
        for name in ("kvm", "tcg"):
            progress(f"restoring each checkpoint under {name}")
            right = sum(finishes(run, cut["index"], name, expected[cut["console_bytes"] :]) for cut in cuts)
            row[f"finish_under_{name}"] = right
            wrong += len(cuts) - right
        estimate = simuboost("simulate", run, "--analysis", "cache", "--window", "5M").document["estimate"]
        rows.append({**row, "windows_simulated": estimate["windows"]})
        wrong += estimate["windows"] < len(cuts) - 2
    card.table("linux", f"Linux on two vCPUs, QEMU {qemu_version(QEMU)}", rows)
    card.target("recordings, restores and estimates that went wrong", wrong, "==", 0)
    if wrong:
        raise FailedError(f"{wrong} recordings, restores or estimates of the Linux guest went wrong")


def main() -> None:
    parts = chosen_parts(__doc__, ["trackers", "linux"]) or ["trackers", "linux"]
    checks = {check["name"]: check for check in simuboost("doctor", check=False).document["checks"]}
    card = Scorecard("kvm")
    with workspace("kvm") as directory:
        for part in parts:
            need = checks["KVM" if part == "trackers" else "Linux on KVM"]
            if need["ok"]:
                (trackers if part == "trackers" else linux)(card, directory)
            else:
                print(f"SKIPPED {part}: {need['detail']}", file=sys.stderr)
    card.finish()


if __name__ == "__main__":
    main()
