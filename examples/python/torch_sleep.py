# SPDX-License-Identifier: MIT
"""A PyTorch tensor sleeps in RAM and on disk, and a CUDA graph reads it after each wake.

It needs a GPU and PyTorch for CUDA or ROCm.
"""

import sys
from typing import Literal

import torch

import berth

COUNT = 2 << 20
TIERS: tuple[Literal["host", "disk"], ...] = ("host", "disk")

pool = berth.Pool("weights", node="hip0" if torch.version.hip else "cuda0")
with pool.use():
    weights = torch.arange(COUNT, device="cuda:0")
if weights not in pool:
    sys.exit("PyTorch has bypassed the pool")

output = torch.empty_like(weights)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    output.copy_(weights)

for tier in TIERS:
    free_awake = torch.cuda.mem_get_info()[0]
    pool.evict(tier)
    freed = torch.cuda.mem_get_info()[0] - free_awake
    pool.restore()
    output.zero_()
    graph.replay()
    if int(output.sum()) != COUNT * (COUNT - 1) // 2:
        sys.exit(f"{tier}: the output has changed")
    print(f"{tier}: {freed >> 20} MiB freed while asleep; the graph gives the same output")
