# SPDX-License-Identifier: MIT
"""Where host pages should go, and where they are."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from . import _abi, _arrays, _values, errors
from ._library import lib
from ._values import Nodes

Policy = Literal["default", "bind", "preferred", "interleave", "local", "bandwidth", "capacity"]


@dataclass(frozen=True)
class Placement:
    """`nodes` is a sequence of names, or a list in numactl's syntax such as "0-3" or "all"."""

    policy: Policy = "default"
    nodes: Nodes = ()
    weights: Sequence[int] | None = None
    pages: Literal["transparent", "base", "2M", "1G", "2m", "1g"] = "transparent"
    populate: bool = False
    lock: bool = False


@dataclass(frozen=True)
class PlacementInfo:
    """struct berth_placement_info. `shortfalls` is empty if all is as asked."""

    policy: str
    pages: str
    shortfalls: frozenset[str]
    reason: str
    node: str | None
    page_size: int
    placed_bytes: int
    stray_bytes: int
    absent_bytes: int
    huge_bytes: int


@dataclass(frozen=True)
class Pages:
    """So many bytes are on `node` in pages of this size. None and 0: not in memory."""

    node: str | None
    page_size: int
    bytes: int


def to_struct(placement: Placement) -> _abi.Placement:
    nodes = _values.nodes(placement.nodes)
    struct = _abi.Placement(
        policy=_values.enum("POLICY", placement.policy),
        pages=_values.enum("PAGES", str(placement.pages).lower().removesuffix("ib")),
        flags=_values.flags("PLACE", populate=placement.populate, lock=placement.lock),
        nodes=nodes,
        node_count=len(nodes),
    )
    if placement.weights is not None:
        weights = [_values.integer(each, "a weight", 0, 2**32 - 1) for each in placement.weights]
        if len(weights) != len(nodes):
            raise errors.invalid(f"{len(weights)} weights for {len(nodes)} nodes; give one each")
        struct.weights = (ctypes.c_uint * len(weights))(*weights)
    return struct


def list_pages(call: Any, *arguments: object) -> list[Pages]:
    return [
        _values.record(Pages, entry, node=_values.optional_node_name(entry.node))
        for entry in _values.listed(_abi.PagesInfo, call, *arguments)
    ]


def where(memory: Any) -> list[Pages]:
    """Where the pages of a Block, a NumPy array or a CPU tensor are now. It faults none in."""
    start, size = _arrays.host_span(memory)
    return list_pages(lib.where, start, size) if size else []
