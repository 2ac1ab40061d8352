import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from pypdf import PdfReader

from flashkernels.bench import StudyError, results
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import paper, report
from flashkernels.bench.workflow.plan import Plan
from plots import docs
from plots.overviews._findings import findings
from tests.workflow.conftest import OURS
from tests.workflow.test_faults import contents

MEASURE = "snakemake measure --config scale=smoke"


def test_a_study_reruns_only_when_it_must_and_a_fault_costs_no_result(toy, monkeypatch):
    """In one story, since each start of Snakemake takes seconds."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # so that a shard is the first file written
    toy.run(with_figures := "snakemake toys --config scale=smoke")
    assert toy.visits() == [1, 2]
    assert (toy.root / "results/smoke/figures/toy.png").exists()
    assert "{phrase/toy/device}" in toy.read("results/smoke/tables/numbers.tex")

    toy.append("kernel.py", "unused = 1\n")
    toy.append("experiments/studies/toy.py", "# a comment\n")
    assert "Nothing to be done" in toy.run(with_figures)

    # The sweep grows while the disk is full.
    earlier = contents(toy.root)
    toy.replace("conf/study/toy.yaml", "[1, 2]", "[1, 2, 3]")
    (toy.root / "full").touch()
    printed = toy.run(MEASURE, status=1)
    assert "cannot write results/smoke/shards/toy/" in printed
    assert "Finished points are kept" in printed
    assert contents(toy.root) == earlier
    assert not list(toy.root.glob("results/**/*.tmp"))
    (toy.root / "full").unlink()
    toy.run(MEASURE)
    assert toy.visits() == [1, 2, 3, 3]

    # A file that is cut short is joined again from its shards.
    whole = (joined := toy.root / "results/smoke/toy.parquet").read_bytes()
    joined.write_bytes(whole[:-100])
    toy.run(MEASURE)
    assert (joined.read_bytes(), toy.visits()) == (whole, [1, 2, 3, 3])

    toy.append("experiments/studies/toy.py", "an_edit = 1\n")
    toy.run(with_figures)
    assert toy.visits()[4:] == [1, 2, 3]
    assert len(toy.rows("smoke/toy")) == 6
    assert "| 3 | tuned |" in toy.read("results/smoke/tables/toy.md")


def test_a_rehearsal_comes_first_and_survives_a_crash_and_full_memory(toy):
    """And a project needs no paper."""
    shutil.rmtree(toy.root / "paper")
    toy.replace("conf/study/toy.yaml", "[1, 2]", "[2, 3, 4]")
    toy.replace("conf/study/toy.yaml", "  sweep:", "  rehearsal: {smoke: {n: 3}}\n  sweep:")
    toy.write("crash-once", "")
    toy.write("memory-once", "")
    assert "Compiling ahead" in toy.run("snakemake --config scale=smoke")
    assert "{phrase/losses/lost}" in toy.read("results/smoke/tables/numbers.tex")
    assert (sorted(toy.visits()[:4]), toy.visits()[4:]) == ([2, 2, 3, 3], [2, 3, 4])


@pytest.mark.parametrize(
    ("options", "words", "message"),
    [
        ({"scale": "huge"}, [], "cpu, paper, smoke"),
        ({"scael": "cpu"}, [], "takes run, scale and force"),
        ({"run": 20261229}, ["run=2026_12_29"], "Write 'run=!!str 2026_12_29'"),
        ({"scale": "cpu"}, ["--report"], "in results/cpu. These runs have some: results/reference"),
    ],
)
def test_a_bad_option_names_the_good_ones(folder, options, words, message):
    folder.write("results/reference/kde_runtime.parquet", "")
    with pytest.raises(StudyError, match=message):
        Plan(OURS, options, words)


def test_an_unknown_target_names_the_known_ones(toy):
    assert "Its targets are toy, toys" in toy.run("snakemake tyo --config scale=cpu", status=1)


def test_committed_results_are_typeset_and_never_redone(toy):
    toy.call("study study=toy scale=cpu scale.seconds_per_method=0.01")
    (directory := toy.root / "results/reference").mkdir()
    shutil.copy("results/adhoc/toy.parquet", directory)
    toy.append("experiments/studies/toy.py", "makes_it_stale = 1\n")

    def written():
        return {path: path.read_bytes() for path in directory.rglob("*.*")}

    committed = written()
    printed = toy.run("snakemake --config run=reference")
    assert str(directory / "paper.pdf") in printed
    assert "Stale, because the code has changed" in printed
    built = written()
    assert built.items() > committed.items()
    assert json.loads(built[directory / "tables/toy.json"])["stale"]
    assert "code has changed" in PdfReader(directory / "paper.pdf").pages[0].extract_text()
    toy.run("snakemake --forceall --config run=reference")
    assert written() == built


def test_the_committed_gpu_paper_can_be_built(tmp_path, monkeypatch):
    """`.ci/wheel` builds one from a CPU's results. A paper needs no PNG, so none is drawn."""
    save = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *x, **y: y["format"] == "png" or save(*x, **y))
    for path in results.files(OURS.root / "results/reference"):
        report.write(Path(shutil.copy(path, tmp_path)))
    paper.build(tmp_path)
    pages = [page.extract_text() for page in PdfReader(tmp_path / "paper.pdf").pages]
    words = " ".join(pages)
    assert f"Figure {len(docs.studies_by_figure())}:" in " ".join(words.split())
    assert not re.search(r"\bnan\b|\d\N{PRIME}s", words)
    assert ["Density estimation in full" in page for page in pages].index(True) <= 12


def test_a_run_of_one_study_has_a_paper_without_gaps(tmp_path):
    report.write(Path(shutil.copy(OURS.root / "results/reference/gkr_eval.parquet", tmp_path)))
    paper.build(tmp_path)
    words = " ".join(
        " ".join(x.extract_text() for x in PdfReader(tmp_path / "paper.pdf").pages).split()
    )
    assert "lists the work. It is then" in words
    assert not re.search(r"\{\w+\}|That peer errs", words)


def test_every_finding_that_the_paper_names_can_be_found():
    """Or its sentence would be left out of every run's paper, unnoticed."""
    text = "".join(path.read_text(encoding="utf-8") for path in (OURS.root / "paper").glob("*.typ"))
    named = set(re.findall(r"{(\w+)}", text)) - {"figure", "names"}
    runs = [results.read_run(OURS.root / "results" / run) for run in OURS.committed_runs]
    found = {name for run in runs for name in findings(run)}
    of_the_thesis = {
        name for run in runs for name in report.build(OURS, run["second_pass"]).phrases
    }
    of_the_losses = {"lost", "raced", "worst_loss", "inexact", "unanswered"}  # see test_losses.py
    assert found <= named <= found | of_the_thesis | of_the_losses


def test_the_docs_show_the_committed_results():
    for path, text in docs.refreshed().items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m plots docs`"


def test_commands_from_many_threads_each_get_their_exit_code(toy):
    plan = Plan(Project(toy.root), {"scale": "smoke"}, [])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda _: plan.command("compare", "--help"), range(40))) == [None] * 40
