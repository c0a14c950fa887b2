# SPDX-License-Identifier: MIT
"""Pool.adopt(): moves modules and optimizers into a pool, and makes their methods hold that pool.

The guards would make each operation safe by itself. A method that holds the pool pins it once, and
also covers kernels that take raw addresses.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import types
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from . import (
    _abi,
    _frameworks,
    _guarded,
    _guards,
    _overlap,
    _residents,
    _tensors,
    _torch_private,
    errors,
)
from ._handle import Handle
from ._headroom import Headroom
from ._library import unchecked_call
from ._overrides import Override, is_own, mark_shared, plain_method, strip
from ._residents import Residents, named_tensors

# The most numerous modules. Each is a single operator, which gains nothing if compiled alone.
_LAYERS = frozenset((torch.nn.Linear, torch.nn.Conv2d, torch.nn.Embedding, torch.nn.LayerNorm))

_adoptions: weakref.WeakSet[_Adoption] = weakref.WeakSet()
# Each outermost forward asks this, so it is looked up once.
is_dynamo_compiling = torch.compiler.is_dynamo_compiling


class _Thread(threading.local):
    converting = False

    def __init__(self) -> None:
        self.info = _abi.EvictInfo()


_thread = _Thread()


class _Adoption:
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
        self._headrooms: dict[int, Headroom] = defaultdict(lambda: Headroom(handle))
        # By the function of a class that each stands in for.
        self.inner_forwards: dict[Any, Any] = {}
        self.residents.roots.add(root)
        _adoptions.add(self)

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
        pool, key = handle._as_parameter_, id(module)
        if (
            self.residents.holds_gradients
            or self._orders[key].spans is None
            or self._ask(pool, info)
            or info.state != _guards.RESIDENT
            or info.sealed_bytes
            or (self._on_gpu and self._headrooms[key].usage()[1] > 0)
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

    def holding_for(self, module: Any, args: Any, kwargs: Any) -> _Holding:
        """What surrounds any other outermost forward."""
        return _Holding(self._begin_forward, module, (*args, *kwargs.values()))

    def begin(self, stack: contextlib.ExitStack) -> None:
        """The same for any other method."""
        stack.enter_context(_frameworks.pinned(self.handle))
        if not self.thread.inside:
            self._enter(stack)


class _Holding(contextlib.ExitStack):
    """Its frames are hidden from the compiler, whose hook is active around a compiled forward."""

    def __init__(self, begin: Callable[..., None], *arguments: Any) -> None:
        super().__init__()
        self._begin = functools.partial(begin, self, *arguments)

    def __enter__(self) -> _Holding:
        begin = vars(self).pop("_begin")
        try:
            begin()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *failure: Any) -> Any:
        return super().__exit__(*failure)


def _call(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A frame for the compiler to start from. It never starts from one of PyTorch's own."""
    return method(*args, **kwargs)


