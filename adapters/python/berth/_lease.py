# SPDX-License-Identifier: MIT
"""The memory behind a Block. It lasts while the Block, or any view of it, holds the lease."""

from __future__ import annotations

from typing import NamedTuple

from . import _torch_graphs, _values
from ._handle import Handle, on_collection
from ._library import lib


class Place(NamedTuple):
    node: str
    on_host: bool
    cpu_access: bool


def place_of(handle: Handle) -> Place:
    info = handle.info()
    return Place(
        _values.node_name(info.node),
        on_host=_values.memory_name(info) == "host",
        cpu_access="cpu_access" in _values.flag_names("CAP", info.caps),
    )


class Lease:
    read_only = False

    def __init__(self, address: int, action: object, *arguments: object) -> None:
        self.address = address
        self.viewed = False
        self.end = on_collection(self, action, address, *arguments)

    def place(self) -> Place:
        raise NotImplementedError


def _free(address: int, pool: Handle) -> None:
    lib.free(address)


class Allocated(Lease):
    _action = staticmethod(_free)

    def __init__(self, handle: Handle, address: int) -> None:
        super().__init__(address, self._action, handle)
        self._handle = handle

    def place(self) -> Place:
        return place_of(self._handle)


def _free_after_queued_work(address: int, pool: Handle) -> None:
    node = pool.info().node
    if _torch_graphs.capturing_on(node):
        # A wait would ruin the capture. This call leaves the block until the GPU is next drained.
        lib.cupy_free(pool.pointer, address, 0)
    else:
        lib.node_drain(node)
        lib.free(address)


class Weight(Allocated):
    """The memory of a tensor, which its user may drop while kernels are still queued on it."""

    _action = staticmethod(_free_after_queued_work)


class Imported(Lease):
    def __init__(self, address: int, place: Place, read_only: bool) -> None:
        super().__init__(address, lib.unimport)
        self._place = place
        self.read_only = read_only

    def place(self) -> Place:
        return self._place
