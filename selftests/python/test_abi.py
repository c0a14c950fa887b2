# SPDX-License-Identifier: MIT
"""What the package and the adapter declare, against Berth's and NumPy's headers."""

import ctypes
import os
import subprocess
import sysconfig
import unittest
from pathlib import Path

import numpy

import berth
from berth import _abi, _numpy
from berth._library import lib

SOURCE = Path(os.environ["BERTH_SRC"])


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
            f"BERTH_{name} == {value}u" for name, value in vars(_abi).items() if type(value) is int
        ]
        for struct in vars(_abi).values():
            if isinstance(struct, type) and hasattr(struct, "_fields_"):
                name = struct.__doc__
                claims.append(f"sizeof({name}) >= {ctypes.sizeof(struct)}")
                for field, *_ in struct._fields_:
                    ours = getattr(struct, field)
                    claims.append(f"offsetof({name}, {field}) == {ours.offset}")
                    claims.append(f"sizeof((({name} *)0)->{field}) == {ours.size}")
        for prefix, values in [*_abi.ENUMS.items(), *_abi.FLAGS.items()]:
            claims += [f"BERTH_{prefix}_{name.upper()} == {each}" for name, each in values.items()]
        self.assertGreater(len(claims), 400)
        self.assert_in_c([str(header) for header in SOURCE.glob("uapi/berth/*.h")], claims)

    def test_a_call_refuses_a_pointer_to_another_struct(self) -> None:
        pool = berth.Pool()
        with self.assertRaisesRegex(ctypes.ArgumentError, "PoolStats"):
            lib.pool_stats(pool._live(), ctypes.byref(_abi.PoolInfo()))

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
