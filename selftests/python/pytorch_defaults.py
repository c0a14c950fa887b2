# SPDX-License-Identifier: MIT
"""A step of scripts/gpu-check: what ordinary PyTorch programs do, with default settings.

Each case has a process of its own, since a fault ends the GPU's context. On a model no kernel runs,
so there the cases show only where memory lies, and that nothing faults.
"""

import copy
import importlib.util
import os
import sys
import tempfile
import traceback

import torch

import berth

ON_MODEL = any(name.startswith("BERTH_MODEL_") for name in os.environ)
WIDTH = 1024


def new_pool():
    return berth.Pool(node="hip0" if torch.version.hip else "cuda0")


def new_net(seed=0):
    torch.manual_seed(seed)
    layers = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.GELU(), torch.nn.Linear(4 * WIDTH, WIDTH)
    return torch.nn.Sequential(*layers).bfloat16().cuda()


def batch():
    return torch.ones(128, WIDTH, dtype=torch.bfloat16).cuda()


def assert_computed(got, expected):
    assert ON_MODEL or torch.equal(got.cpu(), expected.cpu()), "the result has changed"


@torch.no_grad()
def one_models_sleep_does_not_break_another():
    def run(net):
        # So long an inner dimension makes cuBLAS use its workspace.
        wide = torch.ones(16, 1 << 18, dtype=torch.bfloat16).cuda()
        return torch.cat([net(batch()).flatten().cpu(), (wide @ wide.T).flatten().cpu()])

    first, second = new_pool(), new_pool()
    with first.use():
        run(new_net())
    with second.use():
        expected = run(net := new_net(1))
    first.evict()
    assert_computed(run(net), expected)
    assert first.stats().live_blocks == 0, "something of the process is in the first pool"


def a_trainer_in_use_sleeps_whole_and_learns_the_same():
    def step(net, optimizer):
        optimizer.zero_grad()
        net(batch()).float().square().mean().backward()
        optimizer.step()

    plain, pool = new_net(), new_pool()
    with pool.use():
        net = copy.deepcopy(plain)
    optimizers = [torch.optim.AdamW(each.parameters()) for each in (plain, net)]
    for _ in range(3):
        step(plain, optimizers[0])
        with pool.use():
            step(net, optimizers[1])
        pool.evict()
        pool.restore()
    weight = net[0].weight
    assert weight.grad in pool and optimizers[1].state[weight]["exp_avg"] in pool
    assert_computed(weight, plain[0].weight)


@torch.no_grad()
def a_graph_replays_after_a_sleep_with_or_without_a_restore():
    pool, graph, inputs = new_pool(), torch.cuda.CUDAGraph(), batch()
    with pool.use():
        net = new_net()
    expected = net(inputs)
    with pool.use(), torch.cuda.graph(graph):
        output = net(inputs)
    for tier, wake in (("host", pool.restore), ("disk", lambda: None)):
        output.zero_()
        pool.evict(tier)
        wake()
        graph.replay()
        assert_computed(output, expected)


@torch.no_grad()
def a_model_that_was_built_in_use_wakes_at_its_forward():
    pool = new_pool()
    with pool.use():
        net = new_net()
    expected = net(batch())
    pool.evict()
    assert_computed(net(batch()), expected)
    assert pool.evict_info().present_bytes


def writes_to_loaded_weights_survive_a_sleep():
    pool, sizes = new_pool(), {"large": 1 << 24, "small": 8}
    pool.set_evict_options(keep_backup=True)
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        pool.save({name: torch.ones(size) for name, size in sizes.items()}, f"{folder}/weights")
        tensors = pool.load(f"{folder}/weights")
    _neighbour = pool.alloc(4096)
    for name, tensor in tensors.items():
        if ON_MODEL:
            tensor.copy_(tensor.cpu() + 1)
        else:
            tensor += 1
        pool.evict()
        pool.restore()
        assert (tensor.cpu() == 2).all(), f"the write to the {name} tensor was undone"


