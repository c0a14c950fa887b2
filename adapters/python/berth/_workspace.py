# SPDX-License-Identifier: MIT
"""Keeps cuBLAS's workspaces out of pools.

PyTorch allocates one for each thread and stream at their first matrix product, and uses it for
every later product. In a pool, it would make all models depend on the first that ran. It cannot be
freed afterwards, since a captured graph may have its address, so it is made beforehand.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from ._torch_private import called_by_compiler, cuda, torch_module

# What loaders do on their threads. A workspace takes 32 MiB, so they are spared one.
_COPIES = frozenset(
    "__get__ __getitem__ cat chunk clone contiguous copy_ cuda data_ptr detach dim element_size "
    "empty empty_like frombuffer from_numpy full is_contiguous is_floating_point narrow numel ones "
    "permute reshape size stack t tensor to transpose view zeros".split()
)


def make(device: int) -> None:
    """For this thread's current stream, if need be. The caller has stopped its recording."""
    # The compiler frees all workspaces around its captures, so that its graphs get their own.
    if called_by_compiler():
        return
    torch = torch_module()
    with cuda().device(device):
        if cuda().is_current_stream_capturing():
            return
        square = torch.zeros(16, 16, dtype=torch.float32, device=f"cuda:{device}")
        cuda().current_blas_handle()
        # cuBLASLt has a workspace of its own, which only a product with a bias makes.
        torch.addmm(square[0], square, square)


@functools.cache
def _mode() -> Any:
    base: Any = torch_module().overrides.TorchFunctionMode

    class Mode(base):  # type: ignore[misc]
        def __init__(self, prepare: Callable[[], None]) -> None:
            super().__init__()
            self.prepare: Callable[[], None] | None = prepare

        def __torch_function__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            traced = torch_module().compiler.is_dynamo_compiling()
            if self.prepare and not traced and getattr(call, "__name__", "") not in _COPIES:
                self.prepare()
                self.prepare = None
            return call(*args, **(kwargs or {}))

    return Mode


def before_computing(prepare: Callable[[], None]) -> Any:
    """A context in which this thread calls `prepare` before its first operation that is no copy."""
    return _mode()(prepare)
