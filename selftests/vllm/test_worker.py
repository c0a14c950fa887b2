# SPDX-License-Identifier: MIT
"""Sleep mode through vLLM's executor and worker."""

import errno
import os
import sys
import tempfile

import torch
from engine import KV_CACHE, WEIGHTS, CuMemAllocator, EngineTest, Runner, new_executor
from gpu import MiB, bytes_of, empty, free, full

import berth


def backups_in_ram():
    nodes = [node for node in berth.topology().nodes if node.startswith("cpu")]
    return sum(berth.node_usage(node, "host").backup_bytes for node in nodes)


class Contract(EngineTest):
    """Each of these runs with vLLM's allocator, which is the reference, and with Berth's."""

    def both_levels(self, plugin):
        self.start(plugin)
        self.assertEqual(plugin == "0", isinstance(self.allocator, CuMemAllocator))
        # The two largest tensors have their own segments, and the rest share one of 20 or 2 MiB.
        usage = (40 + 12 + 20 + 2) * MiB + KV_CACHE
        self.assertEqual(usage, self.allocator.get_current_usage())
        with self.assertRaisesRegex(AssertionError, "one instance per process"):
            new_executor()

        for level in (1, 2, 1):
            awake = free()
            self.executor.sleep(level)
            asleep = free()
            self.assertGreaterEqual(asleep - awake, usage)
            self.assertEqual(usage, self.allocator.get_current_usage())
            self.executor.wake_up(["weights"])
            self.assertIn(asleep - free(), range(WEIGHTS, KV_CACHE))
            if level == 2:
                self.executor.collective_rpc("reload_weights")
            self.assert_weights_are_right()
            self.executor.wake_up(["kv_cache"])
            self.assertFalse(self.executor.is_sleeping)
            self.assertNotIn(7, bytes_of(self.runner.kv_cache))

    def test_both_levels_with_vllms_allocator(self):
        self.both_levels("0")

    def test_both_levels_with_berth_and_exit(self):
        self.both_levels("1")
        self.executor.sleep(1)

    def tags_and_graphs(self, plugin):
        self.start(plugin)
        outside = full(4, 1)
        with self.allocator.use_memory_pool():
            untagged = full(4, 2)
        with self.allocator.use_memory_pool("other"):
            other = full(4, 3)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            outside.copy_(untagged)

        self.allocator.sleep()
        self.assertEqual({1}, bytes_of(outside))
        self.allocator.wake_up(["default", "other", "unknown"])
        self.assertNotIn(3, bytes_of(other))
        graph.replay()
        self.assertEqual({2}, bytes_of(outside))

        self.allocator.wake_up(["weights", "kv_cache"])
        other.copy_(outside)
        self.allocator.sleep("other")
        self.allocator.wake_up()
        self.assertEqual({2}, bytes_of(other))
        self.assertNotIn(2, bytes_of(untagged))

    def test_tags_and_graphs_with_vllms_allocator(self):
        self.tags_and_graphs("0")

    def test_tags_and_graphs_with_berth(self):
        self.tags_and_graphs("1")


