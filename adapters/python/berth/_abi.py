# SPDX-License-Identifier: MIT
"""The C interface as ctypes sees it. A selftest compares all of it with the headers."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from typing import Any

UNKNOWN = 2**64 - 1
NODE_NAME_MAX = 16

# An enumeration's names in order, or a set of flags' names from bit 0, by the prefix in C.
ENUMS = {
    "MEMORY": "device host shared",
    "GRAIN": "default coarse fine extended_fine kernarg",
    "ACCESS": "none read read_write",
    "TIER": "auto host disk discard",
    "STATE": "resident evicting evicted restoring",
    "POLICY": "default bind preferred interleave local bandwidth capacity",
    "PAGES": "transparent base 2m 1g",
    "HEAP": "system vram_public vram_private lds gds scratch",
    "REACH": "never on_request always",
    "LINK": "none local cpu pcie xgmi peer",
}
FLAGS = {
    "POOL": "strict dedicated exportable executable contiguous uncached rdma",
    "CAP": "cpu_access cpu_resident read_only evict migrate migrate_host export streams "
    "prefetch vm vm_partial",
    "PLACE": "populate lock",
    "PLACED": "unbound other_node other_pages",
    "EVICT": "keep_backup auto",
    "IO": "uring direct tmpfile registered",
    "NODE": "allowed large_bar apu full_profile xnack sramecc",
    "REGION": "allocatable",
}


def _fields(*groups: tuple[str, Any]) -> list[tuple[str, Any]]:
    fields = [(name, ctype) for names, ctype in groups for name in names.split()]
    return [("sz", c_size_t), *fields]


class Sized(ctypes.Structure):
    """A struct that begins with its size. The class's name is the struct's, less "berth_"."""

    def __init__(self, **values: Any) -> None:
        super().__init__(ctypes.sizeof(self), **values)


class Placement(Sized):
    _fields_ = _fields(
        ("policy pages", c_uint),
        ("flags", c_uint64),
        ("nodes", POINTER(c_int)),
        ("weights", POINTER(c_uint)),
        ("node_count", c_size_t),
    )


class PoolOpts(Sized):
    _fields_ = _fields(
        ("name", c_char_p),
        ("node", c_int),
        ("memory", c_uint),
        ("flags", c_uint64),
        ("limit", c_size_t),
        ("spill_dir", c_char_p),
        ("peers", POINTER(c_int)),
        ("peer_count", c_size_t),
        ("placement", POINTER(Placement)),
        ("chunk_size", c_size_t),
        ("grain reserved", c_uint32),
    )


class PoolInfo(Sized):
    _fields_ = _fields(
        ("name", c_char_p),
        ("node", c_int),
        ("memory", c_uint),
        ("flags caps", c_uint64),
        ("limit alignment granule", c_size_t),
        ("grain reserved", c_uint32),
    )


class PoolStats(Sized):
    _fields_ = _fields(
        ("live_bytes live_blocks peak_live held_bytes peak_held", c_uint64),
        ("chunks chunks_created driver_calls", c_uint64),
    )


class PtrInfo(Sized):
    _fields_ = _fields(
        ("base", c_void_p),
        ("size", c_size_t),
        ("pool", c_void_p),
        ("node", c_int),
        ("memory", c_uint),
    )


class PagesInfo(Sized):
    _fields_ = _fields(
        ("node", c_int), ("reserved", c_uint32), ("page_size", c_size_t), ("bytes", c_uint64)
    )


class PlacementInfo(Sized):
    _fields_ = _fields(
        ("policy pages", c_uint),
        ("flags", c_uint64),
        ("node", c_int),
        ("reserved", c_uint32),
        ("page_size", c_size_t),
        ("placed_bytes stray_bytes absent_bytes huge_bytes", c_uint64),
        ("reason", ctypes.c_char * 256),
    )


class EvictOpts(Sized):
    _fields_ = _fields(
        ("flags", c_uint64),
        ("priority", c_int),
        ("auto_tier", c_uint),
        ("backup_node", c_int),
        ("reserved", c_uint32),
        ("ram_limit", c_size_t),
    )


class EvictInfo(Sized):
    _fields_ = _fields(
        ("state", c_uint),
        ("backup_node", c_int),
        ("pins generation evictions ram_bytes pinned_bytes disk_bytes", c_uint64),
        ("discarded_bytes returned_bytes io staging_bytes", c_uint64),
    )


class UsageInfo(Sized):
    _fields_ = _fields(("limit", c_size_t), ("held_bytes peak_held backup_bytes", c_uint64))


class NodeInfo(Sized):
    _fields_ = _fields(
        ("node near", c_int),
        ("flags memory_bytes free_bytes", c_uint64),
        ("product target pci cpus", c_char_p),
        ("driver_id unique_id hive_id bandwidth latency", c_uint64),
        ("region_count", c_size_t),
    )


class RegionInfo(Sized):
    _fields_ = _fields(
        ("node", c_int),
        ("heap memory grain", c_uint),
        ("flags pool_flags base physical_size virtual_size max_alloc", c_uint64),
        ("granule alignment bus_width clock_mhz", c_uint64),
    )


class LinkInfo(Sized):
    _fields_ = _fields(
        ("reach type", c_uint), ("hops weight min_bandwidth max_bandwidth", c_uint64)
    )


# The result, then the parameters. "i" as a result is 0 or a negative errno.
TYPES: dict[str, Any] = {
    "i": c_int,
    "z": c_size_t,
    "q": c_uint64,
    "p": c_void_p,
    "s": c_char_p,
    "v": None,
}
CALLS = {
    "version": "s",
    "last_error": "s",
    "node_parse": "isp",
    "node_name": "iipz",
    "nodes_parse": "ispp",
    "node_near": "iip",
    "node_available": "iipp",
    "node_set_limit": "iiiz",
    "node_usage": "iiip",
    "pool_create": "ipp",
    "pool_destroy": "ip",
    "pool_trim": "ip",
    "pool_set_limit": "ipz",
    "pool_info": "ipp",
    "pool_stats": "ipp",
    "pool_placement": "ipp",
    "pool_where": "ippp",
    "pool_release_captured": "ip",
    "pool_migrate": "ipi",
    "pool_evict": "ipi",
    "pool_restore": "ip",
    "pool_pin": "ip",
    "pool_unpin": "ip",
    "pool_set_evict_opts": "ipp",
    "pool_evict_info": "ipp",
    "pool_evict_start": "ipip",
    "pool_restore_start": "ipp",
    "job_fd": "ip",
    "job_progress": "ippp",
    "job_cancel": "ip",
    "job_wait": "ip",
    "alloc": "ipzzp",
    "calloc": "ipzzzp",
    "alloc_on": "ipzzpp",
    "free": "ip",
    "free_on": "ipp",
    "query": "ipp",
    "copy": "ippz",
    "fill": "ipiz",
    "make_resident": "ippzi",
    "make_unresident": "ippz",
    "where": "ipzpp",
    "topology_open": "isp",
    "topology_close": "vp",
    "topology_count": "zp",
    "topology_node": "ipzp",
    "topology_region": "ipizp",
    "topology_link": "ipiizp",
    "topology_note": "spz",
    "current_push": "iip",
    "current_pop": "ii",
    "cupy_free": "vppi",
}
