"""The containers against plain Python, on inputs that are awkward or wrong."""

import copy
from itertools import accumulate

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from flashkernels import JaggedTensor, KeyedJaggedTensor
from flashkernels.jagged import _ops, reference
from flashkernels.jagged._layout import Layout
from tests.conftest import HAS_GPU

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
ARGUMENTS = {"keys": ["a", "b"], "values": torch.arange(6), "lengths": tensor([2, 0, 1, 3])}


def keyed(device="cpu", **changes):
    return KeyedJaggedTensor(**(ARGUMENTS | changes)).to(device)


def rows(entry):
    return [row.tolist() for row in entry.to_dense()]


@pytest.mark.parametrize("strides", [[5000] * 3, [0, 9000, 1, 0], [3] * 70])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16, torch.int64])
def test_offsets_of_every_key(device, strides, dtype):
    lengths = torch.randint(256, (2 * sum(strides),)).to(device, dtype)[::2]
    per_rank = [[size] for size in strides] if len(set(strides)) > 1 else None
    values = torch.zeros(int(lengths.sum()), dtype=torch.int8, device=device)
    names = [str(i) for i in range(len(strides))]
    container = KeyedJaggedTensor(names, values, lengths=lengths, stride_per_key_per_rank=per_rank)
    for entry, own in zip(container.to_dict().values(), lengths.split(strides), strict=True):
        assert entry.lengths().tolist() == own.tolist()
        assert entry.offsets().tolist() == [0, *accumulate(own.tolist())]
        assert entry.offsets().dtype == (dtype if dtype == torch.int64 else torch.int32)
    assert container.offsets()[-1] == len(values)


@pytest.mark.parametrize("flag", [False, True])
def test_a_cpu_computes_the_offsets_that_are_read_once(monkeypatch, flag):
    calls, compute = [], _ops.key_offsets
    monkeypatch.setattr(_ops, "key_offsets", lambda *x: calls.append(len(x[1])) or compute(*x))
    container = keyed()
    entries = container.to_dict(compute_offsets=flag)
    first = entries["a"].values()
    assert (calls, entries["b"].lengths().tolist()) == ([], [1, 3])
    assert (entries["b"].offsets().tolist(), calls) == ([0, 1, 4], [1])
    assert [entry.offsets().tolist() for entry in entries.values()] == [[0, 2, 2], [0, 1, 4]]
    entries.clear()
    assert container.to_dict()["b"].values().tolist() == [2, 3, 4, 5]
    assert container.to_dict()["a"].values() is first
    assert (container.to_dict()["a"].offsets().tolist(), calls) == ([0, 2, 2], [1, 2])


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_reading_without_gradients_spoils_no_later_training(mode):
    weights, table = torch.ones(6, requires_grad=True), torch.ones(6, 1, requires_grad=True)
    container = keyed(weights=weights)
    with mode():
        for entry in container.to_dict().values():
            entry.weights(), entry.offsets(), entry.values()
    entry = container.to_dict()["b"]
    bags = torch.nn.functional.embedding_bag(
        entry.values(), table, entry.offsets()[:-1], mode="sum", per_sample_weights=entry.weights()
    )
    bags.sum().backward()
    assert weights.grad.tolist() == [0, 0, 1, 1, 1, 1]


def test_to_dict_follows_a_move():
    container, place = keyed(), "cuda" if HAS_GPU else "meta"
    container.to_dict()
    entry = container.to(place).to_dict()["b"]
    assert {x.device.type for x in (entry.values(), entry.lengths(), entry.offsets())} == {place}


def test_a_batch_of_no_rows(device):
    container = keyed(device, values=tensor([]), lengths=tensor([]))
    assert {k: x.offsets().tolist() for k, x in container.to_dict().items()} == {"a": [0], "b": [0]}
    assert container.permute([1]).keys() == ["b"]
    assert container.permute([]).to_dict() == {}
    assert container["a"].to_padded_dense().shape == (0, 0)
    assert JaggedTensor.empty().to(device).to_padded_dense(3).shape == (0, 3)


