# SPDX-License-Identifier: MIT
"""The machine's nodes, and the process's limits on them. What is unknown is None."""

from __future__ import annotations

import ctypes
import itertools
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from . import _abi, _values
from ._library import lib, text
from ._values import Memory, Size


@dataclass(frozen=True)
class Link:
    """struct berth_link_info: how a node reaches a region."""

    reach: str
    type: str
    hops: int | None
    weight: int | None
    min_bandwidth: int | None
    max_bandwidth: int | None


@dataclass(frozen=True)
class Region:
    """struct berth_region_info. `links` has an entry for each node of the machine."""

    heap: str
    memory: str
    grain: str
    allocatable: bool
    pool_flags: frozenset[str]
    physical_size: int | None
    virtual_size: int | None
    max_alloc: int | None
    granule: int | None
    alignment: int | None
    bus_width: int | None
    clock_mhz: int | None
    links: Mapping[str, Link]


@dataclass(frozen=True)
class Node:
    """struct berth_node_info."""

    name: str
    near: str | None
    flags: frozenset[str]
    memory_bytes: int | None
    free_bytes: int | None
    product: str | None
    target: str | None
    pci: str | None
    cpus: str | None
    driver_id: int | None
    unique_id: int | None
    hive_id: int | None
    bandwidth: int | None
    latency: int | None
    regions: tuple[Region, ...]


@dataclass(frozen=True)
class Topology:
    """`nodes` goes by name, CPU nodes first. `notes` say what was left out or is in doubt."""

    nodes: Mapping[str, Node]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Usage:
    """struct berth_usage_info."""

    limit: int | None
    held_bytes: int
    peak_held: int
    backup_bytes: int
    buffer_bytes: int = 0
    evictable_bytes: int = 0
    group_limit: int | None = None


def _link(snapshot: object, source: int, node: int, region: int) -> Link:
    info = _values.ask(_abi.LinkInfo, lib.topology_link, snapshot, source, node, region)
    reach, kind = _values.enum_name("REACH", info.reach), _values.enum_name("LINK", info.type)
    return _values.record(Link, info, reach=reach, type=kind)


def _region(snapshot: object, node: int, index: int, names: Mapping[int, str]) -> Region:
    info = _values.ask(_abi.RegionInfo, lib.topology_region, snapshot, node, index)
    return _values.record(
        Region,
        info,
        heap=_values.enum_name("HEAP", info.heap),
        memory=_values.enum_name("MEMORY", info.memory),
        grain=_values.enum_name("GRAIN", info.grain),
        allocatable="allocatable" in _values.flag_names("REGION", info.flags),
        pool_flags=_values.flag_names("POOL", info.pool_flags),
        links={name: _link(snapshot, source, node, index) for source, name in names.items()},
    )


def _node(snapshot: object, info: Any, names: Mapping[int, str]) -> Node:
    return _values.record(
        Node,
        info,
        name=names[info.node],
        near=_values.optional_node_name(info.near),
        flags=_values.flag_names("NODE", info.flags),
        regions=tuple(_region(snapshot, info.node, i, names) for i in range(info.region_count)),
    )


def topology(root: str | os.PathLike[str] | None = None) -> Topology:
    """Looks at this machine, which starts its GPU drivers, or at a captured tree."""
    snapshot = _values.ask(ctypes.POINTER(_abi.Topology), lib.topology_open, _values.string(root))
    try:
        count = lib.topology_count(snapshot)
        infos = [_values.ask(_abi.NodeInfo, lib.topology_node, snapshot, i) for i in range(count)]
        names = {info.node: _values.node_name(info.node) for info in infos}
        notes = (text(lib.topology_note(snapshot, i)) or "" for i in itertools.count())
        return Topology(
            {names[info.node]: _node(snapshot, info, names) for info in infos},
            tuple(itertools.takewhile(bool, notes)),
        )
    finally:
        lib.topology_close(snapshot)


def near(node: str | None = None) -> str:
    """The nearest NUMA node with memory that the process may use; by default, to this thread."""
    return _values.node_name(_values.ask(ctypes.c_int, lib.node_near, _values.node(node)).value)


def available(node: str) -> tuple[int, int]:
    """Free and total bytes, as an estimate."""
    free, total = ctypes.c_uint64(), ctypes.c_uint64()
    lib.node_available(_values.node(node), ctypes.byref(free), ctypes.byref(total))
    return free.value, total.value


def set_node_limit(node: str, limit: Size | None, memory: Memory = "device") -> None:
    """Bounds what all pools together may hold on `node`. None lifts the bound."""
    kind = _values.enum("MEMORY", memory)
    lib.node_set_limit(_values.node(node), kind, _values.size(limit, "the limit"))


def node_usage(node: str, memory: Memory = "device") -> Usage:
    kind = _values.enum("MEMORY", memory)
    info = _values.ask(_abi.UsageInfo, lib.node_usage, _values.node(node), kind)
    return _values.record(
        Usage, info, limit=info.limit or None, group_limit=info.group_limit or None
    )
