import hashlib
import json
import re
import shutil
from pathlib import Path

import pytest
from pypdf import PdfReader

from experiments.harness import config
from plots import claims, docs, paper, report, results

SNAKEMAKE = "snakemake toys --config scale=smoke"


def test_a_study_reruns_only_when_its_own_code_or_sweep_changes(toy):
    toy.run(SNAKEMAKE)
    assert toy.visits() == [1, 2]
    assert (toy.root / "results/smoke/figures/toy.png").exists()

    toy.append("flashkernels/kde/cpu/direct.py", "# another family\n")
    (toy.root / "experiments/studies/toy.py").touch()
    assert "Nothing to be done" in toy.run(SNAKEMAKE)

    sweep = toy.root / "conf/study/toy.yaml"
    sweep.write_text(sweep.read_text().replace("[1, 2]", "[1, 2, 3]"))
    toy.run(SNAKEMAKE)
    assert toy.visits() == [1, 2, 3]

    toy.append("experiments/studies/toy.py", "# an edit\n")
    toy.run(SNAKEMAKE)
    assert toy.visits() == [1, 2, 3, 1, 2, 3]
    assert len(toy.rows("smoke/toy")) == 6


def test_an_edit_to_a_kernel_reruns_its_own_family_alone(checkout):
    run = checkout.root / "results/smoke"
    (run / "shards").mkdir(parents=True)
    for study in config.names("study"):  # as if measured, so that Snakemake notes each digest
        (run / f"{study}.parquet").touch()
        (run / f"shards/{study}.sha256").write_text(hashlib.sha256().hexdigest())
    checkout.run("snakemake measure --touch --forceall --config scale=smoke")
    checkout.append("flashkernels/gkr/gpu/products.py", "# an edit\n")
    planned = checkout.run("snakemake measure --dry-run --config scale=smoke")
    assert set(re.findall(r"wildcards: study=(\w+)", planned)) == {"gkr_eval", "gkr_scaling"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config scale=huge", "cpu, paper, smoke"),
        ("--config scael=cpu", "takes run and scale"),
        ("kde_runtim --config scale=cpu", "kde_runtime, kde_tiles"),
    ],
)
def test_a_bad_option_names_the_good_ones(checkout, words, message):
    assert message in checkout.run(f"snakemake {words}", status=1)


def test_committed_results_are_typeset_and_never_redone(checkout):
    directory = checkout.root / "results/reference"
    directory.mkdir(parents=True)
    for study in ("kde_runtime", "gkr_eval"):
        shutil.copy(checkout.source / f"results/reference/{study}.parquet", directory)
    checkout.append("flashkernels/kde/cpu/direct.py", "# makes them stale\n")

    def contents():
        return {path: path.read_bytes() for path in directory.rglob("*.*")}

    committed = contents()
    printed = checkout.run("snakemake --config run=reference")
    assert str(directory / "paper.pdf") in printed
    assert "reproduced (stale)" in printed
    built = contents()
    assert built.items() > committed.items()
    assert json.loads(built[directory / "tables/kde_runtime.json"])["stale"]
    checkout.run("snakemake --forceall --config run=reference")
    assert contents() == built


def test_the_committed_gpu_paper_can_be_built(pytestconfig, tmp_path):
    """`.ci/wheel` builds one from a CPU's results."""
    for path in results.files(pytestconfig.rootpath / "results/reference"):
        report.write(Path(shutil.copy(path, tmp_path)))
    claims.write(tmp_path)
    paper.build(tmp_path)
    words = " ".join(page.extract_text() for page in PdfReader(tmp_path / "paper.pdf").pages)
    assert f"Figure {len(paper.studies_by_figure())}:" in " ".join(words.split())
    assert not re.search(r"\bnan\b", words)


def test_the_docs_show_the_committed_results():
    for path, text in docs.refreshed().items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m plots docs`"
