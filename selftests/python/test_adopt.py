# SPDX-License-Identifier: MIT
"""Adopted modules compute on the CPU while their pool sleeps and wakes."""

import copy
import ctypes
import gc
import inspect
import io
import tempfile
import threading
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import torch
from torch import nn

import berth
from berth import _guarded, _overlap

WIDTH = 64


class Calls(nn.Module):
    """Three layers, and whatever forward a test wants for them."""

    def __init__(self, path):
        super().__init__()
        self.a, self.b, self.c = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
        self.aside, self.path = [self.c.weight], path

    def forward(self, x, other_way=False):
        if other_way:
            x = self.path(self, x)
        return self.c(self.b(self.a(x)))


def restore_nothing(_tier, _spans, request=_overlap.request):
    return request("auto", [])


class Adopted(unittest.TestCase):
    """Each tensor has a chunk of its own, so that it is absent until it is restored itself."""

    def setUp(self):
        self.pool = berth.Pool(dedicated=True)
        self.x = torch.randn(2, 5, WIDTH)

    def assert_safe(self, model, *calls):
        """Only what a forward waits for comes back, so a use that is not watched is a crash."""
        with torch.no_grad():
            expected = [call() for call in calls]
            self.pool.adopt(model, overlap=True)
            with mock.patch.object(_overlap, "request", restore_nothing):
                for call, output in [*zip(calls, expected)] * 2:
                    self.pool.evict("host")
                    self.assertTrue(call().equal(output))
        self.assertEqual(0, self.pool.evict_info().pins)

    def assert_other_way_is_safe(self, path):
        model = Calls(path)
        self.assert_safe(model, lambda: model(self.x), lambda: model(self.x, True))

    def test_attention_reads_its_childs_weights(self):
        model = nn.MultiheadAttention(WIDTH, 4, batch_first=True).eval()
        self.assert_safe(model, lambda: model(self.x, self.x, self.x)[0])

    def test_an_encoder_keeps_its_fast_path(self):
        layer = nn.TransformerEncoderLayer(WIDTH, 4, 128, batch_first=True)
        model = nn.TransformerEncoder(layer, 2).eval()
        padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.assert_safe(model, lambda: model(self.x, src_key_padding_mask=padding))

    def test_a_tied_head_and_a_recurrent_layer(self):
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.embed, self.rnn = nn.Embedding(99, WIDTH), nn.LSTM(WIDTH, WIDTH)

            def forward(self, x):
                x = self.embed(x) if x.dim() == 1 else x
                return self.rnn(x)[0] @ self.embed.weight.T

        model = Model()
        self.assert_safe(model, lambda: model(torch.arange(9)), lambda: model(self.x))

    def test_another_input_reads_a_late_weight_first(self):
        self.assert_other_way_is_safe(lambda model, x: x @ model.c.weight)

    def test_another_input_uses_a_weight_that_was_put_aside(self):
        self.assert_other_way_is_safe(lambda model, x: x @ torch.cat(model.aside))

    def test_another_input_reads_through_a_raw_pointer(self):
        def path(model, x):
            return x * ctypes.c_float.from_address(model.c.weight.data_ptr()).value

        self.assert_other_way_is_safe(path)

    def test_another_input_hands_work_to_a_thread(self):
        def path(model, x):
            with ThreadPoolExecutor(1) as threads:
                return threads.submit(lambda: model.b(x @ model.c.weight).detach()).result()

        self.assert_other_way_is_safe(path)

    def test_by_default_only_known_code_overlaps(self):
        def kept_address(*_):
            ctypes.c_float.from_address(address).value  # noqa: B018

        model = self.pool.adopt(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, 8)))
        custom = self.pool.adopt(Calls(lambda _, x: kept_address() or x))
        address, output = custom.c.weight.data_ptr(), custom(self.x).detach()
        request = self.enterContext(mock.patch.object(_overlap, "request", wraps=restore_nothing))
        self.pool.evict()
        self.assertTrue(custom(self.x, True).equal(output))
        del custom
        gc.collect()
        address = model[1].weight.data_ptr()
        for _ in range(2):
            model(self.x)
            self.pool.evict()
        model[0].register_forward_pre_hook(kept_address)
        model(self.x)
        self.assertEqual(1, request.call_count)

    def test_other_blocks_of_the_pool_are_there_too(self):
        block = self.pool.alloc(8, zero=True)
        self.assert_other_way_is_safe(lambda _, x: x + memoryview(block)[0])

    def test_children_and_forward_itself_can_be_called(self):
        model = Calls(None)
        self.assert_safe(model, lambda: model.b(self.x), lambda: model.forward(self.x))
        self.assertEqual(["x", "other_way"], list(inspect.signature(model.forward).parameters))

    def test_a_child_pins_for_its_own_thread_while_another_is_in_the_parent(self):
        class Counting(nn.Linear):
            def forward(self, x, *, pool):
                return pool.evict_info().pins

        def count(model, x):
            with ThreadPoolExecutor(1) as other:
                pins.append(other.submit(model.child, x, pool=self.pool).result())
            pins.append(model.child(x, pool=self.pool))
            return x

        model, pins = Calls(count), []
        model.child = Counting(1, 1)
        self.pool.adopt(model, overlap=False)(self.x, True)
        self.assertEqual([2, 1], pins)
        self.assertEqual(["x", "pool"], list(inspect.signature(model.child.forward).parameters))

    def test_a_linear_child_is_what_the_program_has_made_of_it(self):
        def doubled(layer, input):
            return 2 * nn.functional.linear(input, layer.weight, layer.bias)

        model = Calls(lambda model, x: model.a(input=x))
        twin = copy.deepcopy(model)
        self.pool.adopt(model)
        for each in (model, twin):
            nn.utils.parametrizations.weight_norm(each.b)
            vars(each.c)["bias"] = None
        self.assertTrue(model(self.x, True).equal(twin(self.x, True)))
        with mock.patch.object(nn.Linear, "forward", doubled):
            twin = copy.deepcopy(model := Calls(None))
            self.assertTrue(self.pool.adopt(model)(self.x).equal(twin(self.x)))

    def test_a_scripted_module(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        model = torch.jit.script(nn.Sequential(nn.Linear(WIDTH, 8), nn.Linear(8, 8)))
        self.assert_safe(model, lambda: model(self.x))

    def test_a_module_that_is_compiled_after_its_adoption(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        model, graphs = Calls(None), []
        output = model(self.x)
        compiled = torch.compile(self.pool.adopt(model), backend=lambda g, _: graphs.append(g) or g)
        for _ in range(3):
            self.pool.evict("host")
            self.assertTrue(compiled(self.x).equal(output))
        self.assertEqual((1, 0), (len(graphs), self.pool.evict_info().pins))

    def test_a_forward_starts_before_the_pool_is_back_and_restores_it_in_order(self):
        model, states = Calls(None), []
        model.a, model.c = model.c, model.a
        model.b.register_forward_pre_hook(lambda *_: states.append(self.pool.evicted))
        model.unused = nn.Linear(1, 1, bias=False)
        self.pool.adopt(model, overlap=True)(self.x)
        self.pool.evict("host")
        with mock.patch.object(_overlap, "request", side_effect=restore_nothing) as request:
            model(self.x)
        self.assertEqual([False, True], states)
        layers = (model.unused, model.a, model.b, model.c)
        order = [each.data_ptr() for layer in layers for each in layer.parameters()]
        self.assertEqual(order, [address for address, _ in request.call_args.args[1]])

    def test_a_forward_holds_off_an_automatic_eviction(self):
        def crowd(model, x):
            berth.wait_for(model)
            self.assertRaises(berth.OutOfMemoryError, rival.alloc, size)
            return x

        model, rival = self.pool.adopt(Calls(crowd), overlap=True), berth.Pool(dedicated=True)
        self.pool.set_evict_options(auto=True)
        size = self.pool.stats().held_bytes
        berth.set_node_limit(self.pool.node, size)
        for _ in range(3):
            model(self.x, True)
            rival.alloc(size).free()
            self.assertTrue(self.pool.evicted)

    def test_openmp_does_not_spin_while_the_weights_arrive(self):
        openmp, times = ctypes.CDLL("libomp.so"), []
        self.addCleanup(openmp.kmp_set_blocktime, openmp.kmp_get_blocktime())
        openmp.kmp_set_blocktime(7)
        model = self.pool.adopt(Calls(None), overlap=True)
        model.b.register_forward_pre_hook(lambda *_: times.append(openmp.kmp_get_blocktime()))
        model(self.x)
        self.pool.evict()
        model(self.x)
        model(self.x)
        self.assertEqual([7, 0, 7], times)

    def test_an_interrupted_forward_lets_go(self):
        def interrupt(*_):
            raise KeyboardInterrupt

        model = self.pool.adopt(Calls(interrupt), overlap=True)
        for _ in range(2):
            self.pool.evict()
            self.assertRaises(KeyboardInterrupt, model, self.x, True)
            self.assertEqual((0, dict), (self.pool.evict_info().pins, type(model.a._parameters)))
            model(self.x)

    def test_threads_compute_while_another_evicts(self):
        model, done = Calls(None), threading.Event()
        output = model(self.x)
        self.pool.adopt(model, overlap=True)

        def compute():
            """Goes on until the pool has slept often."""
            while self.pool.evict_info().evictions < 30 and not done.wait(0.001):
                self.assertTrue(model(self.x).equal(output))

        with ThreadPoolExecutor(2) as threads:
            self.addCleanup(done.set)
            results = [threads.submit(compute) for _ in range(2)]
            while not all(result.done() for result in results):
                try:
                    self.pool.evict("host")
                except berth.BusyError:
                    done.wait(0.0005)
        self.assertEqual([None, None], [result.result() for result in results])

    def test_a_refused_eviction_leaves_alone_a_forward_that_overlaps(self):
        def try_to_evict(model, x):
            weight, guarded = model.a.weight, []
            with mock.patch.object(_guarded, "guard", guarded.extend):
                for _ in range(2):
                    self.assertRaises(berth.BusyError, self.pool.evict)
                    self.assertTrue(weight.untyped_storage().data_ptr())
                    self.pool.restore()
            self.assertEqual([], guarded)
            return x

        model = self.pool.adopt(Calls(try_to_evict), overlap=True)
        output = model(self.x, True)
        self.pool.evict("host")
        with mock.patch.object(_overlap, "request", side_effect=restore_nothing):
            self.assertTrue(model(self.x, True).equal(output))

    def test_training_unseals_what_it_writes(self):
        path = self.enterContext(tempfile.TemporaryDirectory()) + "/weights"
        twin = nn.Sequential(nn.Linear(WIDTH, 8), nn.BatchNorm1d(5), nn.Linear(8, 8))
        twin[0].requires_grad_(False)
        model = copy.deepcopy(twin)
        self.pool.save(twin.state_dict(), path)
        model.load_state_dict(self.pool.load(path), assign=True)
        self.pool.adopt(model)
        self.pool.seal()
        for each in (model, twin) * 2:
            self.pool.evict()
            with self.pool.pinned():
                each(self.x).square().sum().backward()
                torch.optim.SGD(each.parameters(), 0.01).step()
        torch.testing.assert_close(model.state_dict(), twin.state_dict())
        self.assertEqual(4 * 8 * (WIDTH + 1), self.pool.evict_info().sealed_bytes)

    def test_a_checkpoint_may_come_between_backward_and_step(self):
        path = self.enterContext(tempfile.TemporaryDirectory()) + "/weights"
        twin = nn.Linear(WIDTH, 8192)
        model = self.pool.adopt(copy.deepcopy(twin))
        for each in (model, twin):
            each(self.x).sum().backward()
        self.pool.save(model.state_dict(), path, seal=True)
        for each in (model, twin):
            torch.optim.SGD(each.parameters(), 0.1).step()
        self.pool.evict()
        torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)

    def test_a_copy_is_free_of_the_pool(self):
        model, file = self.pool.adopt(Calls(None)), io.BytesIO()
        output = model(self.x)
        torch.save(model, file)
        file.seek(0)
        copies = [copy.deepcopy(model), torch.load(file, weights_only=False)]
        self.pool.evict()
        self.assertTrue(all(each(self.x).equal(output) for each in copies) and self.pool.evicted)

    def test_so_is_a_copy_of_a_child_that_was_parametrized_since(self):
        child = self.pool.adopt(Calls(None)).a
        twin = copy.deepcopy(nn.utils.parametrizations.weight_norm(child))
        output = child(self.x)
        self.pool.evict()
        self.assertTrue(twin(self.x).equal(output) and self.pool.evicted)

    def test_a_sleeping_module_moves_to_another_pool_but_only_whole(self):
        model, other = self.pool.adopt(Calls(None)), berth.Pool()
        output = model(self.x).detach()
        self.pool.evict()
        self.assertRaisesRegex(ValueError, "another pool has adopted", other.adopt, model.a)
        other.adopt(model)
        other.evict()
        self.assertTrue(model(self.x).equal(output))
        self.assertEqual(0, self.pool.stats().live_blocks)
