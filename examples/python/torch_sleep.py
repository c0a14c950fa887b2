# SPDX-License-Identifier: MIT
"""A PyTorch tensor sleeps in RAM and on disk, and a CUDA graph reads it after each wake.

It needs PyTorch for CUDA or ROCm. It uses only copies, so it also runs without a GPU:

    berth-model h100x2 -- python3 torch_sleep.py
"""

import sys
from typing import Literal

import torch

import berth

COUNT = 2 << 20
TIERS: tuple[Literal["host", "disk"], ...] = ("host", "disk")

pool = berth.Pool("weights", node="hip0" if torch.version.hip else "cuda0")
numbers = torch.arange(COUNT)
graph = torch.cuda.CUDAGraph()
with pool.use():
    weights = numbers.cuda()
    with torch.cuda.graph(graph):
        output = weights.clone()
if weights not in pool or output not in pool:
    sys.exit("PyTorch has bypassed the pool")

for tier in TIERS:
    free_awake = torch.cuda.mem_get_info()[0]
    pool.evict(tier)
    freed = torch.cuda.mem_get_info()[0] - free_awake
    pool.restore()
    output.copy_(torch.zeros_like(numbers))
    graph.replay()
    if not output.cpu().equal(numbers):
        sys.exit(f"{tier}: the output has changed")
    print(f"{tier}: {freed >> 20} MiB freed while asleep; the graph gives the same output")
