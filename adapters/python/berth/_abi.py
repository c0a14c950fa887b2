# SPDX-License-Identifier: MIT
"""The C interface as ctypes sees it. Do not edit: scripts/gen-python-abi.py writes this file."""

# ruff: noqa: E501
# fmt: off

from __future__ import annotations

import ctypes as c
from typing import Any


class Sized(c.Structure):
    """A struct that begins with its size."""

    def __init__(self, **values: Any) -> None:
        super().__init__(c.sizeof(self), **values)


NODE_NONE = 0
NODE_NAME_MAX = 16
CURRENT_HOST = 0
UNKNOWN = 2**64 - 1

# Names and their values, by the prefix that they have in C.
ENUMS = {
    "KIND": {"cpu": 1, "amd": 2, "cuda": 3, "hip": 4},
    "MEMORY": {"device": 0, "host": 1, "shared": 2},
    "GRAIN": {"default": 0, "coarse": 1, "fine": 2, "extended_fine": 3, "kernarg": 4},
    "ACCESS": {"none": 0, "read": 1, "read_write": 2},
    "HEALTH": {"sound": 0, "stranded": 1, "lost": 2},
    "TIER": {"auto": 0, "host": 1, "disk": 2, "discard": 3},
    "STATE": {"resident": 0, "evicting": 1, "evicted": 2, "restoring": 3, "partial": 4},
    "ACTIVITY": {"none": 0, "busy": 1, "idle": 2, "asleep": 3, "waiting": 4},
    "WAIT": {"queue": 0, "pins": 1, "fixed": 2},
    "ISA": {"absent": 0, "any": 1, "off": 2, "on": 3},
    "SEGMENT": {"global_program": 0, "global_agent": 1, "readonly_agent": 2, "code_agent": 3},
    "ADVICE": {"none": 0, "preferred": 1, "accessed_by": 2, "read_mostly": 3},
    "POLICY": {"default": 0, "bind": 1, "preferred": 2, "interleave": 3, "local": 4, "bandwidth": 5, "capacity": 6},
    "PAGES": {"transparent": 0, "base": 1, "2m": 2, "1g": 3},
    "HEAP": {"system": 0, "vram_public": 1, "vram_private": 2, "lds": 3, "gds": 4, "scratch": 5},
    "REACH": {"never": 0, "on_request": 1, "always": 2},
    "LINK": {"none": 0, "local": 1, "cpu": 2, "pcie": 3, "xgmi": 4, "peer": 5},
}
FLAGS = {
    "POOL": {"strict": 1, "dedicated": 2, "exportable": 4, "executable": 8, "contiguous": 16, "uncached": 32, "rdma": 64, "packed": 128},
    "CAP": {"cpu_access": 1, "cpu_resident": 2, "read_only": 4, "evict": 8, "migrate": 16, "migrate_host": 32, "export": 64, "streams": 128, "prefetch": 256, "vm": 512, "vm_partial": 1024, "sparse": 2048},
    "REQUEST": {"spare_files": 1},
    "EVICT": {"keep_backup": 1, "auto": 2, "partial": 4, "no_discard": 8},
    "WANT": {"sleep": 1},
    "IO": {"uring": 1, "direct": 2, "tmpfile": 4, "registered": 8, "in_ram": 16},
    "MEMBER": {"silent": 1},
    "ISA": {"generic": 1},
    "LOADER": {"host_code": 1},
    "SEGMENT": {"zero": 1},
    "PLACE": {"populate": 1, "lock": 2},
    "PLACED": {"unbound": 1, "other_node": 2, "other_pages": 4},
    "THREAD": {"strict": 1, "cpus": 2},
    "SHARE": {"host": 1},
    "NODE": {"allowed": 1, "large_bar": 2, "apu": 4, "full_profile": 8, "xnack": 16, "sramecc": 32},
    "REGION": {"allocatable": 1},
}


class Buffer(c.Structure):
    """struct berth_buffer"""


class BufferOpts(Sized):
    """struct berth_buffer_opts"""


class EvictInfo(Sized):
    """struct berth_evict_info"""


class EvictOpts(Sized):
    """struct berth_evict_opts"""


class Fence(Sized):
    """struct berth_fence"""


class FileBlock(c.Structure):
    """struct berth_file_block"""


class GroupDeviceInfo(Sized):
    """struct berth_group_device_info"""


class GroupMemberInfo(Sized):
    """struct berth_group_member_info"""


