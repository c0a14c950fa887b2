# SPDX-License-Identifier: MIT
"""Plain PyTorch programs take turns on a modelled GPU of 256 MiB, under "berth run --share".

It prints its results as run_tests.py does. The programs are forks of this process, made before the
driver starts. Only an allocator's choice needs a new process, since importing PyTorch reads it.
"""

import hashlib
import multiprocessing
import os
import subprocess
import sys
import traceback

from members import pool_of

MiB = 1 << 20
EVICTIONS = 10
ALLOCATORS = {
    "native": "backend:native",
    "expandable segments": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}


class Program:
    def __init__(self, body, *arguments):
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.Process(target=body, args=(theirs, *arguments), daemon=True)
        self.process.start()
        theirs.close()

    def ask(self, request):
        self.pipe.send(request)
        return self.pipe.recv()

    def end(self):
        self.pipe.send(None)
        self.process.join()
        assert self.process.exitcode == 0


def digest(tensor):
    return hashlib.sha256(tensor.cpu().numpy()).hexdigest()


def serve(pipe, seed):
    """Each request replays a graph that runs a network, and copies bytes from the weights."""
    import torch

    torch.manual_seed(seed)
    given = [torch.randint(-(2**62), 2**62, (4 * MiB,)) for _ in range(5)]
    weights = [tensor.cuda() for tensor in given]
    network = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.GELU()).cuda()
    batch = torch.zeros(8, 64, device="cuda")
    sample = torch.empty(len(weights), 1000, dtype=torch.int64, device="cuda")
    graph = torch.cuda.CUDAGraph()
    # Expandable segments map memory during a capture, which the model allows only in this mode.
    mode = "relaxed" if "expandable" in sys.argv[1] else "global"
    with torch.no_grad(), torch.cuda.graph(graph, capture_error_mode=mode):
        network(batch)
        for row, tensor in zip(sample, weights, strict=True):
            row.copy_(tensor[-1000:].clone())
    while pipe.recv():
        sample.copy_(torch.zeros_like(sample, device="cpu"))
        graph.replay()
        network(batch).sum().backward()
        pipe.send(torch.equal(sample.cpu(), torch.stack([tensor[-1000:] for tensor in given])))
    assert all(torch.equal(tensor.cpu(), own) for tensor, own in zip(weights, given, strict=True))


def two_programs_with_graphs_take_turns():
    programs = []
    for seed in range(2):
        programs.append(Program(serve, seed))
        assert programs[-1].ask(True)
    for _ in range(EVICTIONS):
        assert all(program.ask(True) for program in programs)
    for program in programs:
        assert pool_of(program.process.pid)["evictions"] >= EVICTIONS
    for program in programs:
        program.end()


def produce(pipe):
    import torch

    torch.manual_seed(0)
    pipe.recv()
    shared = torch.randint(256, (3 * MiB,), dtype=torch.uint8).cuda()
    pipe.send((torch.multiprocessing.reductions.reduce_tensor(shared), digest(shared)))
    while pipe.recv():
        pipe.send(digest(shared))


def consume(pipe):
    rebuild, arguments = pipe.recv()
    shared = rebuild(*arguments)
    seen = digest(shared)
    shared.copy_(shared.cpu().flip(0))
    pipe.send((seen, digest(shared)))
    del shared
    pipe.recv()


def torch_multiprocessing_shares_a_tensor_with_a_sleeper():
    producer, consumer = Program(produce), Program(consume)
    reduced, given = producer.ask(True)
    subprocess.check_call(["berth", "sleep", str(producer.process.pid)], stdout=subprocess.DEVNULL)
    seen, written = consumer.ask(reduced)
    assert given == seen != written == producer.ask(True)
    consumer.end()
    producer.end()


def use_berth_too(pipe):
    import torch

    import berth

    pool = berth.Pool("own", "cuda0")
    with pool.use():
        own = torch.arange(MiB).cuda()
    plain = torch.arange(MiB).cuda()
    pool.evict()
    pool.restore()
    pipe.recv()
    pipe.send(torch.equal(own.cpu(), plain.cpu()) and sorted(p.name for p in berth.pools()))
    pipe.recv()


def a_program_that_imports_berth_is_one_member():
    program = Program(use_berth_too)
    assert program.ask(True) == ["own", "program"]
    program.end()


def report(name, test):
    try:
        test()
        print(f"pass\t{name}", flush=True)
    except Exception:
        traceback.print_exc()
        print(f"fail\t{name}", flush=True)


def main():
    if len(sys.argv) == 1:
        for name, setting in ALLOCATORS.items():
            environment = os.environ | {"PYTORCH_CUDA_ALLOC_CONF": setting}
            subprocess.check_call([sys.executable, __file__, name], env=environment)
        return
    import torch.multiprocessing  # noqa: F401

    multiprocessing.set_start_method("fork")
    report(f"{sys.argv[1]}: two programs with graphs", two_programs_with_graphs_take_turns)
    if sys.argv[1] == "native":
        report("torch.multiprocessing", torch_multiprocessing_shares_a_tensor_with_a_sleeper)
        report("a program that imports berth", a_program_that_imports_berth_is_one_member)


main()
