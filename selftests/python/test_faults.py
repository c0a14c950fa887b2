# SPDX-License-Identifier: MIT
"""The explanation of a fault, beside Python's faulthandler."""

import os
import signal
import subprocess
import sys
import unittest

PROGRAM = """
import ctypes, faulthandler, berth
{before}
pool = berth.Pool("weights")
block = pool.alloc("2M")
{after}
print(hex(block.address + 5), flush=True)
def touch():
    {touch}
touch()
"""
READ = "pool.evict('discard'); ctypes.c_char.from_address(block.address + 5).value"
ENABLE = "faulthandler.enable()"


class Faults(unittest.TestCase):
    def crash(self, before="", after="", touch=READ, setting="1"):
        """What Berth said, and whether faulthandler gave its traceback."""
        child = subprocess.run(
            [sys.executable, "-c", PROGRAM.format(before=before, after=after, touch=touch)],
            capture_output=True,
            text=True,
            timeout=120,
            env=os.environ | {"BERTH_EXPLAIN_FAULTS": setting, "PYTHONFAULTHANDLER": ""},
        )
        self.assertEqual(-signal.SIGSEGV, child.returncode, child.stderr)
        lines = child.stderr.replace(child.stdout.strip(), "ADDRESS").splitlines()
        return [line for line in lines if line.startswith("berth:")], " in touch" in child.stderr

    def assert_explained(self, state, traceback, **program):
        lines, has_traceback = self.crash(**program)
        self.assertEqual((1, traceback), (len(lines), has_traceback))
        self.assertRegex(lines[0], f'at ADDRESS in pool "weights".* {state}')

    def test_faulthandler_first(self):
        self.assert_explained("evicted", True, before=ENABLE)

    def test_faulthandler_second(self):
        self.assert_explained("evicted", True, after=ENABLE)

    def test_faulthandler_enabled_and_disabled_again(self):
        self.assert_explained("evicted", False, after=f"{ENABLE}; faulthandler.disable()")

    def test_the_call_explains_a_write_to_a_sealed_block(self):
        write = "pool.seal(); ctypes.memset(block.address + 5, 1, 1)"
        before = f"berth.explain_faults(); {ENABLE}"
        self.assert_explained("sealed", True, before=before, touch=write, setting="")

    def test_it_is_on_by_default(self):
        self.assert_explained("evicted", False, setting="")

    def test_nothing_is_said_if_it_is_turned_off(self):
        self.assertEqual(([], True), self.crash(before=ENABLE, setting="0"))

    def test_nothing_is_said_of_other_faults(self):
        self.assertEqual(([], True), self.crash(after=ENABLE, touch="ctypes.memset(8, 1, 1)"))
