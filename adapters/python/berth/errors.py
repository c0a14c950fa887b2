# SPDX-License-Identifier: MIT
"""Exceptions. Each has the library's message as its text and its code as `errno`."""

from __future__ import annotations

import contextlib
import errno
import reprlib
import sys
import warnings
from collections.abc import Iterator

from ._printable import printable

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 200, 1


class Error(OSError):
    """A call into the library failed."""

    def __str__(self) -> str:
        return printable(self.strerror or super().__str__())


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


class _MissingError(Error, FileNotFoundError):
    """ENOENT. Like the next, it also suits a handler that was written for Python's own files."""


class _DeniedError(Error, PermissionError):
    """EACCES."""


_CLASSES: dict[int, type[Error]] = {
    errno.ENOENT: _MissingError,
    errno.EACCES: _DeniedError,
    errno.EINVAL: InvalidArgumentError,
    errno.ENOMEM: OutOfMemoryError,
    errno.EBUSY: BusyError,
    errno.ENODEV: NoDeviceError,
    errno.EOPNOTSUPP: NotSupportedError,
    errno.ETIMEDOUT: TimedOutError,
}


def from_errno(code: int, message: str) -> Error:
    return _CLASSES.get(code, Error)(code, message)


def quoted(thing: object) -> str:
    """Its repr(), without the middle of what is long."""
    return _brief.repr(thing)


def missing(message: str) -> Error:
    return from_errno(errno.ENOENT, message)


@contextlib.contextmanager
def explained(failure: str) -> Iterator[None]:
    """Turns an OSError or a parser's ValueError into an Error that begins with `failure`."""
    try:
        yield
    except OSError as error:
        raise from_errno(error.errno or errno.EIO, f"{failure}: {error.strerror}") from None
    except ValueError as error:
        raise invalid(f"{failure}: {error}") from None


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
    warnings.warn(printable(message), stacklevel=level)
