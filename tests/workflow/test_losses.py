import json

import pandas as pd
import pytest

from flashkernels.bench.claims_file import Sides
from flashkernels.bench.reporting import claims, losses
from flashkernels.bench.text import LONE, NOTHING, TIMES
from tests.workflow.runs import point, save

OURS = [6.0] * 6


def lost(*points, **sides):
    run = {"kde_runtime": pd.concat(points, ignore_index=True)}
    return losses.points_table(losses.by_study(run, Sides(**sides))).to_numpy()[:, 1:].tolist()


def test_a_project_without_claims_gets_its_worst_loss_and_every_lost_point(folder):
    folder.write("conf/study/kde_runtime.yaml", "")
    errors = {"error_p99": [1e-6, 1e-5, 2e-2]}
    run = save(
        folder.root / "results/r",
        point({"flashkernels": OURS, "a": [4] * 6, "b": [9] * 6}, n=1, **errors),
        point({"flashkernels": OURS, "a": [3] * 6, "b": [2]}, n=2, **errors),
        point({"flashkernels": OURS, "a": [7] * 6, "b": "missing"}, n=3, **errors),
        point({"flashkernels": OURS, "a": "skipped", "b": "failed"}, n=4, **errors),
    )
    claims.write(run)
    worst, every = (
        json.loads((run / f"tables/{name}.json").read_text())
        for name in ("losses", "losses.points")
    )
    assert worst["table"][1:] == [
        ["kde_runtime", "2 of 3", "n = 2", "b", f"3.00{TIMES}{LONE}", "1.0e-6 p99", "2.0e-2 p99"]
    ]
    assert worst["phrases"]["finding"] == "A peer is ahead at 2 of the 3 points that have one."
    assert [row[1:3] for row in every["table"][1:]] == [["n = 2", "b"], ["n = 1", "a"]]


@pytest.mark.parametrize("status", ["failed", "out_of_memory", "unsupported"])
def test_no_answer_at_any_seed_is_the_worst_loss(status):
    found = lost(
        point({"flashkernels": OURS, "a": [0.1] * 6}, n=1),
        point({"flashkernels": OURS, "a": [99] * 6}, n=2),
        point({"flashkernels": status, "a": [99] * 6}, n=2, seed=1),
        point({"flashkernels": status, "a": "failed"}, n=3),
    )
    assert [row[0] for row in found] == ["n = 2", "n = 1"]
    assert found[0][1:] == ["a", f"ours: {status.replace('_', ' ')}", NOTHING, NOTHING]


def test_a_limit_is_no_peer_and_our_set_up_can_count():
    methods = {"flashkernels": OURS, "with set-up": [16] * 6, "a": [8] * 6, "read": [1] * 6}
    rows = point(methods, role=["ours", "ours", "peer", "peer"])
    assert lost(rows)[0][1] == "read"
    assert lost(rows, not_peers=["read"]) == []
    ((where, peer, ratio, *_),) = lost(rows, not_peers=["read"], also_ours=["with set-up"])
    assert (where, peer, ratio) == ("n = 1 (with set-up)", "a", f"2.00{TIMES} (2.00 to 2.00)")
