# SPDX-License-Identifier: MIT
"""Keeps what a pool has adopted in that pool, and whole.

Training makes gradients and an optimizer's state, and conversions replace tensors. PyTorch
allocates all these elsewhere, so they are gathered before the pool can sleep.
"""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from . import _abi, _frameworks, _tensors, _torch_cache, _torch_private, _values, _weights, errors
from ._guards import RESIDENT
from ._handle import Handle
from ._library import lib, query
from ._torch_private import storage_span


def named_tensors(root: Any) -> Iterator[tuple[str, Any]]:
    """The parameters and buffers of a module, or the parameters of an optimizer."""
    if isinstance(root, torch.nn.Module):
        yield from root.named_parameters()
        yield from root.named_buffers()
    else:
        for number, group in enumerate(root.param_groups):
            yield from ((f"{number}.{index}", each) for index, each in enumerate(group["params"]))


def training_state(root: Any, device: Any) -> Iterator[Any]:
    """The gradients, and an optimizer's state, that belong with parameters on `device`."""
    for _, tensor in named_tensors(root):
        if tensor.is_leaf and tensor.grad is not None:
            yield tensor.grad
    for state in () if isinstance(root, torch.nn.Module) else root.state.values():
        for key, value in state.items() if isinstance(state, Mapping) else ():
            for each in _torch_private.leaves(value):
                # Most optimizers count their steps on the CPU, wherever the parameters are.
                if isinstance(each, torch.Tensor) and (key != "step" or each.device == device):
                    yield each


def _bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _copy_storage(handle: Handle, tensor: Any) -> Any:
    span = storage_span(tensor)
    copy = _tensors.torch_bytes(_weights.new_weight(handle, span[1]))
    with _tensors.held([span]):
        return copy.untyped_storage().copy_(tensor.untyped_storage())


def move(handle: Handle, tensors: list[Any], copies: dict[int, Any]) -> None:
    """Moves all or none into the pinned pool. `copies` has storages that are there already.

    Each tensor stays the same object, and those that share a storage go on doing so.
    """
    device = _tensors.torch_device(handle)
    tensors = list({id(tensor): tensor for tensor in tensors}.values())
    addresses = [storage_span(tensor)[0] if tensor.numel() else 0 for tensor in tensors]
    try:
        for tensor, address in zip(tensors, addresses):
            if address and address not in copies:
                copies[address] = _copy_storage(handle, tensor)
        for tensor, address in zip(tensors, addresses):
            with torch.inference_mode(tensor.is_inference()):
                moved = torch.empty(0, dtype=tensor.dtype, device=device)
                if address:
                    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
                    moved.set_(copies[address], *layout)
                moved = moved.conj() if tensor.is_conj() else moved
                tensor.data = moved.view(tensor.shape)
    finally:
        copies.clear()
    handle.guards.track(tensor for tensor, address in zip(tensors, addresses) if address)


def unseal(handle: Handle, tensor: Any) -> None:
    if _tensors.pool_of(tensor) == handle.pointer and (block := query(storage_span(tensor)[0])):
        lib.unseal(block.base)


def _warn_of_strays(handle: Handle, reason: str) -> None:
    errors.warn_once(f'some tensors that pool "{handle.name()}" adopted will not sleep: {reason}')


