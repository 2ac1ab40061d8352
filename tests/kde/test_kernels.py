"""The six kernels, and leaving one out, on every back end."""

import math

import numpy as np
import pytest
import scipy.special
import torch

from flashkernels import kde
from flashkernels.kde import reference
from tests.kde.contract import assert_kernel, check_kernel, mixture

COMPACT = ["tophat", "epanechnikov", "linear", "cosine"]
OTHERS = [*COMPACT, "exponential"]
precisions = pytest.mark.parametrize("precision", ["float32", "float64"])


def width(kernel, d):
    """One that leaves most queries of the mixture some neighbours."""
    return {"gaussian": 0.4 * d**0.4, "exponential": 0.3}.get(kernel, 1.2 * d**0.5)


@pytest.mark.parametrize("kernel", ["gaussian", *OTHERS])
@pytest.mark.parametrize("d", [1, 2, 3, 4, 9, 16, 101, 1024])
def test_every_kernel_integrates_to_one(kernel, d):
    reach = {"gaussian": d**0.5 + 9, "exponential": d + 12 * d**0.5 + 30}.get(kernel, 1)
    nodes, shares = scipy.special.roots_legendre(400)
    r = (nodes + 1) * reach / 2
    queries = np.outer(r, np.full(d, d**-0.5))
    logs = kde.log_density(np.zeros((1, d)), 3 * queries, 3.0, kernel=kernel, device="cpu").numpy()
    log_area = math.log(2) + d / 2 * math.log(math.pi) - math.lgamma(d / 2)
    shells = np.exp(logs + log_area + (d - 1) * np.log(3 * r))
    assert shells @ shares * 3 * reach / 2 == pytest.approx(1, rel=1e-8)


@precisions
@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        ("tophat", 1 / math.pi),
        ("epanechnikov", 0.75 * 2 / math.pi),
        ("exponential", math.exp(-0.5) / (2 * math.pi)),
        ("linear", 0.5 * 3 / math.pi),
        ("cosine", math.sqrt(0.5) / (4 - 8 / math.pi)),
    ],
)
def test_known_values_in_the_plane(device, precision, kernel, expected):
    options = {"kernel": kernel, "precision": precision, "device": device}
    assert kde.density([[0, 0]], [[0.3, 0.4]], 1, **options).item() == pytest.approx(expected)


@pytest.mark.parametrize("kernel", OTHERS)
@pytest.mark.parametrize(
    ("d", "precision"), [(1, "float32"), (3, "float64"), (16, "float32"), (17, "float32")]
)
def test_benchmark_data(device, kernel, precision, d):
    data, weights = mixture(150, d, device), torch.rand(150, device=device) ** 4
    queries = torch.cat([mixture(40, d, device), data[:9], data[:9] + 1e-3, 9 * data[:3]])
    for w in (None, weights):
        result = check_kernel(data, queries, width(kernel, d), kernel, precision, w)
        assert result.isfinite().sum() > 30


@pytest.mark.parametrize("kernel", OTHERS)
@pytest.mark.parametrize("d", [1, 4])
def test_pairs_at_the_edge_and_far_from_the_centre(device, kernel, d):
    places = torch.tensor([0, 0, 0, 0, 2.1, 5, 30, 70, 400, 1e4, 1e9]).double()
    data = places[:, None] * torch.eye(d)[0]
    gaps = torch.tensor([0, 1e-4, 0.26, 1 - 3e-5, 1 + 3e-5, 40], dtype=torch.float64)
    queries = (data[3:, None] + gaps[:, None] * torch.full((d,), d**-0.5)).flatten(0, 1)
    check_kernel(data.to(device), queries.to(device), 1.0, kernel, "float32")


@pytest.mark.parametrize("kernel", COMPACT)
@pytest.mark.parametrize("h", [0.1, 5, 7e5])
def test_a_pair_exactly_a_bandwidth_apart_is_outside(device, kernel, h):
    queries = [[h, 0], [0.6 * h, -0.8 * h]]
    assert kde.density([[0.0, 0.0]], queries, h, kernel=kernel, device=device).tolist() == [0, 0]


@pytest.mark.parametrize("d", [1, 4])
def test_float32_ties_stay_outside_the_tophat(device, d):
    data = torch.arange(-99.0, 100, device=device)[:, None] * torch.ones(d, device=device)
    h = d**0.5
    expected = reference.log_density(data[:1], data[:1], h, kernel="tophat").item() - math.log(199)
    assert kde.log_density(data, data, h, kernel="tophat").tolist() == pytest.approx(
        [expected] * 199
    )


@pytest.mark.parametrize("kernel", ["tophat", "cosine", "exponential"])
def test_weights_that_span_float64(device, kernel):
    data = torch.arange(200, device=device).double()[:, None] * torch.ones(4, device=device)
    weights = torch.logspace(-300, 300, 200, dtype=torch.float64, device=device)
    check_kernel(data, data[::7] + 0.1, 3.0, kernel, "float32", weights)


@pytest.mark.parametrize("kernel", OTHERS)
def test_the_first_method_serves_every_kernel(device, kernel):
    data, queries = torch.randn(2, 100, 16, device=device)
    h = 0.25 if kernel == "exponential" else 7.0
    assert len(kde.explain(data, queries, h, kernel=kernel).stages) == 1


@pytest.mark.parametrize(
    ("kernel", "d", "precision", "weighted"),
    [
        ("gaussian", 1, "float32", False),
        ("gaussian", 3, "float64", True),
        ("gaussian", 16, "float32", False),
        ("gaussian", 17, "float32", True),
        ("exponential", 16, "float32", False),
        ("linear", 4, "float32", True),
        ("tophat", 2, "float64", False),
    ],
)
def test_leave_one_out(device, kernel, d, precision, weighted):
    data = mixture(140, d, device).double()
    data[5], data[77], data[139] = 60, -1e4, data[0]  # for the later methods, and a copy
    weights = None
    if weighted:
        weights = torch.rand(140, device=device).double()
        weights[[3, 9]] = weights.new_tensor([0, 1e20])
    h = width(kernel, d)
    result = kde.leave_one_out(data, h, weights=weights, precision=precision, kernel=kernel)
    u = reference.energies(data, data, h).fill_diagonal_(torch.inf)
    assert_kernel(
        result,
        lambda factor: reference.leave_one_out(data, h * factor, weights, kernel),
        (2 * u[:, slice(None) if weights is None else weights > 0].amin(1)).sqrt(),
        kernel,
        precision,
    )


def test_leave_one_out_of_two():
    expected = -50 - math.log(math.tau) / 2
    assert kde.leave_one_out([0, 10], 1.0).tolist() == pytest.approx([expected] * 2)


def test_bad_arguments():
    with pytest.raises(ValueError, match="kernel must be one of 'gaussian', 'tophat'"):
        kde.log_density([0], [0], 1.0, kernel="box")
    with pytest.raises(ValueError, match="laplace=True needs kernel='gaussian'"):
        kde.density([0], [0], 1.0, kernel="tophat", laplace=True)
    with pytest.raises(ValueError, match="needs two samples with weight"):
        kde.leave_one_out([0], 1.0)
    with pytest.raises(ValueError, match="needs two samples with weight"):
        kde.leave_one_out([0, 1], 1.0, weights=[0, 1])
