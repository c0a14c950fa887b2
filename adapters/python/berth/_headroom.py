# SPDX-License-Identifier: MIT
"""Lets a forward take room for its activations from idle automatic pools.

PyTorch allocates those itself, and tells nobody before it gives up. A forward cannot simply be run
again, since it may have changed a cache. But an operator that ran out of memory has changed
nothing, so each one is tried again once there is room. Watching the operators is slow, so it is
done only where there is somebody to evict and the forward might not fit.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _abi, _torch_cache, _torch_private, _values, _waiting, errors
from ._handle import Handle
from ._library import lib
from .machine import available

# PyTorch rounds what it asks of the driver up by at most this.
_SEGMENT = 20 << 20
# With less of the GPU free, even a forward that has fitted before may fail, as its caches grow.
_TIGHT = 1 / 32
_DEVICE = _abi.ENUMS["MEMORY"]["device"]
_NOTHING = contextlib.nullcontext()


def _make_room(handle: Handle, error: Exception) -> bool:
    """Evicts for the allocation that failed. False if that cannot help."""
    tried = re.search(r"Tried to allocate ([0-9.]+ (?:[KMG]iB)?)", str(error))
    if not tried or _torch_cache.captures:
        return False
    node, size = _values.node_name(handle.info().node), _values.size(tried[1], "the size")
    for wanted in (size + _SEGMENT, size):
        if available(node)[0] < wanted:
            with contextlib.suppress(errors.OutOfMemoryError, errors.TimedOutError):
                _waiting.make_room(node, wanted, handle.timeout)
                return True
    return False


class Headroom:
    """What the forwards of one module have been seen to fit in."""

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        # By whether gradients are on: the elements of the input, and what all pools held then.
        self._fitted: dict[bool, tuple[int, int]] = {}

    def _retrying(self, call: Callable[[], Any], _: Any) -> Any:
        while True:
            try:
                return call()
            except torch.OutOfMemoryError as error:
                if not _make_room(self._handle, error):
                    raise

    def usage(self) -> tuple[int, int]:
        """What the pools on the GPU hold, and how much of that is in other automatic pools."""
        handle = self._handle
        usage = _values.ask(_abi.UsageInfo, lib.node_usage, handle.info().node, _DEVICE)
        others = usage.evictable_bytes
        if others and handle.guards.auto:
            others -= _values.ask(_abi.PoolStats, lib.pool_stats, handle).held_bytes
        return usage.held_bytes + others, others

    def _might_not_fit(self, size: int, held: int) -> bool:
        largest, most_held = self._fitted.get(torch.is_grad_enabled(), (-1, 0))
        if size > largest or held > most_held:
            return True
        free, total = available(_values.node_name(self._handle.info().node))
        return free < total * _TIGHT

    @contextlib.contextmanager
    def around(self, inputs: Any) -> Iterator[None]:
        held, evictable = self.usage()
        if evictable <= 0:
            yield
            return
        size = sum(each.numel() for each in inputs if isinstance(each, torch.Tensor))
        careful = self._might_not_fit(size, held) and not _torch_private.is_tracing()
        try:
            with _torch_private.around_each_operator(self._retrying) if careful else _NOTHING:
                yield
        except torch.OutOfMemoryError as error:
            # It is too late for this forward, but the next finds room.
            self._fitted.clear()
            if not careful:
                _make_room(self._handle, error)
            raise
        if careful:
            self._fitted[torch.is_grad_enabled()] = size, self.usage()[0]
