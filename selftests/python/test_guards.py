# SPDX-License-Identifier: MIT
"""Whatever a program does with an adopted module that sleeps, on the CPU."""

import copy
import io
import os
import pickle
import subprocess
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune

import berth
from berth import _guarded

X = torch.linspace(-1, 1, 128).view(2, 64)


class Tagged(nn.Parameter):
    """Libraries have classes of their own for parameters."""

    calls = 0

    @classmethod
    def __torch_function__(cls, call, types, args=(), kwargs=None):
        Tagged.calls += call is torch.Tensor.sum
        return super().__torch_function__(call, types, args, kwargs or {})


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(1)
        self.a, self.b = nn.Linear(64, 64), nn.Linear(64, 64)
        self.tagged = Tagged(torch.ones(3), requires_grad=False)
        self.register_buffer("count", torch.tensor(3.0))
        self.register_buffer("scale", torch.full((64,), 2.0), persistent=False)

    def forward(self, x):
        return self.b(self.a(x)) * self.scale

    def encode(self, x):
        return nn.functional.linear(x, self.a.weight) + self.count


def through_torch_save(thing):
    file = io.BytesIO()
    torch.save(thing, file)
    file.seek(0)
    return torch.load(file, weights_only=False)


def in_place(net):
    net.a.weight.data += 1
    return net.a.weight


USES = {
    "another method": lambda net: net.encode(X),
    "state_dict": lambda net: net.state_dict(),
    "load_state_dict": lambda net: (net.load_state_dict(Net().double().state_dict()), net(X))[1],
    "print": lambda net: (str(net.a.weight), repr(net.scale), f"{net.count:.1f}"),
    "to": lambda net: (net.a.weight.to(torch.int8), net.double()(X.double())),
    "deepcopy": lambda net: (copy.deepcopy(net.a.bias), copy.deepcopy(net)(X)),
    "pickle": lambda net: pickle.loads(pickle.dumps(net.scale)),
    "torch.save": lambda net: (through_torch_save(net)(X), through_torch_save(net.state_dict())),
    "safetensors": lambda net: safetensors.torch.save(net.a.state_dict()),
    "numbers": lambda net: (net.count.item(), net.scale.tolist(), net.scale.numpy().sum().item()),
    "lists and keywords": lambda net: torch.cat(tensors=[net.a.bias, net.b.bias]),
    "as an index or a value": lambda net: X.clone().index_put_((net.count.long() - 3,), net.scale),
    "a new parameter": lambda net: nn.Parameter(net.a.weight) * 2,
    "in place": in_place,
    "a subclass": lambda net: (net.tagged.sum().item(), type(copy.deepcopy(net.tagged)) is Tagged),
    "a trace": lambda net: torch.jit.trace(net, X)(X),
}


def assigned(values):
    other = torch.empty(64)
    other[:] = values
    return other


def after_a_step(gradient, **options):
    parameter = nn.Parameter(torch.ones(64))
    parameter.grad = gradient
    torch.optim.Adam([parameter], **options).step()
    return parameter


def through_backward(gradient):
    leaf = torch.ones(64, requires_grad=True)
    leaf.grad = gradient
    (leaf * 2).backward(gradient)
    return leaf.grad


def doubled(x):
    return x * 2


def without_the_class(tensor):
    with torch._C.DisableTorchFunction():
        return tensor * 2


class Marked(torch.Tensor):
    pass


