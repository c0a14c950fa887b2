# SPDX-License-Identifier: MIT
"""When a pool's tensors are guarded, so that an operation on one wakes it and does not crash.

A guard is a change of the tensor's class, to one from _guarded.py. The guards are up whenever the
memory might be absent: the pool sleeps or others may evict it, and the package holds no pin on it.
At all other times the tensors are plain, and cost nothing.

Other threads and processes evict an automatic pool without the GIL. So no callback could raise the
guards in time, and they go up before the last pin goes.

An extension that takes a tensor's address passes every guard by. Where PyTorch allows, the
program's own evictions therefore also lock the storages, so that it gets an exception.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from . import _abi, _torch_cache, _torch_graphs, _torch_private

if TYPE_CHECKING:
    from ._dispatch_keys import Switch
    from ._handle import Handle
    from ._residents import Residents

RESIDENT = _abi.ENUMS["STATE"]["resident"]

# Guards all states below, and every change of class. A collection can come at any point inside.
lock = threading.RLock()
by_pool: weakref.WeakValueDictionary[int, Guards] = weakref.WeakValueDictionary()
# The guards of each tensor that is known, by its id().
owners: dict[int, Guards] = {}
# For each operation that is under way, the id() of its guarded operands.
in_use: list[set[int]] = []


@functools.cache
def _guarded() -> Any:
    """These import PyTorch, which a program without tensors is spared."""
    importlib.import_module("._torch_hooks", __package__).install()
    return importlib.import_module("._guarded", __package__)


def _drop(key: int, _: object = None) -> None:
    guards = owners.pop(key, None)
    if guards:
        guards.known.pop(key, None)
        guards.switch = None


def forget(tensors: Iterable[Any]) -> None:
    """Makes them plain and unknown. The caller holds their pool, or has moved them out of it."""
    with lock:
        for tensor in tensors:
            if id(tensor) in owners:
                _drop(id(tensor))
                _guarded().lower([tensor])


def unlock_all() -> None:
    """For a program that restores parts by itself, and answers for what it touches."""
    for guards in every():
        guards.unlock()


def every() -> list[Guards]:
    return [guards for ref in by_pool.valuerefs() if (guards := ref())]


class _Thread(threading.local):
    inside = False  # whether it is in an adopted method, which holds the pool


class Guards:
    def __init__(self, handle: Handle) -> None:
        self.handle, self.pool = weakref.ref(handle), handle.pointer
        self.known: dict[int, weakref.ref[Any]] = {}
        self.switch: Switch | None = None  # None once the known tensors have changed
        self.thread = _Thread()
        self.residents: Residents | None = None
        self.graphs: weakref.WeakSet[Any] = weakref.WeakSet()  # captured while the pool was held
        self.up = False
        self.auto = False
        self.user_pins = 0  # those of the holds that Pool.unpin() ends
        self.uses = 0  # holds so far
        self._locked: weakref.WeakSet[Any] | None = None  # storages
        self._holds = 0
        self._evictions = 0  # that are under way
        self._overlaps = 0  # forwards that run while the pool comes back
        self._absent = False
        self._strangers = 0
        by_pool[handle.pointer] = self

    def tensors(self) -> list[Any]:
        return _torch_private.alive(list(self.known.values())) if self.known else []

    def track(self, tensors: Iterable[Any]) -> None:
        """Takes note of tensors in the pool, for as long as they live."""
        guarded, tensors = _guarded(), list(tensors)
        with lock:
            for tensor in tensors:
                key = id(tensor)
                if owners.get(key) is not self:
                    _drop(key)
                    owners[key] = self
                    self.known[key] = weakref.ref(tensor, functools.partial(_drop, key))
                    self.switch = None
            (guarded.guard if self.up else guarded.lower)(tensors)

    def _update(self, *, anew: bool = False) -> None:
        up = not self._holds and (self.auto or self._absent or self._evictions > 0)
        if up == self.up and not anew:
            return
        self.up = up
        if self._locked is not None and not up:
            self.unlock()
        if not self.known or (up and self._overlaps):
            return
        # The switch is the fast way, but would divert the operands of a running operation too.
        # It is read once, since a collection may drop it.
        switch = self.switch
        if switch and not in_use and not (switch.to_guards if up else switch.to_plain)():
            return
        guarded = _guarded()
        (guarded.guard if up else guarded.lower)(self.tensors())
        if up and self.auto:
            self.switch = guarded.new_switch(list(self.known.values()))

    def hold(self) -> None:
        """Follows a pin that has restored the pool. Even if it fails, release() must follow."""
        with lock:
            self._holds += 1
            self.uses += 1
            self._absent = False
            if self.up:
                self._update()
            if self.residents and self.residents.spares:
                self.residents.mend()
        if _torch_cache.captures:
            _torch_graphs.note_use(self.pool, self.graphs)

    def release(self) -> None:
        """Comes before the unpin."""
        try:
            if self.auto and self.residents and self.residents.changed and self._holds == 1:
                self.residents.gather_changes()
        finally:
            with lock:
                self._holds -= 1
                self._update()

    def refresh(self, *, anew: bool = False) -> None:
        """Follows whatever may have restored the pool. `anew` also undoes lower()."""
        handle = self.handle()
        with lock:
            if handle:
                info = handle.evict_info()
                unmended = bool(self.residents and self.residents.needs_mending(info))
                self._absent = info.state != RESIDENT or unmended
                if info.state == RESIDENT and not self._evictions:
                    self.unlock()
            self._update(anew=anew)

    @contextlib.contextmanager
    def overlapping(self) -> Iterator[None]:
        """Surrounds calls of lower(), inside a lazy pin. No guard goes up under their operators."""
        with lock:
            self._overlaps += 1
        try:
            yield
        finally:
            with lock:
                self._overlaps -= 1
                self.refresh(anew=True)

    def lower(self, tensor: Any) -> None:
        """For one that is present and pinned, although the rest of the pool is not."""
        if self.up and owners.get(id(tensor)) is self:
            with lock:
                self.unlock([tensor])
                _guarded().lower([tensor])

    def _lock_storages(self, name: str) -> None:
        handle = self.handle()
        # Whoever has a lazy pin has unlocked what it uses, and the eviction will be refused.
        if not handle or handle.evict_info().pins:
            return
        if self.known and _torch_private.can_lock_storages():
            self._locked = self._locked or weakref.WeakSet()
            for storage in _guarded().storages_of(self.tensors()):
                self._locked.add(storage)
                _torch_private.lock_storage(
                    storage,
                    f'this tensor sleeps in pool "{name}", and this function cannot wake it; '
                    "call it inside `with pool.pinned():`",
                )

    def unlock(self, tensors: list[Any] | None = None) -> None:
        """The storages of these tensors, or all."""
        with lock:
            locked = self._locked
            if locked is None:
                return
            for storage in list(locked) if tensors is None else _guarded().storages_of(tensors):
                if storage in locked:
                    locked.discard(storage)
                    _torch_private.unlock_storage(storage)
            self._locked = locked or None

    @contextlib.contextmanager
    def becoming(self, *, auto: bool) -> Iterator[None]:
        """Surrounds the call that lets others evict the pool, or stops them."""
        if auto == self.auto:
            yield
            return
        with self.evicting():
            yield
            self.auto = auto

    def _find_tensors(self) -> None:
        """Tracks all that lie in the pool, which takes a walk through the program's objects."""
        self.track(_guarded().find_tensors(self.pool))
        self._strangers = _guarded().count_strangers(self.tensors())

    def find_views(self) -> None:
        """Tracks the views of known tensors, if PyTorch's counts of references show new ones."""
        if self.known and _guarded().count_strangers(self.tensors()) not in (0, self._strangers):
            self._find_tensors()

    @contextlib.contextmanager
    def evicting(self, name: str | None = None) -> Iterator[None]:
        """Surrounds an eviction that the program asks for, up to the end of its job.

        With the pool's `name`, which is for the message, the storages are locked too.
        """
        # Nothing counts the tensors that were made in use().
        if _torch_cache.of(self.pool):
            self._find_tensors()
        else:
            self.find_views()
        with lock:
            self._evictions += 1
            self._update()
            if self.up and name is not None:
                self._lock_storages(name)
        try:
            yield
        finally:
            with lock:
                self._evictions -= 1
                self.refresh()
