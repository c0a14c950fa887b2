# SPDX-License-Identifier: MIT
"""The real PyTorch on GPUs that cannot reach each other."""

from gpu import GpuTest, bytes_of, full

import berth


class NoPeers(GpuTest):
    def test_a_pool_moves_only_once_its_tensors_have_gone(self):
        with self.pool.use():
            tensor = full(3, 7)
        with self.assertRaisesRegex(berth.NotSupportedError, "tensors.*cuda0.*cuda1"):
            self.pool.migrate("cuda1")
        self.assertEqual(("cuda0", {7}), (self.pool.node, bytes_of(tensor)))
        del tensor
        self.pool.migrate("cuda1")
        self.assertEqual("cuda1", self.pool.node)