class GroupPoolInfo(Sized):
    """struct berth_group_pool_info"""


class GroupSnapshot(c.Structure):
    """struct berth_group_snapshot"""


class GroupWaiterInfo(Sized):
    """struct berth_group_waiter_info"""


class Isa(Sized):
    """struct berth_isa"""


class Job(c.Structure):
    """struct berth_job"""


class KfdInfo(Sized):
    """struct berth_kfd_info"""


class LinkInfo(Sized):
    """struct berth_link_info"""


class Loader(c.Structure):
    """struct berth_loader"""


class LoaderOpts(Sized):
    """struct berth_loader_opts"""


class NodeInfo(Sized):
    """struct berth_node_info"""


class PagesInfo(Sized):
    """struct berth_pages_info"""


class Placement(Sized):
    """struct berth_placement"""


class PlacementInfo(Sized):
    """struct berth_placement_info"""


class Pool(c.Structure):
    """struct berth_pool"""


class PoolInfo(Sized):
    """struct berth_pool_info"""


class PoolOpts(Sized):
    """struct berth_pool_opts"""


class PoolStats(Sized):
    """struct berth_pool_stats"""


class PoolStatus(Sized):
    """struct berth_pool_status"""


class PtrInfo(Sized):
    """struct berth_ptr_info"""


class Range(c.Structure):
    """struct berth_range"""


class RegionInfo(Sized):
    """struct berth_region_info"""


class Request(Sized):
    """struct berth_request"""


class Segment(c.Structure):
    """struct berth_segment"""


class Share(Sized):
    """struct berth_share"""


class SyclOps(Sized):
    """struct berth_sycl_ops"""


class Topology(c.Structure):
    """struct berth_topology"""


class UsageInfo(Sized):
    """struct berth_usage_info"""


class Want(Sized):
    """struct berth_want"""


