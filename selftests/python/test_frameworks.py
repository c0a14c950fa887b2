# SPDX-License-Identifier: MIT
"""Pool.use() on a modelled GPU, under stand-ins for PyTorch and CuPy."""

import gc
import os
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cupy
import gpu
import numpy as np
import torch

import berth

KIND = "hip" if gpu.IS_HIP else "cuda"
COUNT = 1 << 16
TOTAL = sum(range(COUNT))
PER_THREAD_STREAM = 2


def tensor(count: int = COUNT, device: int = 0) -> torch.Tensor:
    return torch.arange(count, device=f"cuda:{device}")


class Frameworks(unittest.TestCase):
    def setUp(self) -> None:
        self.pool = berth.Pool("weights", node=KIND + "0", limit="16M")

    def tearDown(self) -> None:
        self.pool.close()
        torch.cuda.empty_cache()
        gc.collect()
        self.assertEqual([0, 0], [berth.node_usage(KIND + n).held_bytes for n in "01"])

    def test_both_frameworks_follow_use_and_sleep_on_disk(self) -> None:
        with self.pool.use():
            inside = [tensor(), cupy.arange(COUNT)]
            others = [tensor(device=1), np.ones(9)]
        others += [tensor(), cupy.arange(COUNT)]
        self.assertTrue(all(each in self.pool for each in inside))
        self.assertFalse(any(each in self.pool for each in others))
        self.pool.evict(tier="disk")
        self.assertEqual(0, self.pool.stats().held_bytes)
        self.pool.restore()
        self.assertEqual([TOTAL, TOTAL], [each.sum() for each in inside])

    def test_a_named_framework_is_the_only_one_served(self) -> None:
        with self.pool.use("cupy"):
            made = [tensor(), cupy.arange(COUNT)]
        with self.pool.use("torch"):
            made += [tensor(), cupy.arange(COUNT)]
        self.assertEqual([False, True, True, False], [each in self.pool for each in made])
        self.assertRaisesRegex(ValueError, "CPU cannot reach", self.pool.use("numpy").__enter__)

    def test_nested_pools_share_no_cached_segment(self) -> None:
        with berth.Pool("kv-cache", node=KIND + "0") as cache, self.pool.use():
            tensor()
            with cache.use():
                inner = tensor()
            outer = tensor()
            self.assertEqual((True, True), (inner in cache, outer in self.pool))

    def test_pools_on_two_gpus_serve_at_once(self) -> None:
        with berth.Pool(node=KIND + "1") as second, self.pool.use(), second.use():
            first_gpu = [tensor(), cupy.arange(COUNT)]
            with gpu.switch("device", 1):
                second_gpu = [tensor(device=1), cupy.arange(COUNT)]
            self.assertTrue(all(each in self.pool for each in first_gpu))
            self.assertTrue(all(each in second for each in second_gpu))

    def test_threads_may_use_one_pool_at_once(self) -> None:
        together = threading.Barrier(3, timeout=60)

        def work(_: int) -> bool:
            with self.pool.use():
                together.wait()
                return tensor() in self.pool and cupy.arange(COUNT) in self.pool

        with ThreadPoolExecutor(3) as threads:
            self.assertTrue(all(threads.map(work, range(3))))

    def test_trim_takes_back_what_pytorch_caches(self) -> None:
        with self.pool.use():
            tensor()
        self.assertEqual(1, self.pool.stats().live_blocks)
        self.pool.trim()
        self.assertEqual(0, self.pool.stats().held_bytes)

    def test_tensors_and_arrays_outlive_a_closed_pool(self) -> None:
        with self.pool.use():
            made = [tensor(), cupy.arange(COUNT)]
        self.pool.close()
        gc.collect()
        self.assertEqual([TOTAL, TOTAL], [each.sum() for each in made])

    def test_out_of_memory_carries_the_reason(self) -> None:
        with self.assertRaises(torch.OutOfMemoryError) as caught, self.pool.use():
            tensor(3 << 20)
        self.assertRegex(vars(caught.exception)["__notes__"][0], "weights.*16 MiB")
        with self.assertRaisesRegex(MemoryError, "weights.*16 MiB"), self.pool.use():
            cupy.arange(3 << 20)

    def test_an_array_is_not_reused_under_its_streams_work(self) -> None:
        for busy in (gpu.Stream(), gpu.Stream(PER_THREAD_STREAM)):
            with self.pool.use(), gpu.switch("stream", busy):
                dying = [cupy.ndarray(COUNT)]
                gpu.fill_later(dying[0].data.ptr, 0xEE, COUNT * gpu.ITEM)
            with ThreadPoolExecutor(1) as collector:
                collector.submit(dying.clear)
            with self.pool.use(), gpu.switch("stream", gpu.Stream()):
                fresh = cupy.arange(COUNT)
            busy.synchronize()
            self.assertEqual(TOTAL, fresh.sum())

    def test_a_captured_block_is_kept_until_it_is_released(self) -> None:
        with self.pool.use(), torch.cuda.graph(torch.cuda.CUDAGraph()):
            cupy.ndarray(COUNT)
        self.pool.trim()
        self.assertNotEqual(0, self.pool.stats().held_bytes)
        self.pool.release_captured()
        self.pool.trim()
        self.assertEqual(0, self.pool.stats().held_bytes)

    def test_a_framework_that_would_bypass_the_pool_is_refused(self) -> None:
        setting = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
        cases = [
            ("expandable_segments", mock.patch.dict(os.environ, setting)),
            ("built for the CPU", mock.patch.multiple(torch.version, hip=None, cuda=None)),
            ("CuPy is built for", mock.patch.object(cupy.cuda.runtime, "is_hip", not gpu.IS_HIP)),
        ]
        for words, change in cases:
            with change:
                self.assertRaisesRegex(berth.NotSupportedError, words, self.pool.use().__enter__)
        self.assertNotIn(tensor(), self.pool)
