# SPDX-License-Identifier: MIT
"""Converts a PyTorch memory snapshot to a trace for "berth replay", without executing it.

python3 -m berth.snapshot SNAPSHOT [-o TRACE] [--device N]
"""

from __future__ import annotations

import argparse
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple, NoReturn, TextIO

from . import _pickle_data
from ._printable import printable

__all__ = ["Event", "SnapshotError", "read", "write"]

_COMMAND = "berth-snapshot"
_HOW_TO_MAKE_ONE = "a snapshot is the pickle that torch.cuda.memory._dump_snapshot() writes"

# Files that get mistaken for a snapshot, by how they begin. No snapshot begins in these ways.
_OTHER_FILES = {
    rb"\Z": "it is empty",
    rb"\x1f\x8b": "it is compressed with gzip; unpack it with gunzip",
    rb"BZh": "it is compressed with bzip2; unpack it with bunzip2",
    rb"\xfd7zXZ": "it is compressed with xz; unpack it with unxz",
    rb"\x28\xb5\x2f\xfd": "it is compressed with zstd; unpack it with unzstd",
    rb"PK\x03\x04": f"it is a zip archive, such as torch.save() writes; {_HOW_TO_MAKE_ONE}",
    rb"version https://git-lfs": 'it is a Git LFS pointer; "git lfs pull" fetches the file itself',
    rb"(\xef\xbb\xbf)?\s*[\[{]": f"it is JSON, such as the profiler writes; {_HOW_TO_MAKE_ONE}",
    rb"(\xef\xbb\xbf)?\s*<": f"it is a web page; {_HOW_TO_MAKE_ONE}",
    rb"(\xef\xbb\xbf)?(# berth-trace|op[,;\t]id)": 'it is a trace already; "berth replay" takes it',
}

# Protocols from 2 on begin with their number. The older ones begin with their outermost container.
_PICKLE_STARTS = (b"\x80", b"(", b"}", b"]")


class SnapshotError(ValueError):
    """The file is not a snapshot that can be converted."""


class Event(NamedTuple):
    """One row of a trace. A free has its block's size and stream."""

    op: Literal["alloc", "free"]
    id: int
    size: int
    stream: int


class _Block(NamedTuple):
    address: int
    size: int
    stream: int


def _number(record: dict[Any, Any], key: str, default: int | None = None) -> int:
    value = record.get(key, default)
    if type(value) is not int or not -(2**63) <= value < 2**64:
        raise SnapshotError(f'"{key}" is missing from a record, or is not a 64-bit integer')
    if value < 0 and key != "stream":
        raise SnapshotError(f'"{key}" is {value}, which is negative')
    return value


def _records(value: object, name: str) -> list[dict[Any, Any]]:
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise SnapshotError(f'"{name}" is missing, or is not a list of records')
    return value


def _pick_device(traces: list[Any], device: int | None) -> int:
    recorded = [index for index, trace in enumerate(traces) if trace]
    if not recorded:
        raise SnapshotError(
            "it has no history; call torch.cuda.memory._record_memory_history() before the work"
        )
    if device is None and len(recorded) == 1:
        return recorded[0]
    if device is None or device not in recorded:
        raise SnapshotError(f"it has history for devices {recorded}; choose one with --device")
    return device


def _history(trace: object) -> Iterator[tuple[bool, _Block]]:
    """Yields (is it an allocation, block). PyTorch reuses a block only at free_completed."""
    for entry in _records(trace, "device_traces"):
        action = entry.get("action")
        if action in ("alloc", "free_completed"):
            block = _Block(_number(entry, "addr"), _number(entry, "size"), _number(entry, "stream"))
            yield action == "alloc", block


def _final_blocks(segments: object, device: int) -> Iterator[_Block]:
    for segment in _records(segments, "segments"):
        if _number(segment, "device", 0) != device:
            continue
        address = _number(segment, "address")
        for block in _records(segment.get("blocks"), "blocks"):
            size = _number(block, "size")
            if block.get("state") != "inactive":
                requested = _number(block, "requested_size", size)
                yield _Block(address, requested, _number(segment, "stream"))
            address += size


def _older_blocks(final: Iterable[_Block], history: list[tuple[bool, _Block]]) -> list[_Block]:
    """What was live when the history began: the final state, with the history undone."""
    live = {block.address: block for block in final}
    for is_alloc, block in reversed(history):
        if is_alloc:
            live.pop(block.address, None)
        else:
            live[block.address] = block
    return sorted(live.values())


