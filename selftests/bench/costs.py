#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Prints what each call costs beside a pile of pools, blocks, fences or past streams, and beside
ten times as many. It also holds a warm pair on a stream against a plain one."""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from report import BUILD, print_table, short

PILES = {"pools": 100, "blocks": 3000, "fences": 1000, "streams": 100}
# Times also grow because a larger pile fills the processor's caches.
GROWTH_TARGETS = {"ns": 2.0, "instructions": 1.5}
STREAM_TARGET = 3
# Before it refuses, a node asks each of its pools for idle chunks.
LINEAR = {("pools", "refusal by a node's limit")}

Costs = dict[str, float]


def run(pile: str, count: int, prefix: list[str], suffix: list[str]) -> dict[str, Costs]:
    command = [*prefix, str(BUILD / "selftests/bench/costs"), pile, str(count), *suffix]
    if pile == "streams":
        command = [str(BUILD / "berth-model"), "h100x2", "--", *command]
    works: dict[str, Costs] = json.loads(subprocess.check_output(command))
    return works


def time_calls(pile: str, count: int) -> Costs:
    return {name: work["ns"] for name, work in run(pile, count, [], []).items()}


def count_instructions(pile: str, count: int) -> Costs:
    costs = {}
    with tempfile.TemporaryDirectory() as folder:
        callgrind = ["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={folder}/dump"]
        callgrind += ["--toggle-collect=counted_batch", "--dump-after=counted_batch"]
        for number, (name, work) in enumerate(run(pile, count, callgrind, ["once"]).items(), 1):
            dump = Path(folder, f"dump.{number}").read_text()
            costs[name] = int(re.findall(r"^totals: (\d+)", dump, re.MULTILINE)[0]) / work["count"]
    return costs


def best_of(unit: str, rounds: int) -> dict[tuple[str, int], Costs]:
    measure = time_calls if unit == "ns" else count_instructions
    best: dict[tuple[str, int], Costs] = {}
    for _ in range(rounds):
        for pile, count in PILES.items():
            for factor in (1, 10):
                costs = measure(pile, factor * count)
                before = best.get((pile, factor), costs)
                best[pile, factor] = {name: min(costs[name], before[name]) for name in costs}
    return best


def verdict(ratio: float, target: float) -> str:
    return f"{target:.3g}, {'met' if ratio <= target else 'MISSED'}"


def print_growth(best: dict[tuple[str, int], Costs], unit: str) -> None:
    table = [["Pile", "Work", f"1 time, {unit}", "10 times", "Ratio", "At most"]]
    for pile, count in PILES.items():
        for name, few in best[pile, 1].items():
            many = best[pile, 10][name]
            target = GROWTH_TARGETS[unit] * (10 if (pile, name) in LINEAR else 1)
            figures = map(short, (few, many, many / few))
            table.append([f"{count:,} {pile}", name, *figures, verdict(many / few, target)])
    print_table(table)


def print_stream(costs: Costs, unit: str) -> None:
    pair, calls, plain = (costs[n] for n in ("pair on a stream", "its driver calls", "pair, 256 B"))
    print(f"\nOn the CUDA model a warm pair on a stream takes {short(pair)} {unit},")
    print(f"its driver calls {short(calls)}, and a plain pair {short(plain)}.\n")
    ratios = {
        "over a plain pair and those calls together": pair / (plain + calls),
        "less those calls, over a plain pair": (pair - calls) / plain,
    }
    rows = [[name, short(ratio), verdict(ratio, STREAM_TARGET)] for name, ratio in ratios.items()]
    print_table([["The pair on a stream", "Ratio", "At most"], *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--instructions", action="store_true", help="count them with Valgrind")
    arguments = parser.parse_args()
    unit, rounds = ("instructions", 1) if arguments.instructions else ("ns", arguments.rounds)
    print(f"measuring costs in {unit}", file=sys.stderr)
    best = best_of(unit, rounds)
    print_growth(best, unit)
    print_stream(best["streams", 1], unit)
    if unit == "ns":
        print(f"\nEach time is that of the best batch in the best of {rounds} rounds.")


if __name__ == "__main__":
    main()
