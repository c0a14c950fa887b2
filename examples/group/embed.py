# SPDX-License-Identifier: MIT
"""A model server that shares its GPU with other programs: embed.py NODE

It answers each line of its standard input, and knows nothing of the group's other members.
"""

import sys

import berth

WEIGHTS = bytes(range(256)) * (16 << 12)  # 16 MiB

berth.join()  # With no name, it is $BERTH_GROUP.
pool = berth.Pool("embed", sys.argv[1])
weights = pool.alloc(len(WEIGHTS))
weights.write(WEIGHTS)
# From here on the pool may sleep at any time, so it is used only while pinned.
pool.set_evict_options(auto=True)
print("embed (Python): loaded", flush=True)

for _ in sys.stdin:
    state = "asleep" if pool.evicted else "awake"
    with pool.pinned(timeout=60):
        if weights.read() != WEIGHTS:
            sys.exit("embed: the weights are lost")
    print(f"embed (Python): was {state}, weights intact at {weights.address:#x}", flush=True)

weights.free()
pool.close()
