# SPDX-License-Identifier: MIT
"""All that the package needs of PyTorch beyond its documented interface.

check() refuses a PyTorch that lacks any of it, and runs before the rest is used.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import itertools
import operator
import os
import re
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any, Optional

from . import errors

PoolId = tuple[int, int]
_Run = Callable[[Callable[[], Any], Optional[list[Any]]], Any]

# Before PyTorch 2.8, which brought the first of these, a MemPool took every thread's tensors.
_CALLS = ("_cuda_beginAllocateCurrentThreadToPool", "_cuda_endAllocateToPool", "_cuda_releasePool")
# Where a torch.nn.Module looks its own tensors up.
TENSOR_TABLES = ("_parameters", "_buffers")
# Its methods behind to() and the like, and behind DataParallel's replicas.
CONVERT, REPLICATE = "_apply", "_replicate_for_data_parallel"
# The attribute in which a locked storage keeps its address and size.
_SPAN = "_berth_span"
_SETTINGS = ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF")
_is_something = functools.partial(operator.is_not, None)


@functools.cache
def torch_module() -> Any:
    return importlib.import_module("torch")


def cuda() -> Any:
    """torch.cuda, which is also the name on ROCm."""
    return torch_module().cuda


def built_for() -> str:
    version = torch_module().version
    return "hip" if version.hip else "cuda" if version.cuda else "the CPU"


def older_than(release: str) -> bool:
    return bool(torch_module().__version__ < release)


def _obstacle() -> str | None:
    missing = [name for name in _CALLS if not hasattr(torch_module()._C, name)]
    if missing:
        return f"it lacks torch._C.{missing[0]}; Berth needs 2.8 or later"
    if cuda().get_allocator_backend() == "cudaMallocAsync":
        return "its cudaMallocAsync allocator would bypass the pool; use the native one"
    for name in ("PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_NO_HIP_MEMORY_CACHING"):
        if os.environ.get(name, "0") not in ("", "0"):
            return f"without its cache it would bypass the pool; unset {name}"
    if older_than("2.10"):
        for name in _SETTINGS:
            if re.search(r"expandable_segments\s*:\s*True", os.environ.get(name, "")):
                return f"expandable_segments needs 2.10 or later; take it out of {name}"
    return None


def check(kind: str) -> None:
    if built_for() != kind:
        raise errors.unsupported(
            f"this PyTorch is built for {built_for()}, but the pool is {kind}'s"
        )
    # The program has replaced PyTorch's allocator, so that no MemPool is needed.
    if cuda().get_allocator_backend() == "pluggable":
        return
    obstacle = _obstacle()
    if obstacle:
        raise errors.unsupported(
            f"PyTorch {torch_module().__version__} cannot use a pool: {obstacle}"
        )


def report_recorded_streams(function: int) -> None:
    """Has an allocator that replaced PyTorch's call the C `function` at each record_stream()."""
    torch_module()._C._cuda_getAllocator().set_record_stream_fn(function)


def begin_recording(device: int, mem_pool: PoolId) -> None:
    """Sends this thread's allocations to a MemPool, and takes a reference to that."""
    torch_module()._C._cuda_beginAllocateCurrentThreadToPool(device, mem_pool)


def end_recording(device: int, mem_pool: PoolId) -> None:
    torch_module()._C._cuda_endAllocateToPool(device, mem_pool)
    release(device, mem_pool)


def release(device: int, mem_pool: PoolId) -> None:
    """Drops a reference. After the last, empty_cache() frees the segments that hold no tensor."""
    torch_module()._C._cuda_releasePool(device, mem_pool)


def _called_from(module: str) -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != module:
        frame = frame.f_back
    return frame is not None


def called_by_compiler() -> bool:
    """Whether torch.compile() is capturing. It checks that its graphs' memory is where it says."""
    return _called_from("torch._inductor.cudagraph_trees")


def is_tracing() -> bool:
    """Whether a tracer or the compiler runs this thread, and must see operators as they are."""
    torch = torch_module()
    return bool(torch.compiler.is_compiling() or torch.jit.is_tracing() or _in_compiled_call())


