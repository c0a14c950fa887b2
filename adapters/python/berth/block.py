# SPDX-License-Identifier: MIT
"""Raw memory from a pool."""

from __future__ import annotations

import ctypes
import errno
from typing import TYPE_CHECKING, Any

from . import _values, _views, errors
from ._lease import Lease
from ._library import lib
from ._values import Nodes, Size

if TYPE_CHECKING:
    from .sharing import Share


class Block:
    """From Pool.alloc() or Share.open(). It is freed by free(), a `with`, or its collection.

    PyTorch, CuPy and NumPy take it as bytes through from_dlpack(). Where the CPU can reach it,
    memoryview() does too. Such a view keeps the memory, even past free().
    """

    def __init__(self, lease: Lease, size: int) -> None:
        self._lease: Lease | None = lease
        self._size = size

    def _live(self) -> Lease:
        lease = self._lease
        if lease is None:
            raise errors.invalid("the block is freed; allocate another")
        return lease

    @property
    def address(self) -> int:
        return self._live().address

    @property
    def read_only(self) -> bool:
        return self._live().read_only

    def _check_writable(self) -> None:
        if self.read_only:
            raise errors.from_errno(errno.EPERM, "the block was shared read-only")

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
        self._check_writable()
        raw = data if isinstance(data, bytes) else memoryview(data).tobytes()
        lib.copy(self._at(offset, len(raw)), raw, len(raw))

    def fill(self, byte: int = 0) -> None:
        self._check_writable()
        lib.fill(self.address, _values.integer(byte, "the byte", 0, 255), self._size)

    def make_resident(self, nodes: Nodes, *, read_only: bool = False) -> None:
        numbers = _values.nodes(nodes)
        access = _values.enum("ACCESS", "read" if read_only else "read_write")
        lib.make_resident(self.address, numbers, len(numbers), access)

    def make_unresident(self, nodes: Nodes) -> None:
        numbers = _values.nodes(nodes)
        lib.make_unresident(self.address, numbers, len(numbers))

    def seal(self) -> None:
        """Promises that the block will not be written until unseal(), so it is saved only once."""
        lib.seal(self.address)

    def unseal(self) -> None:
        lib.unseal(self.address)

    def _part(self, size: Size | None, offset: Size) -> tuple[int, int]:
        start = _values.size(offset, "the offset")
        count = self._size - start if size is None else _values.size(size, "the size")
        return self._at(start, count), count

    def commit(self, size: Size | None = None, offset: Size = 0) -> None:
        """Backs `size` bytes, or the rest, of a sparse block with zeros, in steps of 2 MiB."""
        lib.commit(*self._part(size, offset))

    def decommit(self, size: Size | None = None, offset: Size = 0) -> None:
        """Gives that backing up. Queued work on it must have finished."""
        lib.decommit(*self._part(size, offset))

    def export(self, *, read_only: bool = False) -> Share:
        """For another process. The pool must be exportable, and stays awake until Share.close()."""
        from .sharing import export  # It imports this module, for the Block that it gives.

        return export(self._live(), read_only)

    def _lend(self) -> tuple[Lease, int, int, bool]:
        lease = self._live()
        lease.viewed = True
        return lease, lease.address, self._size, lease.read_only

    def __buffer__(self, flags: int) -> memoryview:
        place = self._live().place()
        if not place.cpu_access:
            raise TypeError(f"the CPU cannot reach this block on {place.node}; use read()")
        return _views.memory_view(*self._lend())

    def _dlpack_devices(self) -> list[tuple[int, int]]:
        """Those that can use the block as it is, the most natural first."""
        place = self._live().place()
        kind, index = _values.split_node(place.node)
        gpu = [(_views.GPUS[kind], index)] if kind in _views.GPUS else []
        cpu = [_views.CPU] if place.cpu_access else []
        if not gpu + cpu:
            raise BufferError(f"no framework can use memory on {place.node}; use a pool on hipN")
        return cpu + gpu if place.on_host else gpu + cpu

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._dlpack_devices()[0]

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        """A Block queues no work, so that `stream` has nothing to wait for."""
        devices = self._dlpack_devices()
        device = (int(dl_device[0]), int(dl_device[1])) if dl_device else devices[0]
        if copy or device not in devices:
            raise BufferError("a Block is lent only where it is; take it there, and then copy it")
        return _views.dlpack_capsule(*self._lend(), device, max_version)

    def free(self) -> None:
        """Queued work on the block must have finished. A second call does nothing."""
        lease, self._lease = self._lease, None
        if lease and not lease.viewed:
            lease.end()

    def __enter__(self) -> Block:
        return self

    def __exit__(self, *_: Any) -> None:
        self.free()

    def __reduce__(self) -> Any:
        raise TypeError("a Block cannot be pickled or copied; use read(), or export() to share it")

    def __repr__(self) -> str:
        where = f"at {self._lease.address:#x}" if self._lease else "freed"
        return f"<berth.Block of {self._size} bytes {where}>"


class _HostBlock(Block, _views.Buffer):  # type: ignore[misc]
    """Before Python 3.12 a buffer cannot be refused in words, so only these have one at all."""

    def free(self) -> None:
        super().free()
        self.__class__ = Block  # type: ignore[assignment]


def new_block(lease: Lease, size: int) -> Block:
    needs_base = _views.Buffer is not object and lease.place().cpu_access
    return (_HostBlock if needs_base else Block)(lease, size)