def test_variable_strides_through_a_pytree():
    container = keyed(lengths=torch.ones(6).int(), stride_per_key_per_rank=[[2], [4]])
    doubled = pytree.tree_map(torch.clone, container)
    assert doubled.stride_per_key_per_rank() == [[2], [4]]
    assert rows(doubled["b"]) == [[2], [3], [4], [5]]
    assert "Size([6])" in repr(pytree.tree_map(torch.Tensor.size, container))


def test_joining_an_empty_container_keeps_the_type():
    ids = tensor([2**60 + 1] * 6)
    joined = KeyedJaggedTensor.concat([KeyedJaggedTensor.empty(), keyed(values=ids, weights=ids)])
    assert joined.values().tolist() == ids.tolist()


def test_joining_fixed_and_variable_strides():
    def rebuilt(keys, strides):
        lengths, per_rank = torch.ones(sum(strides)).int(), [[size] for size in strides]
        arguments = {"values": lengths.cumsum(0), "stride_per_key_per_rank": per_rank}
        return KeyedJaggedTensor.from_jt_dict(
            keyed(keys=keys, lengths=lengths, **arguments).to_dict()
        )

    joined = KeyedJaggedTensor.concat([rebuilt(["a", "b"], [2, 3]), rebuilt(["c", "d"], [2, 2])])
    assert joined.stride_per_key() == [2, 3, 2, 2]
    assert (rows(joined["b"]), rows(joined["d"])) == ([[3], [4], [5]], [[3], [4]])


def test_a_key_may_repeat_with_the_same_rows():
    repeated = keyed(weights=torch.full((6,), torch.nan)).permute([1, 0, 1])
    for container in (repeated, copy.deepcopy(repeated)):
        assert rows(container.to_dict()["b"]) == rows(container["b"]) == [[2], [3, 4, 5]]


def test_reading_a_key_does_not_walk_all_keys(monkeypatch):
    container = keyed()
    container["a"]
    monkeypatch.setattr(Layout, "strides", None)
    assert rows(container["b"]) == [[2], [3, 4, 5]]


def test_an_entry_copies_as_a_plain_container():
    entry = copy.deepcopy(keyed().to_dict()["b"])
    assert (type(entry), rows(entry)) == (JaggedTensor, [[2], [3, 4, 5]])


@pytest.mark.parametrize("dtype", [torch.bool, torch.bfloat16, torch.int64, torch.complex128])
@pytest.mark.parametrize("tail", [(), (2, 3)])
def test_values_of_any_type(device, dtype, tail):
    values = torch.randint(3, (*tail, 5001)).movedim(-1, 0).to(dtype)
    container = keyed(device, values=values, lengths=tensor([1, 0, 4000, 1000]))
    permuted = container.permute([1, 0, 1])
    assert torch.equal(permuted.values().cpu(), torch.cat([values[1:], values[:1], values[1:]]))
    assert permuted.lengths().tolist() == [4000, 1000, 1, 0, 4000, 1000]
    expected = torch.ones(2, 2, *tail, dtype=dtype)
    expected[0, 0] = values[0]
    assert torch.equal(container["a"].to_padded_dense(2, 1).cpu(), expected)


def test_permute_carries_gradients(device):
    weights = torch.ones(6, requires_grad=True)
    keyed(device, weights=weights).permute([1, 1]).weights().sum().backward()
    assert weights.grad.tolist() == [0, 0, 2, 2, 2, 2]


