#!/usr/bin/env python3
"""count_tests.py JUNIT_XML...: prints the slowest, skipped and failed tests of nextest's reports, and their counts.

Rust's test harness cannot skip a test that has started. A test that finds that the machine lacks something prints a
line that starts with SKIPPED, and nextest takes it for passed. Here it counts as skipped, even if a part of it ran.
"""

import re
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

SLOWEST_SHOWN = 10


@dataclass
class Test:
    name: str
    seconds: float
    failed: bool
    skip_reasons: list[str]


def read_report(path: Path) -> list[Test]:
    tests = []
    for case in ElementTree.parse(path).iter("testcase"):
        output = case.findtext("system-out", "") + "\n" + case.findtext("system-err", "")
        reasons = re.findall(r"^SKIPPED:? *(.*)", output, re.MULTILINE)
        tests.append(
            Test(
                name=f"[{path.stem}] {case.get('classname')} {case.get('name')}",
                seconds=float(case.get("time", 0)),
                failed=case.find("failure") is not None or case.find("error") is not None,
                skip_reasons=sorted(set(reasons)),
            )
        )
    return tests


def main() -> None:
    tests = [test for path in sys.argv[1:] for test in read_report(Path(path))]
    failed = [test for test in tests if test.failed]
    skipped = [test for test in tests if test.skip_reasons and not test.failed]
    for test in sorted(tests, key=lambda test: test.seconds, reverse=True)[:SLOWEST_SHOWN]:
        print(f"{test.seconds:5.0f} s {test.name}")
    for test in skipped:
        print(f"SKIPPED {test.name}: {'; '.join(test.skip_reasons)}")
    for test in failed:
        print(f"FAILED  {test.name}")
    passed = len(tests) - len(failed) - len(skipped)
    print(f"{passed} passed, {len(failed)} failed, {len(skipped)} skipped wholly or in part")


if __name__ == "__main__":
    main()
