# SPDX-License-Identifier: MIT
"""The classes of guarded tensors. An operation on one restores what it needs, and pins that.

Most operations come to __torch_function__(), once each. Those that never look at a tensor's class,
such as torch.tensor() and TorchScript's, are caught in the dispatcher.
"""

from __future__ import annotations

import contextlib
import copy
import gc
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from . import _frameworks, _guards, _tensors, _torch_private, errors
from ._dispatch_keys import Switch, divert
from ._torch_private import storage_span, unguarded

# Methods that do not touch the values.
_BLIND = frozenset(
    "__hash__ __len__ _is_view _use_count dim element_size get_device is_complex is_conj "
    "is_contiguous is_floating_point is_inference is_neg ndimension nelement numel register_hook "
    "register_post_accumulate_grad_hook requires_grad_ size storage_offset stride".split()
)
# Methods that put the tensor's class into their result, and so must not see the guard.
_CLASS_AWARE = ("__deepcopy__", "__format__", "__reduce_ex__", "__repr__", "as_subclass")

# Each guard's plain class.
PLAIN: dict[type, Any] = {}
# Each class's guard, which for a guard is itself.
_GUARD: dict[type, Any] = {}


class _ForInstances:
    """The dispatcher asks the tensor. The compiler asks its class, and would refuse the answer."""

    def __get__(self, tensor: Any, _: type) -> Any:
        return torch.Tensor.__torch_dispatch__ if tensor is None else _torch_dispatch


