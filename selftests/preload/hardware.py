# SPDX-License-Identifier: MIT
"""What only a GPU can settle about "berth run --share". It needs the berth command on the path.

    hardware.py results [LIBRARY...]  each library gives the same with forced sleeps as without
    hardware.py kernels               the profiler sees no kernel that did not pass the gate
    hardware.py switch [SHARE]        the time of a switch, beside the upload of the shortfall

A library that is not installed is left out, and named. The exit status is 1 if anything differs.
"""

import ctypes
import hashlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time

SELF = [sys.executable, __file__]
SHARE = ["berth", "run", "--share", "--group", f"check-{os.getpid()}", "--"]
WORKS = {}


def work(package):
    """Registers a function that sets a library up, and returns one step of work for it."""

    def register(function):
        WORKS[function.__name__] = (package, function)
        return function

    return register


def random_tensor(*shape):
    import torch

    return torch.randn(*shape, generator=torch.Generator().manual_seed(1)).cuda()


@work("torch")
def cublas():
    import torch

    a = random_tensor(1024, 1024)
    half = a.half()
    return lambda: a @ a + torch.nn.functional.linear(half, half, half[0])


@work("torch")
def cudnn():
    import torch

    torch.backends.cudnn.deterministic = True
    images, filters = random_tensor(8, 32, 64, 64), random_tensor(32, 32, 3, 3)
    return lambda: torch.nn.functional.conv2d(images, filters)


@work("torch")
def cufft():
    import torch

    signal = random_tensor(512, 1000)
    return lambda: torch.fft.rfft2(signal).abs()


@work("torch")
def nccl():
    import torch

    store = torch.distributed.FileStore(os.path.join(tempfile.mkdtemp(), "store"), 1)
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    part = random_tensor(1 << 20)
    whole = torch.empty_like(part)

    def step():
        torch.distributed.all_reduce(part)
        torch.distributed.all_gather_into_tensor(whole, part)
        return whole

    return step


@work("triton")
def triton():
    import torch

    a = random_tensor(1 << 20)
    fused = torch.compile(lambda x: (x * 3).sin() + x)
    return lambda: fused(a)


@work("jax")
def jax():
    import jax as library

    a = library.random.normal(library.random.key(1), (1024, 1024))
    compiled = library.jit(lambda x: library.numpy.tanh(x) * x)
    return lambda: compiled(a)


@work("cupy")
def cupy():
    import cupy as library

    a = library.linspace(0, 1, 1 << 20, dtype="f4").reshape(1024, 1024)
    return lambda: library.tanh(a @ a / 1000).get()


def sleep_if_shared():
    if "BERTH_SHARE_JOB" in os.environ:
        subprocess.check_call(["berth", "sleep", str(os.getpid())], stdout=subprocess.DEVNULL)


def print_digest(name):
    import numpy

    step, digest = WORKS[name][1](), hashlib.sha256()
    for _ in range(3):
        sleep_if_shared()
        result = step()
        sleep_if_shared()
        digest.update(numpy.asarray(result.cpu() if hasattr(result, "cpu") else result).tobytes())
    print(digest.hexdigest()[:16])


def installed(names):
    for name in names:
        if importlib.util.find_spec(WORKS[name][0]):
            yield name
        else:
            print(f"{name}: left out, since {WORKS[name][0]} is not installed")


def results(*names):
    failed = False
    for name in installed(names or WORKS):
        runs = [
            subprocess.run([*launcher, *SELF, "digest", name], stdout=subprocess.PIPE, text=True)
            for launcher in ([], SHARE)
        ]
        if runs[0].returncode:
            print(f"{name}: left out, since it does not work here by itself")
            continue
        same = not runs[1].returncode and runs[0].stdout.split()[-1] == runs[1].stdout.split()[-1]
        print(f"{name}: {'the same' if same else 'DIFFERENT'} with forced sleeps", flush=True)
        failed |= not same
    return failed


def count_kernels():
    import torch

    failed = False
    for name in installed(["cublas", "cudnn", "cufft", "triton"]):
        step = WORKS[name][1]()
        step()
        torch.cuda.synchronize()
        launches = ctypes.CDLL("libberth-share-cuda.so", os.RTLD_NOLOAD).berth_share_launches
        before = launches()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            step()
            torch.cuda.synchronize()
        on_gpu = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
        seen = sum(not event.startswith(("Memcpy", "Memset")) for event in on_gpu)
        print(f"{name}: the profiler saw {seen} kernels, and the gate {launches() - before}")
        failed |= not 0 < seen <= launches() - before
    return failed


def kernels():
    return subprocess.call([*SHARE, *SELF, "count"], env=os.environ | {"BERTH_SHARE_COUNT": "1"})


def tenant(size):
    """Holds random bytes, and for each line prints how long it took to reach a first kernel."""
    import torch

    held = torch.empty(int(size) // 8, dtype=torch.int64, device="cuda").random_()
    small = torch.zeros(1, device="cuda")
    print(held[-1].item(), flush=True)
    for _ in sys.stdin:
        began = time.perf_counter()
        small.add_(1).item()
        print(time.perf_counter() - began, flush=True)


def print_link():
    import torch

    host = torch.ones(1 << 30, dtype=torch.uint8).pin_memory()
    device = host.cuda()
    began = time.perf_counter()
    device.copy_(host)
    torch.cuda.synchronize()
    print(torch.cuda.mem_get_info()[1], len(host) / (time.perf_counter() - began))


def switch(share="0.6"):
    total, rate = map(float, subprocess.check_output([*SELF, "link"]).split())
    size, tenants, times = int(total * float(share)), [], []
    for _ in range(2):
        command = [*SHARE, *SELF, "tenant", str(size)]
        tenants.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        tenants[-1].stdout.readline()
    for process in tenants * 5:
        time.sleep(0.5)
        os.write(process.stdin.fileno(), b"\n")
        times.append(float(process.stdout.readline()))
    for process in tenants:
        process.communicate()
    first, later, upload = times[0], statistics.median(times[4:]), (2 * size - total) / rate
    print(f"switch: {first:.3f} s at first, then {later:.3f} s; upload alone {upload:.3f} s")
    return any(process.returncode for process in tenants)


COMMANDS = {"results": results, "kernels": kernels, "switch": switch}
INNER = {"digest": print_digest, "count": count_kernels, "tenant": tenant, "link": print_link}

if len(sys.argv) < 2 or sys.argv[1] not in COMMANDS | INNER:
    sys.exit(__doc__)
sys.exit(int(bool((COMMANDS | INNER)[sys.argv[1]](*sys.argv[2:]))))
