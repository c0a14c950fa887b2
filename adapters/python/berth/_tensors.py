# SPDX-License-Identifier: MIT
"""Between PyTorch's tensors or NumPy's arrays, and typed bytes."""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from . import _arrays, _frameworks, _torch_private, _values, _views, errors
from ._handle import Handle
from ._lease import place_of
from ._library import lib, query
from ._safetensors import DTYPES, Entry
from .block import Block
from .errors import quoted
from .eviction import await_spans


def torch_device(handle: Handle) -> Any:
    """That of the tensors in the pool's blocks."""
    torch, place = importlib.import_module("torch"), place_of(handle)
    kind, index = handle.node()
    if place.on_host or (place.cpu_access and kind not in _frameworks.KINDS):
        return torch.device("cpu")
    if _torch_private.built_for() != kind:
        raise errors.unsupported(
            f"this PyTorch is built for {_torch_private.built_for()}, "
            f"and so cannot use the memory of a pool on {place.node}"
        )
    return torch.device("cuda", index)


def torch_bytes(block: Block) -> Any:
    return importlib.import_module("torch").from_dlpack(block)


def _lacks(framework: str, entry: Entry) -> errors.Error:
    return errors.unsupported(
        f"tensor {quoted(entry.name)} is {entry.dtype}, which {framework} lacks"
    )


def torch_type(entry: Entry) -> tuple[Any, tuple[int, ...]]:
    """The dtype and the shape that PyTorch gives such a tensor."""
    torch, shape = importlib.import_module("torch"), entry.shape
    dtype = getattr(torch, DTYPES[entry.dtype].torch or "", None)
    if dtype is None:
        raise _lacks(f"PyTorch {torch.__version__}", entry)
    # The file counts 4-bit values, and PyTorch counts pairs of them.
    if entry.dtype == "F4":
        if shape[-1] % 2:
            raise errors.unsupported(
                f"PyTorch cannot pack the odd rows of tensor {quoted(entry.name)}"
            )
        shape = (*shape[:-1], shape[-1] // 2)
    return dtype, shape


def torch_maker(handle: Handle, entry: Entry) -> Callable[[Block], Any]:
    """Checks that PyTorch can have such a tensor, and returns what makes one of a block."""
    torch, device = importlib.import_module("torch"), torch_device(handle)
    dtype, shape = torch_type(entry)

    def make(block: Block) -> Any:
        if not entry.size:
            return torch.empty(shape, dtype=dtype, device=device)
        # A view would keep its base, which would look like a tensor that the guards do not know.
        tensor = torch_bytes(block).view(dtype).view(shape).data
        handle.guards.track([tensor])
        return tensor

    return make


def numpy_maker(handle: Handle, entry: Entry) -> Callable[[Block], Any]:
    numpy, dtype = importlib.import_module("numpy"), DTYPES[entry.dtype].numpy
    place = place_of(handle)
    if not place.cpu_access:
        raise errors.unsupported(f"NumPy cannot reach the memory of a pool on {place.node}")
    if dtype is None:
        raise _lacks("NumPy", entry)
    try:
        numpy.empty((1,) * len(entry.shape))
    except ValueError:
        raise errors.unsupported(
            f"tensor {quoted(entry.name)} has more dimensions than this NumPy allows"
        ) from None
    return lambda block: numpy.frombuffer(memoryview(block), dtype).reshape(entry.shape)  # type: ignore[arg-type]


def pool_of(tensor: Any) -> int:
    """The pointer of the pool that has its storage, or 0."""
    address = _torch_private.storage_span(tensor)[0]
    block = query(address) if address else None
    return _values.address(block.pool) if block else 0


def _lacks_values(tensor: Any) -> bool:
    return bool(sys.modules["torch"].nn.parameter.is_lazy(tensor) or tensor.is_meta)


def is_plain(tensor: Any) -> bool:
    """Whether its values are simply those in its storage."""
    torch = sys.modules["torch"]
    wraps_others = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    special = tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested
    return not (_lacks_values(tensor) or special or wraps_others)


def check_plain(name: str, tensor: Any) -> None:
    if _lacks_values(tensor):
        raise errors.invalid(f"tensor {name!r} has no values yet; load or initialize it first")
    if not is_plain(tensor):
        raise errors.unsupported(f"tensor {name!r} is not a plain dense tensor")


def identity(tensor: Any) -> object:
    """Equal for tensors that are the same view of the same memory."""
    signs = tensor.is_conj(), tensor.is_neg()
    return tensor.data_ptr(), tensor.device, tensor.dtype, tensor.shape, tensor.stride(), signs


class Source(NamedTuple):
    """A tensor or an array that is to be saved."""

    entry: Entry
    value: Any
    address: int
    in_order: bool  # whether the bytes at `address` are those that the file needs
    identity: object  # equal for those that are the same view of the same memory

    def to_bytes(self) -> memoryview:
        if hasattr(self.value, "data_ptr"):
            flat = self.value.detach().cpu().resolve_conj().resolve_neg().contiguous()
            address = flat.data_ptr()
        else:
            flat = self.value.astype(self.value.dtype.newbyteorder("<"), order="C", copy=False)
            address = flat.ctypes.data
        return _views.memory_view(flat, address, self.entry.size, read_only=True)


def _file_dtype(name: str, framework: str, dtype: str) -> str:
    for code, names in DTYPES.items():
        if getattr(names, framework) == dtype:
            return code
    raise errors.unsupported(f"tensor {name!r} is {dtype}, which safetensors files lack")


def _describe_tensor(name: str, tensor: Any) -> Source:
    check_plain(name, tensor)
    dtype = _file_dtype(name, "torch", str(tensor.dtype).removeprefix("torch."))
    shape, signs = tuple(tensor.shape), (tensor.is_conj(), tensor.is_neg())
    if dtype == "F4":
        shape = (*shape[:-1], 2 * shape[-1]) if shape else (2,)
    entry = Entry(name, dtype, shape, 0, tensor.numel() * tensor.element_size())
    in_order = tensor.is_contiguous() and not any(signs)
    return Source(entry, tensor, tensor.data_ptr(), in_order, identity(tensor))


def _describe_array(name: str, array: Any) -> Source:
    entry = Entry(name, _file_dtype(name, "numpy", array.dtype.name), array.shape, 0, array.nbytes)
    view = (array.ctypes.data, array.dtype, array.shape, array.strides)
    in_order = array.flags.c_contiguous and array.dtype.isnative
    return Source(entry, array, array.ctypes.data, in_order, view)


def describe(name: str, value: Any) -> Source:
    torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
    if not isinstance(name, str) or name == "__metadata__":
        raise errors.invalid(f"a tensor cannot be named {name!r}")
    if torch and isinstance(value, torch.Tensor):
        return _describe_tensor(name, value)
    if numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        return _describe_array(name, numpy.asarray(value))
    raise TypeError(f"{name!r} is a {type(value).__name__}, not a tensor or a NumPy array")


@contextlib.contextmanager
def held(values: Iterable[Any]) -> Iterator[None]:
    """Keeps those of `values` that are in any pool present."""
    with contextlib.ExitStack() as pins:
        pinned = set()
        for span in _arrays.spans(values):
            block = query(span[0])
            if not block:
                continue
            if _values.address(block.pool) not in pinned:
                lib.pool_pin_lazy(block.pool)
                pins.callback(lib.pool_unpin, block.pool)
                pinned.add(_values.address(block.pool))
            await_spans([span])
        yield
