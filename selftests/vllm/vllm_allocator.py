# SPDX-License-Identifier: MIT
"""A step of scripts/gpu-check: vLLM's allocator and Berth's sleep and wake the same tensors.

It only copies and runs no kernel, so that it can be rehearsed on a model.
"""

import os
import sys
import time

import torch
from vllm.device_allocator.cumem import CuMemAllocator

from berth import _vllm

SETTINGS = {
    "to RAM": {"BERTH_VLLM_TIER": "host", "BERTH_VLLM_SEAL": "0"},
    "to disk": {"BERTH_VLLM_TIER": "disk", "BERTH_VLLM_SEAL": "0"},
    "kept": {"BERTH_VLLM_TIER": "host", "BERTH_VLLM_SEAL": "1"},
}


def require(condition, complaint):
    if not condition:
        sys.exit(complaint)


def seconds(call, *arguments):
    start = time.perf_counter()
    call(*arguments)
    torch.cuda.synchronize()
    return time.perf_counter() - start


def check(title, expected):
    """Reports the second sleep, for which vLLM has its pinned RAM and Berth a kept backup."""
    allocator, size = CuMemAllocator.get_instance(), sum(each.nbytes for each in expected)
    with allocator.use_memory_pool("weights"):
        weights = [each.cuda() for each in expected]
    with allocator.use_memory_pool("kv_cache"):
        kv_cache = torch.empty(size, dtype=torch.uint8, device="cuda")
    for _ in range(2):
        free_awake = torch.cuda.mem_get_info()[0]
        sleep = seconds(allocator.sleep, ("weights",))
        freed = torch.cuda.mem_get_info()[0] - free_awake
        require(freed >= size + kv_cache.nbytes, f"{title}: the driver gained only {freed} bytes")
        wake = seconds(allocator.wake_up)
        for tensor, original in zip(weights, expected):
            require(torch.equal(tensor.cpu(), original), f"{title}: a weight has changed")
    print(f"# result: {title}: {size >> 20} MiB sleep in {sleep:.3f} s and wake in {wake:.3f} s")


def main():
    count = (min(int(sys.argv[1]), 1024) << 20) // 8 // 16
    expected = [torch.randint(1 << 62, (count,)) for _ in range(16)]
    check("vLLM's own", expected)
    # Its extension calls back into it for as long as PyTorch has its segments.
    _theirs = CuMemAllocator.instance
    for title, settings in SETTINGS.items():
        os.environ.update(settings, BERTH_VLLM="1")
        CuMemAllocator.instance = None
        _vllm.register()
        check(f"Berth, {title}", expected)
    print("the weights came back from each sleep", flush=True)
    # vLLM's allocator crashes in the interpreter's shutdown under PyTorch 2.10.
    os._exit(0)


main()
