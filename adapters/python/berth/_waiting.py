# SPDX-License-Identifier: MIT
"""Waiting for room, in a way that Ctrl-C can end.

Python handles a signal only once a C call has returned, and a series of short waits would lose
its place in the queue each time. So where it can, the main thread lets another one wait for it.
"""

from __future__ import annotations

import contextlib
import errno
import itertools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from . import _handle, _values, errors
from ._handle import Handle
from ._library import check, lib, unchecked_call

_FOR_EVER = -1
_LONGEST = (2**31 - 1) // 1000


def milliseconds(seconds: float) -> int:
    if seconds in (math.inf, _FOR_EVER):
        return _FOR_EVER
    if not 0 <= seconds <= _LONGEST:
        raise errors.invalid(
            f"the timeout is {seconds}; give 0 to {_LONGEST} seconds, or math.inf for no limit"
        )
    return math.ceil(seconds * 1000)


class _Request(NamedTuple):
    """A call of the library that takes a time limit last. It leaves `pinned` pinned, if any."""

    name: str
    arguments: tuple[Any, ...]
    pinned: Handle | None

    def undo(self) -> None:
        if self.pinned:
            lib.pool_unpin(self.pinned)


def _wait_here(request: _Request, limit: int) -> None:
    """A signal that came meanwhile is raised after the call, and must not leave the pin behind."""
    results: list[int] = []
    try:
        # No Python code runs between the call and the storing of its result.
        calls = itertools.starmap(unchecked_call(request.name), [(*request.arguments, limit)])
        results.extend(calls)
        check(results[0])
    except BaseException:
        if results == [0]:
            request.undo()
        raise


def _wait_aside(request: _Request, limit: int) -> None:
    """The other thread holds its pin until this one has its own, or has been interrupted.

    This thread needs a pin of its own, since the library lets a pin's holder go out of turn.
    """
    answered, released = threading.Event(), threading.Event()
    failures: list[errors.Error] = []

    def wait() -> None:
        try:
            getattr(lib, request.name)(*request.arguments, limit)
        except errors.Error as error:
            failures.append(error)
            answered.set()
            return
        answered.set()
        released.wait()
        request.undo()

    waiter = threading.Thread(target=wait, name="berth-pin", daemon=True)
    try:
        waiter.start()
        # A signal that another thread receives does not end this wait by itself.
        while not answered.wait(0.1):
            pass
        if failures:
            raise failures.pop()
        if request.pinned:
            # The pool is all there, and this kind of pin never queues.
            lib.pool_pin_lazy(request.pinned)
    finally:
        released.set()
    waiter.join()


def _has_pins(handle: Handle) -> bool:
    # Another thread may have destroyed the pool since it was listed.
    with contextlib.suppress(errors.Error):
        return bool(handle.evict_info().pins)
    return False


def _can_wait_aside() -> bool:
    """The library avoids deadlocks by knowing a waiter's own pins, so their holder must call it."""
    if threading.current_thread() is not threading.main_thread():
        return False
    return not any(map(_has_pins, _handle.every()))


def _try_then_wait(request: _Request, timeout: float, before_waiting: Callable[[], object]) -> None:
    limit = milliseconds(timeout)
    with contextlib.suppress(errors.TimedOutError):
        return _wait_here(request, 0)
    before_waiting()
    return (_wait_aside if limit and _can_wait_aside() else _wait_here)(request, limit)


def pin(handle: Handle, timeout: float, room: int, before_waiting: Callable[[], object]) -> None:
    """As one request for the pool and for `room` more, which the caller is about to allocate."""
    _try_then_wait(_Request("pool_pin_with_room", (handle, room), handle), timeout, before_waiting)


def make_room(node: str, size: int, timeout: float | None) -> None:
    request = _Request("node_make_room", (_values.node(node), size), None)
    try:
        _try_then_wait(request, timeout or 0, lambda: None)
    except errors.TimedOutError as error:
        if timeout is not None:
            raise
        raise errors.from_errno(errno.ENOMEM, str(error)) from None
