# SPDX-License-Identifier: MIT
"""Methods that an adoption puts into a module's own attributes, in front of its class's."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any


class Override(functools.partial):  # type: ignore[type-arg]
    """Takes the place of a module's method, and calls function(adoption, module, method, ...).

    Hooks would not do: they miss direct calls of forward(), do not run on Ctrl-C, and turn off the
    fast path of PyTorch's transformer layers. The compiler can trace through a partial.
    """

    name: str

    def was_own(self) -> bool:
        """Whether the method was in the instance, and not only in its class."""
        _, module, method = self.args
        return getattr(method, "__func__", None) is not getattr(type(module), self.name, self)

    def __reduce__(self) -> Any:
        """For a module that copies its attributes without asking __getstate__()."""
        _, module, method = self.args
        return (_same, (method,)) if self.was_own() else (getattr, (module, self.name))


def _same(thing: Any) -> Any:
    return thing


def plain_method(module: Any, name: str) -> Any:
    """That method as it would be without an adoption, or None."""
    method = getattr(module, name, None)
    return method.args[2] if isinstance(method, Override) else method


def strip(attributes: dict[str, Any]) -> None:
    for name, value in list(attributes.items()):
        if isinstance(value, Override):
            del attributes[name]
            if value.was_own():
                attributes[name] = value.args[2]


@contextlib.contextmanager
def stripped(root: Any) -> Iterator[None]:
    """Inside the `with`, the modules are as they were before their adoption."""
    with contextlib.ExitStack() as stack:
        for attributes in (vars(each) for each in root.modules()):
            ours = {name: each for name, each in attributes.items() if isinstance(each, Override)}
            stack.callback(attributes.update, ours)
            strip(attributes)
        yield
