# SPDX-License-Identifier: MIT
"""GPU and NUMA memory that keeps its address.

pool = berth.Pool("weights", node="cuda0")
with pool.use():
    model = build_model()
pool.evict(tier="disk")
pool.restore()
"""

from ._library import explain_faults, last_error, library_path, version
from .block import Block
from .errors import (
    BusyError,
    Error,
    InvalidArgumentError,
    NoDeviceError,
    NotSupportedError,
    OutOfMemoryError,
    TimedOutError,
)
from .eviction import EvictInfo, Job, Want, wait_for
from .group import join, make_room, set_group_limit
from .machine import (
    Link,
    Node,
    Region,
    Topology,
    Usage,
    available,
    near,
    node_usage,
    set_node_limit,
    topology,
)
from .placement import Pages, Placement, PlacementInfo, where
from .pool import Pool, Stats, pools
from .sharing import Share

__all__ = [
    "Block",
    "BusyError",
    "Error",
    "EvictInfo",
    "InvalidArgumentError",
    "Job",
    "Link",
    "NoDeviceError",
    "Node",
    "NotSupportedError",
    "OutOfMemoryError",
    "Pages",
    "Placement",
    "PlacementInfo",
    "Pool",
    "Region",
    "Share",
    "Stats",
    "TimedOutError",
    "Topology",
    "Usage",
    "Want",
    "available",
    "explain_faults",
    "join",
    "last_error",
    "library_path",
    "make_room",
    "near",
    "node_usage",
    "pools",
    "set_group_limit",
    "set_node_limit",
    "topology",
    "version",
    "wait_for",
    "where",
]