def _in_compiled_call() -> bool:
    """Whether a caller came from torch.compile(), even one that has fallen back to eager code."""
    return _called_from("torch._dynamo.eval_frame")


def unguarded() -> Any:
    """A context in which no tensor's __torch_function__() is called."""
    return torch_module()._C.DisableTorchFunctionSubclass()


def storage_span(thing: Any) -> tuple[int, int]:
    """The address and size of a tensor's storage, or zeros if it has none. This wakes nothing."""
    torch = torch_module()
    # A tensor that wraps others, or that a tracer made up, has no address of its own.
    if getattr(type(thing), "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__:
        return 0, 0
    try:
        with torch._C.DisableTorchFunction():
            storage = thing.untyped_storage()
            return vars(storage).get(_SPAN) or (storage.data_ptr(), storage.nbytes())
    except (RuntimeError, ValueError):
        return 0, 0


def dispatch_keys(tensor: Any) -> int:
    return int(torch_module()._C._dispatch_keys(tensor).raw_repr())


def python_keys() -> int:
    """The dispatch keys of a tensor whose class has a __torch_dispatch__()."""
    key, key_set = torch_module()._C.DispatchKey, torch_module()._C.DispatchKeySet
    return int((key_set(key.Python) | key_set(key.PythonTLSSnapshot)).raw_repr())


def can_lock_storages() -> bool:
    """Older releases can lock a storage, but never unlock it."""
    return hasattr(torch_module()._C, "_clear_storage_data_ptr_access_error_msg")


def lock_storage(storage: Any, reason: str) -> None:
    """Whatever asks for its address from now on, even in C++, gets an exception."""
    if _SPAN not in vars(storage):
        vars(storage)[_SPAN] = storage.data_ptr(), storage.nbytes()
        torch_module()._C._set_storage_data_ptr_access_error_msg(storage._cdata, reason)


def unlock_storage(storage: Any) -> None:
    torch_module()._C._clear_storage_data_ptr_access_error_msg(storage._cdata)
    vars(storage).pop(_SPAN, None)


def tensors_on(storage: Any) -> int:
    """How many tensors have this storage, including those that only C++ knows."""
    return int(torch_module()._C._storage_Use_Count(storage._cdata)) - 1


def has_other_owners(tensor: Any) -> bool:
    """Whether C++ refers to it, as autograd does to what it saves."""
    return bool(tensor._use_count() > 1)


@functools.cache
def objects_own_tensors() -> bool:
    return not older_than("2.10")


def owned(tensors: Iterator[Any]) -> list[Any]:
    """Takes ownership of tensors that come from weak references, or from the collector.

    In older releases, Python's object for a tensor that only C++ holds, such as a gradient, does
    not keep that tensor alive. So that nothing can free one in between, `tensors` must run no
    Python code. One without users is being freed by a thread that waits for the GIL.
    """
    if objects_own_tensors():
        return list(tensors)
    base = torch_module()._C.TensorBase
    return list(itertools.filterfalse(base._fix_weakref, filter(base._use_count, tensors)))


def alive(references: Iterable[weakref.ref[Any]]) -> list[Any]:
    """The tensors behind those weak references that still have one."""
    return owned(filter(_is_something, map(weakref.ref.__call__, references)))


def leaves(nest: Any) -> list[Any]:
    """What lies in nested tuples, lists and dicts."""
    return list(torch_module().utils._pytree.tree_leaves(nest))


@functools.cache
def _saved_names(kind: type) -> list[str]:
    return [name for name in dir(kind) if name.startswith("_raw_saved_")]


def saved_in(node: Any) -> Iterator[Any]:
    """The tensors that a node of autograd's graph keeps.

    No hook runs to unpack them, except in the oldest releases, which have no other way to them.
    """
    packed = hasattr(torch_module()._C._autograd.SavedTensor, "data")
    yield getattr(node, "variable", None)
    for name in _saved_names(type(node)):  # type: ignore[arg-type]
        # An earlier backward pass may have freed them.
        with contextlib.suppress(RuntimeError):
            if packed:
                yield from (getattr(each, "data", None) for each in leaves(getattr(node, name)))
            else:
                unpacked = "saved_tensors" if name == "_raw_saved_tensors" else name[len("_raw") :]
                yield from leaves(getattr(node, unpacked, None))


def backward_call() -> tuple[Any, str]:
    """Where the function is through which backward() and grad() start the engine."""
    return torch_module().autograd, "_engine_run_backward"


def backend_call() -> tuple[Any, str]:
    """Where the method is through which the compiler has its back end compile each graph."""
    return importlib.import_module("torch._dynamo.output_graph").OutputGraph, "call_user_compiler"


def never_compile(function: Any, *, or_its_callees: bool) -> None:
    """The compiler will not start from its frames, though it may trace through it from a caller.

    Unlike torch.compiler.disable(), this costs nothing at a call and does not import the compiler.
    """
    frames = torch_module()._C._dynamo.eval_frame
    callees = frames._FrameAction.SKIP if or_its_callees else frames._FrameAction.DEFAULT
    strategy = frames._FrameExecStrategy(frames._FrameAction.SKIP, callees)
    frames.set_code_exec_strategy(function.__code__, strategy)


def hidden_buffers(module: Any) -> list[Any]:
    """Those of its own buffers that are in no state dict."""
    hidden = getattr(module, "_non_persistent_buffers_set", ())
    return [each for name, each in module.named_buffers(recurse=False) if name in hidden]


def forward_hooks(module: Any) -> list[Any]:
    """Those that run with its forward, its own and the global ones."""
    shared = torch_module().nn.modules.module
    tables = (module._forward_pre_hooks, module._forward_hooks)
    tables += (shared._global_forward_pre_hooks, shared._global_forward_hooks)  # type: ignore[assignment]
    return [hook for table in tables for hook in table.values()]


def is_stock_linear(forward: Any) -> bool:
    """Whether it is PyTorch's own Linear.forward(), and names nothing but its one call."""
    is_pytorchs = getattr(forward, "__globals__", None) is vars(torch_module().nn.modules.linear)
    return is_pytorchs and forward.__code__.co_names == ("F", "linear", "weight", "bias")


def is_compiled(module: Any) -> bool:
    """Whether it came from torch.compile(), or its compile() was called."""
    return hasattr(module, "_orig_mod") or getattr(module, "_compiled_call_impl", None) is not None


@functools.cache
def _libraries() -> ctypes.CDLL:
    """Finds the symbols of all that PyTorch has linked, its OpenMP among them."""
    return ctypes.CDLL(torch_module()._C.__file__)


@contextlib.contextmanager
def without_spinning() -> Iterator[None]:
    """Has the OpenMP threads that work for this thread sleep whenever they are idle.

    LLVM's and Intel's would spin for 200 ms. GNU's spin far less, and have no such call.
    """
    openmp = _libraries()
    with contextlib.ExitStack() as stack:
        if hasattr(openmp, "kmp_set_blocktime"):
            stack.callback(openmp.kmp_set_blocktime, openmp.kmp_get_blocktime())
            openmp.kmp_set_blocktime(0)
        yield


@functools.cache
def _operator_mode() -> Any:
    base: Any = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode

    class Mode(base):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __init__(self, run: _Run) -> None:
            super().__init__()
            self.run = run

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            """Otherwise the first operator imports the compiler, which takes seconds."""
            return False

        def __torch_dispatch__(self, call: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            operands: list[Any] = []
            for each in (*args, *(kwargs or {}).values()):
                operands += each if isinstance(each, (list, tuple)) else [each]
            unknown = isinstance(call, torch_module()._ops.HigherOrderOperator)
            return self.run(lambda: call(*args, **(kwargs or {})), None if unknown else operands)

    return Mode


def around_each_operator(run: _Run) -> Any:
    """A context in which `run` runs this thread's operators. It gets their operands, if known."""
    return _operator_mode()(run)