# Each gets a vector and a whole number. Few of them ask the tensors' class, and many give a view.
ROUTES = {
    "tensor": lambda t, _: torch.tensor(t),
    "tensor of a list": lambda _, n: torch.tensor([n, n]),
    "as_tensor": lambda t, _: torch.as_tensor(t, dtype=torch.int8),
    "in inference mode": lambda t, _: torch.inference_mode()(torch.as_tensor)(t, dtype=torch.int8),
    "asarray": lambda t, _: (torch.asarray(t, copy=True), torch.asarray(t)),
    "new_tensor": lambda t, _: X.new_tensor(t),
    "new": lambda t, _: X.new(t),
    "Tensor": lambda t, _: torch.Tensor(t),
    "FloatTensor": lambda t, _: torch.FloatTensor(t),
    "Variable": lambda t, _: torch.autograd.Variable(t),
    "Buffer": lambda t, _: nn.Buffer(t),
    "as_subclass": lambda t, _: t.as_subclass(Marked),
    "copy": lambda t, _: copy.copy(t),
    "set_": lambda t, _: torch.empty(0).set_(t),
    "copy_": lambda t, _: torch.empty(64).copy_(t),
    "an assignment": lambda t, _: assigned(t),
    "as a scalar": lambda _, n: torch.full((2,), n),
    "as a size": lambda _, n: torch.zeros(n),
    "as a bound": lambda _, n: X[:, :n],
    "as indices": lambda _, n: X[:, [n, n]],
    "sparse": lambda t, _: torch.sparse_coo_tensor([range(64)], t).to_dense(),
    "nested": lambda t, _: torch.nested.nested_tensor([t, t]).unbind(),
    "DLPack": lambda t, _: torch.from_dlpack(t).clone(),
    "NumPy": lambda t, _: torch.tensor(numpy.asarray(t)),
    "its storage": lambda t, _: t.untyped_storage().tolist(),
    "torch.ops": lambda t, _: torch.ops.aten.clone.default(t),
    "TorchScript": lambda t, _: torch.jit.script(doubled)(t),
    "vmap": lambda t, _: torch.vmap(doubled)(t),
    "as a gradient": lambda t, _: through_backward(t),
    "a fused step": lambda t, _: after_a_step(t, fused=True),
    "a foreach step": lambda t, _: after_a_step(t, foreach=True),
    "as an extension calls an operator": lambda t, _: without_the_class(t),
}


def assert_equal(got, expected):
    if isinstance(expected, (tuple, list)):
        for pair in zip(got, expected, strict=True):
            assert_equal(*pair)
    elif isinstance(expected, (str, bytes)):
        assert got == expected, got
    else:
        torch.testing.assert_close(got, expected, rtol=0, atol=0)


