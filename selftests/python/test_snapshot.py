# SPDX-License-Identifier: MIT
"""The PyTorch snapshot converter."""

import bz2
import contextlib
import gzip
import io
import json
import lzma
import os
import pickle
import random
import subprocess
import tempfile
import unittest
from pathlib import Path
from typing import Any
from unittest import mock

from berth import _pickle_data, snapshot

SAMPLE = Path(os.environ["BERTH_SHARED"], "traces/torch-small-snapshot.pickle")


def entry(action: str, address: int, size: int, stream: int = 0) -> dict[str, Any]:
    return {"action": action, "addr": address, "size": size, "stream": stream, "frames": []}


def block(size: int, requested: int, state: str) -> dict[str, Any]:
    return {"size": size, "requested_size": requested, "state": state}


# The history begins with blocks at 0x1000 and 0x1400 already live.
MID_RUN = {
    "segments": [
        {
            "device": 1,
            "address": 0x1000,
            "stream": 0,
            "blocks": [
                block(512, 300, "active_allocated"),
                block(512, 0, "inactive"),
                block(512, 40, "active_pending_free"),
            ],
        },
        {"device": 0, "address": 0, "stream": 0, "blocks": [block(512, 9, "active_allocated")]},
    ],
    "device_traces": [
        [],
        [
            entry("free_requested", 0x1000, 100),
            entry("alloc", 0x9000, 200, stream=0x7F00_0000_0000),
            entry("free_completed", 0x1000, 100),
            {"action": "oom", "size": 1 << 40, "stream": 0, "device_free": 5},
            entry("alloc", 0x1000, 300),
            entry("free_completed", 0x9000, 200, stream=0x7F00_0000_0000),
        ],
    ],
}
MID_RUN_TRACE = """op,id,size,stream
alloc,0,100,0
alloc,1,40,0
alloc,2,200,1
free,0,,0
alloc,3,300,0
free,2,,1
free,1,,0
free,3,,0
"""


class MakesFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __reduce__(self) -> Any:
        return os.mkdir, (str(self.path),)


class Snapshot(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.input = Path(folder.name, "snapshot.pickle")
        self.output = Path(folder.name, "trace.csv")

    def convert(self, path: Path, *options: str) -> tuple[int, str]:
        with contextlib.redirect_stderr(io.StringIO()) as said:
            return snapshot.main([str(path), "-o", str(self.output), *options]), said.getvalue()

    def assert_refused(self, data: bytes, words: str, *options: str) -> None:
        self.input.write_bytes(data)
        status, said = self.convert(self.input, *options)
        self.assertEqual(1, status)
        self.assertIn(words, said)
        self.assertFalse(self.output.exists())

    @unittest.skipUnless(SAMPLE.exists(), "no sample snapshot in the shared folder")
    def test_a_real_snapshot_converts_and_replays(self) -> None:
        self.assertEqual(
            (0, "36 allocations, peak live 3,249,143,816 bytes\n"), self.convert(SAMPLE)
        )
        berth = Path(os.environ["BERTH_BUILD"], "berth")
        replay = json.loads(subprocess.check_output([berth, "replay", self.output, "--json"]))
        self.assertEqual((72, 3_249_143_816), (replay["events"], replay["peak_live"]))

    def test_older_blocks_and_streams_are_recovered_in_every_protocol(self) -> None:
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            self.input.write_bytes(pickle.dumps(MID_RUN, protocol))
            self.assertEqual(0, self.convert(self.input)[0])
            self.assertEqual(MID_RUN_TRACE, self.output.read_text())

    def test_plain_data_reads_as_pickle_reads_it(self) -> None:
        shared = ["é", -1.5, None, True]
        data = {"a": [(), (1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)], 7: [shared, shared], "": -(2**70)}
        data["many"] = [{"n": str(n)} for n in range(1500)]
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            self.assertEqual(data, _pickle_data.load(pickle.dumps(data, protocol)))

    def test_code_in_a_pickle_does_not_run(self) -> None:
        mark = self.input.with_name("it-ran")
        for protocol in range(pickle.HIGHEST_PROTOCOL + 1):
            data = pickle.dumps({**MID_RUN, "extra": MakesFolder(mark)}, protocol)
            self.assert_refused(data, "could run code")
        self.assertFalse(mark.exists())

    def test_what_is_not_a_usable_snapshot_is_explained(self) -> None:
        def with_traces(*traces: object) -> bytes:
            return pickle.dumps({"segments": [], "device_traces": list(traces)})

        first = entry("alloc", 8, 8)
        self.assert_refused(pickle.dumps([1]), "_dump_snapshot")
        self.assert_refused(with_traces([], []), "_record_memory_history")
        self.assert_refused(with_traces([first], [first]), "devices [0, 1]")
        self.assert_refused(with_traces([first]), "devices [0]", "--device", "-1")
        self.assert_refused(with_traces([first, first]), "allocated twice")
        self.assert_refused(with_traces([entry("alloc", 8, -1)]), "negative")
        self.assert_refused(with_traces([{"action": "alloc"}]), '"addr" is missing')
        self.assertEqual(1, self.convert(self.input.with_name("absent"))[0])

    def test_a_file_of_another_kind_is_named(self) -> None:
        whole = pickle.dumps(MID_RUN)
        for data, words in {
            b"": "it is empty",
            gzip.compress(whole): "gunzip",
            bz2.compress(whole): "bunzip2",
            lzma.compress(whole): "unxz",
            b"PK\x03\x04\xdb": "zip archive",
            b"version https://git-lfs.github.com/spec/v1\n": "git lfs pull",
            b'\xef\xbb\xbf {"traceEvents": []}': "it is JSON",
            b"<!DOCTYPE html>": "web page",
            b"op,id,size\nalloc,0,8\n": "berth replay",
            b"Thread,Time,Action": "not a pickle",
        }.items():
            self.assert_refused(data, words)

    def test_a_snapshot_that_is_cut_anywhere_says_so(self) -> None:
        for protocol in (0, pickle.HIGHEST_PROTOCOL):
            whole = pickle.dumps(MID_RUN, protocol)
            for length in range(1, len(whole)):
                self.input.write_bytes(whole[:length])
                with self.assertRaisesRegex(snapshot.SnapshotError, "cut short"):
                    snapshot.read(self.input)

    def test_a_file_name_stays_text(self) -> None:
        path = self.input.with_name("a\x1b[31m\n\udcff\u202e\xe9")
        for exists in (False, True):
            if exists:
                path.write_text("x")
            self.assertIn("/a\\x1b[31m\\x0a\\xff\\xe2\\x80\\xae\xe9: ", self.convert(path)[1])

    def test_a_lack_of_memory_is_one_line(self) -> None:
        with mock.patch.object(_pickle_data, "load", side_effect=MemoryError):
            self.assert_refused(pickle.dumps(MID_RUN), "not enough memory")

    def test_damage_gives_only_snapshot_errors(self) -> None:
        whole, chance, refused = pickle.dumps(MID_RUN), random.Random(1), 0
        for _ in range(1000):
            data = bytearray(whole[: chance.choice([len(whole), chance.randrange(1, len(whole))])])
            data[chance.randrange(len(data))] = chance.randrange(256)
            self.input.write_bytes(data)
            try:
                snapshot.read(self.input)
            except snapshot.SnapshotError:
                refused += 1
        self.assertGreater(refused, 500)
