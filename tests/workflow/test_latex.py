"""A run in an author's own LaTeX paper. The builds need latexmk, which `.ci/run` installs."""

import itertools
import json
import re
import shutil
import unicodedata
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.text import Text
from pypdf import PdfReader

from flashkernels.bench import StudyError, fitting, latex, style, tables, text
from flashkernels.bench.layout import PRESETS, Layout
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import numbers, paper, report, sweeps
from flashkernels.bench.reporting.phrases import standard_phrases
from tests.workflow import runs

needs_latexmk = pytest.mark.skipif(not shutil.which("latexmk"), reason="needs latexmk")
NAMES = [
    "a_b & 5%",
    r"\input{x} #1 <|>",
    f"naïve \N{GREEK SMALL LETTER ALPHA}{text.TIMES}2",
    "[fused] --fast",
    "torch.nn.functional.scaled_dot_product_attention",
]
CLAIMS = """
sources:
  - name: This project
    ours: true
    claims:
      - {name: product-speed, text: "It beats a_b & 5% by half, at every size and in either type",
         study: distances, of: "a_b & 5%", over: flashkernels, at_least: 1.5}
"""


@pytest.fixture(autouse=True)
def _default_layout():
    yield
    style.use(Layout())


def sweep(sizes=(64, 4096)):
    """Ours takes 2 ms, and the peers 4 to 8. At the last point the last takes 1, and is wrong."""
    points = []
    for dtype, d, n in itertools.product(("float32", "bfloat16"), (64, 256), sizes):
        times = {"flashkernels": 2.0} | {name: 4.0 + i for i, name in enumerate(NAMES)}
        rows = runs.point({name: [ms] * 3 for name, ms in times.items()}, n, study="distances")
        settings = {"study": "distances", "scale": {"name": "paper"}, "seed": 0}
        config = json.dumps(settings | {"dtype": dtype, "d": d, "n": n})
        points.append(rows.assign(dtype=dtype, d=d, config=config))
    rows = pd.concat(points, ignore_index=True).assign(error_max=1e-6, error_contract=0.5)
    last = rows.index[-1]
    rows.loc[last, ["time_ms", "time_ms_lo", "time_ms_hi", "error_contract"]] = 1, 1, 1, 2
    rows.at[last, "samples_ms"] = rows["samples_ms"][last] / 8
    rows.loc[0, "noisy"] = True
    return rows


@pytest.fixture
def run(folder):
    """Of the LaTeX starter, with no plot of its own. Its rows are stale, as they name no source."""
    folder.call("init . --paper latex")
    (folder.root / "plots/studies/distances.py").unlink()
    folder.replace("paper/main.tex", r"\result{distances}{n}", r"\result{distances}{point}")
    folder.write("conf/claims.yaml", CLAIMS)
    (run := folder.root / "results/run").mkdir(parents=True)
    sweep().to_parquet(run / "distances.parquet")
    return run


def squeezed(words):
    """A PDF has no reliable spaces, and has a letter apart from its accent."""
    words = unicodedata.normalize("NFKD", words).replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")
    return "".join(c for c in words if not c.isspace() and not unicodedata.combining(c))


@needs_latexmk
def test_the_two_column_paper_fits_and_keeps_names_and_marks(folder, run):
    before = sorted(folder.root.glob("paper/*"))
    report.write(run / "distances.parquet")
    # Symbols that a small TeX Live has only as bitmaps, and a result within mathematics.
    symbols = latex.escaped("$ ° ² · → € ð")
    ending = rf"{symbols} $t = \result{{distances}}{{point}}$ \end{{document}}"
    folder.replace("paper/main.tex", r"\end{document}", ending)
    paper.build(run)
    assert sorted(folder.root.glob("paper/*")) == before
    log = (run / "logs/paper.log").read_text(errors="replace")
    assert not re.findall(
        r".*(?:Overfull|too large|Missing character|undefined|in math mode).*", log
    )
    pdf = PdfReader(run / "paper.pdf")
    words = squeezed("".join(page.extract_text() for page in pdf.pages))
    expected = [
        *(f"{name} takes" for name in NAMES),
        "dtype d n method",
        f"float32 64 64 flashkernels 2.00 ms{text.NOISY}",
        f"1.00 ms{text.WRONG}",
        f"take 2.00{text.TIMES}{text.NOISY} stale as long",
        "stale: the code has changed since",
        "Table 1, continued",
        "t = dtype = bfloat16",
        "A peer is ahead at 1 of the 8 points",
    ]
    assert [x for x in expected if squeezed(x) not in words] == []
    assert words.count("bfloat16") > 24  # no row is lost between the table's parts

    first = (run / "paper.pdf").read_bytes()
    paper.typeset(run)
    assert (run / "paper.pdf").read_bytes() == first


