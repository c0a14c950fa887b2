# SPDX-License-Identifier: MIT
"""What the package and the adapter declare, against Berth's and NumPy's headers."""

import ctypes
import os
import re
import subprocess
import sysconfig
import unittest
from pathlib import Path

import numpy

from berth import _abi, _numpy

SOURCE = Path(os.environ["BERTH_SRC"])
SCALARS = {"int": "i", "size_t": "z", "uint64_t": "q", "void": "v"}


def type_code(declaration: str) -> str:
    if "*" in declaration:
        return "s" if declaration.startswith("const char *") else "p"
    return "i" if declaration.startswith("enum") else SCALARS[declaration.split()[0]]


class Abi(unittest.TestCase):
    def assert_in_c(self, headers: list[str], claims: list[str]) -> None:
        lines = [f"#include <{header}>" for header in headers]
        lines += [f'_Static_assert({claim}, "");' for claim in claims]
        folders = [SOURCE, SOURCE / "uapi", numpy.get_include(), sysconfig.get_path("include")]
        command = ["cc", "-fsyntax-only", "-xc", "-", *(f"-I{folder}" for folder in folders)]
        result = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
        self.assertEqual(0, result.returncode, result.stderr)

    def test_structs_and_constants_match_the_headers(self) -> None:
        claims = [
            f"BERTH_UNKNOWN == {_abi.UNKNOWN}u",
            f"BERTH_NODE_NAME_MAX == {_abi.NODE_NAME_MAX}",
        ]
        for struct in _abi.Sized.__subclasses__():
            name = "struct berth" + re.sub("[A-Z]", lambda m: "_" + m[0].lower(), struct.__name__)
            claims.append(f"sizeof({name}) >= {ctypes.sizeof(struct)}")
            for field, *_ in struct._fields_:
                ours = getattr(struct, field)
                claims.append(f"offsetof({name}, {field}) == {ours.offset}")
                claims.append(f"sizeof((({name} *)0)->{field}) == {ours.size}")
        for table, form in ((_abi.ENUMS, "{}"), (_abi.FLAGS, "1 << {}")):
            for prefix, names in table.items():
                for index, name in enumerate(names.upper().split()):
                    claims.append(f"BERTH_{prefix}_{name} == {form.format(index)}")
        self.assert_in_c(["berth.h"], claims)

    def test_calls_match_the_headers(self) -> None:
        headers = "".join(path.read_text() for path in SOURCE.glob("uapi/**/*.h"))
        declared = {}
        for result, name, rest in re.findall(
            r"BERTH_API ([^(;]*?)berth_(\w+)\((.*?)\);", headers, re.S
        ):
            if name in _abi.CALLS:
                parameters = [] if rest == "void" else [each.strip() for each in rest.split(",")]
                declared[name] = "".join(map(type_code, [result, *parameters]))
        self.assertEqual(set(), declared.items() ^ _abi.CALLS.items())

    def test_the_handler_matches_numpys_header(self) -> None:
        claims = ["sizeof(struct numpy_handler) == sizeof(PyDataMem_Handler)"]
        calls = [f"allocator.{name}" for name in ("ctx", "malloc", "calloc", "realloc", "free")]
        for field in ("name", "version", *calls):
            ours, theirs = "struct numpy_handler", "PyDataMem_Handler"
            claims.append(f"offsetof({ours}, {field}) == offsetof({theirs}, {field})")
            types = ", ".join(f"__typeof__((({kind} *)0)->{field})" for kind in (ours, theirs))
            claims.append(f"__builtin_types_compatible_p({types})")
        self.assert_in_c(["Python.h", "numpy/ndarraytypes.h", "adapters/numpy_abi.h"], claims)

        table = Path(numpy.get_include(), "numpy/__multiarray_api.h").read_text()
        self.assertRegex(table, rf"define PyDataMem_SetHandler [^#]*\[{_numpy.SET_HANDLER}\]")
