# SPDX-License-Identifier: MIT
"""Processes that take turns on a device."""

from __future__ import annotations

from . import _values
from ._library import lib
from ._values import Memory, Size

_joined: str | None = None


def join(name: str | None = None) -> None:
    """Joins this user's processes that named the same group, until this one ends.

    They share one limit for each device, and evict each other's unpinned automatic pools. None
    means $BERTH_GROUP; where that is set, making a pool joins too.
    """
    global _joined
    lib.group_join(_values.string(name))
    _joined = name


def set_group_limit(
    node: str, limit: Size | None, memory: Memory = "device", *, group: str | None = None
) -> None:
    """Bounds what a group's members may hold on `node` together, until None lifts the bound.

    It does not join. The default group is the one given to join(), else $BERTH_GROUP.
    """
    kind, size = _values.enum("MEMORY", memory), _values.size(limit, "the limit")
    name = _values.string(_joined if group is None else group)
    lib.group_set_limit(name, _values.node(node), kind, size)
