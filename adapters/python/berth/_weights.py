# SPDX-License-Identifier: MIT
"""Pool.load() and Pool.save()."""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from . import _abi, _frameworks, _safetensors, _tensors, _torch_cache, _values, errors
from ._handle import Handle
from ._lease import Weight
from ._library import lib, query
from ._safetensors import Shard
from ._tensors import Source
from .block import Block, new_block

_MAKERS = {"torch": _tensors.torch_maker, "numpy": _tensors.numpy_maker}


def _load_blocks(handle: Handle, shard: Shard) -> list[Block]:
    wanted = [_abi.FileBlock(entry.offset, entry.size) for entry in shard.entries]
    array = (_abi.FileBlock * len(wanted))(*wanted)
    fd = shard.file.fileno()
    _frameworks.wake(lambda pool: lib.pool_load(pool, fd, array, len(array), None), handle)
    return [new_block(Weight(handle, each.ptr or 0), each.size) for each in array]


def load(handle: Handle, path: Path, framework: str) -> dict[str, Any]:
    if framework not in _MAKERS:
        raise errors.invalid(f"unknown framework {framework!r}; use one of: {', '.join(_MAKERS)}")
    with contextlib.ExitStack() as stack:
        shards = _safetensors.open_shards(path, stack)
        entries = [entry for shard in shards for entry in shard.entries]
        makers = [_MAKERS[framework](handle, entry) for entry in entries]
        stack.enter_context(_frameworks.pinned(handle))
        blocks: list[Block] = []
        # The frames of an exception would otherwise keep the earlier shards in the pool.
        stack.callback(blocks.clear)
        for shard in shards:
            blocks += _load_blocks(handle, shard)
        tensors = {entry.name: make(block) for entry, make, block in zip(entries, makers, blocks)}
    for shard in shards:
        tensors.update((name, tensors[first]) for name, first in shard.tied.items())
    return tensors


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the name `path` only once it is whole on the disk."""
    draft = path.with_name(f".berth-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "x+b") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def _choose_to_store(handle: Handle, sources: Sequence[Source]) -> dict[str, Source]:
    """Those whose bytes the file can stand for. A seal must reach nothing that is not saved."""
    chosen, end = {}, 0
    unsaved: dict[int, int] = {}  # bytes, by the address of the block
    names = {}
    in_segments = _torch_cache.used_bytes(handle.pointer)
    for source in sorted(sources, key=lambda each: (each.address, -each.entry.size)):
        name, size = source.entry.name, source.entry.size
        block = query(source.address)
        if not block or _values.address(block.pool) != handle.pointer:
            raise errors.invalid(f"tensor {name!r} is not in the pool, and so cannot be sealed")
        names[block.base] = name
        unsaved.setdefault(block.base, in_segments.get(block.base, block.size))
        if source.in_order and source.address >= end:
            chosen[name], end = source, source.address + size
            unsaved[block.base] -= size
    for base, count in unsaved.items():
        if count > 0:
            raise errors.invalid(
                f"tensor {names[base]!r} is not contiguous, or shares its block with {count} bytes "
                "that are not being saved; save without seal=True, and then load the file"
            )
    return chosen


def _untie(tensors: Mapping[str, Any]) -> tuple[dict[str, Source], dict[str, str]]:
    """Each tensor under its first name, and the first name for each further one."""
    sources, tied = {}, {}
    firsts: dict[object, str] = {}
    for name, value in tensors.items():
        source = _tensors.describe(name, value)
        if source.entry.size and firsts.setdefault(source.identity, name) != name:
            tied[name] = firsts[source.identity]
        else:
            sources[name] = source
    return sources, tied


def save(
    handle: Handle, tensors: Mapping[str, Any], path: Path, seal: bool, metadata: Mapping[str, str]
) -> None:
    if not isinstance(tensors, Mapping):
        raise TypeError("save() takes a dict of tensors, such as a module's state_dict()")
    sources, tied = _untie(tensors)
    # Transformers looks for this key.
    has_torch = any(hasattr(value, "data_ptr") for value in tensors.values())
    metadata = {"format": "pt" if has_torch else "np", **metadata}
    start, entries = _safetensors.lay_out([each.entry for each in sources.values()], tied, metadata)
    entries = [entry for entry in entries if entry.size]
    stored = _choose_to_store(handle, [sources[entry.name] for entry in entries]) if seal else {}

    with contextlib.ExitStack() as stack:
        if stored:
            stack.enter_context(_frameworks.sealing(handle))
        stack.enter_context(_tensors.held(source.value for source in sources.values()))
        file = stack.enter_context(_replacing(path))
        file.write(start)
        blocks = []
        for entry in entries:
            if entry.name in stored:
                blocks.append(_abi.FileBlock(entry.offset, entry.size, stored[entry.name].address))
            else:
                file.seek(entry.offset)
                file.write(sources[entry.name].to_bytes())
        # The library notes the file's size and time, so its writes must be the last.
        file.flush()
        if blocks:
            array = (_abi.FileBlock * len(blocks))(*blocks)
            lib.pool_store(handle, file.fileno(), array, len(array), None)
