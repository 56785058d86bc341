"""Ordinary commands, typed as on the host.

programs: each gives the host's output, and every interval verifies.
start:    how long `record -- true` takes beside an empty QEMU, also in a large directory, and what it stores.
changes:  a recording verifies although its files are rewritten and removed all the while.
"""

import os
import random
import shlex
import shutil
import subprocess
import sys
import threading
import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from product import MIB, QEMU, Document, qemu_version, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

STARTS = 15
LARGE_FILES = 100_000
LARGE_BYTES = 10 << 30

SOURCES = {
    "script.py": "import numpy\nprint(numpy.linalg.matrix_rank(numpy.arange(36.0).reshape(6, 6)), numpy.__version__)\n",
    "main.c": '#include <stdio.h>\nint twice(int);\nint main(void) { return printf("%d\\n", twice(21)) < 0; }\n',
    "twice.c": "int twice(int n) { return 2 * n; }\n",
    "Makefile": "app: main.o twice.o\n\t@$(CC) -o $@ $^\n\t@./$@\n%.o: %.c\n\t@$(CC) -c $<\n",
    "Main.java": "class Main { public static void main(String[] words) { System.out.println(6 * 7); } }\n",
    "app.js": 'console.log(require("fs").readFileSync("words.txt", "utf8").split("\\n").length)\n',
    "Cargo.toml": '[package]\nname = "small"\nversion = "0.1.0"\nedition = "2021"\n[workspace]\n',
    "src/main.rs": 'fn main() { println!("{}", (1..=9).sum::<u32>()); }\n',
    "vectors.c": """#include <immintrin.h>
        #include <stdio.h>
        int main(int count, char **words) {
            __m256i sums = _mm256_set1_epi32(count);
            for (int i = 0; i < 1000; i++) sums = _mm256_add_epi32(sums, _mm256_mullo_epi32(sums, sums));
            return printf("%d\\n", _mm256_extract_epi32(sums, 7)) < 0;
        }""",
    "words.txt": "".join(f"word{number * number % 97}\n" for number in range(20_000)),
}


@dataclass(frozen=True)
class Case:
    command: str
    check: str = "true"
    """Prints something about the files that the command wrote."""
    memory: str | None = None


CASES = {
    "Python with numpy": Case("python3 script.py"),
    "gcc": Case("gcc -O2 -c main.c", "md5sum main.o"),
    "make": Case("make -j2", "./app"),
    "gzip": Case("gzip -k words.txt", "md5sum words.txt.gz"),
    "java": Case("java Main"),
    "node": Case("node app.js"),
    "cargo": Case("cargo build --quiet", "target/debug/small", memory="1G"),
    "pipeline": Case("bash -c 'sort words.txt | uniq -c | sort -rn | head -3'"),
    "AVX2": Case("./vectors"),
}


def shell(script: str, directory: Path) -> str:
    done = subprocess.run(
        script, shell=True, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True
    )
    return done.stdout


def verified_at_once(run: Document) -> bool:
    return bool(run.get("exact")) and all(interval["attempts"] == 1 for interval in run["intervals"])


def make_project(directory: Path) -> Path:
    """Writes the sources, and activates a virtual environment that lies outside them."""
    project = directory / "project"
    for name, text in SOURCES.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(text)
    shell("javac Main.java && cc -O2 -mavx2 -o vectors vectors.c", project)
    shell(f"{sys.executable} -m venv environment && environment/bin/pip install --quiet numpy", directory)
    os.environ["PATH"] = f"{directory / 'environment/bin'}:{os.environ['PATH']}"
    # Under `make bench`, the inner make would say which directory it enters.
    for name in ("MAKEFLAGS", "MAKELEVEL", "MFLAGS"):
        os.environ.pop(name, None)
    return project


def programs(card: Scorecard, directory: Path) -> None:
    project = make_project(directory)
    rows: list[dict[str, Cell]] = []
    for number, (name, case) in enumerate(CASES.items()):
        progress(name)
        on_host = Path(shutil.copytree(project, directory / f"host-{number}"))
        expected = shell(case.command, on_host) + shell(case.check, on_host)
        run = directory / f"{number}.run"
        memory = ["--memory", case.memory] if case.memory else []
        with chdir(project):
            words = ["--analysis", "count", *memory, "-o", str(run), "--", *shlex.split(case.command)]
            outcome = simuboost("run", *words, check=False)
        is_same = outcome.status == 0
        if is_same:
            fetched = directory / f"guest-{number}"
            simuboost("export", run, "last", "--files", fetched)
            is_same = (run / "console.log").read_text() + shell(case.check, fetched) == expected
        else:
            progress(outcome.messages)
        card.target(f"{name}: the host's output", is_same, "==", 1)
        card.target(f"{name}: verifies", verified_at_once(outcome.document), "==", 1)
        rows.append(
            {
                "command": case.command,
                "instructions": outcome.document.get("results", {}).get("count", {}).get("instructions"),
                "record_s": outcome.document.get("record_seconds"),
                "run_s": outcome.wall_seconds,
                "stored_MiB": outcome.document.get("stored_bytes", 0) / MIB,
            }
        )
    card.table("programs", f"`run --analysis count`, QEMU {qemu_version(QEMU)}", rows)


