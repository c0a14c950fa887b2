# SPDX-License-Identifier: MIT
"""What PyTorch and CuPy need when their pool is trimmed, evicted, restored or moved."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import gc
import os
import sys
from collections.abc import Callable, Iterator

from . import _cupy, _torch, _torch_cache, _torch_graphs, _torch_private, _values, _waiting, errors
from ._guards import RESIDENT
from ._handle import Handle, reap
from ._library import lib
from .machine import available

KINDS = ("cuda", "hip")

# Each fill waits for the GPU, so a smaller gap is cheaper to save than to zero.
_SMALLEST_GAP_TO_ZERO = 256 << 10


def _has_torch(kind: str) -> bool:
    return bool(sys.modules.get("torch")) and _torch_private.built_for() == kind


def pool_created(handle: Handle) -> None:
    """A capture may begin before the first use() inside it."""
    kind, _ = handle.node()
    if kind in KINDS:
        # The library has done the same, but os.environ does not see that.
        os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    if kind in KINDS and _has_torch(kind):
        _torch.follow_captures()


def trim(handle: Handle) -> None:
    if _torch_cache.of(handle.pointer):
        with _torch.paused():
            _torch_cache.retire_idle(handle.pointer, only_to_free=True)
            _torch_cache.empty_cache()
            _torch_cache.free_retired(handle.pointer)


def release_graphs(handle: Handle) -> None:
    with _torch_cache.lock:
        for cache in _torch_cache.of(handle.pointer):
            if cache.for_graphs and not cache.recording:
                cache.retire()
        _torch_cache.free_retired(handle.pointer)


def make_room(kind: str, device: int) -> None:
    """Takes back all that the frameworks hold unused, in every pool and outside them."""
    gc.collect()
    _cupy.empty_cache(device)
    if _has_torch(kind):
        with _torch.paused():
            for pool in _torch_cache.pools():
                _torch_cache.retire_idle(pool, only_to_free=True)
            _torch_cache.empty_cache()
    reap()


def _serves_frameworks(kind: str) -> bool:
    return kind in KINDS and any(sys.modules.get(name) for name in ("torch", "cupy"))


def take_back_caches(handle: Handle) -> bool:
    """Calls make_room() for the pool's GPU. False if no framework could have cached any of it."""
    kind, device = handle.node()
    if not _serves_frameworks(kind):
        return False
    make_room(kind, device)
    return True


def wake(call: Callable[[Handle], object], handle: Handle, room: int = 0) -> None:
    """Makes a `call` that restores the pool, or takes `room` more.

    The frameworks may have cached that room meanwhile.
    """
    if handle.timeout:
        make_room_to_wake(handle, room)
    try:
        call(handle)
    except errors.OutOfMemoryError:
        if not take_back_caches(handle):
            raise
        call(handle)
    for route in _torch.routes_to(handle):
        route.pin()


def _pin_with_room(handle: Handle, timeout: float | None, room: int) -> None:
    def pin() -> None:
        _waiting.pin(handle, timeout or 0, room, lambda: take_back_caches(handle))

    try:
        try:
            pin()
        except errors.OutOfMemoryError:
            # What the pool holds unused counts against the request.
            lib.pool_trim(handle)
            pin()
    except errors.TimedOutError:
        if timeout is not None:
            raise
        # Somebody else waits, or the room is pinned. Those who do not wait take what is free.
        lib.pool_pin(handle)


def pin(handle: Handle, timeout: float | None = None, room: int = 0) -> None:
    """Handle.unpin() ends it. With `room`, nobody is evicted if that much more could never fit."""
    timeout = handle.timeout if timeout is None else timeout
    if timeout is None and not room:
        wake(lib.pool_pin, handle)
    else:
        wake(lambda _: _pin_with_room(handle, timeout, room), handle, room)
    try:
        handle.guards.hold()
    except BaseException:
        handle.unpin()
        raise


@contextlib.contextmanager
def pinned(handle: Handle, room: int = 0) -> Iterator[None]:
    pin(handle, room=room)
    try:
        yield
    finally:
        handle.unpin()


def empty_torch_cache() -> None:
    with _torch.paused():
        _torch_cache.empty_cache()


def make_room_to_wake(handle: Handle, room: int = 0) -> None:
    """For a call that cannot try again, since it runs in the background or would wait."""
    info = handle.evict_info()
    needed = room + (0 if info.state == RESIDENT else info.returned_bytes)
    if not needed:
        return
    kind, device = handle.node()
    if _serves_frameworks(kind) and available(f"{kind}{device}")[0] < needed:
        make_room(kind, device)


def _refuse_during_capture(handle: Handle) -> None:
    """The library would refuse too, but only after its wait for the GPU had ruined the capture."""
    if _torch_graphs.capturing_on(handle.info().node):
        raise errors.from_errno(
            errno.EBUSY, "PyTorch is capturing a graph on the GPU; end it first"
        )


def finish_work(handle: Handle) -> None:
    """Waits for the kernels that the frameworks have queued on the pool's GPU."""
    _refuse_during_capture(handle)
    if _serves_frameworks(handle.node()[0]):
        lib.node_drain(handle.info().node)


def _zero_gap(address: int, size: int) -> None:
    try:
        lib.fill(address, 0, size)
    except errors.Error as error:
        # The segment may be sealed, or a job that was started earlier may have taken it away.
        if error.errno not in (errno.EPERM, errno.EBUSY):
            raise