class Residents:
    """The modules and optimizers of one pool."""

    def __init__(self, handle: Handle) -> None:
        self._handle = weakref.ref(handle)
        self.roots: weakref.WeakSet[Any] = weakref.WeakSet()
        self.changed = False  # whether there may be something to gather
        self.holds_gradients = False
        # Buffers that are in no state dict, each with a copy of its storage in ordinary memory.
        self.spares: list[tuple[weakref.ref[Any], Any]] = []
        self._discarding = False  # whether the program has asked for a discard since
        self._exposed = False  # whether others may discard the pool
        self._mended_at = 0  # the pool's generation

    @property
    def handle(self) -> Handle:
        handle = self._handle()
        assert handle, "only the handle's guards refer to this"
        return handle

    def gather(self, roots: Iterable[Any]) -> bool:
        """Moves in what has left the pinned pool, and returns whether there was any."""
        handle, device = self.handle, _tensors.torch_device(self.handle)
        strays: dict[int, list[Any]] = {}
        inside = []
        for root in roots:
            state = list(training_state(root, device))
            self.holds_gradients |= bool(state)
            for tensor in (*(each for _, each in named_tensors(root)), *state):
                pool = _tensors.pool_of(tensor)
                if pool == handle.pointer:
                    inside.append(tensor)
                elif not _tensors.is_plain(tensor):
                    _warn_of_strays(handle, "they are not plain dense tensors")
                elif pool or not tensor.numel():
                    continue
                elif tensor.is_cpu and tensor.is_shared():
                    _warn_of_strays(handle, "they are shared with other processes")
                elif tensor.device == device:
                    strays.setdefault(storage_span(tensor)[0], []).append(tensor)
                elif tensor.dim():
                    _warn_of_strays(handle, f"they are on {tensor.device}")
        handle.guards.track(inside)
        if strays and handle.guards.graphs:
            _warn_of_strays(handle, "a graph may have their addresses; adopt() before its capture")
            return False
        try:
            # One storage at a time, so that the room of each serves the next.
            for tensors in strays.values():
                move(handle, tensors, {})
        except errors.OutOfMemoryError:
            _warn_of_strays(handle, "there is no room to move them into it")
        return bool(strays)

    def gather_changes(self) -> None:
        if not _torch_cache.captures:
            self.changed = False
            if self.gather(list(self.roots)):
                self._give_back()

    def _give_back(self) -> None:
        """Frees the places of what has moved, and of activations, which their allocators keep."""
        if _tensors.torch_device(self.handle).type != "cpu":
            _frameworks.empty_torch_cache()
        elif trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)

    def before_backward(self) -> None:
        self.changed = True
        self.drop_old_gradients()
        self.holds_gradients = False

    def drop_old_gradients(self) -> None:
        """The next gradients are made outside the pool, and may need the room of the last."""
        if self.holds_gradients and not _torch_cache.captures:
            lib.pool_trim(self.handle)

    def before_sleep(self, *, resident: bool, discards: bool) -> None:
        if resident:
            with _frameworks.pinned(self.handle):
                self.changed = False
                moved = self.gather(list(self.roots))
            if moved or _tensors.torch_device(self.handle).type != "cpu":
                self._give_back()
        if discards:
            self._copy_hidden_buffers()
            self._discarding = True

    def follow_options(self, opts: Any) -> None:
        """Comes before these eviction options are set. With them others may evict the pool."""
        flags, handle = _values.flag_names("EVICT", opts.flags), self.handle
        if "auto" in flags and not handle.guards.auto:
            self.before_sleep(resident=handle.evict_info().state == RESIDENT, discards=False)
        discards = opts.auto_tier == _values.enum("TIER", "discard") or "no_discard" not in flags
        exposed, self._exposed = self._exposed, "auto" in flags and discards
        if not exposed:
            self.tensors_changed()

    def refuse_discards(self) -> None:
        """Nothing would tell the program that "berth sleep" had turned its weights into zeros."""
        opts = _values.ask(_abi.EvictOpts, lib.pool_get_evict_opts, self.handle)
        if not self.handle.chose_no_discard:
            opts.flags |= _abi.FLAGS["EVICT"]["no_discard"]
        self.follow_options(opts)
        lib.pool_set_evict_opts(self.handle, opts)

    def tensors_changed(self) -> None:
        if self._exposed:
            self._copy_hidden_buffers()

    def _copy_hidden_buffers(self) -> None:
        """After a discard a program loads a state dict, which would leave these as zeros."""
        handle = self.handle
        if self.needs_mending(handle.evict_info()):
            return
        modules = [
            each for root in self.roots if hasattr(root, "modules") for each in root.modules()
        ]
        buffers = {id(each): each for one in modules for each in _torch_private.hidden_buffers(one)}
        spares = []
        for buffer in buffers.values():
            if _tensors.pool_of(buffer) == handle.pointer:
                with _tensors.held([storage_span(buffer)]):
                    spare = _bytes_of(buffer.untyped_storage()).to("cpu", copy=True)
                spares.append((weakref.ref(buffer), spare))
        self.spares, self._mended_at = spares, handle.evict_info().generation

    def needs_mending(self, info: Any) -> bool:
        """Whether there are hidden buffers, and a discard has come since mend() last ran."""
        # The library tells only of the last eviction.
        discarded = info.discarded_bytes or self._discarding
        return bool(self.spares and discarded and info.generation != self._mended_at)

    def mend(self) -> None:
        """Refills the hidden buffers that a discard has zeroed. The pool is held."""
        if not self.needs_mending(info := self.handle.evict_info()):
            return
        for reference, spare in self.spares:
            buffer = next(iter(_torch_private.alive([reference])), None)
            if buffer is not None and storage_span(buffer)[1] == spare.numel():
                storage = buffer.untyped_storage()
                if not _bytes_of(storage).cpu().any():
                    unseal(self.handle, buffer)
                    storage.copy_(spare.untyped_storage())
        self._discarding, self._mended_at = False, info.generation
