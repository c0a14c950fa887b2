# SPDX-License-Identifier: MIT
"""Raw memory from a pool."""

from __future__ import annotations

import ctypes
from typing import Any

from . import _values, errors
from ._handle import Handle, on_collection
from ._library import lib
from ._values import Nodes


def _free(_pool: Handle, address: int) -> None:
    lib.free(address)


class Block:
    """From Pool.alloc(). It is freed by free(), by leaving a `with`, or when it is collected."""

    def __init__(self, handle: Handle, address: int, size: int) -> None:
        self._address = address
        self._size = size
        self._free = on_collection(self, _free, handle, address)

    @property
    def address(self) -> int:
        if not self._free.alive:
            raise errors.invalid("the block is freed; allocate another")
        return self._address

    @property
    def size(self) -> int:
        return self._size

    def _at(self, offset: int, size: int) -> int:
        _values.integer(offset, "the offset", 0, self._size)
        _values.integer(size, f"the size at offset {offset}", 0, self._size - offset)
        return self.address + offset

    def read(self, size: int | None = None, offset: int = 0) -> bytes:
        """Copies out `size` bytes, or the rest, from any kind of memory."""
        size = self._size - offset if size is None else size
        source = self._at(offset, size)
        data = ctypes.create_string_buffer(size)
        lib.copy(data, source, size)
        return data.raw

    def write(self, data: bytes | bytearray | memoryview, offset: int = 0) -> None:
        raw = data if isinstance(data, bytes) else memoryview(data).tobytes()
        lib.copy(self._at(offset, len(raw)), raw, len(raw))

    def fill(self, byte: int = 0) -> None:
        lib.fill(self.address, _values.integer(byte, "the byte", 0, 255), self._size)

    def make_resident(self, nodes: Nodes, *, read_only: bool = False) -> None:
        numbers = _values.nodes(nodes)
        access = _values.enum("ACCESS", "read" if read_only else "read_write")
        lib.make_resident(self.address, numbers, len(numbers), access)

    def make_unresident(self, nodes: Nodes) -> None:
        numbers = _values.nodes(nodes)
        lib.make_unresident(self.address, numbers, len(numbers))

    def free(self) -> None:
        """Queued work on the block must have finished. A second call does nothing."""
        self._free()

    def __enter__(self) -> Block:
        return self

    def __exit__(self, *_: Any) -> None:
        self.free()

    def __repr__(self) -> str:
        where = f"at {self._address:#x}" if self._free.alive else "freed"
        return f"<berth.Block of {self._size} bytes {where}>"
