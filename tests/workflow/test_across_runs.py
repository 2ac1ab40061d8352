"""Several runs in one figure."""

import json

import numpy as np
import pandas as pd
import pytest

from flashkernels.bench import results
from flashkernels.bench.reporting import report, several_runs
from tests.workflow.runs import CPU, point, save

RISING = [1, 1.2, 1.4, 1.6, 1.8, 2]


def sweep(ms, sizes=(1, 2), peer="peer", **options):
    return [
        point({"flashkernels": [ms * n] * 3, peer: [3 * ms * n] * 3}, n, **options) for n in sizes
    ]


@pytest.fixture
def drawn(monkeypatch):
    """Each report that would have been written, with its directory and its notes."""
    made = []

    def keep(out, name, made_report, notes, facts, warnings):
        made.append((out.as_posix(), made_report, "; ".join([*notes, *warnings])))

    monkeypatch.setattr(report, "save", keep)
    return made


def lines(figure):
    """The style and the points of each line that has some."""
    found = (line for axes in figure.axes for line in axes.lines if len(line.get_xdata()))
    return {(x.get_linestyle(), *map(tuple, x.get_xydata().tolist())) for x in found}


def test_two_machines_share_a_figure_and_keep_their_own_files(folder):
    runs = [folder.root / "results" / name for name in ("gpu", "cpu")]
    save(runs[0], *sweep(1))
    save(runs[1], *sweep(10, device=CPU, peer="a_b & $5%"))
    pd.concat(sweep(1, study="lonely")).to_parquet(runs[1] / "lonely.parquet")
    before = {path: path.read_bytes() for run in runs for path in run.iterdir()}
    assert "Only cpu has lonely" in folder.call("plot gpu cpu")
    assert {path: path.read_bytes() for run in runs for path in run.iterdir()} == before
    figures = folder.root / "results/gpu+cpu/figures"
    assert {path.name for path in figures.iterdir()} == {"kde_runtime.pdf", "kde_runtime.png"}
    assert json.loads(folder.read("results/gpu+cpu/tables/kde_runtime.json"))["table"][:4] == [
        ["n", "method", "gpu", "cpu", "cpu over gpu"],
        ["1", "flashkernels", "1.00 ms", "10.0 ms", "10.0× (10.0 to 10.0)"],  # noqa: RUF001
        ["1", "peer", "3.00 ms (3.00×)", "–", "–"],  # noqa: RUF001
        ["1", "a_b & $5%", "–", "30.0 ms (3.00×)", "–"],  # noqa: RUF001
    ]


def test_each_run_has_its_own_lines_at_its_own_points(folder, drawn):
    save(folder.root / "a", *sweep(1))
    save(folder.root / "b", *sweep(10, sizes=(2, 4)))
    folder.call("plot a b")
    assert lines(drawn[0][1].figure) == {
        ("-", (1, 1), (2, 2)),
        ("-", (1, 3), (2, 6)),
        ("--", (2, 20), (4, 40)),
        ("--", (2, 60), (4, 120)),
    }


@pytest.mark.parametrize("order", [1, -1])
def test_rounds_of_different_runs_are_never_paired(folder, drawn, order):
    """Paired, the rounds would give exactly 2 in one order, and 1 to 4 in the other."""
    doubled = 2 * np.array(RISING)
    save(folder.root / "a", point({"flashkernels": RISING, "peer": doubled}))
    save(folder.root / "b", point({"flashkernels": doubled[::order], "peer": "failed"}))
    folder.call("plot a b")
    table = drawn[0][1].table.set_index("method")
    assert table.loc["flashkernels", "b over a"].endswith("(1.00 to 4.00)")
    assert table.loc["peer", "b"] == "failed"


def test_runs_with_other_timers_and_formats_meet_on_the_wall_clock(folder, drawn):
    old = save(folder.root / "old", *sweep(1))
    new = results.read(old / "kde_runtime.parquet").assign(timer="device", wall_ms=50.0)
    save(folder.root / "new", new)
    folder.call("plot old new")
    ((_, made, notes),) = drawn
    assert ("--", (1, 50), (2, 50)) in lines(made.figure)
    assert made.figure.axes[0].get_ylabel() == "time (ms)"
    assert made.table["new over old"][0].startswith("50.0")
    assert "the timers differ" in notes


def test_a_study_that_has_gained_an_axis_is_drawn_point_by_point(folder, drawn):
    wider = point({"flashkernels": [5] * 3}, d=7)
    wider["config"] = wider["config"].str.replace('"n"', '"d": 7, "n"')
    save(folder.root / "a", *sweep(1))
    save(folder.root / "b", wider)
    folder.call("plot a b")
    names = {label.get_text() for label in drawn[0][1].figure.axes[0].get_yticklabels()}
    assert names == {"n=1", "n=2", "d=7 n=1"}
    assert "b over a" not in drawn[0][1].table


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["laptop/results/cpu", "server/results/cpu"], ["laptop/cpu", "server/cpu"]),
        (["results/cpu", "old/results/cpu"], ["cpu", "old/cpu"]),
        (["x/cpu", "x/y/cpu", "gpu"], ["cpu", "y/cpu", "gpu"]),
    ],
)
def test_namesakes_are_told_apart(folder, drawn, paths, names):
    for path in paths:
        save(folder.root / path, *sweep(1))
    folder.call(["plot", *paths])
    ((out, made, _),) = drawn
    assert list(made.table)[2 : 2 + len(names)] == names
    assert out == "results/" + "+".join(names).replace("/", "_")


def test_what_is_refused(folder):
    folder.write("conf/project.yaml", "committed: {kept: cpu}")
    for name in ("a", "kept"):
        save(folder.root / "results" / name, *sweep(1))
    save(folder.root / "results/other", *sweep(1, study="other"))
    before = set(folder.root.rglob("*"))
    for words, message in {
        "a results/a": "is given twice",
        "a other": "no study in common",
        "a kept --out results/a": "whose own figures would be lost",
        "a kept --out results/kept/both": "holds committed results",
        "a --out both": "--out is for several runs",
        "a " * (len(several_runs._RUN_LOOKS) + 1): "runs apart",
    }.items():
        assert message in folder.call(f"plot {words}", status=2)
    assert set(folder.root.rglob("*")) == before
