# SPDX-License-Identifier: MIT
"""Pools."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

from . import (
    _abi,
    _adopt,
    _arrays,
    _frameworks,
    _handle,
    _numpy,
    _routing,
    _values,
    _waiting,
    _weights,
    errors,
)
from ._lease import Allocated
from ._library import lib, query, text
from ._routing import Framework
from ._values import Grain, Memory, Nodes, Size, Tier
from .block import Block, new_block
from .eviction import EvictInfo, Job, request
from .placement import Pages, Placement, PlacementInfo, list_pages, to_struct

_Module = TypeVar("_Module")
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


class Pool:
    """Memory on one node, with a budget, that can sleep and wake at the same addresses.

    `node` is a name such as "cpu1", "cuda0" or "hip0"; None follows the memory policy. On a GPU,
    `memory` chooses its own, pinned host memory near it, or memory that migrates. Every block is
    also resident on `peers`. The other options are those of struct berth_pool_opts.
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
        rdma: bool = False,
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
                "POOL", strict=strict, dedicated=dedicated, exportable=exportable, rdma=rdma
            ),
            limit=_values.size(limit, "the limit"),
            spill_dir=_values.string(spill_dir),
            peers=peer_nodes,
            peer_count=len(peer_nodes),
            placement=ctypes.pointer(to_struct(placement)) if placement else None,
            chunk_size=_values.size(chunk_size, "chunk_size"),
            grain=_values.enum("GRAIN", grain),
        )
        _handle.reap()
        pointer = _values.ask(ctypes.POINTER(_abi.Pool), lib.pool_create, ctypes.byref(opts))
        self._handle = _handle.Handle(_values.address(pointer))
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
        return text(self._info().name) or ""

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
        they have been imported. While it serves PyTorch, only this thread can evict it.
        """
        # PyTorch would hand out evicted memory from its cache without asking.
        if self.evicted:
            raise errors.from_errno(errno.EBUSY, f'pool "{self.name}" is evicted; restore it')
        with _routing.use(self._live(), frameworks):
            yield self

    def load(
        self, path: str | os.PathLike[str], framework: Literal["torch", "numpy"] = "torch"
    ) -> dict[str, Any]:
        """The tensors of a safetensors file, index or folder, in the pool.

        They are sealed, and the file is their backup, so a sleep writes nothing. Call unseal()
        before writing to one: PyTorch does not know that it is read-only, and would crash.
        """
        return _weights.load(self._live(), Path(path), framework)

    def save(
        self,
        tensors: Mapping[str, Any],
        path: str | os.PathLike[str],
        seal: bool = False,
        *,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        """Writes tensors or NumPy arrays as a safetensors file, which replaces `path` once whole.

        With `seal` they must be in the pool. They are sealed, and the file becomes their backup.
        """
        _weights.save(self._live(), tensors, Path(path), seal, metadata or {})

    def adopt(self, module: _Module, *, overlap: bool | None = None) -> _Module:
        """Moves a torch.nn.Module's parameters and buffers into the pool, and returns the module.

        Each forward then wakes the pool and pins it. With `overlap` it starts to compute before
        all is back. Any other use of the tensors, such as backward(), needs pinned().
        """
        _adopt.adopt(self._live(), module, overlap)
        return module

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

        `only` is a Block, an array, a tensor, a module, an (address, size) tuple, or a list or
        dict of them. A chunk that also holds anything else stays.
        """
        handle, wanted = self._live(), request(tier, only)
        with _frameworks.evicting(handle, saves=tier != "discard"):
            if only is None:
                lib.pool_evict(handle, wanted.tier)
            else:
                lib.evict(handle, wanted, None)

    def restore(self, *, only: Any = None) -> None:
        """Brings it back, or `only` those things in their order. A failure changes nothing."""
        wanted = request("auto", only)
        _frameworks.wake(lambda handle: lib.restore(handle, wanted, None), self._live())

    def back_up(self, tier: Tier = "auto", *, only: Any = None) -> None:
        """Changes where the backup is, and never what is present: berth_save().

        It moves the backup of what is evicted to `tier`, makes that of what is sealed ahead, and
        prepares the RAM for the rest.
        """
        lib.save(self._live(), request(tier, only), None)

    def _start(self, call: Any, wanted: Any) -> Job:
        handle = self._live()
        return Job(handle, _values.ask(ctypes.POINTER(_abi.Job), call, handle, wanted))

    def start_evict(self, tier: Tier = "auto", *, only: Any = None) -> Job:
        wanted = request(tier, only)
        with _frameworks.evicting(self._live(), saves=tier != "discard"):
            if only is None:
                return self._start(lib.pool_evict_start, wanted.tier)
            return self._start(lib.evict, wanted)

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

        Where there is no room, it raises OutOfMemoryError at once. With a `timeout` it queues for
        room for that many seconds, and then raises TimedOutError; math.inf or -1 is no limit.
        While any pool of the process is pinned, Ctrl-C takes effect only after the wait.
        """
        if lazy and timeout is not None:
            raise errors.invalid("a lazy pin needs no room, so it takes no timeout")
        if lazy:
            lib.pool_pin_lazy(self._live())
        elif timeout is not None:
            _waiting.pin(self._live(), timeout)
        else:
            _frameworks.wake(lib.pool_pin, self._live())

    def unpin(self) -> None:
        lib.pool_unpin(self._live())

    @contextlib.contextmanager
    def pinned(self, *, lazy: bool = False, timeout: float | None = None) -> Iterator[Pool]:
        """Holds a pin() for the length of a `with`."""
        handle = self._live()
        self.pin(lazy=lazy, timeout=timeout)
        try:
            yield self
        finally:
            lib.pool_unpin(handle)

    def set_evict_options(
        self,
        *,
        keep_backup: bool = _KEEP,
        auto: bool = _KEEP,
        auto_tier: Tier = _KEEP,
        priority: int = _KEEP,
        backup_node: str | None = _KEEP,
        ram_limit: Size | None = _KEEP,
    ) -> None:
        """Changes those that are given, and keeps the others.

        A new pool has False, False, "auto", 0, None and None. With `auto`, others may evict the
        pool: use it only pinned.
        """
        handle = self._live()
        opts = _values.ask(_abi.EvictOpts, lib.pool_get_evict_opts, handle)
        for name, on in {"keep_backup": keep_backup, "auto": auto}.items():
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
        lib.pool_set_evict_opts(handle, ctypes.byref(opts))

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
