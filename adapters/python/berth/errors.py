# SPDX-License-Identifier: MIT
"""Exceptions. Each has the library's message as its text and its code as `errno`."""

from __future__ import annotations

import errno
import sys
import warnings


class Error(OSError):
    """A call into the library failed."""

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class InvalidArgumentError(Error, ValueError):
    """EINVAL."""


class OutOfMemoryError(Error, MemoryError):
    """ENOMEM: the memory or a limit has run out."""


class BusyError(Error):
    """EBUSY: the pool is evicted, pinned or exported."""


class NoDeviceError(Error):
    """ENODEV: the node is not there, or the pool belongs to the parent of a fork."""


class NotSupportedError(Error):
    """EOPNOTSUPP: the driver or the framework cannot do it."""


class TimedOutError(Error, TimeoutError):
    """ETIMEDOUT: no room came in time."""


_CLASSES: dict[int, type[Error]] = {
    errno.EINVAL: InvalidArgumentError,
    errno.ENOMEM: OutOfMemoryError,
    errno.EBUSY: BusyError,
    errno.ENODEV: NoDeviceError,
    errno.EOPNOTSUPP: NotSupportedError,
    errno.ETIMEDOUT: TimedOutError,
}


def from_errno(code: int, message: str) -> Error:
    return _CLASSES.get(code, Error)(code, message)


def invalid(message: str) -> Error:
    return from_errno(errno.EINVAL, message)


def unsupported(message: str) -> Error:
    return from_errno(errno.EOPNOTSUPP, message)


_NOT_THE_CALLER = ("berth", "contextlib")
_warned: set[str] = set()


def warn_once(message: str) -> None:
    """Once in the life of the process, and at the line that called into the package."""
    if message in _warned:
        return
    _warned.add(message)
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in _NOT_THE_CALLER:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
