"""How the Slurm profile chooses to ask for a job's state, against a stand-in `scontrol`."""

import os

import pytest
from snakemake.profiles import ProfileConfigFileParser


@pytest.fixture
def status_command(pytestconfig, monkeypatch, tmp_path):
    def chosen(storage, age):
        script = tmp_path / "scontrol"
        lines = f"AccountingStorageType   = {storage}\nMinJobAge               = {age} sec"
        script.write_text(f"#!/bin/sh\necho '{lines}'\n")
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        with (pytestconfig.rootpath / "profiles/slurm/config.yaml").open() as profile:
            return ProfileConfigFileParser().parse(profile)["slurm-status-command"]

    return chosen


def test_accounting_is_used_where_there_is_any(status_command):
    assert status_command("accounting_storage/slurmdbd", 60) == "sacct"
    assert status_command("accounting_storage/none", 300) == "squeue"


def test_a_cluster_that_never_forgets_jobs_is_accepted(status_command):
    assert status_command("accounting_storage/none", 0) == "squeue"


def test_a_cluster_that_forgets_jobs_too_soon_is_refused(status_command):
    with pytest.raises(SystemExit, match="no accounting and a MinJobAge of 60 s"):
        status_command("(null)", 60)
