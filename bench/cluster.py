"""What each transport costs the producer's 1 Gbit/s link, a node's load time and the recorder's pauses.

A real Slurm cluster, MinIO and GlusterFS run in network namespaces on this machine, which takes root. Loads are
measured with eager restore: that is what a user without access to /dev/userfaultfd gets, and with it a load includes
the whole checkpoint. Lazy restore is listed too; it moves the wait for pages into the simulation time.
"""

import subprocess
import sys
from dataclasses import dataclass
from statistics import median

from product import MIB, QEMU, Argument, Document, FailedError, qemu_version, workspace
from scorecard import Cell, Scorecard, chosen_parts, percentile, progress
from testbed import Testbed, testbed
from workloads import PROGRAMS

PARTS = ["targets", "peers", "pauses"]
NODES = 6
PROCESSORS = 2
GUEST_MIB, USED_MIB, WRITTEN_MIB, READS_PER_PAGE = 256, 128, 512, 4000
INTERVAL = "400ms"
ANALYSIS = ("--analysis", "cache")
# One worker on each node, and no two jobs on one.
ALL_NODES = ("--on", "slurm", "--nodes", NODES, "--jobs", NODES, "--sbatch-arg=--exclusive")
ONE_NODE = ("--on", "slurm", "--nodes", 1, "--jobs", PROCESSORS)
EAGER = ("--restore", "eager")
PRODUCER = "192.0.2.1"


@dataclass
class Trial:
    document: Document
    sent_bytes: int

    def seconds(self, field: str) -> float:
        return float(median(interval[field] for interval in self.document["intervals"]))

    def row(self, name: str, stored_bytes: int) -> dict[str, Cell]:
        nodes = self.document.get("cluster", {}).get("nodes", [])
        return {
            "transport": name,
            "nodes": len({node["name"] for node in nodes}) or None,
            "restore": self.document["restore"],
            "sent_MiB": self.sent_bytes / MIB,
            "sent_per_stored": self.sent_bytes / stored_bytes,
            "lost_datagrams": sum(node["lost_datagrams"] for node in nodes),
            "load_seconds": self.seconds("load_seconds"),
            "simulate_seconds": self.seconds("simulate_seconds"),
            "wall_seconds": self.document["wall_seconds"],
        }


def guest(bed: Testbed, written_mib: int) -> list[Argument]:
    program = bed.private / "rewriter"
    if not program.exists():
        subprocess.run(["gcc", "-O2", "-o", program, PROGRAMS / "rewriter.c"], check=True)
    return ["--interval", INTERVAL, "--memory", f"{GUEST_MIB}M", "--", program, USED_MIB, written_mib, READS_PER_PAGE]


def simulate(bed: Testbed, name: str, *arguments: Argument) -> Trial:
    progress(f"simulating: {name}")
    before = bed.bytes_sent()
    trial = Trial(bed.simuboost("simulate", *arguments, *ANALYSIS, "--fresh"), bed.bytes_sent() - before)
    if "--sbatch-arg=--exclusive" in arguments and len({i["node"] for i in trial.document["intervals"]}) != NODES:
        raise FailedError(f"not all {NODES} nodes took part: {trial.document['cluster']}")
    return trial


def simulate_from_store(bed: Testbed, name: str, store: Argument) -> Trial:
    """The upload counts as sent, and so do the results, which go to the store too."""
    before = bed.bytes_sent()
    bed.simuboost("copy", bed.private / "run", store)
    document = simulate(bed, name, store, *ALL_NODES, *EAGER, "--transport", "store").document
    return Trial(document, bed.bytes_sent() - before)


