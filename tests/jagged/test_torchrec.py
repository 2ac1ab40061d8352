"""The same operations on our containers and on TorchRec's, which stays on the CPU."""

import pickle
import sys
from importlib import import_module

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

import flashkernels
from flashkernels import JaggedTensor, KeyedJaggedTensor, KeyedTensor
from tests.jagged.bags import cases, gradients_of, weights_and_tables
from tests.processes import run_python

if sys.platform != "linux":
    pytest.skip("TorchRec is installed on Linux only", allow_module_level=True)
torchrec = import_module("torchrec")

SHAPE = ("keys", "stride", "stride_per_key", "stride_per_key_per_rank", "variable_stride_per_key")
SIZES = ("length_per_key", "offset_per_key", "lengths_offset_per_key", "index_per_key")
TENSORS = ("values", "weights_or_none", "lengths", "offsets")


def assert_equal(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_device=False)


def assert_same_rows(ours, theirs):
    for name in TENSORS:
        assert_equal(getattr(ours, name)(), getattr(theirs, name)())


def assert_same(ours, theirs):
    ours.validate()
    assert_same_rows(ours, theirs)
    for name in SHAPE + SIZES:
        assert getattr(ours, name)() == getattr(theirs, name)(), name
    own, other = ours.inverse_indices_or_none(), theirs.inverse_indices_or_none()
    assert (own is None) == (other is None)
    if own is not None:
        assert own[0] == other[0]
        assert_equal(own[1], other[1])


@st.composite
def batches(draw, values=torch.int64):
    """The arguments of a container."""
    torch.manual_seed(draw(st.integers(0, 999)))
    keys = [f"f{i}" for i in range(draw(st.integers(1, 5)))]
    arguments, strides = {"keys": keys}, [draw(st.integers(1, 6))] * len(keys)
    if draw(st.booleans()):
        per_rank = torch.randint(1, 4, (len(keys), 2))
        arguments["stride_per_key_per_rank"], strides = per_rank.tolist(), per_rank.sum(1).tolist()
        if draw(st.booleans()):
            arguments["inverse_indices"] = (
                keys,
                torch.stack([torch.randint(n, (7,)) for n in strides]),
            )
    dtype = draw(st.sampled_from([torch.int32, torch.int64]))
    lengths = torch.randint(draw(st.sampled_from([4, 1, 9])), (sum(strides),), dtype=dtype)
    arguments["values"] = torch.randint(20, (int(lengths.sum()),)).to(values)
    if draw(st.booleans()):
        arguments["weights"] = torch.rand(len(arguments["values"]))
    if draw(st.booleans()):
        return arguments | {
            "offsets": torch.cat([lengths.new_zeros(1), lengths.cumsum(0, dtype=dtype)])
        }
    return arguments | {"lengths": lengths}


def both(arguments, device):
    return KeyedJaggedTensor(**arguments).to(device), torchrec.KeyedJaggedTensor(**arguments)


def renamed(keyed):
    """The same rows under other keys, in a container of the same library."""
    keys, inverse = keyed.keys(), keyed.inverse_indices_or_none()
    suffix = "'" * (1 + max(map(len, keys)))
    return type(keyed)(
        [key + suffix for key in keys],
        keyed.values(),
        keyed.weights_or_none(),
        keyed.lengths(),
        stride_per_key_per_rank=keyed.stride_per_key_per_rank() or None,
        inverse_indices=inverse and ([key + suffix for key in inverse[0]], inverse[1]),
    )


@given(batches())
def test_accessors_before_and_after_a_sync(device, arguments):
    ours, theirs = both(arguments, device)
    for _ in range(2):
        for name in ("length_per_key", "offset_per_key", "offsets"):
            own, other = (getattr(x, f"{name}_or_none")() for x in (ours, theirs))
            assert (own is None) == (other is None), name
        ours.sync(), theirs.sync()
    assert_same(ours, theirs)
    name = "from_lengths_sync" if "lengths" in arguments else "from_offsets_sync"
    assert_same(getattr(KeyedJaggedTensor, name)(**arguments), theirs)


@given(batches(), st.lists(st.booleans(), min_size=1, max_size=3))
def test_to_dict_whatever_was_called_before(device, arguments, flags):
    ours, theirs = both(arguments, device)
    for flag in flags:
        entries = ours.to_dict(compute_offsets=flag)
    assert type(entries) is dict
    assert list(entries) == list(theirs.to_dict())
    for key, entry in entries.items():
        assert isinstance(entry, JaggedTensor)
        assert (entry.offsets_or_none() is None) == (not any(flags) and key == "f0")
        assert_same_rows(entry, theirs[key])
        assert_same_rows(ours[key], theirs[key])


