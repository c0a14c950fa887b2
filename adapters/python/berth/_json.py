# SPDX-License-Identifier: MIT
"""Reads a large JSON object member by member.

json.loads() builds all of its input before any of it can be checked, and text such as [[],[],...]
takes 24 times its size then. Here the caller checks each member before the next one is read.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import Any

_SPACE = re.compile(r"[ \t\n\r]*")
# A value is decoded from the shortest of these lengths that holds it.
_WINDOWS = (1 << 8, 1 << 12, 1 << 16, 1 << 20)
_decode = json.JSONDecoder().raw_decode


class Reader:
    """A position in `text`. Its errors are ValueErrors that call the text `what`."""

    def __init__(self, text: str, what: str) -> None:
        self._text, self._what, self._at = text, what, 0

    def _invalid(self, fault: str) -> ValueError:
        return ValueError(f"{self._what} is not valid JSON: {fault} at character {self._at}")

    def peek(self) -> str:
        """The next character that is no space, or "" at the end."""
        space = _SPACE.match(self._text, self._at)
        self._at = space.end() if space else self._at
        return self._text[self._at : self._at + 1]

    def _take(self, characters: str) -> str:
        found = self.peek()
        if not found or found not in characters:
            raise self._invalid(f"expecting {' or '.join(characters)}")
        self._at += 1
        return found

    def string(self) -> str:
        if self.peek() != '"':
            raise self._invalid("expecting a string")
        try:
            result, self._at = _decode(self._text, self._at)
        except ValueError:
            raise self._invalid("a damaged string") from None
        return str(result)

    def value(self) -> Any:
        """Any value of up to 1 MiB."""
        self.peek()
        for window in _WINDOWS:
            try:
                result, length = _decode(self._text[self._at : self._at + window])
            except (ValueError, RecursionError):
                continue
            self._at += length
            return result
        raise self._invalid("a damaged or overlong value")

    def keys(self) -> Iterator[str]:
        """Those of the object that starts here. The caller reads the value after each."""
        if self.peek() != "{":
            self.value()
            raise ValueError(f"{self._what} is not a JSON object")
        self._take("{")
        more = self.peek() != "}" or not self._take("}")
        while more:
            key = self.string()
            self._take(":")
            yield key
            more = self._take(",}") == ","

    def strings(self, fault: str) -> Iterator[tuple[str, str]]:
        """The members of an object of strings. Anything else is refused with `fault`."""
        if self.peek() != "{":
            raise ValueError(fault)
        for key in self.keys():
            if self.peek() != '"':
                raise ValueError(fault)
            yield key, self.string()

    def end(self) -> None:
        if self.peek():
            raise self._invalid("extra data")
