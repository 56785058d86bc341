"""The guests that the benchmarks run. Each is the GUEST part of a simuboost command line."""

import random
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent / "programs"
TEST_PROGRAMS = PROGRAMS.parents[1] / "crates/simuboost/tests/programs"
INCLUDES = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"

SOAK_SCRIPTS = {
    "compute": "while :; do seq 200000 | gzip -9 | sha256sum; done",
    "disk": """for file in a b; do while :; do
                   dd if=/dev/urandom of=$file bs=16k count=20 oflag=direct conv=fsync
                   dd if=$file of=/dev/null bs=4k iflag=direct
                   dd if=/bin/busybox of=$file.copy bs=256k conv=fsync
               done 2>/dev/null & done; wait""",
    "fork": "while :; do for i in 1 2 3 4; do /bin/true | /bin/cat & done; wait; done",
    "idle": "while :; do sleep 1; done",
}


def soak(kind: str) -> list[str]:
    """Never ends."""
    return ["--memory", "256M", "--", "busybox", "sh", "-c", SOAK_SCRIPTS[kind]]


def database(rows: int = 100_000) -> list[str]:
    """sqlite3 loads and indexes a table, then runs transactions and reports on it. The work is linear in `rows`."""
    transactions = "".join(
        f"""BEGIN;
            UPDATE orders SET cents = cents + {batch}, state = 'paid' WHERE customer % 100 = {batch};
            DELETE FROM orders WHERE id BETWEEN {batch * rows // 20} AND {batch * rows // 20 + rows // 200};
            INSERT INTO orders(customer, product, cents, state, note)
                SELECT customer + 1, product, cents / 2, 'new', note FROM orders WHERE id % 97 = {batch};
            COMMIT;"""
        for batch in range(10)
    )
    script = f"""
        CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, product TEXT, cents INTEGER, state, note);
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
        INSERT INTO orders SELECT i, i * 7919 % 10007, 'product ' || (i * i % 997), i * 104729 % 9973, 'new',
            printf('deliver to %d Harbour Road, reference %08x', i * 31 % 499, i * 2654435761 % 4294967296) FROM n;
        CREATE INDEX by_customer ON orders(customer);
        CREATE INDEX by_product ON orders(product, cents);
        {transactions}
        SELECT product, sum(cents) FROM orders GROUP BY product ORDER BY 2 DESC LIMIT 1;
        SELECT state, count(DISTINCT customer) FROM orders GROUP BY state;"""
    return ["--", "sqlite3", "shop.db", script]


def _c_function(choose: random.Random, number: int) -> str:
    def value(depth: int) -> str:
        if depth == 0:
            return choose.choice(["a", "b", "sum", "item->key", f"table[a & {choose.randrange(64)}]", str(number + 3)])
        return f"({value(depth - 1)} {choose.choice('+-*^|&')} {value(depth - 1)})"

    statements = [
        f"for (struct item *at = item; at; at = at->next) sum += at->key * {value(2)};",
        f"for (unsigned i = 0; i < b; i++) table[i & 63] ^= {value(2)} + i;",
        f"if ({value(2)} > b) a = {value(2)}; else b += strlen(item->name);",
        f"switch (a % 5) {{ case 0: b = {value(1)}; break; case 2: a = {value(2)}; break; default: sum++; }}",
        f'if (sum == {choose.randrange(999)}) snprintf(item->name, sizeof item->name, "f{number} %u", {value(1)});',
        f"sum += f{choose.randrange(number + 1)}(item->next, {value(1)}, b / 2);",
    ]
    body = "\n    ".join(choose.sample(statements, 4))
    return (
        f"unsigned f{number}(struct item *item, unsigned a, unsigned b) {{\n"
        f"    unsigned sum = {number};\n    if (!item) return a;\n    {body}\n    return sum + a * b;\n}}\n"
    )


def compile_c(directory: Path, files: int = 3, functions: int = 12, includes: str = INCLUDES) -> list[str]:
    """gcc -O2 compiles generated C, which is the same on every call. The sources are written under `directory`."""
    sources = directory.resolve() / "sources"
    sources.mkdir(parents=True, exist_ok=True)
    prelude = (
        includes + "struct item { struct item *next; unsigned key; char name[32]; };\nextern unsigned table[64];\n"
    )
    paths = [sources / f"unit{index}.c" for index in range(files)]
    for index, path in enumerate(paths):
        choose = random.Random(index)
        path.write_text(prelude + "".join(_c_function(choose, number) for number in range(functions)))

    def ask_gcc(*question: str | Path) -> str:
        return subprocess.run(["gcc", *question], capture_output=True, text=True, check=True).stdout.strip()

    headers = [word for word in ask_gcc("-O2", "-M", paths[0]).split() if word.endswith(".h")]
    needed = [str(sources), ask_gcc("-print-prog-name=cc1"), shutil.which("as") or "as", *headers]
    return [*(word for path in needed for word in ("--copy", path)), "--", "gcc", "-O2", "-c", *map(str, paths)]