def test_padding(device):
    values = tensor([5.0, 3, 7, 1], device=device, requires_grad=True)
    dense = JaggedTensor(values, offsets=tensor([0, 1, 4], device=device)).to_padded_dense(3)
    dense.sum().backward()
    assert (dense.tolist(), values.grad.tolist()) == ([[5, 0, 0], [3, 7, 1]], [1, 1, 1, 1])

    blank = JaggedTensor(values[:0], lengths=tensor([0, 0], device=device))
    assert blank.to_padded_dense(2, 9).tolist() == [[9, 9], [9, 9]]
    ids = JaggedTensor(tensor([1]), lengths=tensor([1])).to(device)
    assert ids.to_padded_dense(2, -(2**62) - 1).tolist() == [[1, -(2**62) - 1]]
    floats = JaggedTensor(tensor([1.0]), lengths=tensor([1])).to(device)
    assert floats.to_padded_dense(2, -torch.inf).tolist() == [[1, -torch.inf]]


def test_second_derivatives(device):
    lengths, values = tensor([3, 0, 1], device=device), torch.randn(4, device=device).double()
    assert torch.autograd.gradgradcheck(
        lambda x: JaggedTensor(x, lengths=lengths).to_padded_dense(2) ** 2, values.requires_grad_()
    )


@given(
    st.lists(
        st.integers(-9, 20) | st.sampled_from([-(2**63), 2**63 - 1, 2**62]), min_size=2, max_size=9
    )
)
def test_no_offsets_reach_outside_the_values(device, offsets):
    guarded = torch.full((60, 2), -1.0, device=device)
    guarded[25:35] = torch.arange(1, 11)[:, None]
    values, ends = guarded[25:35].requires_grad_(), tensor(offsets, device=device)
    dense = JaggedTensor(values, offsets=ends).to_padded_dense(4)
    for row, start, stop in zip(dense[..., 0].tolist(), offsets, offsets[1:], strict=False):
        assert row == [
            start + i + 1 if 0 <= start <= start + i < min(stop, 10) else 0 for i in range(4)
        ]
    assert torch.equal(dense, reference.padded(values, ends, 4, 0))
    (gradient,) = torch.autograd.grad(dense.sum(), values)
    assert (gradient[:, 0] > 0).tolist() == [i + 1 in dense for i in range(10)]


