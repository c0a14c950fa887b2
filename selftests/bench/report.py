#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
"""Runs Berth and its peers in turn, and prints the ratios with their spread."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BUILD = Path(os.environ.get("BERTH_BUILD", "build"))
NEWER_ROCR = Path(os.environ.get("BERTH_CLIENTS", "/nonexistent")) / "rocm/lib"


@dataclass(frozen=True)
class Run:
    """One process: an allocator, its kind of memory, and a workload with its number."""

    allocator: str
    kind: str
    workload: str
    number: int

    @property
    def program(self) -> Path:
        return BUILD / "selftests/bench" / f"with-{self.allocator}"

    def measure(self) -> dict[str, float]:
        command = [str(self.program), self.kind, self.workload, str(self.number)]
        environment = dict(os.environ)
        if self.allocator == "rocr" and NEWER_ROCR.is_dir():
            environment["LD_LIBRARY_PATH"] = str(NEWER_ROCR)
        if self.kind in ("vram", "pinned"):
            command = [str(BUILD / "berth-model"), "mi210x8", "--", *command]
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
        figures: dict[str, float] = json.loads(output.stdout)
        return figures


@dataclass(frozen=True)
class Row:
    """Berth's run beside another. The ratio is the other's time over Berth's."""

    work: str
    ours: Run
    peer_name: str
    peer: Run
    target: float = 0


def size_name(size: int) -> str:
    unit, name = next(u for u in ((MIB, "MiB"), (KIB, "KiB"), (1, "B")) if size >= u[0])
    return f"{size // unit} {name}"


def plan() -> list[Row]:
    rows = []

    def beside(work: str, ours: Run, *peers: tuple[str, str, float]) -> None:
        for allocator, kind, target in peers:
            name = f"{allocator} {kind}" if allocator == "umf" else allocator
            peer = Run(allocator, kind, ours.workload, ours.number)
            rows.append(Row(work, ours, name, peer, target))

    others = (("jemalloc", "host", 0), ("memkind", "host", 0))
    for size in (256, 4 * KIB, MIB):
        ours = Run("berth", "vram", "pair", size)
        beside(f"pair, {size_name(size)}, VRAM", ours, ("rocr", "vram", 8), ("umf", "disjoint", 3))
    for size in (256, 4 * KIB):
        ours = Run("berth", "host", "pair", size)
        beside(f"pair, {size_name(size)}, host", ours, ("mimalloc", "host", 1 / 1.5), *others)
    for kind, size in (
        ("vram", 4 * MIB),
        ("vram", 64 * MIB),
        ("pinned", 4 * KIB),
        ("pinned", 4 * MIB),
    ):
        work = f"pair, {size_name(size)}, {'VRAM' if kind == 'vram' else kind}"
        beside(work, Run("berth", kind, "pair", size), ("rocr", kind, 100))
    ours = Run("berth", "vram", "churn", 10**4)
    beside("churn, VRAM", ours, ("umf", "disjoint", 1.3), ("rocr", "vram", 0))
    ours = Run("berth", "host", "churn", 10**4)
    beside("churn, host", ours, ("umf", "disjoint", 1.3), ("mimalloc", "host", 0), *others)
    ours = Run("berth", "vram", "query", 10**5)
    beside("query, 10^5 blocks, VRAM", ours, ("rocr", "vram", 8), ("umf", "proxy", 2))
    one, two = (Run("berth", "host", "threads", count) for count in (1, 2))
    rows.append(Row("pairs on two threads", two, "one thread", one, 1.8))
    ours = Run("berth", "host", "handoff", 1)
    beside("freed on another thread", ours, ("umf", "disjoint", 0), ("mimalloc", "host", 0))
    fewer, more = (Run("berth", "host", "many", count) for count in (10**5, 10**6))
    rows.append(Row("replacing one of 10^6 blocks", more, "of 10^5", fewer, 0.5))
    beside("placing 1 GiB", Run("berth", "placed", "place", GIB), ("libnuma", "host", 2))
    return rows


Results = dict[Run, list[dict[str, float]]]


def measure_all(rows: list[Row], rounds: int) -> Results:
    runs = (run for row in rows for run in (row.ours, row.peer))
    results: Results = {run: [] for run in runs if run.program.exists()}
    for number in range(rounds):
        print(f"round {number + 1} of {rounds}", file=sys.stderr)
        for run, figures in results.items():
            figures.append(run.measure())
    return results


def median(results: Results, run: Run, key: str) -> float:
    return statistics.median(figures[key] for figures in results[run])


def fastest(results: Results, run: Run) -> float:
    """A shared machine only ever adds time, and may do so to a whole process."""
    return min(figures["ns"] for figures in results[run])


def short(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def remarks(row: Row, results: Results) -> str:
    ours, peer = row.ours, row.peer
    if ours.workload == "pair" and peer.allocator == "rocr":
        return "ioctls {:g} against {:g}".format(
            *(median(results, r, "ioctls") for r in (ours, peer))
        )
    if ours.workload == "churn":
        theirs = median(results, peer, "held")
        text = f"holds {median(results, ours, 'held'):.3f} of peak live"
        return f"{text} against {theirs:.3f}" if theirs else text
    if ours.workload == "many":
        return f"metadata {median(results, ours, 'metadata'):.1f} B a block"
    if ours.workload == "place":
        setting = Path("/sys/kernel/mm/transparent_hugepage/enabled")
        chosen = re.search(r"\[(\w+)\]", setting.read_text()) if setting.exists() else None
        return f"transparent huge pages: {chosen[1] if chosen else 'none'}"
    return ""


def describe(row: Row, results: Results) -> list[str]:
    cells = [row.work, short(fastest(results, row.ours)), row.peer_name]
    if row.peer not in results:
        return [*cells, "", "", "", "", "not installed"]
    ratios = [peer["ns"] / ours["ns"] for ours, peer in zip(results[row.ours], results[row.peer])]
    ratio = fastest(results, row.peer) / fastest(results, row.ours)
    verdict = f"{row.target:.3g}, {'met' if ratio >= row.target else 'MISSED'}"
    return [
        *cells,
        short(fastest(results, row.peer)),
        short(ratio),
        f"{short(min(ratios))} to {short(max(ratios))}",
        verdict if row.target else "",
        remarks(row, results),
    ]


def print_table(table: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*table)]
    for cells in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(cells, widths)).rstrip())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("pattern", nargs="?", default="", help="only the work that matches this")
    arguments = parser.parse_args()
    rows = [row for row in plan() if re.search(arguments.pattern, row.work)]
    if not rows:
        return
    results = measure_all(rows, arguments.rounds)

    table = [["Work", "Berth, ns", "Beside", "ns", "Ratio", "Spread", "Target", ""]]
    table += [describe(row, results) for row in rows]
    print_table(table)
    print(f"\nThe best of {arguments.rounds} rounds. A ratio is the other's time over Berth's.")
    print("The spread is that of the ratios within single rounds.")
    print("VRAM and pinned memory are the KFD model's, so their times are the library's alone.")
    print(f"ROCr is {'6.3.3' if NEWER_ROCR.is_dir() else 'the one that the system has'}.")


if __name__ == "__main__":
    main()
