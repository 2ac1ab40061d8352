"""Accidents that would give a plausible table or figure."""

import json
import math
import re

import pandas as pd
import pytest
from matplotlib.font_manager import findfont, get_font
from matplotlib.text import Text
from pypdf import PdfReader

from flashkernels.bench import StudyError, style, sweep_table, tables, text
from flashkernels.bench.reporting import paper, report, sweeps
from plots import _comparing
from tests.workflow import runs

# The samples of the row that is at fault, its other columns, its mark, and words of its key.
FAULTS = {
    "one sample": ([4.0], {}, text.LONE, "one sample"),
    "outside the contract": ([4.0] * 3, {"error_contract": 1.5}, text.WRONG, "contract"),
    "all NaN": ([4.0] * 3, {"error_max": math.inf}, text.WRONG, "not finite"),
    "too fast": ([4.0] * 3, {"doubt": "moves 3.1 TB/s"}, text.DOUBTED, "hard to believe"),
}
each_fault = pytest.mark.parametrize("fault", FAULTS)
HONEST = {"error_contract": 1.0, "error_max": 1e-6, "doubt": None}


def rows_with(fault, method="peer"):
    """Ours takes 4 ms, as do two peers. That method has the fault at n = 2, and not at n = 1."""
    samples, columns, _, _ = FAULTS[fault]
    methods = dict.fromkeys(["flashkernels", "peer", "other"], (4.0,) * 3)
    points = [runs.point(methods, 1), runs.point(methods | {method: samples}, 2)]
    rows = pd.concat(points, ignore_index=True).assign(**HONEST)
    for column, value in columns.items():
        rows.loc[(rows["n"] == 2) & (rows["method"] == method), column] = value
    return rows


@each_fault
def test_a_time_has_its_rows_marks_and_a_ratio_those_of_both(fault):
    mark, once = FAULTS[fault][2], f"1.00{text.TIMES}"
    clean = ["1", "4.00 ms", f"4.00 ms ({once})", f"4.00 ms ({once})"]
    both = f"4.00 ms{mark} ({once}{mark})"
    assert sweep_table(rows_with(fault), ["n"]).to_numpy().tolist() == [
        clean,
        ["2", "4.00 ms", both, clean[3]],
    ]
    rows = rows_with(fault, "flashkernels")
    assert sweep_table(rows, ["n"]).to_numpy().tolist() == [
        clean,
        ["2", f"4.00 ms{mark}", *[f"4.00 ms ({once}{mark})"] * 2],
    ]
    point = rows[rows["n"] == 2]
    assert text.standing(point).count(mark) == 3
    assert text.multiple(point, "peer").startswith(once + mark)
    assert mark not in text.multiple(point, "peer", "other")
    assert mark in _comparing.finding(point)["finding"]
    table = sweeps.table_of_rows(rows)
    assert [mark in cell for cell in table["time"]] == [False] * 3 + [True, False, False]
    assert [mark in cell for cell in table["over flashkernels"]] == [False] * 4 + [True] * 2


@each_fault
def test_every_format_of_a_table_has_a_visible_key(fault, capsys, tmp_path):
    rows, (_, _, mark, words) = rows_with(fault), FAULTS[fault]
    for shown, has_key in ((rows, True), (rows[rows["n"] == 1], False)):
        table = sweep_table(shown, ["n"])
        tables.show(table, "title")
        tables.write(tmp_path, "name", table, "", {})
        latex = (tmp_path / "tables/name.tex").read_text()
        assert latex.isascii()
        assert not re.search(r"%.", latex)  # nothing is in a comment
        for written in (tables.markdown(table), latex, capsys.readouterr().out):
            assert (words in written) == has_key
    assert get_font(findfont("DejaVu Sans")).get_char_index(ord(mark))


@each_fault
@pytest.mark.parametrize(
    ("draw", "places"),
    [
        (lambda axes, rows: style.sweep(axes, rows, "n", "n"), [(2, 4)]),
        (lambda axes, rows: style.speedups(axes, rows, "n", "n"), [(2, 1)]),
        (lambda axes, rows: style.speedups_by_point(axes, list(rows.groupby("n"))), [(1, 1)]),
    ],
    ids=["sweep", "speedups", "speedups_by_point"],
)
def test_a_figure_marks_the_point_and_has_a_key(fault, draw, places):
    figure, ((axes,),) = style.panels(1, 1)
    draw(axes, rows_with(fault))
    _, _, mark, words = FAULTS[fault]
    assert [(x.get_text(), x.xy) for x in axes.texts] == [(mark, place) for place in places]
    style.finish(figure, "a device")
    assert words in figure.get_supxlabel()


