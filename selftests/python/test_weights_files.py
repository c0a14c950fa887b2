# SPDX-License-Identifier: MIT
"""Pool.load() and save() with NumPy alone: damaged files, indexes, and saves that fail."""

import errno
import json
import os
import random
import resource
import signal
import tempfile
import tracemalloc
import unittest
from pathlib import Path

import numpy

import berth

MiB = 1 << 20


def entry(start=0, end=4, dtype="U8", shape=(4,)):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def file_of(header, data=b"abcd"):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


class Files(unittest.TestCase):
    def setUp(self):
        self.pool = berth.Pool()
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "model.safetensors"

    def load(self, path=None):
        return self.pool.load(path or self.path, "numpy")

    def assert_refused(self, words, path=None, error=berth.InvalidArgumentError):
        with self.assertRaisesRegex(error, words) as caught:
            self.load(path)
        self.assertIsInstance(caught.exception, berth.Error)
        self.assertTrue(len(str(caught.exception)) < 1000 and str(caught.exception).isprintable())
        self.assertEqual((0, 0), (self.pool.stats().live_blocks, self.pool.evict_info().pins))

    def write_index(self, **homes):
        path = self.folder / "model.safetensors.index.json"
        path.write_text(json.dumps({"weight_map": homes}))
        return path

    def test_a_damaged_file_is_refused_with_the_cause(self):
        one = json.dumps(entry()).encode()
        cases = [
            ("too few", b"abc"),
            ("git lfs pull", b"version https://git-lfs.github.com/spec/v1\n"),
            ("100000001 bytes, and 100000000 is the most", (10**8 + 1).to_bytes(8, "little")),
            ("is it a safetensors file", b"\xff" * 64),
            ("runs past its end", file_of({"a": entry()})[:20]),
            ("not valid JSON", file_of(b"{nope}")),
            ("not valid JSON", file_of(b"[" * 200_000)),
            ("utf-8", file_of(b'{"\xff": 1}')),
            ("not a JSON object", file_of([])),
            ("'a' appears twice", file_of(b'{"a":%s,"a":%s}' % (one, one))),
            ("__metadata__", file_of({"__metadata__": {"a": 1}}, b"")),
            ("berth.tied", file_of({"__metadata__": {"berth.tied": '{"a": []}'}}, b"")),
            ("unknown dtype None", file_of({"a": 3})),
            ("unknown dtype 'F128'", file_of({"a": entry(dtype="F128")})),
            ("shape of tensor 'a' is not", file_of({"a": entry(shape=[-2, -2])})),
            ("shape of tensor 'a' is not", file_of({"a": entry(shape=[True, 4.0])})),
            ("overflows", file_of({"a": entry(0, 0, shape=[0, 2**40, 2**40])}, b"")),
            ("over 64 dimensions", file_of({"a": entry(shape=[1] * 99 + [4])})),
            ("unknown dtype", file_of({"n" * MiB: entry(dtype="\x1b" * 9999)})),
            ("extra data", file_of(b"{} {}", b"")),
            ("data_offsets", file_of({"a": entry(-4, 0)})),
            ("has -4 bytes", file_of({"a": entry(4, 0)})),
            ("has 4 bytes, but F32.*takes 128 bits", file_of({"a": entry(dtype="F32")})),
            ("'b' overlaps", file_of({"a": entry(), "b": entry(2, 6)}, b"abcdef")),
            ("'a' leaves a gap", file_of({"a": entry(1, 5)}, b"abcde")),
            ("cut short: its tensors", file_of({"a": entry()}, b"abc")),
            ("bytes to spare", file_of({"a": entry()}, b"abcde")),
        ]
        for words, content in cases:
            self.path.write_bytes(content)
            self.assert_refused(f"model.safetensors.*{words}")

    def test_a_header_with_any_byte_changed_loads_or_is_refused(self):
        whole = file_of({"a": entry(), "b": entry(4, 8, "F32", [])}, b"abcdefgh")
        rng, refused = random.Random(1), 0
        for _ in range(1000):
            content = bytearray(whole)
            content[rng.randrange(len(whole) - 8)] = rng.choice(b'0123456789"{}[],:-.e \0\xff')
            self.path.write_bytes(content)
            try:
                self.assertEqual(b"abcdefgh", b"".join(a.tobytes() for a in self.load().values()))
            except berth.InvalidArgumentError:
                refused += 1
        self.assertTrue(500 < refused < 1000, refused)

    def test_what_is_no_file_of_weights_is_refused(self):
        self.assert_refused("no safetensors file", self.folder)
        self.assert_refused("model.safetensors", error=FileNotFoundError)
        os.mkfifo(self.path)
        self.assert_refused("not a regular file")
        self.path.unlink()
        for name in "ab":
            (self.folder / f"{name}.safetensors").write_bytes(file_of({"a": entry()}))
        self.assert_refused("both a.safetensors and b.safetensors", self.folder)
        self.path.write_bytes(file_of({"a": entry(dtype="BF16", shape=[2])}))
        self.assert_refused("'a' is BF16, which NumPy lacks", error=berth.NotSupportedError)

    def test_a_shard_may_not_leave_its_folder(self):
        self.path.write_bytes(file_of({"a": entry()}))
        for name in (str(self.path), f"../{self.folder.name}/{self.path.name}", "x/../../y", ""):
            self.assert_refused("not inside the index's folder", self.write_index(a=name))

    def test_an_index_decides_and_must_agree_with_its_shards(self):
        (self.folder / "one").write_bytes(file_of({"a": entry(), "b": entry(4, 8)}, b"1111old!"))
        (self.folder / "blob").write_bytes(file_of({"b": entry()}, b"2222"))
        (self.folder / "two").symlink_to("blob")
        self.assert_refused("no weight_map", self.write_index())
        with self.assertWarnsRegex(UserWarning, "1 tensors that their shards lack, such as 'c'"):
            self.assertEqual(["b"], list(self.load(self.write_index(c="two"))))
        self.assert_refused("'b' is in both one and two", self.write_index(a="one", c="two"))
        self.assert_refused("three", self.write_index(a="one", b="three"), FileNotFoundError)
        self.write_index(a="one", b="two")
        loaded = {name: array.tobytes() for name, array in self.load(self.folder).items()}
        self.assertEqual({"a": b"1111", "b": b"2222"}, loaded)

    def write_shards(self, pattern, count):
        homes = {f"w{n}": pattern.format(n) for n in range(1, count + 1)}
        for name, home in homes.items():
            (self.folder / home).write_bytes(file_of({name: entry()}, name.encode().ljust(4)))
        return homes

    def assert_loads(self, names):
        loaded = self.load(self.folder)
        self.pool.evict()
        self.pool.restore()
        got = {name: array.tobytes().decode().strip() for name, array in loaded.items()}
        self.assertEqual({name: name for name in names}, got)

    def test_numbered_shards_need_no_index_but_must_all_be_there(self):
        homes = self.write_shards("model-{:05}-of-00003.safetensors", 3)
        self.assert_loads(homes)
        for name in ("w3", "w1"):
            (self.folder / homes[name]).unlink()
            self.assert_refused(f"'{homes[name]}' is missing", self.folder, FileNotFoundError)

    def test_a_variant_loads_from_its_index_unless_the_usual_one_is_there(self):
        homes = self.write_shards("part{}.fp16.safetensors", 2)
        index = self.folder / "model.safetensors.index.fp16.json"
        index.write_text(json.dumps({"weight_map": homes}, indent=2), "utf-8-sig", newline="\r\n")
        self.assert_loads(homes)
        self.write_index(w1=homes["w1"])
        self.assert_loads(["w1"])

    def test_more_shards_load_than_the_process_may_open(self):
        homes = self.write_shards("part-{}.safetensors", 300)
        self.write_index(**homes)
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        self.addCleanup(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, limits[1]))
        self.assert_loads(homes)

    def test_a_tied_name_has_the_bytes_of_its_own_shard(self):
        ones = numpy.ones(4)
        self.pool.save({"a": ones, "b": ones, "c": ones}, self.folder / "one")
        self.pool.save({"a": 2 * ones}, self.folder / "two")
        loaded = self.load(self.write_index(a="two", b="one"))
        self.assertEqual({"a": 2, "b": 1, "c": 1}, {name: each[0] for name, each in loaded.items()})
        self.assertIs(loaded["b"], loaded["c"])

    def test_a_large_bad_file_is_refused_in_a_few_times_its_size(self):
        lists = b"[" + b"[]," * (5 * MiB) + b"[]]"
        self.path.write_bytes(file_of(b'{"a":%s}' % lists))
        index = self.write_index(**{f"w{n}": f"absent-{n}" for n in range(100_000)})
        for path, words in {self.path: "overlong", index: "'absent-0' is missing"}.items():
            tracemalloc.start()
            self.addCleanup(tracemalloc.stop)
            self.assert_refused(words, path, berth.Error)
            self.assertLess(tracemalloc.get_traced_memory()[1], 4 * path.stat().st_size)
            tracemalloc.stop()

    def test_a_save_that_cannot_begin_names_the_users_file(self):
        with self.assertRaisesRegex(berth.Error, r'save ".*/no\\x0awhere/out": No such file'):
            self.pool.save({}, self.folder / "no\nwhere" / "out")

    def test_a_load_that_does_not_fit_leaves_nothing(self):
        for name in "ab":
            self.pool.save({name: numpy.ones(6 * MiB, "u1")}, self.folder / name)
        self.pool.set_limit("8M")
        try:
            self.load(self.write_index(a="a", b="b"))
        except berth.OutOfMemoryError:
            self.assertEqual(0, self.pool.stats().live_blocks)
        else:
            self.fail("12 MiB fitted in 8")

    def test_loaded_arrays_are_aligned_and_writable_and_sleep_without_a_write(self):
        values = numpy.arange(MiB, dtype="f8")
        header = {"odd": entry(0, 3, shape=[3]), "wide": entry(3, 3 + 8 * MiB, "F64", [MiB])}
        self.path.write_bytes(file_of(header, b"abc" + values.tobytes()))
        wide = self.load()["wide"]
        self.assertTrue(wide.flags.aligned and wide in self.pool)
        self.path.unlink()
        self.pool.evict()
        self.assertEqual(
            (0, 0), (self.pool.stats().held_bytes, self.pool.evict_info().copied_bytes)
        )
        self.pool.restore()
        self.assertTrue((wide == values).all())
        wide += 1
        self.pool.evict()
        self.pool.restore()
        self.assertTrue((wide == values + 1).all())

    def test_sleeping_arrays_can_be_saved_over_their_own_file(self):
        self.pool.save({"a": numpy.arange(MiB), "b": numpy.arange(MiB) * 2}, self.path)
        self.path.chmod(0o640)
        old = self.load()
        self.pool.evict()
        self.pool.save({"c": old["b"][::-2]}, self.path)
        self.pool.restore()
        self.assertTrue((old["a"] == numpy.arange(MiB)).all())
        self.assertTrue((self.load()["c"] == 2 * numpy.arange(MiB)[::-2]).all())
        self.assertEqual(0o640, self.path.stat().st_mode & 0o777)

    def test_a_sealed_save_is_the_backup(self):
        with self.pool.use("numpy"):
            square = numpy.arange(MiB).reshape(1024, 1024).copy()
        arrays = {"part": square[5], "all": square, "turned": square.T, "again": square[:]}
        with self.assertRaisesRegex(ValueError, "not in the pool"):
            self.pool.save({"a": square + 1}, self.path, seal=True)
        self.assertEqual([], list(self.folder.iterdir()))
        self.pool.save(arrays, self.path, seal=True)
        self.pool.evict()
        self.assertEqual(0, self.pool.evict_info().written_bytes)
        loaded = self.load()
        self.assertEqual(MiB - 1, square[-1, -1])
        self.assertIs(loaded["all"], loaded["again"])
        for name, array in arrays.items():
            self.assertTrue((loaded[name] == array).all(), name)

    def test_a_sealed_save_of_a_part_leaves_all_writable_and_loses_nothing(self):
        with self.pool.use("numpy"):
            numbers = numpy.arange(MiB).copy()
        self.pool.save({"part": numbers[1000:9000]}, self.path, seal=True)
        numbers[2000] = numbers[-1] = -1
        expected = numbers.copy()
        self.pool.evict()
        self.pool.restore()
        self.assertTrue((numbers == expected).all())

    def test_what_a_file_cannot_hold_is_refused(self):
        one = numpy.ones(1)
        cases = {"complex128": {"a": one * 1j}, "named": {"__metadata__": one}, "list": {"a": [1]}}
        for words, tensors in {**cases, "dict of tensors": [one]}.items():
            with self.assertRaisesRegex((berth.Error, TypeError), words):
                self.pool.save(tensors, self.path)
        self.assertRaises(TypeError, self.pool.save, {}, self.path, metadata={"step": 1})
        self.assertEqual([], list(self.folder.iterdir()))

    def save_cut_short(self, seal, on_limit):
        """How a process ends whose files may not grow past half of what it saves."""
        child = os.fork()
        if child:
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            pool = berth.Pool()
            with pool.use("numpy"):
                array = numpy.ones(2 * MiB, "u1")
            signal.signal(signal.SIGXFSZ, on_limit)
            resource.setrlimit(resource.RLIMIT_FSIZE, (MiB, MiB))
            pool.save({"new": array}, self.path, seal)
        except OSError as error:
            os._exit(error.errno)
        finally:
            os._exit(0)

    def test_an_interrupted_save_leaves_the_old_file_whole(self):
        self.pool.save({"old": numpy.arange(9)}, self.path)
        old = self.path.read_bytes()
        for seal in (False, True):
            self.assertEqual(errno.EFBIG, self.save_cut_short(seal, signal.SIG_IGN))
            self.assertEqual([self.path], list(self.folder.iterdir()))
        self.assertEqual(-signal.SIGXFSZ, self.save_cut_short(False, signal.SIG_DFL))
        self.assertEqual([self.path], list(self.folder.iterdir()))
        self.assertEqual(old, self.path.read_bytes())