@pytest.mark.parametrize(
    "changes",
    [
        {"lengths": tensor([2, 0, 1, 99])},
        {"lengths": tensor([-5, 0, 1, 10]), "length_per_key": [-5, 11]},
        {"length_per_key": [2, 400]},
    ],
)
@pytest.mark.parametrize("use", [lambda x: x.to_dict(), lambda x: x.permute([1]), lambda x: x["b"]])
def test_wrong_totals_reach_no_kernel(changes, use):
    container = keyed(**changes)
    with pytest.raises(ValueError, match="add up to"):
        use(container)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": tensor([3, -1, 1, 1])}, "row 1 has the negative length -1"),
        ({"offsets": tensor([0, 3, 2, 3, 4])}, "row 1 has the negative length -1"),
        ({"offsets": tensor([1, 2, 3, 4, 5])}, "offset 0"),
        ({"lengths": tensor([3, 1, 1, 1])}, "add up to 6, but there are 4"),
    ],
)
@pytest.mark.parametrize(
    "use",
    [
        lambda **x: KeyedJaggedTensor(["a", "b"], **x).sync(),
        lambda **x: KeyedJaggedTensor(["a", "b"], stride_per_key_per_rank=[[3], [1]], **x)["a"],
        lambda **x: JaggedTensor(**x).to_dense(),
        lambda **x: JaggedTensor(**x).to_padded_dense(),
    ],
)
def test_a_call_that_waits_anyway_checks_the_rows(changes, message, use):
    with pytest.raises(ValueError, match=message):
        use(values=torch.arange(4), **changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"lengths": tensor([1, 2, 3])}, "3 lengths .* 2 keys"),
        ({"stride": 3}, "4 lengths .* stride of 3"),
        ({"lengths": None}, "lengths or offsets"),
        ({"lengths": [2, 0, 1, 3]}, "must be a tensor"),
        ({"lengths": tensor([2.0, 0, 1, 3])}, "integer type"),
        ({"lengths": torch.ones(4, dtype=torch.int32, device="meta")}, "is on meta"),
        ({"offsets": tensor([0, 6])}, "need 5 offsets"),
        ({"weights": torch.ones(5)}, "6 values"),
        ({"keys": "ab"}, "list of strings"),
        ({"stride_per_key_per_rank": [[4]]}, "strides for 1"),
        ({"stride_per_key_per_rank": [[1], [2]]}, "add up to 3"),
        ({"stride_per_key_per_rank": [1, 3]}, "a list of strides"),
        ({"stride_per_key_per_rank": [[5], [-1]]}, "0 or more"),
        ({"length_per_key": [2.5, 3.5]}, "list of integers"),
        ({"length_per_key": [6]}, "length_per_key has 1"),
        ({"inverse_indices": (["a", "b"], tensor([[0]]))}, "a row for each"),
    ],
)
def test_bad_shapes_are_refused_at_once(changes, message):
    with pytest.raises(ValueError, match=message):
        KeyedJaggedTensor(**(ARGUMENTS | changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"length_per_key": [3, 3]}, "has 3 for 'a', whose lengths add up to 2"),
        ({"length_per_key": [2, 5]}, "has 5 for 'b'"),
        ({"lengths": tensor([3, -1, 1, 3])}, "row 1 has the negative length -1"),
        ({"lengths": tensor([2, 0, 1, 2])}, "add up to 5, but there are 6"),
        ({"offsets": tensor([0, 1, 2, 3, 6])}, "offset 1"),
        ({"lengths": None, "offsets": tensor([1, 2, 3, 4, 7])}, "offset 0"),
        ({"inverse_indices": (["a", "b"], tensor([[0, 1], [1, 2]]))}, "'b' is outside its 2 rows"),
    ],
)
def test_validate_finds_bad_contents(changes, message):
    container = keyed(**changes)
    with pytest.raises(ValueError, match=message):
        container.validate()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.permute([2]), "between 0 and 1"),
        (lambda x: x.split([2, 1]), "add up to 3"),
        (lambda x: JaggedTensor.from_dense_lengths(torch.ones(1, 3), tensor([4])), "width, 3"),
        (lambda x: x.weights(), "no weights"),
        (lambda x: x["a"].to_padded_dense(-1), "desired_length"),
        (
            lambda x: x.from_jt_dict({"a": JaggedTensor(x.values(), offsets=tensor([2, 6]))}),
            "up to 4",
        ),
        (lambda x: x.concat([]), "nothing to join"),
        (lambda x: x.concat([x, keyed(keys=["c", "d"], weights=torch.ones(6))]), "with weights"),
        (lambda x: x.concat([x, keyed(keys=["c"])]), "strides differ"),
        (lambda x: x.concat([x, keyed(keys=["c", "a"])]), "share the key 'a'"),
        (lambda x: x.concat([x, keyed(keys=["c"], stride_per_key_per_rank=[[1, 3]])]), "ranks"),
        (lambda x: keyed(keys=["a", "a"]).to_dict(), "'a' has different rows"),
        (lambda x: keyed(keys=["a", "a"]).permute([1, 0])["a"], "'a' has different rows"),
        (lambda x: x["a"].to_padded_dense(10**12), "14,901 GiB, and the limit is"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call(keyed())


@pytest.mark.parametrize("synced", [True, False])
@pytest.mark.parametrize("flag", [True, False])
@pytest.mark.parametrize("per_rank", [None, [[1], [3]]])
def test_to_dict_under_torch_compile(per_rank, flag, synced):
    def model(container):
        entry = container.to_dict(compute_offsets=flag)["b"]
        return entry.values() * 2, entry.offsets(), entry.to_padded_dense_weights(2)

    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=synced, backend="aot_eager")
    for lengths in ([2, 0, 1, 3], [3, 1, 2, 0], [2, 1, 1, 2]):
        arguments = {
            "lengths": tensor(lengths),
            "weights": torch.rand(6),
            "stride_per_key_per_rank": per_rank,
        }
        container = keyed("cuda" if HAS_GPU else "cpu", **arguments)
        result = compiled(container.sync() if synced else container)
        torch.testing.assert_close(result, model(container))


