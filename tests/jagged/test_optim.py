"""The fused optimisers, against torch's own on float64 tables, and what they refuse."""

import copy
import gc
import io
import weakref

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode

from flashkernels import DataType, EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from flashkernels._runtime.devices import back_end
from flashkernels.jagged import optim
from tests.conftest import HAS_GPU, is_interpreted, skip_in_the_interpreter
from tests.jagged.bags import cases
from tests.jagged.test_embedding_bags import many, small, with_inverse

needs_a_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
OPTIONS = {
    "SGD": {"lr": 0.1},
    "Adagrad": {"lr": 0.1, "lr_decay": 0.3, "initial_accumulator_value": 0.2, "eps": 1e-3},
    "RowWiseAdagrad": {"lr": 0.1, "eps": 1e-2},
    "SparseAdam": {"lr": 0.1, "betas": (0.7, 0.9), "eps": 1e-2},
}


class RowWise(torch.optim.Optimizer):
    def __init__(self, tables, lr, eps):
        super().__init__(tables, {"lr": lr, "eps": eps})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for table in (x for x in group["params"] if x.grad is not None):
            gradient, state = table.grad.to_dense(), self.state[table]
            state["sum"] = state.get("sum", 0) + gradient.square().mean(1, keepdim=True)
            table -= group["lr"] * gradient / (state["sum"].sqrt() + group["eps"])


class Pair:
    """Ours, and torch's optimiser on a copy of the tables in float64, which plain torch pools."""

    def __init__(self, module, name):
        self.module, self.wide = module, copy.deepcopy(module).cpu().double()
        for bag in self.wide.embedding_bags.values():
            bag.sparse = True
        self.ours = getattr(optim, name)(module, **OPTIONS[name])
        self.theirs = getattr(torch.optim, name, RowWise)(self.wide.parameters(), **OPTIONS[name])

    def backward(self, batch):
        out = self.module(batch).values()
        incoming = torch.randn(out.shape)
        out.backward(incoming.to(out.device))
        self.wide(batch.to("cpu")).values().backward(incoming)

    def step(self):
        for optimiser in (self.ours, self.theirs):
            optimiser.step()
            optimiser.zero_grad()
        for ours, right in zip(self.module.parameters(), self.wide.parameters(), strict=True):
            rounding = max(4 * torch.finfo(ours.dtype).eps, 1e-4)
            torch.testing.assert_close(ours.cpu().double(), right, rtol=rounding, atol=rounding)


def tables_of(module):
    return [x.detach().clone() for x in module.parameters()]


def are_equal(first, second):
    return all(map(torch.equal, first, second))


def trained(module, optimiser, batch):
    module(batch).values().square().sum().backward()
    optimiser.step()
    return tables_of(module)


@pytest.mark.parametrize("name", OPTIONS)
@settings(max_examples=4 if HAS_GPU else 8)
@given(cases(), st.integers(1, 2))
def test_any_tables_and_batches(request, device, name, case, passes):
    options, arguments = case
    if is_interpreted(request) and (len(arguments["values"]) > 40 or len(options) > 2):
        return
    module = EmbeddingBagCollection(
        [EmbeddingBagConfig(**own) for own in options], "weights" in arguments, device
    )
    pair, batch = Pair(module, name), KeyedJaggedTensor(**arguments).to(device)
    for count in (passes, 1):
        for _ in range(count):
            pair.backward(batch)
        pair.step()


@pytest.mark.parametrize("name", OPTIONS)
def test_long_runs_of_wide_rows_in_passes_with_other_keys(device, name):
    counts = torch.tensor([7, 1, 8, 9, 16, 100, 2])
    ids = torch.arange(7).repeat_interleave(counts)[torch.randperm(int(counts.sum()))]
    config = EmbeddingBagConfig(9, 136, "table", feature_names=["a", "b"])
    pair = Pair(EmbeddingBagCollection([config], device=device), name)
    for keys, lengths in [("ab", [64, 0, 65, 14]), ("cba", [3, 100, 40])]:
        pair.backward(KeyedJaggedTensor(list(keys), ids, None, torch.tensor(lengths)).to(device))
    pair.step()


