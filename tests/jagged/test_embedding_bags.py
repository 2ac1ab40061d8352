"""Pooled rows and their gradients, against plain loops in float64 and against TorchRec's module."""

import copy
import pickle
from itertools import accumulate, pairwise

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import parametrize, prune
from torch.utils._python_dispatch import TorchDispatchMode

from flashkernels import (
    DataType,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    KeyedJaggedTensor,
    PoolingType,
)
from flashkernels._runtime.devices import back_end
from flashkernels.jagged.bags import gradients, slots
from tests.conftest import HAS_GPU, skip_in_the_interpreter
from tests.jagged.bags import cases, gradients_of, weights_and_tables

ROUNDING = {torch.float32: 1e-5, torch.float16: 1e-3, torch.bfloat16: 8e-3}


def definition(module, batch, tables, weights):
    """One bag at a time."""
    ends, columns = [0, *accumulate(batch.lengths().flatten().tolist())], []
    bounds, ids = batch.lengths_offset_per_key(), batch.values().cpu().long()
    names, inverse = batch.inverse_indices_or_none() or (None, None)
    for config, table in zip(module.embedding_bag_configs(), tables, strict=True):
        for key in config.feature_names:
            place, bags = batch.keys().index(key), []
            for start, stop in pairwise(ends[bounds[place] : bounds[place + 1] + 1]):
                rows = table[ids[start:stop]] * (
                    1 if weights is None else weights[start:stop, None]
                )
                is_mean = config.pooling == PoolingType.MEAN
                bags.append(rows.sum(0) / (max(stop - start, 1) if is_mean else 1))
            bags = torch.stack(bags)
            columns.append(bags if names is None else bags[inverse[names.index(key)].cpu().long()])
    return torch.cat(columns, 1)


def check(module, batch, call=None):
    given = weights_and_tables(module, batch)
    wide = [x if x is None else x.detach().cpu().double().requires_grad_() for x in given]
    found, expected = (
        (module if call is None else call)(batch).values(),
        definition(module, batch, wide[1:], wide[0]),
    )
    assert found.dtype == torch.float32
    pairs = zip(gradients_of(found, given), gradients_of(expected, wide), strict=True)
    for ours, right in [(found, expected), *pairs]:
        assert ours.shape == right.shape
        error = (ours.to_dense().cpu() - right).abs()
        assert (error <= ROUNDING[ours.dtype] * (1 + right.abs().sum() ** 0.5 + right.abs())).all()


def small(device="cpu", ids=(1, 2, 0, 4, 3, 1), lengths=(2, 0, 1, 3), **options):
    """Two tables of two widths, which share the key "b"."""
    tables = [
        EmbeddingBagConfig(5, 4, "first", feature_names=["b", "a"]),
        EmbeddingBagConfig(6, 3, "second", feature_names=["b"]),
    ]
    weights = torch.rand(len(ids)) if options.get("is_weighted") else None
    batch = KeyedJaggedTensor(["a", "b"], torch.tensor(ids), weights, torch.tensor(lengths))
    return EmbeddingBagCollection(tables, device=device, **options), batch.to(device)


def with_inverse(batch, rows):
    return KeyedJaggedTensor(
        batch.keys(), batch.values(), batch.weights_or_none(), batch.lengths(),
        stride_per_key_per_rank=[[1], [3]],
        inverse_indices=(["b", "a"], torch.tensor(rows, device=batch.device())),
    )  # fmt: skip


@settings(max_examples=15 if HAS_GPU else 5)
@given(cases(), st.booleans())
def test_any_tables_and_batch(device, case, sparse):
    options, arguments = case
    configs = [EmbeddingBagConfig(**own) for own in options]
    module = EmbeddingBagCollection(configs, "weights" in arguments, device, sparse=sparse)
    check(module, KeyedJaggedTensor(**arguments).to(device))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("width", [3, 136])
def test_long_bags_and_long_runs(device, width, sparse):
    """Runs end at, before and after the ends of chunks, and one spans more than a step's chunks."""
    counts = torch.tensor([31, 1, 32, 33, 64, 1100 if width > 3 else 70, 2])
    ids = torch.arange(7).repeat_interleave(counts)[torch.randperm(int(counts.sum()))]
    lengths = torch.tensor([64, 0, 65, len(ids) - 130, 1])
    module = EmbeddingBagCollection(
        [EmbeddingBagConfig(9, width, "a")], True, device, sparse=sparse
    )
    check(module, KeyedJaggedTensor(["a"], ids, torch.randn(len(ids)), lengths).to(device))


