# SPDX-License-Identifier: MIT
"""Where the bytes of the frameworks' objects lie. Nothing here touches them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from . import _values, errors
from .block import Block


def addresses(thing: Any) -> list[int]:
    """An address in each piece of memory that `thing` has."""
    if isinstance(thing, Block):
        return [thing.address]
    if hasattr(thing, "data_ptr"):
        return [thing.data_ptr()]
    if hasattr(thing, "parameters") and hasattr(thing, "buffers"):
        return [each.data_ptr() for each in (*thing.parameters(), *thing.buffers()) if each.numel()]
    for name in ("__cuda_array_interface__", "__array_interface__"):
        if hasattr(thing, name):
            return [getattr(thing, name)["data"][0]]
    try:
        # CuPy's MemoryPointer has a `ptr`.
        address = operator.index(getattr(thing, "ptr", thing))
    except TypeError:
        raise TypeError(
            "a pool can hold an address, a Block, an array, a tensor or a module, "
            f"but no {type(thing).__name__}"
        ) from None
    return [_values.integer(address, "the address")]


def _span(first: int, shape: Sequence[int], strides: Sequence[int], item: int) -> tuple[int, int]:
    if 0 in shape:
        return 0, 0
    steps = [(length - 1) * stride for length, stride in zip(shape, strides)]
    return first + sum(step for step in steps if step < 0), sum(abs(step) for step in steps) + item


def host_span(thing: Any) -> tuple[int, int]:
    """The lowest byte of `thing`, and how far it is from there to past the highest."""
    if isinstance(thing, Block):
        return thing.address, thing.size
    if hasattr(thing, "data_ptr"):
        if thing.device.type != "cpu":
            raise errors.invalid(f"the tensor is on {thing.device}, and so has no host pages")
        item = thing.element_size()
        return _span(thing.data_ptr(), thing.shape, [n * item for n in thing.stride()], item)
    if hasattr(thing, "__array_interface__"):
        first = thing.__array_interface__["data"][0]
        return _span(first, thing.shape, thing.strides, thing.itemsize)
    raise TypeError(f"where() takes a Block, a NumPy array or a tensor, not {type(thing).__name__}")
