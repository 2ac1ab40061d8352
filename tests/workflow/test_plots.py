import subprocess
import sys

import pandas as pd

from flashkernels.bench import latex, results, style, tables, text
from flashkernels.bench.reporting import report
from tests.workflow import runs
from tests.workflow.conftest import OURS


def point(**samples):
    return runs.point(samples)


def test_a_speedup_pairs_the_rounds():
    drifting = point(flashkernels=[1.0, 2.0, 4.0, 50.0, 50.0], peer=[3.0, 6.0, 12.0])
    assert results.speedup(drifting, "peer") == (3, 3, 3)
    assert results.speedup(point(flashkernels=[1.0, 3.0], peer=[8.0]), "peer") == (4, None, None)
    assert results.speedup(drifting, "absent") is None


def test_every_point_is_shown_at_its_own_first_seed():
    measured = [(1, 0), (1, 1), (2, 4), (2, 3)]
    points = [runs.point({"flashkernels": [1]}, n, seed) for n, seed in measured]
    shown = results.first_seed(pd.concat(points, ignore_index=True))
    assert shown[["n", "seed"]].to_numpy().tolist() == [[1, 0], [2, 3]]


def test_a_loss_reads_like_a_win():
    lost = point(flashkernels=[2000.0], peer=[500.0])
    assert text.time_cell(lost, "peer") == f"500 ms{text.LONE} (0.250{text.TIMES}{text.LONE})"
    assert text.standing(lost).startswith("flashkernels takes 2.00 s")


def test_any_method_may_lead_and_each_gets_a_colour():
    names = [f"method {index}" for index in range(30)]
    rows = runs.point({name: [index + 1.0] * 3 for index, name in enumerate(names)})
    rows.loc[1, "role"] = "ours"
    assert text.time_cell(rows, "method 3") == f"4.00 ms (2.00{text.TIMES})"
    style.begin(rows)
    assert len({style.look(name)["color"] for name in names}) == len(names)


def test_a_noisy_time_is_marked_in_its_table(tmp_path):
    rows = results.read(OURS.root / "results/reference-cpu/kde_queries.parquet")
    rows.assign(noisy=rows.index == 0).to_parquet(tmp_path / "kde_queries.parquet")
    report.write(tmp_path / "kde_queries.parquet")
    _, _, first, *rest, note = (tmp_path / "tables/kde_queries.md").read_text().splitlines()
    _, _, _, ours, *peers = first.split("|")
    assert text.NOISY in ours
    assert all(text.NOISY in cell.partition("(")[2] for cell in peers if "(" in cell)
    assert text.NOISY not in "".join(rest)
    assert f"{text.NOISY} noisy times: 1 of" in note


def test_tables_keep_their_text():
    table = pd.DataFrame({"a_b": ["[50%] | <x>"], "c": ["$1 &\n\\input"]})
    assert tables.markdown(table, "*b*").splitlines()[::2] == [
        r"| a\_b | c |",
        r"| \[50%] \| \<x> | \$1 \& \\input |",
        r"\*b\*",
    ]
    written = latex.table(tables.cells(table), ["a\n\\b"], [229])
    assert r"a\_b & c \\" in written
    assert (
        r"{[}50\%] \textbar{} \ensuremath{<}x\ensuremath{>} & "
        r"\ensuremath{\mathdollar}1 \& {\textbackslash}input" in written
    )
    assert r"a {\textbackslash}b" in written


def test_plots_need_no_torch(pytestconfig):
    modules = "plots.docs, plots.studies.kde_runtime, flashkernels.bench.reporting.paper"
    code = (
        f"import sys, {modules}; sys.exit(not {{'torch', 'experiments'}}.isdisjoint(sys.modules))"
    )
    assert subprocess.call([sys.executable, "-c", code], cwd=pytestconfig.rootpath) == 0
