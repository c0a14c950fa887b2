# SPDX-License-Identifier: MIT
"""Adopted modules under torch.compile() and torch.export, on the CPU."""

import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
import torch._dynamo
from torch import nn

import berth

X = torch.linspace(-1, 1, 128).view(2, 64)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 64))
        self.register_buffer("scale", torch.full((64,), 2.0))

    def forward(self, x):
        return self.layers(x) * self.scale


class Compiled(unittest.TestCase):
    def setUp(self):
        self.enterContext(warnings.catch_warnings(action="ignore"))
        self.pool, self.graphs = berth.Pool(dedicated=True), 0

    def backend(self, graph, _):
        """Like real back ends, it reaches the memory past the guards."""
        self.graphs += 1

        def run(*inputs):
            with torch._C.DisableTorchFunction():
                return graph(*inputs)

        return run

    def compile(self, thing, fullgraph=True):
        torch.compiler.reset()
        self.graphs = 0
        return torch.compile(thing, backend=self.backend, fullgraph=fullgraph)

    def assert_right_asleep_and_awake(self, call, expected):
        for sleeps in (False, True, True, False):
            if sleeps:
                self.pool.evict("host")
            self.assertTrue(call(X).equal(expected))
        self.assertEqual(0, self.pool.evict_info().pins)

    def test_a_module_is_one_graph_whether_its_pool_sleeps_or_not(self):
        for auto, fullgraph in ((False, True), (False, False), (True, True)):
            self.pool.set_evict_options(auto=auto)
            for net in (Net(), Net().layers):
                expected = net(X)
                compiled = self.compile(self.pool.adopt(net), fullgraph)
                self.assert_right_asleep_and_awake(compiled, expected)
                self.assertEqual(1, self.graphs)

    def test_another_thread_uses_the_same_graph(self):
        net = self.pool.adopt(Net())
        expected = net(X)
        for thing in (net, lambda x: net(x) + 0):
            compiled = self.compile(thing)
            compiled(X)
            with ThreadPoolExecutor() as threads:
                self.assertTrue(threads.submit(compiled, X).result().equal(expected))
            self.assertEqual(1, self.graphs)

    def test_every_way_to_compile_wakes_the_pool(self):
        ways = (
            lambda net: self.compile(self.pool.adopt(net).forward),
            lambda net: self.pool.adopt(self.compile(net)),
            lambda net: (self.compile(net), self.pool.adopt(net))[0],
            lambda net: self.pool.adopt(net).compile(backend=self.backend, fullgraph=True) or net,
            lambda net: self.pool.adopt(net) and self.compile(lambda x: net(x) + 0),
        )
        for auto in (False, True):
            self.pool.set_evict_options(auto=auto)
            for way in ways:
                net = Net()
                expected = net(X)
                self.assert_right_asleep_and_awake(way(net), expected)
                self.assertGreater(self.graphs, 0)

    def test_a_child_compiles_by_itself(self):
        net = self.pool.adopt(Net())
        for child in (net.layers, net.layers[0]):
            expected = child(X)
            self.assert_right_asleep_and_awake(self.compile(child), expected)
            self.assertEqual(1, self.graphs)

    def test_a_compiled_layer_is_compiled_inside_a_parent_that_is_not(self):
        ways = (
            lambda layer: self.compile(layer),
            lambda layer: layer.compile(backend=self.backend, fullgraph=True) or layer,
            lambda layer: setattr(layer, "forward", self.compile(layer.forward)) or layer,
        )
        for way in ways:
            torch.compiler.reset()
            net, self.graphs = Net(), 0
            expected = net(X)
            self.pool.adopt(net)
            net.layers[0] = way(net.layers[0])
            self.assert_right_asleep_and_awake(net, expected)
            self.assertEqual(1, self.graphs)

    def test_a_graph_break_and_a_compiled_backward(self):
        class Broken(Net):
            def forward(self, x):
                return self.layers[2](self.between(self.layers[0](x)))

            @torch.compiler.disable
            def between(self, x):
                return x * self.scale

        net, twin = Broken(), Broken()
        twin.load_state_dict(net.state_dict())
        self.pool.adopt(net)
        for compiled in (net, lambda x: net(x)):
            torch.compiler.reset()
            self.pool.evict("host")
            loss = torch.compile(compiled, backend="aot_eager")(X).sum()
            self.pool.evict("host")
            loss.backward()
            twin(X).sum().backward()
            torch.testing.assert_close(net.layers[0].weight.grad, twin.layers[0].weight.grad)

    def test_an_export_is_that_of_the_plain_module(self):
        for strict in (False, True):
            net = Net()
            expected, plain = net(X), torch.export.export(net, (X,), strict=strict)
            self.pool.adopt(net)
            self.pool.evict("host")
            program = torch.export.export(net, (X,), strict=strict)
            self.assertEqual(plain.graph_module.code, program.graph_module.code)
            self.assertEqual(plain.graph_signature, program.graph_signature)
            self.assert_right_asleep_and_awake(program.module(), expected)
