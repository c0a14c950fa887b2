# SPDX-License-Identifier: MIT
"""adopt.py [ROUNDS]: what adoption costs a model that is awake.

The work is one token of a small Llama on the CPU, where the cost of each call shows most. The plain
model and the adopted one have the very same weights in the same memory, so that their pages make no
difference. They run in turn, and the figure is the median of the paired ratios.
"""

import ctypes
import statistics
import sys
import time

import torch
from transformers import AutoConfig, AutoModelForCausalLM

import berth

TARGET = 1.02
# Single ratios scatter by several percent, so fewer would leave the verdict to chance.
ROUNDS = 2000
TOKEN = torch.tensor([[7]])


def new_model():
    sizes = {"vocab_size": 4096, "hidden_size": 512, "intermediate_size": 1408}
    config = AutoConfig.for_model("llama", **sizes, num_hidden_layers=8, num_attention_heads=8)
    return AutoModelForCausalLM.from_config(config).eval()


def timed(model):
    start = time.perf_counter()
    model(TOKEN)
    return time.perf_counter() - start


def compare(rounds, auto):
    pool = berth.Pool()
    pool.set_evict_options(auto=auto)
    adopted, plain = pool.adopt(new_model()), new_model()
    for ours, theirs in zip(adopted.parameters(), plain.parameters()):
        # Through its address, so that the package does not know this tensor.
        values = (ctypes.c_float * ours.numel()).from_address(ours.data_ptr())
        theirs.data = torch.frombuffer(values, dtype=torch.float32).view(ours.shape)
    for _ in range(3):
        torch.testing.assert_close(adopted(TOKEN).logits, plain(TOKEN).logits)
    pairs = []
    for number in range(rounds):
        order = (adopted, plain) if number % 2 else (plain, adopted)
        times = {model: timed(model) for model in order}
        pairs.append((times[adopted], times[plain]))
    ratio = statistics.median(ours / theirs for ours, theirs in pairs)
    print(
        f"  {'an automatic' if auto else 'an ordinary':13}pool: {ratio:.3f} of the plain model's "
        f"{statistics.median(theirs for _, theirs in pairs) * 1000:.2f} ms; "
        f"the target of {TARGET} is {'met' if ratio <= TARGET else 'missed'}"
    )


if __name__ == "__main__":
    print("one token of an adopted model that is awake")
    with torch.no_grad():
        for auto in (False, True):
            compare(int(sys.argv[1]) if sys.argv[1:] else ROUNDS, auto)