def whole_images(bed: Testbed, intervals: int, stored_bytes: int) -> dict[str, Cell]:
    """All nodes fetch an image at once. That round is measured, and its bytes are scaled to one image an interval."""
    progress("sending whole images")
    image, program = bed.private / "ram", [sys.executable, str(PROGRAMS / "whole_image.py")]
    bed.simuboost("export", bed.private / "run", intervals // 2, "--ram", image)
    before = bed.bytes_sent()
    serve = bed.on("producer", *program, "serve", PRODUCER, image, NODES)
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        port = server.stdout.readline().strip() if server.stdout else ""
        fetches = [bed.on(f"n{node + 1}", *program, "fetch", PRODUCER, port) for node in range(NODES)]
        clients = [subprocess.Popen(fetch, stdout=subprocess.PIPE) for fetch in fetches]
        seconds = [float(client.communicate()[0]) for client in clients]
    sent = (bed.bytes_sent() - before) / NODES * intervals
    figures = {"sent_MiB": sent / MIB, "sent_per_stored": sent / stored_bytes, "load_seconds": median(seconds)}
    return {"transport": "whole images", "nodes": NODES, **figures}


def other_ways(bed: Testbed) -> list[tuple[str, Trial]]:
    run, trials = bed.private / "run", []
    if (bed.directory / "s3").exists():
        trials.append(("S3 (MinIO)", simulate_from_store(bed, "S3", "s3://runs/run")))
    else:
        progress("SKIPPED: S3, because MinIO is not installed")
    trials.append(("GlusterFS", simulate_from_store(bed, "GlusterFS", bed.directory / "gluster/run")))
    for transport in ("multicast", "pull"):
        trials.append((transport, simulate(bed, f"{transport}, lazily", run, *ALL_NODES, "--transport", transport)))
    return trials


def transports(bed: Testbed, card: Scorecard, peers: bool) -> Document:
    progress("recording")
    run = bed.private / "run"
    listing = bed.simuboost("record", "-o", run, *guest(bed, WRITTEN_MIB))
    stored, intervals = listing["stored_bytes"], len(listing["checkpoints"]) - 1
    local = simulate(bed, "locally", run, "--jobs", PROCESSORS, *EAGER)
    one = simulate(bed, "multicast to one node", run, *ONE_NODE, *EAGER)
    multicast = simulate(bed, "multicast", run, *ALL_NODES, *EAGER)
    pull = simulate(bed, "pull", run, *ALL_NODES, *EAGER, "--transport", "pull")
    trials = [("local", local), ("multicast", one), ("multicast", multicast), ("pull", pull)]
    if peers:
        trials += other_ways(bed)
    rows = [trial.row(name, stored) for name, trial in trials]
    if peers:
        rows.append(whole_images(bed, intervals, stored))
    title = f"{intervals} intervals of {INTERVAL} in {GUEST_MIB} MiB, {stored / MIB:.0f} MiB stored, medians"
    card.table("transports", f"{title}, QEMU {qemu_version(QEMU)}", rows)

    equal = all(trial.document["results"] == local.document["results"] for _, trial in trials)
    load = multicast.seconds("load_seconds")
    card.target("multicast to 1 node / stored bytes", one.sent_bytes / stored, "<=", 1.1)
    card.target(f"multicast to {NODES} nodes / stored bytes", multicast.sent_bytes / stored, "<=", 1.1)
    card.target(f"multicast to {NODES} nodes / to 1 node", multicast.sent_bytes / one.sent_bytes, "<=", 1.1)
    card.target("multicast load / simulation time", load / multicast.seconds("simulate_seconds"), "<=", 0.1)
    card.target("multicast load / pull load", load / pull.seconds("load_seconds"), "<=", 1.0)
    card.target("results equal the local ones", int(equal), "==", 1)
    return {
        "stored_bytes": stored,
        "multicast_bytes_1_node": one.sent_bytes,
        "multicast_bytes_6_nodes": multicast.sent_bytes,
        "pull_bytes_6_nodes": pull.sent_bytes,
        "multicast_load_seconds": load,
        "pull_load_seconds": pull.seconds("load_seconds"),
        "results_equal": equal,
    }


def pauses(bed: Testbed, card: Scorecard) -> None:
    """Each interval is replayed and verified while the recording goes on."""
    gluster = bed.directory / "gluster"
    ways: dict[str, list[Argument]] = {
        "no simulation": ["record"],
        "multicast": ["run", *ALL_NODES],
        "pull": ["run", *ALL_NODES, "--transport", "pull"],
        "S3, uploaded behind": ["run", *ALL_NODES, "--store", "s3://runs/behind"],
        "GlusterFS, uploaded behind": ["run", *ALL_NODES, "--store", gluster / "behind"],
        "GlusterFS, written directly": ["run", *ALL_NODES, "--transport", "store", "-o", gluster / "direct"],
    }
    rows: list[dict[str, Cell]] = []
    for number, (name, (verb, *arguments)) in enumerate(ways.items()):
        if name.startswith("S3") and not (bed.directory / "s3").exists():
            continue
        progress(f"recording: {name}")
        output = [] if "-o" in arguments else ["-o", str(bed.private / f"pauses-{number}")]
        listing = bed.simuboost(str(verb), *arguments, *output, *guest(bed, WRITTEN_MIB // 4))
        each = [checkpoint["pause_ms"] for checkpoint in listing["checkpoints"][1:]]
        figures = {"checkpoints": len(each), "median_ms": percentile(each, 50), "longest_ms": max(each)}
        rows.append({"transport": name, **figures, "record_seconds": listing["record_seconds"]})
    card.table("pauses", f"The recorder's pauses, with {NODES} nodes on the same processors", rows)


def main() -> None:
    parts = chosen_parts(__doc__, PARTS) or PARTS
    card, headline = Scorecard("cluster"), {}
    with workspace("cluster") as directory, testbed(directory, NODES, PROCESSORS, "gluster") as bed:
        if "targets" in parts or "peers" in parts:
            headline = transports(bed, card, peers="peers" in parts)
        if "pauses" in parts:
            pauses(bed, card)
    card.finish(**headline)


if __name__ == "__main__":
    main()
