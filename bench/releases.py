"""Builds the QEMU of each Debian suite from source, with QEMU's defaults and so without modules, and tries it.

Each runs `doctor` and the soak on a quiet host. Then every analysis of one recording must give the same with two jobs
as with --serial. Those named in AARCH64 do that for an AArch64 guest too.
"""

import shutil
import subprocess
from collections import Counter
from pathlib import Path

import soak
from product import ROOT, qemu_version, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

SUITES = ["bookworm", "trixie", "trixie-backports"]
AARCH64 = ["trixie-backports"]
ANALYSES = ["count", "cache:by=function", "branch", "reuse", "workingset", "bbv", "profile", "events", "trace"]
WORK = "seq 3000 | sort -r | gzip > f; sync"


def build(suite: str) -> dict[str, str]:
    """The program for each guest architecture."""
    arches = ["x86_64", *(["aarch64"] if suite in AARCH64 else [])]
    command = [str(ROOT / "scripts/build-qemu.sh"), suite, *arches]
    programs = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    return dict(zip(arches, programs, strict=True))


def analyses_that_agree(directory: Path, qemu: str, arch: str) -> int:
    run = directory / "analyses.run"
    options = ["--arch", arch, "--isolate", "--memory", "192M", "--interval", "50ms", "-o", str(run)]
    simuboost("record", *options, "--", "sh", "-c", WORK, qemu=qemu)
    chosen = [word for analysis in ANALYSES for word in ("--analysis", analysis)]
    serial = simuboost("simulate", run, "--serial", *chosen, qemu=qemu).document["results"]
    parallel = simuboost("simulate", run, "--jobs", 2, *chosen, qemu=qemu).document["results"]
    shutil.rmtree(run)
    differing = [name for name in serial if serial[name] != parallel[name] or "unavailable" in serial[name]]
    if differing:
        progress(f"these differ or are unavailable: {', '.join(differing)}")
    return len(serial) - len(differing)


def main() -> None:
    card = Scorecard("releases")
    rows: list[dict[str, Cell]] = []
    with workspace("releases") as directory:
        for suite in chosen_parts(__doc__, SUITES) or SUITES:
            programs = build(suite)
            version = qemu_version(programs["x86_64"])
            for arch, qemu in programs.items():
                progress(f"QEMU {version}, {arch}: doctor, and every analysis")
                status = simuboost("doctor", "--arch", arch, "--qemu", qemu, check=False).status
                card.target(f"QEMU {version}, {arch}: doctor's exit status", status, "==", 0)
                agreeing = analyses_that_agree(directory, qemu, arch)
                card.target(f"QEMU {version}, {arch}: analyses equal to the serial ones", agreeing, "==", len(ANALYSES))
            total: Counter[str] = Counter()
            for guest in soak.GUESTS:
                progress(f"QEMU {version}: soak with the {guest} guest")
                total.update(soak.soak(directory, programs["x86_64"], guest))
            rows.append({"qemu": version, **total})
            card.target(f"QEMU {version}: verified at the first try", total["first_try"], "==", total["intervals"])
            card.target(f"QEMU {version}: failed runs", total["failed_runs"], "==", 0)
    card.table("soak", f"Intervals of {soak.INTERVAL_MS} ms", rows)
    card.finish()


if __name__ == "__main__":
    main()
