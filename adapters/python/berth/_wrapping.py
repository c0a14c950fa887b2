# SPDX-License-Identifier: MIT
"""For the few places where PyTorch or Python offers no hook, and a function has to be wrapped."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """From now on, a call of that function of a class or module is wrapper(function, ...)."""
    inner = getattr(owner, name)

    @functools.wraps(inner)
    def outer(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(inner, *arguments, **keywords)

    setattr(owner, name, outer)
