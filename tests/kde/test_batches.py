"""A batch of problems against the reference for each."""

import pandas as pd
import pytest
import torch

from flashkernels import kde
from flashkernels._pairs.sums import batches
from flashkernels.kde import reference
from tests.kde.contract import assert_within, tolerance


@pytest.fixture(params=["stored", "swept"])
def _either_way(request, monkeypatch):
    if request.param == "stored":
        _always_store(monkeypatch, entries=1 << 20)


def _always_store(monkeypatch, entries):
    for limits in ("_ON_A_GPU", "_ON_A_CPU"):
        monkeypatch.setattr(batches, limits, batches._Storing(1024, 0, entries))


def problems(b, n, m, d, device="cpu", dtype=torch.float32):
    """Each lies somewhere else, and has another spread."""
    spread, place = torch.arange(1, b + 1)[:, None, None], 300 * torch.randn(b, 1, d)
    return (place + spread * torch.randn(b, n + m, d)).to(device, dtype).split([n, m], 1)


def check(data, queries, h, widths=None, weights=None, precision="float32", **options):
    found = kde.log_density(data, queries, h, weights=weights, precision=precision, **options)
    assert found.shape == queries.shape[:2]
    for i, (x, q) in enumerate(zip(data, queries, strict=True)):
        own, w = h if widths is None else widths[i], None if weights is None else weights[i]
        expected = reference.log_density(x, q, own, w, **options)
        far = expected.isinf()
        assert torch.equal(found[i].isinf(), far)
        allowed = tolerance(x, q, own, precision, w)
        assert_within(found[i][~far], expected[~far], allowed[~far])


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize(("n", "m", "d"), [(1, 1, 1), (128, 5, 2), (130, 129, 8)])
def test_sizes(device, n, m, d, precision):
    check(*problems(2, n, m, d, device), 0.7, precision=precision)


@pytest.mark.parametrize("apart", [0, 40, 1e6])
@pytest.mark.usefixtures("_either_way")
def test_each_problem_has_its_own_centre(device, apart):
    points = 500 + torch.randn(3, 30, 5) + apart * torch.arange(3)[:, None, None]
    data, queries = points.to(device).split([21, 9], 1)
    check(data, queries, 0.6)
    assert [stage.kept for stage in kde.explain(data, queries, 0.6).stages] == [27]


@pytest.mark.parametrize("width", [1, 100, 1e7])
def test_tiny_problems_of_any_width_in_float64(monkeypatch, device, width):
    _always_store(monkeypatch, entries=100)
    data = width * torch.randn(5, 6, 3, device=device).double()
    queries, weights = data[:, 1:] + torch.randn_like(data[:, 1:]), torch.rand_like(data[..., 0])
    check(data, queries, 0.7, weights=weights, precision="float64")
    is_stored = kde.explain(data, queries, 0.7).stages[0].pairs == 5 * 6 * 5
    assert is_stored == (width == 1)


def test_a_large_batch_is_summed_in_parts(device, monkeypatch):
    monkeypatch.setattr(batches, "PADDED_ENTRIES", 400)
    (data, queries), weights = problems(5, 4, 3, 1, device), torch.rand(5, 4).to(device)
    check(data, queries, 0.7, weights=weights)
    assert len(kde.explain(data, queries, 0.7).stages) > 1


@pytest.mark.usefixtures("_either_way")
def test_weights_far_queries_and_other_kernels(device):
    data, queries = problems(3, 40, 6, 2, device)
    weights = (torch.rand(3, 40) ** 20 * (torch.rand(3, 40) < 0.8)).to(device)
    queries[1, 0] += 1e4
    check(data, queries, 0.5, weights=weights)
    check(data, queries, 2.0, kernel="epanechnikov", precision="float64")


@pytest.mark.parametrize(
    ("start", "padding"), [(50.0, 1e30), (17 * 10**17, 0), (17 * 10**17, -(2**63))]
)
def test_padding_without_weight_changes_nothing(start, padding):
    steps, weights = torch.arange(0, 900, 100)[:, None], torch.tensor([1.0] * 9 + [0.0] * 20)
    data = torch.cat([start + steps, torch.full((20, 1), padding)])
    expected = reference.log_density(steps, steps[:3] + 30, 30.0)
    batch = kde.log_density(data[None], data[None, :3] + 30, 30.0, weights=weights[None])
    for found in (batch[0], kde.log_density(data, data[:3] + 30, 30.0, weights=weights)):
        assert_within(found, expected, 1e-3)


@pytest.mark.usefixtures("_either_way")
def test_nan_is_located_on_either_back_end(device):
    data, queries = problems(3, 5, 4, 2, device)
    data[2, 1, 1] = torch.nan
    with pytest.raises(ValueError, match=r"data contains NaN, first at index \[2, 1, 1\]"):
        kde.log_density(data, queries, 1.0)


def test_bandwidths():
    data, queries = problems(4, 50, 9, 2)
    for h in (torch.tensor([0.3, 2.0]), torch.tensor([[1.0, 0.5], [0.5, 2.0]])):
        check(data, queries, h)
    each = 0.5 + torch.rand(4, 1, 2)
    check(data, queries, each, each[:, 0])
    weights = torch.rand(4, 50)
    for rule, w in [("silverman", None), ("scott", None), ("scott", weights), ("cv", None)]:
        own = [None] * 4 if w is None else w
        widths = [kde.select_bandwidth(x, rule, weights=y) for x, y in zip(data, own, strict=True)]
        check(data, queries, rule, widths, w)


