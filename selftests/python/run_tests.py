# SPDX-License-Identifier: MIT
"""run_tests.py [--fork] MODULE...: runs unittest modules for the scripts beside it.

It prints a line for each test: its result, its name, and the reason for a skip. With --fork each
test has a process of its own, which shares the imports of this one and has no driver started yet.
"""

import gc
import os
import resource
import sys
import unittest


def each_test(suite):
    if isinstance(suite, unittest.TestCase):
        yield suite
    else:
        for part in suite:
            yield from each_test(part)


def run(test):
    result = unittest.TestResult()
    test.run(result)
    for _, trace in result.errors + result.failures:
        print("".join(f"#\t{line}\n" for line in trace.splitlines()), end="", flush=True)
    return result


def run_in_child(test):
    """A test with "exit" in its name also passes through the interpreter's shutdown."""
    child = os.fork()
    if not child:
        result = run(test)
        leave = sys.exit if "exit" in test.id() else os._exit
        leave(not result.wasSuccessful() or bool(result.skipped))
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        print(f"#\tkilled by signal {-status}")
    return status == 0


def main():
    forks = "--fork" in sys.argv
    modules = [name for name in sys.argv[1:] if name != "--fork"]
    tests = list(each_test(unittest.defaultTestLoader.loadTestsFromNames(modules)))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # This spares each collection the frameworks' own objects.
    gc.freeze()
    for test in tests:
        name = test.id().rpartition(".test_")[2].replace("_", " ")
        result = None if forks else run(test)
        passed = result.wasSuccessful() if result else run_in_child(test)
        if passed and result and result.skipped:
            print(f"skip\t{name}\t{result.skipped[0][1]}", flush=True)
        else:
            print(f"{'pass' if passed else 'fail'}\t{name}", flush=True)


if __name__ == "__main__":
    main()
