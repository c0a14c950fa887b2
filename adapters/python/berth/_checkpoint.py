# SPDX-License-Identifier: MIT
"""Which files make up a checkpoint, and which of them gives each tensor."""

from __future__ import annotations

import os
import re
from pathlib import Path, PurePosixPath

from . import _json, _safetensors, errors
from ._safetensors import MOST_JSON, Shard, blaming
from .errors import quoted

# In the order of preference. A variant, such as fp16, counts only where there is nothing else.
_PATTERNS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "diffusion_pytorch_model.safetensors",
    "[!.]*.safetensors.index.json",
    "[!.]*.safetensors.index.*.json",
    "[!.]*.safetensors",
)
# Releases of transformers put a variant before the number, or after it.
_NUMBERED = re.compile(r"(.*-)([0-9]{1,9})(-of-([0-9]{1,9})\..*)")


def _numbered_set(found: list[Path]) -> list[Path] | None:
    """`found`, if those are all the shards of one numbered set. A missing one is an error."""
    matches = [match for path in found if (match := _NUMBERED.fullmatch(path.name))]
    if len(matches) < len(found) or len({match.group(1, 3) for match in matches}) > 1:
        return None
    stem, digits, end, total = matches[0].groups()
    numbers = {int(match[2]) for match in matches}
    # Of the sets that count from 0, some end at the total and some before it.
    for number in range(1, int(total) + (0 not in numbers)):
        if number not in numbers:
            name = f"{stem}{number:0{len(digits)}}{end}"
            raise errors.missing(f"its shard {quoted(name)} is missing")
    return found


def _find_in_folder(folder: Path) -> list[Path]:
    for pattern in _PATTERNS:
        found = sorted(folder.glob(pattern))
        if not found:
            continue
        if _numbered_set(found) or len(found) == 1:
            return found
        other = next((each for each in found[1:] if not _NUMBERED.fullmatch(each.name)), found[-1])
        raise ValueError(
            f"it has both {found[0].name} and {other.name}; name one whole file, or one index"
        )
    if (folder / "model_index.json").exists():
        raise ValueError("it holds a pipeline; use Pool.from_pretrained(), or name a subfolder")
    raise ValueError("it has no safetensors file, and no index of such files")


def _shard_path(folder: Path, name: str) -> Path:
    """The shard may be a link to elsewhere, as in Hugging Face's cache."""
    inside = PurePosixPath(name[: os.pathconf(folder, "PC_PATH_MAX")])
    if inside.is_absolute() or ".." in inside.parts or not inside.parts:
        raise ValueError(f"the shard {quoted(name)} is not inside the index's folder")
    if not os.path.exists(folder / inside):
        raise errors.missing(f"its shard {quoted(name)} is missing")
    return folder / inside


def _read_index(path: Path) -> dict[str, Path]:
    """The shard of each tensor."""
    with _safetensors.open_regular(path) as file:
        if os.fstat(file.fileno()).st_size > MOST_JSON:
            raise ValueError(f"an index may have at most {MOST_JSON} bytes")
        reader = _json.Reader(file.read().decode("utf-8-sig"), "it")
    fault = "it has no weight_map from tensors to files"
    homes: dict[str, Path] = {}
    shards: dict[str, Path] = {}
    for key in reader.keys():  # noqa: SIM118
        if key != "weight_map":
            reader.value()
            continue
        for name, shard in reader.strings(fault):
            if name in homes:
                raise ValueError(f"the key {quoted(name)} appears twice")
            if shard not in shards:
                shards[shard] = _shard_path(path.parent, shard)
            homes[name] = shards[shard]
    reader.end()
    if not homes:
        raise ValueError(fault)
    return homes


def _keep_own(shard: Shard, homes: dict[str, Path]) -> Shard:
    """Where several shards have a tensor, the index decides."""
    entries = {entry.name: entry for entry in shard.entries}
    kept = {
        name: each for name, each in entries.items() if homes.get(name, shard.path) == shard.path
    }
    tied, heirs = {}, {name: name for name in kept}
    for name, first in shard.tied.items():
        if homes.get(name, shard.path) != shard.path:
            continue
        if first in heirs:
            tied[name] = heirs[first]
        else:
            # The first name comes from another shard, so these bytes pass to this name.
            heirs[first], kept[name] = name, entries[first]._replace(name=name)
    return shard._replace(entries=sorted(kept.values(), key=lambda each: each.offset), tied=tied)


def read(path: Path) -> list[Shard]:
    """Checks all the files of a file, an index or a folder. Each name is in one shard."""
    homes: dict[str, Path] = {}
    with blaming(path):
        paths = _find_in_folder(path) if path.is_dir() else [path]
    if paths[0].suffix == ".json":
        path = paths[0]
        with blaming(path):
            homes = _read_index(path)
        paths = sorted(set(homes.values()))
    shards = [_keep_own(_safetensors.read_shard(each), homes) for each in paths]
    found: dict[str, Path] = {}
    with blaming(path):
        for shard in shards:
            for name in (*(entry.name for entry in shard.entries), *shard.tied):
                if found.setdefault(name, shard.path) != shard.path:
                    raise ValueError(
                        f"tensor {quoted(name)} is in both {found[name].name} and {shard.path.name}"
                    )
    dropped = sorted(homes.keys() - found.keys())
    if dropped:
        errors.warn_once(
            f"{quoted(str(path))} names {len(dropped)} tensors that their shards lack, "
            f"such as {quoted(dropped[0])}; they are left out"
        )
    return shards