class Gains(EngineTest):
    def test_the_pools_are_on_the_workers_gpu(self):
        torch.cuda.set_device(1)
        self.start()
        self.assertEqual({"cuda1"}, {pool.node for pool in self.allocator.pools.values()})
        self.assertIn(self.runner.model, self.allocator.pools["weights"])
        self.assertIn(self.runner.kv_cache, self.allocator.pools["kv_cache"])
        self.sleep_and_wake()

    def test_the_temporaries_of_loading_are_given_back(self):
        Runner.while_loading = lambda runner: empty(100)
        self.start()
        self.assertLess(self.allocator.pools["weights"].stats().held_bytes, 100 * MiB)

    def test_a_wake_gives_the_ram_back(self):
        self.start()
        self.executor.sleep(1)
        self.assertGreaterEqual(backups_in_ram(), WEIGHTS)
        self.executor.wake_up()
        self.assertEqual(0, backups_in_ram())

    def test_sleep_to_disk(self):
        self.start(tier="disk")
        self.executor.sleep(1)
        self.assertGreaterEqual(self.backup().disk_bytes, WEIGHTS)
        self.assertEqual(0, backups_in_ram())
        self.executor.wake_up()
        self.assert_weights_are_right()

    def test_what_exceeds_the_ram_limit_goes_to_disk(self):
        self.start(ram_limit="32M")
        self.executor.sleep(1)
        self.assertIn(self.backup().ram_bytes, range(1, 32 * MiB + 1))
        self.assertGreaterEqual(self.backup().disk_bytes, WEIGHTS - 32 * MiB)
        self.executor.wake_up()
        self.assert_weights_are_right()

    def test_a_wake_without_room_holds_nothing_and_can_be_retried(self):
        self.start()
        self.executor.sleep(1)
        # The first leaves room for the weights alone, and the second for the KV cache alone.
        for room in (KV_CACHE - 16 * MiB, KV_CACHE + 16 * MiB):
            torch.cuda.empty_cache()
            intruder = empty((free() - room) // MiB)
            before = free()
            with self.assertRaises(berth.OutOfMemoryError):
                self.executor.wake_up()
            self.assertTrue(self.executor.is_sleeping)
            self.assertEqual(before, free())
            del intruder
        self.executor.wake_up()
        self.assert_weights_are_right()
        self.assertEqual({0}, bytes_of(self.runner.kv_cache))

    def test_a_sleep_that_cannot_save_loses_nothing_and_can_be_retried(self):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["BERTH_SPILL_DIR"] = spill_dir = f"{folder}/spill"
            self.start(tier="disk")
            with self.assertRaisesRegex(berth.Error, spill_dir) as caught:
                self.executor.sleep(1)
            self.assertEqual(errno.ENOENT, caught.exception.errno)
            self.assertFalse(self.executor.is_sleeping)
            self.assert_weights_are_right()
            self.assertEqual({7}, bytes_of(self.runner.kv_cache))
            os.mkdir(spill_dir)
            self.sleep_and_wake()

    def test_a_sleep_that_fails_halfway_brings_the_weights_back(self):
        self.start()
        with self.allocator.pools["kv_cache"].pinned(), self.assertRaises(berth.BusyError):
            self.executor.sleep(1)
        self.assert_weights_are_right()

    def test_a_second_sleep_leaves_the_backup_alone(self):
        self.start()
        self.executor.sleep(1)
        self.allocator.sleep(())
        self.executor.wake_up()
        self.assert_weights_are_right()


class LaterReleases(EngineTest):
    """The calls that later releases make, as their sources read. No such release has run here."""

    def test_the_kv_cache_is_discarded_alone(self):
        self.start()
        awake = free()
        self.allocator.discard(("kv_cache",))
        self.assertGreaterEqual(free() - awake, KV_CACHE)
        self.assertFalse(self.allocator.pools["weights"].evicted)
        self.allocator.sleep(("weights",))
        self.allocator.discard("weights")
        self.allocator.wake_up()
        self.assert_weights_are_right()
        self.assertEqual({0}, bytes_of(self.runner.kv_cache))

    def test_any_wake_brings_graphs_and_tags_that_cannot_be_deferred(self):
        sys.modules[CuMemAllocator.__module__].DEFERRABLE_TAGS = ("weights", "kv_cache")
        self.start()
        source, graph = full(4, 1), torch.cuda.CUDAGraph()
        with self.allocator.use_memory_pool("workspace"):
            _scratch = empty(4)
        with self.allocator.use_cudagraph_pool() as memory, torch.cuda.graph(graph, pool=memory):
            output = source.clone()
        self.assertIn(output, self.allocator.pools["cudagraph"])
        graph.replay()
        self.allocator.sleep(())
        self.allocator.wake_up(["weights"])
        asleep = [tag for tag, pool in self.allocator.pools.items() if pool.evicted]
        self.assertEqual((["kv_cache"], {1}), (asleep, bytes_of(output)))
        del graph, output
        self.allocator.release_cudagraph_pool()
        self.assertEqual(0, self.allocator.pools["cudagraph"].stats().held_bytes)
        self.allocator.release_pools()
        self.assertEqual(0, self.allocator.get_current_usage())


class KeptBackup(EngineTest):
    def test_without_it_each_sleep_saves_the_weights_as_they_are(self):
        self.start()
        self.sleep_and_wake()
        self.executor.collective_rpc("reload_weights")
        self.assertGreaterEqual(self.sleep_and_wake(), WEIGHTS)

    def only_the_first_sleep_copies(self, **settings):
        self.start(seal="1", **settings)
        self.assertGreaterEqual(self.sleep_and_wake(), WEIGHTS)
        self.assertEqual([0, 0], [self.sleep_and_wake(), self.sleep_and_wake()])

    def test_kept_in_ram_only_the_first_sleep_copies(self):
        self.only_the_first_sleep_copies()

    def test_kept_in_ram_and_on_disk_only_the_first_sleep_copies(self):
        self.only_the_first_sleep_copies(ram_limit="32M")

    def test_kept_on_disk_only_the_first_sleep_copies_and_no_ram_is_kept(self):
        self.only_the_first_sleep_copies(tier="disk")
        self.assertEqual(0, backups_in_ram())

    def test_level_2_drops_the_backup_and_new_weights_are_kept_in_turn(self):
        self.start(seal="1")
        self.sleep_and_wake()
        self.executor.sleep(2)
        self.assertEqual(0, backups_in_ram())
        self.executor.wake_up()
        self.executor.collective_rpc("reload_weights")
        self.assertGreaterEqual(self.sleep_and_wake(), WEIGHTS)
        self.assertEqual(0, self.sleep_and_wake())

    def test_weights_stay_writable_and_only_the_change_is_copied(self):
        self.start(seal="large")
        self.sleep_and_wake()
        self.runner.checkpoint["norm"] += 1
        self.runner.model.norm.copy_(self.runner.checkpoint["norm"])
        self.assertIn(self.sleep_and_wake(), range(1, 8 * MiB + 1))
        self.assertEqual(0, self.backup().sealed_bytes)