class Asleep(unittest.TestCase):
    """The program evicts the pool. Each tensor has a chunk of its own."""

    def setUp(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.pool = berth.Pool(dedicated=True)

    def sleep(self):
        self.pool.evict("host")

    def test_every_use_gives_the_plain_answer(self):
        for name, use in USES.items():
            with self.subTest(name):
                net, calls = self.pool.adopt(Net()), Tagged.calls
                self.sleep()
                assert_equal(use(net), use(Net()))
                self.assertEqual(0, (Tagged.calls - calls) % 2)
                self.assertEqual(0, self.pool.evict_info().pins)

    def test_every_route_to_a_tensor_gives_the_plain_answer_which_outlasts_a_sleep(self):
        def new_holder():
            holder = nn.Module()
            holder.vector, holder.number = nn.Buffer(X[0].clone()), nn.Buffer(torch.tensor(3))
            return holder

        for name, route in ROUTES.items():
            with self.subTest(name):
                holder, expected = self.pool.adopt(new_holder()), route(*new_holder().buffers())
                self.sleep()
                got = route(*holder.buffers())
                self.sleep()
                assert_equal(got, expected)
                self.assertEqual(0, self.pool.evict_info().pins)

    def test_a_look_at_one_weight_restores_only_that_and_facts_restore_nothing(self):
        net = self.pool.adopt(Net())
        weight = net.a.weight
        self.sleep()
        facts = weight.shape, weight.dtype, weight.data_ptr(), weight.grad, str(net), net.eval()
        self.assertTrue(facts and net in self.pool and isinstance(weight, nn.Parameter))
        self.assertEqual(0, self.pool.stats().held_bytes)
        weight.sum()
        self.assertEqual("partial", self.pool.evict_info().state)
        with self.pool.pinned():
            self.assertIs(nn.Parameter, type(weight))
            self.assertEqual(*map(torch._C._dispatch_keys, (weight, Net().a.weight)))

    def test_values_of_a_state_dict_and_views_may_be_kept_across_a_sleep(self):
        net = self.pool.adopt(Net())
        state, row = net.state_dict(), net.a.weight.data[3]
        self.sleep()
        turned = net.b.weight.T
        self.sleep()
        assert_equal((row, turned), (Net().a.weight[3], Net().b.weight.T))
        self.sleep()
        assert_equal(state, Net().state_dict())
        with self.pool.pinned():
            half = net.b.bias.detach()[32:]
        self.sleep()
        assert_equal(half, Net().b.bias[32:])

    def test_pre_hooks_may_read_weights(self):
        for change in (
            nn.utils.weight_norm,
            parametrizations.weight_norm,
            lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        ):
            layer = change(nn.Linear(64, 64))
            expected = layer(X).detach()
            self.pool.adopt(layer)
            self.sleep()
            assert_equal(layer(X), expected)

    def test_backward_may_follow_a_sleep_and_wakes_no_other_pool(self):
        bystander = berth.Pool()
        _other_graph = bystander.adopt(Net())(X)
        bystander.evict()
        for loss_of in (
            lambda net, x: net(x).sum(),
            lambda net, x: net.requires_grad_(False)(x).sum(),
            lambda net, x: (x @ net.a.weight.detach().T).sum(),
            lambda net, x: torch.utils.checkpoint.checkpoint(net, x, use_reentrant=False).sum(),
        ):
            inputs = [X.clone().requires_grad_() for _ in range(2)]
            net = self.pool.adopt(Net())
            losses = loss_of(net, inputs[0]), loss_of(Net(), inputs[1])
            self.sleep()
            for loss in losses:
                loss.backward()
            assert_equal(inputs[0].grad, inputs[1].grad)
        self.assertEqual(0, bystander.stats().held_bytes)

    def test_gradients_and_an_optimizer_sleep_between_any_two_steps(self):
        results = []
        for sleep in (lambda: None, self.sleep):
            net = Net()
            optimizer = torch.optim.AdamW(net.parameters(), 0.1)
            if results:
                self.pool.adopt([net, optimizer])
            scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)
            for _ in range(3):
                for step in (
                    optimizer.zero_grad,
                    lambda net=net: net(X).square().sum().backward(),
                    lambda net=net: nn.utils.clip_grad_norm_(net.parameters(), 1),
                    optimizer.step,
                    scheduler.step,
                ):
                    step()
                    sleep()
            results.append((net.state_dict(), optimizer.state_dict()["state"], net.a.weight.grad))
        kept = (net.a.weight.grad, *optimizer.state[net.a.weight].values())
        self.assertTrue(all(each in self.pool for each in kept))
        assert_equal(*results)

    def test_tensors_that_are_replaced_stay_in_the_pool(self):
        net = self.pool.adopt(Net())
        self.assertIn(net.half(), self.pool)
        self.assertEqual(7, self.pool.stats().live_blocks)
        net.load_state_dict(Net().state_dict(), assign=True)
        self.assertIn(net, self.pool)
        torch.__future__.set_swap_module_params_on_conversion(True)
        self.assertIn(net.a.double().float(), self.pool)

    def test_a_discard_keeps_the_buffers_that_no_state_dict_has(self):
        net = self.pool.adopt(Net())
        for wake in (self.pool.restore, net.scale.sum, lambda: self.pool.start_restore().wait()):
            self.sleep()
            self.pool.evict("discard")
            wake()
            self.assertEqual((0, 128), (net.a.weight.count_nonzero(), net.scale.sum()))
            net.load_state_dict(Net().state_dict())
            assert_equal(net(X), Net()(X))


class Automatic(Asleep):
    """Another pool's allocation evicts it, and Python is not told."""

    def setUp(self):
        super().setUp()
        self.pool.set_evict_options(auto=True, auto_tier="disk")

    def sleep(self):
        others = berth.node_usage(self.pool.node).held_bytes - self.pool.stats().held_bytes
        berth.set_node_limit(self.pool.node, others + (64 << 20))
        with berth.Pool(dedicated=True) as rival:
            rival.alloc("64M").free()
        berth.set_node_limit(self.pool.node, None)
        self.assertEqual(0, self.pool.stats().held_bytes)

    def test_an_automatic_discard_keeps_the_buffers_that_no_state_dict_has(self):
        self.pool.set_evict_options(auto_tier="discard")
        net = self.pool.adopt(Net())
        for _ in range(2):
            self.sleep()
            net.load_state_dict(Net().state_dict())
            assert_equal(net(X), Net()(X))


