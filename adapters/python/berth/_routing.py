# SPDX-License-Identifier: MIT
"""Pool.use(): which frameworks a pool serves, and switching them to it."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from typing import Literal

from . import _abi, _cupy, _numpy, _torch, _values, errors
from ._handle import Handle
from ._library import last_error, lib

Framework = Literal["numpy", "torch", "cupy"]

_HOST = 0


@contextlib.contextmanager
def _current(node: int, handle: Handle) -> Iterator[None]:
    lib.current_push(node, handle)
    try:
        yield
    finally:
        lib.current_pop(node)


def _usual_frameworks(kind: str, on_host: bool) -> list[Framework]:
    if on_host:
        return ["numpy"] if "numpy" in sys.modules or importlib.util.find_spec("numpy") else []
    # Importing either takes seconds, so only those already in use count.
    names: list[Framework] = ["torch", "cupy"] if kind != "amd" else []
    return [name for name in names if sys.modules.get(name)]


def _route(name: str, handle: Handle, node: str) -> contextlib.AbstractContextManager[None]:
    kind = node.rstrip("0123456789")
    if name == "numpy":
        return _numpy.route(handle)
    if name not in ("torch", "cupy"):
        raise errors.invalid(f"unknown framework {name!r}; use one of: numpy, torch, cupy")
    if kind not in ("cuda", "hip"):
        raise errors.unsupported(f"{name} cannot use a pool on {node}; make it on cudaN or hipN")
    if name == "torch":
        return _torch.route(handle.pointer, kind, int(node[len(kind) :]))
    return _cupy.route(handle, kind, int(node[len(kind) :]))


def _explain(error: Exception) -> None:
    """A C allocator can only return NULL, so a framework's own error lacks the reason."""
    out_of_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    if out_of_memory and not isinstance(error, errors.Error) and last_error():
        note, notes = f"Berth's last failure: {last_error()}", getattr(error, "__notes__", [])
        if note not in notes:
            vars(error)["__notes__"] = [*notes, note]


@contextlib.contextmanager
def use(handle: Handle, frameworks: Sequence[Framework]) -> Iterator[None]:
    info = _values.ask(_abi.PoolInfo, lib.pool_info, handle)
    node = _values.node_name(info.node)
    on_host = _values.memory_name(info) == "host"
    chosen = frameworks or _usual_frameworks(node.rstrip("0123456789"), on_host)

    with contextlib.ExitStack() as stack:
        for name in dict.fromkeys(chosen):
            stack.enter_context(_route(name, handle, node))
        # PyTorch's allocator takes the current pool, so that changes only with its MemPool.
        if "torch" in chosen or not (frameworks or on_host):
            stack.enter_context(_current(info.node, handle))
        if "numpy" in chosen or (on_host and not frameworks):
            stack.enter_context(_current(_HOST, handle))
        try:
            yield
        except Exception as error:
            _explain(error)
            raise
