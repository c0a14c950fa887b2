# SPDX-License-Identifier: MIT
"""Pools and the real PyTorch's graph captures. A clone is a copy, so it runs on the model."""

import contextlib
import gc
import unittest
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
from gpu import GpuTest, bytes_of, empty, full, held

import berth


class Graphs(GpuTest):
    @contextlib.contextmanager
    def capture(self, graph, use_outside, **options):
        contexts = [torch.cuda.graph(graph, **options), self.pool.use()]
        with contexts[use_outside], contexts[not use_outside]:
            yield

    def check_right_and_asleep(self, use_outside):
        ones, twos = full(3, 1), full(3, 2)
        first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        with self.capture(first, use_outside, stream=stream):
            out1 = ones.clone().clone()
        with self.capture(second, use_outside, stream=stream):
            out2 = twos.clone()
        with self.pool.use(), torch.cuda.stream(stream):
            ordinary = full(3, 3)
        self.assertTrue(all(each in self.pool for each in (out1, out2, ordinary)))
        self.pool.trim()
        for tier in ("host", "disk"):
            self.pool.evict(tier)
            self.assertEqual(0, held())
            self.pool.restore()
            second.replay()
            first.replay()
            self.assertEqual([{1}, {2}, {3}], [bytes_of(each) for each in (out1, out2, ordinary)])

    def test_a_graph_captured_inside_use_is_right_and_sleeps(self):
        self.check_right_and_asleep(use_outside=True)

    def test_a_graph_with_use_inside_is_right_and_sleeps(self):
        self.check_right_and_asleep(use_outside=False)

    def test_an_older_pytorch_is_told_of_the_pool_before_the_capture(self):
        self.enterContext(mock.patch.object(torch, "__version__", type(torch.__version__)("2.9.1")))
        self.check_right_and_asleep(use_outside=True)
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            empty(1).clone()
            self.assertRaisesRegex(berth.NotSupportedError, "first", self.pool.use().__enter__)

    def test_two_pools_capture_a_product_and_neither_gets_the_workspace(self):
        x, kept = torch.empty(64, 64, device="cuda"), []
        for use_outside in (False, True):
            self.pool, graph = berth.Pool(node="cuda0"), torch.cuda.CUDAGraph()
            with self.capture(graph, use_outside):
                kept.append((graph, x @ x))
            self.assertEqual(2 << 20, self.pool.stats().live_bytes)

    def test_graphs_that_share_memory_go_on_sharing(self):
        ones = full(30, 1)
        first, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        with self.capture(first, True):
            ones.clone()
        with self.capture(second, False, pool=first.pool()):
            output = ones.clone()
        self.assertEqual((True, 1), (output in self.pool, self.pool.stats().live_blocks))

    def test_a_graphs_temporaries_last_as_long_as_it_does(self):
        ones, output = full(30, 1), empty(30)
        graph = torch.cuda.CUDAGraph()
        with self.capture(graph, True):
            output.copy_(ones.clone())
        self.pool.close()
        gc.collect()
        graph.replay()
        self.assertEqual({1}, bytes_of(output))
        del graph
        gc.collect()
        self.assertEqual(0, held())

    def test_release_captured_gives_back_a_graphs_memory(self):
        ones, graph = full(30, 1), torch.cuda.CUDAGraph()
        with self.capture(graph, True):
            ones.clone()
        self.pool.trim()
        self.assertEqual(30, held())
        self.pool.release_captured()
        self.pool.trim()
        self.assertEqual(0, held())

    def test_a_capture_that_began_unseen_keeps_its_temporaries_too(self):
        ones, graph, stream = full(3, 1), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            torch._C._CUDAGraph.capture_begin(graph, None, "global")
            with self.pool.use():
                output = ones.clone().clone()
            graph.capture_end()
            with self.pool.use():
                ordinary = full(3, 3)
            graph.replay()
            self.assertEqual([{1}, {3}], [bytes_of(output), bytes_of(ordinary)])

    def test_a_capture_survives_evict_trim_and_close_from_any_thread(self):
        doomed = [berth.Pool(node="cuda0") for _ in range(2)]
        for pool in (*doomed, self.pool):
            with pool.use():
                empty(30)
        ones, graph = full(3, 1), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph), ThreadPoolExecutor(1) as thread:
            self.assertRaisesRegex(berth.BusyError, "capturing", self.pool.evict)
            self.assertIsInstance(thread.submit(self.pool.evict).exception(), berth.BusyError)
            self.pool.trim()
            doomed[0].close()
            thread.submit(doomed[1].close).result()
            output = ones.clone()
        graph.replay()
        self.pool.trim()
        self.assertEqual(({1}, 0), (bytes_of(output), held()))

    def test_use_goes_on_after_a_capture_that_fails(self):
        with self.pool.use():
            with self.assertRaises(RuntimeError), torch.cuda.graph(torch.cuda.CUDAGraph()):
                torch.cuda.synchronize()
            self.assertIn(empty(1), self.pool)
        self.pool.evict()

    def test_the_compilers_graphs_keep_their_own_memory(self):
        # This starts the driver, so it must come after the fork.
        from torch._inductor.cudagraph_trees import cudagraphify_impl

        def model(inputs):
            return [inputs.pop().clone()]

        ones = full(3, 1)
        options = {"device_index": 0, "is_backward": False, "is_inference": True}
        options["stack_traces"] = [None]
        with self.pool.use(), torch.no_grad():
            run = cudagraphify_impl(model, [ones], (0,), **options)
            for _ in range(3):
                torch.compiler.cudagraph_mark_step_begin()
                (output,) = run([ones])
                self.assertEqual((False, {1}), (output in self.pool, bytes_of(output)))


class NewerWays(unittest.TestCase):
    """PyTorch 2.14 has no build for CUDA 12 here, so its two additions are put on this one."""

    def test_a_capture_takes_a_mem_pool_and_ends_in_two_steps(self):
        graphs, begin = torch.cuda.CUDAGraph, torch.cuda.CUDAGraph.capture_begin
        graphs.capture_begin = lambda graph, pool=None: begin(graph, pool.id)
        graphs.capture_end_pre = graphs.capture_end
        pool, graph, own = berth.Pool(node="cuda0"), graphs(), torch.cuda.MemPool()
        ones = full(3, 1)
        with pool.use(), torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin(pool=own)
            output = ones.clone()
            graph.capture_end_pre()
        pool.evict()
        pool.restore()
        graph.replay()
        self.assertEqual((True, {1}), (output in pool, bytes_of(output)))
