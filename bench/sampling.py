"""Sampled simulation of fast-mode recordings, against the exact-mode result of the same programs."""

from pathlib import Path

import workloads
from product import QEMU, Document, qemu_version, record, simuboost, workspace
from scorecard import Cell, Scorecard, chosen_parts, progress

CACHE = ("--analysis", "cache")
LEVELS = ("l1d", "llc")
INTERVAL = "25ms"
SIMULATED_SHARE = 0.099
WARMUP_SHARE = 0.4


def exact_rates(run: Path, guest: list[str]) -> dict[str, float]:
    """Misses per instruction."""
    cache = simuboost("run", *CACHE, "-o", run, *guest).document["results"]["cache"]
    return {level: cache[level]["misses"] / cache["l1i"]["accesses"] for level in LEVELS}


def sampled(run: Path, guest: list[str]) -> Document:
    """One window in each interval, which together take a fixed share of the instructions."""
    cuts = record(run, guest, "--mode", "fast", "--interval", INTERVAL).document["checkpoints"]
    each = SIMULATED_SHARE * cuts[-1]["instructions"] / (len(cuts) - 1)
    window = ("--window-warmup", int(each * WARMUP_SHARE), "--window", int(each * (1 - WARMUP_SHARE)))
    return simuboost("simulate", run, *CACHE, *window).document


def main() -> None:
    programs = chosen_parts(__doc__, list(workloads.SAMPLED)) or list(workloads.SAMPLED)
    rows: list[dict[str, Cell]] = []
    errors, held, shares = {level: list[float]() for level in LEVELS}, list[bool](), list[float]()
    with workspace("sampling") as directory:
        for name in programs:
            guest = workloads.SAMPLED[name](directory)
            progress(f"simulating {name} exactly")
            truth = exact_rates(directory / f"{name}-exact.run", guest)
            progress(f"sampling {name}")
            simulation = sampled(directory / f"{name}-fast.run", guest)
            estimate = simulation["estimate"]
            instructions = estimate["instructions"]
            shares.append(estimate["simulated_instructions"] / instructions)
            for level in LEVELS:
                rate = simulation["results"]["cache"][level]["misses"] / instructions
                low, high = (bound / instructions for bound in estimate["confidence"]["cache"][level]["misses"])
                errors[level].append(abs(rate / truth[level] - 1))
                held.append(low <= truth[level] <= high)
                rows.append(
                    {
                        "program": name,
                        "level": level,
                        "instructions": instructions,
                        "windows": estimate["windows"],
                        "exact_MPKI": truth[level] * 1000,
                        "sampled_MPKI": rate * 1000,
                        "low": low * 1000,
                        "high": high * 1000,
                        "error_percent": (rate / truth[level] - 1) * 100,
                        "interval_holds": "yes" if held[-1] else "no",
                    }
                )
    card = Scorecard("sampling")
    card.table("programs", f"Misses per 1,000 instructions, QEMU {qemu_version(QEMU)}", rows)
    print(f"  The 95% confidence interval held the exact figure {sum(held)} times of {len(held)}.")
    figures = {
        "worst_relative_error": (max(errors["l1d"]), 0.03),
        "worst_llc_relative_error": (max(errors["llc"]), 0.1),
        "simulated_fraction": (max(shares), 0.1),
    }
    for name, (value, bound) in figures.items():
        card.target(name, value, "<=", bound)
    card.finish(**{name: value for name, (value, _) in figures.items()}, confidence_held=sum(held) / len(held))


if __name__ == "__main__":
    main()
