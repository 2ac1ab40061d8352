"""The harness without the parts of Python that macOS and Windows lack."""

import os

import pytest

from tests.processes import run_python

# Python runs this as it starts, in every process.
NEITHER_AFFINITY_NOR_FORKSERVER = """
import multiprocessing.context, os, sys
del os.sched_getaffinity
del multiprocessing.context._concrete_contexts["forkserver"]
multiprocessing.get_all_start_methods = lambda: ["spawn"]
sys.modules["multiprocessing.forkserver"] = None
"""
RACE = """
from flashkernels import bench
print(bench.race({"one": lambda: [1.0]}, [1.5], seconds=0.01, device="cpu").error_max["one"])
"""


@pytest.fixture(autouse=True)
def _on_another_system(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(NEITHER_AFFINITY_NOR_FORKSERVER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)


def test_a_race():
    assert run_python("-c", RACE) == "0.5\n"


def test_the_workflow(toy):
    toy.run("snakemake measure --config scale=smoke")
    assert list(toy.rows("smoke/toy")["n"].unique()) == [1, 2]
