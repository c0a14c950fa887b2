# SPDX-License-Identifier: MIT
"""Two jobs of torchrun take turns on two modelled GPUs of 256 MiB, which hold only one of them.

The model runs no NCCL, so the ranks wait for each other on the CPU, through Gloo.
"""

import os
import subprocess
import sys
import time

from members import pool_of

MiB = 1 << 20
WAKES = 3


def run_rank():
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    torch.cuda.set_device(dist.get_rank())
    torch.manual_seed(os.getpid())
    given = [torch.randint(-(2**62), 2**62, (4 * MiB,)) for _ in range(5)]
    weights = [tensor.cuda() for tensor in given]
    wakes = torch.zeros(1)
    while wakes < WAKES:
        assert torch.equal(weights[0][:1000].cpu(), given[0][:1000])
        wakes[0] = pool_of(os.getpid())["restores"]
        dist.all_reduce(wakes, dist.ReduceOp.MIN)
    assert all(torch.equal(tensor.cpu(), own) for tensor, own in zip(weights, given, strict=True))
    # The other job needs a rival until it has woken often enough too.
    os.makedirs(f"{sys.argv[1]}/{os.getpid()}")
    while len(os.listdir(sys.argv[1])) < 4:
        weights[0][:1].cpu()
        time.sleep(0.2)
    dist.destroy_process_group()


def run_jobs():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = ["berth", "run", "--share", "--slice", "0.5", "--", *torchrun, *sys.argv]
    jobs = [subprocess.Popen(command) for _ in range(2)]
    try:
        while [job.poll() for job in jobs] != [0, 0]:
            assert not any(job.returncode for job in jobs)
            time.sleep(0.1)
    finally:
        for job in jobs:
            job.terminate()


if "RANK" in os.environ:
    run_rank()
else:
    run_jobs()
