# SPDX-License-Identifier: MIT
"""Pools."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import importlib
import os
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from . import (
    _abi,
    _arrays,
    _frameworks,
    _guards,
    _handle,
    _idle_cache,
    _numpy,
    _routing,
    _values,
    _waiting,
    _weights,
    errors,
)
from ._lease import Allocated
from ._library import explain_faults, lib, query
from ._routing import Framework
from ._values import Grain, Memory, Nodes, Size, Tier
from .block import Block, new_block
from .eviction import EvictInfo, Job, Want, request, set_wanted
from .placement import Pages, Placement, PlacementInfo, list_pages, to_struct

_Thing = TypeVar("_Thing")
# The default of an option that stays as it is.
_KEEP: Any = ...

# By their C pointers, so that pools() gives the objects that the program has.
_pools: weakref.WeakValueDictionary[int, Pool] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Stats:
    """struct berth_pool_stats. Live bytes are as requested; held ones came from the driver."""

    live_bytes: int
    live_blocks: int
    peak_live: int
    held_bytes: int
    peak_held: int
    chunks: int
    chunks_created: int
    driver_calls: int


def _with_torch(module: str) -> Any:
    """One of the package's modules that import PyTorch."""
    return importlib.import_module(f".{module}", __package__)


def _unpin(handle: _handle.Handle, lazy: bool) -> None:
    """A lazy pin lowers no guard. If it is taken for a full one, they only go up early."""
    with _guards.lock:
        full = not lazy and handle.guards.user_pins > 0
        handle.guards.user_pins -= full
    if not full:
        lib.pool_unpin(handle)
        return
    try:
        # The tensors were plain meanwhile, so no guard saw the views that the program made.
        if handle.guards.auto and not handle.guards.user_pins:
            handle.guards.find_views()
    finally:
        handle.unpin()


