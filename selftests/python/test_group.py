# SPDX-License-Identifier: MIT
"""Listing pools, waiting for room, and groups, on host memory."""

import ctypes
import errno
import faulthandler
import gc
import math
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy

import berth
from berth import _abi, _values
from berth._library import lib

SIZE = 4 << 20


def names():
    gc.collect()
    return [pool.name for pool in berth.pools()]


class Listing(unittest.TestCase):
    def test_it_gives_the_programs_own_objects_oldest_first(self):
        self.assertEqual([], names())
        made = [berth.Pool(str(number)) for number in range(40)]
        self.assertEqual(made, berth.pools())
        del made[1:]
        self.assertEqual(["0"], names())

    def test_a_closed_pool_is_listed_while_it_has_blocks(self):
        with berth.Pool("closed") as pool:
            block = pool.alloc(SIZE)
        (again,) = berth.pools()
        self.assertEqual(SIZE, again.stats().live_bytes)
        del block
        self.assertEqual(["closed"], names())
        del again
        self.assertEqual([], names())

    def test_a_pool_of_c_code_is_listed_and_left_to_it(self):
        opts = _abi.PoolOpts(name=b"theirs")
        pointer = _values.ask(ctypes.POINTER(_abi.Pool), lib.pool_create, ctypes.byref(opts))
        berth.pools()[0].close()
        self.assertEqual(["theirs"], names())
        (pool,) = berth.pools()
        lib.pool_destroy(pointer)
        self.assertEqual([], names())
        self.assertRaises(berth.InvalidArgumentError, pool.stats)


def stand_ins():
    """The threads that wait for the main thread, which has one only while no pool is pinned."""
    return [each for each in threading.enumerate() if each.name == "berth-pin"]


class InterruptError(Exception):
    pass


