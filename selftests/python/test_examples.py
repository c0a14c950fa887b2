# SPDX-License-Identifier: MIT
"""The examples for GPUs, as they are."""

import contextlib
import io
import os
import runpy
import unittest

import cupy_on_model  # noqa: F401


class Examples(unittest.TestCase):
    def assert_says(self, example, pattern):
        with contextlib.redirect_stdout(io.StringIO()) as said:
            runpy.run_path(
                f"{os.environ['BERTH_SRC']}/examples/python/{example}.py", run_name="__main__"
            )
        self.assertRegex(said.getvalue(), pattern)

    def test_the_pytorch_example(self):
        self.assert_says("torch_sleep", "host: [1-9].* MiB freed.*\ndisk: [1-9].* MiB freed")

    def test_the_training_example(self):
        self.assert_says("torch_training", r"kept the same bytes, and freed (0\.9[5-9]|1\.)")

    def test_the_cupy_example(self):
        self.assert_says("cupy_sleep", "host: 16 MiB freed.*\ndisk: 16 MiB freed")

    def test_the_example_of_cupys_c_allocator(self):
        self.assert_says("cupy_allocator", "the sum is 499500\n0 blocks are left")
