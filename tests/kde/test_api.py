"""What the functions take, return and refuse."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch

from flashkernels import kde
from flashkernels._pairs.sums import cpu
from flashkernels._runtime import threads
from flashkernels.kde import compat, reference
from tests.conftest import HAS_GPU
from tests.kde.contract import mixture

X, Q = np.arange(12.0).reshape(6, 2) % 5, np.ones((3, 2))
FUNCTIONS = [kde.log_density, kde.density, kde.score]


def test_reference_agrees_with_scipy():
    data, queries, weights = (
        torch.randn(40).double(),
        torch.randn(9).double(),
        torch.rand(40).double(),
    )
    theirs = scipy.stats.gaussian_kde(data, weights=weights)
    ours = reference.log_density(
        data[:, None], queries[:, None], theirs.covariance.item() ** 0.5, weights
    )
    np.testing.assert_allclose(ours, theirs.logpdf(queries), rtol=1e-12)


def test_reference_score_and_laplace_are_derivatives_of_its_density():
    data, h = mixture(30, 3).double(), torch.tensor([0.7, 1.0, 2.0]).double()
    query = torch.randn(3).double()

    def density(point):
        return reference.log_density(data, point[None], h).exp()[0]

    gradient = torch.autograd.functional.jacobian(density, query) / density(query)
    torch.testing.assert_close(reference.score(data, query[None], h)[0], gradient)
    curvature = torch.autograd.functional.hessian(density, query).diag()
    size, sign = reference.laplace(data, query[None], h)
    torch.testing.assert_close(
        (sign * size.exp())[0], density(query) - (h * h * curvature).sum() / 2
    )


def test_reference_debias_moves_two_samples_together():
    share = 1 / (1 + np.exp(0.5))
    moved = reference.debias(torch.tensor([[0.0], [2.0]]), 2.0)
    assert moved.flatten().tolist() == pytest.approx([share, 2 - share])


def test_negative_laplace_density(device):
    data, queries = torch.zeros(1, device=device), torch.tensor([0.0, 3.0], device=device)
    expected = scipy.stats.norm.pdf([0, 3]) * [1.5, -3]
    np.testing.assert_allclose(
        kde.density(data, queries, 1.0, laplace=True).cpu(), expected, rtol=1e-5
    )
    logs = kde.log_density(data, queries, 1.0, laplace=True)
    assert logs.tolist() == pytest.approx([np.log(expected[0]), -np.inf], rel=1e-5)
    assert kde.log_density(data, queries, 1.0, return_sign=True)[1].tolist() == [1, 1]


@pytest.mark.parametrize("function", FUNCTIONS)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data": X[:0]}, "data is empty"),
        ({"data": X[:, :0]}, "data is empty"),
        ({"data": X[None, None]}, r"data must have shape \(rows, d\)"),
        ({"data": X * 1j}, "data must hold real numbers"),
        ({"data": [[1, 2], [3]]}, "data must be a dense array"),
        ({"data": [["a", "b"]]}, "data must hold real numbers"),
        ({"data": np.ma.masked_equal(X, 0)}, "data has masked entries"),
        ({"data": X * np.nan, "queries": Q[:0]}, "data contains NaN"),
        ({"data": X * np.nan, "bandwidth": "scott"}, "data contains NaN"),
        ({"queries": np.ones((3, 5))}, r"queries must have shape \(m, 2\) .* not \(3, 5\)"),
        ({"queries": np.ones(2)}, r"queries must have shape \(m, 2\)"),
        ({"bandwidth": 0}, "bandwidth must be positive"),
        ({"bandwidth": -1.0}, "bandwidth must be positive"),
        ({"bandwidth": np.nan}, "bandwidth must be positive"),
        ({"bandwidth": [1, np.inf]}, "bandwidth must be positive"),
        ({"bandwidth": None}, "bandwidth must be given"),
        ({"bandwidth": 10**400}, "bandwidth must be .* too large"),
        ({"bandwidth": True}, "bandwidth must be a rule's name"),
        ({"bandwidth": [1, 2, 3]}, "bandwidth .* each of the 2 axes"),
        ({"bandwidth": np.eye(3)}, "bandwidth .* 2 x 2 covariance matrix"),
        ({"bandwidth": [[1, 0], [0.5, 1]]}, "bandwidth must be symmetric"),
        ({"bandwidth": [[1, 2], [2, 1]]}, "bandwidth must be positive definite"),
        ({"bandwidth": [[-1, 0], [0, 1]]}, "bandwidth must be positive definite"),
        ({"bandwidth": [[1, 0], [0, np.nan]]}, "bandwidth contains NaN"),
        ({"bandwidth": [[2, 1], [1, 2]], "queries": Q * np.inf}, "queries contains infinity"),
        ({"bandwidth": "covariance", "data": X[:, [0, 0]] * [1, 0.1]}, "span all 2 axes"),
        ({"bandwidth": "silvermann"}, "bandwidth must be one of 'silverman', 'scott'"),
        (
            {"bandwidth": "silverman", "data": Q / 10},
            "bandwidth='silverman' needs samples that differ",
        ),
        ({"weights": np.ones(5)}, r"weights must have shape \(6,\)"),
        ({"weights": [1, 1, -1, 1, 1, 1]}, "weights must not be negative, but entry 2"),
        ({"weights": np.zeros(6)}, "weights must not be all zero"),
        ({"weights": np.full(6, np.nan)}, "weights contains NaN"),
        ({"precision": "half"}, "precision must be one of"),
        ({"device": "gpu"}, "device 'gpu' is not a torch device"),
        ({"device": "cuda:99"}, "device 'cuda:99' is not available"),
        (
            {"data": torch.ones(6, 2), "queries": torch.ones(3, 2, device="meta")},
            "data is on cpu and queries is on meta",
        ),
    ],
)
def test_bad_arguments(function, change, message):
    with pytest.raises(ValueError, match=message):
        function(**{"data": X, "queries": Q, "bandwidth": 1.0} | change)


@pytest.mark.parametrize("precision", ["float32", "float64"])
@pytest.mark.parametrize("d", [1, 17])
@pytest.mark.parametrize("name", ["data", "queries"])
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_every_back_end_finds_values_that_are_not_finite(device, precision, d, name, value, cause):
    arrays = {"data": mixture(300, d, device), "queries": mixture(300, d, device)}
    arrays[name][299, -1] = value  # a row that the centre does not sample
    with pytest.raises(
        ValueError, match=rf"{name} contains {cause}, first at index \[299, {d - 1}\]"
    ):
        kde.log_density(**arrays, bandwidth=1.0, precision=precision)


def test_debias_names_its_own_arguments():
    with pytest.raises(ValueError, match="score_bandwidth must be positive"):
        kde.debias(X, 1.0, score_bandwidth=0)
    with pytest.raises(ValueError, match="data contains NaN"):
        kde.debias([0.0, np.nan], 1.0)


@pytest.mark.parametrize("queries", [Q[:0], []])
def test_no_queries(device, queries):
    assert kde.log_density(X, queries, 1.0, device=device).shape == (0,)
    assert kde.density(X, queries, 1.0, laplace=True, device=device).shape == (0,)
    assert kde.score(X, queries, 1.0, device=device).shape == (0, 2)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        pd.DataFrame,
        lambda x: x[::-1],
        lambda x: x.astype(">f4"),
        lambda x: x.astype(np.uint16),
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: torch.tensor(x, dtype=torch.bfloat16),
        lambda x: torch.tensor(x.T.copy(), requires_grad=True).T,
    ],
)
def test_forms_of_input(convert):
    expected = reference.log_density(torch.tensor(X), torch.tensor(Q), 1.0)
    np.testing.assert_allclose(kde.log_density(convert(X), Q, 1).tolist(), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("given", "precision", "expected"),
    [
        (torch.float16, None, torch.float32),
        (torch.float32, None, torch.float32),
        (torch.float32, "float64", torch.float64),
        (torch.float64, "float32", torch.float64),
        (torch.int64, None, torch.float64),
    ],
)
def test_result_types_and_flat_shapes(given, precision, expected):
    x = torch.arange(5).to(given)
    results = [
        function(x, x, 1.0, precision=precision) for function in (kde.log_density, kde.score)
    ]
    assert kde.density(x, x, 1.0, precision=precision).dtype == torch.float64
    for result in [*results, kde.debias(x, 1.0, precision=precision)]:
        assert (result.dtype, result.shape, result.device) == (expected, (5,), x.device)


def test_columns_in_another_order_are_refused():
    data = pd.DataFrame(X, columns=["a", "b"])
    swapped, h = data[["b", "a"]], torch.ones((), requires_grad=True)
    assert torch.equal(
        kde.log_density(data, data, data.std()), kde.log_density(X, X, X.std(0, ddof=1))
    )
    for call in (
        *(lambda function=function: function(data, swapped, 1.0) for function in FUNCTIONS),
        lambda: kde.log_density(data, swapped, h),
        lambda: compat.gaussian_kde_triton_nd(data, swapped, 1.0),
        lambda: kde.leave_one_out(data, swapped.std()),
        lambda: kde.debias(data, 1.0, score_bandwidth=swapped.cov()),
        lambda: kde.KernelDensity(bandwidth=swapped.std()).fit(data),
    ):
        with pytest.raises(ValueError, match=r"column 0 is 'b' in \w+ and 'a' in data"):
            call()


@pytest.mark.parametrize("estimator", ["FlashSDKDE", "KernelDensity"])
def test_what_scikit_learn_would_misread(estimator):
    fitted = getattr(kde, estimator)().fit(pd.DataFrame(X, columns=[400.5, 410.5]))
    with pytest.raises(ValueError, match="same order"):
        fitted.score_samples(pd.DataFrame(X, columns=[410.5, 400.5]))
    times = pd.DataFrame({"t": pd.date_range("2026", periods=5)})
    for data in (times.diff(), times.to_numpy()):
        with pytest.raises(ValueError, match="dates or durations"):
            fitted.fit(data)


@pytest.mark.parametrize("estimator", ["FlashSDKDE", "KernelDensity"])
def test_a_tensor_with_a_lazy_sign(estimator):
    lazy = (torch.from_numpy(X) * -1j).conj().imag
    found, expected = (getattr(kde, estimator)().fit(x).score_samples(x) for x in (lazy, X))
    np.testing.assert_array_equal(found, expected)


def test_large_integers_are_centred_before_they_are_narrowed(device):
    stamps = torch.tensor([1_700_000_000, 1_700_000_001], device=device)
    assert kde.log_density(stamps, stamps[:1], 1.0).item() == pytest.approx(-1.138009, abs=1e-5)


@pytest.mark.parametrize("d", [1, 16])
def test_results_repeat_and_inputs_stay(device, d):
    data, weights = (
        mixture(20_000 if device == "cuda" else 200, d, device),
        torch.rand(200).double(),
    )
    saved = data.clone(), weights.clone()
    assert torch.equal(kde.debias(data, 1.0), kde.debias(data, 1.0))
    assert torch.equal(*(kde.log_density(data[:200], data, 1.0, weights=weights) for _ in range(2)))
    assert torch.equal(data, saved[0])
    assert torch.equal(weights, saved[1])


def test_threads_do_not_change_the_result(monkeypatch):
    data, results = mixture(5000, 8), []
    for count in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda count=count: count)
        results.append(kde.debias(data, 1.0))
    assert torch.equal(*results)
    torch.testing.assert_close(
        results[0][-9:].double(),
        data[-9:] + reference.score(data, data[-9:], 1.0) / 2,
        atol=1e-5,
        rtol=0,
    )


@pytest.mark.parametrize("grid", [False, True])
def test_stages_do_not_change_the_result(monkeypatch, force, grid):
    """Ctrl-C is noticed between them."""
    force(schedule="grid" if grid else "all_pairs")
    data, weights = mixture(300, 2), torch.rand(300)
    whole = kde.score(data, data, 1.0, weights=weights)
    calls, module = [], cpu.grid if grid else cpu.differences
    monkeypatch.setattr(threads, "_STAGE_OPERATIONS", 50_000)
    monkeypatch.setattr(module, "for_ranges", lambda *x: calls.append(threads.for_ranges(*x)))
    assert torch.equal(kde.score(data, data, 1.0, weights=weights), whole)
    assert len(calls) >= 5


def test_explain_gives_the_result_and_a_table_of_the_stages():
    data = mixture(70, 3)
    plan = kde.explain(data, data[:5], 0.5, precision="float64")
    assert torch.equal(plan.result, kde.log_density(data, data[:5], 0.5, precision="float64"))
    assert [line.split() for line in str(plan).splitlines()] == [
        ["schedule", "arithmetic", "queries", "kept", "pairs"],
        ["all_pairs", "float64", "5", "5", "8,192"],
    ]
    with pytest.raises(ValueError, match="no progress bar"):
        kde.explain(data, data, 0.5, progress=True)


def test_one_sample_has_the_normal_cdf_down_to_its_last_tail():
    places = np.linspace(-35.7, 9, 2000)
    found = kde.cdf([0.0], places, 1.0, device="cpu").numpy()
    np.testing.assert_allclose(found, scipy.stats.norm.cdf(places), rtol=2e-12)


def test_rules_follow_their_formulas():
    data = np.random.default_rng(0).standard_t(3, (101, 3)) * [1, 5, 1]
    spread = np.minimum(data.std(0), scipy.stats.iqr(data, 0) / 1.34)
    assert kde.select_bandwidth(data) == pytest.approx(0.9 * spread.mean() * 101 ** (-1 / 7))
    assert kde.select_bandwidth(data, "scott") == pytest.approx(
        data.std(0).mean() * 101 ** (-1 / 7)
    )
    assert torch.equal(
        kde.density(data, data, "silverman"), kde.density(data, data, kde.select_bandwidth(data))
    )


def test_weighted_rules():
    data, weights = np.random.default_rng(0).random((2, 60))
    kept = np.arange(60) < 40
    assert kde.select_bandwidth(data, weights=3.0 * kept) == pytest.approx(
        kde.select_bandwidth(data[kept])
    )
    size = weights.sum() ** 2 / (weights**2).sum()
    expected = np.sqrt(np.cov(data, aweights=weights, ddof=0)) * size**-0.2
    assert kde.select_bandwidth(data, "scott", weights=weights) == pytest.approx(expected)


def test_compat_functions(device):
    data, queries = mixture(90, 16), mixture(20, 16)
    tiles = {"block_m": 32, "block_n": 32, "num_warps": 1, "num_stages": 1, "device": device}
    densities = compat.gaussian_kde_triton_nd(data.tolist(), queries.numpy(), 1.5, **tiles)
    np.testing.assert_allclose(
        densities.cpu(), reference.log_density(data, queries, 1.5).exp(), rtol=1e-3
    )

    terms = (-reference.energies(data, data, 1.5)).exp()
    total, weighted = compat.emp_score_16d_flash_sd_kde(data, 1.5, **tiles)
    np.testing.assert_allclose(total.cpu(), terms.sum(1), rtol=1e-3)
    np.testing.assert_allclose(weighted.cpu(), terms @ data.double(), rtol=1e-3, atol=1e-3)
    assert {densities.dtype, total.dtype, weighted.dtype} == {torch.float32}

    moved, h = compat.empirical_sd_kde_triton_nd(data, 1.5, **tiles)
    assert (type(moved), h) == (np.ndarray, 1.5)
    np.testing.assert_allclose(moved, reference.debias(data, 1.5), atol=2e-4)


def test_compat_defaults_work_with_or_without_a_gpu():
    moved, _ = compat.empirical_sd_kde_triton_nd(X, 1.0, return_tensor=True, synchronize=False)
    assert moved.is_cuda == HAS_GPU


def test_a_device_without_a_back_end_warns_once():
    with pytest.warns(RuntimeWarning, match="computes on the CPU") as caught:
        results = [kde.log_density(X, Q, 1.0, device="meta") for _ in range(2)]
    assert len(caught) == 1
    assert results[1].device.type == "meta"


def test_the_default_device_is_not_used():
    with torch.device("meta"):
        result = kde.log_density(X, Q, "silverman", weights=np.ones(6), device="cpu")
    assert torch.equal(result, kde.log_density(X, Q, "silverman", device="cpu"))


def test_import_is_light(pytestconfig):
    code = "import sys, flashkernels; print(sorted({'numpy', 'torch'} & set(sys.modules)))"
    code += "; flashkernels.kde; print(sorted({'numba', 'sklearn', 'triton'} & set(sys.modules)))"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=pytestconfig.rootpath)
    assert printed.split() == [b"[]", b"[]"]
