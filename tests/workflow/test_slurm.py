"""Both launchers against a real Slurm of one node. Opt in with `-m slurm`, as root."""

import itertools
import os
import re
import shutil
import subprocess
import tempfile

import pytest

from tests.workflow.conftest import OURS

pytestmark = pytest.mark.slurm


@pytest.fixture
def jobs(pytestconfig, monkeypatch):
    """Starts the cluster, and gives a function that describes the jobs that it has run."""
    script = pytestconfig.rootpath / "profiles/slurm/one-node"
    directory = tempfile.mkdtemp()
    monkeypatch.setenv("ONE_NODE_PORT", str(20000 + 2 * (os.getpid() % 5000)))
    subprocess.run([script, "start", directory], check=True)
    monkeypatch.setenv("PATH", f"{directory}/bin", prepend=os.pathsep)

    def described():
        lines = subprocess.check_output(["scontrol", "--oneliner", "show", "job"], text=True)
        return [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines.splitlines()]

    yield described
    subprocess.run([script, "stop", directory], check=True)
    shutil.rmtree(directory)


def assert_each_was_alone(jobs):
    assert len(jobs) == 2
    for job in jobs:
        assert job["OverSubscribe"] == "NO"
        assert job["TresPerNode"].endswith("gpu:1")
    for earlier, later in itertools.pairwise(sorted(jobs, key=lambda job: job["StartTime"])):
        assert earlier["EndTime"] <= later["StartTime"]


def test_snakemake_submits_each_study(toy, jobs):
    shutil.copytree(OURS.root / "profiles/slurm", "profiles/slurm")
    for path in ("conf/study/toy.yaml", "experiments/studies/toy.py"):
        toy.write(path.replace("toy", "other"), toy.read(path).replace("name: toy", "name: other"))
    command = "snakemake toy other --profile profiles/slurm --config scale=smoke"
    toy.run(command)
    assert_each_was_alone(jobs())
    assert list(toy.rows("smoke/toy")["n"].unique()) == [1, 2]
    assert (toy.root / "results/smoke/figures/other.png").exists()
    assert "Nothing to be done" in toy.run(command)


def test_hydra_submits_each_point(toy, jobs):
    shutil.copytree(OURS.root / "conf/hydra", "conf/hydra")
    toy.run("flashkernels study -m hydra/launcher=slurm study=toy scale=smoke n=3,4")
    assert_each_was_alone(jobs())
    assert list(toy.rows()["n"].unique()) == [3, 4]
