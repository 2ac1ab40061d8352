"""The error contract as assertions against `kde.reference`, and data to try it on."""

import torch

from flashkernels import FlashSDKDE, kde
from flashkernels.kde import reference
from flashkernels.kde._explain import explained

TOLERANCES = {"float64": (1e-9, 1e-12), "float32": (1e-3, 1e-5)}


def mixture(n, d, device="cpu"):
    """The benchmark's distribution."""
    noise = torch.randn(n, d)
    return torch.where(torch.rand(n, 1) < 0.5, 0.5 * noise - 1.5, noise + 1.5).to(device)


def stages_of(function, *arguments, **options):
    """Those that a call takes."""
    return explained(lambda: function(*arguments, **options)).stages


def tolerance(data, queries, h, precision, weights=None):
    if weights is not None:
        data = data[weights > 0]
    absolute, relative = TOLERANCES[precision]
    return absolute + relative * reference.energies(data, queries, h).amin(1)


def assert_within(result, expected, allowed):
    """The result's own rounding comes on top of what is allowed."""
    assert result.shape == expected.shape
    error = (result.double() - expected).abs()
    excess = error / (allowed + torch.finfo(result.dtype).eps * expected.abs())
    excess[result == expected.to(result.dtype)] = 0  # which may be infinite
    assert (excess <= 1).all(), f"the worst error is {excess.max():.3g} times its tolerance"


def check_log_density(data, queries, h, precision, weights=None, **options):
    result = kde.log_density(data, queries, h, weights=weights, precision=precision, **options)
    expected = reference.log_density(data, queries, h, weights)
    assert_within(result, expected, tolerance(data, queries, h, precision, weights))


def check_laplace(data, queries, h, precision, weights=None, **options):
    size, sign = kde.log_density(
        data,
        queries,
        h,
        weights=weights,
        precision=precision,
        laplace=True,
        return_sign=True,
        **options,
    )
    # Everything is taken relative to the plain density, which may itself underflow.
    plain = reference.log_density(data, queries, h, weights)
    expected_size, expected_sign = reference.laplace(data, queries, h, weights)
    expected = expected_sign * (expected_size - plain).exp()
    sizes = 2 + data.shape[1] - expected  # the mean of 1 + d/2 + u
    rounding = torch.finfo(size.dtype).eps * expected_size.abs()
    allowed = (tolerance(data, queries, h, precision, weights) + rounding).expm1() * sizes
    is_bounded = allowed.isfinite()  # a far query's tolerance is a factor beyond float64's range
    assert_within(*(x[is_bounded] for x in (sign * (size - plain).exp(), expected, allowed)))
    assert not size.isnan().any()


def check_score(data, queries, h, precision, weights=None, **options):
    result = kde.score(data, queries, h, weights=weights, precision=precision, **options)
    widths = torch.as_tensor(h, dtype=torch.float64, device=data.device)
    expected = reference.score(data, queries, h, weights) * widths
    error, size = (result * widths - expected).norm(dim=1), expected.norm(dim=1)
    assert result.shape == queries.shape
    assert_within(error, 0 * error, tolerance(data, queries, h, precision, weights) * (1 + size))


def check_sd_kde(data, queries, h, precision, weights=None, moved=None):
    """End to end, through the estimator. `moved` may give the reference's debiased samples."""
    estimator = FlashSDKDE(h, device=data.device, precision=precision)
    result = estimator.fit(data, sample_weight=weights).score_samples(queries)
    if moved is None:
        moved = reference.debias(data, h, weights)
    expected = reference.log_density(moved, queries, h, weights)
    assert_within(
        torch.as_tensor(result, device=data.device),
        expected,
        tolerance(moved, queries, h, precision, weights),
    )


def assert_kernel(result, expected, r_min, kernel, precision):
    """`expected(factor)` is the reference at that multiple of the bandwidth."""
    absolute, relative = TOLERANCES[precision]
    if kernel in ("gaussian", "exponential"):
        u_min = r_min if kernel == "exponential" else r_min**2 / 2
        assert_within(result, expected(1), absolute + relative * u_min)
        return
    ends = torch.stack([expected(1 - relative), expected(1 + relative)])
    assert (ends.amin(0) - absolute <= result).all()
    assert (result <= ends.amax(0) + absolute).all()


def check_kernel(data, queries, h, kernel, precision, weights=None):
    result = kde.log_density(data, queries, h, weights=weights, precision=precision, kernel=kernel)
    kept = data if weights is None else data[weights > 0]
    assert_kernel(
        result,
        lambda factor: reference.log_density(data, queries, h * factor, weights, kernel),
        (2 * reference.energies(kept, queries, h).amin(1)).sqrt(),
        kernel,
        precision,
    )
    return result


CHECKS = [check_log_density, check_laplace, check_score, check_sd_kde]
