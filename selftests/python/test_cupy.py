# SPDX-License-Identifier: MIT
"""Pool.use() under the real CuPy."""

import gc
import pickle
from concurrent.futures import ThreadPoolExecutor

import cupy
import cupy_on_model  # noqa: F401
import numpy as np
from gpu import GpuTest, MiB, empty, held

import berth


def full(mib, byte):
    return cupy.asarray(np.full(mib * MiB, byte, np.uint8))


def bytes_of(array):
    copy = array.get()
    return {copy.min(), copy.max()}


class CuPy(GpuTest):
    def test_arrays_made_inside_use_sleep_and_outlive_their_pool(self):
        with self.pool.use():
            inside = full(3, 7)
            with cupy.cuda.Device(1):
                beside = full(1, 1)
        things = (inside, inside.data, beside, full(1, 1))
        self.assertEqual([True, True, False, False], [each in self.pool for each in things])
        self.pool.evict("disk")
        self.assertEqual(0, held())
        self.pool.restore()
        self.pool.close()
        self.assertEqual({7}, bytes_of(inside))
        del inside, things
        gc.collect()
        self.assertEqual(0, held())

    def test_a_named_framework_is_the_only_one_served(self):
        with self.pool.use("cupy"):
            made = [empty(1), full(1, 1)]
        with self.pool.use("torch"):
            made += [empty(1), full(1, 1)]
        self.assertEqual([False, True, True, False], [each in self.pool for each in made])
        self.assertRaisesRegex(ValueError, "CPU cannot reach", self.pool.use("numpy").__enter__)

    def test_arrays_follow_uses_that_end_in_any_order(self):
        other, usual = berth.Pool("other", "cuda0"), cupy.cuda.get_allocator()
        first, second = self.pool.use(), other.use()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        self.assertIn(full(1, 1), other)
        second.__exit__(None, None, None)
        self.assertEqual(usual, cupy.cuda.get_allocator())

    def test_out_of_memory_is_cupys_error_with_the_reason(self):
        self.pool.set_limit("16M")
        with self.assertRaises(cupy.cuda.memory.OutOfMemoryError) as caught, self.pool.use():
            cupy.empty(30 * MiB, "u1")
        for error in (caught.exception, pickle.loads(pickle.dumps(caught.exception))):
            self.assertIsInstance(error, berth.OutOfMemoryError)
            self.assertRegex(str(error), "weights.*16 MiB")

    def test_garbage_and_cupys_own_cache_give_way(self):
        cupy.empty(400 * MiB, "u1")
        gc.disable()
        with self.pool.use():
            for _ in range(2):
                cycle = [cupy.empty(300 * MiB, "u1")]
                cycle.append(cycle)
                del cycle
            kept = cupy.empty(300 * MiB, "u1")
        self.pool.evict("discard")
        cupy.empty(400 * MiB, "u1")
        self.pool.restore()
        self.assertIn(kept, self.pool)

    def test_an_array_is_not_reused_under_its_streams_work(self):
        for busy in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.ptds):
            with self.pool.use(), busy:
                dying = [cupy.empty(MiB, "u1")]
                dying[0].data.memset_async(0xEE, MiB, busy)
            with ThreadPoolExecutor(1) as collector:
                collector.submit(dying.clear)
            with self.pool.use(), cupy.cuda.Stream(non_blocking=True) as other:
                fresh = full(1, 7)
                other.synchronize()
            busy.synchronize()
            self.assertEqual({7}, bytes_of(fresh))

    def test_a_captured_block_is_kept_until_it_is_released(self):
        with self.pool.use(), cupy.cuda.Stream(non_blocking=True) as stream:
            stream.begin_capture()
            cupy.empty(MiB, "u1")
            stream.end_capture()
        self.pool.trim()
        self.assertNotEqual(0, held())
        self.pool.release_captured()
        self.pool.trim()
        self.assertEqual(0, held())

    def test_arrays_work_after_a_migration(self):
        with self.pool.use():
            array = full(3, 7)
        self.pool.migrate("cuda1")
        self.assertEqual((0, {7}), (held("cuda0"), bytes_of(array)))

    def test_a_block_becomes_an_array(self):
        block = berth.Pool(node="cuda1").alloc("1M")
        block.fill(9)
        with cupy.cuda.Device(1):
            array = cupy.from_dlpack(block)
            self.assertEqual((block.address, 1), (array.data.ptr, array.device.id))
            self.assertEqual({9}, bytes_of(array))
