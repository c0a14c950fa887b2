# SPDX-License-Identifier: MIT
"""Blocks that another process maps too."""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import weakref
from multiprocessing import reduction
from typing import Any

from . import _abi, _values, errors
from ._handle import on_collection
from ._lease import Imported, Lease, Place
from ._library import lib
from .block import Block, new_block
from .machine import near

# A message is struct berth_share, and then one byte that says whether it is read-only.
_MESSAGE_SIZE = ctypes.sizeof(_abi.Share) + 1


class Share:
    """From Block.export(). Pass it through multiprocessing, or send() it, and open() it there.

    The exporter's pool cannot sleep or move until the exporter has closed its Share, or has freed
    the block. Dropping a Share only closes its descriptor.
    """

    def __init__(self, struct: _abi.Share, read_only: bool, lease: Lease | None = None) -> None:
        self._struct = struct
        self._read_only = read_only
        self._exported = weakref.ref(lease) if lease else None
        self._exporter = os.getpid()
        self._close_fd = on_collection(self, os.close, struct.fd)

    @property
    def size(self) -> int:
        return int(self._struct.size)

    @property
    def read_only(self) -> bool:
        return self._read_only

    def fileno(self) -> int:
        if not self._close_fd.alive:
            raise errors.invalid("the share is closed; export the block again")
        return int(self._struct.fd)

    def open(self, node: str | None = None, *, read_only: bool = False) -> Block:
        """Maps the block for `node`, by default the nearest NUMA node. It outlives the exporter.

        Read-only is refused where the driver cannot enforce it.
        """
        self.fileno()
        on_host = "host" in _values.flag_names("SHARE", self._struct.flags)
        if node is None and not on_host:
            raise errors.invalid('the block is a GPU\'s; name one to map it for, such as "cuda0"')
        node = node or near()
        address = _values.ask(
            ctypes.c_void_p, getattr(lib, "import"), ctypes.byref(self._struct), _values.node(node)
        ).value
        lease = Imported(address, Place(node, on_host, on_host), read_only or self._read_only)
        if lease.read_only:
            _forbid_writing(lease, self.size, [node, near()] if on_host else [node])
        return new_block(lease, self.size)

    def _message(self) -> bytes:
        return bytes(self._struct) + bytes([self._read_only])

    def send(self, connection: socket.socket) -> None:
        """Over a Unix socket, to Share.receive()."""
        socket.send_fds(connection, [self._message()], [self.fileno()])

    @staticmethod
    def receive(connection: socket.socket) -> Share:
        message, fds, _, _ = socket.recv_fds(connection, _MESSAGE_SIZE, 1)
        if not fds:
            raise errors.from_errno(errno.EBADMSG, "no share has come; use Share.send() for one")
        os.set_inheritable(fds[0], False)
        return _from_message(message, fds[0])

    def __reduce__(self) -> Any:
        return _from_pickle, (self._message(), reduction.DupFd(self.fileno()))

    def close(self) -> None:
        """In the exporter, this says that the importer is done. It takes nothing from that."""
        lease = self._exported and self._exported()
        self._exported = None
        self._close_fd()
        if lease and lease.end.alive and self._exporter == os.getpid():
            lib.unexport(lease.address)

    def __enter__(self) -> Share:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<berth.Share of {self.size} bytes{', read-only' if self._read_only else ''}>"


def _forbid_writing(lease: Lease, size: int, nodes: list[str]) -> None:
    numbers = _values.nodes(list(dict.fromkeys(nodes)))
    try:
        lib.vm_set_access(
            lease.address, size, numbers, len(numbers), _values.enum("ACCESS", "read")
        )
    except errors.Error:
        lease.end()
        raise


def _from_message(message: bytes, fd: int) -> Share:
    struct = _abi.Share.from_buffer_copy(message.ljust(_MESSAGE_SIZE, b"\0"))
    if len(message) != _MESSAGE_SIZE or struct.sz != ctypes.sizeof(struct):
        os.close(fd)
        raise errors.from_errno(errno.EBADMSG, "that is no share from this release of Berth")
    struct.fd = fd
    return Share(struct, read_only=bool(message[-1]))


def _from_pickle(message: bytes, fd: Any) -> Share:
    return _from_message(message, fd.detach())


def export(lease: Lease, read_only: bool) -> Share:
    if isinstance(lease, Imported):
        raise errors.invalid("the block is imported; pass on the Share that it came from")
    return Share(_values.ask(_abi.Share, lib.export, lease.address), read_only, lease)
