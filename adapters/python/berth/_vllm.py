# SPDX-License-Identifier: MIT
"""The vLLM plugin: with BERTH_VLLM=1, sleep mode keeps each of vLLM's tags in a pool.

vLLM has no interface for this. Its workers ask CuMemAllocator for its one instance, so the plugin
puts an object with the same methods there first.
"""

from __future__ import annotations

import contextlib
import errno
import gc
import importlib
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from . import _values, errors
from ._library import lib
from ._torch_private import cuda
from ._values import Tier
from .pool import Pool

# The releases whose workers are known to call only the methods of Allocator.
_RELEASES = ("0.10.2",)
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
    seal: str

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
            seal=_choice("BERTH_VLLM_SEAL", "0", "1", "large"),
        )


def _unseal_small_tensors(pool: Pool) -> None:
    """PyTorch cuts tensors of up to 1 MiB from segments of their own."""
    for segment in cuda().memory_snapshot():
        if segment["segment_type"] == "small" and segment["address"] in pool:
            lib.unseal(segment["address"])


class Allocator:
    """Stands in for vllm.device_allocator.cumem.CuMemAllocator.

    vLLM's executor notes a sleep or a wake only if it succeeds, so each undoes itself if it fails.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        # By tag. They are made on first use, since vLLM loads plugins before it forks its workers.
        self.pools: dict[str, Pool] = {}
        # The tags that sleep without a backup.
        self._discarded: set[str] = set()

    def _seals(self, tag: str) -> bool:
        return tag == "weights" and self.settings.seal != "0"

    @contextlib.contextmanager
    def use_memory_pool(self, tag: str | None = None) -> Iterator[None]:
        tag = _DEFAULT_TAG if tag is None else tag
        if tag not in self.pools:
            self.pools[tag] = Pool(tag, f"cuda{cuda().current_device()}")
        with self.pools[tag].use("torch"):
            yield
        # Loading leaves segments that held only temporaries.
        self.pools[tag].trim()

    def get_current_usage(self) -> int:
        """The bytes of PyTorch's segments in all pools, asleep or not."""
        return sum(pool.stats().live_bytes for pool in self.pools.values())

    def _save(self, tag: str) -> None:
        pool, settings = self.pools[tag], self.settings
        pool.set_evict_options(keep_backup=self._seals(tag), ram_limit=settings.ram_limit)
        # Sealing waits for a sleep, since vLLM's warm-up and a reload after level 2 still write.
        if self._seals(tag) and not pool.evict_info().sealed_bytes:
            pool.seal()
            if settings.seal == "large":
                _unseal_small_tensors(pool)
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
        if offload_tags is None:
            offload_tags = _DEFAULT_TAG
        saved = {offload_tags} if isinstance(offload_tags, str) else set(offload_tags)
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

    def wake_up(self, tags: Sequence[str] | None = None) -> None:
        """Restores those tags, or all. What was discarded comes back as zeros."""
        asleep = [
            tag
            for tag, pool in self.pools.items()
            if pool.evicted and (tags is None or tag in tags)
        ]
        with contextlib.ExitStack() as undo:
            # Discarded tags go first, as they can be put back to sleep without a copy.
            for tag in sorted(asleep, key=lambda tag: tag not in self._discarded):
                was_discarded = tag in self._discarded
                self._restore(tag)
                if was_discarded:
                    undo.callback(self._discard, tag)
            undo.pop_all()


def register() -> None:
    """The entry point. vLLM calls it in each of its processes, whether or not it is wanted."""
    if _choice("BERTH_VLLM", "0", "1") == "0":
        return
    version = importlib.import_module("vllm").__version__
    if version.partition("+")[0] not in _RELEASES:
        raise errors.unsupported(
            f"Berth does not know the sleep mode of vLLM {version}; "
            f"install vLLM {' or '.join(_RELEASES)}, or unset BERTH_VLLM"
        )
    settings = Settings.from_environment()

    theirs = importlib.import_module("vllm.device_allocator.cumem").CuMemAllocator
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
    theirs.instance = Allocator(settings)
    _log.info("Sleep mode uses Berth, with %s.", settings)