def test_the_row_wise_rule_is_fbgemms():
    peer = pytest.importorskip("fbgemm_gpu.split_table_batched_embeddings_ops_training")
    theirs = peer.SplitTableBatchedEmbeddingBagsCodegen(
        [(9, 8, peer.EmbeddingLocation.HOST, peer.ComputeDevice.CPU)],
        device="cpu", optimizer=peer.OptimType.EXACT_ROWWISE_ADAGRAD, learning_rate=0.1, eps=0.01,
    )  # fmt: skip
    module = EmbeddingBagCollection([EmbeddingBagConfig(9, 8, "a")], device="cpu")
    (table,), ours = theirs.split_embedding_weights(), optim.RowWiseAdagrad(module, 0.1, eps=0.01)
    table.copy_(*tables_of(module))
    for _ in range(3):
        ids = torch.randint(9, (12,))
        theirs(ids, torch.arange(0, 13, 3)).square().sum().backward()
        found = trained(module, ours, KeyedJaggedTensor(["a"], ids, None, torch.full((4,), 3)))
        torch.testing.assert_close(*found, table)


@pytest.mark.parametrize("name", ["Adagrad", "SparseAdam"])
def test_schedulers_a_frozen_table_and_an_empty_batch(device, name):
    module, batch = small(device)
    pair = Pair(module, name)
    schedulers = [torch.optim.lr_scheduler.StepLR(x, 1, 0.5) for x in (pair.ours, pair.theirs)]
    for step, own in enumerate([batch, small(device, (), (0, 0))[1], batch]):
        for model in (module, pair.wide):
            model.embedding_bags["second"].requires_grad_(step > 0)
        pair.backward(own)
        pair.step()
        for scheduler in schedulers:
            scheduler.step()


