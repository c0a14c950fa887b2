# SPDX-License-Identifier: MIT
"""Host pools beside the real PyTorch for the CPU."""

import unittest
import warnings

import torch

import berth


class TorchOnCpu(unittest.TestCase):
    def test_a_plain_use_leaves_tensors_alone_and_warns_once(self):
        pool, said = berth.Pool(), []
        for frameworks in (["numpy"], [], []):
            with warnings.catch_warnings(record=True, action="always") as caught:  # noqa: SIM117
                with pool.use(*frameworks):
                    self.assertNotIn(torch.nn.Linear(8, 8), pool)
            said.append([each.filename for each in caught])
            for each in caught:
                self.assertRegex(str(each.message), r"load\(\).*adopt\(\)")
        self.assertEqual([[], [__file__], []], said)

    def test_a_block_becomes_a_tensor_that_computes_and_sleeps(self):
        pool = berth.Pool()
        tensor = torch.from_dlpack(pool.alloc(4 << 20)).view(torch.float32).fill_(0.5)
        self.assertIn(tensor, pool)
        self.assertEqual({pool.node}, {pages.node for pages in berth.where(tensor)})
        pool.evict("disk")
        self.assertEqual([berth.Pages(None, 0, (4 << 20) - 4)], berth.where(tensor[::2]))
        pool.restore()
        self.assertEqual(1 << 19, tensor.sum())
        del tensor
        self.assertEqual(0, pool.stats().live_blocks)
