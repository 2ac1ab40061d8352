"""Both estimators as scikit-learn sees them, and `KernelDensity` beside its namesake."""

import inspect
import os
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import sklearn.neighbors
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors.tests import test_kde as theirs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from flashkernels import FlashSDKDE, KernelDensity
from flashkernels.kde import reference
from tests.conftest import HAS_GPU
from tests.kde.contract import mixture

both = pytest.mark.parametrize("estimator", [FlashSDKDE, KernelDensity])


def their_tests():
    """Each test that ships in scikit-learn's wheel, once for each value of its parameters."""
    for name, test in inspect.getmembers(theirs, inspect.isfunction):
        if name.startswith("test_") and name != "test_kde_algorithm_metric_choice":
            cases = [{}]
            for parameter, values in (mark.args for mark in getattr(test, "pytestmark", [])):
                cases = [case | {parameter: value} for case in cases for value in values]
            yield from (pytest.param(test, case, id=f"{name}{case}") for case in cases)


@pytest.mark.parametrize(("test", "arguments"), list(their_tests()))
def test_scikit_learns_own_tests(monkeypatch, tmpdir, test, arguments):
    def euclidean(metric=None, **options):  # one test loops over the metrics
        return KernelDensity(**options)

    monkeypatch.setattr(theirs, "KernelDensity", euclidean)
    if "tmpdir" in inspect.signature(test).parameters:
        arguments = arguments | {"tmpdir": tmpdir}
    test(**arguments)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [FlashSDKDE(), FlashSDKDE(mode="kde"), KernelDensity()])
def test_check_estimator(estimator):
    outcomes = check_estimator(estimator, on_fail=None)
    assert [(o["check_name"], o["exception"]) for o in outcomes if o["status"] == "failed"] == []


def test_the_arguments_are_scikit_learns():
    ours = KernelDensity().get_params()
    assert ours == sklearn.neighbors.KernelDensity().get_params() | {
        "method": "auto",
        "progress": False,
    } | dict.fromkeys(["precision", "device", "bounds", "period"])


@pytest.mark.parametrize("kernel", ["gaussian", "tophat"])
@pytest.mark.parametrize("weights", [None, np.linspace(0, 1, 40)])
def test_a_seed_gives_scikit_learns_points(kernel, weights):
    data = mixture(40, 3).double().numpy()
    ours, peers = (
        estimator(kernel=kernel, bandwidth="scott").fit(data, sample_weight=weights).sample(50, 7)
        for estimator in (KernelDensity, sklearn.neighbors.KernelDensity)
    )
    np.testing.assert_allclose(ours, peers)


@pytest.mark.parametrize(("kernel", "share"), [("gaussian", 1), ("tophat", 1 / 4)])
def test_samples_have_the_matrixs_covariance(kernel, share):
    matrix = np.array([[4, -1.5], [-1.5, 1]])
    points = KernelDensity(kernel=kernel, bandwidth=matrix).fit([[5, 6]]).sample(40_000, 0)
    np.testing.assert_allclose(np.cov(points.T), share * matrix, rtol=0.03)


def test_float64_input_keeps_float64():
    data, queries = mixture(99, 16).double(), mixture(20, 16).double()
    expected = reference.log_density(data, queries, 0.3)
    scores = KernelDensity(bandwidth=0.3).fit(data.numpy()).score_samples(queries.numpy())
    np.testing.assert_allclose(scores, expected, rtol=0, atol=1e-10)
    narrow = KernelDensity(bandwidth=0.3, precision="float32").fit(data).score_samples(queries)
    assert narrow.dtype == np.float64
    assert 1e-10 < np.abs(narrow - scores).max() < 1e-3


def test_leave_one_out_is_a_fit_without_the_sample():
    data, weights = mixture(30, 2).double().numpy(), np.linspace(1, 2, 30)
    estimator = KernelDensity(kernel="exponential")
    last = estimator.fit(data, sample_weight=weights).leave_one_out()[-1]
    assert last == pytest.approx(estimator.fit(data[:-1], None, weights[:-1]).score(data[-1:]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "invalid metric 'manhattan'"),
        ({"metric": "minkowski", "metric_params": {"p": 1}}, "'minkowski' with metric_params"),
        ({"kernel": "box"}, "kernel must be one of"),
        ({"algorithm": "brute"}, "algorithm must be one of"),
        ({"bandwidth": "auto"}, "bandwidth must be one of 'silverman', 'scott', 'cv'"),
        ({"precision": "half"}, "precision must be one of"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        KernelDensity(**options).fit(np.eye(2))


@both
def test_a_pipeline_in_a_grid_search_over_a_data_frame(estimator):
    frame = pd.DataFrame(mixture(200, 2).numpy() * 50, columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), estimator())
    name = f"{estimator.__name__.lower()}__bandwidth"
    search = GridSearchCV(pipeline, {name: [0.01, 0.3, 10]}, cv=2).fit(frame)
    assert search.best_params_ == {name: 0.3}
    fitted = search.best_estimator_[-1]
    assert list(fitted.feature_names_in_) == ["a", "b"]
    with pytest.raises(ValueError, match="feature names"):
        fitted.score_samples(frame[["b", "a"]])


def test_a_fit_on_a_gpu_opens_without_one(tmp_path, pytestconfig):
    device = "cuda" if HAS_GPU else "cpu"
    data, h = mixture(50, 4, device), torch.full((4,), 0.8, device=device)
    fits = [make(bandwidth=h).fit(data) for make in (FlashSDKDE, KernelDensity)]
    expected = [fit.score(data) for fit in fits]
    (tmp_path / "fits").write_bytes(pickle.dumps([fit.set_params(device="cuda") for fit in fits]))
    code = (
        "import pickle, sys; fits = pickle.load(open(sys.argv[1], 'rb'));"
        "print(*(fit.score(fits[1].samples_) for fit in fits))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, tmp_path / "fits"],
        cwd=pytestconfig.rootpath,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
        capture_output=True,
        check=True,
    )
    assert list(map(float, done.stdout.split())) == pytest.approx(expected, rel=1e-4)
    assert b"'cuda' is not available here" in done.stderr


@both
def test_a_newer_pickle_is_refused(estimator):
    with pytest.raises(ValueError, match="pickled in format 4"):
        estimator().__setstate__(estimator().__getstate__() | {"format": 4})
