# SPDX-License-Identifier: MIT
"""The model's CUDA runtime, beside NVIDIA's files and under PyTorch without Berth."""

import ctypes
import os
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import torch
from gpu import MiB, bytes_of, empty, full

SOURCE = Path(os.environ["BERTH_SRC"])
TOOLKIT = Path(os.environ["CUDA_PATH"])


def functions(library):
    table = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return set(re.findall(r" T (\S+)", table))


class Runtime(unittest.TestCase):
    def test_the_runtime_has_every_function_of_nvidias(self):
        ours = Path(os.environ["BERTH_BUILD"], "modules/cuda/libcudart.so.12")
        theirs = functions(TOOLKIT / "lib/libcudart.so.12")
        self.assertGreater(len(theirs), 400)
        self.assertEqual(set(), theirs - functions(ours))

    def test_its_structs_match_nvidias_header(self):
        ours = (SOURCE / "models/cudart/types.h").read_text()
        twins = {
            "launch_config": "cudaLaunchConfig_t",
            "function_attributes": "struct cudaFuncAttributes",
            "pointer_attributes": "struct cudaPointerAttributes",
            "device_properties": "struct cudaDeviceProp",
        }
        claims = []
        for name, twin in twins.items():
            body = re.search(rf"struct {name} {{(.*?)}}", ours, re.S)[1]
            for field in re.findall(r"\b(?!unused)(\w+)(?:\[\d+\])?[,;]", body):
                claims.append(f"offsetof(struct {name}, {field}) == offsetof({twin}, {field})")
            if name != "launch_config":
                claims.append(f"sizeof(struct {name}) == sizeof({twin})")
        lines = ["#include <driver_types.h>", ours]
        lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
        with tempfile.TemporaryDirectory() as folder:
            # The header takes its attributes from one that only comes with NVIDIA's compiler.
            Path(folder, "crt").mkdir()
            Path(folder, "crt/host_defines.h").write_text(
                "#define __device_builtin__\n"
                "#define __align__(n) __attribute__((aligned(n)))\n"
                "#define __builtin_align__(n) __align__(n)\n"
            )
            command = ["cc", "-fsyntax-only", "-xc", "-", f"-I{TOOLKIT}/include", f"-I{folder}"]
            result = subprocess.run(command, input="\n".join(lines), text=True, capture_output=True)
        self.assertEqual(0, result.returncode, result.stderr)

    def test_pytorch_sees_the_machine_and_copies_within_it(self):
        properties = torch.cuda.get_device_properties(1)
        self.assertEqual((9, 512 * MiB), (properties.major, properties.total_memory))
        self.assertEqual(2, torch.cuda.device_count())
        pinned = torch.full((MiB,), 3, dtype=torch.uint8).pin_memory()
        self.assertEqual((True, False), (pinned.is_pinned(), torch.ones(9).is_pinned()))
        self.assertEqual({3}, bytes_of(pinned.cuda(non_blocking=True).clone().to("cuda:1")))
        self.assertRaises(torch.OutOfMemoryError, empty, 600)

    def test_a_free_waits_for_queued_work(self):
        source, target = full(30, 5), empty(30)
        target.copy_(source)
        del source
        torch.cuda.empty_cache()
        self.assertEqual({5}, bytes_of(target))

    def test_a_training_step_allocates_its_gradients_and_state(self):
        layer = torch.nn.TransformerEncoderLayer(64, 4, 128, batch_first=True).cuda()
        optimizer = torch.optim.Adam(layer.parameters())
        layer(torch.randn(2, 8, 64, device="cuda")).sum().backward()
        optimizer.step()
        for parameter in layer.parameters():
            self.assertTrue(
                parameter.grad.is_cuda and optimizer.state[parameter]["exp_avg"].is_cuda
            )

    def test_an_error_is_the_threads_last_until_it_is_fetched(self):
        runtime = ctypes.CDLL("libcudart.so.12")
        calls = [runtime.cudaPeekAtLastError, runtime.cudaGetLastError, runtime.cudaGetLastError]
        self.assertEqual(101, runtime.cudaSetDevice(2))
        self.assertEqual([101, 101, 0], [call() for call in calls])
