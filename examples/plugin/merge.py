#!/usr/bin/env python3
"""Adds up opcodes.txt over the interval directories given as arguments, and prints JSON, most frequent first."""

import json
import sys
from collections import Counter
from pathlib import Path


def main() -> None:
    total: Counter[str] = Counter()
    for interval in sys.argv[1:]:
        for line in Path(interval, "opcodes.txt").read_text().splitlines():
            mnemonic, count = line.split()
            total[mnemonic] += int(count)
    print(json.dumps(dict(sorted(total.items(), key=lambda item: (-item[1], item[0])))))


if __name__ == "__main__":
    main()