@given(batches(), st.data())
def test_chains_of_operations(device, arguments, data):
    ours, theirs = both(arguments, device)
    for _ in range(3):
        keys = len(ours.keys())
        cut = data.draw(st.integers(1, keys))
        order = data.draw(st.lists(st.integers(0, keys - 1), min_size=1, max_size=5))
        operation = data.draw(
            st.sampled_from(
                [
                    lambda x, order=order: x.permute(order),
                    lambda x, cut=cut, keys=keys: x.split([cut, keys - cut])[0],
                    lambda x, cut=cut, keys=keys: x.split([keys - cut, 0, cut])[2],
                    lambda x: type(x).concat([x, renamed(x)]),
                    lambda x: type(x).from_jt_dict(x.to_dict()),
                    lambda x: pickle.loads(pickle.dumps(x)),
                    lambda x: x.to(x.device(), dtype=torch.float64),
                ]
            )
        )
        if "float64" in str(theirs.weights_or_none()):  # which fbgemm cannot permute
            break
        ours, theirs = operation(ours), operation(theirs)
        assert_same(ours, theirs)


@given(batches(torch.float32), st.sampled_from([None, 1, 3, 20, 70]), st.sampled_from([(), (3,)]))
def test_dense_forms_and_their_gradients(device, arguments, width, tail):
    lengths = KeyedJaggedTensor(**arguments).lengths() + int(width is None)
    values, weights = torch.randn(int(lengths.sum()), *tail), torch.rand(int(lengths.sum()))
    results = []
    for kind, place in ((JaggedTensor, device), (torchrec.JaggedTensor, "cpu")):
        leaf = values.to(place, copy=True).requires_grad_()
        rows = kind(leaf, weights.to(place), lengths.to(place))
        dense = rows.to_padded_dense(width, -2.5)
        (dense * torch.arange(dense.numel(), device=place).view_as(dense)).sum().backward()
        again = kind.from_dense(rows.to_dense(), rows.to_dense_weights())
        results.append(
            [
                dense,
                leaf.grad,
                rows.to_padded_dense_weights(width),
                again.values(),
                again.weights(),
                again.lengths(),
            ]
        )
    assert_equal(*results)


def test_empty_and_dense_constructors():
    options = {"is_weighted": True, "values_dtype": torch.int64, "lengths_dtype": torch.int64}
    assert_same_rows(JaggedTensor.empty(**options), torchrec.JaggedTensor.empty(**options))
    assert_same(KeyedJaggedTensor.empty(**options), torchrec.KeyedJaggedTensor.empty(**options))
    arguments = (torch.randn(3, 4), torch.tensor([2, 0, 4]), torch.rand(3, 4))
    ours, theirs = (x.from_dense_lengths(*arguments) for x in (JaggedTensor, torchrec.JaggedTensor))
    assert_same_rows(ours, theirs)


@given(batches())
def test_conversions_copy_nothing(arguments):
    ours, theirs = both(arguments, "cpu")
    assert_same(KeyedJaggedTensor.from_torchrec(theirs), ours.to_torchrec())
    entry = ours.to_dict()["f0"]
    ours.offsets()
    for original, back in [
        (ours, KeyedJaggedTensor.from_torchrec(ours.to_torchrec())),
        (entry, JaggedTensor.from_torchrec(entry.to_torchrec())),
    ]:
        assert all(getattr(back, name)() is getattr(original, name)() for name in TENSORS)


@given(batches())
def test_a_pytree_loses_nothing(arguments):
    ours, theirs = both(arguments, "cpu")
    leaves, structure = pytree.tree_flatten(ours)
    assert_same(pytree.tree_unflatten([leaf.clone() for leaf in leaves], structure), theirs)
    assert_same(ours, theirs)
    assert pytree.tree_structure(ours) == structure  # although it has been read since
    for path, leaf in pytree.tree_leaves_with_path(ours):
        assert pytree.key_get(ours, path) is leaf
    for key, entry in pytree.tree_map(torch.clone, ours.to_dict()).items():
        assert_same_rows(entry, theirs[key])


