# SPDX-License-Identifier: MIT
"""How a thread wakes, pins and lets go of a pool around an adopted method."""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch

from . import _abi, _frameworks, _guards, _overlap, _residents, _tensors, _torch_private
from ._handle import Handle
from ._headroom import Headroom
from ._library import unchecked_call
from ._overrides import plain_method
from ._residents import Residents


class _Thread(threading.local):
    def __init__(self) -> None:
        self.info = _abi.EvictInfo()


_thread = _Thread()


class Adoption:
    """What the modules under one root share."""

    def __init__(self, handle: Handle, root: Any, overlap: bool | None) -> None:
        self.handle, self.root, self.overlap = handle, root, overlap
        self.thread = handle.guards.thread
        self.residents = handle.guards.residents or Residents(handle)
        if not handle.guards.residents:
            handle.guards.residents = self.residents
            self.residents.refuse_discards()
        self._ask, self._pin = unchecked_call("pool_evict_info"), unchecked_call("pool_pin")
        self._pin_in_turn = unchecked_call("pool_pin_wait")
        self._unpin = unchecked_call("pool_unpin")
        self._watching = threading.Lock()
        self._hooked: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._on_gpu = _tensors.torch_device(handle).type == "cuda"
        # By the id() of the module whose forward it is.
        self._orders: dict[int, _overlap.Order] = defaultdict(_overlap.Order)
        self._root_order = self._orders[id(root)]  # Each call of id() runs the audit hooks.
        self._headrooms: dict[int, Headroom] = defaultdict(lambda: Headroom(handle))
        # By the function of a class that each stands in for.
        self.inner_forwards: dict[Any, Any] = {}
        self.residents.roots.add(root)

    def _allow_training(self, module: Any) -> None:
        """Unseals what training is about to write, since that write would be a crash."""
        unseal = functools.partial(_residents.unseal, self.handle)
        for each in module.modules():
            for buffer in each.buffers(recurse=False) if each.training else ():
                unseal(buffer)
        for parameter in module.parameters() if torch.is_grad_enabled() else ():
            if parameter.requires_grad and parameter.is_leaf and id(parameter) not in self._hooked:
                self._hooked[id(parameter)] = parameter
                parameter.register_post_accumulate_grad_hook(unseal)

    def _may_overlap(self) -> bool:
        if self.overlap is not None:
            return self.overlap
        return all(
            _overlap.is_known(code)
            for each in self.root.modules()
            for code in (
                type(each),
                plain_method(each, "forward"),
                *_torch_private.forward_hooks(each),
            )
        )

    def _wake(self, stack: contextlib.ExitStack, module: Any, info: Any) -> None:
        order = self._orders[id(module)]
        if (info.state == _guards.RESIDENT and order.spans is not None) or (
            self.residents.needs_mending(info)
        ):
            stack.enter_context(_frameworks.pinned(self.handle))
        # Overlap begins with a lazy pin, which would jump the queue for room.
        elif (
            self.handle.timeout is not None
            or not self._may_overlap()
            or not _overlap.can_watch(self.root)
        ):
            order.spans = order.spans or []
            stack.enter_context(_frameworks.pinned(self.handle))
        elif self._watching.acquire(blocking=False):
            stack.callback(self._watching.release)
            stack.enter_context(_overlap.waking(self.handle, self.root, order))
        else:
            stack.enter_context(_frameworks.pinned(self.handle))

    def _enter(self, stack: contextlib.ExitStack) -> None:
        stack.callback(setattr, self.thread, "inside", False)
        self.thread.inside = True

    def _begin_forward(self, stack: contextlib.ExitStack, module: Any, inputs: Any) -> None:
        """Holds the pool for a thread's outermost forward, until `stack` ends."""
        info = self.handle.evict_info()
        if info.sealed_bytes:
            self._allow_training(module)
        if torch.is_grad_enabled():
            self.residents.drop_old_gradients()
        self._wake(stack, module, info)
        if self._on_gpu:
            stack.enter_context(self._headrooms[id(module)].around(inputs))
        self._enter(stack)

    def hold_if_awake(self, module: Any) -> bool:
        """Does _begin_forward() where that would only pin the pool. let_go() must follow True.

        The last forward has pushed this code out of the CPU's caches, where each call costs several
        microseconds. So it makes few, and leaves it to _begin_forward() to tell why one failed.
        """
        handle, info = self.handle, _thread.info
        pool = handle._as_parameter_
        order = self._root_order if module is self.root else self._orders[id(module)]
        if (
            self.residents.holds_gradients
            or order.spans is None
            or self._ask(pool, info)
            or info.state != _guards.RESIDENT
            or info.sealed_bytes
            or (self._on_gpu and self._headrooms[id(module)].usage()[1] > 0)
            # The pool may have been evicted since, and there may be no room to bring it back.
            or (self._pin(pool) if handle.timeout is None else self._pin_in_turn(pool, 0))
        ):
            return False
        try:
            handle.guards.hold()
        except BaseException:
            handle.unpin()
            raise
        self.thread.inside = True
        return True

    def let_go(self) -> None:
        """Handle.unpin() in fewer calls. A pool that is pinned cannot refuse it."""
        self.thread.inside = False
        try:
            self.handle.guards.release()
        finally:
            self._unpin(self.handle._as_parameter_)

    def holding_for(self, module: Any, args: Any, kwargs: Any) -> Holding:
        """What surrounds any other outermost forward."""
        return Holding(self._begin_forward, module, (*args, *kwargs.values()))

    def begin(self, stack: contextlib.ExitStack) -> None:
        """The same for any other method."""
        stack.enter_context(_frameworks.pinned(self.handle))
        if not self.thread.inside:
            self._enter(stack)


class Holding(contextlib.ExitStack):
    """Its frames are hidden from the compiler, whose hook is active around a compiled forward."""

    def __init__(self, begin: Callable[..., None], *arguments: Any) -> None:
        super().__init__()
        self._begin = functools.partial(begin, self, *arguments)

    def __enter__(self) -> Holding:
        begin = vars(self).pop("_begin")
        try:
            begin()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *failure: Any) -> Any:
        return super().__exit__(*failure)


_HELPERS: list[Any] = [
    Adoption.hold_if_awake,
    Adoption.let_go,
    Adoption.holding_for,
    Holding.__init__,
    Holding.__enter__,
    Holding.__exit__,
]
for _function in _HELPERS:
    _torch_private.never_compile(_function, or_its_callees=True)
