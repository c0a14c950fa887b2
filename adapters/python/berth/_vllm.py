# SPDX-License-Identifier: MIT
"""The vLLM plugin: with BERTH_VLLM=1, sleep mode keeps each of vLLM's tags in a pool.

vLLM has no interface for replacing its allocator. Its workers, and in later releases its default
sleep back end, ask CuMemAllocator for its one instance. So the plugin puts an object with the same
methods there first.
"""

from __future__ import annotations

import contextlib
import errno
import gc
import importlib
import inspect
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

from . import _values, errors
from ._torch_private import built_for, cuda
from ._values import Tier
from .pool import Pool

# The methods that every release with sleep mode has. Later ones add the others of Allocator.
_NEEDED = ("use_memory_pool", "sleep", "wake_up", "get_current_usage")
_GRAPH_TAG = "cudagraph"
_DEFAULT_TAG = "default"
_SETTINGS = ("BERTH_VLLM_TIER", "BERTH_VLLM_RAM_LIMIT", "BERTH_VLLM_SEAL")

# vLLM shows only the loggers below its own.
_log = logging.getLogger("vllm.berth")


def _choice(name: str, *values: str) -> str:
    """The first of `values` is the default."""
    value = os.environ.get(name) or values[0]
    if value not in values:
        raise errors.invalid(f'{name} is "{value}"; use one of: {", ".join(values)}')
    return value


@dataclass(frozen=True)
class Settings:
    tier: Tier
    ram_limit: int | None
    keep_backup: bool

    @classmethod
    def from_environment(cls) -> Settings:
        for name in os.environ:
            if name.startswith("BERTH_VLLM_") and name not in _SETTINGS:
                raise errors.invalid(f"{name} is no setting; use one of: {', '.join(_SETTINGS)}")
        limit = os.environ.get("BERTH_VLLM_RAM_LIMIT")
        ram_limit = _values.size(limit, "BERTH_VLLM_RAM_LIMIT") if limit else None
        # To the library, 0 would mean no limit.
        if ram_limit == 0:
            raise errors.invalid(
                "BERTH_VLLM_RAM_LIMIT is 0; to use no RAM, set BERTH_VLLM_TIER=disk"
            )
        return cls(
            tier=cast(Tier, _choice("BERTH_VLLM_TIER", "auto", "host", "disk")),
            ram_limit=ram_limit,
            keep_backup=_choice("BERTH_VLLM_SEAL", "0", "1", "large") != "0",
        )


def _tags(tags: Sequence[str] | str) -> set[str]:
    return {tags} if isinstance(tags, str) else set(tags)


