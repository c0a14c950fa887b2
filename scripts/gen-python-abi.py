#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""gen-python-abi.py [--check]: writes the Python package's _abi.py from the headers in uapi/.

With --check it only tells whether that file is up to date. It reads the plain C that those headers
are written in, and stops at a declaration that it does not understand.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parent.parent
OUTPUT = SOURCE / "adapters/python/berth/_abi.py"

HEAD = '''\
# SPDX-License-Identifier: MIT
"""The C interface as ctypes sees it. Do not edit: scripts/gen-python-abi.py writes this file."""

# ruff: noqa: E501
# fmt: off

from __future__ import annotations

import ctypes as c
from typing import Any


class Sized(c.Structure):
    """A struct that begins with its size."""

    def __init__(self, **values: Any) -> None:
        super().__init__(c.sizeof(self), **values)
'''

SCALARS = {
    "void": "None",
    "char": "c.c_char",
    "int": "c.c_int",
    "unsigned int": "c.c_uint",
    "double": "c.c_double",
    "size_t": "c.c_size_t",
    **{f"{u}int{bits}_t": f"c.c_{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)},
}
POINTERS = {"None": "c.c_void_p", "c.c_char": "c.c_char_p"}


def read_headers() -> str:
    paths = [SOURCE / "uapi/berth.h", *sorted(SOURCE.glob("uapi/berth/*.h"))]
    text = "".join(path.read_text() for path in paths).replace("\\\n", "")
    return re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)


def class_name(tag: str) -> str:
    return tag.removeprefix("berth_").title().replace("_", "")


def ctype(spelling: str) -> str:
    base = " ".join(re.sub(r"\bconst\b|\*", " ", spelling).split())
    if base.startswith("struct berth_"):
        result = class_name(base.split()[1])
    elif base.startswith("struct "):
        result = "None"  # Another library's, and so only ever pointed to.
    else:
        result = "c.c_uint" if base.startswith("enum ") else SCALARS.get(base, "")
    if not result:
        sys.exit(f'gen-python-abi.py: add the type "{base}" to SCALARS')
    for _ in range(spelling.count("*")):
        result = POINTERS.get(result, f"c.POINTER({result})")
    return result


def signature(result: str, parameters: str) -> str:
    """The result's type, and then those of the parameters."""
    listed = [] if parameters.strip() == "void" else re.split(r",(?![^(]*\))", parameters)
    return ", ".join([ctype(result), *(declaration(each)[1] for each in listed)])


def declaration(text: str) -> tuple[str, str]:
    """The name and the type of one field or parameter."""
    text = " ".join(text.split())
    if match := re.fullmatch(r"(.+?)\(\*(\w+)\)\((.*)\)", text):
        return match[2], f"c.CFUNCTYPE({signature(match[1], match[3])})"
    if match := re.fullmatch(r"([\w *]+?[ *])(\w+)(?:\[(?:BERTH_)?(\w+)\])?", text):
        return match[2], ctype(match[1]) + (f" * {match[3]}" if match[3] else "")
    sys.exit(f'gen-python-abi.py: cannot read the declaration "{text}"')


def constants(text: str) -> Iterator[str]:
    for name, value in re.findall(r"^#define BERTH_(\w+) +(\d+|UINT64_MAX)\s*$", text, re.M):
        if not name.startswith("VERSION_"):
            yield f"{name} = {value.replace('UINT64_MAX', '2**64 - 1')}"


def enums(text: str) -> dict[str, dict[str, int]]:
    found = {}
    for body in re.findall(r"^enum \w+ \{(.*?)\}", text, re.DOTALL | re.M):
        values, value = {}, -1
        for name, given in re.findall(r"BERTH_(\w+)(?:\s*=\s*([^,]+))?", body):
            value = values[name] = int(given, 0) if given else value + 1
        prefix = os.path.commonprefix(list(values)).rpartition("_")[0]
        found[prefix] = {name[len(prefix) + 1 :].lower(): each for name, each in values.items()}
    return found


def flags(text: str) -> dict[str, dict[str, int]]:
    found: dict[str, dict[str, int]] = {}
    pattern = r"^#define BERTH_([A-Z]+)_(\w+)\s+\(1U(?:LL)? << (\d+)\)"
    for prefix, name, bit in re.findall(pattern, text, re.M):
        found.setdefault(prefix, {})[name.lower()] = 1 << int(bit)
    return found


def table(name: str, groups: dict[str, dict[str, int]]) -> Iterator[str]:
    yield f"{name} = {{"
    for prefix, values in groups.items():
        entries = ", ".join(f'"{key}": {value}' for key, value in values.items())
        yield f'    "{prefix}": {{{entries}}},'
    yield "}"


def structs(text: str) -> Iterator[str]:
    """All classes come before any fields, as a struct may point to a later one."""
    bodies = dict(re.findall(r"^struct (berth_\w+) \{(.*?)^\};", text, re.DOTALL | re.M))
    for tag in sorted(set(re.findall(r"struct (berth_\w+)", text))):
        base = "Sized" if "size_t sz;" in bodies.get(tag, "") else "c.Structure"
        yield f'\n\nclass {class_name(tag)}({base}):\n    """struct {tag}"""'
    yield "\n"
    for tag, body in bodies.items():
        yield f"{class_name(tag)}._fields_ = ["
        for field in body.split(";")[:-1]:
            yield '    ("{}", {}),'.format(*declaration(field))
        yield "]"


def calls(text: str) -> Iterator[str]:
    yield "CALLS: dict[str, list[Any]] = {"
    pattern = r"^BERTH_API ([^(;]*?)berth_(\w+)\((.*?)\);"
    for result, name, parameters in re.findall(pattern, text, re.DOTALL | re.M):
        yield f'    "{name}": [{signature(result, parameters)}],'
    yield "}"


def module(text: str) -> Iterator[str]:
    yield HEAD + "\n"
    yield from constants(text)
    yield "\n# Names and their values, by the prefix that they have in C."
    yield from table("ENUMS", enums(text))
    yield from table("FLAGS", flags(text))
    yield from structs(text)
    yield "\n# The result, then the parameters. An int as a result is a negative errno on failure."
    yield from calls(text)


def main() -> None:
    fresh = "\n".join(module(read_headers())) + "\n"
    if not sys.argv[1:]:
        OUTPUT.write_text(fresh)
    elif sys.argv[1:] != ["--check"]:
        sys.exit(__doc__)
    elif OUTPUT.read_text() != fresh:
        sys.exit(f"{OUTPUT.name} is behind the headers; run scripts/gen-python-abi.py")


if __name__ == "__main__":
    main()
