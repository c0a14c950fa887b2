# SPDX-License-Identifier: MIT
"""Pool.use() under the real PyTorch."""

import asyncio
import contextlib
import ctypes
import gc
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
from gpu import GpuTest, MiB, bytes_of, empty, full, held

import berth


@contextlib.contextmanager
def other_thread_inside(context):
    entered, done = threading.Event(), threading.Event()

    def wait_inside():
        with context:
            entered.set()
            done.wait()

    thread = threading.Thread(target=wait_inside, daemon=True)
    thread.start()
    assert entered.wait(600)
    yield
    done.set()
    thread.join()


def notes(error):
    return " ".join(getattr(error, "__notes__", []))


class Routing(GpuTest):
    def test_tensors_made_inside_use_sleep_in_every_tier(self):
        with self.pool.use():
            inside, others = full(30, 7), [empty(1, device=1), torch.ones(9)]
        self.assertIn(inside, self.pool)
        self.assertFalse(any(each in self.pool for each in [*others, empty(1)]))
        for tier in ("host", "disk", "auto", "discard"):
            free = torch.cuda.mem_get_info()[0]
            self.pool.evict(tier)
            self.assertGreaterEqual(torch.cuda.mem_get_info()[0] - free, 30 * MiB)
            self.pool.restore()
            self.assertEqual({0 if tier == "discard" else 7}, bytes_of(inside))

    def test_a_module_is_in_a_pool_if_all_its_tensors_are(self):
        with self.pool.use():
            module = torch.nn.BatchNorm1d(8).cuda()
        self.assertIn(module, self.pool)
        module.running_mean = module.running_mean.clone()
        self.assertNotIn(module, self.pool)
        self.assertRaisesRegex(ValueError, "cuda:0.*no host pages", berth.where, module.weight)

    def test_nested_pools_and_two_gpus_share_no_segment(self):
        cache, second = berth.Pool("kv", "cuda0"), berth.Pool("second", "cuda1")
        with self.pool.use(), second.use():
            empty(1)
            with cache.use(), self.pool.use():
                innermost = empty(1)
            with cache.use():
                inner = empty(1)
            outer, beside = empty(1), empty(1, device=1)
        pairs = [(innermost, self.pool), (inner, cache), (outer, self.pool), (beside, second)]
        self.assertTrue(all(tensor in pool for tensor, pool in pairs))

    def test_a_pool_on_one_gpu_leaves_no_context_on_another(self):
        torch.cuda.set_device(1)
        contexts = torch._C._cuda_hasPrimaryContext
        before = contexts(0)
        with berth.Pool(node="cuda1") as pool:
            with pool.use():
                empty(30, device=1)
            pool.evict()
        self.assertEqual((before, True), (contexts(0), contexts(1)))

    def test_threads_have_their_own_uses(self):
        together = threading.Barrier(3, timeout=600)

        def work(inside):
            with self.pool.use() if inside else contextlib.nullcontext():
                together.wait()
                tensor = empty(1)
                together.wait()
                return tensor in self.pool

        with ThreadPoolExecutor(3) as threads:
            self.assertEqual([True, False, True], list(threads.map(work, [True, False, True])))

    def test_threads_and_tasks_that_begin_inside_use_inherit_it_while_it_lasts(self):
        made, first_made, ended = [], threading.Event(), threading.Event()

        def work():
            made.append(empty(1))
            first_made.set()
            ended.wait()
            made.append(empty(1))

        thread = threading.Thread(target=work, daemon=True)
        with ThreadPoolExecutor(1) as workers:
            with self.pool.use():
                made.append(workers.submit(empty, 1).result())
                thread.start()
                first_made.wait()
            self.pool.evict()
            ended.set()
            thread.join()
            made.append(workers.submit(empty, 1).result())
        self.assertEqual([True, True, False, False], [each in self.pool for each in made])

    def test_gradients_are_made_in_the_pool(self):
        with self.pool.use():
            layer = torch.nn.Linear(64, 64).cuda()
            layer(torch.empty(8, 64, device="cuda")).sum().backward()
        self.assertIn(layer.weight.grad, self.pool)
        self.assertTrue(torch.autograd.is_multithreading_enabled())

    def test_no_workspace_of_cublas_lands_in_a_pool(self):
        x = torch.empty(64, 64, device="cuda")

        def multiply():
            torch.nn.functional.linear(x @ x, x, x[0])

        with self.pool.use(), ThreadPoolExecutor(1) as workers:
            multiply()
            workers.submit(multiply).result()
            with torch.cuda.stream(torch.cuda.Stream()):
                multiply()
        self.pool.trim()
        self.assertEqual(0, held())

    def test_a_tensor_outlives_an_external_stream(self):
        driver, stream = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        empty(1)
        self.assertEqual(0, driver.cuStreamCreate(ctypes.byref(stream), 1))
        with self.pool.use(), torch.cuda.stream(torch.cuda.ExternalStream(stream.value)):
            tensor = empty(30)
        self.assertEqual(0, driver.cuStreamDestroy_v2(stream))
        del tensor
        self.pool.trim()
        self.assertEqual(0, held())

    def test_repeated_uses_do_not_grow(self):
        for _ in range(200):
            with self.pool.use():
                empty(12)
        self.assertEqual(1, self.pool.stats().live_blocks)

    def test_uses_may_end_in_any_order(self):
        other = berth.Pool("other", "cuda0")
        first, second = self.pool.use(), other.use()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = empty(1)
        second.__exit__(None, None, None)
        after = empty(1)
        with other.use():
            later = empty(1)
        self.assertEqual([True, False, True], [each in other for each in (during, after, later)])
        self.assertEqual(0, self.pool.stats().live_blocks)

    def test_tasks_whose_uses_would_mix_are_refused(self):
        other = berth.Pool("other", "cuda0")

        async def work(pool):
            with pool.use():
                await asyncio.sleep(0)
                return empty(1) in pool

        async def main():
            with self.pool.use():
                nested = await asyncio.create_task(work(other))
            tasks = map(work, [self.pool, self.pool, other])
            return nested, *await asyncio.gather(*tasks, return_exceptions=True)

        *placed, refused = asyncio.run(main())
        self.assertEqual([True] * 3, placed)
        self.assertIsInstance(refused, berth.BusyError)

    def test_expandable_segments_are_accepted(self):
        os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
        torch._C._accelerator_setAllocatorSettings(os.environ["PYTORCH_ALLOC_CONF"])
        with self.pool.use():
            inside = full(30, 7)
        outside = empty(30)
        self.pool.evict()
        self.pool.restore()
        self.assertEqual((True, {7}), (inside in self.pool, bytes_of(inside)))
        spans = [
            range(each["address"], each["address"] + each["total_size"])
            for each in torch.cuda.memory_snapshot()
            if each["is_expandable"]
        ]
        expandable = [any(t.data_ptr() in span for span in spans) for t in (inside, outside)]
        self.assertEqual([False, True], expandable)

    def test_a_pytorch_that_cannot_work_is_refused_by_name(self):
        def refused(words):
            self.assertRaisesRegex(berth.NotSupportedError, words, self.pool.use().__enter__)

        with mock.patch.dict(os.environ, PYTORCH_NO_CUDA_MEMORY_CACHING="1"):
            refused(f"{torch.__version__}.*unset PYTORCH_NO_CUDA_MEMORY_CACHING")
        with mock.patch.object(torch.cuda, "get_allocator_backend", lambda: "cudaMallocAsync"):
            refused(f"{torch.__version__}.*cudaMallocAsync")
        with mock.patch.object(torch, "__version__", type(torch.__version__)("2.9.1")):
            os.environ["PYTORCH_ALLOC_CONF"] = "expandable_segments:True"
            refused("2.9.1.*expandable_segments")
        del torch._C._cuda_beginAllocateCurrentThreadToPool
        refused(f"{torch.__version__}.*lacks.*CurrentThreadToPool.*2.8 or later")

    def test_the_c_allocator_can_replace_pytorchs(self):
        names = ("berth_torch_cuda_alloc", "berth_torch_free")
        allocator = torch.cuda.memory.CUDAPluggableAllocator(berth.library_path(), *names)
        torch.cuda.memory.change_current_allocator(allocator)
        with self.pool.use():
            tensor = full(3, 7)
        self.pool.evict()
        self.pool.restore()
        self.assertEqual((True, {7}), (tensor in self.pool, bytes_of(tensor)))
        address = tensor.data_ptr()
        tensor.record_stream(torch.cuda.Stream())
        del tensor
        with self.pool.use():
            self.assertNotEqual(address, empty(3).data_ptr())

    def test_a_block_becomes_a_tensor_that_keeps_it(self):
        block = self.pool.alloc("1M")
        block.fill(9)
        tensor = torch.from_dlpack(block)
        self.assertEqual((block.address, "cuda:0"), (tensor.data_ptr(), str(tensor.device)))
        self.assertRaisesRegex(TypeError, "CPU cannot reach", memoryview, block)
        block.free()
        self.assertEqual({9}, bytes_of(tensor))
        del tensor
        self.assertEqual(0, self.pool.stats().live_blocks)


