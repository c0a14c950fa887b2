# SPDX-License-Identifier: MIT
"""Turns the dispatcher's call of __torch_dispatch__() on and off for a tensor that exists already.

PyTorch decides that once, as it makes the tensor, by two bits in the tensor's set of dispatch keys.
Python can read the set but not write it. So the word that holds it is found in a trial tensor, and
is trusted only if PyTorch then reports the very change that was made there.

An automatic pool changes those bits and the class of each of its tensors twice in a forward. A
Switch has the library do that.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Iterable
from typing import Any

import torch

from ._library import python_call
from ._torch_private import dispatch_keys, objects_own_tensors, python_keys, unguarded

# The set is the 22nd or 23rd word of a TensorImpl, and the search ends as it gets there.
_MOST_WORDS = 26


@functools.cache
def _layout() -> tuple[Any, int] | None:
    """A pointer that gives the set at the index of a TensorImpl's first word, and the bits."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        trial = torch.empty(0, device="cpu")
        index, keys, bits = trial._cdata >> 3, dispatch_keys(trial), python_keys()
        for offset in range(8, 8 * _MOST_WORDS, 8):
            sets = ctypes.cast(offset, ctypes.POINTER(ctypes.c_uint64))
            if sets[index] == keys:
                sets[index] |= bits
                confirmed = dispatch_keys(trial) == keys | bits
                sets[index] = keys
                return (sets, bits) if confirmed else None
    return None


def divert(tensors: Iterable[Any], *, on: bool) -> None:
    """While it is on, their class must have a __torch_dispatch__()."""
    if not (layout := _layout()):
        return
    sets, bits = layout
    with unguarded():
        if on:
            for tensor in tensors:
                sets[tensor._cdata >> 3] |= bits
        else:
            others = ~bits
            for tensor in tensors:
                sets[tensor._cdata >> 3] &= others


class Switch:
    """Changes the classes of a fixed list of tensors, and diverts them, in one call of the library.

    `to_guards()` and `to_plain()` return 0, unless they have left a tensor of an unknown class.
    """

    def __init__(
        self, tensors: list[weakref.ref[Any]], guards: dict[type, Any], plain: dict[type, Any]
    ) -> None:
        layout = _layout()
        assert layout, "works() has found it"
        offset, bits = ctypes.addressof(layout[0].contents), layout[1]
        retype = python_call("torch_retype")
        self._kept = tensors, guards, plain  # The calls have only their addresses.
        self.to_guards = functools.partial(retype, id(tensors), id(guards), offset, 0, bits)
        self.to_plain = functools.partial(retype, id(tensors), id(plain), offset, bits, 0)

    @staticmethod
    @functools.cache
    def works() -> bool:
        """Whether Python's object for a tensor is what berth_torch_retype() takes it for."""
        if not _layout() or not objects_own_tensors():
            return False
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            trial = torch.empty(0, device="cpu")
            words = (ctypes.c_void_p * 3).from_address(id(trial))
            return words[1:] == [id(type(trial)), trial._cdata]
