# SPDX-License-Identifier: MIT
"""Pool.load() and Pool.save()."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import secrets
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from . import _abi, _checkpoint, _frameworks, _safetensors, _tensors, _values, errors
from ._handle import Handle
from ._lease import Weight
from ._library import lib, query
from ._tensors import Source
from .block import Block, new_block

_MAKERS = {"torch": _tensors.torch_maker, "numpy": _tensors.numpy_maker}


def new_weight(handle: Handle, size: int) -> Block:
    address = ctypes.c_void_p()
    _frameworks.wake(lambda pool: lib.alloc(pool, size, 0, ctypes.byref(address)), handle, size)
    return new_block(Weight(handle, address.value or 0), size)


def read_exactly(file: BinaryIO, offset: int, size: int) -> bytearray:
    data = bytearray(size)
    file.seek(offset)
    if file.readinto(data) != size:  # type: ignore[attr-defined]
        raise ValueError("it was cut short while it was read")
    return data


def load_blocks(handle: Handle, file: BinaryIO, parts: Sequence[tuple[int, int]]) -> list[Block]:
    """A block for each offset and size, with the file as its backup."""
    fd = file.fileno()
    array = (_abi.FileBlock * len(parts))(*(_abi.FileBlock(*part) for part in parts))
    _frameworks.wake(lambda pool: lib.pool_load(pool, fd, array, len(array), None), handle)
    return [new_block(Weight(handle, each.ptr or 0), each.size) for each in array]


def load(handle: Handle, path: Path, framework: str) -> dict[str, Any]:
    if framework not in _MAKERS:
        raise errors.invalid(f"unknown framework {framework!r}; use one of: {', '.join(_MAKERS)}")
    shards = _checkpoint.read(path)
    entries = [entry for shard in shards for entry in shard.entries]
    makers = [_MAKERS[framework](handle, entry) for entry in entries]
    with contextlib.ExitStack() as stack:
        stack.enter_context(_frameworks.pinned(handle, sum(entry.size for entry in entries)))
        blocks: list[Block] = []
        # The frames of an exception would otherwise keep the earlier shards in the pool.
        stack.callback(blocks.clear)
        for shard in shards:
            with shard.opened() as file:
                blocks += load_blocks(handle, file, [(e.offset, e.size) for e in shard.entries])
        tensors = {entry.name: make(block) for entry, make, block in zip(entries, makers, blocks)}
    for shard in shards:
        tensors.update((name, tensors[first]) for name, first in shard.tied.items())
    return tensors


def _open_draft(folder: int, name: str) -> tuple[int, bool]:
    """A new file, and whether it has `name`. A nameless one vanishes if its writer is killed."""
    try:
        return os.open(".", os.O_RDWR | os.O_TMPFILE, 0o666, dir_fd=folder), False
    except OSError as error:
        if error.errno not in (errno.EOPNOTSUPP, errno.EISDIR):
            raise
    return os.open(name, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=folder), True


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the name `path` only once it is whole on the disk."""
    draft = f".berth-{secrets.token_hex(8)}.tmp"
    with errors.explained(f'cannot save "{path}"'), contextlib.ExitStack() as stack:
        folder = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
        stack.callback(os.close, folder)
        fd, named = _open_draft(folder, draft)
        stack.callback(path.with_name(draft).unlink, missing_ok=True)
        with open(fd, "r+b") as file:
            with contextlib.suppress(FileNotFoundError):
                os.fchmod(fd, stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(fd)
            # A link cannot replace a file, so the draft has a name for a moment.
            if not named:
                os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=folder)
        os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
        os.fsync(folder)


def _choose_to_store(handle: Handle, sources: Sequence[Source]) -> dict[str, Source]:
    """Those whose bytes the file can stand for: each byte once, and in the order of the memory."""
    chosen, end = {}, 0
    for source in sorted(sources, key=lambda each: (each.address, -each.entry.size)):
        name, block = source.entry.name, query(source.address)
        if not block or _values.address(block.pool) != handle.pointer:
            raise errors.invalid(f"tensor {name!r} is not in the pool, and so has no backup")
        if source.in_order and source.address >= end:
            chosen[name], end = source, source.address + source.entry.size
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
            _frameworks.finish_work(handle)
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