@pytest.mark.parametrize("kind", list(DataType))
def test_the_same_bits_when_one_id_is_half_of_a_batch(request, device, kind):
    skip_in_the_interpreter(request)
    config = EmbeddingBagConfig(1000, 64, "table", kind, ["a", "b"])
    module, count = EmbeddingBagCollection([config], True, device), 1 << 18
    ids = torch.randint(1000, (count,)) * (torch.rand(count) < 0.5)
    batch = KeyedJaggedTensor(["a", "b"], ids, torch.rand(count), torch.full((count // 512,), 512))
    batch = batch.to(device)
    given = weights_and_tables(module, batch)
    first, *others = (gradients_of(module(batch).values(), given) for _ in range(4))
    assert all(all(map(torch.equal, first, other)) for other in others)
    check(module, batch)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("lengths", [(), (0, 0)])
def test_no_ids_and_no_rows(device, lengths, sparse):
    module, batch = small(device, (), lengths, sparse=sparse)
    out = module(batch).values()
    assert out.shape == (len(lengths) // 2, 11)
    out.sum().backward()
    assert not any(x.to_dense().any() for x in (out, *(x.grad for x in module.parameters())))


def test_a_frozen_table_and_a_sparse_one(device):
    module, batch = small(device, is_weighted=True)
    module.embedding_bags["second"].sparse = True
    check(module, batch)
    first, second = module.parameters()
    first.requires_grad_(False)
    module(batch).values().sum().backward()
    assert first.grad is None
    assert second.grad.coalesce().indices().tolist() == [[0, 1, 3, 4]]
    before = second.detach().clone()
    torch.optim.SparseAdam([second]).step()
    assert (second != before).any(1).tolist() == [True, True, False, True, True, False]


def test_a_sparse_gradient_is_marked_as_coalesced_where_it_is():
    module, batch = small(sparse=True)
    for own in (batch, small(ids=(0, 0, 3, 2, 2, 4))[1]):
        module(own).values().sum().backward()
        for found in (x.grad for x in module.parameters()):
            assert found.is_coalesced() or own is not batch
            assert not found.is_coalesced() or (found.indices().diff() > 0).all()


def test_the_terms_are_the_lookups_that_are_made(monkeypatch):
    tables = [EmbeddingBagConfig(9, 2, f"t{i}", feature_names=["few"]) for i in range(20)]
    module = EmbeddingBagCollection([*tables, EmbeddingBagConfig(9, 2, "many")], device="cpu")
    ids, lengths = torch.randint(9, (5303,)), torch.tensor([3, 300, 5000])
    sizes, runs_of = [], gradients.runs_of
    monkeypatch.setattr(gradients, "runs_of", lambda x: sizes.append(len(x[0].rows)) or runs_of(x))
    check(module, KeyedJaggedTensor(["few", "many", "unread"], ids, None, lengths))
    assert sizes == [20 * 3 + 300 + 1]


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@torch.no_grad()
def test_a_cuda_graph_holds_the_forward_pass():
    (module, batch), graph = small("cuda"), torch.cuda.CUDAGraph()
    module(batch)
    with torch.cuda.graph(graph):
        out = module(batch).values()
    batch.values().random_(5)
    graph.replay()
    assert torch.equal(out, module(batch).values())


def refusal(module, batch, message):
    """The output of a GPU, which raises in the next call, or None."""
    if not back_end("jagged.bags", module.device).RUNS_AHEAD:
        with pytest.raises(ValueError, match=message):
            module(batch)
        return None
    good, out = small(module.device)[1], module(batch).values().cpu()
    for later in (lambda: module(good), module.check):
        with pytest.raises(ValueError, match=message):
            later()
        assert module(good).values().isfinite().all()
        pending = module(batch).values()
        pending.cpu()
    with pytest.raises(ValueError, match=message):
        pending.sum().backward()
    return out


@pytest.mark.parametrize("bad", [5, -1, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize("before", [0, 70])
def test_an_id_outside_its_table(device, bad, before):
    module, batch = small(device, (*[1] * before, bad, 2, 0, 4), (before + 1, 1, 1, 1))
    out = refusal(module, batch, f"id {bad} of the key 'a' is outside the 5 rows of .* 'first'")
    if out is not None:
        assert out.isnan().nonzero().tolist() == [[0, column] for column in range(4, 8)]


@pytest.mark.parametrize("lengths", [(2, 0, 1, 2), (2, 0, 1, 900), (3, -1, 1, 3), (-9, 0, 1, 14)])
def test_lengths_that_do_not_fit(device, lengths):
    out = refusal(*small(device, lengths=lengths), "do not fit the batch's values")
    assert out is None or out.isnan().any()


def test_an_inverse_index_outside_its_rows(device):
    module, batch = small(device)
    out = refusal(module, with_inverse(batch, [[2, 0], [0, 1]]), "inverse index 1 of 'a'")
    assert out is None or out.isnan().sum(1).tolist() == [0, 4]


def test_tables_are_followed_wherever_they_go(device):
    module, batch = small(device)
    first, _ = bags = list(module.embedding_bags.values())
    for change in [
        module.half,
        lambda: module.float().bfloat16(),
        module.float,
        lambda: setattr(first, "weight", torch.nn.Parameter(torch.randn(4, 7, device=device).T)),
        lambda: setattr(first.weight, "data", torch.randn(29, device=device)[1:].view(7, 4)),
        lambda: module.embedding_bags.update({"first": module.embedding_bags.pop("first")}),
        lambda: parametrize.register_parametrization(first, "weight", torch.nn.Tanh()),
    ]:
        change()
        tables = [bag.weight.detach().cpu().double() for bag in bags]
        found = module(batch).values().cpu()
        torch.testing.assert_close(found, definition(module, batch, tables, None).float())


def one_table(rows, lengths, **options):
    module = EmbeddingBagCollection([EmbeddingBagConfig(*rows.shape, "a")], device="cpu", **options)
    module.embedding_bags["a"].weight = torch.nn.Parameter(rows)
    ids = torch.arange(sum(lengths)) % len(rows)
    return (
        module,
        module.embedding_bags["a"],
        KeyedJaggedTensor(["a"], ids, None, torch.tensor(lengths)),
    )


@torch.no_grad()
def test_the_same_memory_as_another_table():
    module, bag, batch = one_table(torch.rand(3, 3).half(), [1, 1, 1])
    for view in (lambda x: x, lambda x: x.view(torch.bfloat16), torch.t):
        bag.weight.data = view(bag.weight.data)
        assert torch.equal(module(batch).values(), bag.weight.float())


def test_a_pruned_table_trains():
    module, bag, batch = one_table(torch.ones(2, 2), [1, 1])
    prune.custom_from_mask(bag, "weight", torch.eye(2))
    for step in (1, 2):
        module(batch).values().sum().backward()
        bag.weight_orig.data += 1
        assert torch.equal(module(batch).values(), (1 + step) * torch.eye(2))


def test_plain_torch_adds_halves_in_float32_too():
    module, bag, batch = one_table(torch.full((1, 1), 300.0).half(), [257])

    def pooled(rows):
        return torch.func.functional_call(
            module, {"embedding_bags.a.weight": rows}, (batch,)
        ).values()

    assert torch.func.vjp(pooled, bag.weight.detach())[0].item() == 300 * 257


def test_a_trace_that_was_made_without_gradients_keeps_them_sparse():
    module, bag, batch = one_table(torch.ones(2, 2), [1], sparse=True)
    with torch.no_grad():
        traced = torch.fx.symbolic_trace(module)
    traced(batch).values().sum().backward()
    assert bag.weight.grad.is_sparse


def test_a_plan_goes_with_its_tables():
    module, batch = small()
    module(batch)
    kept, table = dict(slots._PLANS), module.embedding_bags["first"].weight
    module(batch)
    assert all(kept[name] is found for name, found in slots._PLANS.items())
    table.data = table.data[:4]
    with pytest.raises(ValueError, match="outside the 4 rows"):
        module(batch)
    table.data = torch.zeros(5, 4)
    assert len(slots._PLANS) < len(kept)


def test_copies_and_a_model_that_starts_on_the_meta_device():
    module, batch = small()
    empty = small("meta")[0]
    assert empty(batch.to("meta")).values().shape == (2, 11)
    empty.to_empty(device="cpu").load_state_dict(module.state_dict())
    for other in (empty, copy.deepcopy(module), pickle.loads(pickle.dumps(module))):
        assert torch.equal(other(batch).values(), module(batch).values())
    assert module(batch).keys() == ["b@first", "a", "b@second"]


@pytest.mark.parametrize("place", ["cpu", "cuda"][: 1 + HAS_GPU])
def test_under_torch_compile_and_autocast(place):
    module, batch = small(place, is_weighted=True)
    torch.compiler.reset()
    compiled = torch.compile(module, fullgraph=True, backend="inductor" if HAS_GPU else "aot_eager")
    longer = small(place, (1,) * 9, (2, 1, 1, 3, 2, 0), is_weighted=True)[1]
    with torch.autocast(place, torch.bfloat16):
        for own in (batch, longer, with_inverse(batch, [[2, 0, 2], [0, 0, 0]])):
            check(module, own, compiled)
        check(module, batch)


def test_a_sparse_gradient_breaks_the_graph():
    module, batch = small(sparse=True)
    torch.compiler.reset()
    check(module, batch, torch.compile(module, backend="aot_eager"))


def test_tracers_transforms_and_float64():
    module, batch = small(is_weighted=True)
    check(module, batch, torch.fx.symbolic_trace(module))
    check(module, batch, torch.export.export(module, (batch,)).module())

    def total(tables):
        return torch.func.functional_call(module, tables, (batch,)).values().sum()

    tables = dict(module.named_parameters())
    expected = torch.autograd.grad(total(tables), list(tables.values()))
    torch.testing.assert_close(tuple(torch.func.grad(total)(tables).values()), expected)
    zeros = {name: 0 * table for name, table in tables.items()}
    assert make_fx(total)(zeros)(tables) == total(tables)
    torch.testing.assert_close(module(batch).values(), module.double()(batch).values())


def test_no_second_derivative():
    module, batch = small()
    loss = module(batch).values().square().sum()
    with pytest.raises(NotImplementedError, match="no second derivative"):
        torch.autograd.grad(loss, list(module.parameters()), create_graph=True)


def many(keys, place):
    tables = [EmbeddingBagConfig(50, 8 << i % 3, f"k{i}") for i in range(keys)]
    ids, lengths = torch.randint(50, (1200,)), torch.full((600,), 2)
    batch = KeyedJaggedTensor([x.name for x in tables], ids, torch.rand(1200), lengths).to(place)
    return EmbeddingBagCollection(tables, True, place), batch


def test_the_operations_do_not_grow_with_the_keys():
    """Views aside, and on any back end, since the kernels are launched once for each type."""

    class Count(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            counts[-1] += not operation.is_view
            return operation(*args, **(kwargs or {}))

    counts = []
    for keys in (3, 60):
        module, batch = many(keys, "cpu")
        counts.append(0)
        with Count():
            module(batch).values().sum().backward()
    assert counts[0] == counts[1] > 0


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
def test_nothing_waits_and_the_launches_do_not_grow_with_the_keys():
    counts = []
    for keys in (3, 300):
        module, batch = many(keys, "cuda")
        given = weights_and_tables(module, batch)
        torch.autograd.grad(module(batch).values().sum(), given)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            torch.cuda.set_sync_debug_mode("error")
            try:
                torch.autograd.grad(module(batch).values().sum(), given)
            finally:
                torch.cuda.set_sync_debug_mode("default")
            torch.cuda.synchronize()
        counts.append(sum(x.device_type.name == "CUDA" for x in profile.events()))
    assert 0 < counts[1] <= counts[0] + 3  # a larger output takes more steps to sum


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": ""}, "a name of its own"),
        ({"name": "b"}, "a name of its own"),
        ({"name": "items"}, "rename the table 'items'"),
        ({"feature_names": "ab"}, "list of strings"),
        ({"embedding_dim": 0}, "embedding_dim of 'a' must be a positive"),
        ({"data_type": "INT8"}, "data_type of 'a' must be one of"),
        ({"pooling": "NONE"}, "pooling of 'a' must be one of"),
        ({"pooling": PoolingType.MEAN}, "needs sum pooling"),
    ],
)
def test_bad_tables(changes, message):
    config = EmbeddingBagConfig(**{"num_embeddings": 3, "embedding_dim": 2, "name": "a"} | changes)
    with pytest.raises(ValueError, match=message):
        EmbeddingBagCollection([config, EmbeddingBagConfig(3, 2, "b")], is_weighted=True)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"keys": ["a", "c"]}, KeyError, "has no key 'b'"),
        ({"values": torch.zeros(6)}, ValueError, "must be integers"),
        ({"weights": None}, ValueError, "one weight for each id"),
        ({"stride_per_key_per_rank": [[2], [4]]}, ValueError, "need inverse_indices"),
        ({"keys": ["a", "b", "a"]}, ValueError, "different rows"),
        (
            {"inverse_indices": (["a"], torch.zeros(1, 2).int())},
            KeyError,
            "inverse indices have no",
        ),
    ],
)
def test_bad_batches(changes, error, message):
    tensors = {
        "values": torch.arange(6) % 5,
        "weights": torch.ones(6),
        "lengths": torch.ones(6).int(),
    }
    with pytest.raises(error, match=message):
        small(is_weighted=True)[0](KeyedJaggedTensor(**{"keys": ["a", "b"]} | tensors | changes))


def test_other_misuse():
    module, batch = small()
    with pytest.raises(ValueError, match="cannot change its padding_idx"):
        module.embedding_bags["first"].padding_idx = 0
    with pytest.raises(ValueError, match="'first' cannot be replaced"):
        module.embedding_bags["first"] = torch.nn.EmbeddingBag(5, 4)
    with pytest.raises(ValueError, match="is_weighted True or False"):
        EmbeddingBagCollection(module.embedding_bag_configs(), "cpu")
    with pytest.raises(KeyError, match=r"use one of \['b@first', 'b@second'\]"):
        module(batch)["b"]
    with pytest.raises(ValueError, match="values are on meta"):
        module(batch.to("meta"))
    with pytest.raises(TypeError, match="must be a KeyedJaggedTensor"):
        module(batch.to_dict())
