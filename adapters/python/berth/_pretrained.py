# SPDX-License-Identifier: MIT
"""Pool.from_pretrained() and Pool.load(into=).

Only a model's own library knows how to rename, fuse, tie and convert its tensors, so that library
loads the model, on the CPU. It maps the files, and a tensor that needed no conversion is still a
view of one, which costs no RAM. The pool loads those tensors from their files, and copies the rest.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from . import _adopt, _checkpoint, _guarded, _mapped, _tensors, _weights, errors
from ._handle import Handle
from ._library import lib, query
from ._safetensors import Entry, Shard
from ._torch_private import storage_span
from .errors import quoted


def _load_from_files(handle: Handle, tensors: list[Any]) -> dict[int, Any]:
    """A storage in the pool for each that a file has, by its present address."""
    spans = {storage_span(tensor) for tensor in tensors if tensor.device.type == "cpu"}
    blocks: dict[int, Any] = {}
    try:
        for mapping, inside in _mapped.in_files(spans).items():
            with mapping.open() or contextlib.nullcontext() as file:
                if file:
                    shift = mapping.offset - mapping.start
                    parts = [(address + shift, size) for address, size in inside]
                    addresses = (address for address, _ in inside)
                    blocks.update(zip(addresses, _weights.load_blocks(handle, file, parts)))
        return {key: _tensors.torch_bytes(block).untyped_storage() for key, block in blocks.items()}
    finally:
        # The frames of an exception would otherwise keep the earlier files in the pool.
        blocks.clear()


def _check_device_map(wanted: Any, device: Any) -> None:
    for place in wanted.values() if isinstance(wanted, Mapping) else [wanted]:
        if place in (None, "auto", "balanced"):
            continue
        with contextlib.suppress(RuntimeError, TypeError):
            named = torch.device("cuda", place) if isinstance(place, int) else torch.device(place)
            if named.type == device.type and named.index in (None, device.index):
                continue
        raise errors.invalid(
            f"device_map names {quoted(place)}, but the pool is on {device}; leave it out"
        )


def from_pretrained(handle: Handle, cls: Any, arguments: Any, keywords: dict[str, Any]) -> Any:
    device = _tensors.torch_device(handle)
    _check_device_map(keywords.get("device_map"), device)
    # Quantizers need the device while they load.
    if keywords.get("quantization_config") is None:
        keywords.pop("device_map", None)
    with (
        torch.device("cpu") if torch.get_default_device().type != "cpu" else contextlib.ExitStack()
    ):
        result = cls.from_pretrained(*arguments, **keywords)
    model = result[0] if keywords.get("output_loading_info") else result
    _adopt.adopt(handle, model, None, functools.partial(_load_from_files, handle))
    return result


def _mismatch(shards: list[Shard], targets: dict[str, Any]) -> str | None:
    """What keeps these files from filling exactly these tensors. Of tied names, one will do."""
    shapes: dict[str, tuple[int, ...]] = {}
    for shard in shards:
        shapes.update((entry.name, _tensors.torch_type(entry)[1]) for entry in shard.entries)
        shapes.update((name, shapes[first]) for name, first in shard.tied.items())
    for name, shape in shapes.items():
        if name not in targets:
            return f"the module has no tensor {quoted(name)}"
        if shape != targets[name].shape:
            return (
                f"tensor {quoted(name)} is {shape}, and the module's {tuple(targets[name].shape)}"
            )
    filled = {_tensors.identity(targets[name]) for name in shapes}
    for name, tensor in targets.items():
        if tensor.numel() and _tensors.identity(tensor) not in filled:
            return f"it lacks tensor {quoted(name)}"
    return None


def _read_tensor(file: Any, entry: Entry) -> Any:
    dtype, shape = _tensors.torch_type(entry)
    data = _weights.read_exactly(file, entry.offset, entry.size)
    return torch.frombuffer(data, dtype=torch.uint8).view(dtype).view(shape)


def _write(target: Any, values: Any) -> None:
    if block := query(storage_span(target)[0]):
        lib.unseal(block.base)
    with torch.inference_mode(target.is_inference()), torch.no_grad():
        target.copy_(values.to(target.dtype))


def _converted_by_library(path: Path, module: Any, targets: dict[str, Any]) -> dict[str, Any]:
    """The folder's tensors under the module's names, if transformers can make all of them."""
    if not (path / "config.json").exists() or not hasattr(module, "base_model_prefix"):
        return {}
    twin, report = type(module).from_pretrained(path, dtype=module.dtype, output_loading_info=True)
    sources: dict[str, Any] = twin.state_dict()
    shapes = [{name: each.shape for name, each in one.items()} for one in (sources, targets)]
    return {} if report["missing_keys"] or shapes[0] != shapes[1] else sources


def load_into(handle: Handle, path: Path, module: Any) -> dict[str, Any]:
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"into= takes a torch.nn.Module, not a {type(module).__name__}")
    shards = _checkpoint.read(path)
    with _guarded.holding([handle.guards]):
        targets = {n: t for n, t in module.state_dict().items() if isinstance(t, torch.Tensor)}
        for name, tensor in targets.items():
            if tensor.numel() and _tensors.pool_of(tensor) != handle.pointer:
                raise errors.invalid(
                    f"tensor {quoted(name)} is not in the pool; adopt() the module"
                )
        _guarded.track_views(targets)
        if fault := _mismatch(shards, targets):
            sources = _converted_by_library(path, module, targets)
            if not sources:
                raise errors.invalid(f'cannot load "{path}": {fault}')
            for name, values in sources.items():
                _write(targets[name], values)
            return targets
        for shard in shards:
            with shard.opened() as file:
                entries = {entry.name: entry for entry in shard.entries if entry.size}
                for name, first in (*zip(entries, entries), *shard.tied.items()):
                    if first in entries:
                        _write(targets[name], _read_tensor(file, entries[first]))
    return targets