def _forward(adoption: _Adoption, module: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling() or adoption.thread.inside:
        return method(*args, **kwargs)
    if not adoption.hold_if_awake(module):
        with adoption.holding_for(module, args, kwargs):
            return method(*args, **kwargs)
    try:
        return method(*args, **kwargs)
    finally:
        adoption.let_go()


def _stock_forward(adoption: _Adoption, module: Any, method: Any, /, *args: Any, **kw: Any) -> Any:
    """For the modules of torch.nn."""
    if is_dynamo_compiling():
        return method(*args, **kw)
    return _forward(adoption, module, functools.partial(_call, method), *args, **kw)


def _inner_forward(adoption: _Adoption, function: Any, outermost: Callable[..., Any]) -> Any:
    """The same for a root's children, which are mostly called while their thread holds the pool.

    Each layer's weights push all else out of the caches, so a call costs what it touches. All
    modules of a class therefore share this function, and it looks at nothing of theirs.
    """
    thread = adoption.thread

    def forward(*args: Any, **kwargs: Any) -> Any:
        if thread.inside or is_dynamo_compiling():
            return function(*args, **kwargs)
        module = args[0]
        # A copy that was made without __getstate__() has kept this override, and lost the others.
        if not isinstance(vars(module).get(_torch_private.CONVERT), Override):
            return function(*args, **kwargs)
        return outermost(adoption, module, function, *args, **kwargs)

    _torch_private.never_compile(forward, or_its_callees=False)
    return mark_shared(functools.update_wrapper(forward, function, updated=()))


def _held(adoption: _Adoption, _: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling():
        return method(*args, **kwargs)
    with _Holding(adoption.begin):
        adoption.residents.changed = True
        return method(*args, **kwargs)


def _state_dict(adoption: _Adoption, _: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A child is given the dict of its parent, who tracks all of it.
    if is_dynamo_compiling() or (adoption.thread.inside and kwargs.get("destination") is not None):
        return method(*args, **kwargs)
    with _Holding(adoption.begin):
        result = method(*args, **kwargs)
        _guarded.track_views(list(result.values()) if isinstance(result, Mapping) else result)
        return result


@contextlib.contextmanager
def _replacing_tensors(adoption: _Adoption, module: Any) -> Iterator[None]:
    with _Holding(adoption.begin):
        # PyTorch cannot swap a tensor to which anything has a weak reference.
        _guards.forget(tensor for _, tensor in named_tensors(module))
        _thread.converting = True
        try:
            yield
        finally:
            _thread.converting = False
            adoption.residents.gather([module])
            adoption.residents.tensors_changed()


def _convert(adoption: _Adoption, module: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For the method behind to(), half() and the like."""
    if is_dynamo_compiling() or (_thread.converting and adoption.thread.inside):
        return method(*args, **kwargs)
    with _replacing_tensors(adoption, module):
        return method(*args, **kwargs)


def _load(adoption: _Adoption, module: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _replacing_tensors(adoption, module):
        for _, tensor in named_tensors(module) if adoption.handle.evict_info().sealed_bytes else ():
            _residents.unseal(adoption.handle, tensor)
        return method(*args, **kwargs)


def _replicate(_: _Adoption, __: Any, method: Any) -> Any:
    """A replica has weights of its own, and so must not keep methods bound to the original."""
    replica = method()
    strip(vars(replica))
    return replica


def _get_state(_: _Adoption, __: Any, method: Any) -> Any:
    """A copy of the module is not adopted."""
    state = method()
    if isinstance(state, dict):
        state = dict(state)
        strip(state)
    return state


_OVERRIDES: dict[str, Callable[..., Any]] = {
    "forward": _forward,
    "state_dict": _state_dict,
    "load_state_dict": _load,
    "save_pretrained": _held,
    "flatten_parameters": _held,
    "__getstate__": _get_state,
    _torch_private.CONVERT: _convert,
    _torch_private.REPLICATE: _replicate,
}

# Under torch.compile() these run as they are, and so wake the pool before the compiled code starts.
for _function in (_forward, _stock_forward, _held, _state_dict, _convert):
    _torch_private.never_compile(_function, or_its_callees=False)
_HELPERS: list[Any] = [
    _Adoption.hold_if_awake,
    _Adoption.let_go,
    _Adoption.holding_for,
    _Holding.__init__,
    _Holding.__enter__,
    _Holding.__exit__,
]
for _function in _HELPERS:
    _torch_private.never_compile(_function, or_its_callees=True)


def _override_methods(adoption: _Adoption, module: Any) -> None:
    for name, function in _OVERRIDES.items():
        method = plain_method(module, name)
        if method is None:
            continue
        if name == "forward" and (getattr(method, "__module__", "") or "").startswith("torch.nn."):
            function = _stock_forward
        is_plain_forward = function is _forward or (name == "forward" and type(module) in _LAYERS)
        if is_plain_forward and module is not adoption.root and not is_own(module, name, method):
            shared = adoption.inner_forwards
            if method.__func__ not in shared:
                shared[method.__func__] = _inner_forward(adoption, method.__func__, function)
            vars(module)[name] = types.MethodType(shared[method.__func__], module)
            continue
        override = Override(function, adoption, module, method)
        # Transformers reads the signature.
        functools.update_wrapper(override, method, updated=())
        override.name = name
        vars(module)[name] = override


def _override_step(adoption: _Adoption, optimizer: Any) -> None:
    """A scheduler wraps step() in its turn, and needs it to be a real method."""
    method = getattr(optimizer.step, "unadopted", optimizer.step)

    @functools.wraps(method)
    def step(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _held(adoption, optimizer, method, *args, **kwargs)

    vars(step)["unadopted"] = method
    _torch_private.never_compile(step, or_its_callees=False)
    optimizer.step = types.MethodType(step, optimizer)


def roots_of(thing: Any) -> list[Any]:
    """The modules and optimizers in what adopt() was given."""
    if isinstance(thing, (torch.nn.Module, torch.optim.Optimizer)):
        return [thing]
    if isinstance(thing, (list, tuple)):
        return [root for each in thing for root in roots_of(each)]
    if isinstance(getattr(thing, "components", None), Mapping):
        return [each for each in thing.components.values() if isinstance(each, torch.nn.Module)]
    # A pipeline of transformers.
    if isinstance(getattr(thing, "model", None), torch.nn.Module):
        return [thing.model]
    raise TypeError(
        "adopt() takes a torch.nn.Module, an optimizer, a pipeline or a list of these, "
        f"not a {type(thing).__name__}"
    )


def _refuse_if_needed_elsewhere(handle: Handle, roots: list[Any], moving: dict[int, str]) -> None:
    """The methods of a module hold only its own pool."""
    inside = {id(each) for root in roots for each in getattr(root, "modules", lambda r=root: [r])()}
    for other in list(_adoptions):
        if other.handle is handle or id(other.root) in inside:
            continue
        for _, tensor in named_tensors(other.root):
            if id(tensor) in moving:
                raise errors.invalid(
                    f"tensor {moving[id(tensor)]!r} also belongs to a module or an optimizer that "
                    "another pool has adopted; adopt both into one pool"
                )


def _take_over(handle: Handle, root: Any, overlap: bool | None) -> None:
    is_module = isinstance(root, torch.nn.Module)
    modules = list(root.modules()) if is_module else [root]
    inside = {id(each) for each in modules}
    for other in list(_adoptions):
        if id(other.root) in inside:
            other.residents.roots.discard(other.root)
            _adoptions.discard(other)
    adoption = _Adoption(handle, root, overlap)
    if not is_module:
        _override_step(adoption, root)
        return
    for each in modules:
        # A module without tensors has nothing to wake, and may well be shared with other models.
        if each is root or any(named_tensors(each)):
            _override_methods(adoption, each)


def adopt(
    handle: Handle,
    thing: Any,
    overlap: bool | None,
    load: Callable[[list[Any]], dict[int, Any]] = lambda _: {},
) -> None:
    """`load` may bring the storages of some tensors into the pool, and gives them by address."""
    roots, device = roots_of(thing), _tensors.torch_device(handle)
    named = [pair for root in roots for pair in named_tensors(root)]
    for name, tensor in named:
        _tensors.check_plain(name, tensor)
    state = [each for root in roots for each in _residents.training_state(root, device)]
    tensors = [*(tensor for _, tensor in named), *filter(_tensors.is_plain, state)]
    moving = [tensor for tensor in tensors if _tensors.pool_of(tensor) != handle.pointer]
    ids = {id(tensor) for tensor in moving}
    _refuse_if_needed_elsewhere(handle, roots, {id(t): name for name, t in named if id(t) in ids})
    _frameworks.pool_created(handle)
    spans = {_torch_private.storage_span(tensor) for tensor in moving}
    with _frameworks.pinned(handle, sum(size for _, size in spans)):
        _residents.move(handle, moving, load(moving))
        handle.guards.track(tensor for tensor in tensors if tensor.numel())
        for root in roots:
            _take_over(handle, root, overlap)
        if handle.guards.residents:
            handle.guards.residents.tensors_changed()
