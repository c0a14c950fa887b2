# SPDX-License-Identifier: MIT
"""Runs the named unittest modules for package.sh."""

import sys
import unittest
from collections.abc import Iterator
from typing import Any


def each_test(suite: Any) -> Iterator[unittest.TestCase]:
    if isinstance(suite, unittest.TestCase):
        yield suite
    else:
        for part in suite:
            yield from each_test(part)


def main() -> int:
    """Prints a line for each test: its result, its name, and the reason for a skip."""
    for test in each_test(unittest.defaultTestLoader.loadTestsFromNames(sys.argv[1:])):
        result = unittest.TestResult()
        test.run(result)
        name = test.id().rpartition(".test_")[2].replace("_", " ")
        for _, trace in result.errors + result.failures:
            print("".join(f"#\t{line}\n" for line in trace.splitlines()), end="")
        if result.skipped and result.wasSuccessful():
            print(f"skip\t{name}\t{result.skipped[0][1]}", flush=True)
        else:
            print(f"{'pass' if result.wasSuccessful() else 'fail'}\t{name}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