@needs_latexmk
def test_what_cannot_be_typeset_is_an_error_that_names_it(folder, run):
    report.write(run / "distances.parquet")
    paper.gather(run)
    (run / "paper.pdf").write_text("earlier")
    macros = r"\input{tables/numbers.tex}"
    for preamble, body, message in [
        (macros, r"\result{distances}{speed_2}", r"main.tex:1: .* no phrase `speed_2' of `dist"),
        (macros, r"\claimresult{absent}", "no figure for the claim `absent'"),
        # With booktabs alone, the first table is set, and the second is too long.
        ("", "\\input{tables/losses.tex}\n\\input{tables/distances.tex}", "distances.* taller"),
    ]:
        start = rf"\documentclass{{article}}\usepackage{{booktabs}}{preamble}\begin{{document}}"
        folder.write("paper/main.tex", rf"{start}{body}\end{{document}}")
        with pytest.raises(StudyError, match=message):
            paper.typeset(run)
    assert (run / "paper.pdf").read_text() == "earlier"


def test_a_missing_latexmk_is_named_before_measuring(toy, monkeypatch):
    (toy.root / "paper/main.typ").rename(toy.root / "paper/main.tex")
    for program in filter(None, map(shutil.which, ("bash", "which"))):  # for Snakemake
        (toy.root / Path(program).name).symlink_to(program)
    monkeypatch.setenv("PATH", str(toy.root))
    assert "apt-get install latexmk" in toy.run("snakemake --config scale=smoke", status=1)
    assert toy.visits() == []


@pytest.mark.parametrize(("kind", "files"), [("typst", ["main.typ"]), ("none", [])])
def test_init_writes_the_chosen_paper_and_keeps_a_gitignore(folder, kind, files):
    folder.write("kept/.gitignore", "mine\n")
    for name in ("kept", "new"):
        folder.call(f"init {name} --paper {kind}")
        assert [path.name for path in folder.root.glob(f"{name}/paper/*")] == files
    assert folder.read("kept/.gitignore") == "mine\n"
    assert "/.snakemake/" in folder.read("new/.gitignore")
    assert Project(folder.root / "new").layout == Layout()


def test_the_standard_phrases():
    times = text.TIMES
    assert standard_phrases(sweep()) | {"standing": ""} == {
        "point": "dtype = bfloat16, d = 256, n = 4,096",
        "time": "2.00 ms",
        "standing": "",
        "worst_error": "1.0e-6",
        "peer": NAMES[-1],
        "speedup": f"0.500{times}{text.WRONG}",
        "least_speedup": f"0.500{times}{text.WRONG}",
        "greatest_speedup": f"2.00{times}{text.NOISY}",
        "mean_speedup": f"{(2**7 / 2) ** (1 / 8):.2f}{times}{text.NOISY}{text.WRONG}",
    }


def test_every_number_is_of_the_present_data_and_peers(folder, run):
    def defined(*names):
        written = folder.read("results/run/tables/numbers.tex")
        return [re.search(rf"{{{name}}}{{(.*)}}", written)[1].partition("\\")[0] for name in names]

    names = "phrase/losses/lost", "phrase/distances/speedup"
    sweep([64]).tail(6).to_parquet(run / "distances.parquet")
    folder.call("plot run")
    assert defined(*names) == ["1", "0.500"]
    folder.append("conf/claims.yaml", f"losses: {{not_peers: [{NAMES[-1]}]}}")
    numbers.write(run)
    assert defined(*names) == ["0", "2.00"]
    assert "attention" not in folder.read("results/run/tables/numbers.tex")
    assert not report.is_outdated(run / "distances.parquet")
    sweep([64]).head(6).to_parquet(run / "distances.parquet")
    assert report.is_outdated(run / "distances.parquet")


