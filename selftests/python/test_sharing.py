# SPDX-License-Identifier: MIT
"""Export and import, on the node that $TEST_NODE names."""

import ctypes
import errno
import gc
import multiprocessing
import os
import socket
import unittest

import berth
from berth._library import lib

NODE = berth.near() if os.environ["TEST_NODE"] == "cpu" else os.environ["TEST_NODE"]


def answer(connection):
    with connection.recv() as share, share.open(NODE) as block:
        block.write(block.read(3).upper(), 3)


def access(block):
    granted = ctypes.c_uint()
    lib.vm_get_access(block.address, berth._values.node(NODE), ctypes.byref(granted))
    return berth._values.enum_name("ACCESS", granted.value)


class Sharing(unittest.TestCase):
    def setUp(self):
        self.pool = berth.Pool(node=NODE, exportable=True)
        self.neighbour, self.block = self.pool.alloc(300), self.pool.alloc(1000)
        self.block.write(b"abc")

    def tearDown(self):
        del self.neighbour, self.block, self.pool
        gc.collect()

    def test_another_process_reads_and_writes_the_block(self):
        context = multiprocessing.get_context("spawn")
        ours, theirs = context.Pipe()
        child = context.Process(target=answer, args=(theirs,))
        child.start()
        with ours, theirs, self.block.export() as share:
            ours.send(share)
            child.join()
        self.assertEqual((0, b"abcABC"), (child.exitcode, self.block.read(6)))

    def test_blocks_share_a_buffer_only_in_a_packed_pool(self):
        with berth.Pool(node=NODE, exportable=True, packed=True) as packed:
            _blocks = packed.alloc(1000), packed.alloc(1000)
            self.assertEqual((1, 2), (packed.stats().chunks, self.pool.stats().chunks))

    def test_a_read_only_share_is_mapped_so_or_refused(self):
        ours, theirs = socket.socketpair()
        with ours, theirs, self.block.export(read_only=True) as share:
            share.send(ours)
            received = berth.Share.receive(theirs)
        if NODE.startswith("hip"):
            self.assertRaisesRegex(berth.NotSupportedError, "read-only", received.open, NODE)
            return
        imported = received.open(NODE)
        self.block.write(b"x")
        self.assertEqual(
            (1000, b"xbc", "read"), (imported.size, imported.read(3), access(imported))
        )
        for write in (lambda: imported.write(b"y"), imported.fill):
            with self.assertRaisesRegex(berth.Error, "read-only") as caught:
                write()
            self.assertEqual(errno.EPERM, caught.exception.errno)
        if NODE.startswith("cpu"):
            self.assertTrue(memoryview(imported).readonly)
            self.assertRaises(BufferError, imported.__dlpack__)

    def test_the_importer_may_ask_for_read_only_itself(self):
        with self.block.export() as share:
            self.assertEqual("read_write", access(share.open(NODE)))
            if NODE.startswith("hip"):
                self.assertRaises(berth.NotSupportedError, share.open, NODE, read_only=True)
            else:
                self.assertEqual("read", access(share.open(NODE, read_only=True)))

    def test_the_pool_stays_awake_until_the_share_is_closed(self):
        share = self.block.export()
        self.assertRaisesRegex(berth.BusyError, r"Share\.close\(\)", self.pool.evict)
        share.close()
        share.close()
        self.pool.evict()
        self.assertRaisesRegex(ValueError, "closed", share.open, NODE)

    def test_an_import_outlives_the_block_and_its_pool(self):
        with self.block.export() as share:
            imported = share.open(NODE)
            for block in (self.block, self.neighbour):
                block.free()
            self.pool.close()
        self.assertEqual(b"abc", imported.read(3))

    def test_what_cannot_be_shared_is_refused(self):
        with berth.Pool(node=NODE) as private:
            self.assertRaisesRegex(ValueError, "exportable=True", private.alloc(1).export)
        with self.block.export() as share:
            self.assertRaisesRegex(ValueError, "imported", share.open(NODE).export)
            ours, theirs = socket.socketpair()
            with ours, theirs:
                ours.send(b"hello")
                self.assertRaisesRegex(berth.Error, "no share", berth.Share.receive, theirs)
                socket.send_fds(ours, [b"hello"], [share.fileno()])
                self.assertRaisesRegex(berth.Error, "no share", berth.Share.receive, theirs)
