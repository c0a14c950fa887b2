# SPDX-License-Identifier: MIT
"""GPU and NUMA memory that keeps its address.

pool = berth.Pool("weights", node="cuda0")
with pool.use():
    model = build_model()
pool.evict(tier="disk")
pool.restore()
"""

from ._library import last_error, library_path, version
from .block import Block
from .errors import (
    BusyError,
    Error,
    InvalidArgumentError,
    NoDeviceError,
    NotSupportedError,
    OutOfMemoryError,
)
from .eviction import EvictInfo, Job, wait_for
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
from .pool import Pool, Stats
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
    "Topology",
    "Usage",
    "available",
    "last_error",
    "library_path",
    "near",
    "node_usage",
    "set_node_limit",
    "topology",
    "version",
    "wait_for",
    "where",
]