def empty_qemu_seconds() -> float:
    start = time.monotonic()
    commands = b'{"execute": "qmp_capabilities"}{"execute": "quit"}'
    words = [QEMU, "-nodefaults", "-display", "none", "-S", "-qmp", "stdio"]
    subprocess.run(words, input=commands, stdout=subprocess.DEVNULL, check=True)
    return time.monotonic() - start


def fill(directory: Path, subdirectories: int) -> None:
    """The files are sparse, since nothing reads them. With no subdirectories they all lie in `directory` itself."""
    for number in range(LARGE_FILES):
        parent = directory / f"part-{number % subdirectories}" if subdirectories else directory
        parent.mkdir(parents=True, exist_ok=True)
        with (parent / f"file-{number}.dat").open("wb") as file:
            file.truncate(LARGE_BYTES // LARGE_FILES + 1)


def start(card: Scorecard, directory: Path) -> None:
    places = {name: directory / name for name in ("empty", "tree", "flat")}
    places["empty"].mkdir()
    fill(places["tree"], subdirectories=100)
    fill(places["flat"], subdirectories=0)
    os.sync()
    run = directory / "true.run"

    def record_in(place: Path) -> float:
        shutil.rmtree(run, ignore_errors=True)
        with chdir(place):
            return simuboost("record", "-o", run, "--", "true").wall_seconds

    record_in(places["empty"])
    stored_mib = sum(file.stat().st_blocks * 512 for file in run.rglob("*")) / MIB
    rounds = [[empty_qemu_seconds(), *map(record_in, places.values())] for _ in range(STARTS)]
    qemu, empty, tree, flat = map(median, zip(*rounds, strict=True))
    rows: list[dict[str, Cell]] = [
        {"what": "an empty QEMU starts and exits", "seconds": qemu},
        {"what": "record -- true", "seconds": empty},
        {"what": "among 100,000 files of 10 GiB, in 100 directories", "seconds": tree},
        {"what": "the same, all in the current directory itself", "seconds": flat},
    ]
    card.table("start", f"Medians of {STARTS} alternating runs, QEMU {qemu_version(QEMU)}", rows)
    card.target("record -- true, s", empty, "<=", max(1, 15 * qemu))
    card.target("in a large tree / in an empty directory", tree / empty, "<=", 1.2)
    card.target("in a large flat directory / in an empty one", flat / empty, "<=", 1.2)
    card.target("the run of true, MiB", stored_mib, "<=", 30)


def disturb(files: list[Path], done: threading.Event) -> None:
    choose = random.Random(0)
    while not done.wait(0.002):
        file = choose.choice(files)
        if choose.random() < 0.3:
            file.unlink(missing_ok=True)
        else:
            file.write_bytes(choose.randbytes(choose.randrange(1 << 19)))


def changes(card: Scorecard, directory: Path) -> None:
    place = directory / "changing"
    place.mkdir()
    files = [place / str(number) for number in range(200)]
    for file in files:
        file.write_bytes(bytes(range(256)) * 1024)
    run = directory / "changing.run"
    done = threading.Event()
    disturber = threading.Thread(target=disturb, args=(files, done))
    disturber.start()
    try:
        with chdir(place):
            script = "ls -l >/dev/null; md5sum *; true"
            document = simuboost(
                "run", "--interval", "100ms", "-o", run, "--", "sh", "-c", script, check=False
            ).document
    finally:
        done.set()
        disturber.join()
    failed_reads = (run / "console.log").read_text().count("md5sum: ")
    card.table(
        "changes", "Files that change", [{"intervals": len(document["intervals"]), "failed_reads": failed_reads}]
    )
    card.target("reads that met a change", failed_reads, ">=", 1)
    card.target("changing files: verifies", verified_at_once(document), "==", 1)


def main() -> None:
    parts = {"programs": programs, "start": start, "changes": changes}
    card = Scorecard("commands")
    with workspace("commands") as directory:
        for name in chosen_parts(__doc__, list(parts)) or parts:
            parts[name](card, directory)
    card.finish()


if __name__ == "__main__":
    main()
