# SPDX-License-Identifier: MIT
"""The data handler, under the real NumPy."""

import contextvars
import ctypes
import gc
import os
import signal
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from unittest import mock

import numpy as np
from test_pool import MiB, held

import berth
from berth._library import lib


def run(program: str) -> "subprocess.CompletedProcess[str]":
    lines = [
        "import resource, berth, numpy as np",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
    ]
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0:handle_segv=0"}
    command = [sys.executable, "-c", "\n".join([*lines, program])]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


class NumPy(unittest.TestCase):
    def setUp(self) -> None:
        gc.collect()
        self.pool = berth.Pool("arrays", node=berth.near(), limit="32M")
        self.addCleanup(self.pool.close)

    def test_arrays_made_inside_use_are_in_the_pool(self) -> None:
        before = np.ones(10)
        with self.pool.use(), berth.Pool() as other:
            outer = np.ones(10)
            with other.use():
                inner = outer + 1
            empty = np.zeros((0, 3))
        arrays: list[Any] = [before, outer, inner, empty, outer * 2]
        self.assertEqual([False, True, False, True, False], [a in self.pool for a in arrays])
        self.assertEqual(20, inner.sum())
        del arrays, outer, empty
        self.assertEqual(0, self.pool.stats().live_blocks)

    def test_zeros_are_zero_and_resizing_keeps_contents(self) -> None:
        with self.pool.use():
            for count in (10, 100_000):
                np.full(count, 7.0)
                self.assertFalse(np.zeros(count).any())
            grown = np.fromiter((n for n in range(50_000)), dtype=np.int64)
        grown.resize(1_000_000, refcheck=False)
        self.assertIn(grown, self.pool)
        self.assertEqual(sum(range(50_000)), grown.sum())

    def test_arrays_are_on_the_node_and_sleep_on_disk(self) -> None:
        with self.pool.use():
            array = np.arange(MiB, dtype=np.int64)
        self.assertEqual({self.pool.node}, {pages.node for pages in berth.where(array)})
        view = array[::-2]
        self.pool.evict(tier="disk")
        self.assertEqual([berth.Pages(None, 0, 8 * MiB - 8)], berth.where(view))
        self.pool.restore()
        self.assertTrue(np.array_equal(np.arange(MiB)[::-2], view))

    def test_an_array_may_die_while_asleep(self) -> None:
        with self.pool.use():
            kept, dropped = np.arange(1000), np.ones(MiB)
        self.pool.evict()
        del dropped
        self.pool.restore()
        self.assertEqual((1, 499_500), (self.pool.stats().live_blocks, kept.sum()))

    def test_a_sleeping_array_faults_and_never_reads_zeros(self) -> None:
        result = run("with berth.Pool().use() as p: a = np.ones(9)\np.evict()\nprint(a.sum())")
        self.assertEqual((-signal.SIGSEGV, ""), (result.returncode, result.stdout))

    def test_the_budget_gives_a_memory_error_with_the_reason(self) -> None:
        with self.assertRaises(MemoryError) as caught, self.pool.use():
            np.empty(40 * MiB, dtype=np.uint8)
        self.assertRegex(vars(caught.exception)["__notes__"][0], "arrays.*32 MiB")
        self.assertNotIn(np.ones(1), self.pool)

    def test_a_memory_error_with_another_cause_gets_no_note(self) -> None:
        with self.pool.use():
            self.assertRaises(MemoryError, np.empty, 40 * MiB, dtype=np.uint8)
        berth.topology()
        with self.assertRaises(MemoryError) as caught, self.pool.use():
            self.assertNotIn(1, self.pool)
            raise MemoryError
        self.assertNotIn("__notes__", vars(caught.exception))

    def test_uses_may_end_in_any_order(self) -> None:
        other = berth.Pool()
        first, second = self.pool.use(), other.use()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        self.assertIn(np.ones(9), other)
        second.__exit__(None, None, None)
        after = np.ones(9)
        self.assertFalse(after in self.pool or after in other)

    def test_numpys_switch_for_huge_pages_binds_a_pool_without_a_placement(self) -> None:
        program = (
            "def advised(**options):\n"
            "    with berth.Pool(**options).use() as pool: array = np.ones(8 << 20, np.uint8)\n"
            "    pool.evict(); pool.restore()\n"
            "    middle = array.ctypes.data + array.nbytes // 2\n"
            "    for words in map(str.split, open('/proc/self/smaps')):\n"
            "        if not words[0].endswith(':'):\n"
            "            start, end = (int(each, 16) for each in words[0].split('-'))\n"
            "        elif words[0] == 'VmFlags:' and start <= middle < end: return 'hg' in words\n"
            "print(advised(), advised(placement=berth.Placement()))"
        )
        has_them = os.path.exists("/sys/kernel/mm/transparent_hugepage")
        for switch, expected in {"0": False, "1": has_them}.items():
            with mock.patch.dict(os.environ, NUMPY_MADVISE_HUGEPAGE=switch):
                self.assertEqual(f"{expected} {has_them}\n", run(program).stdout)

    def test_arrays_keep_a_closed_or_dropped_pool_alive(self) -> None:
        before = held()
        with self.pool.use(), berth.Pool().use():
            in_dropped = np.ones(MiB)
            with self.pool.use():
                in_closed = np.ones(MiB)
        self.pool.close()
        gc.collect()
        self.assertEqual(2 * MiB, in_dropped.sum() + in_closed.sum())
        del in_dropped, in_closed
        self.assertEqual(before, held())

    def test_the_last_array_may_die_while_an_exception_unwinds(self) -> None:
        def last_array() -> Any:
            with berth.Pool().use():
                return np.ones(10)

        with self.assertRaises(IndexError):
            last_array()[10]

    def test_a_copied_context_keeps_the_pool(self) -> None:
        with berth.Pool().use():
            context = contextvars.copy_context()
        gc.collect()
        self.assertEqual(10, context.run(lambda: np.ones(10)).sum())

    def test_threads_have_their_own_pools(self) -> None:
        def work(seed: int) -> bool:
            with berth.Pool().use() as pool:
                arrays = [np.full(1000 + n, seed) for n in range(200)]
            return all(array in pool and (array == seed).all() for array in arrays)

        with self.pool.use(), ThreadPoolExecutor(4) as threads:
            self.assertTrue(all(threads.map(work, range(8))))

    def test_c_callbacks_follow_use_and_their_blocks_keep_the_pool(self) -> None:
        allocate = ctypes.CDLL(berth.library_path()).berth_onednn_alloc
        allocate.restype, allocate.argtypes = ctypes.c_void_p, [ctypes.c_size_t] * 2
        before = held()
        with self.pool.use():
            address = allocate(100, 0)
        self.assertIn(address, self.pool)
        self.pool.close()
        ctypes.memset(address, 1, 100)
        lib.free(address)
        gc.collect()
        self.assertEqual(before, held())

    def test_python_exits_and_forks_cleanly_with_live_arrays(self) -> None:
        result = run(
            "import os, sys\n"
            "with berth.Pool().use(): awake = np.ones(9)\n"
            "with berth.Pool().use() as p: asleep = np.ones(9)\n"
            "p.evict('disk')\n"
            "if not os.fork(): print(awake.sum()); del p, asleep; sys.exit()\n"
            "os.wait(); p.restore(); print(asleep.sum()); p.start_evict('disk')"
        )
        self.assertEqual((0, "9.0\n9.0\n", ""), (result.returncode, result.stdout, result.stderr))
