"""A group's pause and size for 1 to 8 guests that pass numbered datagrams round a ring, beside `savevm`.

pause     the group's standstill against stopping all guests and running `savevm` on each; the stored bytes
restarts  three guests under full load are killed, and restarted from each of 20 checkpoints
"""

import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median

import plain_qemu
from product import BINARY, MIB, QEMU, Document, FailedError, qemu_version, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress
from workloads import PROGRAMS

PARTS = ["pause", "restarts"]
SIZES = (1, 2, 4, 8)
MEMORY = "512M"
DATAGRAMS_PER_SECOND = 1000
INTERVALS = 10
SAVES = 3
RESTARTS = 20


def ring(directory: Path, guests: int, rate: int) -> Path:
    """Each guest sends to the next, until the network gets an uplink. One guest sends to itself."""
    program, config = directory / "traffic", directory / f"ring-{guests}.toml"
    if not program.exists():
        subprocess.run(["gcc", "-O2", "-o", program, PROGRAMS / "traffic.c"], check=True)
    tables = "".join(
        f"[machine.m{own}]\ncommand = '$T gate 10.0.2.2 & $T udp-send m{(own + 1) % guests} {rate} & "
        f"$T udp-receive m{(own - 1) % guests}; wait'\n"
        for own in range(guests)
    )
    config.write_text(f"memory = '{MEMORY}'\ncopy = ['{program}']\nenv.T = '{program}'\n{tables}")
    return config


def savevm_pause_ms(directory: Path, run: Path, guests: int) -> float:
    """The same guests under plain QEMU, joined by its own hub. They save at the same time, on all cores."""
    with ExitStack() as stack, ThreadPoolExecutor(guests) as pool:
        machines = stack.enter_context(plain_qemu.boot_group(directory, run, MEMORY))
        list(pool.map(lambda machine: machine.run_until(b"udp running"), machines))
        pauses = []
        for _ in range(SAVES):
            time.sleep(1)
            start = time.monotonic()
            for step in (lambda each: each.call("stop"), plain_qemu.Machine.save, lambda each: each.call("cont")):
                list(pool.map(step, machines))
            pauses.append(1000 * (time.monotonic() - start))
    return median(pauses)


def pause_and_size(card: Scorecard, directory: Path) -> Document:
    rows: list[dict[str, Cell]] = []
    stored, headlines = dict[int, int](), Document()
    for guests in SIZES:
        progress(f"recording {guests} guests")
        run, config = directory / f"{guests}.run", ring(directory, guests, DATAGRAMS_PER_SECOND)
        listing = simuboost("record", "--config", config, "--duration", f"{INTERVALS}s", "-o", run).document
        cuts = listing["checkpoints"][1:-1]
        pause, stored[guests] = median(cut["pause_ms"] for cut in cuts), listing["stored_bytes"]
        restart = simuboost("restore", run, INTERVALS // 2, "--duration", "1ms").document["load_seconds"]
        progress(f"saving {guests} guests with savevm")
        peer = savevm_pause_ms(directory, run, guests)
        figures = {"pause_ms": pause, "savevm_pause_ms": peer, "stored_MiB": stored[guests] / MIB}
        rows.append({"guests": guests, "frames": cuts[-1]["frames"]["sent"], **figures, "restart_seconds": restart})
        card.target(f"savevm's pause / ours, {guests} guests", peer / pause, ">=", 20)
        headlines = {f"pause_ms_{guests}": pause, f"savevm_pause_ms_{guests}": peer}
    card.table("sizes", f"{INTERVALS} intervals of 1 s, {MEMORY} each, medians, QEMU {qemu_version(QEMU)}", rows)
    card.target("stored bytes, 8 guests / 1", stored[8] / stored[1], "<=", 3)
    return {**headlines, "stored_bytes_1": stored[1], "stored_bytes_8": stored[8]}


def restarts(card: Scorecard, directory: Path) -> Document:
    progress("recording under load")
    run, config = directory / "killed.run", ring(directory, 3, 0)
    command: list[str | Path] = [BINARY, "record", "--qemu", QEMU, "--config", config, "--interval", "200ms", "-o", run]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as recorder:
        while len(cuts := simuboost("list", run, check=False).document.get("checkpoints", [])) < RESTARTS + 3:
            if recorder.poll() is not None:
                raise FailedError("the recording ended early")
            time.sleep(0.2)
        recorder.kill()
    totals = {"restarts": RESTARTS, "restarts_ok": 0, "frames_lost": 0, "frames_repeated": 0}
    for cut in cuts[-RESTARTS:]:
        progress(f"restarting from checkpoint {cut['index']}")
        outcome = simuboost("restore", run, cut["index"], "--network", "user", "--duration", "200s", check=False)
        counts = [list(map(int, found)) for found in re.findall(r"(\d+) lost (\d+) repeated (\d+)", outcome.messages)]
        sent = sorted(map(int, re.findall(r"udp sent (\d+)", outcome.messages)))
        totals["restarts_ok"] += outcome.status == 0 and len(sent) == 3 and sent == sorted(each[0] for each in counts)
        totals["frames_lost"] += sum(each[1] for each in counts)
        totals["frames_repeated"] += sum(each[2] for each in counts)
    in_flight = sum(cut["frames"]["in_flight"] for cut in cuts[-RESTARTS:])
    card.table("restarts", "3 guests under full load", [{**totals, "frames_in_flight": in_flight}])
    card.target("restarts that ended well", totals["restarts_ok"], "==", RESTARTS)
    card.target("frames lost or repeated", totals["frames_lost"] + totals["frames_repeated"], "==", 0)
    return totals


def main() -> None:
    parts = chosen_parts(__doc__, PARTS) or PARTS
    card, headlines = Scorecard("network"), dict[str, float]()
    with workspace("network") as directory:
        if "pause" in parts:
            headlines |= pause_and_size(card, directory)
        if "restarts" in parts:
            headlines |= restarts(card, directory)
    card.finish(**headlines)


if __name__ == "__main__":
    main()
