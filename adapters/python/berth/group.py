# SPDX-License-Identifier: MIT
"""Processes that take turns on a device."""

from __future__ import annotations

import os
from collections.abc import Callable

from . import _values, _waiting
from ._library import lib
from ._values import Memory, Size

_joined: str | None = None
after_join: list[Callable[[], None]] = []


def joined() -> bool:
    """For a process that has a pool, since making one joins $BERTH_GROUP."""
    return bool(_joined or os.environ.get("BERTH_GROUP"))


def join(name: str | None = None) -> None:
    """Joins this user's processes that named the same group, until this one ends.

    They share one limit for each device, and evict each other's unpinned automatic pools. None
    means $BERTH_GROUP; where that is set, making a pool joins too.
    """
    global _joined
    lib.group_join(_values.string(name))
    _joined = name
    for hook in after_join:
        hook()


def make_room(node: str, size: Size, timeout: float | None = None) -> None:
    """Evicts automatic pools, here and in the group, until `node` has `size` bytes free in all.

    It is for memory that is not Berth's, and reserves nothing. If idle pools are not enough it
    raises OutOfMemoryError, or with a `timeout` waits for pins to end as Pool.pin() does.
    """
    _waiting.make_room(node, _values.size(size, "the size"), timeout)


def set_group_limit(
    node: str, limit: Size | None, memory: Memory = "device", *, group: str | None = None
) -> None:
    """Bounds what a group's members may hold on `node` together, until None lifts the bound.

    It does not join. The default group is the one given to join(), else $BERTH_GROUP.
    """
    kind, size = _values.enum("MEMORY", memory), _values.size(limit, "the limit")
    name = _values.string(_joined if group is None else group)
    lib.group_set_limit(name, _values.node(node), kind, size)