class GivingBack(GpuTest):
    def test_trim_close_and_collection_survive_the_programs_own_mem_pool(self):
        pools = [berth.Pool(node="cuda0") for _ in range(3)]
        for pool in pools:
            with pool.use():
                empty(30)
        del pool
        pools[2].cycle = pools[2]
        own = torch.cuda.MemPool()
        with torch.cuda.use_mem_pool(own):
            pools[0].trim()
            pools[1].close()
            del pools[2]
            gc.collect()
            self.assertEqual(0, held())

    def test_every_trim_frees_what_has_died_since(self):
        with self.pool.use():
            first, second = empty(64), empty(64)
        del first
        self.pool.trim()
        self.assertEqual(64, held())
        del second
        with other_thread_inside(berth.Pool(node="cuda0").use()):
            self.pool.trim()
        self.assertEqual(0, held())

    def test_a_trim_with_nothing_to_free_strands_nothing(self):
        kept = []
        for _ in range(20):
            with self.pool.use():
                kept.append(empty(1.5))
            self.pool.trim()
        self.assertEqual(40, held())

    def test_a_closed_pool_goes_with_its_last_tensor(self):
        with self.pool.use():
            tensor = full(64, 7)
        self.pool.close()
        gc.collect()
        self.assertEqual({7}, bytes_of(tensor))
        del tensor
        gc.collect()
        self.assertEqual(0, held())

    def test_tensors_die_and_the_pool_closes_while_asleep(self):
        with self.pool.use():
            tensors = [empty(30), empty(30)]
        self.pool.evict("host")
        del tensors[0]
        self.pool.trim()
        self.assertEqual(1, self.pool.stats().live_blocks)
        tensors.clear()
        self.pool.close()
        self.assertEqual(0, berth.node_usage(berth.near()).backup_bytes)

    def test_a_forked_child_leaves_the_pool_alone(self):
        with self.pool.use():
            tensor = full(3, 7)
            with warnings.catch_warnings(action="ignore"):
                child = os.fork()
        if not child:
            self.pool.close()
            gc.collect()
            os._exit(len(self.unraisable))
        self.assertEqual((0, {7}), (os.waitpid(child, 0)[1], bytes_of(tensor)))

    def test_python_exits_asleep_and_inside_use(self):
        other = berth.Pool(node="cuda0")
        with self.pool.use():
            asleep = empty(30)
        self.pool.evict()
        contexts = [other_thread_inside(other.use()), other.use()]
        for context in contexts:
            context.__enter__()
        sys.kept_to_the_end = (asleep, contexts, empty(1))
        self.assertIn(sys.kept_to_the_end[-1], other)


