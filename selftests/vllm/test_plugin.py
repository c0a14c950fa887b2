# SPDX-License-Identifier: MIT
"""Whether the plugin takes over, and what it refuses."""

import os
from unittest import mock

import torch
import vllm
from engine import CuMemAllocator, EngineTest
from vllm.plugins import load_general_plugins

import berth
from berth import _vllm


class Plugin(EngineTest):
    def refusal(self, kind, **environment):
        os.environ.update({"BERTH_VLLM": "1"} | environment)
        vllm.plugins.plugins_loaded = False
        with self.assertRaises(kind) as caught:
            load_general_plugins()
        for name in environment:
            del os.environ[name]
        self.assertNotIsInstance(CuMemAllocator.instance, _vllm.Allocator)
        return str(caught.exception)

    def test_it_does_nothing_unless_asked(self):
        vllm.__version__ = "0.1.0"
        load_general_plugins()
        self.assertIsNone(CuMemAllocator.instance)
        self.assertNotIn("NCCL_GRAPH_REGISTER", os.environ)

    def test_it_can_be_repeated_and_a_fork_can_still_use_the_gpu(self):
        os.environ["BERTH_VLLM"] = "1"
        load_general_plugins()
        first = CuMemAllocator.get_instance()
        self.assertIsInstance(first, _vllm.Allocator)
        _vllm.register()
        self.assertIs(first, CuMemAllocator.get_instance())
        self.assertEqual("0", os.environ["NCCL_GRAPH_REGISTER"])
        self.assertFalse(torch.cuda.is_initialized())

        child = os.fork()
        if not child:
            status = 1
            try:
                self.start()
                self.sleep_and_wake()
                status = 0
            finally:
                os._exit(status)
        self.assertEqual(0, os.waitpid(child, 0)[1])

    def test_a_release_is_judged_by_what_it_has(self):
        vllm.__version__ = "0.99.0"
        with mock.patch.object(CuMemAllocator, "sleep", lambda self, offload_tags, keep: None):
            message = self.refusal(berth.NotSupportedError)
        self.assertRegex(message, r"vLLM 0.99.0: .*sleep\(\) also takes keep")
        wake_up = CuMemAllocator.wake_up
        del CuMemAllocator.wake_up
        self.assertIn("no CuMemAllocator.wake_up", self.refusal(berth.NotSupportedError))
        CuMemAllocator.wake_up, CuMemAllocator.novelty = wake_up, lambda self: None
        _vllm.register()
        self.assertFalse(hasattr(CuMemAllocator.get_instance(), "novelty"))
        with self.assertRaisesRegex(AttributeError, "lacks CuMemAllocator.novelty"):
            CuMemAllocator.get_instance().novelty()

    def test_a_bad_setting_is_refused_by_name(self):
        for name, value, advice in (
            ("BERTH_VLLM", "yes", "0, 1"),
            ("BERTH_VLLM_TIER", "discard", "auto, host, disk"),
            ("BERTH_VLLM_SEAL", "true", "0, 1, large"),
            ("BERTH_VLLM_RAM_LIMIT", "-1G", "such as 512M"),
            ("BERTH_VLLM_RAM_LIMIT", "0", "BERTH_VLLM_TIER=disk"),
            ("BERTH_VLLM_TEIR", "disk", "BERTH_VLLM_TIER"),
        ):
            message = self.refusal(berth.InvalidArgumentError, **{name: value})
            self.assertRegex(message, f"^{name} is .*{advice}")

    def test_an_allocator_that_is_in_use_is_not_replaced(self):
        CuMemAllocator.get_instance()
        self.assertIn("another allocator", self.refusal(berth.BusyError))