class Waiting(unittest.TestCase):
    """The node has room for one pool, and `holder` has it."""

    def setUp(self):
        gc.collect()
        self.holder, self.sleeper = berth.Pool("holder"), berth.Pool("sleeper")
        self.block = self.sleeper.alloc(SIZE)
        self.block.fill(7)
        self.sleeper.evict("disk")
        self.held = self.holder.alloc(SIZE)
        berth.set_node_limit(berth.near(), SIZE)
        self.threads = ThreadPoolExecutor()
        # Some of these wait without a limit, and must not hang the run if they go wrong.
        faulthandler.dump_traceback_later(300, exit=True)
        self.addCleanup(faulthandler.cancel_dump_traceback_later)

    def tearDown(self):
        berth.set_node_limit(berth.near(), None)
        self.threads.shutdown()
        del self.holder, self.sleeper, self.block, self.held

    def once_somebody_waits(self, action, aside):
        """That is when a thread is in the call that waits, and not in the trial before it."""

        def is_waiting(frame):
            name = "wait" if aside else "_wait_here"
            return frame.f_code.co_name == name and frame.f_locals.get("limit")

        def watch():
            for _ in range(6000):
                if any(map(is_waiting, sys._current_frames().values())):
                    break
                time.sleep(0.01)
            action()

        return self.threads.submit(watch)

    def test_without_a_timeout_a_pin_does_not_wait(self):
        self.assertRaises(berth.OutOfMemoryError, self.sleeper.pin)

    def test_a_timeout_ends_the_wait(self):
        for timeout in (0, 0.02):
            with self.assertRaisesRegex(berth.TimedOutError, f"in {timeout * 1000:.0f} ms") as seen:
                self.sleeper.pin(timeout=timeout)
            self.assertIsInstance(seen.exception, TimeoutError)
            self.assertEqual(errno.ETIMEDOUT, seen.exception.errno)
            self.assertEqual(0, self.sleeper.evict_info().pins)

    def test_a_pool_that_could_never_fit_does_not_wait(self):
        berth.set_node_limit(berth.near(), SIZE // 2)
        self.assertRaises(berth.OutOfMemoryError, self.sleeper.pin, timeout=math.inf)

    def test_bad_timeouts_are_refused(self):
        for timeout in (-2, -0.5, math.nan, -math.inf, 1e10):
            self.assertRaises(berth.InvalidArgumentError, self.sleeper.pin, timeout=timeout)
        self.assertRaises(berth.InvalidArgumentError, self.sleeper.pin, lazy=True, timeout=1)

    def gets_room(self, timeout, aside):
        watcher = self.once_somebody_waits(lambda: self.holder.evict("discard"), aside)
        with self.sleeper.pinned(timeout=timeout):
            self.assertEqual(1, self.sleeper.evict_info().pins)
            self.assertEqual(b"\7" * SIZE, self.block.read())
        self.assertEqual(0, self.sleeper.evict_info().pins)
        watcher.result()

    def test_the_main_thread_gets_room(self):
        self.gets_room(math.inf, aside=True)

    def test_another_thread_gets_room(self):
        self.threads.submit(self.gets_room, -1, aside=False).result()

    def test_a_pool_with_a_timeout_waits_to_allocate_and_its_holder_hears_of_it(self):
        self.assertRaises(berth.TimedOutError, berth.Pool(timeout=0.02).alloc, SIZE)
        wants = []
        self.holder.pin()
        self.holder.set_evict_options(wanted=lambda want: (wants.append(want), self.holder.unpin()))
        self.holder.set_evict_options(auto=True)
        with berth.Pool(timeout=120) as pool:
            pool.set_evict_options(priority=3)
            self.threads.submit(pool.alloc, SIZE).result().free()
        self.assertEqual([berth.Want(SIZE, 3, False)], wants)
        self.assertTrue(self.holder.evicted)

    def test_other_threads_run_while_an_array_waits_for_room(self):
        with berth.Pool(timeout=60) as pool, pool.use("numpy"):
            watcher = self.threads.submit(lambda: time.sleep(0.1) or self.holder.evict("discard"))
            self.assertIn(numpy.empty(SIZE, "u1"), pool)
        watcher.result()

    def test_a_partial_eviction_takes_only_what_is_lacking(self):
        berth.set_node_limit(berth.near(), 5 * SIZE)
        with berth.Pool(dedicated=True) as pool, berth.Pool() as rival:
            _blocks = [pool.alloc(SIZE) for _ in range(4)]
            pool.set_evict_options(auto=True, partial=True)
            rival.alloc(SIZE)
            self.assertEqual(3 * SIZE, pool.stats().held_bytes)

    def test_a_load_that_could_never_fit_evicts_nobody(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        for n in (1, 2):
            self.holder.save({str(n): numpy.ones(SIZE, "u1")}, f"{folder}/m-{n}-of-2.safetensors")
        self.holder.set_evict_options(auto=True)
        self.assertRaises(berth.OutOfMemoryError, berth.Pool().load, folder, "numpy")
        self.assertFalse(self.holder.evicted)

    def interrupted(self, then, aside):
        def handler(*_):
            raise InterruptError

        def interrupt():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            then()

        self.addCleanup(signal.signal, signal.SIGUSR1, signal.signal(signal.SIGUSR1, handler))
        watcher = self.once_somebody_waits(interrupt, aside)
        self.assertRaises(InterruptError, self.sleeper.pin, timeout=120)
        watcher.result()

    def test_a_signal_ends_the_wait_and_leaves_no_pin(self):
        self.interrupted(then=lambda: None, aside=True)
        (waiter,) = stand_ins()
        self.holder.evict("discard")
        waiter.join()
        self.assertEqual(0, self.sleeper.evict_info().pins)

    def test_with_another_pin_held_a_signal_comes_after_the_wait(self):
        with berth.Pool("other") as other, other.pinned():
            self.interrupted(then=lambda: self.holder.evict("discard"), aside=False)
        info = self.sleeper.evict_info()
        self.assertEqual(("resident", 0), (info.state, info.pins))


# A process stays in its group for life, so each member is a child that runs the lines it is sent.
MEMBER = """
import sys, berth
for line in sys.stdin:
    try:
        exec(line)
        print("done", flush=True)
    except berth.Error as error:
        print(type(error).__name__, error, flush=True)
"""


class Groups(unittest.TestCase):
    def member(self, **variables):
        child = subprocess.Popen(
            [sys.executable, "-c", MEMBER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | variables,
        )
        self.addCleanup(child.communicate)

        def run(line, expected="^done"):
            print(line, file=child.stdin, flush=True)
            self.assertRegex(child.stdout.readline(), expected)

        return run, child.pid

    def test_two_members_take_turns(self):
        load = f"pool = berth.Pool(); block = pool.alloc({SIZE}); block.fill(7); "
        load += "pool.set_evict_options(auto=True)"
        (first, _), (second, pid) = self.member(), self.member(BERTH_GROUP="night")
        first(f"berth.join('night'); berth.set_group_limit(berth.near(), {SIZE}); {load}")
        self.addCleanup(berth.set_group_limit, berth.near(), None, group="night")
        first("berth.join('day')", '^BusyError .* group "night"')
        second(f"{load}; pool.pin()")
        first("assert pool.evicted; pool.pin(timeout=0.02)", f"^TimedOutError .*process {pid} ")
        second("pool.unpin()")
        first(f"pool.pin(timeout=60); assert block.read() == bytes([7]) * {SIZE}")
        second("assert pool.evicted")

    def test_a_discard_from_outside_spares_what_a_file_has(self):
        folder = self.enterContext(tempfile.TemporaryDirectory())
        berth.Pool().save({"w": numpy.ones(1024)}, f"{folder}/model.safetensors")
        run, pid = self.member(BERTH_GROUP="day")
        run(f"pool = berth.Pool(); w = pool.load({folder!r}, 'numpy')['w']")
        run("pool.set_evict_options(auto=True)")
        command = [f"{os.environ['BERTH_BUILD']}/berth", "sleep", str(pid), "--group", "day"]
        subprocess.run([*command, "--tier", "discard"], check=True, capture_output=True)
        run("assert pool.evicted; pool.pin(); assert w.all()")

    def test_a_bad_name_is_refused(self):
        for name in ("../night", "", "a\0b", None):
            self.assertRaises(berth.InvalidArgumentError, berth.join, name)
