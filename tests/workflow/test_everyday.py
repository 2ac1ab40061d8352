"""The study `everyday`: its kinds, their sizes and checks, and its report."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils._pytree import tree_map_only

from experiments.baselines import bag_steps
from experiments.studies import everyday
from experiments.studies._everyday.kind import FIXED, SPREAD
from flashkernels.bench import Unsupported, text
from flashkernels.bench.measuring import config, worker
from flashkernels.bench.reporting import report
from flashkernels.gkr.logup import Opening
from tests.conftest import HAS_GPU
from tests.workflow import runs
from tests.workflow.conftest import OURS

DEVICE = torch.device("cuda" if HAS_GPU else "cpu")


def tiny(kind):
    return everyday.case(everyday.Point(kind, "tiny"), 0, DEVICE)


def spoilt(output):
    if isinstance(output, float):
        return 2 * output
    if hasattr(output, "layers"):  # a proof
        return output._replace(outputs=output.outputs[::-1])
    if isinstance(output, Opening):
        return output._replace(point=output.point[::-1])
    return tree_map_only((torch.Tensor, np.ndarray), lambda x: 0 * x, output)


@pytest.mark.parametrize("kind", everyday.KINDS)
def test_every_method_is_right_and_a_spoilt_result_is_not(kind):
    case = tiny(kind)
    ours, *peers = case.methods
    assert (ours.name, ours.ours, any(peer.ours for peer in peers)) == ("flashkernels", True, False)
    for _ in range(2):
        assert case.assess(ours.name, output := ours.run())["error_contract"] <= 1
    assert not case.assess(ours.name, spoilt(output))["error_contract"] <= 1

    # A GPU draws other towns, and both peers are wrong at a query that is far from all of them.
    checked, bound = 0, torch.inf if HAS_GPU and kind.startswith("fitted") else 1e-2
    for peer in (x for x in peers if x.name != "PyKeOps"):  # which would compile for seconds
        try:
            columns = case.assess(peer.name, peer.run())
        except (ModuleNotFoundError, Unsupported):
            continue
        errors = [value for name, value in columns.items() if name.startswith("error_")]
        assert max(errors) < bound, peer.name
        assert "error_contract" not in columns
        checked += 1
    assert checked or HAS_GPU or kind == "verify"  # which has no peer


@pytest.mark.parametrize("kind", ["bags_sgd", "bags_adagrad"])
def test_a_step_of_another_size_fails_the_check(kind, monkeypatch):
    options = bag_steps.Training.options.fget  # which the reference does not read
    slower = property(lambda training: options(training) | {"lr": 0.9 * training.rate})
    monkeypatch.setattr(bag_steps.Training, "options", slower)
    case = tiny(kind)
    assert case.assess("flashkernels", case.methods[0].run())["error_contract"] > 1


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_sizes_come_from_the_seed_and_are_never_round(device):
    for kind in everyday.KINDS.values():
        nominal = kind.nominal("middling", torch.device(device))
        draws = [kind.drawn("middling", torch.device(device), seed) for seed in "aabcdefg"]
        assert draws[0] == draws[1]
        for name, size in nominal.items():
            drawn = {draw[name] for draw in draws}
            if name in FIXED:
                assert drawn == {size}
            else:
                assert len(drawn) > 2
                assert all(x % 2 and size / SPREAD - 1 <= x <= size * SPREAD + 1 for x in drawn)


def test_the_sweep_has_every_kind_and_any_can_be_chosen():
    def points(*overrides):
        job = config.compose(OURS, "study=everyday", *overrides)
        return [(point.kind, point.size) for point in worker.plan(job).points]

    assert {kind for kind, _ in points("scale=paper")} == everyday.KINDS.keys()
    chosen = points("scale=cpu", "kind=[towns,sd_kde]")
    assert chosen == [("towns", "middling"), ("sd_kde", "small"), ("sd_kde", "middling")]


def measured(kind, size, ours, **peers):
    rows = runs.point({"flashkernels": [ours] * 3} | peers, study="everyday", kind=kind, size=size)
    settings = {"study": "everyday", "kind": kind, "size": size, "seed": 0}
    return rows.assign(config=json.dumps(settings), wall_ms=ours, error_max=1e-6, metric_n=1001)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_the_report_puts_the_worst_loss_first(on_gpu):
    points = [
        measured("cdf", "middling", 1.0, torch=[3.0] * 3),
        measured("match", "middling", 1.0, torch="failed"),
        measured("verify", "middling", 1.0),
        measured("search", "small", 4.0, torch=[2.0] * 3, FAISS=[1.0] * 3),
    ]
    rows = pd.concat(points, ignore_index=True)
    made = report.build(OURS, rows.assign(device_ms=1.0, launches=15, waits=2) if on_gpu else rows)

    assert list(made.table["call"]) == ["search, small", "cdf", "match", "verify"]
    assert [x.get_text() for x in made.figure.axes[0].texts[2:]] == ["no peer ran", "has no peer"]
    worst = made.table.iloc[0]
    assert list(worst["sizes":"ratio"]) == [
        "n=1,001",
        "4.00 ms",
        "FAISS: 1.00 ms",
        f"0.250{text.TIMES}",
    ]
    assert list(worst.iloc[6:]) == ["75%", "15", "2"] * on_gpu
    assert len(made.figure.axes) == 1 + on_gpu
    assert made.phrases["losses"] == "1 of 2"
    assert made.phrases["worst"].endswith(f"4.00{text.TIMES} slower than FAISS")