def test_the_same_bits_when_one_id_is_half_of_a_batch(request, device):
    skip_in_the_interpreter(request)
    config = EmbeddingBagConfig(1000, 64, "table", DataType.BF16, ["a", "b"])
    module, count = EmbeddingBagCollection([config], device=device), 1 << 18
    ids = torch.randint(1000, (count,)) * (torch.rand(count) < 0.5)
    batch = KeyedJaggedTensor(["a", "b"], ids, None, torch.full((count // 512,), 512)).to(device)
    copies = [copy.deepcopy(module) for _ in range(3)]
    first, *others = (trained(x, optim.Adagrad(x), batch) for x in copies)
    assert all(are_equal(first, other) for other in others)
    assert not are_equal(first, tables_of(module))


@pytest.mark.parametrize(("kind", "start"), [("BF16", 1.0), ("FP16", -1.0), ("FP16", 2.0**-20)])
def test_a_16_bit_table_keeps_small_updates_on_average(device, kind, start):
    config = EmbeddingBagConfig(8, 512, "a", kind, weight_init_min=start, weight_init_max=start)
    module = EmbeddingBagCollection([config], device=device)
    (table,), move = module.parameters(), 2.0**-13 * abs(start) if abs(start) == 1 else 2.0**-27
    batch = KeyedJaggedTensor(["a"], torch.arange(8), None, torch.tensor([8])).to(device)
    optimiser = optim.SGD(module, lr=move)
    module(batch).values().sum().mul(0).backward()
    optimiser.step()
    assert (table == start).all()
    for _ in range(4):
        module(batch).values().sum().backward()
        optimiser.step()
    assert (start - table.double().mean().item()) / (4 * move) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("name", OPTIONS)
def test_a_checkpoint_goes_on_with_the_same_bits(name):
    module, batch = small()
    optimiser, file = getattr(optim, name)(module.bfloat16(), **OPTIONS[name]), io.BytesIO()
    trained(module, optimiser, batch)
    torch.save([module.state_dict(), optimiser.state_dict()], file)
    loaded = small()[0].bfloat16()
    resumed, states = getattr(optim, name)(loaded), torch.load(io.BytesIO(file.getvalue()))
    loaded.load_state_dict(states[0])
    resumed.load_state_dict(states[1])
    copied = copy.deepcopy((module, optimiser))
    expected = trained(module, optimiser, batch)
    assert are_equal(trained(loaded, resumed, batch), expected)
    assert are_equal(trained(*copied, batch), expected)


@pytest.mark.parametrize("name", ["Adagrad", "SparseAdam"])
def test_it_goes_on_from_torchs_state(name):
    module, batch = small()
    pair = Pair(module, name)
    pair.backward(batch)
    pair.step()
    pair.ours = getattr(optim, name)(module)
    pair.ours.load_state_dict(pair.theirs.state_dict())
    pair.backward(batch)
    pair.step()


@pytest.mark.parametrize("zeroed", ["optimiser", "module", "module, in place", "a step"])
def test_what_forgets_a_backward_pass(zeroed):
    module, batch = small()
    optimiser, model = optim.SGD(module), torch.nn.Sequential(module)
    module(batch).values().sum().backward()
    {
        "optimiser": optimiser.zero_grad,
        "module": model.zero_grad,
        "module, in place": lambda: model.zero_grad(set_to_none=False),
        "a step": optimiser.step,
    }[zeroed]()
    before = tables_of(module)
    optimiser.step()
    assert are_equal(tables_of(module), before)
    assert all(x.grad is None for x in module.parameters())


def test_each_pass_trains_its_own_tables_from_a_gradient_of_its_own():
    module, batch = small()
    pair, incoming = Pair(module, "Adagrad"), torch.randn(2, 11)
    for model in (module, pair.wide):
        first, second = model.parameters()
        for step in range(3):
            second.requires_grad_(step != 1)
            given = incoming.clone()
            model(batch).values().backward(given, inputs=[first] + [second] * (step != 1))
            given.zero_()
            if step == 0:
                first.grad = None
    pair.step()


def test_the_state_is_followed_wherever_it_goes():
    module, batch = small()
    pair = Pair(module, "SparseAdam")
    for move in (torch.Tensor.share_memory_, lambda x: setattr(x, "data", x.clone()), id):
        pair.backward(batch)
        pair.step()
        for own in pair.ours.state.values():
            list(map(move, own.values()))
    for ours, right in zip(pair.ours.state.values(), pair.theirs.state.values(), strict=True):
        torch.testing.assert_close(ours["exp_avg"], right["exp_avg"].float())


def test_a_loss_does_not_keep_its_batch_alive():
    module, batch = small()
    optimiser, ids = optim.SGD(module), weakref.ref(batch.values())
    loss = module(batch).values().sum()
    loss.backward()
    optimiser.step()
    del batch
    assert ids() is None


def test_two_forward_passes_and_a_step_between_their_backward_ones():
    module, batch = small()
    expected, optimiser = copy.deepcopy(module), optim.SGD(module, lr=0.5)
    for model, own in [
        (module, optimiser),
        (expected, torch.optim.SGD(expected.parameters(), 0.5)),
    ]:
        for loss in [model(batch).values().sum() for _ in range(2)]:
            own.zero_grad()
            loss.backward()
            own.step()
    torch.testing.assert_close(tables_of(module), tables_of(expected))


def test_the_weights_gradient_alone_trains_no_table(device):
    module, batch = small(device, is_weighted=True)
    weights = batch.weights().requires_grad_()
    expected = torch.autograd.grad(module(batch).values().sum(), weights)
    optimiser, before = optim.SGD(module), tables_of(module)
    assert are_equal(torch.autograd.grad(module(batch).values().sum(), weights), expected)
    optimiser.step()
    assert are_equal(tables_of(module), before)
    late = module(batch).values().sum()
    assert not are_equal(trained(module, optimiser, batch), before)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        late.backward()


def test_compiled_traced_and_with_a_closure():
    module, batch = small()
    copies = [copy.deepcopy(module) for _ in range(4)]
    expected = trained(module, optim.SGD(module), batch)
    torch.compiler.reset()
    compiled = torch.compile(copies[0], backend="aot_eager")
    compiled(batch)  # before there is an optimiser
    assert are_equal(trained(compiled, optim.SGD(copies[0]), batch), expected)
    torch.compile(trained, backend="eager")(copies[3], optim.SGD(copies[3]), batch)
    optimiser = optim.SGD(copies[1])
    trained(torch.fx.symbolic_trace(copies[1]), optimiser, batch)
    optim.SGD(copies[2]).step(lambda: copies[2](batch).values().square().sum().backward())
    assert all(are_equal(tables_of(x), expected) for x in copies)


@pytest.mark.parametrize("fault", ["id", "lengths", "inverse"])
def test_a_step_after_a_bad_batch_changes_nothing(monkeypatch, triton_device, fault):
    """Even where the host has not yet heard of it."""
    module, good = small(triton_device)
    bad = {
        "id": small(triton_device, (1, 2, 0, 4, 5, 1))[1],
        "lengths": small(triton_device, lengths=(3, -1, 1, 3))[1],
        "inverse": with_inverse(good, [[2, 0], [0, 1]]),
    }[fault]
    assert back_end("jagged.bags", module.device).RUNS_AHEAD
    optimiser, before = optim.SparseAdam(module), tables_of(module)
    with monkeypatch.context() as patch:
        patch.setattr("flashkernels.jagged.bags.faults.Faults.raise_any", lambda _: None)
        for batch in (good, bad):
            module(batch).values().sum().backward()
        optimiser.step()
    assert are_equal(tables_of(module), before)
    assert not any(x.any() for own in optimiser.state.values() for x in own.values())
    with pytest.raises(ValueError, match=r"outside|do not fit"):
        module.check()


def test_what_would_silently_go_wrong_is_refused():
    module, batch = small()
    optimiser, (first, second) = optim.SGD(module), module.parameters()

    def refused(message, call):
        module(batch).values().sum().backward()
        with pytest.raises(RuntimeError, match=message):
            call()
        optimiser.zero_grad()

    scaler, other = torch.amp.GradScaler("cpu"), small(is_weighted=True)
    scaler.scale(torch.ones(()))
    refused("GradScaler", lambda: scaler.step(optimiser))
    refused("a second optimiser, this Adam", torch.optim.Adam([second]).step)
    refused("clip_grad_norm_", lambda: torch.nn.utils.clip_grad_norm_(second, 1))
    refused("only through their", first.sum().backward)
    with pytest.raises(RuntimeError, match=r"has a \.grad"):
        second.sum().backward(), optimiser.step()
    optimiser.zero_grad()
    other[0].load_state_dict(dict(module.named_parameters()), assign=True)
    refused("a different EmbeddingBagCollection", lambda: other[0](other[1]))
    with second.register_hook(torch.zeros_like):
        refused("a hook on its gradient", optimiser.step)
    module.embedding_bags["second"].weight = torch.nn.Parameter(second.detach())
    refused("has been replaced", optimiser.step)


def test_a_later_optimiser_takes_over_and_torchs_can_follow():
    module, batch = small()
    first, second = optim.SGD(module), optim.Adagrad(module)
    with pytest.raises(RuntimeError, match="a second optimiser, this SGD"):
        first.step()
    trained(module, second, batch)
    del second
    gc.collect()
    with pytest.raises(RuntimeError, match="taken over"):
        first.step()
    before = tables_of(module)
    assert not are_equal(trained(module, torch.optim.SGD(module.parameters()), batch), before)


def test_distributed_data_parallel_is_refused(tmp_path):
    module, batch = small()
    optimiser = optim.SGD(module)
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", world_size=1, rank=0)
    try:
        with pytest.raises(RuntimeError, match="DistributedDataParallel"):
            trained(torch.nn.parallel.DistributedDataParallel(module), optimiser, batch)
    finally:
        torch.distributed.destroy_process_group()


def test_bad_arguments():
    module, _ = small()
    with pytest.raises(TypeError, match="EmbeddingBagCollection itself"):
        optim.SGD(module.parameters())
    for options in ({"lr": -1}, {"eps": float("nan")}, {"betas": (1, 0.5)}):
        with pytest.raises(ValueError, match=f"{next(iter(options))} must be"):
            optim.SparseAdam(module, **options)
    with pytest.raises(ValueError, match="has no momentum"):
        optim.SGD(module).load_state_dict(torch.optim.SGD(module.parameters(), 1, 0.9).state_dict())
    with pytest.raises(ValueError, match="but its table needs"):
        optim.RowWiseAdagrad(module).load_state_dict(optim.Adagrad(module).state_dict())
    with pytest.raises(ValueError, match="as one group"):
        optim.SGD(module).add_param_group({"params": [torch.ones(1, requires_grad=True)]})


def test_the_operations_of_a_step_do_not_grow_with_the_tables():
    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            counts[-1] += 1
            return operation(*args, **(kwargs or {}))

    counts = []
    for keys in (3, 60):
        module, batch = many(keys, "cpu")
        optimiser = optim.SparseAdam(module)
        trained(module, optimiser, batch)
        loss = module(batch).values().sum()
        counts.append(0)
        with Count():
            loss.backward()
            optimiser.step()
    assert counts[0] == counts[1] > 0


@needs_a_gpu
def test_a_step_never_waits():
    module, batch = many(300, "cuda")
    optimiser = optim.RowWiseAdagrad(module)
    before = trained(module, optimiser, batch)
    torch.cuda.set_sync_debug_mode("error")
    try:
        after = trained(module, optimiser, batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not are_equal(before, after)


@needs_a_gpu
@pytest.mark.parametrize("has_inverse", [False, True])
def test_a_cuda_graph_holds_a_whole_step(has_inverse):
    module, batch = small("cuda")
    batch = with_inverse(batch, [[2, 0, 1], [0, 0, 0]]) if has_inverse else batch
    eager, rate = copy.deepcopy(module), torch.tensor(0.1, device="cuda")
    optimiser, plain = optim.SparseAdam(module, rate), optim.SparseAdam(eager, rate)
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        trained(module, optimiser, batch)
    with torch.cuda.graph(graph):
        trained(module, optimiser, batch)
    trained(eager, plain, batch)
    for _ in range(3):
        batch.values().random_(5)
        rate *= 0.5
        graph.replay()
        assert are_equal(tables_of(module), trained(eager, plain, batch))
    batch.values()[0] = 5
    graph.replay()
    assert are_equal(tables_of(module), tables_of(eager))
    with pytest.raises(ValueError, match="the id 5"):
        module.check()
