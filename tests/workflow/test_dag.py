import json
import shutil

import pytest

from plots import docs

SNAKEMAKE = "snakemake toys --config scale=smoke"


def test_a_study_reruns_only_when_its_own_code_or_sweep_changes(toy):
    toy.run(SNAKEMAKE)
    assert toy.visits() == [1, 2]
    assert (toy.root / "results/smoke/figures/toy.png").exists()

    toy.append("flashkernels/kde/cpu.py", "# another family\n")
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


@pytest.mark.parametrize(
    ("option", "message"),
    [("scale=huge", "cpu, paper, smoke"), ("scael=cpu", "takes run and scale")],
)
def test_a_bad_option_names_the_good_ones(checkout, option, message):
    assert message in checkout.run(f"snakemake --config {option}", succeeds=False)


@pytest.mark.parametrize("run", ["reference", "reference-cpu"])
def test_committed_results_are_typeset_and_never_redone(checkout, run):
    directory = checkout.root / "results" / run
    directory.mkdir(parents=True)
    for path in (checkout.source / "results" / run).glob("*.parquet"):
        shutil.copy(path, directory)
    checkout.append("flashkernels/kde/cpu.py", "# makes them stale\n")

    def contents():
        return {path: path.read_bytes() for path in directory.rglob("*.*")}

    committed = contents()
    assert str(directory / "paper.pdf") in checkout.run(f"snakemake --config run={run}")
    built = contents()
    assert built.items() > committed.items()
    assert json.loads(built[directory / "tables/kde_runtime.json"])["stale"]
    checkout.run(f"snakemake kde_runtime --forceall --config run={run}")
    checkout.run(f"snakemake --config run={run}")
    assert contents() == built


def test_the_docs_show_the_committed_results():
    for path, text in docs.refreshed().items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m plots docs`"
