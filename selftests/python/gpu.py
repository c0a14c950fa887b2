# SPDX-License-Identifier: MIT
"""What the tests on modelled GPUs of 512 MiB share. No kernel runs there, but copies do."""

import sys
import unittest

import torch

import berth

MiB = 1 << 20


def empty(mib, device=0):
    return torch.empty(int(mib * MiB), dtype=torch.uint8, device=f"cuda:{device}")


def full(mib, byte, device=0):
    return torch.full((int(mib * MiB),), byte, dtype=torch.uint8).cuda(device)


def bytes_of(tensor):
    """The lowest and the highest."""
    return {int(each) for each in torch.aminmax(tensor.cpu())}


def free():
    return torch.cuda.mem_get_info()[0]


def held(node="cuda0"):
    return berth.node_usage(node).held_bytes / MiB


class GpuTest(unittest.TestCase):
    """Each test has a process of its own, so that none needs to clean up."""

    def setUp(self):
        self.pool = berth.Pool("weights", "cuda0")
        self.unraisable = []
        sys.unraisablehook = self.unraisable.append

    def tearDown(self):
        self.assertEqual([], [each.exc_value for each in self.unraisable])
