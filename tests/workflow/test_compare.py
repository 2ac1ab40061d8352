import json

import pytest

from flashkernels.bench.reporting import compare
from tests.workflow.runs import CPU, GPU, point, save

STEADY = [0.99, 1.01] * 3


def verdicts(first, second):
    return {change.method: change.verdict for change in compare.changes(first, second, 0.1)}


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ([0.5, 0.6] * 3, "faster"),
        ([1.2, 1.3] * 3, "slower"),
        ([1.0, 1.08] * 3, "same"),
        ([1.0, 1.4] * 3, "inconclusive"),
        ([1.4], "inconclusive"),
        ([1.7], "slower"),
        ("out_of_memory", "no longer runs"),
    ],
)
def test_each_verdict(after, verdict):
    first, second = point({"flashkernels": STEADY}), point({"flashkernels": after})
    assert verdicts(first, second) == {"flashkernels": verdict}


def test_across_devices_ratios_are_compared_and_never_times():
    first = point({"flashkernels": [1, 1, 1], "a": [3, 3, 3], "b": [3, 3, 3]})
    second = point({"flashkernels": [50, 50, 50], "a": [150] * 3, "b": [75] * 3}, device=CPU)
    assert verdicts(first, second) == {
        "flashkernels over a": "same",
        "flashkernels over b": "slower",
    }


@pytest.mark.parametrize("device", [GPU, CPU])
def test_a_change_of_device_is_pointed_out(tmp_path, capsys, device):
    times = {"flashkernels": STEADY, "peer": STEADY}
    runs = save(tmp_path / "a", point(times)), save(tmp_path / "b", point(times, device=device))
    compare.show(*runs, 0.1, everything=False)
    printed = capsys.readouterr().out
    assert ("The devices differ" in printed) == (device == CPU)
    assert ("Regressions" in printed) == (device == GPU)


def test_a_lost_method_is_a_regression_if_it_is_ours():
    def regressions(methods, **options):
        first = point({"flashkernels": STEADY, "TorchRec": STEADY}, error_contract=0)
        found = compare.changes(first, point(methods, **options), 0.1)
        return [change.method for change in found if change.is_regression]

    assert regressions({"flashkernels": STEADY, "TorchRec": "missing"}) == []
    assert regressions({"TorchRec": STEADY}) == ["flashkernels"]
    assert regressions({"flashkernels": "out_of_memory"}, device=CPU) == ["flashkernels"]
    assert regressions({"flashkernels": "unsupported"}, device=CPU) == []


@pytest.mark.parametrize(
    ("only", "is_lost"),
    [
        (["flashkernels"], False),
        (["flashkernels", "fused"], True),
        ([{"at": {}, "methods": [], "timed": True}], False),
        ([{"at": {"n": [2]}, "methods": ["fused"], "timed": True}], False),
        ([{"at": {"n": [1]}, "methods": ["fused"], "timed": True}], True),
    ],
)
def test_a_method_that_was_left_out_on_purpose_is_no_change(only, is_lost):
    def narrowed(methods):
        rows = point({"flashkernels": STEADY} | methods)
        return rows.assign(config=json.dumps(json.loads(rows["config"][0]) | {"only": only}))

    whole = point({"flashkernels": STEADY, "fused": STEADY}, role="ours")
    assert verdicts(whole, narrowed({})).get("fused") == ("no longer runs" if is_lost else None)
    assert verdicts(narrowed({}), whole).get("fused") == ("now runs" if is_lost else None)
    assert verdicts(whole, narrowed({"fused": "out_of_memory"}))["fused"] == "no longer runs"


def test_only_a_regression_of_ours_fails_and_only_on_request(folder):
    for name, ours, peer, n in [
        ("a", 1, 1, 1),
        ("peer", 1, 2, 1),
        ("own", 2, 1, 1),
        ("far", 1, 1, 2),
    ]:
        rows = point({"flashkernels": [ours] * 3, "[bold]peer": [peer] * 3}, n)
        save(folder.root / "results" / name, rows)
    assert "[bold]peer" in folder.call("compare a peer --fail-on-regression")
    assert "1 slower" in folder.call("compare a own")
    folder.call("compare a results/own --fail-on-regression", status=1)
    assert "no timed point in common" in folder.call("compare a far", status=2)
    assert "results/own, results/peer" in folder.call("compare a typo", status=2)


@pytest.mark.parametrize(
    ("ms", "verdict"),
    [(0.4, "faster"), (0.5, "too noisy to tell"), (2.1, "too noisy to tell"), (2.3, "slower")],
)
def test_noise_in_either_run_doubles_the_margin(ms, verdict):
    first, second = point({"flashkernels": STEADY}), point({"flashkernels": [ms] * 6})
    assert verdicts(first, second.assign(noisy=True)) == {"flashkernels": verdict}
    assert verdicts(first.assign(noisy=True), second) == {"flashkernels": verdict}
