# SPDX-License-Identifier: MIT
"""Pool.adopt(): moves a module into a pool, and makes each of its forwards hold that pool."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from . import _frameworks, _overlap, _tensors, _torch_private, _values, errors
from ._handle import Handle
from ._lease import Weight
from ._library import lib, query
from .block import new_block

_adoptions: weakref.WeakSet[_Adoption] = weakref.WeakSet()


def _storage_address(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _block_in(handle: Handle, tensor: Any) -> Any:
    block = query(_storage_address(tensor))
    return block if block and _values.address(block.pool) == handle.pointer else None


def _unseal(handle: Handle, tensor: Any) -> None:
    block = _block_in(handle, tensor)
    if block:
        lib.unseal(block.base)


class _Thread(threading.local):
    in_forward = False


class _Adoption:
    """What the modules of one adopt() share."""

    def __init__(self, handle: Handle, root: Any, overlap: bool | None) -> None:
        self.handle, self.root, self.overlap = handle, root, overlap
        self.thread = _Thread()
        self._watching = threading.Lock()
        self._hooked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        _adoptions.add(self)

    def _allow_training(self, module: Any) -> None:
        """Unseals what training is about to write, since that write would be a crash."""
        handle = self.handle
        if not handle.evict_info().sealed_bytes:
            return
        for each in module.modules():
            for buffer in each.buffers(recurse=False) if each.training else ():
                _unseal(handle, buffer)
        for parameter in module.parameters() if sys.modules["torch"].is_grad_enabled() else ():
            if parameter.requires_grad and parameter.is_leaf and id(parameter) not in self._hooked:
                self._hooked[id(parameter)] = parameter
                parameter.register_post_accumulate_grad_hook(functools.partial(_unseal, handle))

    def _may_overlap(self) -> bool:
        if self.overlap is not None:
            return self.overlap
        return all(
            _overlap.is_known(code)
            for each in self.root.modules()
            for code in (type(each), getattr(each.forward, "inner", each.forward))
            + tuple(_torch_private.forward_hooks(each))
        )

    @contextlib.contextmanager
    def holding(self, forward: _Forward) -> Iterator[None]:
        """Surrounds a thread's outermost forward."""
        with contextlib.ExitStack() as stack:
            self._allow_training(forward.module)
            if self._may_overlap() and self._watching.acquire(blocking=False):
                stack.callback(self._watching.release)
                stack.enter_context(_overlap.waking(self.handle, self.root, forward.order))
            else:
                stack.enter_context(_frameworks.pinned(self.handle))
            stack.callback(setattr, self.thread, "in_forward", False)
            self.thread.in_forward = True
            yield


def _same(thing: Any) -> Any:
    return thing


class _Forward:
    """Takes the place of a module's forward.

    Hooks would not do: they miss direct calls of forward(), do not run on Ctrl-C, and turn off the
    fast path of PyTorch's transformer layers.
    """

    def __init__(self, adoption: _Adoption, module: Any) -> None:
        inner = module.forward
        inner = inner.inner if isinstance(inner, _Forward) else inner
        # Transformers reads the signature.
        functools.update_wrapper(self, inner, updated=())
        self.inner: Callable[..., Any] = inner
        self.adoption, self.module = adoption, module
        self.order = _overlap.Order()

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if self.adoption.thread.in_forward:
            return self.inner(*arguments, **keywords)
        with self.adoption.holding(self):
            return self.inner(*arguments, **keywords)

    def __reduce__(self) -> Any:
        """A copy of the module is not in the pool, and so gets the forward that it had."""
        if getattr(self.inner, "__func__", None) is type(self.module).forward:
            return getattr, (self.module, "forward")
        return _same, (self.inner,)


def _named_tensors(module: Any) -> list[tuple[str, Any]]:
    return [*module.named_parameters(), *module.named_buffers()]


def _refuse_if_needed_elsewhere(handle: Handle, module: Any, moving: dict[str, Any]) -> None:
    """The forwards of a module wake only its own pool."""
    inside = {id(each) for each in module.modules()}
    names = {id(tensor): name for name, tensor in moving.items()}
    for other in list(_adoptions):
        if other.handle is handle or id(other.root) in inside:
            continue
        for _, tensor in _named_tensors(other.root):
            if id(tensor) in names:
                raise errors.invalid(
                    f"tensor {names[id(tensor)]!r} also belongs to a module that another pool has "
                    "adopted; adopt both into one pool"
                )


def _copy_storage(handle: Handle, tensor: Any) -> Any:
    storage, address = tensor.untyped_storage(), ctypes.c_void_p()
    size = storage.nbytes()
    _frameworks.wake(lambda pool: lib.alloc(pool, size, 0, ctypes.byref(address)), handle)
    copy = _tensors.torch_bytes(new_block(Weight(handle, address.value or 0), size))
    with _tensors.held([(storage.data_ptr(), size)]):
        return copy.untyped_storage().copy_(storage)


def _move(handle: Handle, tensors: list[Any]) -> None:
    """Moves all or none. Each tensor stays the same object, and those that share a storage do."""
    torch, device = sys.modules["torch"], _tensors.torch_device(handle)
    copies: dict[int, Any] = {}
    try:
        for tensor in tensors:
            if tensor.numel() and _storage_address(tensor) not in copies:
                copies[_storage_address(tensor)] = _copy_storage(handle, tensor)
        for tensor in tensors:
            with torch.inference_mode(tensor.is_inference()):
                moved = torch.empty(0, dtype=tensor.dtype, device=device)
                if tensor.numel():
                    storage = copies[_storage_address(tensor)]
                    moved.set_(storage, tensor.storage_offset(), tensor.shape, tensor.stride())
                moved = moved.conj() if tensor.is_conj() else moved
                tensor.data = moved.view(tensor.shape)
            if tensor.is_leaf and tensor.grad is not None:
                tensor.grad.data = tensor.grad.to(device)
    finally:
        copies.clear()


def adopt(handle: Handle, module: Any, overlap: bool | None) -> None:
    torch = sys.modules.get("torch")
    if not torch or not isinstance(module, torch.nn.Module):
        raise TypeError(f"adopt() takes a torch.nn.Module, not a {type(module).__name__}")
    named = _named_tensors(module)
    for name, tensor in named:
        _tensors.check_plain(name, tensor)
    moving = {name: tensor for name, tensor in named if not _block_in(handle, tensor)}
    _refuse_if_needed_elsewhere(handle, module, moving)
    with _frameworks.pinned(handle):
        _move(handle, list(moving.values()))
    adoption = _Adoption(handle, module, overlap)
    for each in module.modules():
        # A module without tensors has nothing to wake, and may well be shared with other models.
        if each is module or _named_tensors(each):
            with contextlib.suppress(AttributeError):  # A scripted container has no forward.
                vars(each)["forward"] = _Forward(adoption, each)
