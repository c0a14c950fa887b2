# SPDX-License-Identifier: MIT
"""Holds pools for those parts of PyTorch that reach a tensor's memory past its guard.

They are the backward pass, compiled graphs, captured graphs and DataParallel's broadcast. While no
pool's guards are up, each goes straight on.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from . import _guarded, _guards, _overrides, _torch_graphs, _torch_private
from ._torch_private import storage_span, unguarded
from ._wrapping import wrap


def _autograd_may_hold(tensors: list[Any]) -> bool:
    with unguarded():
        return any(map(_torch_private.has_other_owners, tensors)) or bool(
            _guarded.count_strangers(tensors)
        )


def _saved_tensors(outputs: Any) -> Iterator[Any]:
    """What a backward pass from `outputs` reads, and the leaves whose gradients it writes."""
    unseen = [getattr(each, "grad_fn", None) or getattr(each, "node", None) for each in outputs]
    seen = set()
    yield from outputs
    while unseen:
        node = unseen.pop()
        if node is not None and node not in seen:
            seen.add(node)
            yield from _torch_private.saved_in(node)
            unseen += [following for following, _ in node.next_functions]


def _needed_by_backward(outputs: Any) -> set[_guards.Guards]:
    suspects: dict[int, _guards.Guards] = {}  # by the addresses of their storages
    for guards in _guards.every():
        tensors = guards.tensors() if guards.up else []
        if tensors and _autograd_may_hold(tensors):
            suspects.update((storage_span(tensor)[0], guards) for tensor in tensors)
    suspects.pop(0, None)
    needed, most = set(), len(set(suspects.values()))
    for tensor in _saved_tensors(outputs) if suspects else ():
        if found := suspects.get(storage_span(tensor)[0]):
            needed.add(found)
            if len(needed) == most:
                break
    return needed


def _backward(inner: Callable[..., Any], outputs: Any, *arguments: Any, **keywords: Any) -> Any:
    with _guarded.holding(_needed_by_backward(outputs)):
        for guards in _guards.every():
            if guards.residents:
                guards.residents.before_backward()
        return inner(outputs, *arguments, **keywords)


def _compile_graph(inner: Callable[..., Any], output: Any, graph: Any, inputs: Any) -> Any:
    """The compiler's own checks do not notice that a parameter has been guarded since."""
    compiled = inner(output, graph, inputs)
    if not any(id(each) in _guards.owners for each in inputs):
        return compiled

    def run(*arguments: Any) -> Any:
        if _guarded.PLAIN.keys().isdisjoint(map(type, arguments)):
            return compiled(*arguments)
        with _guarded.holding(_guarded.guards_of(arguments)):
            return compiled(*arguments)

    return run


@functools.cache
def _follow_compiler() -> None:
    wrap(*_torch_private.backend_call(), _compile_graph)


def _compile(inner: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """Importing the compiler takes seconds, so it is followed only once the program uses it."""
    if not torch.compiler.is_dynamo_compiling():
        _follow_compiler()
        arguments = tuple(map(_overrides.for_compiler, arguments))
        if "model" in keywords:
            keywords["model"] = _overrides.for_compiler(keywords["model"])
    return inner(*arguments, **keywords)


def _replay(inner: Callable[..., Any], graph: Any) -> Any:
    pools = map(_guards.by_pool.get, _torch_graphs.pools_of(graph))
    needed = [guards for guards in pools if guards and guards.up]
    with _guarded.holding(needed) if needed else contextlib.nullcontext():
        return inner(graph)


def _holding_module(module: Any) -> contextlib.AbstractContextManager[None]:
    owners = (_guards.owners.get(id(each)) for each in (*module.parameters(), *module.buffers()))
    return _guarded.holding({guards for guards in owners if guards})


def _scatter(inner: Callable[..., Any], parallel: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """DataParallel's first replica shares the memory of the module, through new tensors."""
    if torch.compiler.is_dynamo_compiling():
        return inner(parallel, *arguments, **keywords)
    with _holding_module(parallel):
        return inner(parallel, *arguments, **keywords)


def _export(inner: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """An exported program must have no trace of the pool."""
    module = arguments[0] if arguments else keywords.get("mod")
    if not isinstance(module, torch.nn.Module):
        return inner(*arguments, **keywords)
    with _holding_module(module), _overrides.stripped(module):
        return inner(*arguments, **keywords)


def _new_parameter(
    inner: Callable[..., Any], kind: Any, /, *arguments: Any, **keywords: Any
) -> Any:
    """PyTorch makes a real Parameter only of a plain tensor."""
    data = arguments[0] if arguments else keywords.get("data")
    if type(data) not in _guarded.PLAIN:
        return inner(kind, *arguments, **keywords)
    with _guarded.lowered([data]):
        parameter = inner(kind, *arguments, **keywords)
    _guarded.track_views(parameter)
    return parameter


def install() -> None:
    """Runs once, before the first tensor is tracked."""
    wrap(*_torch_private.backward_call(), _backward)
    wrap(torch.cuda.CUDAGraph, "replay", _replay)
    wrap(torch.nn.DataParallel, "forward", _scatter)
    wrap(torch.export, "export", _export)
    wrap(torch.nn.Parameter, "__new__", _new_parameter)
    wrap(torch, "compile", _compile)
    if "torch._dynamo" in sys.modules:
        _follow_compiler()