PoolOpts._fields_ = [
    ("sz", c.c_size_t),
    ("name", c.c_char_p),
    ("node", c.c_int),
    ("memory", c.c_uint),
    ("flags", c.c_uint64),
    ("limit", c.c_size_t),
    ("spill_dir", c.c_char_p),
    ("peers", c.POINTER(c.c_int)),
    ("peer_count", c.c_size_t),
    ("placement", c.POINTER(Placement)),
    ("chunk_size", c.c_size_t),
    ("grain", c.c_uint),
    ("reserved", c.c_uint32),
    ("wait_ms", c.c_int),
    ("reserved2", c.c_uint32),
]
PoolInfo._fields_ = [
    ("sz", c.c_size_t),
    ("name", c.c_char_p),
    ("node", c.c_int),
    ("memory", c.c_uint),
    ("flags", c.c_uint64),
    ("caps", c.c_uint64),
    ("limit", c.c_size_t),
    ("alignment", c.c_size_t),
    ("granule", c.c_size_t),
    ("grain", c.c_uint),
    ("reserved", c.c_uint32),
    ("health", c.c_uint),
    ("reserved2", c.c_uint32),
]
PoolStats._fields_ = [
    ("sz", c.c_size_t),
    ("live_bytes", c.c_uint64),
    ("live_blocks", c.c_uint64),
    ("peak_live", c.c_uint64),
    ("held_bytes", c.c_uint64),
    ("peak_held", c.c_uint64),
    ("chunks", c.c_uint64),
    ("chunks_created", c.c_uint64),
    ("driver_calls", c.c_uint64),
]
PtrInfo._fields_ = [
    ("sz", c.c_size_t),
    ("base", c.c_void_p),
    ("size", c.c_size_t),
    ("pool", c.POINTER(Pool)),
    ("node", c.c_int),
    ("memory", c.c_uint),
]
SyclOps._fields_ = [
    ("sz", c.c_size_t),
    ("reaches_host", c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_void_p)),
    ("fence", c.CFUNCTYPE(c.c_int, c.c_void_p, c.POINTER(Fence))),
]
Range._fields_ = [
    ("addr", c.c_void_p),
    ("size", c.c_size_t),
]
Request._fields_ = [
    ("sz", c.c_size_t),
    ("ranges", c.POINTER(Range)),
    ("range_count", c.c_size_t),
    ("flags", c.c_uint64),
    ("tier", c.c_uint),
    ("reserved", c.c_uint32),
]
Want._fields_ = [
    ("sz", c.c_size_t),
    ("flags", c.c_uint64),
    ("bytes", c.c_uint64),
    ("priority", c.c_int),
    ("reserved", c.c_uint32),
]
EvictOpts._fields_ = [
    ("sz", c.c_size_t),
    ("flags", c.c_uint64),
    ("priority", c.c_int),
    ("auto_tier", c.c_uint),
    ("backup_node", c.c_int),
    ("reserved", c.c_uint32),
    ("ram_limit", c.c_size_t),
    ("quiesce", c.CFUNCTYPE(c.c_int, c.POINTER(Pool), c.c_void_p)),
    ("before_remap", c.CFUNCTYPE(None, c.POINTER(Pool), c.c_void_p)),
    ("after_remap", c.CFUNCTYPE(None, c.POINTER(Pool), c.c_void_p)),
    ("data", c.c_void_p),
    ("wanted", c.CFUNCTYPE(None, c.POINTER(Pool), c.POINTER(Want), c.c_void_p)),
    ("buffer_mapped", c.CFUNCTYPE(None, c.POINTER(Pool), c.c_void_p, c.c_void_p)),
    ("buffer_unmapping", c.CFUNCTYPE(c.c_int, c.POINTER(Pool), c.c_void_p, c.c_void_p)),
]
EvictInfo._fields_ = [
    ("sz", c.c_size_t),
    ("state", c.c_uint),
    ("backup_node", c.c_int),
    ("pins", c.c_uint64),
    ("generation", c.c_uint64),
    ("evictions", c.c_uint64),
    ("ram_bytes", c.c_uint64),
    ("pinned_bytes", c.c_uint64),
    ("disk_bytes", c.c_uint64),
    ("discarded_bytes", c.c_uint64),
    ("returned_bytes", c.c_uint64),
    ("io", c.c_uint64),
    ("staging_bytes", c.c_uint64),
    ("present_bytes", c.c_uint64),
    ("absent_bytes", c.c_uint64),
    ("sealed_bytes", c.c_uint64),
    ("file_bytes", c.c_uint64),
    ("copied_bytes", c.c_uint64),
    ("written_bytes", c.c_uint64),
    ("restores", c.c_uint64),
    ("evict_ns", c.c_uint64),
    ("restore_ns", c.c_uint64),
]
UsageInfo._fields_ = [
    ("sz", c.c_size_t),
    ("limit", c.c_size_t),
    ("held_bytes", c.c_uint64),
    ("peak_held", c.c_uint64),
    ("backup_bytes", c.c_uint64),
    ("buffer_bytes", c.c_uint64),
    ("evictable_bytes", c.c_uint64),
    ("group_limit", c.c_uint64),
]
PoolStatus._fields_ = [
    ("sz", c.c_size_t),
    ("activity", c.c_uint),
    ("reserved", c.c_uint32),
    ("waited_ns", c.c_uint64),
    ("fixed_bytes", c.c_uint64),
    ("note", c.c_char_p),
]
GroupMemberInfo._fields_ = [
    ("sz", c.c_size_t),
    ("command", c.c_char_p),
    ("flags", c.c_uint64),
    ("pid", c.c_int),
    ("reserved", c.c_uint32),
]
GroupPoolInfo._fields_ = [
    ("sz", c.c_size_t),
    ("name", c.c_char_p),
    ("device", c.c_char_p),
    ("pid", c.c_int),
    ("node", c.c_int),
    ("memory", c.c_uint),
    ("state", c.c_uint),
    ("evict_flags", c.c_uint64),
    ("priority", c.c_int),
    ("number", c.c_uint32),
    ("held_bytes", c.c_uint64),
    ("ram_bytes", c.c_uint64),
    ("disk_bytes", c.c_uint64),
    ("pins", c.c_uint64),
    ("evictions", c.c_uint64),
    ("restores", c.c_uint64),
    ("evict_ns", c.c_uint64),
    ("restore_ns", c.c_uint64),
    ("absent_bytes", c.c_uint64),
    ("member", c.c_uint32),
    ("activity", c.c_uint),
    ("waited_ns", c.c_uint64),
    ("fixed_bytes", c.c_uint64),
    ("note", c.c_char_p),
]
GroupWaiterInfo._fields_ = [
    ("sz", c.c_size_t),
    ("pool", c.c_char_p),
    ("device", c.c_char_p),
    ("pid", c.c_int),
    ("member", c.c_uint32),
    ("node", c.c_int),
    ("memory", c.c_uint),
    ("cause", c.c_uint),
    ("reserved", c.c_uint32),
    ("bytes", c.c_uint64),
    ("wanted_from", c.c_uint64),
    ("waited_ns", c.c_uint64),
]
GroupDeviceInfo._fields_ = [
    ("sz", c.c_size_t),
    ("device", c.c_char_p),
    ("node", c.c_int),
    ("memory", c.c_uint),
    ("limit", c.c_uint64),
    ("held_bytes", c.c_uint64),
]
KfdInfo._fields_ = [
    ("sz", c.c_size_t),
    ("kfd_fd", c.c_int),
    ("render_fd", c.c_int),
    ("ioctl_minor", c.c_uint32),
    ("gpu_id", c.c_uint32),
    ("topology_node", c.c_uint32),
    ("render_minor", c.c_uint32),
    ("gfx_version", c.c_uint32),
    ("cu_count", c.c_uint32),
    ("xcc_count", c.c_uint32),
    ("sdma_engines", c.c_uint32),
    ("sdma_xgmi_engines", c.c_uint32),
    ("eop_buffer_size", c.c_uint32),
    ("ctl_stack_size", c.c_uint32),
    ("ctx_save_restore_size", c.c_uint32),
    ("debug_size", c.c_uint64),
    ("save_area_size", c.c_uint64),
]
Isa._fields_ = [
    ("sz", c.c_size_t),
    ("processor", c.c_char * 32),
    ("flags", c.c_uint64),
    ("sramecc", c.c_uint),
    ("xnack", c.c_uint),
]
LoaderOpts._fields_ = [
    ("sz", c.c_size_t),
    ("node", c.c_int),
    ("reserved", c.c_uint32),
    ("flags", c.c_uint64),
    ("data", c.c_void_p),
    ("invalidate_code", c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int, c.c_void_p, c.c_size_t)),
    ("image_create", c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int, c.c_void_p, c.c_void_p, c.c_uint, c.POINTER(c.c_uint64))),
    ("image_destroy", c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int, c.c_uint64)),
    ("sampler_create", c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int, c.c_void_p, c.POINTER(c.c_uint64))),
    ("sampler_destroy", c.CFUNCTYPE(c.c_int, c.c_void_p, c.c_int, c.c_uint64)),
]
Placement._fields_ = [
    ("sz", c.c_size_t),
    ("policy", c.c_uint),
    ("pages", c.c_uint),
    ("flags", c.c_uint64),
    ("nodes", c.POINTER(c.c_int)),
    ("weights", c.POINTER(c.c_uint)),
    ("node_count", c.c_size_t),
]
PagesInfo._fields_ = [
    ("sz", c.c_size_t),
    ("node", c.c_int),
    ("reserved", c.c_uint32),
    ("page_size", c.c_size_t),
    ("bytes", c.c_uint64),
]
PlacementInfo._fields_ = [
    ("sz", c.c_size_t),
    ("policy", c.c_uint),
    ("pages", c.c_uint),
    ("flags", c.c_uint64),
    ("node", c.c_int),
    ("reserved", c.c_uint32),
    ("page_size", c.c_size_t),
    ("placed_bytes", c.c_uint64),
    ("stray_bytes", c.c_uint64),
    ("absent_bytes", c.c_uint64),
    ("huge_bytes", c.c_uint64),
    ("reason", c.c_char * 256),
]
FileBlock._fields_ = [
    ("offset", c.c_uint64),
    ("size", c.c_size_t),
    ("ptr", c.c_void_p),
]
Share._fields_ = [
    ("sz", c.c_size_t),
    ("fd", c.c_int),
    ("flags", c.c_uint32),
    ("offset", c.c_uint64),
    ("size", c.c_uint64),
    ("buffer_size", c.c_uint64),
]
Fence._fields_ = [
    ("sz", c.c_size_t),
    ("data", c.c_void_p),
    ("poll", c.CFUNCTYPE(c.c_int, c.c_void_p)),
    ("wait", c.CFUNCTYPE(c.c_int, c.c_void_p)),
    ("release", c.CFUNCTYPE(None, c.c_void_p)),
]
NodeInfo._fields_ = [
    ("sz", c.c_size_t),
    ("node", c.c_int),
    ("near", c.c_int),
    ("flags", c.c_uint64),
    ("memory_bytes", c.c_uint64),
    ("free_bytes", c.c_uint64),
    ("product", c.c_char_p),
    ("target", c.c_char_p),
    ("pci", c.c_char_p),
    ("cpus", c.c_char_p),
    ("driver_id", c.c_uint64),
    ("unique_id", c.c_uint64),
    ("hive_id", c.c_uint64),
    ("bandwidth", c.c_uint64),
    ("latency", c.c_uint64),
    ("region_count", c.c_size_t),
]
RegionInfo._fields_ = [
    ("sz", c.c_size_t),
    ("node", c.c_int),
    ("heap", c.c_uint),
    ("memory", c.c_uint),
    ("grain", c.c_uint),
    ("flags", c.c_uint64),
    ("pool_flags", c.c_uint64),
    ("base", c.c_uint64),
    ("physical_size", c.c_uint64),
    ("virtual_size", c.c_uint64),
    ("max_alloc", c.c_uint64),
    ("granule", c.c_uint64),
    ("alignment", c.c_uint64),
    ("bus_width", c.c_uint64),
    ("clock_mhz", c.c_uint64),
]
LinkInfo._fields_ = [
    ("sz", c.c_size_t),
    ("reach", c.c_uint),
    ("type", c.c_uint),
    ("hops", c.c_uint64),
    ("weight", c.c_uint64),
    ("min_bandwidth", c.c_uint64),
    ("max_bandwidth", c.c_uint64),
]
BufferOpts._fields_ = [
    ("sz", c.c_size_t),
    ("node", c.c_int),
    ("memory", c.c_uint),
    ("flags", c.c_uint64),
    ("placement", c.POINTER(Placement)),
    ("grain", c.c_uint),
    ("reserved", c.c_uint32),
]

