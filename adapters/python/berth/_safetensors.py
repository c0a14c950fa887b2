# SPDX-License-Identifier: MIT
"""The headers of safetensors files, which are not trusted."""

from __future__ import annotations

import contextlib
import json
import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from . import _json, errors
from .errors import quoted

# The format's own bound on a header. It serves for an index too.
MOST_JSON = 100_000_000
# The format cannot say that two names are one tensor, so this key of the metadata does.
_TIED = "berth.tied"
# Data that starts on a page can be read by direct I/O without a further copy.
_DATA_ALIGN = 4096
# As in NumPy 2, and in PyTorch's kernels.
_MOST_DIMENSIONS = 64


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
    path: Path
    stamp: tuple[int, ...]  # of the file whose header was read
    entries: list[Entry]  # by offset
    tied: dict[str, str]  # from each further name to that of an entry

    @contextlib.contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        """A model may have more shards than the process may open, so each opens in its turn."""
        with blaming(self.path), open_regular(self.path) as file:
            if _stamp(file) != self.stamp:
                raise ValueError("it has changed since its header was read; try again")
            yield file


def blaming(path: Path) -> contextlib.AbstractContextManager[None]:
    return errors.explained(f'cannot load "{path}"')


def open_regular(path: Path) -> BinaryIO:
    # Without O_NONBLOCK, opening a FIFO would wait for ever.
    file = open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise ValueError("it is not a regular file")
    return file


def _stamp(file: BinaryIO) -> tuple[int, ...]:
    status = os.fstat(file.fileno())
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns


def _is_counts(value: Any) -> bool:
    return isinstance(value, list) and all(type(each) is int and each >= 0 for each in value)


def _entry(name: str, fields: Any, data_start: int) -> Entry:
    fields = fields if isinstance(fields, dict) else {}
    dtype, shape, offsets = (fields.get(key) for key in ("dtype", "shape", "data_offsets"))
    if not isinstance(dtype, str) or dtype not in DTYPES:
        raise ValueError(f"tensor {quoted(name)} has the unknown dtype {quoted(dtype)}")
    if not _is_counts(shape):
        raise ValueError(f"the shape of tensor {quoted(name)} is not a list of whole numbers")
    if len(shape) > _MOST_DIMENSIONS:
        raise ValueError(f"tensor {quoted(name)} has over {_MOST_DIMENSIONS} dimensions")
    if not _is_counts(offsets) or len(offsets) != 2 or max(offsets) >= 2**63:
        raise ValueError(f"the data_offsets of tensor {quoted(name)} are not a start and an end")
    # Even an empty tensor has strides, which must fit.
    bits = DTYPES[dtype].bits
    for length in shape:
        bits *= length or 1
        if bits >= 2**63:
            raise ValueError(f"the shape of tensor {quoted(name)} overflows")
    bits, size = 0 if 0 in shape else bits, offsets[1] - offsets[0]
    if bits != 8 * size:
        raise ValueError(
            f"tensor {quoted(name)} has {size} bytes, but {dtype}{shape} takes {bits} bits"
        )
    return Entry(name, sys.intern(dtype), tuple(shape), data_start + offsets[0], size)


def _read_header(file: BinaryIO, file_size: int) -> _json.Reader:
    start = file.read(8)
    length = int.from_bytes(start, "little")
    if start == b"version ":
        raise ValueError('it is a pointer of Git LFS; run "git lfs pull"')
    if len(start) < 8:
        raise ValueError(f"it has {file_size} bytes, which is too few for a safetensors file")
    if length > MOST_JSON:
        raise ValueError(
            f"its header would have {length} bytes, and {MOST_JSON} is the most; "
            "is it a safetensors file?"
        )
    if 8 + length > file_size:
        raise ValueError(f"it is cut short: its header of {length} bytes runs past its end")
    return _json.Reader(file.read(length).decode(), "its header")


def _read_ties(header: _json.Reader) -> str:
    """Checks the metadata, and returns its record of tied names, which is JSON again."""
    ties, fault = "{}", "its __metadata__ does not map strings to strings"
    if header.peek() == "n" and header.value() is None:
        return ties
    for key, value in header.strings(fault):
        ties = value if key == _TIED else ties
    return ties


def _check_layout(entries: list[Entry], start: int, file_size: int) -> None:
    end = start
    for entry in entries:
        if entry.offset != end:
            fault = "leaves a gap after" if entry.offset > end else "overlaps"
            raise ValueError(f"tensor {quoted(entry.name)} {fault} what comes before it")
        end += entry.size
    if end != file_size:
        fault = "it is cut short" if end > file_size else "it has bytes to spare"
        raise ValueError(f"{fault}: its tensors end at byte {end}, and it has {file_size}")


def read_shard(path: Path) -> Shard:
    with blaming(path), open_regular(path) as file:
        stamp, file_size = _stamp(file), os.fstat(file.fileno()).st_size
        header, start = _read_header(file, file_size), file.tell()
        named: dict[str, Entry] = {}
        ties = "{}"
        for name in header.keys():  # noqa: SIM118
            if name in named:
                raise ValueError(f"the key {quoted(name)} appears twice")
            if name == "__metadata__":
                ties = _read_ties(header)
            else:
                named[name] = _entry(name, header.value(), start)
        header.end()
        entries = sorted(named.values(), key=lambda entry: (entry.offset, entry.size))
        _check_layout(entries, start, file_size)
        pairs = _json.Reader(ties, _TIED).strings(f"its {_TIED} does not map names to names")
        # Another program may have added or dropped tensors, and kept the metadata.
        tied = {name: first for name, first in pairs if name not in named and first in named}
    return Shard(path, stamp, entries, tied)


def lay_out(
    entries: Sequence[Entry], tied: Mapping[str, str], metadata: Mapping[str, str]
) -> tuple[bytes, list[Entry]]:
    """The start of a file, and the entries with their offsets. Each is aligned to its type."""
    notes = {**metadata, _TIED: json.dumps(tied)} if tied else dict(metadata)
    if not all(isinstance(each, str) for each in (*notes, *notes.values())):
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
    if len(text) > MOST_JSON:
        raise errors.invalid(f"the header would have over {MOST_JSON} bytes; save fewer tensors")
    start = len(text).to_bytes(8, "little") + text
    return start, [entry._replace(offset=len(start) + entry.offset) for entry in placed]
