# SPDX-License-Identifier: MIT
"""Methods that an adoption puts into a module's own attributes, in front of its class's."""

from __future__ import annotations

import contextlib
import functools
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_shared: weakref.WeakSet[Any] = weakref.WeakSet()


class Override(functools.partial):  # type: ignore[type-arg]
    """Takes the place of a module's method, and calls function(adoption, module, method, ...).

    Hooks would not do: they miss direct calls of forward(), do not run on Ctrl-C, and turn off the
    fast path of PyTorch's transformer layers. The compiler can trace through a partial.
    """

    name: str

    def was_own(self) -> bool:
        """Whether the method was in the instance, and not only in its class."""
        _, module, method = self.args
        return is_own(module, self.name, method)

    def __reduce__(self) -> Any:
        """For a module that copies its attributes without asking __getstate__()."""
        _, module, method = self.args
        return (_same, (method,)) if self.was_own() else (getattr, (module, self.name))


def _same(thing: Any) -> Any:
    return thing


def is_own(module: Any, name: str, method: Any) -> bool:
    """Whether `method` is anything but the function of the module's class, bound to it."""
    return (
        not isinstance(method, types.MethodType)
        or method.__self__ is not module
        or method.__func__ is not getattr(type(module), name, None)
    )


def mark_shared(function: Any, unshare: Callable[[Any], None] | None) -> Any:
    """Makes an override of each method that is bound from this wrapper of a class's function.

    If the compiler cannot start from it, `unshare` gives a module a forward from which it can.
    """
    _shared.add(function)
    function.unshare = unshare
    return function


def _is_shared(method: Any) -> bool:
    return isinstance(method, types.MethodType) and method.__func__ in _shared


def _is_override(method: Any) -> bool:
    return isinstance(method, Override) or _is_shared(method)


def plain_method(module: Any, name: str) -> Any:
    """That method as it would be without an adoption, or None."""
    method: Any = getattr(module, name, None)
    if _is_shared(method):
        return types.MethodType(method.__func__.__wrapped__, method.__self__)
    return method.args[2] if isinstance(method, Override) else method


def for_compiler(thing: Any) -> Any:
    """What torch.compile() must get for `thing`, which may be a module or one of its methods."""
    module = thing.__self__ if isinstance(thing, types.MethodType) else thing
    forward: Any = getattr(module, "__dict__", {}).get("forward")
    if not (_is_shared(forward) and forward.__func__.unshare):
        return thing
    forward.__func__.unshare(module)
    return module.forward if thing is forward else thing


def strip(attributes: dict[str, Any]) -> None:
    for name, value in list(attributes.items()):
        if _is_override(value):
            del attributes[name]
            if isinstance(value, Override) and value.was_own():
                attributes[name] = value.args[2]


@contextlib.contextmanager
def stripped(root: Any) -> Iterator[None]:
    """Inside the `with`, the modules are as they were before their adoption."""
    with contextlib.ExitStack() as stack:
        for attributes in (vars(each) for each in root.modules()):
            ours = {name: each for name, each in attributes.items() if _is_override(each)}
            stack.callback(attributes.update, ours)
            strip(attributes)
        yield
