# SPDX-License-Identifier: MIT
"""Keeps a name that a user chose from steering a terminal or forging a line of a log."""

from __future__ import annotations

import re

# The characters that lib/base/printable.h escapes, and the surrogates by which Python carries the
# bytes of a file name that are not UTF-8.
_UNPRINTABLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def _spell(match: re.Match[str]) -> str:
    stands_for_a_byte = "\udc80" <= match[0] <= "\udcff"
    raw = match[0].encode(errors="surrogateescape" if stands_for_a_byte else "surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in raw)


def printable(message: str) -> str:
    """Spells the bytes of each unprintable character as \\xNN, as the library's messages do."""
    return _UNPRINTABLE.sub(_spell, message)
