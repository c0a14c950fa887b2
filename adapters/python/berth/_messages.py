# SPDX-License-Identifier: MIT
"""The library's messages say what to do in C. This puts that advice in the package's words."""

from __future__ import annotations

import re

from . import _abi

# A call may be named alone, with empty parentheses, or with the address that it was given.
_CALL = r"(?<![\w\"/])berth_(\w+)(?:\((?:0x[0-9a-f]+)?\))?"

# Those that are not a method of Pool under the same name.
_CALLS = {
    "alloc": "Pool.alloc()",
    "alloc_sparse": "Pool.alloc_sparse()",
    "await": "berth.wait_for()",
    "commit": "Block.commit()",
    "copy": "Block.read() and write()",
    "decommit": "Block.decommit()",
    "evict": "Pool.evict()",
    "export": "Block.export()",
    "free": "Block.free()",
    "group_join": "berth.join()",
    "group_set_limit": "berth.set_group_limit()",
    "job_wait": "Job.wait()",
    "make_resident": "Block.make_resident()",
    "make_unresident": "Block.make_unresident()",
    "migrate": "Pool.migrate()",
    "node_make_room": "berth.make_room()",
    "node_set_limit": "berth.set_node_limit()",
    "pool_create": "berth.Pool()",
    "pool_pin_wait": "Pool.pin(timeout=)",
    "pool_pin_with_room": "Pool.pin(timeout=)",
    "pool_set_evict_opts": "Pool.set_evict_options()",
    "restore": "Pool.restore()",
    "save": "Pool.back_up()",
    "seal": "Block.seal()",
    "unexport": "Share.close()",
    "unseal": "Block.unseal() or Pool.unseal()",
}
_POOL_METHODS = (
    "evict migrate pin release_captured restore seal set_limit trim unpin unseal".split()
)
_CALLS.update({f"pool_{name}": f"Pool.{name}()" for name in _POOL_METHODS})

_CONSTANTS = {
    f"{prefix}_{name.upper()}": f'{prefix.lower()}="{name}"'
    for prefix in ("GRAIN", "MEMORY", "PAGES", "POLICY", "TIER")
    for name in _abi.ENUMS[prefix]
}
_CONSTANTS.update(
    (f"{prefix}_{name.upper()}", f"{name}=True")
    for prefix in ("EVICT", "PLACE", "POOL")
    for name in _abi.FLAGS[prefix]
)


def for_python(message: str) -> str:
    """What the package has no name for stays as it is."""
    message = re.sub(_CALL, lambda call: _CALLS.get(call[1], call[0]), message)
    message = re.sub(r"\bwait_ms\b", "Pool(timeout=)", message)
    return re.sub(r"\bBERTH_(\w+)", lambda name: _CONSTANTS.get(name[1], name[0]), message)