def make_c_files(directory: Path) -> list[str]:
    """make compiles 20 generated C files, two at a time."""
    declarations = (
        "#include <stddef.h>\nsize_t strlen(const char *);\nint snprintf(char *, size_t, const char *, ...);\n"
    )
    copies = compile_c(directory / "make", files=20, functions=1, includes=declarations)
    copies = copies[: copies.index("--")]
    sources = directory.resolve() / "make/sources"
    (sources / "Makefile").write_text("all: $(patsubst %.c,%.o,$(wildcard *.c))\n%.o: %.c\n\tgcc -c $<\n")
    return [*copies, "--copy", shutil.which("gcc") or "gcc", "--", "make", "-s", "-j2", "-C", str(sources)]


def dirtier(directory: Path, memory: str, used_mib: int, pages_per_second: int, seconds: int) -> list[str]:
    """Fills `used_mib` with random bytes, prints "filled", then writes to scattered pages at a steady rate."""
    program = directory.resolve() / "dirtier"
    if not program.exists():
        subprocess.run(["gcc", "-O2", "-o", program, PROGRAMS / "dirtier.c"], check=True)
    return ["--memory", memory, "--", str(program), str(used_mib), str(pages_per_second), str(seconds)]


def reader(directory: Path, memory_mib: int) -> list[str]:
    """Reads incompressible files of half its RAM size from the base image."""
    data = directory.resolve() / "incompressible"
    data.mkdir(exist_ok=True)
    choose = random.Random(0)
    for index in range(memory_mib // 2 // 8):
        (data / str(index)).write_bytes(choose.randbytes(8 << 20))
    command = ["busybox", "sh", "-c", 'cat "$0"/* >/dev/null', str(data)]
    return ["--memory", f"{memory_mib}M", "--copy", str(data), "--", *command]


def _log_file(directory: Path, mib: int) -> str:
    """A web server's log, which is the same on every call."""
    path, choose = directory.resolve() / f"access-{mib}.log", random.Random(0)
    words = ["".join(choose.choices("abcdefghijklmnopqrstuvwxyz", k=choose.randrange(3, 10))) for _ in range(5000)]
    with path.open("w") as log:
        while log.tell() < mib << 20:
            address = f"10.{choose.randrange(4)}.{choose.randrange(256)}.{choose.randrange(256)}"
            page = "/".join(words[int(choose.paretovariate(0.6)) % len(words)] for _ in range(3))
            log.write(
                f'{address} - - "GET /{page} HTTP/1.1" {choose.choice([200, 200, 404])} {choose.randrange(9999)}\n'
            )
    return str(path)


def on_log(mib: int, *command: str) -> Callable[[Path], list[str]]:
    """A command whose last argument is such a log."""

    def guest(directory: Path) -> list[str]:
        path = _log_file(directory, mib)
        return ["--copy", path, "--", *command, path]

    return guest


def pipeline(directory: Path, mib: int = 3) -> list[str]:
    """Four programs work on a log at once."""
    path = _log_file(directory, mib)
    return ["--copy", path, "--", "sh", "-c", f"cut -d' ' -f1,5 {path} | tr a-z A-Z | gzip | md5sum"]


def python_word_count(directory: Path) -> list[str]:
    """The system's Python counts the words of a log."""
    python = "/usr/bin/python3"
    ask = [python, "-c", "import encodings; print(encodings.__path__[0])"]
    encodings = Path(subprocess.run(ask, capture_output=True, text=True, check=True).stdout.strip())
    path = _log_file(directory, 2)
    script = f"""
counts = {{}}
for line in open({path!r}):
    for word in line.replace("/", " ").split():
        counts[word] = counts.get(word, 0) + 1
print(sorted(counts, key=counts.get)[-3:])"""
    # Python finds its library by os.py.
    copies = [
        word for needed in (encodings, encodings.parent / "os.py", path, python) for word in ("--copy", str(needed))
    ]
    return [*copies, "--", python, "-S", "-c", script]


SAMPLED: dict[str, Callable[[Path], list[str]]] = {
    "gzip": on_log(16, "gzip", "--keep"),
    "xz": on_log(4, "xz", "--keep", "-T1", "-2"),
    "sqlite3": lambda _: database(rows=35_000),
}
