"""conf + code -> parquet -> figures and tables -> paper.

    snakemake [STUDY | FAMILY | measure | figures | paper] [--config scale=smoke run=mine]
"""

import os
import sys
from pathlib import Path

from experiments.harness import config as conf
from experiments.harness import provenance
from experiments.harness.study import StudyError
from snakemake.exceptions import WorkflowError

ROOT = Path(workflow.basedir)
PYTHON = sys.executable
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))

try:
    RUN, SCALE = conf.run_and_scale(config)
except StudyError as error:
    raise WorkflowError(str(error)) from None
OUT = f"results/{RUN}"
JOBS = {study: conf.compose(f"study={study}", f"scale={SCALE}") for study in conf.names("study")}
DIGESTS = {study: provenance.source_digest(job) for study, job in JOBS.items()}
REPORT = ["figures/{study}.pdf", "figures/{study}.png", "tables/{study}.md", "tables/{study}.tex", "tables/{study}.json"]


def reports(studies):
    return expand([f"{OUT}/{path}" for path in REPORT], study=studies)


wildcard_constraints:
    study="|".join(JOBS),


rule paper:
    """The PDF, and all that goes into it."""
    input:
        f"{OUT}/paper.pdf",
    run:
        print(f"The paper is {Path(input[0]).resolve()}")


rule figures:
    """Every study's figure and tables."""
    input:
        reports(JOBS),


rule measure:
    """Every study's parquet file, and nothing else."""
    input:
        expand(f"{OUT}/{{study}}.parquet", study=JOBS),


for target in [*JOBS, *sorted({job.family for job in JOBS.values()})]:

    rule:
        name:
            target
        input:
            reports([study for study, job in JOBS.items() if target in (study, job.family)]),


# Committed results are plain inputs: with no rule to make them, no run can delete or redo them.
if RUN not in conf.COMMITTED_RUNS:

    rule study:
        output:
            f"{OUT}/{{study}}.parquet",
        params:
            # A change to any of these reruns the study. File times do not.
            digest=lambda wildcards: DIGESTS[wildcards.study],
            sweep=lambda wildcards: str([JOBS[wildcards.study].points(), JOBS[wildcards.study].seeds]),
            versions=provenance.versions(),
        threads: workflow.cores  # so that nothing runs beside a timing job
        shell:
            "{PYTHON:q} -m experiments study={wildcards.study} scale={SCALE} run=\\'{RUN}\\'"


rule plot:
    input:
        parquet=f"{OUT}/{{study}}.parquet",
        code=[*sorted(ROOT.glob("plots/*.py")), *sorted(ROOT.glob("plots/studies/*.py"))],
    output:
        [f"{OUT}/{path}" for path in REPORT],
    params:
        digest=lambda wildcards: DIGESTS[wildcards.study],
    shell:
        "{PYTHON:q} -m plots study {input.parquet:q} --digest {params.digest}"


rule typeset:
    input:
        reports(JOBS),
        sorted(ROOT.glob("paper/*")),
    output:
        f"{OUT}/paper.pdf",
    shell:
        "{PYTHON:q} -m plots paper {OUT:q}"
