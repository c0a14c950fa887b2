# SPDX-License-Identifier: MIT
"""switch.py [ROUNDS [WIDTH]]: from a request for a sleeping model to its output, beside mmap.

The models are those of examples/python/model_server.py, at over 500 MB each. The peer has its
module built already, and only maps the file with safetensors, assigns the tensors and computes.
Berth's time includes putting the previous model to sleep; the peer's leaves out unmapping it.
Berth's weights are writable. Its switch is timed with the file out of the page cache, against a
cold mmap, and with it cached, against a warm one. Each figure is the median of the paired ratios.
"""

import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch
from model_server import FAMILIES, PROMPT, make_model, serve
from transformers import AutoConfig, AutoModelForCausalLM, logging
from transformers.initialization import no_init_weights

import berth

# For each peer: its title, Berth's run that it is compared with, and the target for their ratio.
PEERS = {
    "cold": ("mmap, cold", "berth", 0.7),
    "warm": ("mmap, warm", "cached", 1.5),
    "resident": ("resident", "berth", None),
}


def drop_from_cache(path):
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def timed(call, logits):
    start = time.perf_counter()
    output = call().logits
    seconds = time.perf_counter() - start
    torch.testing.assert_close(output, logits)
    return seconds


def time_mmap(path, logits):
    with no_init_weights():
        model = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(path.parent)).eval()

    def answer():
        model.load_state_dict(safetensors.torch.load_file(path), assign=True, strict=False)
        model.tie_weights()
        return model(PROMPT)

    return timed(answer, logits)


def measure(path, model, logits, other):
    drop_from_cache(path)
    ours = timed(lambda: model(PROMPT), logits)
    resident = timed(lambda: model(PROMPT), logits)
    drop_from_cache(path)
    cold = time_mmap(path, logits)
    warm = time_mmap(path, logits)
    other(PROMPT)
    cached = timed(lambda: model(PROMPT), logits)
    return {"berth": ours, "resident": resident, "cold": cold, "warm": warm, "cached": cached}


def main(root, rounds=5, width=1024):
    logits = {name: make_model(root / name, name, width=width, layers=8) for name in FAMILIES}
    paths = {name: root / name / "model.safetensors" for name in FAMILIES}
    sizes = [path.stat().st_size for path in paths.values()]
    berth.set_node_limit(berth.near(), max(sizes) * 5 // 4)
    pools = {name: berth.Pool(name) for name in FAMILIES}
    for path in paths.values():
        drop_from_cache(path)
    models = {name: serve(root / name, pool) for name, pool in pools.items()}
    # The first forward of each shows Berth the order of its weights.
    for model in [*models.values()] * 2:
        model(PROMPT)
    written = sum(pool.evict_info().written_bytes for pool in pools.values())
    others = dict(zip(FAMILIES, (FAMILIES[-1], *FAMILIES)))
    runs = [
        measure(paths[name], models[name], logits[name], models[others[name]])
        for name in FAMILIES * rounds
    ]
    written = sum(pool.evict_info().written_bytes for pool in pools.values()) - written

    print(f"switch to first output, {min(sizes) // 10**6} to {max(sizes) // 10**6} MB, seconds")
    medians = {key: statistics.median(run[key] for run in runs) for key in runs[0]}
    print(f"  berth, cold {medians['berth']:.3f}, {written} bytes written")
    print(f"  berth, warm {medians['cached']:.3f}")
    for key, (title, ours, target) in PEERS.items():
        ratios = sorted(run[ours] / run[key] for run in runs)
        ratio = statistics.median(ratios)
        verdict = target and f"; the target of {target} is {'met' if ratio <= target else 'missed'}"
        print(
            f"  {title:12}{medians[key]:.3f}, berth takes "
            f"{ratio:.2f} of that ({ratios[0]:.2f} to {ratios[-1]:.2f}){verdict or ''}"
        )


if __name__ == "__main__":
    logging.disable_progress_bar()
    # A folder in RAM has no cold cache, so the files go beside the build.
    with tempfile.TemporaryDirectory(dir=os.environ["BERTH_BUILD"]) as scratch, torch.no_grad():
        main(Path(scratch), *map(int, sys.argv[1:]))