@torch.no_grad()
def transformers_loads_into_a_pool_and_generates_after_a_sleep():
    from transformers import AutoConfig, AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    sizes = {"vocab_size": 4096, "hidden_size": 512, "intermediate_size": 1024}
    config = AutoConfig.for_model("llama", **sizes, num_hidden_layers=2, num_attention_heads=4)
    plain, pools = AutoModelForCausalLM.from_config(config).eval(), (new_pool(), new_pool())
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        plain.save_pretrained(folder)
        models = [pools[0].from_pretrained(AutoModelForCausalLM, folder)]
        with pools[1].use():
            models.append(AutoModelForCausalLM.from_pretrained(folder, device_map="cuda"))
    prompt, options = torch.arange(1, 17)[None].cuda(), {"max_new_tokens": 8, "pad_token_id": 0}
    for model, pool in zip(models, pools):
        assert model in pool, "the model has bypassed the pool"
        pool.evict()
        state = model.state_dict(), plain.state_dict()
        torch.testing.assert_close(*state, rtol=0, atol=0, check_device=False)
        for _ in range(0 if ON_MODEL else 2):
            pool.evict()
            tokens = model.generate(prompt, **options)
            assert_computed(tokens, plain.cuda().generate(prompt, **options))
    assert pools[0].evict_info().copied_bytes < 1 << 20, "the sleeps copied what the file has"


@torch.no_grad()
def the_compilers_own_graphs_follow_a_sleep():
    adopting, using = new_pool(), new_pool()
    with using.use():
        built = new_net()
    for net, wake in ((adopting.adopt(new_net()), lambda: None), (built, using.restore)):
        compiled, inputs = torch.compile(net, mode="reduce-overhead"), batch()
        for _ in range(3):
            expected = compiled(inputs).clone()
        adopting.evict()
        using.evict()
        wake()
        assert_computed(compiled(inputs), expected)


def distributed_data_parallel_sleeps_between_steps():
    store, pool = torch.distributed.HashStore(), new_pool()
    torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
    plain = new_net()
    with pool.use():
        net = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(plain))
    for _ in range(3):
        for each in (plain, net):
            each(batch()).sum().backward()
        pool.evict()
        pool.restore()
    assert_computed(net.module[0].weight.grad, plain[0].weight.grad)
    torch.distributed.destroy_process_group()


# Each with the packages that it needs, and whether it can do without kernels.
CASES = (
    (one_models_sleep_does_not_break_another, (), True),
    (a_trainer_in_use_sleeps_whole_and_learns_the_same, (), True),
    (a_graph_replays_after_a_sleep_with_or_without_a_restore, (), True),
    (a_model_that_was_built_in_use_wakes_at_its_forward, (), True),
    (writes_to_loaded_weights_survive_a_sleep, (), True),
    (
        transformers_loads_into_a_pool_and_generates_after_a_sleep,
        ("transformers", "accelerate"),
        True,
    ),
    (the_compilers_own_graphs_follow_a_sleep, ("triton",), False),
    (distributed_data_parallel_sleeps_between_steps, (), False),
)


def holds(case):
    """This process has not started the driver, so its child can."""
    child = os.fork()
    if not child:
        try:
            case()
            torch.cuda.synchronize()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitpid(child, 0)[1] == 0


def main():
    verdicts = []
    for case, packages, without_kernels in CASES:
        lacking = [name for name in packages if not importlib.util.find_spec(name)]
        if lacking or (ON_MODEL and not without_kernels):
            verdict = f"not run, for lack of {lacking[0] if lacking else 'kernels'}"
        else:
            verdicts.append(holds(case))
            verdict = "holds" if verdicts[-1] else "FAILS"
        print(f"# result: {case.__name__.replace('_', ' ')}: {verdict}", flush=True)
    print(f"{sum(verdicts)} of {len(CASES)} cases hold")
    sys.exit(not all(verdicts))


main()
