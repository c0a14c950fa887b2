# SPDX-License-Identifier: MIT
"""NumPy arrays on a NUMA node sleep on disk, and wake at the same addresses.

python3 numpy_sleep.py [NODE]
"""

import sys

import numpy as np

import berth

pool = berth.Pool("weights", node=sys.argv[1] if len(sys.argv) > 1 else None, limit="256M")
with pool.use():
    weights = np.arange(4 << 20, dtype=np.float64).reshape(2048, 2048)
if weights not in pool:
    sys.exit("NumPy has bypassed the pool")
first_row = weights[0]
total = weights.sum()
print(f"awake: {pool.stats().held_bytes >> 20} MiB on {pool.node}")

pool.evict(tier="disk")
print(f"asleep: {pool.stats().held_bytes} held, {pool.evict_info().disk_bytes >> 20} MiB on disk")

pool.restore()
if weights.sum() != total or first_row[7] != 7:
    sys.exit("the weights have changed")
print("awake: every number is back")