@given(batches(), st.booleans())
def test_embedding_modules_take_either_container(arguments, pooled):
    keys, weighted = arguments["keys"], "weights" in arguments
    options = {"name": "table", "embedding_dim": 4, "num_embeddings": 20, "feature_names": keys}
    if "stride_per_key_per_rank" in arguments and "inverse_indices" not in arguments:
        pooled = False  # bags of different batch sizes cannot be joined
    if pooled:
        module = torchrec.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(**options)], weighted)
    else:
        module = torchrec.EmbeddingCollection([torchrec.EmbeddingConfig(**options)])
    inputs = list(module.parameters())
    if weighted and pooled:
        inputs.append(arguments["weights"].requires_grad_())
    results = []
    for keyed in both(arguments, "cpu"):
        output = module(keyed)
        flat = output.values() if pooled else torch.cat([x.values() for x in output.values()])
        results.append([flat, *torch.autograd.grad(flat.square().sum(), inputs)])
    assert_equal(*results)


def their_configs(options):
    kinds = {"data_type": torchrec.DataType, "pooling": torchrec.PoolingType}
    return [
        torchrec.EmbeddingBagConfig(**own | {x: kind(own[x].value) for x, kind in kinds.items()})
        for own in options
    ]


@given(cases(), st.booleans())
def test_our_collection_beside_theirs(case, takes_theirs):
    """With their configs, and the same seed. Theirs rounds a 16-bit table's sums, and ours not."""
    options, arguments = case
    options, modules = [own | {"data_type": flashkernels.DataType.FP32} for own in options], []
    for library in (flashkernels, torchrec):
        torch.manual_seed(0)
        modules.append(
            library.EmbeddingBagCollection(their_configs(options), "weights" in arguments)
        )
    assert_equal(*(dict(module.state_dict()) for module in modules))
    batches, results = both(arguments, "cpu"), []
    for module, batch in zip(modules, (batches[takes_theirs], batches[1]), strict=True):
        given = weights_and_tables(module, batch)
        out = module(batch)
        sizes = dict(zip(out.keys(), out.length_per_key(), strict=True))
        results.append([out.to_dict(), sizes, out.values(), gradients_of(out.values(), given)])
    torch.testing.assert_close(*results)


def test_their_dlrm_with_our_collection():
    from torchrec.models.dlrm import DLRM

    batch = KeyedJaggedTensor(["a", "b"], torch.arange(6), lengths=torch.tensor([2, 0, 1, 3]))
    dense, scores = torch.rand(2, 3), []
    for library in (flashkernels, torchrec):
        torch.manual_seed(0)
        tables = [library.EmbeddingBagConfig(6, 4, name) for name in "ab"]
        scores.append(DLRM(library.EmbeddingBagCollection(tables), 3, [4], [5, 1])(dense, batch))
    torch.testing.assert_close(*scores)


@pytest.mark.parametrize("groups", [[["c", "a"], ["b"]], [["a", "a"], ["c"]]])
def test_keyed_tensors(groups):
    parts = torch.randn(2, 9).split([2, 3, 4], 1)
    ours, theirs = (
        [kind.from_tensor_list(["a", "b"], parts[:2]), kind(["c"], [4], parts[2])]
        for kind in (KeyedTensor, torchrec.KeyedTensor)
    )
    for own in (
        ours[0].to("cpu"),
        pickle.loads(pickle.dumps(ours[0])),
        pytree.tree_map(torch.clone, ours[0]),
    ):
        for name in ("length_per_key", "offset_per_key", "key_dim", "size_in_bytes", "to_dict"):
            assert_equal(getattr(own, name)(), getattr(theirs[0], name)())
        assert_equal(own["b"], own.to_torchrec()["b"])
    expected = torchrec.KeyedTensor.regroup_as_dict(theirs, groups, ["x", "y"])
    for kind in (KeyedTensor, torchrec.KeyedTensor):
        assert_equal(kind.regroup_as_dict(ours, groups, ["x", "y"]), expected)
    with pytest.raises(ValueError, match="adds up to 3, but values has 4"):
        KeyedTensor(["c"], [3], parts[2])


@given(batches())
def test_copying_into_room_that_is_made_for_it(arguments):
    ours, theirs = both(arguments, "cpu")
    for source in (ours, theirs):
        room = KeyedJaggedTensor.empty_like(ours, "cpu")
        assert_same(room.copy_(source), theirs)
        assert room.values().data_ptr() != ours.values().data_ptr() or not len(ours.values())
    assert_same(ours.flatten_lengths(), theirs)
    assert_same_rows(JaggedTensor.empty_like(ours["f0"], "cpu").copy_(theirs["f0"]), theirs["f0"])
    assert_same_rows(
        JaggedTensor.empty_like(ours["f0"]), torchrec.JaggedTensor.empty_like(theirs["f0"])
    )


