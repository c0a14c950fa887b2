# SPDX-License-Identifier: MIT
"""The package's paths for ROCm. The frameworks are the CUDA builds, and only claim otherwise."""

import unittest
from unittest import mock

import cupy
import cupy_on_model  # noqa: F401
import test_cupy
import torch
from gpu import bytes_of, full, held

import berth


class Hip(unittest.TestCase):
    def test_frameworks_built_for_cuda_are_refused(self):
        pool = berth.Pool(node="hip0")
        for name in ("torch", "cupy"):
            self.assertRaisesRegex(
                berth.NotSupportedError, "built for cuda.*hip's", pool.use(name).__enter__
            )

    def test_tensors_and_arrays_sleep_in_a_hip_pool(self):
        torch.cuda.init()
        pool = berth.Pool(node="hip0")
        with mock.patch.object(torch.version, "hip", "6.3"):
            with mock.patch.object(cupy.cuda.runtime, "is_hip", True), pool.use():
                tensor, array = full(3, 7), test_cupy.full(3, 8)
            pool.evict("disk")
            self.assertEqual((True, True, 0), (tensor in pool, array in pool, held("hip0")))
            pool.restore()
        self.assertEqual([{7}, {8}], [bytes_of(tensor), test_cupy.bytes_of(array)])
        self.assertEqual((10, 0), pool.alloc(1).__dlpack_device__())
