# SPDX-License-Identifier: MIT
"""A PyTorch model sleeps in RAM and on disk, and its CUDA graph replays after each wake.

It needs a GPU and PyTorch for CUDA or ROCm.
"""

import sys
from typing import Literal

import torch

import berth

TIERS: tuple[Literal["host", "disk"], ...] = ("host", "disk")

pool = berth.Pool("weights", node="hip0" if torch.version.hip else "cuda0")
with pool.use():
    layers = [torch.nn.Linear(4096, 4096, device="cuda:0") for _ in range(4)]
model = torch.nn.Sequential(*layers).requires_grad_(False)
if not all(parameter in pool for parameter in model.parameters()):
    sys.exit("PyTorch has bypassed the pool")

# The first run makes cuBLAS's workspace, which must stay out of a pool that sleeps.
batch = torch.randn(8, 4096, device="cuda:0")
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    model(batch)
torch.cuda.synchronize()

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    output = model(batch)
graph.replay()
expected = output.clone()

for tier in TIERS:
    free_awake = torch.cuda.mem_get_info()[0]
    pool.evict(tier)
    freed = torch.cuda.mem_get_info()[0] - free_awake
    pool.restore()
    output.zero_()
    graph.replay()
    if not torch.equal(output, expected):
        sys.exit(f"{tier}: the output has changed")
    print(f"{tier}: {freed >> 20} MiB freed while asleep; the graph gives the same output")
