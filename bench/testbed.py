"""The cluster of scripts/cluster.sh, with the producer's link shaped to 1 Gbit/s."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from product import BINARY, QEMU, ROOT, Argument, Document, FailedError


class Testbed:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.private = directory / "producer"
        """No node sees this."""

    def on(self, host: str, *command: Argument) -> list[str]:
        return [str(self.directory / "on"), host, *map(str, command)]

    def output(self, host: str, *command: Argument) -> str:
        done = subprocess.run(self.on(host, *command), stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode != 0:
            raise FailedError(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{done.stderr[-2000:]}")
        return done.stdout

    def simuboost(self, verb: str, *arguments: Argument) -> Document:
        """Runs one verb on the producer."""
        qemu = ["--qemu", QEMU] if verb in ("run", "record", "simulate") else []
        # The working copy of a run in S3 belongs with the rest, not in the user's cache.
        cache = [f"SIMUBOOST_CACHE={self.private}/cache"] if verb == "simulate" else []
        document: Document = json.loads(
            self.output("producer", "env", *cache, BINARY, verb, "--json", *qemu, *arguments)
        )
        return document

    def bytes_sent(self) -> int:
        """All that has left the producer, with the Ethernet, IP and transport headers of every packet."""
        return int(json.loads(self.output("producer", "tc", "-j", "-s", "qdisc", "show", "dev", "eth0"))[0]["bytes"])


@contextmanager
def testbed(parent: Path, nodes: int, processors: int, *extras: str) -> Iterator[Testbed]:
    command = [str(ROOT / "scripts/cluster.sh"), str(nodes), str(processors), "1500", *extras]
    environment = {**os.environ, "TMPDIR": str(parent)}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=environment) as script:
        directory = script.stdout.readline().rstrip("\n") if script.stdout else ""
        if not directory:
            sys.exit("the cluster did not start")
        bed = Testbed(Path(directory))
        shape = ["tbf", "rate", "1gbit", "burst", "256kb", "latency", "20ms"]
        bed.output("producer", "tc", "qdisc", "add", "dev", "eth0", "root", *shape)
        yield bed
