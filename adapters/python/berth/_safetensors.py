# SPDX-License-Identifier: MIT
"""The headers of safetensors files, and the index of a sharded model. Neither is trusted."""

from __future__ import annotations

import contextlib
import json
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO, NamedTuple

from . import errors

# The format's own bound on a header. It serves for an index too.
_MOST_JSON = 100_000_000
# The format cannot say that two names are one tensor, so this key of the metadata does.
_TIED = "berth.tied"
# Data that starts on a page can be read by direct I/O without a further copy.
_DATA_ALIGN = 4096


class Dtype(NamedTuple):
    bits: int
    torch: str | None
    numpy: str | None


DTYPES = {
    "BOOL": Dtype(8, "bool", "bool"),
    **{f"U{bits}": Dtype(bits, f"uint{bits}", f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": Dtype(bits, f"int{bits}", f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": Dtype(bits, f"float{bits}", f"float{bits}") for bits in (16, 32, 64)},
    "BF16": Dtype(16, "bfloat16", None),
    "C64": Dtype(64, "complex64", "complex64"),
    "F8_E4M3": Dtype(8, "float8_e4m3fn", None),
    "F8_E4M3FNUZ": Dtype(8, "float8_e4m3fnuz", None),
    "F8_E5M2": Dtype(8, "float8_e5m2", None),
    "F8_E5M2FNUZ": Dtype(8, "float8_e5m2fnuz", None),
    "F8_E8M0": Dtype(8, "float8_e8m0fnu", None),
    "F6_E2M3": Dtype(6, None, None),
    "F6_E3M2": Dtype(6, None, None),
    "F4": Dtype(4, "float4_e2m1fn_x2", None),
}


class Entry(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    offset: int  # from the start of the file
    size: int


class Shard(NamedTuple):
    file: BinaryIO
    entries: list[Entry]  # by offset
    tied: dict[str, str]  # from each further name to that of an entry


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turns the ValueError of a parser into an error that names the file."""
    try:
        yield
    except ValueError as error:
        raise errors.invalid(f'cannot load "{path}": {error}') from None


def _open(path: Path) -> BinaryIO:
    # Without O_NONBLOCK, opening a FIFO would wait for ever.
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise ValueError("it is not a regular file")
    return file


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = {}
    for key, value in pairs:
        if key in result:
            raise ValueError(f"the key {key!r} appears twice")
        result[key] = value
    return result


def _json_object(text: bytes | str, what: str) -> dict[str, Any]:
    try:
        result = json.loads(text, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not valid JSON: {error}") from None
    if not isinstance(result, dict):
        raise ValueError(f"{what} is not a JSON object")
    return result


def _is_string_map(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(each, str) for each in value.values())


def _is_counts(value: Any) -> bool:
    return isinstance(value, list) and all(type(each) is int and each >= 0 for each in value)


def _entry(name: str, fields: Any, data_start: int) -> Entry:
    fields = fields if isinstance(fields, dict) else {}
    dtype, shape, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise ValueError(f"tensor {name!r} has the unknown dtype {dtype!r}")
    if not _is_counts(shape):
        raise ValueError(f"the shape of tensor {name!r} is not a list of whole numbers")
    if not _is_counts(offsets) or len(offsets) != 2:
        raise ValueError(f"the data_offsets of tensor {name!r} are not a start and an end")
    # Even an empty tensor has strides, which must fit.
    bits = DTYPES[dtype].bits
    for length in shape:
        bits *= length or 1
        if bits >= 2**63:
            raise ValueError(f"the shape of tensor {name!r} overflows")
    bits, size = 0 if 0 in shape else bits, offsets[1] - offsets[0]
    if bits != 8 * size:
        raise ValueError(f"tensor {name!r} has {size} bytes, but {dtype}{shape} takes {bits} bits")
    return Entry(name, dtype, tuple(shape), data_start + offsets[0], size)


def _read_header(file: BinaryIO, file_size: int) -> dict[str, Any]:
    start = file.read(8)
    length = int.from_bytes(start, "little")
    if start == b"version ":
        raise ValueError('it is a pointer of Git LFS; run "git lfs pull"')
    if len(start) < 8:
        raise ValueError(f"it has {file_size} bytes, which is too few for a safetensors file")
    if length > _MOST_JSON:
        raise ValueError(
            f"its header would have {length} bytes, and {_MOST_JSON} is the most; "
            "is it a safetensors file?"
        )
    if 8 + length > file_size:
        raise ValueError(f"it is cut short: its header of {length} bytes runs past its end")
    return _json_object(file.read(length).decode(), "its header")


def _read_shard(file: BinaryIO) -> Shard:
    file_size = os.fstat(file.fileno()).st_size
    header = _read_header(file, file_size)
    metadata = header.pop("__metadata__", None) or {}
    if not _is_string_map(metadata):
        raise ValueError("its __metadata__ does not map strings to strings")
    end = file.tell()
    entries = [_entry(name, fields, end) for name, fields in header.items()]
    entries.sort(key=lambda entry: (entry.offset, entry.size))
    for entry in entries:
        if entry.offset != end:
            fault = "leaves a gap after" if entry.offset > end else "overlaps"
            raise ValueError(f"tensor {entry.name!r} {fault} what comes before it")
        end += entry.size
    if end != file_size:
        fault = "it is cut short" if end > file_size else "it has bytes to spare"
        raise ValueError(f"{fault}: its tensors end at byte {end}, and it has {file_size}")
    tied = _json_object(metadata.get(_TIED, "{}"), _TIED)
    if not _is_string_map(tied):
        raise ValueError(f"its {_TIED} does not map names to names")
    # Another program may have added or dropped tensors, and kept the metadata.
    tied = {name: first for name, first in tied.items() if name not in header and first in header}
    return Shard(file, entries, tied)


def _find_in_folder(folder: Path) -> Path:
    usual = ("model.safetensors", "model.safetensors.index.json")
    for pattern in (*usual, "[!.]*.safetensors.index.json", "[!.]*.safetensors"):
        found = sorted(folder.glob(pattern))
        if len(found) > 1:
            raise ValueError(f"it has both {found[0].name} and {found[1].name}; name one file")
        if found:
            return found[0]
    raise ValueError("it has no safetensors file, and no index of such files")


def _read_index(path: Path) -> dict[str, PurePosixPath]:
    """The shard of each tensor. That may be a link to elsewhere, as in Hugging Face's cache."""
    with _open(path) as file:
        if os.fstat(file.fileno()).st_size > _MOST_JSON:
            raise ValueError(f"an index may have at most {_MOST_JSON} bytes")
        names = _json_object(file.read(), "it").get("weight_map")
    if not names or not _is_string_map(names):
        raise ValueError("it has no weight_map from tensors to files")
    homes = {name: PurePosixPath(shard) for name, shard in names.items()}
    for shard in homes.values():
        if shard.is_absolute() or ".." in shard.parts or not shard.parts:
            raise ValueError(f"the shard {str(shard)!r} is not inside the index's folder")
    return homes


def open_shards(path: Path, files: contextlib.ExitStack) -> list[Shard]:
    """Checks all the files of a file, an index or a folder. They stay open until `files` ends."""

    def open_shard(path: Path) -> Shard:
        with _blaming(path):
            return _read_shard(files.enter_context(_open(path)))

    with _blaming(path):
        path = _find_in_folder(path) if path.is_dir() else path
    if path.suffix != ".json":
        return [open_shard(path)]
    with _blaming(path):
        homes = _read_index(path)
    shards = {home: open_shard(path.parent / home) for home in sorted(set(homes.values()))}
    with _blaming(path):
        found: dict[str, PurePosixPath] = {}
        for home, shard in shards.items():
            # Where several shards have a tensor, the index decides.
            shard.entries[:] = [e for e in shard.entries if homes.get(e.name, home) == home]
            for name in (*(entry.name for entry in shard.entries), *shard.tied):
                if found.setdefault(name, home) != home:
                    raise ValueError(f"tensor {name!r} is in both {found[name]} and {home}")
        for name in homes.keys() - found.keys():
            raise ValueError(f"tensor {name!r} is not in its shard, {homes[name]}")
    return list(shards.values())


def lay_out(
    entries: Sequence[Entry], tied: Mapping[str, str], metadata: Mapping[str, str]
) -> tuple[bytes, list[Entry]]:
    """The start of a file, and the entries with their offsets. Each is aligned to its type."""
    notes = {**metadata, _TIED: json.dumps(tied)} if tied else dict(metadata)
    if not _is_string_map(notes) or not all(isinstance(key, str) for key in notes):
        raise TypeError("the metadata must map strings to strings")
    header: dict[str, Any] = {"__metadata__": notes}
    placed, end = [], 0
    for entry in sorted(entries, key=lambda entry: -DTYPES[entry.dtype].bits):
        placed.append(entry._replace(offset=end))
        offsets = (end, end + entry.size)
        header[entry.name] = {"dtype": entry.dtype, "shape": entry.shape, "data_offsets": offsets}
        end += entry.size
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % _DATA_ALIGN)
    if len(text) > _MOST_JSON:
        raise errors.invalid(f"the header would have over {_MOST_JSON} bytes; save fewer tensors")
    start = len(text).to_bytes(8, "little") + text
    return start, [entry._replace(offset=len(start) + entry.offset) for entry in placed]
