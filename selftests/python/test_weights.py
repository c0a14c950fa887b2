# SPDX-License-Identifier: MIT
"""Pool.load(), save() and adopt() against the safetensors package, on the node in $TEST_NODE.

These only copy, so they also run on modelled GPUs.
"""

import gc
import json
import os
import tempfile
import unittest
from pathlib import Path
from unittest import mock

import numpy
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

import berth

NODE = os.environ.get("TEST_NODE")
DEVICE = torch.device("cuda:0" if NODE else "cpu")
MiB = 1 << 20
IN_NUMPY = (
    "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 float32 float64 complex64"
)
READ_BY_REFERENCE = f"{IN_NUMPY} bfloat16 float8_e4m3fn float8_e5m2 float8_e8m0fnu"


def noise(dtype, *shape):
    dtype = getattr(torch, dtype)
    size = torch.Size(shape).numel() * dtype.itemsize
    raw = torch.randint(2 if dtype == torch.bool else 256, (size + 8,), dtype=torch.uint8)
    return raw[:size].view(dtype).view(shape).clone()


def samples(dtypes):
    shapes = {"matrix": (3, 5), "scalar": (), "empty": (2, 0, 3)}
    tensors = {f"{d}.{n}": noise(d, *shape) for d in dtypes.split() for n, shape in shapes.items()}
    return {**tensors, "groß": noise("float32", 700, 1001)}


def contents(tensors):
    def raw(tensor):
        flat = tensor.detach().cpu().contiguous().flatten()
        return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""

    return {name: (each.dtype, each.shape, raw(each)) for name, each in tensors.items()}


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(1000, 600), torch.nn.Linear(600, 1000)
        self.head.weight = self.embed.weight
        self.register_buffer("steps", torch.tensor(7))
        self.register_buffer("nothing", torch.empty(0, 3))

    def forward(self, row):
        return self.head.weight[row].detach().to("cpu", copy=True)


