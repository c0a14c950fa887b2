# SPDX-License-Identifier: MIT
"""CuPy arrays sleep in RAM and on disk, and wake at the same addresses.

It needs a GPU and CuPy for CUDA or ROCm.
"""

import sys
from typing import Literal

import cupy
import numpy as np

import berth

COUNT = 2 << 20
TIERS: tuple[Literal["host", "disk"], ...] = ("host", "disk")

pool = berth.Pool("weights", node="hip0" if cupy.cuda.runtime.is_hip else "cuda0")
with pool.use():
    weights = cupy.asarray(np.arange(COUNT))
if weights not in pool:
    sys.exit("CuPy has bypassed the pool")

for tier in TIERS:
    free_awake = cupy.cuda.runtime.memGetInfo()[0]
    pool.evict(tier)
    freed = cupy.cuda.runtime.memGetInfo()[0] - free_awake
    pool.restore()
    if int(weights.get().sum()) != COUNT * (COUNT - 1) // 2:
        sys.exit(f"{tier}: the weights have changed")
    print(f"{tier}: {freed >> 20} MiB freed while asleep; the sum is the same")