def test_an_axis_keeps_its_column_whatever_its_name():
    rows = runs.point({"flashkernels": [2.0] * 3})
    rows["config"] = json.dumps(json.loads(rows["config"][0]) | {"time": 1000})
    table = sweeps.table_of_rows(rows)
    assert list(table) == ["n", "time", "method", "time"]
    assert list(table.iloc[0]) == ["1", "1,000", "flashkernels", "2.00 ms"]


def test_a_wide_table_becomes_blocks_that_repeat_its_axes_and_lose_no_cell():
    rows = [["d", "n", *(f"method {i}" for i in range(12))]]
    rows += [[d, n, *(f"{d}{n}.{i} ms" for i in range(12))] for d in "12" for n in "34"]
    blocks = fitting.fit(rows, 229)
    assert len(blocks) > 1
    joined = [row[:2] for row in rows]
    for block in blocks:
        assert block.width <= 229.01
        for whole, row in zip(joined, block.rows, strict=True):
            cells = [" ".join(lines) for lines in row]
            assert cells[:2] == whole[:2]
            whole += cells[2:]
    assert joined == rows


def test_a_standard_table_of_three_axes_fits_a_column_in_one_block():
    rows = sweep().replace({"method": {NAMES[0]: "torch"}})
    table = sweeps.table_of_rows(rows[rows["method"].isin(["flashkernels", "torch"])])
    written = latex.table(tables.cells(table), [], [229])
    assert written.count(r"\toprule") == 1
    assert "contract: within" in written


def test_a_table_spans_both_columns_only_if_it_is_cramped_in_one():
    rows, widths = sweep((64, 512, 4096)), PRESETS["two-column"].table_widths
    cells = tables.cells(sweeps.table_of_rows(rows[~rows["method"].isin(NAMES[-2:])]))
    written = latex.table(cells, [], widths)
    assert written.count(r"\toprule") == 1 < latex.table(cells, [], widths[:1]).count(r"\toprule")
    narrow = [row[:3] for row in cells]
    assert latex.table(narrow, [], widths) == latex.table(narrow, [], widths[:1])
    assert PRESETS["one-column"].table_widths == pytest.approx([345])  # as in LaTeX's article


@pytest.mark.parametrize("layout", [Layout(), PRESETS["two-column"]], ids=["default", "column"])
@pytest.mark.parametrize("sizes", [(64,), (64, 4096)], ids=["by point", "by size"])
def test_a_figure_with_long_names_stays_within_its_width(layout, sizes):
    style.use(layout)
    style.begin(rows := sweep(sizes))
    figure = sweeps.figure_of_times(rows)
    style.finish(figure, "a long note " * 30)
    figure.draw_without_rendering()
    drawn = figure.get_tightbbox()
    assert 0 <= drawn.x0 < drawn.x1 <= figure.get_figwidth() == layout.width
    assert {x.get_fontname() for x in figure.legends[0].findobj(Text)} == {layout.font}


@pytest.mark.parametrize(
    ("footer", "shown"), [("full", "a GPU; stale"), ("warnings", "stale"), ("none", "")]
)
def test_the_footer(footer, shown):
    style.use(Layout(footer=footer))
    figure, _ = style.panels(1, 1)
    style.finish(figure, "a GPU; stale", "stale")
    assert figure.get_supxlabel() == shown


def test_a_key_overrides_the_preset(folder):
    folder.write("conf/project.yaml", "layout: {preset: two-column, width: 12.7 cm, footer: none}")
    assert Project(folder.root).layout == Layout(5, "STIXGeneral", "none", columns=2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("width: 3in", "keys layout, committed, shared_imports, not 'width'"),
        ("layout: two-column", "layout takes the keys preset, width, font, footer, not 'two-col"),
        ("layout: {preset: ieee}", "one of one-column, two-column, not 'ieee'"),
        ("layout: {width: 230}", "such as 241pt, not 230"),
        ("layout: {width: 230in}", "from 2in to 20in"),
        ("layout: {footer: false}", "one of full, warnings, none, not False"),
        ("layout: {font: Absent Sans}", "font 'Absent Sans', which Matplotlib cannot find"),
        ("committed: [paper]", "each run's scale"),
    ],
)
def test_a_bad_setting_is_named(folder, settings, message):
    folder.write("conf/project.yaml", settings)
    with pytest.raises(StudyError, match=f"project.yaml.*{message}"):
        style.use(Project(folder.root).layout)
