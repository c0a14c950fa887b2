# SPDX-License-Identifier: MIT
"""Exceptions. Each has the library's message as its text and its code as `errno`."""

from __future__ import annotations

import errno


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


_CLASSES: dict[int, type[Error]] = {
    errno.EINVAL: InvalidArgumentError,
    errno.ENOMEM: OutOfMemoryError,
    errno.EBUSY: BusyError,
    errno.ENODEV: NoDeviceError,
    errno.EOPNOTSUPP: NotSupportedError,
}


def from_errno(code: int, message: str) -> Error:
    return _CLASSES.get(code, Error)(code, message)


def invalid(message: str) -> Error:
    return from_errno(errno.EINVAL, message)


def unsupported(message: str) -> Error:
    return from_errno(errno.EOPNOTSUPP, message)