def test_a_heat_map_marks_its_cell():
    _, ((axes,),) = style.panels(1, 1)
    style.ratio_map(axes, pd.DataFrame([[2.0, 3.0]]), marks=pd.DataFrame([[None, text.LONE]]))
    cells = [x.get_text().replace(text.TIMES, "x") for x in axes.findobj(Text)]
    assert {"2.00x", f"3.00x{text.LONE}"} <= set(cells)


def test_a_wrong_baseline_is_marked_in_the_paper(toy):
    run = runs.save(toy.root / "results/run", rows_with("all NaN"))
    toy.write("conf/study/kde_runtime.yaml", "study: {name: kde_runtime}")
    toy.write(
        "plots/studies/kde_runtime.py",
        "from flashkernels.bench import Report, style, sweep_table, text\n"
        "def report(rows):\n"
        "    phrases = {'standing': text.standing(rows[rows['n'] == 2])}\n"
        "    return Report(style.panels(1, 1)[0], sweep_table(rows, ['n']), phrases)\n",
    )
    toy.write(
        "paper/main.typ",
        "#import sys.inputs.bench: caveats, tabulated\n"
        '#caveats #pagebreak() #tabulated("kde_runtime")[Times.]',
    )
    report.write(run / "kde_runtime.parquet")
    assert f"{text.WRONG} not finite: peer" in toy.read("results/run/tables/kde_runtime.md")
    paper.build(run)
    first, second = (" ".join(x.extract_text().split()) for x in PdfReader(run / "paper.pdf").pages)
    assert f"ms{text.WRONG}" in second
    for page in (first, second):
        assert f"{text.WRONG} wrong result" in page


def with_a_second_axis():
    def point(n, dtype):
        rows = runs.point({"flashkernels": [1.0] * 3, "peer": [2.0] * 3}, n)
        config = json.loads(rows["config"][0]) | {"dtype": dtype}
        return rows.assign(dtype=dtype, config=json.dumps(config))

    points = [point(n, dtype) for dtype in ("float32", "bfloat16") for n in (1, 2)]
    return pd.concat(points, ignore_index=True)


@pytest.mark.parametrize(
    "show",
    [
        lambda _, rows: sweep_table(rows, ["n"]),
        lambda axes, rows: style.sweep(axes, rows, "n", "n"),
        lambda axes, rows: style.speedups(axes, rows, "n", "n"),
        lambda axes, rows: style.speedups_by_point(axes, list(rows.groupby("n"))),
        lambda _, rows: text.standing(rows[rows["n"] == 2]),
        lambda _, rows: text.multiple(rows[rows["n"] == 2], "peer"),
        lambda _, rows: text.time_cell(rows[rows["n"] == 2], "flashkernels"),
        lambda _, rows: text.ratio_marks(rows[rows["n"] == 2], "peer"),
    ],
)
def test_a_second_axis_is_named(show):
    rows, ((axes,),) = with_a_second_axis(), style.panels(1, 1)[1]
    with pytest.raises(StudyError, match=r"differ in dtype\b"):
        show(axes, rows)
    # Also where each method ran at only one of its values, and so has one row.
    with pytest.raises(StudyError, match=r"differ in dtype\b"):
        show(axes, rows[(rows["method"] == "peer") == (rows["dtype"] == "float32")])
    show(axes, rows[rows["dtype"] == "float32"])


def test_the_message_of_a_second_axis_names_the_plots_line(toy):
    run = runs.save(toy.root / "results/run", with_a_second_axis().assign(study="toy"))
    assert re.search(r"toy.py stopped at line 6: .* dtype", toy.call(["plot", str(run)], status=2))


def test_several_seeds_are_one_point():
    points = [runs.point({"flashkernels": [1.0] * 3, "peer": [2.0] * 3}, 1, x) for x in (0, 1)]
    rows = pd.concat(points)
    assert sweep_table(rows, ["n"]).equals(sweep_table(points[0], ["n"]))
    assert text.standing(rows) == text.standing(points[0])
