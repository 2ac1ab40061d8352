"""A function of our containers, traced by `torch.fx`, gives what it does with TorchRec's."""

import inspect
import pickle
import pydoc
from types import SimpleNamespace

import pytest
import torch
from torch.fx import symbolic_trace

import flashkernels
from flashkernels import EmbeddingBagCollection, EmbeddingBagConfig
from tests.jagged.test_torchrec import assert_equal, assert_same, assert_same_rows, torchrec

VALUES, LENGTHS = torch.arange(6), torch.tensor([2, 0, 1, 3])
DENSE, CPU = torch.arange(12.0).view(4, 3), torch.device("cpu")
GROUPS = [["d", "a"], ["b", "c"]]
VARIABLE = {"lengths": LENGTHS, "stride_per_key_per_rank": [[1], [3]]}


def examples(library):
    """A library's three classes, and inputs by name."""
    jt, kjt, kt = library.JaggedTensor, library.KeyedJaggedTensor, library.KeyedTensor
    return SimpleNamespace(
        jt=jt,
        kjt=kjt,
        kt=kt,
        rows=jt(VALUES, lengths=LENGTHS),
        weighted=jt(VALUES, VALUES / 2, LENGTHS),
        keyed=kjt(["a", "b"], VALUES, lengths=LENGTHS),
        other=kjt(["c", "d"], VALUES + 6, lengths=LENGTHS),
        variable=kjt(["a", "b"], VALUES, VALUES / 2, **VARIABLE),
        pooled=kt(["a", "b"], [1, 2], DENSE),
        more=kt(["c", "d"], [2, 1], -DENSE),
        values=VALUES,
        lengths=LENGTHS,
        offsets=torch.tensor([0, 2, 2, 3, 6]),
        inverse=torch.tensor([[0, 0, 0, 0], [2, 1, 0, 2]]),
        dense=DENSE,
        none=None,
    )


# Each parameter after the first is a traced input: the example of that name. What a function reads
# from `x` is a constant of the trace.
FUNCTIONS = {
    "JaggedTensor": lambda x, values, lengths: x.jt(values, lengths=lengths),
    "KeyedTensor": lambda x, dense: x.kt(["a", "b"], [1, 2], dense)["b"],
    "inverse indices": lambda x, inverse: x.kjt(
        ["a", "b"], VALUES, **VARIABLE, inverse_indices=(["a", "b"], inverse)
    ),
    "empty": lambda x, values: [x.jt.empty(), x.kjt.empty(), x.kjt.empty(True, values.device)],
    "empty_like of rows": lambda x, rows, weighted: [*map(x.jt.empty_like, (rows, weighted))],
    "empty_like of keys": lambda x, keyed, variable: [*map(x.kjt.empty_like, (keyed, variable))],
    "room for rows": lambda x, rows: x.jt.empty_like(rows, CPU).copy_(rows),
    "room for keys": lambda x, variable: x.kjt.empty_like(variable, CPU).copy_(variable),
    "from_dense": lambda x, values, lengths: x.jt.from_dense([values, lengths]),
    "from_dense_lengths": lambda x, dense, lengths: x.jt.from_dense_lengths(dense, lengths, dense),
    "absent weights": lambda x, dense, none: x.jt.from_dense_lengths(dense, LENGTHS, none),
    "from_lengths_sync": lambda x, values: x.kjt.from_lengths_sync(["a", "b"], values, LENGTHS),
    "from_offsets_sync": lambda x, offsets: x.kjt.from_offsets_sync(["a", "b"], VALUES, offsets),
    "from_jt_dict": lambda x, keyed: x.kjt.from_jt_dict(keyed.to_dict()),
    "concat": lambda x, keyed: x.kjt.concat([keyed, x.other]),
    "from_tensor_list": lambda x, dense: x.kt.from_tensor_list(["a", "b"], [dense, -dense]),
    "regroup": lambda x, pooled, more: [*x.kt.regroup([pooled, more], GROUPS)],
    "regroup_as_dict": lambda x, more: x.kt.regroup_as_dict([x.pooled, more], GROUPS, "xy")["y"],
    "methods": lambda x, keyed: keyed.permute([1, 0]).split([1, 1])[0]["b"].to_padded_dense(2),
    "constants": lambda x, values: [x.weighted, x.keyed.to_dict()["b"], x.variable, x.pooled],
    "a traced width": lambda x, dense: x.weighted.to_padded_dense_weights(dense.size(1)),
}


def assert_alike(ours, theirs):
    if isinstance(theirs, list):
        for own, other in zip(ours, theirs, strict=True):
            assert_alike(own, other)
    elif isinstance(theirs, torchrec.KeyedJaggedTensor):
        assert_same(ours, theirs)
    elif isinstance(theirs, torchrec.JaggedTensor):
        assert_same_rows(ours, theirs)
    elif isinstance(theirs, torchrec.KeyedTensor):
        assert_equal(ours.to_dict(), theirs.to_dict())
    else:
        assert_equal(ours, theirs)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_trace_and_its_pickle(function):
    ours, theirs = examples(flashkernels), examples(torchrec)
    _, *names = inspect.signature(function).parameters
    expected = function(theirs, *(getattr(theirs, name) for name in names))
    traced = symbolic_trace(lambda given: function(ours, *(given[name] for name in names)))
    for module in (traced, pickle.loads(pickle.dumps(traced))):
        assert_alike(module(vars(ours)), expected)


def test_conversions():
    ours, theirs = examples(flashkernels), examples(torchrec)
    keyed = symbolic_trace(lambda x: ours.kjt.from_torchrec(x))(theirs.variable)
    rows = symbolic_trace(lambda x: ours.jt.from_torchrec(x))(theirs.rows)
    assert (type(keyed), type(rows)) == (ours.kjt, ours.jt)
    assert_alike([keyed, rows], [theirs.variable, theirs.rows])


@pytest.mark.parametrize("library", [flashkernels, torchrec])
def test_bags_of_a_constant_batch_follow_their_tables(library):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bags = EmbeddingBagCollection([EmbeddingBagConfig(6, 1, "a")], device="cpu")

        def forward(self, factor):
            return self.bags(examples(library).keyed).values() * factor

    model = Model()
    traced, table = symbolic_trace(model), model.bags.embedding_bags["a"].weight
    torch.nn.init.ones_(table)
    assert traced(3).tolist() == [[6], [0]]


@pytest.mark.parametrize("name", ["JaggedTensor", "KeyedJaggedTensor", "KeyedTensor"])
def test_help_shows_the_parameters_behind_the_metaclass(name):
    ours, theirs = getattr(flashkernels, name), getattr(torchrec, name)
    _, *expected = inspect.signature(theirs.__init__).parameters.values()
    found = inspect.signature(ours).parameters.values()
    assert [(x.name, x.default) for x in found] == [(x.name, x.default) for x in expected]
    assert f"{name}({expected[0].name}:" in pydoc.plaintext.document(ours).replace("\n |      ", "")