def test_types_and_nothing_to_do():
    data, queries = problems(2, 5, 3, 2)
    logs = kde.log_density(data, queries, 1.0)
    torch.testing.assert_close(kde.density(data, queries, 1.0), logs.double().exp())
    lists = kde.log_density(data.tolist(), queries.numpy(), 1, device="cpu")
    assert (logs.dtype, lists.dtype) == (torch.float32, torch.float64)
    torch.testing.assert_close(lists.float(), logs, atol=1e-3, rtol=0)
    assert kde.log_density(data, queries[:, :0], 1.0).shape == (2, 0)
    assert kde.log_density(data[:0], queries[:0], "scott").shape == (0, 3)
    times = torch.tensor([[[0], [3]]])
    assert torch.equal(
        kde.log_density(times + 2**60, times + 2**60, 2), kde.log_density(times, times, 2)
    )


@pytest.mark.parametrize("shape", [None, (), (2,), (3, 1, 1), (2, 2)])
def test_gradients(device, shape):
    data, queries = problems(3, 20, 7, 2, device)
    queries[0, 0] += 40
    h = torch.tensor([[1.0, 0.3], [0.3, 2.0]]) if shape == (2, 2) else 1 + torch.rand(shape or ())
    arguments = [
        x.to(device).clone().requires_grad_() for x in (data, queries, torch.rand(3, 20) + 0.1, h)
    ]
    x, q, w, h = arguments
    if shape is None:
        h = arguments.pop().detach()
    g = torch.randn(3, 7, device=device)
    g[1] = g[1].abs()
    found = torch.autograd.grad(kde.log_density(x, q, h, weights=w), arguments, g)
    widths = h.flatten() if shape == (3, 1, 1) else [(h + h.T) / 2 if h.ndim == 2 else h] * 3
    exact = torch.stack([reference.log_density(*own) for own in zip(x, q, widths, w, strict=True)])
    for ours, theirs in zip(found, torch.autograd.grad(exact, arguments, g.double()), strict=True):
        assert (ours - theirs).norm() <= 1e-3 * theirs.norm()


def test_a_query_at_any_distance_has_gradients(device):
    data, queries = (x.double().requires_grad_() for x in problems(3, 6, 4, 2, device))
    far = queries + queries.new_tensor([0, 1e6, 0])[:, None, None] * (torch.arange(4) == 2)[
        :, None
    ].to(device)
    found = torch.autograd.grad(
        kde.log_density(data, far, 1.0).sum(), (data, queries), retain_graph=True
    )
    exact = sum(reference.log_density(x, q, 1.0).sum() for x, q in zip(data, far, strict=True))
    torch.testing.assert_close(found, torch.autograd.grad(exact, (data, queries)))


def test_one_sweep_serves_any_number_of_problems():
    data, queries = problems(50, 64, 64, 3)
    assert [stage.pairs for stage in kde.explain(data, queries, "scott").stages] == [50 * 64 * 64]


def test_a_compiled_function_may_hold_a_batch():
    data, queries = problems(2, 5, 3, 2)
    compiled = torch.compile(lambda x, q: kde.log_density(x, q, 1.0) + 1, backend="aot_eager")
    assert torch.equal(compiled(data, queries), kde.log_density(data, queries, 1.0) + 1)


X, Q = torch.rand(2, 5, 3), torch.rand(2, 4, 3)
TABLE = pd.DataFrame({"a": [1.0], "b": [2.0]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kde.log_density(X, Q[0], 1), "expand them"),
        (lambda: kde.log_density(X, Q[:1], 1), r"\(2, 5, 3\) and \(1, 4, 3\)"),
        (lambda: kde.log_density(X[0], Q, 1), "take a batch, of both"),
        (lambda: kde.log_density([TABLE], [TABLE[["b", "a"]]], 1), "order"),
        (lambda: kde.score(X, Q, 1), "Only log_density and density"),
        (lambda: kde.leave_one_out(X, 1), "Only log_density and density"),
        (
            lambda: kde.log_density(X, Q / 0, 1),
            r"queries contains infinity, first at index \[0, 0, 0\]",
        ),
        (lambda: kde.log_density(X, Q, 1, weights=X[0, :, 0]), r"shape \(2, 5\)"),
        (lambda: kde.log_density(X, Q, 1, weights=0 * X[..., 0]), "all zero"),
        (lambda: kde.log_density(X, Q, 1, laplace=True), "does not go with laplace"),
        (lambda: kde.log_density(X, Q, 1, period=1), "does not go with period"),
        (lambda: kde.log_density(X, Q, "covariance"), "a batch's bandwidth must be one of"),
        (lambda: kde.log_density(X[..., :1], Q[..., :1], [1.0, 2.0]), r"shape \(2, 1, 1\)"),
        (lambda: kde.log_density(X, Q, torch.ones(3, 1, 1)), r"shape \(2, 1, 1\)"),
        (lambda: kde.log_density(X * torch.tensor([[[1]], [[0]]]), Q, "scott"), "in problem 1, "),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
