# SPDX-License-Identifier: MIT
"""Sleeping tensors and modules on a modelled GPU, where a copy from absent memory is a fault."""

import os
import subprocess
import tempfile
import time
import warnings

import torch
from gpu import GpuTest, MiB, bytes_of, empty, free, full, held

import berth


class Copier(torch.nn.Module):
    """Its forward only copies, and has an effect that must not be repeated."""

    def __init__(self, mib, byte=7):
        super().__init__()
        self.register_buffer("weight", torch.full((mib * MiB,), byte, dtype=torch.uint8))
        self.calls = 0

    def forward(self, mib=1):
        self.calls += 1
        return empty(mib)[:MiB].copy_(self.weight[:MiB])


class Sleepers(GpuTest):
    def test_a_tensor_of_use_wakes_when_it_is_read(self):
        with self.pool.use():
            tensor = full(3, 7)
        part = tensor[MiB:]
        for each in (tensor, part):
            self.pool.evict()
            self.assertEqual((0, {7}), (held(), bytes_of(each)))

    def test_functions_that_never_ask_a_tensors_class_wake_it(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        weight = self.pool.adopt(Copier(1)).weight
        for auto in (False, True):
            self.pool.set_evict_options(auto=auto)
            for route in (
                torch.tensor,
                empty(1).new_tensor,
                lambda each: torch.as_tensor(each, device="cpu"),
                lambda each: torch.asarray(each, copy=True),
                torch.jit.CompilationUnit("def copied(x):\n  return x.clone()\n").copied,
            ):
                self.pool.evict()
                self.assertEqual((0, {7}), (held(), bytes_of(route(weight))))

    def test_a_replay_wakes_the_weights_and_sees_those_that_were_loaded_since(self):
        path = self.enterContext(tempfile.TemporaryDirectory()) + "/weights"
        model, graph = self.pool.adopt(Copier(2)), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = model()
        self.pool.save(Copier(2, byte=9).state_dict(), path)
        for byte in (7, 9):
            self.pool.evict()
            graph.replay()
            self.assertEqual({byte}, bytes_of(output))
            self.pool.load(path, into=model)

    def test_data_parallel_broadcasts_a_sleeping_module(self):
        model = self.pool.adopt(Copier(1))
        parallel = torch.nn.DataParallel(model, [0, 1])
        parallel.scatter = lambda *_: ([(), ()], [{}, {}])
        parallel.replicate = lambda module, _: [self.assertFalse(self.pool.evicted)] and [module]
        parallel.parallel_apply = lambda replicas, *_: [replicas[0]()]
        parallel.gather = lambda outputs, _: outputs[0]
        self.pool.evict()
        self.assertEqual({7}, bytes_of(parallel()))

    def test_a_module_that_leaves_the_gpu_is_reported(self):
        model = self.pool.adopt(Copier(1))
        self.pool.evict()
        with self.assertWarnsRegex(UserWarning, "will not sleep: they are on cpu"):
            model.cpu()
        self.assertEqual({7}, bytes_of(model.weight))


class Room(GpuTest):
    def setUp(self):
        super().setUp()
        self.idle = berth.Pool("idle", "cuda0")
        self.block = self.idle.alloc("300M")
        self.idle.set_evict_options(auto=True, auto_tier="discard")

    def test_a_forward_evicts_an_idle_pool_and_runs_only_once(self):
        model = self.pool.adopt(Copier(2))
        for calls in (1, 2):
            self.assertEqual({7}, bytes_of(model(300)))
            self.assertEqual((calls, True), (model.calls, self.idle.evicted))
            self.idle.restore()

    def test_a_forward_that_could_never_fit_evicts_nobody(self):
        self.assertRaises(torch.OutOfMemoryError, self.pool.adopt(Copier(2)), 600)
        self.assertFalse(self.idle.evicted)

    def test_make_room_frees_the_gpu_for_other_memory(self):
        with self.idle.pinned():
            self.assertRaises(berth.OutOfMemoryError, berth.make_room, "cuda0", "400M")
            self.assertRaises(berth.TimedOutError, berth.make_room, "cuda0", "400M", 0.01)
        berth.make_room("cuda0", "400M")
        self.assertGreaterEqual(free(), 400 * MiB)

    def test_a_sleep_for_another_member_gives_back_pytorchs_cache(self):
        berth.join("cache")
        empty(100)
        command = [f"{os.environ['BERTH_BUILD']}/berth", "sleep", str(os.getpid())]
        subprocess.run([*command, "--group", "cache"], check=True, capture_output=True)
        deadline = time.monotonic() + 120
        while torch.cuda.memory_reserved() and time.monotonic() < deadline:
            time.sleep(0.01)
        self.assertEqual((True, 0), (self.idle.evicted, torch.cuda.memory_reserved()))
