# SPDX-License-Identifier: MIT
"""The one call that switches an automatic pool's guards, from PyTorch 2.10 on."""

import gc
import sys
import unittest
import weakref

import torch
from torch import nn

import berth
from berth import _guarded
from berth._library import check, python_call

X = torch.ones(4)
PYTHON_KEY = torch._C.DispatchKey.Python


def state_of(tensor):
    """Whether it has a guard's class, and whether the dispatcher diverts it."""
    return type(tensor) in _guarded.PLAIN, torch._C._dispatch_keys(tensor).has(PYTHON_KEY)


class Net(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("scale", torch.full((4,), 2.0))

    def forward(self, x):
        self.seen = {(type(each), *state_of(each)) for each in self.tensors()}
        return super().forward(x) * self.scale

    def tensors(self):
        return [*self.parameters(), *self.buffers()]


class Switch(unittest.TestCase):
    def setUp(self):
        torch.set_grad_enabled(False)
        self.pool = berth.Pool()
        self.pool.set_evict_options(auto=True)
        self.net = Net()
        self.expected = self.net(X)
        self.pool.adopt(self.net)
        self.serve()

    def serve(self, *more_classes):
        """The first forward after a change assigns the classes, and the others use the switch."""
        plain = {(kind, False, False) for kind in (nn.Parameter, torch.Tensor, *more_classes)}
        for _ in range(3):
            self.assertTrue(self.net(X).equal(self.expected))
            self.assertEqual(plain, self.net.seen)
            self.assertEqual({(True, True)}, set(map(state_of, self.net.tensors())))

    def test_a_forward_assigns_no_class_and_leaks_none(self):
        assigned = []
        sys.addaudithook(lambda _, arguments: "__class__" in arguments[1:2] and assigned.append(1))
        classes = [nn.Parameter, torch.Tensor, *_guarded.PLAIN]
        gc.collect()
        counts = list(map(sys.getrefcount, classes))
        for _ in range(50):
            self.serve()
        self.assertEqual(([], counts), (assigned, list(map(sys.getrefcount, classes))))

    def test_a_tensor_that_joins_keeps_its_attributes(self):
        self.net.extra = nn.Parameter(torch.ones(1))
        self.net.extra.first, self.net.extra.second = 1, 2
        self.pool.adopt(self.net)
        self.serve()
        self.assertEqual({"first": 1, "second": 2}, vars(self.net.extra))

    def test_a_tensor_may_die_between_two_forwards(self):
        view = weakref.ref(kept := self.net.scale[1:])
        self.serve()
        self.assertEqual((True, True), state_of(kept))
        del kept
        self.assertIsNone(view())
        self.serve()

    def test_a_tensor_that_has_left_stays_plain(self):
        other = self.pool.adopt(nn.Linear(1, 1))
        self.serve()
        berth.Pool().adopt(other)
        self.serve()
        self.assertEqual((False, False), state_of(other.weight))

    def test_a_library_may_give_a_parameter_a_class_of_its_own(self):
        class Own(nn.Parameter):
            pass

        with self.pool.pinned():
            self.net.bias.__class__ = Own
        self.assertEqual((True, True), state_of(self.net.bias))
        self.serve(Own)

    def test_the_call_passes_over_the_dead_and_counts_what_it_leaves(self):
        tensor = torch.ones(1)
        tensors, classes = [weakref.ref(torch.ones(1)), weakref.ref(tensor)], {}
        self.assertEqual(1, python_call("torch_retype")(id(tensors), id(classes), 0, 0, 0))
        self.assertIs(torch.Tensor, type(tensor))

    def test_the_call_refuses_what_is_no_list_of_weak_references(self):
        classes = {}
        for wrong in ((), [X], None):
            with self.assertRaisesRegex(berth.InvalidArgumentError, "tensors"):
                address = None if wrong is None else id(wrong)
                check(python_call("torch_retype")(address, id(classes), 0, 0, 0))
