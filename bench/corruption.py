"""Changes one byte of one file of a run, or cuts the file short, and checks what each command makes of that."""

import random
from collections import Counter
from pathlib import Path

from churn import Guest, Reference
from product import simuboost
from scorecard import progress

KINDS = {"pack": 12, "manifest": 4, "store.json": 1, "run.json": 2, "base image": 1}
"""With their shares of the trials."""


def _choose(kind: str, run: Path, guest: Guest, dice: random.Random) -> Path:
    if kind == "base image":
        return guest.image
    return dice.choice(sorted(run.glob({"pack": "packs/*", "manifest": "checkpoints/*.json"}.get(kind, kind))))


def _spoil(content: bytes, dice: random.Random) -> bytes:
    # A pack's index is a small part of it, and would otherwise hardly be hit.
    offset = dice.randrange(max(0, len(content) - 64) if dice.random() < 0.25 else 0, len(content))
    if dice.random() < 0.25:
        return content[:offset]
    change = 1 << dice.randrange(8) if dice.random() < 0.5 else dice.randint(1, 255)
    return content[:offset] + bytes([content[offset] ^ change]) + content[offset + 1 :]


def trial(kind: str, guest: Guest, reference: Reference, dice: random.Random) -> Counter[str]:
    run = reference.copy(guest.directory / "corrupt")
    file = _choose(kind, run, guest, dice)
    content = file.read_bytes()
    file.write_bytes(_spoil(content, dice))

    verdict = simuboost("verify", run, check=False)
    problems = verdict.document.get("problems", [])
    named = [problem["file"] for problem in problems] or [verdict.document.get("error", "")]
    reported = verdict.status == 1 and any(file.name in name for name in named)
    # Another format version is refused as a whole.
    refused = reference.states.keys() if "error" in verdict.document else set()
    affected = {index for problem in problems for index in problem["checkpoints"]} | refused
    states = {index: guest.state(run, index) for index in reference.states}
    wrong = [index for index, state in states.items() if state not in (None, reference.states[index])]
    unnamed = [index for index, state in states.items() if state is None and index not in affected]
    harmless = verdict.status == 0 and states == reference.states

    tally = Counter(trials=1, reported=int(reported), harmless=int(harmless), wrong_data=len(wrong))
    tally.update(missed=int(not (reported or harmless) or bool(unnamed)))
    if kind in ("pack", "manifest"):
        repair = simuboost("repair", run, check=False)
        kept = repair.document.get("kept", [])
        tally.update(fully_repaired=int(kept == list(states)))
        tally.update(bad_repairs=int(repair.status != 0 or not states.keys() - affected <= set(kept)))
        tally.update(wrong_data=sum(guest.state(run, index) != reference.states[index] for index in kept[:1]))
    if tally["missed"] or tally["wrong_data"] or tally["bad_repairs"]:
        progress(f"{file}: {dict(tally)}, {verdict.document}")
    file.write_bytes(content)
    return tally
