# SPDX-License-Identifier: MIT
"""The methods that an adopted module or optimizer gets, which hold its pool.

The guards would make each operation safe by itself. A method that holds the pool pins it once, and
also covers kernels that take raw addresses.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from . import _guarded, _guards, _residents, _torch_private
from ._adoption import Adoption, Holding
from ._overrides import Override, is_own, mark_shared, plain_method, strip
from ._residents import named_tensors

# The most numerous modules. Each is a single operator, which gains nothing if compiled alone.
_LAYERS = frozenset((torch.nn.Linear, torch.nn.Conv2d, torch.nn.Embedding, torch.nn.LayerNorm))

# Each outermost forward asks this, so it is looked up once.
is_dynamo_compiling = torch.compiler.is_dynamo_compiling
# Each Linear needs this.
functional = torch.nn.functional


class _Thread(threading.local):
    converting = False


_thread = _Thread()


def _call(method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A frame for the compiler to start from. It never starts from one of PyTorch's own."""
    return method(*args, **kwargs)


def _forward(adoption: Adoption, module: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling() or adoption.thread.inside:
        return method(*args, **kwargs)
    if not adoption.hold_if_awake(module):
        with adoption.holding_for(module, args, kwargs):
            return method(*args, **kwargs)
    try:
        return method(*args, **kwargs)
    finally:
        adoption.let_go()


def _stock_forward(adoption: Adoption, module: Any, method: Any, /, *args: Any, **kw: Any) -> Any:
    """For the modules of torch.nn."""
    if is_dynamo_compiling():
        return method(*args, **kw)
    return _forward(adoption, module, functools.partial(_call, method), *args, **kw)


def _inner_forward(adoption: Adoption, function: Any, outermost: Callable[..., Any]) -> Any:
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

    def linear(self: Any, input: Any) -> Any:
        """Over half of a transformer's modules are these, so each is spared a frame."""
        if thread.inside:
            return functional.linear(input, self.weight, self.bias)
        return forward(self, input)

    for each in (forward, linear):
        _torch_private.never_compile(each, or_its_callees=False)
    shared = linear if _torch_private.is_stock_linear(function) else forward
    # The compiler needs the frame that _stock_forward() gives it.
    unshare = functools.partial(_override, outermost, adoption, name="forward")
    functools.update_wrapper(shared, function, updated=())
    return mark_shared(shared, unshare if outermost is _stock_forward else None)


def _held(adoption: Adoption, _: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    if is_dynamo_compiling():
        return method(*args, **kwargs)
    with Holding(adoption.begin):
        adoption.residents.changed = True
        return method(*args, **kwargs)


def _state_dict(adoption: Adoption, _: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A child is given the dict of its parent, who tracks all of it.
    if is_dynamo_compiling() or (adoption.thread.inside and kwargs.get("destination") is not None):
        return method(*args, **kwargs)
    with Holding(adoption.begin):
        result = method(*args, **kwargs)
        _guarded.track_views(list(result.values()) if isinstance(result, Mapping) else result)
        return result


@contextlib.contextmanager
def _replacing_tensors(adoption: Adoption, module: Any) -> Iterator[None]:
    with Holding(adoption.begin):
        # PyTorch cannot swap a tensor to which anything has a weak reference.
        _guards.forget(tensor for _, tensor in named_tensors(module))
        _thread.converting = True
        try:
            yield
        finally:
            _thread.converting = False
            adoption.residents.gather([module])
            adoption.residents.tensors_changed()


def _convert(adoption: Adoption, module: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For the method behind to(), half() and the like."""
    if is_dynamo_compiling() or (_thread.converting and adoption.thread.inside):
        return method(*args, **kwargs)
    with _replacing_tensors(adoption, module):
        return method(*args, **kwargs)


def _load(adoption: Adoption, module: Any, method: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _replacing_tensors(adoption, module):
        for _, tensor in named_tensors(module) if adoption.handle.evict_info().sealed_bytes else ():
            _residents.unseal(adoption.handle, tensor)
        return method(*args, **kwargs)


def _replicate(_: Adoption, __: Any, method: Any) -> Any:
    """A replica has weights of its own, and so must not keep methods bound to the original."""
    replica = method()
    strip(vars(replica))
    return replica


def _get_state(_: Adoption, __: Any, method: Any) -> Any:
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


def _override(function: Any, adoption: Adoption, module: Any, name: str) -> None:
    method = plain_method(module, name)
    override = Override(function, adoption, module, method)
    # Transformers reads the signature.
    functools.update_wrapper(override, method, updated=())
    override.name = name
    vars(module)[name] = override


def override_methods(adoption: Adoption, module: Any) -> None:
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
        else:
            _override(function, adoption, module, name)


def override_step(adoption: Adoption, optimizer: Any) -> None:
    """A scheduler wraps step() in its turn, and needs it to be a real method."""
    method = getattr(optimizer.step, "unadopted", optimizer.step)

    @functools.wraps(method)
    def step(_: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _held(adoption, optimizer, method, *args, **kwargs)

    vars(step)["unadopted"] = method
    _torch_private.never_compile(step, or_its_callees=False)
    optimizer.step = types.MethodType(step, optimizer)
