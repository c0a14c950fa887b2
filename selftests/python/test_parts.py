# SPDX-License-Identifier: MIT
"""Parts of a pool, seals and sparse blocks, on host memory."""

import errno
import unittest

import numpy

import berth

MiB = 1 << 20


class Parts(unittest.TestCase):
    def setUp(self):
        self.pool = berth.Pool(dedicated=True)
        self.blocks = [self.pool.alloc("2M") for _ in range(3)]
        for byte, block in enumerate(self.blocks, 1):
            block.fill(byte)

    def present(self):
        """The first byte of each block that can be read."""
        found = []
        for block in self.blocks:
            try:
                found.append(block.read(1)[0])
            except berth.BusyError:
                continue
        return found

    def test_only_the_named_things_sleep_and_wake(self):
        first, second, third = self.blocks
        self.pool.evict("disk", only={"a": numpy.asarray(first), "b": [(third.address, 2 * MiB)]})
        info = self.pool.evict_info()
        self.assertEqual(("partial", 4 * MiB), (info.state, info.absent_bytes))
        self.assertEqual([2], self.present())
        self.pool.restore(only=third)
        self.assertEqual([2, 3], self.present())
        self.pool.start_evict(only=second).wait()
        self.pool.start_restore(only=[first]).wait()
        self.assertEqual([1, 3], self.present())
        self.assertEqual("sound", self.pool.health)

    def test_an_empty_list_names_nothing(self):
        self.pool.evict("discard", only=[])
        self.assertEqual([1, 2, 3], self.present())
        self.assertRaisesRegex(TypeError, "no str", self.pool.evict, only="weights")

    def test_a_lazy_pin_restores_only_what_is_waited_for(self):
        self.pool.evict()
        with self.pool.pinned(lazy=True):
            berth.wait_for(self.blocks[1])
            self.assertEqual([2], self.present())
            self.assertRaises(berth.BusyError, self.pool.evict)
        self.assertEqual(0, self.pool.evict_info().pins)

    def test_a_backup_moves_between_ram_and_disk(self):
        self.pool.evict("host")
        self.pool.back_up("disk")
        info = self.pool.evict_info()
        self.assertEqual(("evicted", 0, 6 * MiB), (info.state, info.ram_bytes, info.disk_bytes))
        self.pool.start_back_up("host").wait()
        self.assertEqual(6 * MiB, self.pool.evict_info().ram_bytes)
        self.pool.restore()
        self.assertEqual([1, 2, 3], self.present())

    def test_what_is_sealed_is_written_once(self):
        self.pool.seal()
        with self.assertRaisesRegex(berth.Error, r"unseal\(\)") as caught:
            self.blocks[0].fill(9)
        self.assertEqual(errno.EPERM, caught.exception.errno)
        for _ in range(2):
            self.pool.evict("disk")
            self.pool.restore()
        self.assertEqual(6 * MiB, self.pool.evict_info().written_bytes)
        self.blocks[0].unseal()
        self.blocks[0].fill(9)
        self.pool.unseal()
        self.blocks[1].seal()
        self.assertEqual(2 * MiB, self.pool.evict_info().sealed_bytes)

    def test_a_sparse_block_holds_what_is_committed(self):
        pool = berth.Pool()
        block = pool.alloc_sparse("7M")
        self.assertEqual((8 * MiB, 0), (block.size, pool.stats().held_bytes))
        block.commit("4M", offset="2M")
        block.write(b"kept", 2 * MiB)
        block.decommit(offset="4M")
        self.assertEqual((b"kept", 2 * MiB), (block.read(4, 2 * MiB), pool.stats().held_bytes))
        self.assertRaises(berth.Error, block.read, 1)
        self.assertRaisesRegex(ValueError, "size at offset", block.commit, "10M")
