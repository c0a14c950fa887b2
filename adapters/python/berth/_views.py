# SPDX-License-Identifier: MIT
"""Lends bytes to other libraries, by the buffer protocol and by DLPack.

Each view holds an `owner` that keeps the memory, since neither protocol can take a view back.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
from ctypes import c_char_p, c_int, c_uint, c_void_p, py_object
from types import SimpleNamespace
from typing import Any

from ._library import c_api, never_free

# DLPack's types of device.
CPU = (1, 0)
GPUS = {"cuda": 2, "hip": 10}

# Where the device lies in what a capsule of each name points to.
_DEVICE_OFFSETS = {b"dltensor": 8, b"dltensor_versioned": 40}


def memory_view(owner: object, address: int, size: int, read_only: bool) -> memoryview:
    array: Any = (ctypes.c_ubyte * size).from_address(address)
    array.owner = owner
    view = memoryview(array).cast("B") if size else memoryview(bytearray())
    return view.toreadonly() if read_only else view


def dlpack_capsule(
    owner: object,
    address: int,
    size: int,
    read_only: bool,
    device: tuple[int, int],
    max_version: tuple[int, int] | None,
) -> object:
    """NumPy makes the capsule, as its deleter must be C: it may run on any thread, at any time."""
    try:
        numpy = importlib.import_module("numpy")
    except ImportError as error:
        raise BufferError("DLPack needs NumPy 1.22 or later; install it") from error
    # NumPy does not touch the bytes, so they may be a GPU's.
    interface = {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, read_only)}
    described = SimpleNamespace(__array_interface__=interface, owner=owner)
    array = numpy.asarray(described) if size else numpy.empty(0, "u1")
    if max_version and numpy.lib.NumpyVersion(numpy.__version__) >= "2.1.0":
        capsule = array.__dlpack__(max_version=max_version)
    elif read_only:
        raise BufferError("a read-only block needs NumPy 2.1, and a consumer of DLPack 1.0")
    else:
        capsule = array.__dlpack__()
    name = c_api("PyCapsule_GetName", c_char_p, py_object)(capsule)
    tensor = c_api("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)(capsule, name)
    (ctypes.c_int32 * 2).from_address(tensor + _DEVICE_OFFSETS[name])[:] = list(device)
    return capsule


def _buffer_base() -> Any:
    """A class whose buffer is that of its __buffer__(), as any class's is from Python 3.12 on."""
    get_buffer_slot, default_flags, can_be_base = 1, 1 << 18, 1 << 10

    class Slot(ctypes.Structure):
        _fields_ = [("number", c_int), ("function", c_void_p)]

    class Spec(ctypes.Structure):
        _fields_ = [
            ("name", c_char_p),
            ("sizes", c_int * 2),
            ("flags", c_uint),
            ("slots", c_void_p),
        ]

    fill_in = c_api("PyObject_GetBuffer", c_int, py_object, c_void_p, c_int)

    def get_buffer(exporter: Any, view: int, flags: int) -> int:
        try:
            return int(fill_in(exporter.__buffer__(flags), view, flags))
        except Exception:
            return -1  # ctypes cannot pass an exception on to C.

    callback = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p, c_int)(get_buffer)
    slots = (Slot * 2)(Slot(get_buffer_slot, ctypes.cast(callback, c_void_p)))
    spec = Spec(b"berth.Buffer", (0, 0), default_flags | can_be_base, ctypes.addressof(slots))
    never_free((callback, spec))
    return c_api("PyType_FromSpec", py_object, c_void_p)(ctypes.byref(spec))


Buffer: Any = object if sys.version_info >= (3, 12) else _buffer_base()
