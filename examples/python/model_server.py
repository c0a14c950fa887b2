# SPDX-License-Identifier: MIT
"""Three language models take turns in the room of one, and give the same logits each time.

It needs PyTorch and transformers, and runs on the CPU. The models have random weights, so nothing
is downloaded; serve() takes any folder that save_pretrained() wrote.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM

import berth

FAMILIES = ("llama", "mistral", "qwen2")
ROUNDS = 3
PROMPT = torch.arange(16).unsqueeze(0)


def serve(folder: Path, pool: berth.Pool) -> Any:
    """A model that sleeps when another needs its room, and wakes when it is called."""
    model = pool.from_pretrained(AutoModelForCausalLM, folder)
    # The few buffers that are in no file are saved at the first sleep, and never again.
    pool.set_evict_options(auto=True, keep_backup=True)
    return model


def make_model(folder: Path, family: str, width: int, layers: int) -> torch.Tensor:
    """Writes a model to `folder`, and returns its logits for the prompt."""
    config = AutoConfig.for_model(
        family,
        vocab_size=8 * width,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=8,
        num_key_value_heads=8,
        tie_word_embeddings=family == "qwen2",
    )
    model = AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    return model(PROMPT).logits


def main(root: Path) -> None:
    logits = {name: make_model(root / name, name, width=256, layers=6) for name in FAMILIES}
    largest = max(file.stat().st_size for file in root.glob("*/*.safetensors"))
    berth.set_node_limit(berth.near(), largest * 3 // 2)
    pools = {name: berth.Pool(name) for name in FAMILIES}
    models = {name: serve(root / name, pool) for name, pool in pools.items()}
    for pool in pools.values():
        pool.evict()
    written = sum(pool.evict_info().written_bytes for pool in pools.values())

    for name in FAMILIES * ROUNDS:
        if not models[name](PROMPT).logits.equal(logits[name]):
            sys.exit(f"{name}: the logits have changed")
        awake = [each for each, pool in pools.items() if not pool.evicted]
        if awake != [name]:
            sys.exit(f"{name} has answered, but {awake} are awake")
        print(
            f"{name} has answered, with {berth.node_usage(berth.near()).held_bytes >> 20} MiB held"
        )

    infos = [pool.evict_info() for pool in pools.values()]
    print(
        f"{len(FAMILIES) * ROUNDS} requests, the same logits each time, "
        f"{sum(info.evictions for info in infos)} evictions, "
        f"{sum(info.written_bytes for info in infos) - written} bytes written"
    )


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        main(Path(scratch))
