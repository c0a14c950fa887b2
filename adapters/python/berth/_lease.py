# SPDX-License-Identifier: MIT
"""The memory behind a Block. It lasts while the Block, or any view of it, holds the lease."""

from __future__ import annotations

from typing import NamedTuple

from . import _values
from ._handle import Handle, on_collection
from ._library import lib


class Place(NamedTuple):
    node: str
    on_host: bool
    cpu_access: bool


class Lease:
    read_only = False

    def __init__(self, address: int, action: object, *arguments: object) -> None:
        self.address = address
        self.viewed = False
        self.end = on_collection(self, action, address, *arguments)

    def place(self) -> Place:
        raise NotImplementedError


def _free(address: int, _pool: Handle) -> None:
    lib.free(address)


class Allocated(Lease):
    def __init__(self, handle: Handle, address: int) -> None:
        super().__init__(address, _free, handle)
        self._handle = handle

    def place(self) -> Place:
        info = self._handle.info()
        return Place(
            _values.node_name(info.node),
            on_host=_values.memory_name(info) == "host",
            cpu_access="cpu_access" in _values.flag_names("CAP", info.caps),
        )


class Imported(Lease):
    def __init__(self, address: int, place: Place, read_only: bool) -> None:
        super().__init__(address, lib.unimport)
        self._place = place
        self.read_only = read_only

    def place(self) -> Place:
        return self._place
