# SPDX-License-Identifier: MIT
"""Pool.adopt(): moves modules and optimizers into a pool, and makes their methods hold it."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch

from . import _frameworks, _residents, _tensors, _torch_private, errors
from ._adopted_methods import override_methods, override_step
from ._adoption import Adoption
from ._handle import Handle
from ._residents import named_tensors

_adoptions: weakref.WeakSet[Adoption] = weakref.WeakSet()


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
    adoption = Adoption(handle, root, overlap)
    _adoptions.add(adoption)
    if not is_module:
        override_step(adoption, root)
        return
    for each in modules:
        # A module without tensors has nothing to wake, and may well be shared with other models.
        if each is root or any(named_tensors(each)):
            override_methods(adoption, each)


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
