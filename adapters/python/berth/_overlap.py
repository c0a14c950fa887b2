# SPDX-License-Identifier: MIT
"""Lets an adopted module compute while the rest of its pool is still on the way.

The first forward runs fully awake, and shows in which order the blocks are used. A later one that
finds the pool asleep restores it in that order, and waits for each block as it reaches for it.
The order is only a guess, since the path may depend on the input, so every use is watched: each
look-up of a module's tensor, which comes before a kernel that takes raw pointers, and each of
PyTorch's operators, which may get a tensor that was put aside earlier. A block that the first
forward was not seen to use is waited for at the start.

No watch can see an address that was put aside, as by a graph or a custom kernel. So unless the user
vouches for the module, it overlaps only if all its code is known not to do that.
"""

from __future__ import annotations

import bisect
import collections
import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import _abi, _frameworks, _torch_private, _values, errors
from ._handle import Handle
from ._library import lib, query
from ._torch_private import storage_span
from .eviction import Job, await_spans, request

Span = tuple[int, int]

# Packages whose modules keep no address of a weight from one forward to the next.
_KNOWN = ("torch.nn.", "transformers.", "diffusers.", "peft.")


class Order:
    """The blocks that a forward used, in the order of their first use. None until one has run."""

    spans: list[Span] | None = None


class _Watched(collections.UserDict[str, Any]):
    """Stands in for a module's table of parameters or of buffers."""

    def __init__(self, table: dict[str, Any], see: Callable[[Any], None]) -> None:
        self.data, self._see = table, see

    def __getitem__(self, name: str) -> Any:
        self._see(self.data[name])
        return self.data[name]

    def __reduce__(self) -> Any:
        return dict, (self.data,)


class _Watch:
    """Calls `on_first_use` for each of `spans` before a forward can touch it."""

    def __init__(
        self, handle: Handle, spans: list[Span], on_first_use: Callable[[Span], None]
    ) -> None:
        self._guards = handle.guards
        self._spans, self._on_first_use = sorted(spans), on_first_use
        self._unused = set(spans)

    def _use(self, span: Span) -> None:
        if span in self._unused:
            self._on_first_use(span)
            self._unused.discard(span)

    def _see(self, thing: Any) -> None:
        address = storage_span(thing)[0]
        index = bisect.bisect(self._spans, (address + 1, 0)) - 1
        if index >= 0 and address < sum(self._spans[index]):
            self._use(self._spans[index])
        # PyTorch's fast paths are for plain tensors only.
        self._guards.lower(thing)

    def _see_operands(self, call: Callable[[], Any], operands: list[Any] | None) -> Any:
        if operands is None:
            for span in self._spans:
                self._use(span)
        for operand in operands or ():
            self._see(operand)
        return call()

    @contextlib.contextmanager
    def over(self, root: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for module in root.modules():
                for name in _torch_private.TENSOR_TABLES:
                    table = vars(module)[name]
                    if table:
                        stack.callback(vars(module).__setitem__, name, table)
                        vars(module)[name] = _Watched(table, self._see)
            stack.enter_context(_torch_private.around_each_operator(self._see_operands))
            yield


def _blocks_of(handle: Handle, root: Any) -> list[Span]:
    blocks = [query(storage_span(each)[0]) for each in (*root.parameters(), *root.buffers())]
    ours = [each for each in blocks if each and _values.address(each.pool) == handle.pointer]
    return list(dict.fromkeys((block.base, block.size) for block in ours))


def can_watch(root: Any) -> bool:
    """Compiled code takes its tensors unseen, and a tracer must see the module as it is."""
    torch = sys.modules["torch"]
    return not _torch_private.is_tracing() and not any(
        isinstance(each, torch.jit.ScriptModule) or _torch_private.is_compiled(each)
        for each in root.modules()
    )


def is_known(code: Any) -> bool:
    """Whether a class or function is from a library that reaches weights only through PyTorch."""
    while isinstance(code, functools.partial):
        code = code.func
    home = getattr(code, "__globals__", {}).get("__name__") or getattr(code, "__module__", "")
    return f"{home}.".startswith(_KNOWN)


def _end(job: Job) -> None:
    """A forward that lacked a block has had the error already, and any other can do without."""
    with contextlib.suppress(errors.Error):
        job.wait()


@contextlib.contextmanager
def _learning(handle: Handle, root: Any, order: Order) -> Iterator[None]:
    used: list[Span] = []
    with (
        _frameworks.pinned(handle),
        _Watch(handle, _blocks_of(handle, root), used.append).over(root),
    ):
        yield
    order.spans = used


@contextlib.contextmanager
def _restoring(handle: Handle, root: Any, first: list[Span], later: list[Span]) -> Iterator[None]:
    def wait(*spans: Span) -> None:
        _frameworks.wake(lambda _: await_spans(list(spans)), handle)

    with contextlib.ExitStack() as stack:
        lib.pool_pin_lazy(handle)
        stack.callback(lib.pool_unpin, handle)
        stack.enter_context(handle.guards.overlapping())
        _frameworks.make_room_to_wake(handle)
        wanted = request("auto", first + later)
        job = Job(handle, _values.ask(ctypes.POINTER(_abi.Job), lib.restore, handle, wanted))
        stack.callback(_end, job)
        # Threads that spin would take the CPUs from those that bring the weights.
        stack.enter_context(_torch_private.without_spinning())
        wait(*first)
        stack.enter_context(_Watch(handle, later, wait).over(root))
        yield


def waking(handle: Handle, root: Any, order: Order) -> contextlib.AbstractContextManager[None]:
    """Holds the pool for one forward. Only one thread at a time may do so for a `root`."""
    if order.spans is None:
        return _learning(handle, root, order)
    blocks = set(_blocks_of(handle, root))
    # The forward may need the pool's other blocks too, and nothing tells when.
    if len(blocks) != _values.ask(_abi.PoolStats, lib.pool_stats, handle).live_blocks:
        return _frameworks.pinned(handle)
    later = [span for span in order.spans if span in blocks]
    return _restoring(handle, root, sorted(blocks.difference(later)), later)