def _as_plain(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(tensor: Any, /, *arguments: Any, **keywords: Any) -> Any:
        with _present([tensor]), lowered([tensor]):
            result = function(tensor, *arguments, **keywords)
            track_views(result)
            return result

    return method


def _new_guard_class(plain: Any) -> Any:
    members = {
        "__slots__": (),
        "__module__": __name__,
        # Libraries make new parameters with type(old)(...).
        "__new__": lambda _, *arguments, **keywords: plain(*arguments, **keywords),
        "__torch_function__": classmethod(_torch_function),
        "__torch_dispatch__": _ForInstances(),
        "__copy__": _as_plain(copy.copy),
        **{name: _as_plain(getattr(plain, name)) for name in _CLASS_AWARE},
    }
    result = type(plain)(plain.__name__, (plain,), members)
    PLAIN[result], _GUARD[plain], _GUARD[result] = plain, result, result
    return result


def _divert_idle(tensors: list[Any]) -> None:
    for keys in _guards.in_use:
        tensors = [each for each in tensors if id(each) not in keys]
    divert(tensors, on=True)


def guard(tensors: list[Any]) -> None:
    for tensor in tensors:
        tensor.__class__ = _GUARD.get(type(tensor)) or _new_guard_class(type(tensor))
    _divert_idle(tensors)


def lower(tensors: list[Any]) -> None:
    divert(tensors, on=False)
    for tensor in tensors:
        plain = PLAIN.get(type(tensor))
        if plain:
            tensor.__class__ = plain


def new_switch(tensors: list[weakref.ref[Any]]) -> Switch | None:
    """A faster guard() and lower() for tensors that guard() has just had, if this PyTorch allows.

    That assignment made Python check that the classes are alike, and detach each object's
    attributes from its class. The switch does neither.
    """
    return Switch(tensors, _GUARD, PLAIN) if Switch.works() else None


@contextlib.contextmanager
def _undiverted(tensors: list[Any]) -> Iterator[None]:
    """Keeps the dispatcher's check off. An operator fails if that goes on and off under it."""
    keys = set(map(id, tensors))
    with _guards.lock:
        _guards.in_use.append(keys)
        divert(tensors, on=False)
    try:
        yield
    finally:
        with _guards.lock:
            _guards.in_use.remove(keys)
            _divert_idle([each for each in tensors if type(each) in PLAIN])


@contextlib.contextmanager
def lowered(tensors: list[Any]) -> Iterator[None]:
    with _undiverted(tensors):
        with _guards.lock:
            lower(tensors)
        try:
            yield
        finally:
            with _guards.lock:
                guard([one for one in tensors if (its := _guards.owners.get(id(one))) and its.up])


@contextlib.contextmanager
def _passing(tensors: list[Any]) -> Iterator[None]:
    """Lets this thread's operation past both checks. Other threads still meet the class."""
    with _undiverted(tensors), unguarded():
        yield


def guards_of(things: Iterable[Any]) -> set[_guards.Guards]:
    """Those of the guarded tensors among `things`."""
    found = {_guards.owners.get(id(each)) for each in things if type(each) in PLAIN}
    return {each for each in found if each}


@contextlib.contextmanager
def holding(pools: Iterable[_guards.Guards]) -> Iterator[None]:
    """Wakes and pins all of these pools, whose tensors are then plain."""
    with contextlib.ExitStack() as stack:
        for handle in [guards.handle() for guards in pools]:
            if handle:
                stack.enter_context(_frameworks.pinned(handle))
        yield


@contextlib.contextmanager
def _present(tensors: list[Any]) -> Iterator[None]:
    """Restores only their own storages, so that a look at one weight does not load a model."""
    pools, spans = guards_of(tensors), [storage_span(each) for each in tensors]
    handles = [handle for guards in pools if (handle := guards.handle())]
    with contextlib.ExitStack() as stack:
        for guards in pools:
            stack.callback(guards.refresh)
        # A lazy pin would jump the queue for room.
        for handle in handles:
            if handle.timeout is not None and handle.evict_info().state != _guards.RESIDENT:
                stack.enter_context(_frameworks.pinned(handle))
        try:
            stack.enter_context(_tensors.held(spans))
        except errors.OutOfMemoryError:
            if not any([_frameworks.take_back_caches(handle) for handle in handles]):  # noqa: C419
                raise
            stack.enter_context(_tensors.held(spans))
        for handle in handles:
            handle.guards.unlock(tensors)
            residents = handle.guards.residents
            if residents and residents.needs_mending(handle.evict_info()):
                stack.enter_context(_frameworks.pinned(handle))
        yield


def track_views(result: Any) -> None:
    """Tracks those tensors of a result that lie in a pool."""
    for tensor in _torch_private.leaves(result):
        if isinstance(tensor, torch.Tensor) and id(tensor) not in _guards.owners:
            guards = _guards.by_pool.get(_tensors.pool_of(tensor))
            if guards:
                guards.track([tensor])


def _is_blind(call: Any) -> bool:
    name = getattr(call, "__name__", "")
    # An attribute is a fact or a view, except the one that Python implements: the address for CuPy.
    if name in ("__get__", "__set__", "__delete__"):
        return not isinstance(call.__self__, property)
    return name in _BLIND


def _has_own_function(kind: Any) -> bool:
    return PLAIN.get(kind, kind) not in (torch.Tensor, torch.nn.Parameter)


def _address(tensor: Any) -> int:
    """What data_ptr() gives, even while the storage is locked. It wakes nothing."""
    with unguarded():
        offset = tensor.storage_offset() * tensor.element_size()
        return int(storage_span(tensor)[0] + offset) if tensor.numel() else 0


def _guarded_among(args: Any, kwargs: Any) -> list[Any]:
    return [each for each in _torch_private.leaves((args, kwargs)) if type(each) in PLAIN]


def _torch_function(_: type, call: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    kwargs = kwargs or {}
    # The graph that is being traced will hold the pool when it runs: see _torch_hooks.py.
    if torch.compiler.is_dynamo_compiling():
        with torch._C.DisableTorchFunctionSubclass():
            return call(*args, **kwargs)
    if call is torch.Tensor.data_ptr:
        return _address(args[0])
    operands, reads = _guarded_among(args, kwargs), not _is_blind(call)
    # Another class must still get the call, and what backward() calls must still be guarded.
    as_plain = call is torch.Tensor.backward or any(map(_has_own_function, types))
    with (
        _present(operands) if reads else contextlib.nullcontext(),
        lowered(operands) if reads and operands and as_plain else _passing(operands),
    ):
        result = call(*args, **kwargs)
        track_views(result)
        return result


def _torch_dispatch(call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
    operands = _guarded_among(args, kwargs)
    with _present(operands), _passing(operands):
        result = call(*args, **(kwargs or {}))
        track_views(result)
        return result


_torch_private.never_compile(_torch_function, or_its_callees=True)
_torch_private.never_compile(_torch_dispatch, or_its_callees=True)


def storages_of(tensors: list[Any]) -> list[Any]:
    """Each of their storages once."""
    with unguarded():
        return list(
            {id(each): each for each in (one.untyped_storage() for one in tensors)}.values()
        )


def count_strangers(tensors: list[Any]) -> int:
    """How many other tensors share a storage with these."""
    return sum(map(_torch_private.tensors_on, storages_of(tensors))) - len(tensors)


def _every_tensor() -> list[Any]:
    classes, unseen = set(), [torch.Tensor]
    while unseen:
        kind = unseen.pop()
        if kind.__torch_dispatch__ is torch.Tensor.__torch_dispatch__:
            classes.add(kind)
            unseen += kind.__subclasses__()
    # All three steps run inside owned(), so that no other thread frees what the list has.
    objects: list[Any] = []
    fill = map(objects.extend, itertools.starmap(gc.get_objects, [()]))
    pick = itertools.compress(objects, map(classes.__contains__, map(type, objects)))
    clear = itertools.starmap(objects.clear, [()])
    return _torch_private.owned(itertools.chain(filter(None, fill), pick, filter(None, clear)))


def find_tensors(pool: int) -> list[Any]:
    """Every tensor of the program that lies in the pool."""
    return [tensor for tensor in _every_tensor() if _tensors.pool_of(tensor) == pool]
