# SPDX-License-Identifier: MIT
"""A trainer and its inference copy take turns, as in reinforcement learning.

The copy makes a batch and is discarded. The trainer learns from the batch, publishes its weights,
and sleeps with its gradients and its optimizer's state. The copy then takes the new weights at its
old addresses. All of this runs twice, with sleeps and without, and must give the same losses.

It runs on a GPU if PyTorch has one, and otherwise on the CPU.
"""

import copy
import ctypes
import gc
import mmap
import sys
import tempfile
import zlib
from pathlib import Path
from typing import Any

import torch

import berth

WIDTH, ROUNDS = 2048, 3
GPU = torch.cuda.is_available()
DEVICE, NODE = ("cuda", "hip0" if torch.version.hip else "cuda0") if GPU else ("cpu", None)


def new_policy() -> Any:
    torch.manual_seed(0)
    layers = [torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, WIDTH)]
    return torch.nn.Sequential(*layers)


def play(actor: Any) -> tuple[Any, Any]:
    """Some states, and the actions that the policy should have taken in them."""
    states = torch.randn(8, WIDTH).to(DEVICE)
    with torch.no_grad():
        return states, actor(states) + states


def learn(trainer: Any, optimizer: Any, states: Any, actions: Any) -> float:
    optimizer.zero_grad()
    loss = torch.nn.functional.mse_loss(trainer(states), actions)
    loss.backward()
    optimizer.step()
    return float(loss.item())


def without_sleeps() -> list[float]:
    trainer = new_policy().to(DEVICE)
    actor, optimizer = copy.deepcopy(trainer), torch.optim.Adam(trainer.parameters())
    losses = []
    for _ in range(ROUNDS):
        losses.append(learn(trainer, optimizer, *play(actor)))
        actor.load_state_dict(trainer.state_dict())
    return losses


def memory_in_use() -> int:
    """As the driver or the kernel counts it, and so with whatever is outside the pools."""
    if GPU:
        free, total = torch.cuda.mem_get_info()
        return int(total - free)
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * mmap.PAGESIZE


def checksums(optimizer: Any) -> list[int]:
    return [
        zlib.crc32(tensor.detach().cpu().numpy())
        for parameter, state in optimizer.state.items()
        for tensor in (parameter, parameter.grad, *state.values())
    ]


def with_sleeps(weights: Path) -> tuple[list[float], float]:
    """The losses, and the smallest share of the trainer's memory that a sleep gave back."""
    training, acting = berth.Pool("trainer", NODE), berth.Pool("actor", NODE)
    idle = memory_in_use()
    actor, trainer = acting.adopt(new_policy()), new_policy()
    optimizer = torch.optim.Adam(trainer.parameters())
    training.adopt([trainer, optimizer])
    losses, shares = [], []
    for _ in range(ROUNDS):
        batch = play(actor)
        acting.evict("discard")

        losses.append(learn(trainer, optimizer, *batch))
        training.save(trainer.state_dict(), weights)
        del batch
        before, awake = checksums(optimizer), memory_in_use()
        training.evict()
        shares.append((awake - memory_in_use()) / (awake - idle))

        acting.load(weights, into=actor)
        # Only this check wakes the trainer early. Otherwise its next step would.
        if checksums(optimizer) != before:
            sys.exit("the trainer has changed in its sleep")
    return losses, min(shares)


def main() -> None:
    expected = without_sleeps()
    gc.collect()
    if GPU:
        torch.cuda.empty_cache()
    else:
        ctypes.CDLL(None).malloc_trim(0)
    with tempfile.TemporaryDirectory() as folder:
        losses, share = with_sleeps(Path(folder, "policy.safetensors"))
    # Under berth-model copies work, but kernels compute nothing.
    if torch.ones(1).to(DEVICE).add(41).item() == 42:
        if losses != expected:
            sys.exit(f"the losses are {losses}, and without sleeps {expected}")
        print(f"the same losses with sleeps and without: {losses}")
    print(f"each sleep kept the same bytes, and freed {share:.2f} of the trainer's memory or more")


if __name__ == "__main__":
    main()