class Pool:
    """Memory on one node, with a budget, that can sleep and wake at the same addresses.

    `node` is a name such as "cpu1", "cuda0" or "hip0"; None follows the memory policy. On a GPU,
    `memory` chooses its own, pinned host memory near it, or memory that migrates. Every block is
    also resident on `peers`. The other options are those of struct berth_pool_opts.

    With a `timeout`, its allocations, loads, restores, pins and adopted forwards queue for room for
    that many seconds, and then raise TimedOutError; math.inf or -1 is no limit.
    """

    def __init__(
        self,
        name: str | None = None,
        node: str | None = None,
        *,
        memory: Memory = "device",
        limit: Size | None = None,
        placement: Placement | None = None,
        peers: Nodes = (),
        spill_dir: str | os.PathLike[str] | None = None,
        chunk_size: Size | None = None,
        grain: Grain = "default",
        strict: bool = False,
        dedicated: bool = False,
        exportable: bool = False,
        packed: bool = False,
        rdma: bool = False,
        timeout: float | None = None,
    ) -> None:
        self._handle: _handle.Handle | None = None
        peer_nodes = _values.nodes(peers)
        on_cpu = _values.node_name(_values.node(node)).startswith("cpu") if node else True
        if placement is None and on_cpu and not _numpy.wants_huge_pages():
            placement = Placement(pages="base")
        opts = _abi.PoolOpts(
            name=_values.string(name),
            node=_values.node(node),
            memory=_values.enum("MEMORY", memory),
            flags=_values.flags(
                "POOL",
                strict=strict,
                dedicated=dedicated,
                exportable=exportable,
                packed=packed,
                rdma=rdma,
            ),
            limit=_values.size(limit, "the limit"),
            spill_dir=_values.string(spill_dir),
            peers=peer_nodes,
            peer_count=len(peer_nodes),
            placement=ctypes.pointer(to_struct(placement)) if placement else None,
            chunk_size=_values.size(chunk_size, "chunk_size"),
            grain=_values.enum("GRAIN", grain),
            wait_ms=_waiting.milliseconds(timeout or 0),
        )
        _handle.reap()
        if os.environ.get("BERTH_EXPLAIN_FAULTS") != "0":
            explain_faults()
        pointer = _values.ask(ctypes.POINTER(_abi.Pool), lib.pool_create, ctypes.byref(opts))
        self._handle = _handle.Handle(_values.address(pointer))
        self._handle.timeout = timeout or None
        _pools[self._handle.pointer] = self
        _frameworks.pool_created(self._handle)

    def _live(self) -> _handle.Handle:
        handle = self._handle
        if handle is None:
            raise errors.invalid("the pool is closed; create another")
        return handle

    def _info(self) -> Any:
        return self._live().info()

    @property
    def name(self) -> str:
        return self._live().name()

    @property
    def node(self) -> str:
        return _values.node_name(self._info().node)

    @property
    def memory(self) -> str:
        return _values.memory_name(self._info())

    @property
    def capabilities(self) -> frozenset[str]:
        """BERTH_CAP_* in lower case: "cpu_access", "evict", "migrate" and so on."""
        return _values.flag_names("CAP", self._info().caps)

    @property
    def health(self) -> str:
        """enum berth_health, which says what to do after EIO: "sound", "stranded" or "lost"."""
        return _values.enum_name("HEALTH", self._info().health)

    @property
    def pointer(self) -> int:
        """The struct berth_pool *, for C code. It is valid while the pool is open."""
        return self._live().pointer

    @property
    def limit(self) -> int | None:
        """The most backing that the pool may hold."""
        return int(self._info().limit) or None

    def set_limit(self, limit: Size | None) -> None:
        lib.pool_set_limit(self._live(), _values.size(limit, "the limit"))

    def stats(self) -> Stats:
        return _values.record(Stats, _values.ask(_abi.PoolStats, lib.pool_stats, self._live()))

    def placement(self) -> PlacementInfo:
        """What the pool's host memory has really got."""
        info = _values.ask(_abi.PlacementInfo, lib.pool_placement, self._live())
        return _values.record(
            PlacementInfo,
            info,
            policy=_values.enum_name("POLICY", info.policy),
            pages=_values.enum_name("PAGES", info.pages),
            shortfalls=_values.flag_names("PLACED", info.flags),
            node=_values.optional_node_name(info.node),
        )

    def where(self) -> list[Pages]:
        """Where the pages of the pool's host memory are now."""
        return list_pages(lib.pool_where, self._live())

    def alloc(self, size: Size, *, align: int = 0, zero: bool = False) -> Block:
        handle, count = self._live(), _values.size(size, "the size")
        align = _values.integer(align, "the alignment")
        if handle.timeout:
            _frameworks.make_room_to_wake(handle, count)
        if zero:
            address = _values.ask(ctypes.c_void_p, lib.calloc, handle, 1, count, align)
        else:
            address = _values.ask(ctypes.c_void_p, lib.alloc, handle, count, align)
        return new_block(Allocated(handle, address.value or 0), count)

    def alloc_sparse(self, size: Size, *, align: int = 0) -> Block:
        """Addresses without backing, for Block.commit(). The size is rounded up to its step."""
        handle, count = self._live(), _values.size(size, "the size")
        align = _values.integer(align, "the alignment")
        address = _values.ask(ctypes.c_void_p, lib.alloc_sparse, handle, count, align).value or 0
        block = query(address)
        return new_block(Allocated(handle, address), block.size if block else 0)

    def __contains__(self, thing: Any) -> bool:
        """Whether an address, a Block, an array or a tensor is in this pool, evicted or not.

        A torch.nn.Module is if all its parameters and buffers are.
        """
        blocks = [query(address) for address in _arrays.addresses(thing)]
        pools = {_values.address(block.pool) if block else None for block in blocks}
        return pools == {self.pointer}

    @contextlib.contextmanager
    def use(self, *frameworks: Framework) -> Iterator[Pool]:
        """Inside the `with`, this thread's new arrays and tensors come from the pool.

        By default a pool of host memory serves NumPy, and any other serves PyTorch and CuPy if
        they have been imported. While it serves PyTorch, only this thread can evict it, and it also
        serves the threads and a ThreadPoolExecutor's tasks that this thread starts inside it.
        """
        # PyTorch would hand out evicted memory from its cache without asking.
        if self.evicted:
            raise errors.from_errno(errno.EBUSY, f'pool "{self.name}" is evicted; restore it')
        with _routing.use(self._live(), frameworks):
            yield self

    def load(
        self,
        path: str | os.PathLike[str],
        framework: Literal["torch", "numpy"] = "torch",
        *,
        into: Any = None,
    ) -> dict[str, Any]:
        """The tensors of a safetensors file, index or folder, in the pool.

        The file is their backup, so a sleep writes only what has changed.

        With `into`, a module in the pool, they replace its weights at their addresses, so that its
        graphs stay valid. Names and shapes must match, which is checked before any write.
        """
        if into is None:
            return _weights.load(self._live(), Path(path), framework)
        return dict(_with_torch("_pretrained").load_into(self._live(), Path(path), into))

    def from_pretrained(self, cls: Any, /, *arguments: Any, **keywords: Any) -> Any:
        """What cls.from_pretrained() of transformers, diffusers or peft gives, adopted by the pool.

        The tensors that the library does not convert have their file as their backup.
        """
        return _with_torch("_pretrained").from_pretrained(self._live(), cls, arguments, keywords)

    def save(
        self,
        tensors: Mapping[str, Any],
        path: str | os.PathLike[str],
        seal: bool = False,
        *,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Writes tensors or NumPy arrays as a safetensors file, which replaces `path` once whole.

        With `seal` they must be in the pool. The file becomes their backup, and they stay
        writable.
        """
        _weights.save(self._live(), tensors, Path(path), seal, metadata or {})

    def adopt(self, thing: _Thing, *, overlap: bool | None = None) -> _Thing:
        """Moves the tensors of a module, an optimizer, a pipeline or a list of these into the pool.

        It returns `thing`, which now wakes when it is used. Gradients, and tensors that are
        replaced later, join it before the pool sleeps.

        With `overlap`, a forward starts to compute before all is back. True promises that it keeps
        no weight's address from an earlier call. By default only the modules of PyTorch,
        transformers, diffusers and peft overlap, and only without other code's hooks.
        """
        if not sys.modules.get("torch"):
            raise TypeError(f"adopt() takes PyTorch's objects, not a {type(thing).__name__}")
        _with_torch("_adopt").adopt(self._live(), thing, overlap)
        return thing

    def trim(self) -> None:
        """Gives back what holds no block, including PyTorch's cache of this pool."""
        _frameworks.trim(self._live())
        lib.pool_trim(self._live())

    def release_captured(self) -> None:
        """Says that no graph captured so far will run again, so its blocks may be reused."""
        _frameworks.release_graphs(self._live())
        lib.pool_release_captured(self._live())

    def migrate(self, node: str) -> None:
        """Moves all blocks to `node`, at the same addresses. Tensors keep their `device`."""
        handle, number = self._live(), _values.node(node)
        with _frameworks.migrating(handle, number):
            lib.pool_migrate(handle, number)

    def evict(self, tier: Tier = "auto", *, only: Any = None) -> None:
        """Gives the backing to its driver. Until restore(), touching the memory is a crash.

        The exception is PyTorch: an operation on one of its tensors restores what that needs.

        `only` is a Block, an array, a tensor, a module, an (address, size) tuple, or a list or
        dict of them. A chunk that also holds anything else stays.
        """
        handle, wanted = self._live(), request(tier, only)
        with _frameworks.evicting(handle, saves=tier != "discard"):
            lib.evict(handle, wanted, None)

    def restore(self, *, only: Any = None) -> None:
        """Brings it back, or `only` those things in their order. A failure changes nothing."""
        wanted = request("auto", only)
        _frameworks.wake(lambda handle: lib.restore(handle, wanted, None), self._live())
        self._live().guards.unlock()
        self._live().guards.refresh()

    def back_up(self, tier: Tier = "auto", *, only: Any = None) -> None:
        """Changes where the backup is, and never what is present: berth_save().

        It moves the backup of what is evicted to `tier`, makes that of what is sealed ahead, and
        prepares the RAM for the rest.
        """
        lib.save(self._live(), request(tier, only), None)

    def _start(self, call: Any, wanted: Any, until_end: contextlib.ExitStack | None = None) -> Job:
        handle = self._live()
        job = _values.ask(ctypes.POINTER(_abi.Job), call, handle, wanted)
        return Job(handle, job, until_end and until_end.pop_all())

    def start_evict(self, tier: Tier = "auto", *, only: Any = None) -> Job:
        wanted = request(tier, only)
        with _frameworks.evicting(self._live(), saves=tier != "discard") as stack:
            return self._start(lib.evict, wanted, stack)

    def start_restore(self, *, only: Any = None) -> Job:
        _frameworks.make_room_to_wake(self._live())
        return self._start(lib.restore, request("auto", only))

    def start_back_up(self, tier: Tier = "auto", *, only: Any = None) -> Job:
        return self._start(lib.save, request(tier, only))

    def seal(self) -> None:
        """Promises that nothing now in the pool will be written until unseal().

        It is then saved only once. A write may crash the program. Later tensors are not sealed.
        """
        with _frameworks.sealing(self._live()):
            lib.pool_seal(self._live())

    def unseal(self) -> None:
        lib.pool_unseal(self._live())

    def pin(self, *, lazy: bool = False, timeout: float | None = None) -> None:
        """Restores the pool if need be, and refuses eviction until unpin(). Pins nest.

        A `lazy` pin restores nothing, so call berth.wait_for() before each access.

        Where there is no room, it raises OutOfMemoryError at once. With a `timeout`, its own or the
        pool's, it queues for so many seconds and then raises TimedOutError; math.inf is no limit.
        While any pool of the process is pinned, Ctrl-C takes effect only after the wait.
        """
        handle = self._live()
        if lazy and timeout is not None:
            raise errors.invalid("a lazy pin needs no room, so it takes no timeout")
        if lazy:
            lib.pool_pin_lazy(handle)
            handle.guards.unlock()
            return
        _frameworks.pin(handle, timeout)
        with _guards.lock:
            handle.guards.user_pins += 1

    def unpin(self) -> None:
        _unpin(self._live(), lazy=False)

    @contextlib.contextmanager
    def pinned(self, *, lazy: bool = False, timeout: float | None = None) -> Iterator[Pool]:
        """Holds a pin() for the length of a `with`."""
        handle = self._live()
        self.pin(lazy=lazy, timeout=timeout)
        try:
            yield self
        finally:
            _unpin(handle, lazy)

    def set_evict_options(
        self,
        *,
        keep_backup: bool = _KEEP,
        auto: bool = _KEEP,
        auto_tier: Tier = _KEEP,
        priority: int = _KEEP,
        backup_node: str | None = _KEEP,
        ram_limit: Size | None = _KEEP,
        partial: bool = _KEEP,
        no_discard: bool = _KEEP,
        wanted: Callable[[Want], object] | None = _KEEP,
    ) -> None:
        """Changes those that are given, and keeps the others.

        In a new pool each is False, 0, None or "auto". With `auto`, others may evict the pool: use
        it only pinned, or through what it has adopted. With `partial` they take only what they
        lack, and with `no_discard` "berth sleep" cannot discard it, which adopt() turns on.

        `wanted` is called about every 100 ms while somebody waits for room that the pool has
        pinned. It runs on any thread, must return promptly, and may call unpin().
        """
        handle = self._live()
        opts = _values.ask(_abi.EvictOpts, lib.pool_get_evict_opts, handle)
        flags = {
            "keep_backup": keep_backup,
            "auto": auto,
            "partial": partial,
            "no_discard": no_discard,
        }
        for name, on in flags.items():
            if on is not _KEEP:
                bit = _abi.FLAGS["EVICT"][name]
                opts.flags = opts.flags | bit if on else opts.flags & ~bit
        if priority is not _KEEP:
            opts.priority = _values.integer(priority, "the priority", -(2**31), 2**31 - 1)
        if auto_tier is not _KEEP:
            opts.auto_tier = _values.enum("TIER", auto_tier)
        if backup_node is not _KEEP:
            opts.backup_node = _values.node(backup_node)
        if ram_limit is not _KEEP:
            opts.ram_limit = _values.size(ram_limit, "ram_limit")
        if wanted is not _KEEP:
            set_wanted(handle, opts, wanted)
        handle.chose_no_discard |= no_discard is not _KEEP
        if handle.guards.residents:
            handle.guards.residents.follow_options(opts)
        with handle.guards.becoming(auto=bool(opts.flags & _abi.FLAGS["EVICT"]["auto"])):
            lib.pool_set_evict_opts(handle, ctypes.byref(opts))
        _idle_cache.follow()

    def evict_info(self) -> EvictInfo:
        info = self._live().evict_info()
        return _values.record(
            EvictInfo,
            info,
            state=_values.enum_name("STATE", info.state),
            backup_node=_values.optional_node_name(info.backup_node),
            io=_values.flag_names("IO", info.io),
        )

    @property
    def evicted(self) -> bool:
        """True from the start of an eviction until all of the pool is back."""
        return self.evict_info().state != "resident"

    @property
    def closed(self) -> bool:
        return self._handle is None

    def close(self) -> None:
        """Lets go of the pool. It is destroyed once its blocks, arrays and tensors have gone."""
        self._handle = None

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise TypeError("a Pool belongs to its process, and cannot be pickled or copied")

    def __repr__(self) -> str:
        try:
            return f"<berth.Pool {self.name!r} on {self.node}, {self.evict_info().state}>"
        except errors.Error:
            return "<berth.Pool, closed>"


def _pool_of(handle: _handle.Handle) -> Pool:
    pool = _pools.get(handle.pointer)
    if pool is None or pool.closed:
        pool = _pools[handle.pointer] = Pool.__new__(Pool)
        pool._handle = handle
    return pool


def pools() -> list[Pool]:
    """This process's pools, oldest first.

    They include those that are closed but still hold blocks, and those of C code, which closing
    does not destroy.
    """
    _handle.reap()
    return [_pool_of(handle) for handle in _handle.every()]
