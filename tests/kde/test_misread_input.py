"""Input that has a plausible wrong reading: integers beyond 2^53, and SciPy's layouts."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from flashkernels import FlashSDKDE, KernelDensity, kde
from flashkernels.kde import compat

STEPS = np.random.default_rng(0).integers(3000, size=(60, 1))
NOW = 1_700_000_000_000_000_077

epochs = pytest.mark.parametrize(
    ("start", "dtype"),
    [(NOW, np.int64), (-NOW, np.int64), (NOW, np.uint64), (2**64 - 4000, np.uint64)],
)


def assert_same(found, expected):
    found, expected = (torch.as_tensor(x).cpu() for x in (found, expected))
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def ends(times):
    return {"bounds": (times.min(), times.max())}


@epochs
@pytest.mark.parametrize(
    "call",
    [
        lambda t: kde.log_density(t, t[:9], 30),
        lambda t: kde.log_density(t, t, 30, **ends(t)),
        lambda t: kde.log_density(t, t, 30, bounds=(int(t.min()), None)),
        lambda t: kde.log_density(t, t, 30, period=1000),
        lambda t: kde.leave_one_out(t, "silverman"),
        lambda t: kde.score(t, t[:9], 30),
        lambda t: kde.cdf(t, t[:9], 30),
        lambda t: kde.log_density(t[None], t[None], 30, weights=np.arange(60)[None]),
        lambda t: KernelDensity(bandwidth=30).fit(t).score_samples(t[:9]),
        lambda t: KernelDensity(bandwidth=30, **ends(t)).fit(pd.DataFrame(t)).leave_one_out(),
        lambda t: FlashSDKDE(30, "laplace").fit(t.tolist()).score_samples(t[:9].tolist()),
        lambda t: FlashSDKDE(30, **ends(t)).fit(t).score_samples(t),
        lambda t: pickle.loads(pickle.dumps(FlashSDKDE(30).fit(t))).score_samples(t[:9]),
    ],
)
def test_times_in_nanoseconds_give_what_their_steps_give(start, dtype, call):
    assert_same(call(STEPS.astype(dtype) + dtype(start)), call(STEPS))


def test_integers_beside_floats_and_fill_values():
    grid = float(NOW) + 256.0 * np.arange(9)[:, None]
    expected = kde.log_density(STEPS, grid - float(NOW) + (int(float(NOW)) - NOW), 30)
    assert_same(kde.log_density(STEPS + NOW, grid, 30), expected)
    assert_same(KernelDensity(bandwidth=30).fit(STEPS + NOW).score_samples(grid), expected)
    mostly_missing = np.r_[STEPS[:5] + NOW, np.zeros((20, 1), np.int64)]
    found = kde.log_density(STEPS + NOW, mostly_missing, 30)
    assert_same(found[:5], kde.log_density(STEPS, STEPS[:5], 30))


def frame(times):
    return pd.DataFrame({"time": times[:, 0], "level": 0.5})


@pytest.mark.parametrize("form", [frame, lambda t: [[int(x), 0.5] for x in t[:, 0]]])
@pytest.mark.parametrize(
    "call",
    [
        lambda whole, mixed: kde.log_density(mixed, mixed, 30),
        lambda whole, mixed: kde.log_density(whole, mixed, 30),
        lambda whole, mixed: kde.log_density(mixed, whole, 30),
        lambda whole, mixed: kde.log_density([mixed, mixed], [whole, mixed], [30, 1]),
        lambda whole, mixed: KernelDensity(bandwidth=30).fit(whole).score_samples(mixed),
        lambda whole, mixed: KernelDensity(bandwidth=30).fit(mixed).score_samples(whole),
        lambda whole, mixed: KernelDensity(bandwidth=30).fit(mixed).leave_one_out(),
        lambda whole, mixed: FlashSDKDE(30).fit(whole).score_samples(mixed),
        lambda whole, mixed: FlashSDKDE(30).fit(mixed).score_samples(whole),
        lambda whole, mixed: FlashSDKDE(30, "kde").fit(mixed).score_samples(mixed),
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_times_beside_floats_in_a_table_or_a_list(form, call):
    assert_same(*(call(np.c_[t, t * 0], form(t)) for t in (STEPS + NOW, STEPS)))


def test_harmless_rounding_of_a_table_keeps_it_within_its_bounds():
    def scores(t):
        bounds = [t.min(), None], [t.max(), None]
        return (
            KernelDensity(bandwidth=[1e9, 1], bounds=bounds).fit(frame(t)).score_samples(frame(t))
        )

    assert_same(scores(STEPS * 10**7 + NOW), scores(STEPS * 10**7))


@pytest.mark.parametrize("fills", [[0], [-(2**63)] * 200, [0, -(2**63), 2**63 - 1] * 70])
@pytest.mark.parametrize(
    "call",
    [
        lambda t: kde.log_density(t, t, 30),
        lambda t: kde.log_density(t[None], t[None], 30)[0],
        lambda t: kde.leave_one_out(t, 30)[:60],
        lambda t: KernelDensity(bandwidth=30).fit(t).score_samples(t),
        lambda t: FlashSDKDE(30).fit(t).score_samples(t),
    ],
)
def test_fill_values_do_no_harm(fills, call):
    nearer = 10**5 * (1 + np.unique(fills, return_inverse=True)[1])
    assert_same(call(np.r_[STEPS + NOW, np.c_[fills]]), call(np.r_[STEPS, np.c_[nearer]]))


def test_on_the_tensors_own_device(device):
    times, steps = (np.r_[t, [[fill]] * 70] for t, fill in ((STEPS + NOW, 0), (STEPS, 10**5)))
    for call in (
        lambda t: kde.log_density(t, t[:9], 30, bounds=(0, None)),
        lambda t: kde.log_density(t[None], t[None], 30),
    ):
        assert_same(call(torch.from_numpy(times + 1000).to(device)), call(steps + 1000))


def test_debias_refuses_a_result_that_float64_cannot_hold(monkeypatch):
    times = STEPS + NOW
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        for data in (times, frame(times)):
            for group in (None, dist.group.WORLD):
                with pytest.raises(ValueError, match=r"bandwidth of 30: .*subtract a value near"):
                    kde.debias(data, 30, group=group, device="cpu")
    finally:
        dist.destroy_process_group()
    with pytest.raises(ValueError, match="use FlashSDKDE"):
        compat.empirical_sd_kde_triton_nd(times, 30)
    wide = STEPS * 10**7
    moved = kde.debias(wide + NOW, 3e8).cpu()
    np.testing.assert_allclose(moved - NOW, kde.debias(wide, 3e8).cpu(), atol=3e8 * 1e-5, rtol=0)


def test_a_span_that_float64_cannot_resolve_is_refused():
    years = np.r_[STEPS, STEPS + 10**17] + NOW
    mixed = pd.DataFrame({"level": STEPS[:, 0] / 7, "time": STEPS[:, 0] + NOW})
    for call in (
        lambda: kde.log_density(mixed, mixed, torch.tensor(30.0, requires_grad=True)),
        lambda: kde.leave_one_out(years, 30),
        lambda: kde.cdf(years, years, 30),
        lambda: kde.log_density(years[None], years[None], 30),
        lambda: kde.log_density(STEPS + NOW, STEPS, 30, period=1000),
        lambda: FlashSDKDE(30).fit(years),
        lambda: (
            FlashSDKDE(30).fit(np.r_[STEPS + NOW, [[0]]]).score_samples(np.r_[STEPS + NOW, STEPS])
        ),
    ):
        with pytest.raises(ValueError, match="too far at a bandwidth of 30"):
            call()
    assert_same(
        kde.log_density(years, years[:9], 30) + np.log(2), kde.log_density(STEPS, STEPS[:9], 30)
    )
    assert kde.leave_one_out(years, 1e9).isfinite().all()
    assert KernelDensity(bandwidth=[30, 1e9]).fit(mixed).leave_one_out().max() < 0


def test_a_refusal_has_the_numbers_that_were_given():
    with pytest.raises(
        ValueError, match=f"has {NOW + 9} on axis 0, outside the bounds {NOW} and {NOW + 5}"
    ):
        kde.log_density([NOW, NOW + 9], [NOW], 30, bounds=(NOW, NOW + 5))
    with pytest.raises(ValueError, match="data contains NaN"):
        kde.log_density([NOW, np.nan], [NOW], 30)


def test_scipys_layout_is_named():
    xy = np.random.default_rng(0).normal(size=(2, 500))
    for call in (lambda: kde.log_density(xy, xy, 0.3), lambda: KernelDensity().fit(xy)):
        with pytest.warns(UserWarning, match=r"\(2, 500\).*transpose") as caught:
            call()
        assert {warning.filename for warning in caught} == {__file__}
    embeddings = np.random.default_rng(0).normal(size=(8, 384))
    with warnings.catch_warnings(action="error"):
        kde.log_density(embeddings, embeddings, 1.0)
    with pytest.raises(ValueError, match="transpose"):
        kde.density(xy, xy[:, :7], 0.3)


@pytest.mark.parametrize("form", [list, lambda x: tuple(map(tuple, x)), np.array])
def test_scipys_bounds_are_named(form):
    bounds, data = (
        form([[0, 1], [2, 3]]),
        np.random.default_rng(0).random((50, 2)) + np.array([0, 2]),
    )
    with pytest.warns(UserWarning, match=r"within 0 to 1, and 2 to 3.*tuple\(zip") as caught:
        kde.density(data, data, 0.3, bounds=bounds)
    assert caught[0].filename == __file__
    with pytest.warns(UserWarning, match="as SciPy takes them"):
        KernelDensity(bounds=bounds).fit(data)
    for pairs in ([[0, 1], [0, 3]], [[0, 3], [1, 4]], [[0, 1], [2, 3], [4, 5]]):
        with pytest.raises(ValueError, match="as SciPy takes them"):
            kde.density(data, data, 0.3, bounds=form(pairs))
    with warnings.catch_warnings(action="error"):
        kde.density(data * [2, 2] - [0, 3], data, 0.3, bounds=bounds)
        kde.density(data, data, 0.3, bounds=form([[0, 2], [1, 3]]))


def test_the_compiler_does_not_round_a_lists_integers_silently(request):
    torch.compiler.reset()
    request.addfinalizer(torch.compiler.reset)  # or its graphs count towards a later test's limit
    times, steps = ([[start + 40 * i, 0.5] for i in range(4)] for start in (NOW, 0))
    for given in (times, [row[0] for row in times], pd.DataFrame(times)):
        with pytest.raises(ValueError, match="too far at a bandwidth of 30"):
            torch.compile(lambda x: kde.log_density(x, x, 30.0), backend="eager")(given)
    whole = torch.compile(
        lambda: kde.log_density(steps, steps, 30.0), backend="eager", fullgraph=True
    )
    assert_same(whole(), kde.log_density(steps, steps, 30.0))
