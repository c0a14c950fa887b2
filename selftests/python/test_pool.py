# SPDX-License-Identifier: MIT
"""Pools, blocks, jobs and the machine, on host memory."""

import copy
import errno
import gc
import os
import select
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import berth
from berth import _abi
from berth._library import lib

MiB = 1 << 20
DATA = bytes(range(256)) * 4096


def held() -> int:
    return berth.node_usage(berth.near()).held_bytes


class Pools(unittest.TestCase):
    def setUp(self) -> None:
        gc.collect()
        self.pool = berth.Pool("weights", limit="16M")
        self.addCleanup(self.pool.close)

    def test_a_pool_describes_itself(self) -> None:
        pool = self.pool
        self.assertEqual(("weights", berth.near(), "host"), (pool.name, pool.node, pool.memory))
        self.assertLessEqual({"cpu_access", "evict"}, pool.capabilities)
        self.assertEqual(f"<berth.Pool 'weights' on {pool.node}, resident>", repr(pool))
        sizes: dict[Any, Any] = {"1.5G": 1536 * MiB, "4 MiB": 4 * MiB, 2 * MiB: 2 * MiB, None: None}
        for written, meant in sizes.items():
            pool.set_limit(written)
            self.assertEqual(meant, pool.limit)

    def test_blocks_hold_bytes_and_are_counted(self) -> None:
        with self.pool.alloc(1000, align=4096, zero=True) as block:
            self.assertEqual(0, block.address % 4096)
            block.write(memoryview(b"abcdef")[::2], offset=997)
            self.assertEqual(bytes(997) + b"ace", block.read())
            block.fill(7)
            self.assertEqual(b"\7\7", block.read(2, offset=500))
            stats = self.pool.stats()
            self.assertEqual((1000, 1), (stats.live_bytes, stats.live_blocks))
            self.assertIn(block.address + 999, self.pool)
            self.assertNotIn(block, berth.Pool())
            block.make_resident([self.pool.node])
            block.make_unresident([self.pool.node])
        self.assertRaisesRegex(ValueError, "freed", block.read)
        block.free()
        self.assertEqual(b"", self.pool.alloc(0).read())
        self.pool.alloc("1M")
        self.pool.trim()
        self.assertEqual(0, self.pool.stats().held_bytes)

    def test_errors_have_the_librarys_message_and_errno(self) -> None:
        with self.assertRaisesRegex(berth.OutOfMemoryError, "weights.*16 MiB") as caught:
            self.pool.alloc("17M")
        self.assertIsInstance(caught.exception, MemoryError)
        self.assertEqual(errno.ENOMEM, caught.exception.errno)
        self.assertEqual(berth.last_error(), str(caught.exception))
        self.assertEqual(str(caught.exception), str(copy.copy(caught.exception)))
        self.assertRaisesRegex(berth.NoDeviceError, "cpu5000", berth.Pool, node="cpu5000")

    def test_errors_give_their_advice_in_python(self) -> None:
        with self.pool.pinned():
            self.assertRaisesRegex(berth.BusyError, r"Pool\.unpin\(\)", self.pool.evict)
        self.pool.evict()
        self.assertRaisesRegex(berth.BusyError, r"Pool\.restore\(\)", self.pool.alloc, 1)
        said = berth.last_error()
        self.assertNotIn(1, self.pool)
        self.assertEqual(said, berth.last_error())
        self.assertRaisesRegex(TypeError, "tensor or a module.*str", self.pool.__contains__, "x")

    def test_page_sizes_are_written_like_other_sizes(self) -> None:
        for written, meant in {"2M": "2m", "2MiB": "2m", "2m": "2m", "1G": "1g"}.items():
            with berth.Pool(placement=berth.Placement(pages=written)) as pool:
                self.assertEqual(meant, pool.placement().pages)

    def test_bad_values_are_refused_before_they_reach_c(self) -> None:
        pool: Any = self.pool
        make: Any = berth.Pool
        block = self.pool.alloc(10)
        cases: dict[str, Callable[[], object]] = {
            "gpu0.*cpu0": lambda: make(node="gpu0"),
            "NUL": lambda: make("a\0b"),
            "device, host, shared": lambda: make(memory="vram"),
            "auto, host, disk, discard": lambda: pool.evict("tape"),
            "limit is -1": lambda: pool.set_limit(-1),
            "such as 512M": lambda: pool.alloc("lots"),
            "size is 18446744073709551617": lambda: pool.alloc(2**64 + 1),
            "size at offset 8 is 3": lambda: block.write(b"abc", 8),
            "offset is -1": lambda: block.read(1, -1),
            "2 weights for 1": lambda: make(
                placement=berth.Placement("interleave", ["cpu0"], [1, 2])
            ),
            "unknown framework": lambda: pool.use("jax").__enter__(),
        }
        for words, call in cases.items():
            self.assertRaisesRegex(berth.InvalidArgumentError, words, call)
        self.assertRaises(TypeError, make, node=0)
        self.assertRaises(TypeError, copy.copy, pool)
        self.assertRaisesRegex(berth.NotSupportedError, "cudaN", pool.use("torch").__enter__)

    def test_each_tier_gives_the_memory_back(self) -> None:
        block = self.pool.alloc(len(DATA))
        block.write(DATA)
        tiers: Any = {"host": "ram_bytes", "disk": "disk_bytes", "discard": "discarded_bytes"}
        for tier, counter in tiers.items():
            self.pool.evict(tier=tier)
            self.assertTrue(self.pool.evicted)
            self.assertEqual(0, self.pool.stats().held_bytes)
            self.assertGreaterEqual(getattr(self.pool.evict_info(), counter), len(DATA))
            self.assertRaises(berth.BusyError, self.pool.alloc, 1)
            self.assertRaises(berth.BusyError, self.pool.use().__enter__)
            self.assertRaises(berth.BusyError, block.read)
            self.pool.restore()
            self.assertEqual(bytes(len(DATA)) if tier == "discard" else DATA, block.read())

    def test_a_pin_restores_and_refuses_eviction(self) -> None:
        self.pool.evict()
        with self.pool.pinned():
            self.assertFalse(self.pool.evicted)
            self.assertRaisesRegex(berth.BusyError, "pin", self.pool.evict)
        self.pool.evict()

    def test_a_node_limit_evicts_pools_that_allow_it(self) -> None:
        block = self.pool.alloc("6M")
        self.pool.set_evict_options(auto=True, auto_tier="disk")
        berth.set_node_limit(self.pool.node, held() + 4 * MiB)
        self.addCleanup(berth.set_node_limit, self.pool.node, None)
        with berth.Pool() as rival, rival.alloc("6M"):
            self.assertTrue(self.pool.evicted)
        self.assertIn(block, self.pool)

    def test_new_evict_options_keep_the_others_and_the_callbacks(self) -> None:
        handle, calls = self.pool._live(), []
        opts = _abi.EvictOpts(data=1234, ram_limit=4096)
        opts.quiesce = type(opts.quiesce)(lambda _, data: calls.append(data) or 0)
        lib.pool_set_evict_opts(handle, opts)
        self.pool.set_evict_options(auto=True, keep_backup=True)
        self.pool.set_evict_options(keep_backup=False)
        self.pool.set_evict_options(priority=3)
        now = _abi.EvictOpts()
        lib.pool_get_evict_opts(handle, now)
        self.assertEqual((3, 4096), (now.priority, now.ram_limit))
        self.assertEqual(_abi.FLAGS["EVICT"]["auto"], now.flags)
        self.pool.evict()
        self.assertEqual([1234], calls)

    def test_jobs_run_in_the_background(self) -> None:
        block = self.pool.alloc(len(DATA))
        block.write(DATA)
        job = self.pool.start_evict("disk")
        self.assertEqual([job], select.select([job], [], [])[0])
        self.assertTrue(job.done())
        job.wait()
        job.cancel()
        self.assertEqual((len(DATA), len(DATA)), job.progress())
        self.assertEqual("evicted", self.pool.evict_info().state)
        self.pool.start_restore()
        self.assertEqual(DATA, block.read())

    def test_a_job_raises_its_error(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            spill_dir = Path(folder, "absent")
            spill_dir.mkdir()
            pool = berth.Pool(spill_dir=spill_dir)
            spill_dir.rmdir()
            with pool, pool.alloc(1) as block:
                block.fill(7)
                job = pool.start_evict("disk")
                for _ in range(2):
                    self.assertRaisesRegex(berth.Error, "absent", job.wait)

    def test_a_closed_pool_lasts_as_long_as_its_blocks(self) -> None:
        before = held()
        block = self.pool.alloc(len(DATA))
        self.pool.close()
        self.assertRaisesRegex(ValueError, "closed", self.pool.stats)
        block.write(DATA)
        self.assertEqual(DATA, block.read())
        del block
        self.assertEqual(before, held())

    def test_placement_is_asked_for_and_reported(self) -> None:
        node = berth.near()
        wanted = berth.Placement("bind", node.removeprefix("cpu"), pages="base", populate=True)
        with berth.Pool(placement=wanted) as pool, pool.alloc("2M") as block:
            got = pool.placement()
            self.assertEqual(("bind", "base"), (got.policy, got.pages))
            if "unbound" in got.shortfalls:
                self.skipTest(got.reason)
            pages = [berth.Pages(node, os.sysconf("SC_PAGE_SIZE"), 2 * MiB)]
            self.assertEqual(pages, berth.where(block))
            self.assertEqual(pages, pool.where())
            pool.migrate(node)

    def test_the_topology_has_this_node(self) -> None:
        node = berth.topology().nodes[berth.near()]
        self.assertEqual(berth.available(node.name)[1], node.memory_bytes)
        self.assertIsNone(node.target)
        self.assertEqual("system", node.regions[0].heap)
        self.assertEqual("always", node.regions[0].links[node.name].reach)

    def test_a_captured_machine_has_its_gpus(self) -> None:
        capture = Path(os.environ["BERTH_SHARED"], "topologies/kfd-mi210-8gpu-2hives.tar.xz")
        if not capture.exists():
            self.skipTest("no captured machines in the shared folder")
        with tempfile.TemporaryDirectory() as root:
            subprocess.run(["tar", "-C", root, "--strip-components=1", "-xf", capture], check=True)
            nodes = berth.topology(root).nodes
        self.assertEqual(8, sum(node.target == "gfx90a" for node in nodes.values()))
        self.assertEqual("xgmi", nodes["amd0"].regions[0].links["amd1"].type)

    def test_a_missing_library_is_explained_at_first_use(self) -> None:
        result = subprocess.run(
            [sys.executable, "-c", "import berth; print('imported'); berth.Pool()"],
            env={**os.environ, "BERTH_LIBRARY": "/absent/libberth.so"},
            capture_output=True,
            text=True,
        )
        self.assertEqual("imported\n", result.stdout)
        self.assertIn("set BERTH_LIBRARY", result.stderr)
