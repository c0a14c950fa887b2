# SPDX-License-Identifier: MIT
"""Tells which memory of the process is still an unchanged view of a file."""

from __future__ import annotations

import bisect
import contextlib
import mmap
import os
import sys
from pathlib import Path
from typing import BinaryIO, NamedTuple

from . import _safetensors

# The flags in the last byte of an entry of /proc/self/pagemap, which is in the machine's order.
_PRESENT, _SWAPPED, _OF_FILE = 0x80, 0x40, 0x20
_ENTRY = 8
_UNWRITTEN = bytes(n for n in range(256) if n & _OF_FILE or not n & (_PRESENT | _SWAPPED))


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    inode: int
    path: bytes

    def open(self) -> BinaryIO | None:
        """None if the name no longer leads to the file that is mapped."""
        with contextlib.suppress(OSError, ValueError):
            file = _safetensors.open_regular(Path(os.fsdecode(self.path)))
            # Btrfs and overlayfs give another device here than in the table of mappings.
            if os.fstat(file.fileno()).st_ino == self.inode:
                return file
            file.close()
        return None


def _private_file_mappings() -> list[Mapping]:
    found = []
    with open("/proc/self/maps", "rb") as table:
        for line in table:
            span, rights, offset, _, inode, *path = line.rstrip(b"\n").split(maxsplit=5)
            if path and int(inode) and rights.endswith(b"p"):
                start, end = (int(each, 16) for each in span.split(b"-"))
                found.append(Mapping(start, end, int(offset, 16), int(inode), path[0]))
    return found


def _is_unwritten(pagemap: int, address: int, size: int) -> bool:
    """A write to a private mapping replaces the file's page with an anonymous one."""
    first, last = address // mmap.PAGESIZE, (address + size - 1) // mmap.PAGESIZE
    entries = os.pread(pagemap, (last + 1 - first) * _ENTRY, first * _ENTRY)
    flags = entries[_ENTRY - 1 if sys.byteorder == "little" else 0 :: _ENTRY]
    return len(flags) == last + 1 - first and not flags.translate(None, _UNWRITTEN)


def in_files(spans: set[tuple[int, int]]) -> dict[Mapping, list[tuple[int, int]]]:
    """Those of the addresses and sizes whose bytes a file has, by their mapping and in order."""
    found: dict[Mapping, list[tuple[int, int]]] = {}
    # A sandbox may lack the page map, and then nothing is known to be in a file.
    with contextlib.suppress(OSError), open("/proc/self/pagemap", "rb", buffering=0) as pagemap:
        mappings = _private_file_mappings()
        starts = [mapping.start for mapping in mappings]
        for address, size in sorted(spans):
            mapping = mappings[bisect.bisect(starts, address) - 1]
            inside = size and mapping.start <= address and address + size <= mapping.end
            if inside and _is_unwritten(pagemap.fileno(), address, size):
                found.setdefault(mapping, []).append((address, size))
    return found