class Sleeping(GpuTest):
    def test_dead_segments_are_not_saved_and_gaps_are_zeroed(self):
        with self.pool.use():
            kept, gap = full(4, 7), full(8, 9)
            full(100, 9)
        address = gap.data_ptr()
        # The copy is still queued when its source is freed.
        kept[:MiB].copy_(gap[:MiB])
        del gap
        self.pool.evict("disk")
        self.assertLessEqual(self.pool.evict_info().disk_bytes, 20 * MiB)
        self.pool.restore()
        self.assertEqual([{9}, {7}], [bytes_of(kept[:MiB]), bytes_of(kept[MiB:])])
        copy = ctypes.create_string_buffer(b"?", 8 * MiB)
        berth._library.lib.copy(copy, address, len(copy))
        self.assertEqual(len(copy), copy.raw.count(0))

    def test_every_way_to_wake_takes_back_what_pytorch_has_cached(self):
        other = berth.Pool("other", "cuda0")
        with self.pool.use():
            tensor = empty(200)
        tensor[:MiB].copy_(full(1, 7))
        for wake in (self.pool.restore, lambda: self.pool.start_restore().wait(), self.pool.pin):
            self.pool.evict("host")
            with other.use():
                empty(200)
            empty(200)
            wake()
            self.assertEqual({7}, bytes_of(tensor[:MiB]))
            torch.cuda.empty_cache()

    def test_a_pin_does_not_wait_for_room_that_pytorch_has_cached(self):
        with self.pool.use():
            tensor = empty(100)
        tensor[:MiB].copy_(full(1, 7))
        self.pool.evict("host")
        empty(450)
        with self.pool.pinned(timeout=60):
            self.assertEqual({7}, bytes_of(tensor[:MiB]))

    def test_use_empties_a_cache_that_crowds_the_gpu_and_no_other(self):
        with self.pool.use():
            workspaces = torch.cuda.memory_reserved()
        empty(30)
        with self.pool.use():
            self.assertEqual(workspaces + 30 * MiB, torch.cuda.memory_reserved())
        empty(400)
        with self.pool.use():
            self.assertIn(empty(300), self.pool)

    def test_trim_inside_use_cures_a_full_cache(self):
        self.pool.set_limit("150M")
        with self.pool.use():
            empty(80)
            self.assertRaises(torch.OutOfMemoryError, empty, 100)
            self.assertRegex(berth.last_error(), "weights.*150 MiB")
            self.pool.trim()
            self.assertIn(empty(100), self.pool)

    def test_use_holds_off_eviction_by_others(self):
        self.pool.set_evict_options(auto=True)
        berth.set_node_limit("cuda0", "100M")
        with self.pool.use():
            tensor = empty(64)
        rival = berth.Pool(node="cuda0")
        with other_thread_inside(self.pool.use()):
            self.assertRaises(berth.BusyError, self.pool.evict)
            self.assertRaises(berth.OutOfMemoryError, rival.alloc, "64M")
        rival.alloc("64M")
        self.assertTrue(self.pool.evicted and tensor in self.pool)

    def test_a_pool_evicted_inside_its_use_hands_out_nothing(self):
        with self.pool.use():
            first = full(3, 7)
            self.pool.evict("host")
            self.assertRaises(torch.OutOfMemoryError, empty, 3)
            self.assertRegex(berth.last_error(), r"evicted.*Pool\.restore\(\)")
            self.pool.restore()
            self.assertEqual(1, self.pool.evict_info().pins)
            self.assertEqual([{7}, {8}], [bytes_of(first), bytes_of(full(3, 8))])
        self.assertEqual(0, self.pool.evict_info().pins)

    def test_tensors_work_after_a_migration_and_new_ones_follow_the_pool(self):
        with self.pool.use():
            old = full(3, 7)
        self.pool.migrate("cuda1")
        with self.pool.use():
            new = full(3, 8, device=1)
        self.assertEqual((0, True), (held("cuda0"), new in self.pool))
        self.pool.evict()
        self.pool.restore()
        self.assertEqual([{7}, {8}], [bytes_of(old), bytes_of(new)])

    def test_the_note_on_out_of_memory_is_the_true_reason(self):
        self.pool.set_limit("16M")
        for _ in range(2):
            with self.assertRaises(torch.OutOfMemoryError) as caught, self.pool.use():
                try:
                    empty(30)
                finally:
                    self.assertNotIn(1, self.pool)
            self.assertRegex(notes(caught.exception), "weights.*16 MiB")
        with self.assertRaises(torch.OutOfMemoryError) as caught, self.pool.use():
            self.assertNotIn(1, self.pool)
            empty(600, device=1)
        self.assertEqual("", notes(caught.exception))

    def test_evicting_what_nccl_may_have_registered_warns_once(self):
        def warnings_from(pool):
            with warnings.catch_warnings(record=True, action="always") as caught:
                pool.evict()
            return [
                (each.filename, "NCCL_GRAPH_REGISTER=0" in str(each.message)) for each in caught
            ]

        exposed = berth.Pool(node="cuda0", rdma=True)
        self.assertEqual(([], "0"), (warnings_from(exposed), os.environ["NCCL_GRAPH_REGISTER"]))
        os.environ["NCCL_GRAPH_REGISTER"] = "1"
        said = [warnings_from(pool) for pool in (self.pool, exposed, exposed)]
        self.assertEqual([[], [(__file__, True)], []], said)

    def test_any_eviction_warns_once_pytorch_has_an_nccl_group(self):
        os.environ["NCCL_GRAPH_REGISTER"], store = "1", torch.distributed.HashStore()
        torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
        with warnings.catch_warnings(action="error"):
            self.assertRaisesRegex(UserWarning, "NCCL_GRAPH_REGISTER=0", self.pool.evict)