@given(batches())
def test_a_container_of_no_keys_keeps_the_strides(arguments):
    ours, theirs = both(arguments, "cpu")
    none, expected = (type(x).empty_like(x) for x in (ours, theirs))
    for own in (
        none,
        pickle.loads(pickle.dumps(none)),
        KeyedJaggedTensor.concat([none]),
        KeyedJaggedTensor.from_torchrec(expected),
    ):
        assert_same(own, expected)
    assert none.permute([]).to_dict() == {}
    assert_same(KeyedJaggedTensor.concat([none, ours]), theirs)


def test_a_copy_forgets_what_was_derived_and_refuses_other_shapes():
    def keyed(lengths, count=3):
        return KeyedJaggedTensor(["a", "b"], torch.arange(count), lengths=torch.tensor(lengths))

    target = keyed([1, 2])
    target.to_dict(), target.offsets()
    assert target.copy_(keyed([3, 0])).validate().to_dict()["a"].offsets().tolist() == [0, 3]
    with pytest.raises(ValueError, match=r"needs values of shape \(3,\), not \(1,\)"):
        target.copy_(keyed([1, 0], 1))
    assert target.size_in_bytes() == target.to_torchrec().size_in_bytes() == 64
    values = (target := keyed([1, 2])).values()
    assert (target.clear_storage(), values.untyped_storage().nbytes()) == (40, 0)
    with pytest.raises(ValueError, match=r"size|add up"):
        target.permute([1, 0])


def test_empty_lengths_and_the_meta_device():
    for ours, theirs in (
        both({"keys": ["a"], "values": torch.tensor([]), name: torch.tensor([])}, "cpu")
        for name in ("lengths", "offsets")
    ):
        assert_equal(ours["a"].lengths(), theirs["a"].lengths())
        assert ours.to_dict()["a"].to_padded_dense(2).shape == (0, 2)
    arguments = {"keys": ["a", "b"], "values": torch.empty(7, device="meta")}
    ours, theirs = both(arguments | {"lengths": torch.empty(4, device="meta").int()}, "meta")
    assert ours.sync().length_per_key() == theirs.sync().length_per_key()


HELPERS = """
from torchrec.sparse.jagged_tensor import jt_is_equal, kjt_is_equal
from torchrec.streamable import Pipelineable
"""
BATCH = """
import torch, flashkernels
x = flashkernels.KeyedJaggedTensor(["a", "b"], torch.arange(3), lengths=torch.tensor([1, 2]))
"""
ANSWERS = """
print(kjt_is_equal(x, x.to_torchrec()), kjt_is_equal(x, x.permute([1, 0])), end=" ")
print(jt_is_equal(x["a"], x.to_dict()["a"]), isinstance(x, Pipelineable))
"""


@pytest.mark.parametrize("start", [HELPERS + BATCH, BATCH + HELPERS], ids=["theirs", "ours"])
def test_their_helpers_whichever_is_imported_first(start):
    assert run_python("-c", start + ANSWERS).split()[-4:] == ["True", "False", "True", "True"]


def test_their_other_modules_take_our_container_or_say_what_to_do():
    from torchrec.modules import mc_modules
    from torchrec.quant import EmbeddingBagCollection
    from torchrec.sparse.jagged_tensor import ComputeKJTToJTDict

    batch = KeyedJaggedTensor(["a"], torch.arange(6), lengths=torch.tensor([2, 0, 1, 3]))
    module = torchrec.EmbeddingBagCollection([torchrec.EmbeddingBagConfig(6, 4, "a")])
    observer = torch.ao.quantization.PlaceholderObserver
    module.qconfig = torch.ao.quantization.QConfig(
        observer.with_args(dtype=torch.float), observer.with_args(dtype=torch.qint8)
    )
    quantised = EmbeddingBagCollection.from_float(module)
    assert_equal(quantised(batch).values(), quantised(batch.to_torchrec()).values())

    policy, cpu = mc_modules.LRU_EvictionPolicy(), torch.device("cpu")
    remapper = mc_modules.MCHManagedCollisionModule(6, cpu, policy, eviction_interval=2)
    remapping = mc_modules.ManagedCollisionCollection(
        {"a": remapper}, module.embedding_bag_configs()
    )
    for theirs in (remapping, ComputeKJTToJTDict()):
        with pytest.raises(AttributeError, match=r"to_torchrec\(\)"):
            theirs(batch)
        assert len(theirs(batch.to_torchrec())["a"].values()) == 6
