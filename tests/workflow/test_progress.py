"""What a run and a study's help show."""

import re
from pathlib import Path


def test_a_run_shows_progress_and_failures_and_logs_the_rest(toy):
    toy.write("plots/studies/toy.py", "def report(rows):\n    raise KeyError('no such column')\n")
    printed = toy.run("snakemake toy --config scale=smoke", status=1)
    assert re.search(r"^Measured toy \(1 of 1\) in \d+ s$", printed, re.MULTILINE)
    assert "KeyError('no such column')" in printed
    assert "Failed in drawing toy\n" in printed
    (log,) = re.findall(r"Snakemake's log is (.+)", printed)
    for chatter in ("Job stats", "rule study:", "Finished jobid", "Error in rule plot"):
        assert chatter in Path(log).read_text()
        assert chatter not in printed
    for confusing in ("RuleException", "WorkflowError", "flashkernels paper", "an earlier run"):
        assert confusing not in printed
    assert "toy 2/2 trouble=none n=2" in toy.read("results/smoke/logs/toy.log")
    assert "toy 2/2" not in printed

    printed = toy.run("snakemake measure --config scale=smoke")
    assert re.search(r"Nothing to be done.*1 inconclusive", printed, re.DOTALL)


def test_a_dry_run_lists_its_jobs(toy):
    assert "rule study:" in toy.run("snakemake toy --dry-run --config scale=smoke")


def test_a_studys_help_lists_its_axes(toy):
    for command in ("study", "profile"):
        printed = toy.call(f"{command} study=toy --help")
        assert "scale=smoke\n  trouble: none\n  n: 1, 2\n" in printed
        assert "scale=paper\n  trouble: none\n  n: 1\n" in printed
    assert "no study 'tyo'. The studies are toy" in toy.call("study study=tyo -h", status=2)
    assert "\n  FAISS\n" in toy.call("study study=search_scaling --help")