# The result, then the parameters. An int as a result is a negative errno on failure.
CALLS: dict[str, list[Any]] = {
    "version": [c.c_char_p],
    "last_error": [c.c_char_p],
    "node_parse": [c.c_int, c.c_char_p, c.POINTER(c.c_int)],
    "node_name": [c.c_int, c.c_int, c.c_char_p, c.c_size_t],
    "pool_create": [c.c_int, c.POINTER(PoolOpts), c.POINTER(c.POINTER(Pool))],
    "pool_destroy": [c.c_int, c.POINTER(Pool)],
    "pool_trim": [c.c_int, c.POINTER(Pool)],
    "pool_set_limit": [c.c_int, c.POINTER(Pool), c.c_size_t],
    "pool_info": [c.c_int, c.POINTER(Pool), c.POINTER(PoolInfo)],
    "pool_stats": [c.c_int, c.POINTER(Pool), c.POINTER(PoolStats)],
    "pool_validate": [c.c_int, c.POINTER(Pool)],
    "alloc": [c.c_int, c.POINTER(Pool), c.c_size_t, c.c_size_t, c.POINTER(c.c_void_p)],
    "calloc": [c.c_int, c.POINTER(Pool), c.c_size_t, c.c_size_t, c.c_size_t, c.POINTER(c.c_void_p)],
    "realloc": [c.c_int, c.POINTER(Pool), c.c_size_t, c.c_size_t, c.POINTER(c.c_void_p)],
    "free": [c.c_int, c.c_void_p],
    "alloc_sparse": [c.c_int, c.POINTER(Pool), c.c_size_t, c.c_size_t, c.POINTER(c.c_void_p)],
    "commit": [c.c_int, c.c_void_p, c.c_size_t],
    "decommit": [c.c_int, c.c_void_p, c.c_size_t],
    "query": [c.c_int, c.c_void_p, c.POINTER(PtrInfo)],
    "make_resident": [c.c_int, c.c_void_p, c.POINTER(c.c_int), c.c_size_t, c.c_uint],
    "make_unresident": [c.c_int, c.c_void_p, c.POINTER(c.c_int), c.c_size_t],
    "get_residency": [c.c_int, c.c_void_p, c.c_int, c.POINTER(c.c_uint)],
    "copy": [c.c_int, c.c_void_p, c.c_void_p, c.c_size_t],
    "fill": [c.c_int, c.c_void_p, c.c_int, c.c_size_t],
    "current_push": [c.c_int, c.c_int, c.POINTER(Pool)],
    "current_pop": [c.c_int, c.c_int],
    "current_set_default": [c.c_int, c.c_int, c.POINTER(Pool)],
    "current_get": [c.c_int, c.c_int, c.POINTER(c.POINTER(Pool))],
    "torch_cuda_alloc": [c.c_void_p, c.c_size_t, c.c_int, c.c_void_p],
    "torch_hip_alloc": [c.c_void_p, c.c_size_t, c.c_int, c.c_void_p],
    "torch_free": [None, c.c_void_p, c.c_size_t, c.c_int, c.c_void_p],
    "torch_free_segment": [None, c.c_void_p, c.c_size_t, c.c_int, c.c_void_p],
    "torch_record_stream": [None, c.c_void_p, c.c_void_p],
    "torch_retype": [c.c_int, c.c_void_p, c.c_void_p, c.c_size_t, c.c_uint64, c.c_uint64],
    "cupy_cuda_alloc": [c.c_void_p, c.c_void_p, c.c_size_t, c.c_int],
    "cupy_hip_alloc": [c.c_void_p, c.c_void_p, c.c_size_t, c.c_int],
    "cupy_free": [None, c.c_void_p, c.c_void_p, c.c_int],
    "numpy_handler": [c.c_int, c.POINTER(Pool), c.c_void_p, c.POINTER(c.c_void_p)],
    "onednn_alloc": [c.c_void_p, c.c_size_t, c.c_size_t],
    "onednn_free": [None, c.c_void_p],
    "onednn_clear_cache": [c.c_int],
    "onednn_ocl_alloc": [c.c_void_p, c.c_size_t, c.c_size_t, c.c_void_p, c.c_void_p],
    "onednn_ocl_free": [None, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p],
    "onednn_sycl_init": [c.c_int, c.POINTER(SyclOps)],
    "onednn_sycl_alloc": [c.c_void_p, c.c_size_t, c.c_size_t, c.c_void_p, c.c_void_p],
    "onednn_sycl_free": [None, c.c_void_p, c.c_void_p, c.c_void_p, c.c_void_p],
    "umf_provider": [c.c_void_p],
    "pool_evict": [c.c_int, c.POINTER(Pool), c.c_uint],
    "pool_restore": [c.c_int, c.POINTER(Pool)],
    "evict": [c.c_int, c.POINTER(Pool), c.POINTER(Request), c.POINTER(c.POINTER(Job))],
    "restore": [c.c_int, c.POINTER(Pool), c.POINTER(Request), c.POINTER(c.POINTER(Job))],
    "save": [c.c_int, c.POINTER(Pool), c.POINTER(Request), c.POINTER(c.POINTER(Job))],
    "await": [c.c_int, c.c_void_p, c.c_size_t],
    "pool_pin": [c.c_int, c.POINTER(Pool)],
    "pool_pin_lazy": [c.c_int, c.POINTER(Pool)],
    "pool_unpin": [c.c_int, c.POINTER(Pool)],
    "pool_set_evict_opts": [c.c_int, c.POINTER(Pool), c.POINTER(EvictOpts)],
    "pool_get_evict_opts": [c.c_int, c.POINTER(Pool), c.POINTER(EvictOpts)],
    "pool_evict_info": [c.c_int, c.POINTER(Pool), c.POINTER(EvictInfo)],
    "node_set_limit": [c.c_int, c.c_int, c.c_uint, c.c_size_t],
    "node_usage": [c.c_int, c.c_int, c.c_uint, c.POINTER(UsageInfo)],
    "pool_evict_start": [c.c_int, c.POINTER(Pool), c.c_uint, c.POINTER(c.POINTER(Job))],
    "pool_restore_start": [c.c_int, c.POINTER(Pool), c.POINTER(c.POINTER(Job))],
    "job_fd": [c.c_int, c.POINTER(Job)],
    "job_progress": [c.c_int, c.POINTER(Job), c.POINTER(c.c_uint64), c.POINTER(c.c_uint64)],
    "job_cancel": [c.c_int, c.POINTER(Job)],
    "job_wait": [c.c_int, c.POINTER(Job)],
    "pool_pin_wait": [c.c_int, c.POINTER(Pool), c.c_int],
    "pool_pin_with_room": [c.c_int, c.POINTER(Pool), c.c_size_t, c.c_int],
    "node_make_room": [c.c_int, c.c_int, c.c_size_t, c.c_int],
    "pool_list": [c.c_int, c.POINTER(c.POINTER(Pool)), c.c_size_t, c.POINTER(c.c_size_t)],
    "explain_faults": [c.c_int],
    "group_join": [c.c_int, c.c_char_p],
    "group_set_limit": [c.c_int, c.c_char_p, c.c_int, c.c_uint, c.c_size_t],
    "group_get_limit": [c.c_int, c.c_char_p, c.c_int, c.c_uint, c.POINTER(c.c_size_t)],
    "group_list": [c.c_int, c.CFUNCTYPE(c.c_int, c.c_char_p, c.c_void_p), c.c_void_p],
    "group_open_file": [c.c_int, c.c_char_p, c.c_char_p, c.POINTER(c.c_int)],
    "group_evict": [c.c_int, c.c_char_p, c.c_int, c.c_char_p, c.c_uint],
    "group_restore": [c.c_int, c.c_char_p, c.c_int, c.c_char_p],
    "pool_set_status": [c.c_int, c.POINTER(Pool), c.POINTER(PoolStatus)],
    "group_snapshot_open": [c.c_int, c.c_char_p, c.POINTER(c.POINTER(GroupSnapshot))],
    "group_snapshot_close": [None, c.POINTER(GroupSnapshot)],
    "group_snapshot_member": [c.c_int, c.POINTER(GroupSnapshot), c.c_size_t, c.POINTER(GroupMemberInfo)],
    "group_snapshot_pool": [c.c_int, c.POINTER(GroupSnapshot), c.c_size_t, c.POINTER(GroupPoolInfo)],
    "group_snapshot_device": [c.c_int, c.POINTER(GroupSnapshot), c.c_size_t, c.POINTER(GroupDeviceInfo)],
    "group_snapshot_waiter": [c.c_int, c.POINTER(GroupSnapshot), c.c_size_t, c.POINTER(GroupWaiterInfo)],
    "kfd_info": [c.c_int, c.c_int, c.POINTER(KfdInfo)],
    "kfd_handle": [c.c_int, c.c_void_p, c.POINTER(c.c_uint64)],
    "isa_parse": [c.c_int, c.c_char_p, c.POINTER(Isa)],
    "isa_supported": [c.c_int, c.POINTER(Isa), c.c_int],
    "loader_create": [c.c_int, c.POINTER(LoaderOpts), c.POINTER(c.POINTER(Loader))],
    "loader_destroy": [c.c_int, c.POINTER(Loader)],
    "segment_alloc": [c.c_int, c.POINTER(Loader), c.c_uint, c.c_size_t, c.c_size_t, c.c_uint64, c.POINTER(c.POINTER(Segment))],
    "segment_copy": [c.c_int, c.POINTER(Segment), c.c_size_t, c.c_void_p, c.c_size_t],
    "segment_address": [c.c_int, c.POINTER(Segment), c.c_size_t, c.POINTER(c.c_void_p)],
    "segment_host_address": [c.c_int, c.POINTER(Segment), c.c_size_t, c.POINTER(c.c_void_p)],
    "segment_freeze": [c.c_int, c.POINTER(Segment)],
    "segment_free": [c.c_int, c.POINTER(Segment)],
    "image_create": [c.c_int, c.POINTER(Loader), c.c_void_p, c.c_void_p, c.c_uint, c.POINTER(c.c_uint64)],
    "image_destroy": [c.c_int, c.POINTER(Loader), c.c_uint64],
    "sampler_create": [c.c_int, c.POINTER(Loader), c.c_void_p, c.POINTER(c.c_uint64)],
    "sampler_destroy": [c.c_int, c.POINTER(Loader), c.c_uint64],
    "migrate": [c.c_int, c.c_void_p, c.c_int],
    "pool_migrate": [c.c_int, c.POINTER(Pool), c.c_int],
    "place": [c.c_int, c.c_void_p, c.POINTER(Placement)],
    "pool_place": [c.c_int, c.POINTER(Pool), c.POINTER(Placement)],
    "can_migrate": [c.c_int, c.c_void_p, c.c_int],
    "pool_can_migrate": [c.c_int, c.POINTER(Pool), c.c_int],
    "prefetch": [c.c_int, c.c_void_p, c.c_size_t, c.c_int],
    "advise": [c.c_int, c.c_void_p, c.c_size_t, c.c_uint, c.c_int],
    "where": [c.c_int, c.c_void_p, c.c_size_t, c.POINTER(PagesInfo), c.POINTER(c.c_size_t)],
    "pool_where": [c.c_int, c.POINTER(Pool), c.POINTER(PagesInfo), c.POINTER(c.c_size_t)],
    "pool_placement": [c.c_int, c.POINTER(Pool), c.POINTER(PlacementInfo)],
    "thread_place": [c.c_int, c.POINTER(Placement), c.c_uint64],
    "nodes_parse": [c.c_int, c.c_char_p, c.POINTER(c.c_int), c.POINTER(c.c_size_t)],
    "seal": [c.c_int, c.c_void_p],
    "unseal": [c.c_int, c.c_void_p],
    "pool_seal": [c.c_int, c.POINTER(Pool)],
    "pool_unseal": [c.c_int, c.POINTER(Pool)],
    "pool_load": [c.c_int, c.POINTER(Pool), c.c_int, c.POINTER(FileBlock), c.c_size_t, c.POINTER(c.POINTER(Job))],
    "pool_store": [c.c_int, c.POINTER(Pool), c.c_int, c.POINTER(FileBlock), c.c_size_t, c.POINTER(c.POINTER(Job))],
    "export": [c.c_int, c.c_void_p, c.POINTER(Share)],
    "unexport": [c.c_int, c.c_void_p],
    "import": [c.c_int, c.POINTER(Share), c.c_int, c.POINTER(c.c_void_p)],
    "unimport": [c.c_int, c.c_void_p],
    "buffer_export": [c.c_int, c.POINTER(Buffer), c.POINTER(c.c_int)],
    "buffer_import": [c.c_int, c.c_int, c.c_int, c.c_size_t, c.POINTER(c.POINTER(Buffer))],
    "host_lock": [c.c_int, c.c_void_p, c.c_size_t, c.POINTER(c.c_int), c.c_size_t, c.POINTER(c.c_void_p)],
    "host_lock_coarse": [c.c_int, c.c_void_p, c.c_size_t, c.POINTER(c.c_int), c.c_size_t, c.POINTER(c.c_void_p)],
    "host_unlock": [c.c_int, c.c_void_p, c.c_size_t],
    "free_after": [c.c_int, c.c_void_p, c.POINTER(Fence)],
    "alloc_on": [c.c_int, c.POINTER(Pool), c.c_size_t, c.c_size_t, c.c_void_p, c.POINTER(c.c_void_p)],
    "free_on": [c.c_int, c.c_void_p, c.c_void_p],
    "pool_release_captured": [c.c_int, c.POINTER(Pool)],
    "node_drain": [c.c_int, c.c_int],
    "topology_open": [c.c_int, c.c_char_p, c.POINTER(c.POINTER(Topology))],
    "topology_close": [None, c.POINTER(Topology)],
    "topology_count": [c.c_size_t, c.POINTER(Topology)],
    "topology_node": [c.c_int, c.POINTER(Topology), c.c_size_t, c.POINTER(NodeInfo)],
    "topology_find": [c.c_int, c.POINTER(Topology), c.c_int, c.POINTER(NodeInfo)],
    "topology_region": [c.c_int, c.POINTER(Topology), c.c_int, c.c_size_t, c.POINTER(RegionInfo)],
    "topology_link": [c.c_int, c.POINTER(Topology), c.c_int, c.c_int, c.c_size_t, c.POINTER(LinkInfo)],
    "topology_note": [c.c_char_p, c.POINTER(Topology), c.c_size_t],
    "node_near": [c.c_int, c.c_int, c.POINTER(c.c_int)],
    "node_available": [c.c_int, c.c_int, c.POINTER(c.c_uint64), c.POINTER(c.c_uint64)],
    "vm_granularity": [c.c_int, c.POINTER(BufferOpts), c.POINTER(c.c_size_t), c.POINTER(c.c_size_t)],
    "vm_reserve": [c.c_int, c.c_int, c.c_size_t, c.c_size_t, c.c_void_p, c.POINTER(c.c_void_p)],
    "vm_free": [c.c_int, c.c_void_p, c.c_size_t],
    "buffer_create": [c.c_int, c.POINTER(BufferOpts), c.c_size_t, c.POINTER(c.POINTER(Buffer))],
    "buffer_release": [c.c_int, c.POINTER(Buffer)],
    "vm_map": [c.c_int, c.c_void_p, c.c_size_t, c.POINTER(Buffer), c.c_size_t],
    "vm_unmap": [c.c_int, c.c_void_p, c.c_size_t],
    "vm_set_access": [c.c_int, c.c_void_p, c.c_size_t, c.POINTER(c.c_int), c.c_size_t, c.c_uint],
    "vm_get_access": [c.c_int, c.c_void_p, c.c_int, c.POINTER(c.c_uint)],
    "alloc_dedicated": [c.c_int, c.POINTER(Pool), c.c_size_t, c.c_uint64, c.POINTER(c.c_void_p)],
    "free_dedicated": [c.c_int, c.c_void_p],
}
