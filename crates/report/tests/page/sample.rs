//! A made-up run with every analysis.

use serde_json::{Value, json};

const STEP: u64 = 100_000_000;

/// `text` stands wherever the guest or the user can choose the words.
pub fn document(intervals: u64, text: &str) -> Value {
    let checkpoints = (0..=intervals).map(|index| {
        json!({
            "index": index, "instructions": index * STEP, "seconds": index, "pause_ms": 3 + index % 3,
            "dirty_pages": 2000 + index % 5 * 700, "dirty_disk_bytes": index % 4 * 800_000,
            "stored_bytes": 400_000 + index % 5 * 90_000, "pages_logged": 2500, "cow_faults": 0,
            "savings": {"zero": 400_000, "free": 900_000, "duplicate_within": 100_000, "duplicate_earlier": 200_000,
                        "disk_backed": 700_000, "delta": 5_000_000, "compression": 3_000_000},
        })
    });
    let mut earlier = simulation(intervals, text);
    earlier["results"] = json!({text: {text: text}});
    earlier["intervals"][0]["error"] = json!(text);
    json!({
        "name": text, "description": text, "qemu": text, "memory_bytes": 512 << 20, "tracker": text, "ending": text,
        "checkpoints": Vec::from_iter(checkpoints), "simulations": [simulation(intervals, text), earlier],
    })
}

fn simulation(intervals: u64, text: &str) -> Value {
    let interval = |index: u64| {
        json!({
            "index": index, "end": index + 1, "instructions": STEP, "verified": true, "worker": index % 2,
            "attempts": 1, "start_seconds": index / 2 * 4, "load_seconds": 0.2, "simulate_seconds": 3.7,
            "results": results(STEP, 1 + index % 4, text),
        })
    };
    json!({
        "exact": true, "complete": true, "serial": false, "jobs": 2, "command_status": 0, "analyses": ["cache", text],
        "wall_seconds": intervals * 2, "merge_seconds": 0.1, "intervals": Vec::from_iter((0..intervals).map(interval)),
        "results": results(intervals * STEP, 2, text),
    })
}

fn results(instructions: u64, phase: u64, text: &str) -> Value {
    let kernel = instructions / 20 * phase;
    let user = instructions - kernel;
    let counts = |instructions: u64| json!({"instructions": instructions, "loads": instructions / 4, "stores": instructions / 8});
    let mut count = counts(instructions);
    (count["user"], count["kernel"]) = (counts(user), counts(kernel));
    let level = |size: u64, rarity: u64| json!({"accesses": instructions, "misses": kernel / rarity, "size": size, "ways": 8, "policy": "lru"});
    let tlb = json!({"accesses": instructions, "misses": kernel / 90, "entries": 64, "ways": 4, "policy": text});
    let pages = json!({"read": 900, "written": 400, "executed": 200, "touched": 1200});
    json!({
        "count": count,
        "cache": {"l1i": level(32_768, 9), "l1d": level(32_768, 5), "l2": level(1 << 20, 30), "llc": level(8 << 20, 300),
                  "itlb": tlb, "dtlb": tlb, "line": 64, "exact": true},
        "profile": {
            "instructions": instructions, "user": user, "kernel": kernel,
            "functions": [{"name": text, "object": text, "kernel": false, "instructions": user},
                          {"name": "clear_page", "object": "[kernel]", "kernel": true, "instructions": kernel}],
            "objects": [{"name": text, "kernel": false, "instructions": user}],
            "programs": [{"program": text, "processes": 1, "instructions": instructions}],
        },
        "workingset": {"page_size": 4096, "window": 10_000_000, "stride": 1, "total": pages, "peak": pages, "mean": pages,
                       "series": {"read": [900, 500], "written": [400, 90], "executed": [50, 200], "touched": [1200, 700]}},
        "bbv": {"window": 10_000_000, "windows": 120, "blocks": 41_210,
                "simpoints": [{"window": 7, "start": 70_000_000, "weight": 1.0}]},
        "trace": {"records": instructions * 11 / 8, "instructions": instructions, "bytes": kernel},
    })
}
