# SPDX-License-Identifier: MIT
"""Where the bytes of the frameworks' objects lie. Nothing here touches them."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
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


def _span_of(thing: Any) -> tuple[int, int] | None:
    """The lowest byte of `thing`, and how far it is from there to past the highest."""
    if isinstance(thing, Block):
        return thing.address, thing.size
    if hasattr(thing, "data_ptr"):
        item = thing.element_size()
        return _span(thing.data_ptr(), thing.shape, [n * item for n in thing.stride()], item)
    for name in ("__cuda_array_interface__", "__array_interface__"):
        if hasattr(thing, name):
            first = getattr(thing, name)["data"][0]
            return _span(first, thing.shape, thing.strides, thing.itemsize)
    return None


def spans(things: Any) -> list[tuple[int, int]]:
    """The address and size of each piece of memory in `things`, in order, without empty ones."""
    span = _span_of(things)
    if isinstance(things, tuple) and [type(each) for each in things] == [int, int]:
        span = _values.integer(things[0], "the address"), _values.integer(things[1], "the size")
    if span:
        return [span] if span[1] else []
    if hasattr(things, "parameters") and hasattr(things, "buffers"):
        things = [*things.parameters(), *things.buffers()]
    elif isinstance(things, Mapping):
        things = things.values()
    if isinstance(things, str) or not isinstance(things, Iterable):
        raise TypeError(
            "memory is named by a Block, an array, a tensor, a module, an (address, size) tuple, "
            f"or a list or dict of them, but by no {type(things).__name__}"
        )
    return [span for thing in things for span in spans(thing)]


def host_span(thing: Any) -> tuple[int, int]:
    if hasattr(thing, "data_ptr") and thing.device.type != "cpu":
        raise errors.invalid(f"the tensor is on {thing.device}, and so has no host pages")
    span = None if hasattr(thing, "__cuda_array_interface__") else _span_of(thing)
    if not span:
        raise TypeError(
            f"where() takes a Block, a NumPy array or a tensor, not {type(thing).__name__}"
        )
    return span
