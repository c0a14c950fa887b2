# SPDX-License-Identifier: MIT
"""Pool.use(): which frameworks a pool serves, and switching them to it."""

from __future__ import annotations

import contextlib
import contextvars
import errno
import functools
import importlib.util
import sys
import threading
from collections.abc import Iterator, Sequence
from typing import Literal

from . import _abi, _cupy, _frameworks, _numpy, _torch, _values, errors
from ._handle import Handle
from ._library import failure_in_callback, lib, watch_callbacks

Framework = Literal["numpy", "torch", "cupy"]


class _Use:
    def __init__(self, node: int, handle: Handle) -> None:
        self.node, self.handle = node, handle


class _Thread(threading.local):
    def __init__(self) -> None:
        self.pushed: list[_Use] = []  # as on the library's stack of current pools
        self.on_gpus: list[_Use] = []


_thread = _Thread()
# Those of the thread's uses of GPUs that this asyncio task is inside of, by id().
_in_task: contextvars.ContextVar[tuple[int, ...]] = contextvars.ContextVar("berth", default=())


@contextlib.contextmanager
def _current(node: int, handle: Handle) -> Iterator[None]:
    lib.current_push(node, handle)
    ours, pushed = _Use(node, handle), _thread.pushed
    pushed.append(ours)
    try:
        yield
    finally:
        # Generators and tasks can end their uses in any order, but only the top can be popped.
        later = [each for each in pushed[pushed.index(ours) + 1 :] if each.node == node]
        pushed.remove(ours)
        for _ in (ours, *later):
            lib.current_pop(node)
        for each in later:
            lib.current_push(node, each.handle)


@contextlib.contextmanager
def _alone_on_gpu(node: int, handle: Handle) -> Iterator[None]:
    """PyTorch and CuPy choose an allocator by thread, and so cannot tell its tasks apart."""
    ours, on_gpus = _Use(node, handle), _thread.on_gpus
    for other in on_gpus:
        if other.node == node and other.handle is not handle and id(other) not in _in_task.get():
            raise errors.from_errno(
                errno.EBUSY,
                "another task of this thread is inside use() of another pool on this GPU, and "
                "their tensors would mix; do not await inside use()",
            )
    on_gpus.append(ours)
    _in_task.set((*_in_task.get(), id(ours)))
    try:
        yield
    finally:
        on_gpus.remove(ours)
        _in_task.set(tuple(each for each in _in_task.get() if each != id(ours)))


def _usual_frameworks(kind: str, on_host: bool) -> list[Framework]:
    if on_host:
        if kind == "cpu" and sys.modules.get("torch"):
            errors.warn_once(
                "use() cannot put PyTorch's CPU tensors in a pool; use pool.load() or "
                'pool.adopt() for those, or say use("numpy")'
            )
        return ["numpy"] if "numpy" in sys.modules or importlib.util.find_spec("numpy") else []
    # Importing either takes seconds, so only those already in use count.
    names: list[Framework] = ["torch", "cupy"] if kind != "amd" else []
    return [name for name in names if sys.modules.get(name)]


def _route(name: str, handle: Handle) -> contextlib.AbstractContextManager[None]:
    if name == "numpy":
        return _numpy.route(handle)
    if name not in ("torch", "cupy"):
        raise errors.invalid(f"unknown framework {name!r}; use one of: numpy, torch, cupy")
    kind, device = handle.node()
    if kind not in _frameworks.KINDS:
        raise errors.unsupported(
            f"{name} cannot use a pool on {kind}{device}; make it on cudaN or hipN"
        )
    if name == "torch":
        return _torch.route(handle, kind, device)
    return _cupy.route(handle, kind, device, functools.partial(_frameworks.make_room, kind, device))


def _explain(error: Exception) -> None:
    """A C allocator can only return NULL, so a framework's own error lacks the reason."""
    out_of_memory = isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError"
    if out_of_memory and not isinstance(error, errors.Error) and failure_in_callback():
        note = f"Berth's last failure: {failure_in_callback()}"
        notes = getattr(error, "__notes__", [])
        if note not in notes:
            vars(error)["__notes__"] = [*notes, note]


@contextlib.contextmanager
def use(handle: Handle, frameworks: Sequence[Framework]) -> Iterator[None]:
    info = handle.info()
    on_host = _values.memory_name(info) == "host"
    chosen = frameworks or _usual_frameworks(handle.node()[0], on_host)

    with contextlib.ExitStack() as stack:
        if "torch" in chosen or "cupy" in chosen:
            stack.enter_context(_alone_on_gpu(info.node, handle))
        for name in dict.fromkeys(chosen):
            stack.enter_context(_route(name, handle))
        # PyTorch's allocator takes the current pool, so that changes only with its MemPool.
        if "torch" in chosen or not (frameworks or on_host):
            stack.enter_context(_current(info.node, handle))
        if "numpy" in chosen or (on_host and not frameworks):
            stack.enter_context(_current(_abi.CURRENT_HOST, handle))
        watch_callbacks()
        try:
            yield
        except Exception as error:
            _explain(error)
            raise