class Weights(unittest.TestCase):
    def setUp(self):
        if NODE == "hip0":
            torch.cuda.init()
            self.enterContext(mock.patch.object(torch.version, "hip", "6.3"))
            # A CUDA build takes only CUDA's number for the type of a DLPack device.
            self.enterContext(mock.patch.dict(berth._views.GPUS, hip=berth._views.GPUS["cuda"]))
        self.pool = berth.Pool(node=NODE)
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.path = self.folder / "model.safetensors"

    def assert_same(self, expected, got):
        expected, got = contents(expected), contents(got)
        self.assertEqual([], [n for n in {*expected, *got} if expected.get(n) != got.get(n)])

    def sleep_without_a_copy(self):
        before = self.pool.evict_info().copied_bytes
        self.pool.evict()
        info = self.pool.evict_info()
        self.assertEqual((before, 0), (info.copied_bytes, info.written_bytes))
        self.assertEqual(0, self.pool.stats().held_bytes)
        self.pool.restore()

    def test_the_references_file_loads_and_sleeps_without_a_copy(self):
        tensors = samples(READ_BY_REFERENCE)
        safetensors.torch.save_file(tensors, self.path)
        loaded = self.pool.load(self.path)
        self.assertEqual({DEVICE}, {each.device for each in loaded.values()})
        self.assertTrue(all(each in self.pool for each in loaded.values() if each.numel()))
        self.sleep_without_a_copy()
        self.assert_same(tensors, loaded)
        del loaded
        self.assertEqual(0, self.pool.stats().live_blocks)

    def test_the_reference_reads_a_saved_file(self):
        tensors = samples(READ_BY_REFERENCE)
        placed = {name: each.to(DEVICE) for name, each in tensors.items()}
        views = {"turned": tensors["groß"].T, "conjugate": tensors["complex64.matrix"].conj()}
        self.pool.save({**placed, **views}, self.path, metadata={"step": "9"})
        views["conjugate"] = views["conjugate"].resolve_conj()
        self.assert_same({**tensors, **views}, safetensors.torch.load_file(self.path))
        with safetensors.safe_open(self.path, "pt") as file:
            self.assertEqual({"format": "pt", "step": "9"}, file.metadata())

    def test_packed_floats_go_both_ways(self):
        tensors = {"packed": noise("float4_e2m1fn_x2", 3, 4)}
        safetensors.torch.save_file(tensors, self.path)
        self.assert_same(tensors, self.pool.load(self.path))
        self.pool.save(tensors, self.path)
        self.assert_same(tensors, safetensors.torch.load_file(self.path))

    def test_amds_floats_which_the_reference_lacks_come_back(self):
        tensors = samples("float8_e4m3fnuz float8_e5m2fnuz")
        self.pool.save(tensors, self.path)
        self.assert_same(tensors, self.pool.load(self.path))

    def test_numpy_goes_both_ways_where_it_reaches_the_pool(self):
        tensors = samples(IN_NUMPY)
        arrays = {name: each.numpy() for name, each in tensors.items()}
        self.pool.save({**arrays, "big": numpy.arange(3, dtype=">i4")}, self.path)
        read = safetensors.numpy.load_file(self.path)
        self.assertEqual([0, 1, 2], read.pop("big").tolist())
        self.assert_same(tensors, {name: torch.tensor(each) for name, each in read.items()})
        if NODE:
            self.assertRaisesRegex(berth.Error, "cannot reach", self.pool.load, self.path, "numpy")
        safetensors.numpy.save_file(arrays, self.path)
        loaded = berth.Pool(node=NODE, memory="host").load(self.path, "numpy")
        self.assert_same(tensors, {name: torch.tensor(each) for name, each in loaded.items()})

    def test_shards_load_from_their_index_or_their_folder(self):
        tensors = {f"layer.{n}": noise("bfloat16", 300, 1000 + n) for n in range(6)}
        homes = {name: f"model-{n % 3}.safetensors" for n, name in enumerate(tensors)}
        for home in set(homes.values()):
            part = {name: each for name, each in tensors.items() if homes[name] == home}
            safetensors.torch.save_file(part, self.folder / home)
        index = self.folder / "model.safetensors.index.json"
        index.write_text(json.dumps({"metadata": {"total_size": 1}, "weight_map": homes}))
        for loaded in [self.pool.load(index), self.pool.load(str(self.folder))]:
            self.sleep_without_a_copy()
            self.assert_same(tensors, loaded)

    def test_tied_weights_are_saved_once_and_stay_tied(self):
        model, other = Tied(), Tied()
        self.pool.save(model.state_dict(), self.path)
        self.assertLess(self.path.stat().st_size, 1.1 * model.embed.weight.nbytes)
        loaded = self.pool.load(self.path)
        self.assertIs(loaded["head.weight"], loaded["embed.weight"])
        self.assert_same(model.state_dict(), loaded)
        safetensors.torch.load_model(other, self.path)
        self.assert_same(model.state_dict(), other.state_dict())
        safetensors.torch.save_model(model, self.path)
        self.assert_same(safetensors.torch.load_file(self.path), self.pool.load(self.path))

    def test_adoption_keeps_objects_values_and_shared_storages(self):
        model = Tied()
        model.register_buffer("row", model.embed.weight.detach()[5])
        weight, before = model.embed.weight, contents(model.state_dict())
        for _ in range(2):
            self.assertIs(model, self.pool.adopt(model))
            self.assertEqual(3, self.pool.stats().live_blocks)
        self.assertTrue(model in self.pool and model.head.weight is weight and weight.requires_grad)
        self.assertEqual(weight[5].data_ptr(), model.row.data_ptr())
        self.assertEqual({DEVICE}, {each.device for each in model.state_dict().values()})
        self.assertTrue(before == contents(model.state_dict()))
        del model, weight
        gc.collect()
        self.assertEqual(0, self.pool.stats().live_blocks)

    def test_an_adopted_module_wakes_from_the_file_that_it_was_saved_to(self):
        model = Tied().eval()
        row = model(999)
        self.pool.adopt(model)
        self.pool.save(model.state_dict(), self.path, seal=True)
        self.sleep_without_a_copy()
        for _ in range(3):
            self.pool.evict()
            self.assertTrue(model(999).equal(row))
            self.assertEqual((False, 0), (self.pool.evicted, self.pool.evict_info().pins))

    def test_a_load_into_a_module_keeps_its_addresses_and_changes_all_or_nothing(self):
        source, model = Tied(), self.pool.adopt(Tied())
        addresses, held = [each.data_ptr() for each in model.parameters()], self.pool.stats()
        before, tensors = contents(model.state_dict()), source.state_dict()
        faults = {
            "lacks tensor 'steps'": {name: tensors[name] for name in tensors.keys() - {"steps"}},
            "has no tensor 'more'": {**tensors, "more": torch.ones(1)},
            r"'steps' is \(2,\)": {**tensors, "steps": torch.ones(2)},
        }
        for words, some in faults.items():
            self.pool.save(some, self.path)
            self.assertRaisesRegex(berth.Error, words, self.pool.load, self.path, into=model)
        self.assertTrue(before == contents(model.state_dict()))
        safetensors.torch.save_model(source.bfloat16(), self.path)
        self.assertRaisesRegex(
            berth.Error, "not in the pool", self.pool.load, self.path, into=source
        )
        self.pool.evict("discard")
        self.pool.load(self.path, into=model)
        self.assert_same(source.float().state_dict(), model.state_dict())
        self.assertEqual(addresses, [each.data_ptr() for each in model.parameters()])
        self.assertEqual(held.peak_live, self.pool.stats().peak_live)

    def test_an_adoption_that_fails_changes_nothing(self):
        model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(3)))
        addresses = [each.data_ptr() for each in model.parameters()]
        self.pool.set_limit("8M")
        self.assertRaises(berth.OutOfMemoryError, self.pool.adopt, model)
        model.append(torch.nn.Linear(1, 1, device="meta"))
        self.assertRaisesRegex(ValueError, "'3.weight' has no values", self.pool.adopt, model)
        self.assertRaisesRegex(TypeError, "not a dict", self.pool.adopt, {})
        self.assertEqual(addresses, [each.data_ptr() for each in model[:3].parameters()])
        self.assertEqual(0, self.pool.stats().live_blocks)
