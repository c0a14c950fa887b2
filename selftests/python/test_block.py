# SPDX-License-Identifier: MIT
"""A host Block as a buffer and through DLPack."""

import copy
import ctypes
import gc
import hashlib
import io
import pickle
import unittest

import numpy as np

import berth


class Views(unittest.TestCase):
    def setUp(self):
        self.pool = berth.Pool()
        self.block = self.pool.alloc(1000, zero=True)

    def test_a_block_is_a_writable_buffer(self):
        view = memoryview(self.block)
        self.assertEqual(("B", (1000,), False), (view.format, view.shape, view.readonly))
        view[999] = 7
        io.BytesIO(b"abc").readinto(self.block)
        self.assertEqual(b"abc" + bytes(996) + b"\7", self.block.read())
        self.assertEqual(hashlib.sha256(bytes(view)).digest(), hashlib.sha256(self.block).digest())
        self.assertEqual(self.block.address, np.frombuffer(self.block).ctypes.data)

    def test_dlpack_gives_the_same_bytes(self):
        self.block.fill(7)
        array = np.from_dlpack(self.block)
        self.assertEqual((1, 0), self.block.__dlpack_device__())
        self.assertEqual((self.block.address, 7000), (array.ctypes.data, array.sum()))
        self.assertRaises(BufferError, self.block.__dlpack__, copy=True)
        self.assertRaises(BufferError, self.block.__dlpack__, dl_device=(2, 0))

    def test_an_empty_block_has_empty_views(self):
        block = self.pool.alloc(0)
        self.assertEqual((0, 0), (len(memoryview(block)), np.from_dlpack(block).size))

    def test_each_kind_of_view_keeps_the_memory_past_free(self):
        self.block.free()
        lenders = [memoryview, np.from_dlpack, lambda block: block.__dlpack__(max_version=(1, 0))]
        for lend in lenders:
            with self.pool.alloc(1000) as block:
                block.fill(7)
                address, view = block.address, lend(block)
            self.assertRaises((TypeError, ValueError), lend, block)
            gc.collect()
            self.assertEqual((True, b"\7"), (address in self.pool, ctypes.string_at(address, 1)))
            del view
            self.assertEqual(0, self.pool.stats().live_blocks)

    def test_the_last_view_may_die_while_an_exception_unwinds(self):
        with self.assertRaises(IndexError):
            np.from_dlpack(self.pool.alloc(10))[10]
        self.assertEqual(1, self.pool.stats().live_blocks)

    def test_a_block_is_neither_pickled_nor_copied(self):
        for duplicate in (pickle.dumps, copy.copy):
            self.assertRaisesRegex(TypeError, "export", duplicate, self.block)