class Locked(unittest.TestCase):
    """For the releases of PyTorch that can unlock a storage."""

    def test_a_function_that_passes_the_guard_by_raises(self):
        pool = berth.Pool()
        net = pool.adopt(Net())
        pool.evict()
        self.assertRaisesRegex(RuntimeError, "pool.pinned", torch.to_dlpack, net.scale)
        with pool.pinned():
            self.assertEqual(128, torch.from_dlpack(torch.to_dlpack(net.scale)).sum())


class Awake(unittest.TestCase):
    def test_a_replica_and_a_shallow_copy_compute_with_their_own_weights(self):
        pool = berth.Pool()
        layer = pool.adopt(nn.Linear(64, 1))
        for twin in (layer._replicate_for_data_parallel(), copy.copy(layer)):
            twin._parameters = {"weight": torch.zeros(1, 64), "bias": None}
            self.assertEqual(0, twin(X).count_nonzero())

    def test_a_flattened_or_new_tensor_joins_the_pool_before_it_sleeps(self):
        pool = berth.Pool()
        rnn = pool.adopt(nn.RNN(64, 64, bias=False))
        expected = rnn(X)[0].detach()
        # This is what cuDNN's flatten_parameters() does.
        flat = torch.stack([each.detach() for each in rnn.parameters()])
        for parameter, part in zip(rnn.parameters(), flat):
            parameter.data = part
        rnn.extra = nn.Linear(1, 1)
        pool.evict()
        self.assertIn(rnn, pool)
        self.assertEqual(64 * 64 * 4, rnn.weight_hh_l0.data_ptr() - rnn.weight_ih_l0.data_ptr())
        assert_equal(rnn(X)[0], expected)

    def test_gradients_may_be_freed_while_the_package_looks_at_them(self):
        """A collection or another thread can do that at any moment."""
        pool = berth.Pool()
        net, guards = pool.adopt(nn.Linear(64, 1)), pool._handle.guards
        for look in (guards.tensors, lambda: _guarded.find_tensors(pool.pointer)):
            net(X).sum().backward()
            pool.adopt(net)
            tensors = look()
            net.weight.grad = net.bias.grad = None
            self.assertEqual([1, 1, 64, 64], sorted(each.numel() for each in tensors))
            del tensors

    def test_tensors_that_are_shared_with_other_processes_stay_so(self):
        layer = berth.Pool().adopt(nn.Linear(8, 8))
        with warnings.catch_warnings(record=True, action="always") as said:
            layer.share_memory()
        self.assertTrue(layer.weight.is_shared() and "will not sleep" in str(said[0].message))

    def test_an_eviction_in_the_background_is_guarded_from_its_start(self):
        pool = berth.Pool()
        net = pool.adopt(Net())
        job = pool.start_evict()
        self.assertIsNot(nn.Parameter, type(net.a.weight))
        job.wait()
        assert_equal(net.encode(X), Net().encode(X))
        pool.start_restore().wait()
        self.assertIs(nn.Parameter, type(net.a.weight))

    def test_a_discard_from_outside_is_refused_unless_the_program_allows_it(self):
        berth.join("discard")
        pool = berth.Pool()
        pool.set_evict_options(auto=True)
        net = pool.adopt(Net())
        command = [f"{os.environ['BERTH_BUILD']}/berth", "sleep", str(os.getpid())]
        command += ["--group", "discard", "--tier", "discard"]
        subprocess.run(command, capture_output=True)
        assert_equal(net(X), Net()(X))
        pool.set_evict_options(no_discard=False)
        subprocess.run(command, capture_output=True, check=True)
        self.assertEqual((0, 128), (net.a.weight.count_nonzero(), net.scale.sum()))

    def test_threads_use_models_that_wait_for_each_others_room(self):
        expected, nets = (Net()(X), Net().encode(X)), []
        for _ in range(3):
            pool = berth.Pool(timeout=300)
            nets.append(pool.adopt(Net()))
            pool.set_evict_options(auto=True, auto_tier="disk")
            berth.set_node_limit(pool.node, pool.stats().held_bytes)

        def serve(number):
            net = nets[number % 3]
            assert_equal(net(X), expected[0])
            with pools[number % 3].pinned():
                assert_equal(net.encode(X), expected[1])

        pools = berth.pools()
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(serve, range(60)))
        self.assertGreater(sum(each.evict_info().evictions for each in pools), 3)
        self.assertEqual([0] * 3, [each.evict_info().pins for each in pools])
