# SPDX-License-Identifier: MIT
"""A step of scripts/gpu-check: graphs that are captured inside a pool sleep and wake with it.

It only copies and runs no kernel, so that it can be rehearsed on a model.
"""

import sys

import torch

import berth

COUNT = 16 << 20


def require(condition, complaint):
    if not condition:
        sys.exit(complaint)


def capture(pool, source):
    """A graph that copies source by way of a temporary, and the tensor that it copies to."""
    graph = torch.cuda.CUDAGraph()
    with pool.use(), torch.cuda.graph(graph):
        output = source.clone().clone()
    require(output in pool, "a graph's output is not in the pool")
    return graph, output


def main():
    pool = berth.Pool("graphs", node="hip0" if torch.version.hip else "cuda0")
    expected = [torch.arange(COUNT, dtype=torch.int32) + first for first in (1, 2)]
    with pool.use():
        sources = [tensor.cuda() for tensor in expected]
    graphs, outputs = zip(*(capture(pool, source) for source in sources))
    # This is the least that the pool holds: two sources and two outputs.
    size = 4 * sources[0].nbytes

    for tier in ("host", "disk"):
        for output in outputs:
            output.copy_(torch.zeros(COUNT, dtype=torch.int32))
        free_awake = torch.cuda.mem_get_info()[0]
        pool.evict(tier)
        freed = torch.cuda.mem_get_info()[0] - free_awake
        require(freed >= size, f"{tier}: the driver gained only {freed} of {size} bytes")
        pool.restore()
        # The first graph runs last, so a temporary that it shares would spoil the second's output.
        for graph in reversed(graphs):
            graph.replay()
        for output, tensor in zip(outputs, expected):
            require(torch.equal(output.cpu(), tensor), f"{tier}: a graph's output has changed")
        print(f"{tier}: the driver gained {freed >> 20} MiB, and both graphs replay")

    # With the ROCm builds that read it straight from the CPU, this is what crashes.
    require(sources[0][0].item() == 1, "item() gives a wrong value")


main()
