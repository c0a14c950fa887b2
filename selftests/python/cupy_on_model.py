# SPDX-License-Identifier: MIT
"""Importing this makes CuPy use the model's CUDA runtime.

CuPy has NVIDIA's runtime linked in, where no preloaded library can replace it. Its module keeps
its symbol table, so each such function gets a jump to the model's, in memory and on x86-64.
"""

import ctypes
import mmap
import struct
import subprocess

from cupy_backends.cuda.api import runtime


def redirect():
    table = subprocess.check_output(["nm", "--defined-only", runtime.__file__], text=True)
    offsets = {name: int(offset, 16) for offset, _, name in map(str.split, table.splitlines())}
    entry = ctypes.CDLL(runtime.__file__).PyInit_runtime
    base = ctypes.cast(entry, ctypes.c_void_p).value - offsets["PyInit_runtime"]
    model = ctypes.CDLL("libcudart.so.12")
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    for name, offset in offsets.items():
        if name.startswith("cuda") and hasattr(model, name):
            target = ctypes.cast(model[name], ctypes.c_void_p).value
            jump = b"\xff\x25\0\0\0\0" + struct.pack("<Q", target)  # jmp *0(%rip)
            start = base + offset
            pages = (start - start % mmap.PAGESIZE, start % mmap.PAGESIZE + len(jump))
            assert not protect(*pages, mmap.PROT_READ | mmap.PROT_WRITE)
            ctypes.memmove(start, jump, len(jump))
            assert not protect(*pages, mmap.PROT_READ | mmap.PROT_EXEC)


redirect()