def _drop_dead_cache(handle: Handle, saves: bool) -> None:
    """Frees the segments without a tensor, and zeroes the gaps in the others."""
    with _torch_cache.lock:
        state = handle.evict_info()
        if state.pins or state.state != RESIDENT:
            return
        _torch_cache.retire_idle(handle.pointer, only_to_free=True)
        _torch_cache.free_retired(handle.pointer)
        if not saves:
            return
        # Queued kernels may still use a tensor that PyTorch has freed.
        for device in {cache.device for cache in _torch_cache.of(handle.pointer)}:
            lib.node_drain(_values.node(f"{_torch_private.built_for()}{device}"))
        for address, size in _torch_cache.unused_ranges(handle.pointer):
            if size >= _SMALLEST_GAP_TO_ZERO:
                _zero_gap(address, size)


def _nccl_may_register(handle: Handle) -> bool:
    """PyTorch always loads NCCL, so that alone counts only for a pool meant to be shared."""
    groups = sys.modules.get("torch.distributed")
    if groups and groups.is_available() and groups.is_initialized():  # noqa: SIM102
        if "nccl" in groups.get_backend_config():
            return True
    try:
        ctypes.CDLL("libnccl.so.2", mode=os.RTLD_NOLOAD | os.RTLD_LAZY)
    except OSError:
        return False
    return bool(_values.flag_names("POOL", handle.info().flags) & {"rdma", "exportable"})


def _warn_of_nccl(handle: Handle) -> None:
    # Making the pool has set it to 0, unless the user chose something else.
    if handle.node()[0] != "cuda" or os.environ.get("NCCL_GRAPH_REGISTER", "0") == "0":
        return
    if _nccl_may_register(handle):
        errors.warn_once(
            "NCCL registers the buffers of a captured graph, and a replay can hang once they have "
            "been evicted or moved; set NCCL_GRAPH_REGISTER=0 before NCCL starts"
        )


@contextlib.contextmanager
def evicting(handle: Handle, *, saves: bool) -> Iterator[contextlib.ExitStack]:
    """Surrounds the call that evicts. It gives a stack, which a job takes over until it ends."""
    _refuse_during_capture(handle)
    _warn_of_nccl(handle)
    residents, info = handle.guards.residents, handle.evict_info()
    if residents and info.pins <= len(_torch.routes_to(handle)):
        residents.before_sleep(resident=info.state == RESIDENT, discards=not saves)
    with contextlib.ExitStack() as stack:
        stack.enter_context(handle.guards.evicting(handle.name()))
        with _leaving_use(handle, saves):
            yield stack


@contextlib.contextmanager
def _leaving_use(handle: Handle, saves: bool) -> Iterator[None]:
    if not _torch_cache.of(handle.pointer):
        yield
        return
    routes = _torch.routes_to(handle)
    with _torch.paused():
        try:
            for route in routes:
                route.unpin()
            _drop_dead_cache(handle, saves)
            yield
        except errors.Error:
            for route in routes:
                route.pin()
            raise
        # The open use() goes on with an empty cache, so that it cannot hand out sleeping memory.
        if routes:
            _torch_cache.retire_idle(handle.pointer)


@contextlib.contextmanager
def sealing(handle: Handle) -> Iterator[None]:
    """PyTorch must never again cut a tensor from a segment that is sealed."""
    _refuse_during_capture(handle)
    with _torch.paused(), _torch_cache.lock:
        caches = [cache for cache in _torch_cache.of(handle.pointer) if not cache.retired]
        if any(cache.recording for cache in caches):
            raise errors.from_errno(
                errno.EBUSY, "another thread is inside use() of this pool; seal it after that"
            )
        if any(cache.for_graphs and cache.segments() for cache in caches):
            raise errors.from_errno(
                errno.EBUSY,
                "a graph was captured in this pool, and each replay writes to it; "
                "capture graphs in another pool, or call Pool.release_captured()",
            )
        if caches:
            _drop_dead_cache(handle, saves=True)
            _torch_cache.retire_idle(handle.pointer)
        finish_work(handle)
        yield


def _blocks_by_device(handle: Handle) -> list[tuple[int, int]]:
    return _cupy.arrays_in(handle.pointer) + [
        (segment["address"], cache.device)
        for cache in _torch_cache.of(handle.pointer)
        for segment in cache.segments()
    ]


@contextlib.contextmanager
def migrating(handle: Handle, node: int) -> Iterator[None]:
    """A tensor names its GPU for life, so that GPU must still reach it afterwards."""
    _refuse_during_capture(handle)
    _warn_of_nccl(handle)
    trim(handle)
    kind, target = _values.split_node(_values.node_name(node))
    blocks = _blocks_by_device(handle) if kind in KINDS else []
    away = [(address, device) for address, device in blocks if device != target]
    if away:
        # Peers reach each other both ways, so this tells beforehand whether the move can work.
        lib.pool_can_migrate(handle, node)
        try:
            _grant(away[0][0], node)
        except errors.NotSupportedError as error:
            raise errors.unsupported(
                f"the pool has tensors or arrays on {kind}{away[0][1]}, which could not reach them "
                f"on {kind}{target}; drop them first, or copy them with their framework"
            ) from error
    yield
    for address, device in away:
        _grant(address, _values.node(f"{kind}{device}"))


def _grant(address: int, node: int) -> None:
    lib.make_resident(address, ctypes.c_int(node), 1, _values.enum("ACCESS", "read_write"))
