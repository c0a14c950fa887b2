# SPDX-License-Identifier: MIT
"""Reads the plain data in a pickle. No unpickler sees it, so nothing in it can run."""

from __future__ import annotations

import io
import pickletools
from typing import Any

# Opcodes whose argument is the value.
_LITERALS = frozenset(
    "INT BININT BININT1 BININT2 LONG LONG1 LONG4 FLOAT BINFLOAT UNICODE SHORT_BINUNICODE "
    "BINUNICODE BINUNICODE8 SHORT_BINBYTES BINBYTES BINBYTES8".split()
)
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class _CodeError(ValueError):
    """The pickle asks for an object to be imported, called or built."""


class _Reader:
    """Pickle's stack machine, with only the opcodes that build plain data."""

    def __init__(self) -> None:
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, Any] = {}

    def take(self, count: int) -> list[Any]:
        if count > len(self.stack):
            raise IndexError(count)
        return self.take_from(len(self.stack) - count)

    def take_from(self, start: int) -> list[Any]:
        items = self.stack[start:]
        del self.stack[start:]
        return items

    def take_marked(self) -> list[Any]:
        return self.take_from(self.marks.pop())

    def append(self, items: list[Any]) -> None:
        list.extend(self.stack[-1], items)

    def update(self, items: list[Any]) -> None:
        # Hashing a deeply nested tuple would overflow the interpreter's C stack.
        if len(items) % 2 or any(isinstance(key, tuple) for key in items[::2]):
            raise TypeError
        dict.update(self.stack[-1], zip(items[::2], items[1::2]))

    def step(self, name: str, arg: Any) -> None:
        if name in ("BINGET", "LONG_BINGET", "GET"):
            self.stack.append(self.memo[arg])
        elif name in _LITERALS:
            self.stack.append(arg)
        elif name == "MEMOIZE":
            self.memo[len(self.memo)] = self.stack[-1]
        elif name in ("BINPUT", "LONG_BINPUT", "PUT"):
            self.memo[arg] = self.stack[-1]
        elif name == "MARK":
            self.marks.append(len(self.stack))
        elif name in ("EMPTY_DICT", "DICT"):
            items = self.take_marked() if name == "DICT" else []
            self.stack.append({})
            self.update(items)
        elif name in ("SETITEM", "SETITEMS"):
            self.update(self.take(2) if name == "SETITEM" else self.take_marked())
        elif name in ("EMPTY_LIST", "LIST"):
            self.stack.append(self.take_marked() if name == "LIST" else [])
        elif name in ("APPEND", "APPENDS"):
            self.append(self.take(1) if name == "APPEND" else self.take_marked())
        elif name == "TUPLE":
            self.stack.append(tuple(self.take_marked()))
        elif name in _TUPLES:
            self.stack.append(tuple(self.take(_TUPLES[name])))
        elif name in _CONSTANTS:
            self.stack.append(_CONSTANTS[name])
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise _CodeError(f"opcode {name} is not plain data, and loading it could run code")


def load(data: bytes) -> object:
    """Returns dicts, lists, tuples, strings and numbers. Anything else is a ValueError."""
    reader = _Reader()
    stream = io.BytesIO(data)
    try:
        for opcode, arg, _ in pickletools.genops(stream):
            reader.step(opcode.name, arg)
        return reader.stack[-1]
    except _CodeError:
        raise
    except (LookupError, TypeError, OverflowError, ValueError) as error:
        # pickletools gives a ValueError both for bad bytes and for running out of them.
        if isinstance(error, ValueError) and stream.tell() == len(data):
            raise ValueError(f"it is cut short after {len(data):,} bytes") from error
        raise ValueError(f"it is damaged near byte {stream.tell():,}") from error
