# SPDX-License-Identifier: MIT
"""Every CuPy array of the process comes from one pool, through Berth's C entry points.

It needs a GPU and CuPy for CUDA or ROCm.
"""

import ctypes
import sys

import cupy
import numpy as np

import berth


def address_of(name: str) -> int:
    function = ctypes.CDLL(berth.library_path())[name]
    return ctypes.cast(function, ctypes.c_void_p).value or 0


kind = "hip" if cupy.cuda.runtime.is_hip else "cuda"
pool = berth.Pool("arrays", node=kind + "0")
allocator = cupy.cuda.CFunctionAllocator(
    pool.pointer, address_of(f"berth_cupy_{kind}_alloc"), address_of("berth_cupy_free"), pool
)
cupy.cuda.set_allocator(allocator.malloc)

numbers = cupy.asarray(np.arange(1000))
if numbers not in pool:
    sys.exit("CuPy has bypassed the pool")
print(f"the sum is {int(numbers.get().sum())}")
del numbers
print(f"{pool.stats().live_blocks} blocks are left")
