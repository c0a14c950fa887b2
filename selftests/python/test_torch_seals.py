# SPDX-License-Identifier: MIT
"""Seals on the segments that PyTorch takes from a modelled GPU's pool."""

import tempfile

import safetensors.torch
import torch
from gpu import GpuTest, bytes_of, full

import berth


class Seals(GpuTest):
    def test_no_tensor_is_cut_from_a_sealed_segment(self):
        with self.pool.use():
            first = full(0.25, 1)
            self.pool.seal()
            second = full(0.25, 2)
        self.assertEqual(2, self.pool.stats().live_blocks)
        self.pool.evict("disk")
        self.pool.restore()
        self.assertEqual([{1}, {2}], [bytes_of(first), bytes_of(second)])

    def test_a_pool_with_a_graph_cannot_be_sealed(self):
        source, graph = full(1, 1), torch.cuda.CUDAGraph()
        with self.pool.use(), torch.cuda.graph(graph):
            output = source.clone()
        self.assertRaisesRegex(berth.BusyError, "graph", self.pool.seal)
        self.assertIn(output, self.pool)

    def test_a_sealed_save_takes_some_tensors_of_a_segment_or_all(self):
        path = self.enterContext(tempfile.TemporaryDirectory()) + "/weights"
        with self.pool.use():
            tensors = {"a": full(0.25, 1), "b": full(0.3, 2), "c": full(3, 3)}
        self.pool.save({"a": tensors["a"]}, path, seal=True)
        self.pool.evict("disk")
        self.pool.restore()
        self.pool.save(tensors, path, seal=True)
        written = self.pool.evict_info().written_bytes
        self.pool.evict("disk")
        self.assertLess(self.pool.evict_info().written_bytes - written, 64 << 10)
        self.pool.restore()
        for each in (tensors, safetensors.torch.load_file(path)):
            self.assertEqual([{1}, {2}, {3}], [bytes_of(each[name]) for name in "abc"])

    def test_a_module_that_was_built_in_the_pool_is_adopted_where_it_is(self):
        with self.pool.use():
            model = torch.nn.Linear(512, 512).cuda()
        address = model.weight.data_ptr()
        self.assertEqual(address, self.pool.adopt(model).weight.data_ptr())