class Allocator:
    """Stands in for vllm.device_allocator.cumem.CuMemAllocator.

    vLLM's executor notes a sleep or a wake only if it succeeds, so each undoes itself if it fails.
    """

    def __init__(self, settings: Settings, deferrable: Sequence[str] | None = None) -> None:
        self.settings = settings
        # By tag. They are made on first use, since vLLM loads plugins before it forks its workers.
        self.pools: dict[str, Pool] = {}
        # The tags that sleep without a backup.
        self._discarded: set[str] = set()
        # The only tags that a wake may leave asleep, in the releases that have such a list.
        self._deferrable = deferrable
        self._graph_memory: Any = None

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(
            f"Berth lacks CuMemAllocator.{name}; turn off the feature of vLLM that needs it, "
            "or unset BERTH_VLLM",
        )

    def _pool(self, tag: str) -> Pool:
        if tag not in self.pools:
            self.pools[tag] = Pool(tag, f"{built_for()}{cuda().current_device()}")
        return self.pools[tag]

    @contextlib.contextmanager
    def use_memory_pool(self, tag: str | None = None) -> Iterator[None]:
        pool = self._pool(_DEFAULT_TAG if tag is None else tag)
        with pool.use("torch"):
            yield
        # Loading leaves segments that held only temporaries.
        pool.trim()

    @contextlib.contextmanager
    def use_cudagraph_pool(self) -> Iterator[Any]:
        """Gives what to pass to a capture as its `pool`, so that the graph's memory sleeps."""
        self._graph_memory = self._graph_memory or cuda().graph_pool_handle()
        with self._pool(_GRAPH_TAG).use("torch"):
            yield self._graph_memory

    # vLLM's sources have it under both names.
    cudagraph_pool = use_cudagraph_pool

    def release_cudagraph_pool(self) -> None:
        """vLLM has destroyed all its graphs."""
        self._graph_memory = None
        if _GRAPH_TAG in self.pools:
            self.pools[_GRAPH_TAG].release_captured()
            self.pools[_GRAPH_TAG].trim()

    def release_pools(self) -> None:
        """For a worker that shuts down. Each pool goes with its last tensor."""
        while self.pools:
            self.pools.popitem()[1].close()
        self._discarded.clear()
        self._graph_memory = None

    close = release_pools

    def get_current_usage(self) -> int:
        """The bytes of PyTorch's segments in all pools, asleep or not."""
        return sum(pool.stats().live_bytes for pool in self.pools.values())

    def _save(self, tag: str) -> None:
        pool, settings = self.pools[tag], self.settings
        keeps = settings.keep_backup and tag == "weights"
        pool.set_evict_options(keep_backup=keeps, ram_limit=settings.ram_limit)
        pool.evict(settings.tier)

    def _discard(self, tag: str) -> None:
        self.pools[tag].set_evict_options(keep_backup=False)
        self.pools[tag].evict("discard")
        self._discarded.add(tag)

    def _restore(self, tag: str) -> None:
        self.pools[tag].restore()
        self._discarded.discard(tag)

    def sleep(self, offload_tags: Sequence[str] | str | None = None) -> None:
        """Saves those tags and discards the others. A tag that is asleep stays as it is."""
        # Graphs are replayed after a wake, and not captured again.
        saved = _tags(_DEFAULT_TAG if offload_tags is None else offload_tags) | {_GRAPH_TAG}
        awake = [tag for tag, pool in self.pools.items() if not pool.evicted]

        gc.collect()
        with contextlib.ExitStack() as undo:
            # Saving is what runs out of RAM or disk, so nothing is discarded before it is done.
            for tag in sorted(awake, key=lambda tag: tag not in saved):
                if tag in saved:
                    self._save(tag)
                else:
                    self._discard(tag)
                undo.callback(self._restore, tag)
            undo.pop_all()
        cuda().empty_cache()

        backups = [pool.evict_info() for pool in self.pools.values()]
        _log.info(
            "Berth keeps %.2f GiB in RAM and %.2f GiB on disk.",
            sum(backup.ram_bytes for backup in backups) / 2**30,
            sum(backup.disk_bytes for backup in backups) / 2**30,
        )

    def discard(self, tags: Sequence[str] | str) -> None:
        """Drops those tags, and leaves the others awake. A tag that is asleep stays as it is."""
        for tag in _tags(tags) & self.pools.keys():
            if not self.pools[tag].evicted:
                self._discard(tag)

    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        """Restores those tags, or all. What was discarded comes back as zeros."""
        wanted = set(self.pools) if tags is None else {*tags, _GRAPH_TAG}
        if self._deferrable is not None:
            wanted |= self.pools.keys() - self._deferrable
        asleep = [tag for tag, pool in self.pools.items() if pool.evicted and tag in wanted]
        with contextlib.ExitStack() as undo:
            # Discarded tags go first, as they can be put back to sleep without a copy.
            for tag in sorted(asleep, key=lambda tag: tag not in self._discarded):
                was_discarded = tag in self._discarded
                self._restore(tag)
                if was_discarded:
                    undo.callback(self._discard, tag)
            undo.pop_all()


def _misfit(theirs: Any) -> str | None:
    """How vLLM's allocator differs from what Allocator can stand in for."""
    for name in ("instance", "get_instance", *_NEEDED):
        if not hasattr(theirs, name):
            return f"it has no CuMemAllocator.{name}"
    for name, ours in vars(Allocator).items():
        if callable(ours) and not name.startswith("_") and hasattr(theirs, name):
            taken = inspect.signature(ours).parameters
            for parameter in inspect.signature(getattr(theirs, name)).parameters:
                if parameter not in taken:
                    return f"its CuMemAllocator.{name}() also takes {parameter}"
    return None


def register() -> None:
    """The entry point. vLLM calls it in each of its processes, whether or not it is wanted."""
    if _choice("BERTH_VLLM", "0", "1") == "0":
        return
    module = None
    with contextlib.suppress(ModuleNotFoundError):
        module = importlib.import_module("vllm.device_allocator.cumem")
    theirs: Any = getattr(module, "CuMemAllocator", None)
    if misfit := _misfit(theirs):
        version = importlib.import_module("vllm").__version__
        raise errors.unsupported(
            f"Berth does not know the sleep mode of vLLM {version}: {misfit}; "
            "update Berth, or unset BERTH_VLLM"
        )
    settings = Settings.from_environment()
    if isinstance(theirs.instance, Allocator):
        return
    if theirs.instance is not None:
        raise errors.from_errno(
            errno.EBUSY,
            "vLLM has another allocator for sleep mode already; "
            "remove the plugin or the call that made it, or unset BERTH_VLLM",
        )
    # NCCL would register the pages of a captured graph's buffers, and a wake brings new pages.
    os.environ.setdefault("NCCL_GRAPH_REGISTER", "0")
    theirs.instance = Allocator(settings, getattr(module, "DEFERRABLE_TAGS", None))
    _log.info("Sleep mode uses Berth, with %s.", settings)
