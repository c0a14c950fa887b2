# SPDX-License-Identifier: MIT
"""Between Python's values and the library's. ctypes would wrap a bad number round in silence."""

from __future__ import annotations

import ctypes
import dataclasses
import operator
import os
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, Literal, TypeVar, Union

from . import _abi, errors
from ._library import lib, text

Size = Union[int, str]
Nodes = Union[str, Sequence[str]]
Memory = Literal["device", "host", "shared"]
Grain = Literal["default", "coarse", "fine", "extended_fine", "kernarg"]
Tier = Literal["auto", "host", "disk", "discard"]

_T = TypeVar("_T")


def integer(value: int, what: str, low: int = 0, high: int = 2**64 - 1) -> int:
    value = operator.index(value)
    if not low <= value <= high:
        raise errors.invalid(f"{what} is {value}; it must be from {low} to {high}")
    return value


def size(value: Size | None, what: str) -> int:
    """None is 0. A string may end in K, M, G or T, which are powers of 1024, or in KiB..."""
    if not isinstance(value, str):
        return 0 if value is None else integer(value, what)
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?(?:([KMGT])(?:iB)?|B)?", value, re.IGNORECASE)
    if not match:
        raise errors.invalid(f'{what} is "{value}"; write bytes, or a size such as 512M or 1.5GiB')
    power = " KMGT".index((match[2] or " ").upper())
    return integer(int(Fraction(match[1]) * 1024**power), what)


def string(value: str | os.PathLike[str] | None) -> bytes | None:
    raw = None if value is None else os.fsencode(value)
    if raw and b"\0" in raw:
        raise errors.invalid(f"{value!r} holds a NUL; leave it out")
    return raw


def enum(prefix: str, name: str) -> int:
    values = _abi.ENUMS[prefix]
    if name not in values:
        raise errors.invalid(f"unknown {prefix.lower()} {name!r}; use one of: {', '.join(values)}")
    return values[name]


def enum_name(prefix: str, value: int) -> str:
    return next((name for name, each in _abi.ENUMS[prefix].items() if each == value), str(value))


def flags(prefix: str, **chosen: bool) -> int:
    return sum(_abi.FLAGS[prefix][name] for name, on in chosen.items() if on)


def flag_names(prefix: str, value: int) -> frozenset[str]:
    return frozenset(name for name, bit in _abi.FLAGS[prefix].items() if value & bit)


def node(name: str | None) -> int:
    if name is None:
        return 0
    if not isinstance(name, str):
        raise TypeError(f'a node is a name such as "cpu0" or "cuda1", not {name!r}')
    result = ctypes.c_int()
    lib.node_parse(string(name), ctypes.byref(result))
    return result.value


def node_name(number: int) -> str:
    name = ctypes.create_string_buffer(_abi.NODE_NAME_MAX)
    lib.node_name(number, name, len(name))
    return name.value.decode()


def optional_node_name(number: int) -> str | None:
    return node_name(number) if number else None


def split_node(name: str) -> tuple[str, int]:
    """Gives ("cuda", 1) for "cuda1"."""
    kind = name.rstrip("0123456789")
    return kind, int(name[len(kind) :])


def memory_name(info: Any) -> str:
    """On a CPU node every kind of memory is the host's."""
    return "host" if node_name(info.node).startswith("cpu") else enum_name("MEMORY", info.memory)


def listed(element: Any, call: Any, *arguments: object) -> list[Any]:
    """The answer of a call that ends in (entries, &count), with as much room as it needs."""
    count = ctypes.c_size_t(16)
    while True:
        entries = (element * count.value)(element())
        try:
            call(*arguments, entries, ctypes.byref(count))
        except errors.Error:
            if count.value <= len(entries):
                raise
        else:
            return list(entries[: count.value])


def nodes(names: Nodes) -> ctypes.Array[ctypes.c_int]:
    """From names, or from one list in numactl's syntax."""
    if isinstance(names, str):
        numbers = listed(ctypes.c_int, lib.nodes_parse, string(names))
    else:
        numbers = [node(name) for name in names]
    return (ctypes.c_int * len(numbers))(*numbers)


def ask(kind: Any, call: Any, *arguments: object) -> Any:
    """The struct that `call` fills in as its last argument."""
    answer = kind()
    call(*arguments, ctypes.byref(answer))
    return answer


def address(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def record(kind: type[_T], struct: Any, **converted: object) -> _T:
    """A dataclass whose other fields are the struct's, with None for what is unknown."""
    for field in dataclasses.fields(kind):
        if field.name not in converted:
            value = getattr(struct, field.name)
            known = text(value) if isinstance(value, bytes) else value
            converted[field.name] = None if known == _abi.UNKNOWN else known
    return kind(**converted)
