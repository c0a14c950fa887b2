# SPDX-License-Identifier: MIT
"""A pin that waits for room.

Python handles a signal only once a C call has returned, and a series of short waits would lose
its place in the queue each time. So where it can, the main thread lets another one wait for it.
"""

from __future__ import annotations

import contextlib
import math
import threading

from . import _frameworks, _handle, errors
from ._handle import Handle
from ._library import check, lib, unchecked_call

_FOR_EVER = -1
_LONGEST = (2**31 - 1) // 1000


def _milliseconds(seconds: float) -> int:
    if seconds in (math.inf, _FOR_EVER):
        return _FOR_EVER
    if not 0 <= seconds <= _LONGEST:
        raise errors.invalid(
            f"the timeout is {seconds}; give 0 to {_LONGEST} seconds, or math.inf for no limit"
        )
    return math.ceil(seconds * 1000)


def _wait_here(handle: Handle, milliseconds: int) -> None:
    """A signal that came meanwhile is raised after the call, and must not leave the pin behind."""
    results: list[int] = []
    try:
        # No Python code runs between the call and the storing of its result.
        results.extend(map(unchecked_call("pool_pin_wait"), [handle], [milliseconds]))
        check(results[0])
    except BaseException:
        if results == [0]:
            lib.pool_unpin(handle)
        raise


def _wait_aside(handle: Handle, milliseconds: int) -> None:
    """The other thread holds its pin until this one has its own, or has been interrupted."""
    answered, released = threading.Event(), threading.Event()
    failures: list[errors.Error] = []

    def wait() -> None:
        try:
            lib.pool_pin_wait(handle, milliseconds)
        except errors.Error as error:
            failures.append(error)
            answered.set()
            return
        answered.set()
        released.wait()
        lib.pool_unpin(handle)

    waiter = threading.Thread(target=wait, name="berth-pin", daemon=True)
    try:
        waiter.start()
        # A signal that another thread receives does not end this wait by itself.
        while not answered.wait(0.1):
            pass
        if failures:
            raise failures.pop()
        lib.pool_pin(handle)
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


def pin(handle: Handle, timeout: float) -> None:
    milliseconds = _milliseconds(timeout)

    def try_then_wait(handle: Handle) -> None:
        with contextlib.suppress(errors.TimedOutError):
            return _wait_here(handle, 0)
        _frameworks.take_back_caches(handle)
        aside = milliseconds and _can_wait_aside()
        return (_wait_aside if aside else _wait_here)(handle, milliseconds)

    _frameworks.wake(try_then_wait, handle)