def _events(history: Iterable[tuple[bool, _Block]]) -> list[Event]:
    """Numbers the blocks and streams from 0, and adds a free for each block that is left."""
    events: list[Event] = []
    live: dict[int, Event] = {}
    streams: dict[int, int] = {}
    count = 0
    for is_alloc, block in history:
        if not block.size:
            continue
        if is_alloc == (block.address in live):
            what = "allocated" if is_alloc else "freed"
            raise SnapshotError(
                f"{block.address:#x} is {what} twice in a row; record without skip_actions"
            )
        if is_alloc:
            stream = streams.setdefault(block.stream, len(streams))
            live[block.address] = Event("alloc", count, block.size, stream)
            events.append(live[block.address])
            count += 1
        else:
            events.append(live.pop(block.address)._replace(op="free"))
    return events + [event._replace(op="free") for event in live.values()]


def _unpickle(data: bytes) -> object:
    """Names a file of another kind, since the pickle reader could only report a bad opcode."""
    for start, explanation in _OTHER_FILES.items():
        if re.match(start, data):
            raise SnapshotError(explanation)
    if not data.startswith(_PICKLE_STARTS):
        raise SnapshotError(f"it is not a pickle; {_HOW_TO_MAKE_ONE}")
    return _pickle_data.load(data)


def _convert(snapshot: object, device: int | None) -> list[Event]:
    if not isinstance(snapshot, dict) or not isinstance(snapshot.get("device_traces"), list):
        raise SnapshotError('it has no "device_traces"; use torch.cuda.memory._dump_snapshot()')
    device = _pick_device(snapshot["device_traces"], device)
    history = list(_history(snapshot["device_traces"][device]))
    older = _older_blocks(_final_blocks(snapshot.get("segments"), device), history)
    return _events([(True, block) for block in older] + history)


def read(path: str | os.PathLike[str], device: int | None = None) -> list[Event]:
    """Returns one device's allocations and frees, with the sizes that were requested.

    Blocks older than the history open the trace, and those left at its end get closing frees.
    `device` is needed only if several have a history.
    """
    data = Path(path).read_bytes()
    try:
        return _convert(_unpickle(data), device)
    except ValueError as error:
        raise SnapshotError(printable(f"cannot convert {os.fspath(path)}: {error}")) from error


def write(events: Iterable[Event], file: TextIO) -> None:
    """Writes `events` as "op,id,size,stream" rows."""
    file.write("op,id,size,stream\n")
    for event in events:
        size = event.size if event.op == "alloc" else ""
        file.write(f"{event.op},{event.id},{size},{event.stream}\n")


def _summary(events: Sequence[Event]) -> str:
    live = peak = 0
    for event in events:
        live += event.size if event.op == "alloc" else -event.size
        peak = max(peak, live)
    return f"{len(events) // 2:,} allocations, peak live {peak:,} bytes"


def _fail(message: str) -> int:
    print(f"{_COMMAND}: {printable(message)}", file=sys.stderr)
    return 1


class _Parser(argparse.ArgumentParser):
    """argparse quotes the arguments that it refuses, and those are file names too."""

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def main(argv: Sequence[str] | None = None) -> int:
    parser = _Parser(
        prog=_COMMAND,
        description='Convert a PyTorch memory snapshot to a trace for "berth replay".',
    )
    parser.add_argument("snapshot", help="written by torch.cuda.memory._dump_snapshot()")
    parser.add_argument("-o", "--output", metavar="TRACE", help="default: standard output")
    parser.add_argument("--device", type=int, metavar="N", help="if several GPUs have a history")
    args = parser.parse_args(argv)
    try:
        events = read(args.snapshot, args.device)
        if args.output:
            with open(args.output, "w", encoding="ascii") as file:
                write(events, file)
        else:
            write(events, sys.stdout)
            sys.stdout.flush()
    except SnapshotError as error:
        return _fail(str(error))
    except OSError as error:
        return _fail(f"{error.filename or args.output or 'standard output'}: {error.strerror}")
    except MemoryError:
        return _fail(f"there is not enough memory for {args.snapshot}")
    print(_summary(events), file=sys.stderr)
    return 0


if __name__ == "__main__":
    sys.exit(main())
