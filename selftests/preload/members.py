# SPDX-License-Identifier: MIT
"""What "berth ps" says of a program."""

import json
import subprocess


def pools_in(thing):
    if isinstance(thing, dict):
        if "evictions" in thing:
            yield thing
        yield from pools_in(list(thing.values()))
    elif isinstance(thing, list):
        for item in thing:
            yield from pools_in(item)


def pool_of(pid):
    answer = json.loads(subprocess.check_output(["berth", "ps", "--json"]))
    (pool,) = (p for p in pools_in(answer) if p["pid"] == pid and p["name"] == "program")
    return pool