def test_entries_may_be_passed_to_a_compiled_function():
    torch.compiler.reset()
    compiled = torch.compile(lambda x: x.offsets() + x.values().sum(), backend="aot_eager")
    for lengths in ([2, 0, 1, 3], [3, 1, 2, 0], [1, 0, 1, 4]):
        container = keyed(lengths=tensor(lengths))
        for key, entry in container.to_dict(compute_offsets=False).items():
            expected = container[key].offsets() + container[key].values().sum()
            for _ in ("unread", "read"):
                assert torch.equal(compiled(entry), expected)
                entry.values(), entry.offsets()


@needs_gpu
@pytest.mark.parametrize("per_rank", [None, [[1], [3]]])
def test_nothing_waits_once_synced(per_rank):
    def work(container):
        for entry in container.to_dict().values():
            entry.to_padded_dense_weights(3).sum().backward(retain_graph=True)
        parts = container.permute([1, 0]).split([1, 1])
        return KeyedJaggedTensor.concat(parts).to_dict(), container["a"].offsets()

    def fresh(gradients):
        weights = torch.ones(6, requires_grad=gradients)
        host = keyed(weights=weights.detach(), stride_per_key_per_rank=per_rank).sync().pin_memory()
        moved = host.to("cuda", non_blocking=True)
        moved.record_stream(torch.cuda.current_stream())
        moved.weights().requires_grad_(gradients)
        return moved

    work(fresh(True)), fresh(False).permute([1, 0])  # compiles
    trained, plain = fresh(True), fresh(False)
    torch.cuda._sleep(2 * 10**9)
    torch.cuda.set_sync_debug_mode("error")
    try:
        work(trained), plain.permute([1, 0])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.cuda.current_stream().query()


def test_no_route_takes_wrong_sizes_to_a_kernel(device):
    after_compiling = keyed(device, lengths=tensor([2, 0, 1, 48]))
    torch.compiler.reset()
    torch.compile(lambda x: x["a"].values() + 1, backend="eager")(after_compiling)
    edited = keyed(device).sync()
    edited.length_per_key()[1] = 50
    weighted = keyed(device, weights=torch.ones(6))
    cut = pytree.tree_map(lambda x: x[:1] if x.is_floating_point() else x, weighted)
    for container in (after_compiling, edited, cut):
        with pytest.raises(ValueError, match="add up to"):
            container.permute([1, 0])


def test_tracers_and_transforms_see_the_operations():
    def dense(values):
        return keyed(values=values, length_per_key=[2, 4]).to_dict()["b"].to_padded_dense(2)

    values = torch.arange(6.0)
    assert make_fx(dense)(values * 0)(values).tolist() == [[2, 0], [3, 4]]
    assert torch.func.grad(lambda x: dense(x).sum())(values).tolist() == [0, 0, 1, 1, 1, 0]
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(dense(forward_ad.make_dual(values, -values))).tangent
        assert tangent.tolist() == [[-2, 0], [-3, -4]]


def test_a_structure_survives_reading_copying_and_saving():
    variable = keyed(stride_per_key_per_rank=[[1], [3]], inverse_indices=(["a"], tensor([[0]])))
    for container in (variable, variable["a"]):
        structure = pytree.tree_structure(container)
        container.offsets()
        assert pytree.tree_structure(container.to("cpu")) == structure
        assert pytree.tree_structure(copy.deepcopy(container)) == structure
        assert pytree.treespec_loads(pytree.treespec_dumps(structure)) == structure
