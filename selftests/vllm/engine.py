# SPDX-License-Identifier: MIT
"""vLLM's own plugin loader, executor and V1 worker, around a model that only holds bytes.

The model runner and the kernels' warm-up are left out, since the CUDA model runs no kernels.
"""

import os
import sys
import unittest
from unittest import mock

import torch
from gpu import MiB, empty

for name in ("vllm.v1.worker.gpu_model_runner", "vllm.model_executor.warmup.kernel_warmup"):
    sys.modules[name] = mock.Mock()


def refuse_the_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        sys.exit(f"vLLM reaches for the network: {event}{arguments}")


sys.addaudithook(refuse_the_network)

import vllm.v1.worker.gpu_worker  # noqa: E402, F401
from vllm.device_allocator.cumem import CuMemAllocator  # noqa: E402
from vllm.executor.uniproc_executor import UniProcExecutor  # noqa: E402
from vllm.worker.worker_base import WorkerWrapperBase  # noqa: E402

# In bytes, for each size of segment that PyTorch has. "cache" is a buffer.
SIZES = {"embedding": 40 * MiB, "up": 12 * MiB, "down": 3 * MiB, "norm": 4096, "cache": 8192}
WEIGHTS = sum(SIZES.values())
KV_CACHE = 128 * MiB


def checkpoint(seed):
    generator = torch.Generator().manual_seed(seed)
    return {
        name: torch.randint(1 << 62, (size // 8,), generator=generator)
        for name, size in SIZES.items()
    }


class Runner:
    """What the worker calls of GPUModelRunner."""

    def load_model(self, eep_scale_up):
        self.model = torch.nn.Module()
        self.checkpoint = checkpoint(1)
        for name, tensor in self.checkpoint.items():
            if name == "cache":
                self.model.register_buffer(name, tensor.cuda())
            else:
                self.model.register_parameter(name, torch.nn.Parameter(tensor.cuda(), False))
        self.while_loading()

    def while_loading(self):
        pass

    def reload_weights(self):
        self.checkpoint = checkpoint(2) | {"cache": self.checkpoint["cache"]}
        for name, parameter in self.model.named_parameters():
            parameter.copy_(self.checkpoint[name])

    def initialize_kv_cache(self, config):
        self.kv_cache = empty(KV_CACHE / MiB, torch.cuda.current_device())
        self.kv_cache.copy_(torch.full((KV_CACHE,), 7, dtype=torch.uint8))

    def ensure_kv_transfer_shutdown(self):
        pass


class Executor(UniProcExecutor):
    def _init_executor(self):
        """vLLM's also starts NCCL, in init_device()."""
        self.driver_worker = WorkerWrapperBase(self.vllm_config)
        arguments = {"local_rank": 0, "rank": 0, "distributed_init_method": ""}
        self.collective_rpc("init_worker", args=([arguments | {"vllm_config": self.vllm_config}],))
        torch.cuda.synchronize()  # This makes the context.
        self.driver_worker.worker.model_runner = Runner()
        self.collective_rpc("load_model")
        self.collective_rpc("initialize_from_config", args=([None],))


def new_executor():
    config = mock.MagicMock()
    config.model_config.enable_sleep_mode = True
    config.model_config.trust_remote_code = False
    config.parallel_config.worker_cls = "vllm.v1.worker.gpu_worker.Worker"
    config.parallel_config.worker_extension_cls = ""
    return Executor(config)


class EngineTest(unittest.TestCase):
    """Each test has a process of its own, so that none needs to clean up."""

    def start(self, plugin="1", **settings):
        os.environ["BERTH_VLLM"] = plugin
        os.environ.update({f"BERTH_VLLM_{key.upper()}": value for key, value in settings.items()})
        self.executor = new_executor()
        self.runner = self.executor.driver_worker.model_runner
        self.allocator = CuMemAllocator.get_instance()

    def backup(self):
        return self.allocator.pools["weights"].evict_info()

    def assert_weights_are_right(self):
        tensors = self.runner.model.state_dict()
        for name, expected in self.runner.checkpoint.items():
            self.assertTrue(torch.equal(expected, tensors[name].cpu()), name)

    def sleep_and_wake(self):
        """Gives the bytes that the sleep copied."""
        before = self.backup().copied_bytes
        self.executor.sleep(1)
        self.executor.wake_up()
        self.assert_weights_are_right()
        return self.backup().copied_bytes - before
