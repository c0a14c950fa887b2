# SPDX-License-Identifier: MIT
"""switch.py [ROUNDS]: from a request for a sleeping model to its first output, beside mmap.

The models are those of examples/python/model_server.py, at over 500 MB each. The peer has its
module built already, and only maps the file with safetensors, assigns the tensors and computes.
Berth's time includes putting the previous model to sleep; the peer's leaves out unmapping it.
Each request goes to all three ways in turn, and the figure is the median of the paired ratios.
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

TARGET = 0.7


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


def measure(path, model, logits):
    drop_from_cache(path)
    ours = timed(lambda: model(PROMPT), logits)
    resident = timed(lambda: model(PROMPT), logits)
    drop_from_cache(path)
    cold = time_mmap(path, logits)
    return {"berth": ours, "resident": resident, "cold": cold, "warm": time_mmap(path, logits)}


def main(root, rounds):
    logits = {name: make_model(root / name, name, width=1024, layers=8) for name in FAMILIES}
    paths = {name: root / name / "model.safetensors" for name in FAMILIES}
    sizes = [path.stat().st_size for path in paths.values()]
    berth.set_node_limit(berth.near(), max(sizes) * 5 // 4)
    pools = {name: berth.Pool(name) for name in FAMILIES}
    for path in paths.values():
        drop_from_cache(path)
    models = {name: serve(root / name, pool) for name, pool in pools.items()}
    # The first forward of each shows Berth the order of its weights.
    for model in models.values():
        model(PROMPT)
    written = sum(pool.evict_info().written_bytes for pool in pools.values())
    runs = [measure(paths[name], models[name], logits[name]) for name in FAMILIES * rounds]
    written = sum(pool.evict_info().written_bytes for pool in pools.values()) - written

    print(f"switch to first output, {min(sizes) // 10**6} to {max(sizes) // 10**6} MB, seconds")
    ours = statistics.median(run["berth"] for run in runs)
    print(f"  berth       {ours:.3f}, {written} bytes written")
    for key, title in {"cold": "mmap, cold", "warm": "mmap, warm", "resident": "resident"}.items():
        ratios = sorted(run["berth"] / run[key] for run in runs)
        ratio = statistics.median(ratios)
        verdict = f"; the target of {TARGET} is {'met' if ratio <= TARGET else 'missed'}"
        print(
            f"  {title:12}{statistics.median(run[key] for run in runs):.3f}, berth takes "
            f"{ratio:.2f} of that ({ratios[0]:.2f} to {ratios[-1]:.2f})"
            f"{verdict if key == 'cold' else ''}"
        )


if __name__ == "__main__":
    logging.disable_progress_bar()
    # A folder in RAM has no cold cache, so the files go beside the build.
    with tempfile.TemporaryDirectory(dir=os.environ["BERTH_BUILD"]) as scratch, torch.no_grad():
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 5)
