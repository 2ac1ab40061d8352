"""A result is current only while all that it loaded is the same, and none is ever dropped."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from flashkernels.bench import provenance, results
from flashkernels.bench.workflow.starter import write_project
from tests.workflow.conftest import OURS

STUDY = "study study=distances scale=smoke n=8"


@pytest.fixture
def example(folder):
    write_project(folder.root)
    return folder


def staleness(run="results/adhoc"):
    return results.staleness(results.read(Path(run, "distances.parquet")), Path(run))


def measures(example):
    return "1/1 n=8" in example.call(STUDY)


def test_an_edited_kernel_is_measured_again(example):
    assert [measures(example), measures(example), staleness()] == [True, False, None]
    example.replace("kernel.py", "return norms", "return 99 + norms")
    assert "product is outside its contract" in example.call(STUDY, status=1)
    example.call("plot adhoc")
    assert "stale: kernel.py has changed since" in example.read("results/adhoc/tables/distances.md")
    example.replace("kernel.py", "99 + ", "")
    assert [measures(example), staleness()] == [False, None]


@pytest.mark.parametrize(
    ("path", "use"),
    [
        ("tiles.json", "open('tiles.json').read()"),
        ("csrc/tiles.cuh", "pass"),
        ("late.py", "__import__('late')"),
        ("../elsewhere/far.py", "__import__('sys').path.append('../elsewhere'); import far"),
    ],
)
def test_so_is_one_that_loads_an_edited_file(example, path, use):
    example.write(path, "1")
    example.replace("kernel.py", "    norms =", f"    {use}\n    norms =")
    assert [measures(example), measures(example)] == [True, False]
    example.write(path, "2")
    assert [staleness(), measures(example)] == [f"{Path(path).name} has changed since", True]


def test_so_is_one_whose_package_changes_unless_the_run_is_committed(example, monkeypatch):
    site = example.root.parent / "site"
    monkeypatch.syspath_prepend(site)
    example.write(site / "peer.py", "")
    example.replace("baseline.py", "    return", "    import peer\n    return")

    def install(version):
        example.write(site / "peer-1.dist-info/METADATA", f"Name: peer\nVersion: {version}")
        example.write(site / "peer-1.dist-info/top_level.txt", "peer")
        provenance.package_version.cache_clear()
        sys.modules["flashkernels.bench.measuring.loading"].packages_by_module.cache_clear()

    (site / "peer.py").rename(site / "absent")
    assert "differences missing" in example.call(STUDY)
    (site / "absent").rename(site / "peer.py")
    install("1.0")
    assert [measures(example), measures(example)] == [True, False]

    install("1.1")
    shutil.copytree("results/adhoc", "results/kept")
    example.write("conf/project.yaml", "committed: {kept: smoke}")
    assert [staleness(), staleness("results/kept")] == ["peer is no longer at version 1.0", None]
    assert measures(example)


@pytest.mark.parametrize(
    ("edited", "is_same"),
    [
        (
            '"""Words."""\ndef f(x: int, N: tl.constexpr) -> int:  # a comment\n  return (x + 1)',
            True,
        ),
        ("from __future__ import annotations\ndef f(x, N: tl.constexpr): return x + 1", True),
        ("def f(x, N: tl.constexpr): return x + 1.0", False),
        ("def f(x, N: tl.constexpr): return x + True", False),
        ("def f(x, N): return x + 1", False),
    ],
)
def test_only_what_code_does_counts(tmp_path, edited, is_same):
    (tmp_path / "a.py").write_text("def f(x, N: tl.constexpr): return x + 1")
    (tmp_path / "b.py").write_text(edited)
    assert (len(set(map(provenance.fingerprint, tmp_path.iterdir()))) == 1) == is_same


@pytest.mark.parametrize("folder", ["/etc/another", "../another", "~/another"])
def test_a_file_of_the_machine_that_ran_it_makes_no_committed_run_stale(folder):
    recorded = provenance.Provenance({f"{folder}/machine.py": "0" * 16}, {}, {})
    assert recorded.change(OURS) == "machine.py has changed since"
    assert recorded.change(OURS, on_this_machine=False) is None


@pytest.mark.parametrize(
    ("run", "own", "other"), [("reference-cpu", "cpu", "gpu"), ("reference", "gpu", "cpu")]
)
def test_a_committed_study_rests_on_its_own_family_and_back_end(run, own, other):
    rows = results.read(OURS.root / f"results/{run}/kde_runtime.parquet")
    sources = json.loads(rows["sources"].iloc[0])
    assert sources.keys() >= {
        "experiments/studies/_kde_oracle.py",
        "experiments/baselines/kde.py",
        "flashkernels/_runtime/devices.py",
        "flashkernels/bench/measuring/measure.py",
        "flashkernels/bench/measuring/timing.py",
    }
    assert any(f"/{own}/" in name for name in sources)
    unrelated = (f"/{other}/", "gkr", "outliers", "reporting")
    assert [name for name in sources if any(word in name for word in unrelated)] == []


def test_replaced_rows_move_to_the_history_where_compare_finds_them(example):
    assert "kept in" not in example.call(STUDY) + example.call(STUDY.replace("n=8", "n=16"))
    earlier = Path("results/adhoc/distances.parquet").read_bytes()
    printed = example.call(STUDY.replace("smoke", "cpu") + " scale.seconds_per_method=0.01")
    (kept,) = Path("results/adhoc/history").glob("*/distances.parquet")
    assert (f"kept in {kept}" in printed, kept.read_bytes()) == (True, earlier)
    for history in ("adhoc/history", kept):
        assert "n=8" in example.call(f"compare {history} adhoc --all")


@pytest.mark.parametrize(
    ("edit", "said", "noted"),
    [
        ("return x.sqare() + ", "no attribute 'sqare'", "failed: differences"),
        ("return 0 * ", "WRONG", "outside the contract: differences"),
    ],
)
def test_a_broken_baseline_is_pointed_out(example, edit, said, noted):
    example.replace("baseline.py", "return ", edit)
    assert said in example.call(STUDY)
    example.call("plot adhoc")
    assert noted in example.read("results/adhoc/tables/distances.md")
