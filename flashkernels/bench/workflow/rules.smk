"""conf + code -> parquet -> figures and tables -> claims -> paper.

    snakemake [STUDY | FAMILY | measure | figures | claims | paper] [--config scale=smoke run=mine]
"""

import hashlib
import os
import re
import subprocess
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
    JOBS = {study: conf.compose(f"study={study}", f"scale={SCALE}") for study in conf.names("study")}
except StudyError as error:
    raise WorkflowError(str(error)) from None

OUT = f"results/{RUN}"
# Committed results are plain inputs: with no rule to make them, no run can delete or redo them.
IS_COMMITTED = RUN in conf.COMMITTED_RUNS
STUDIES = [s for s in JOBS if not IS_COMMITTED or Path(f"{OUT}/{s}.parquet").exists()]
if not STUDIES:
    raise WorkflowError(f"{OUT} is empty here: the committed results come with a clone")
DIGESTS = {study: provenance.source_digest(JOBS[study]) for study in STUDIES}
TARGETS = [*STUDIES, *sorted({JOBS[study].family for study in STUDIES})]

PARQUET = f"{OUT}/{{study}}.parquet"
# Snakemake deletes a job's outputs before it starts. So a study's output is only its parquet file's
# checksum, and earlier results outlive a job that fails. If anything else has changed that file, the
# study runs again, which rebuilds it from the shards.
MEASURED = PARQUET if IS_COMMITTED else f"{OUT}/shards/{{study}}.sha256"
for study in STUDIES if workflow.is_main_process and not IS_COMMITTED else []:
    parquet, stamp = (Path(pattern.format(study=study)) for pattern in (PARQUET, MEASURED))
    checksum = parquet.exists() and hashlib.sha256(parquet.read_bytes()).hexdigest()
    if stamp.exists() and stamp.read_text().partition(" ")[0] != checksum:
        stamp.unlink()

FIGURE = f"{OUT}/figures/{{study}}"
TABLES = [f"{OUT}/tables/{{study}}.{suffix}" for suffix in ("md", "tex", "json")]
CLAIMS = expand(TABLES, study="claims")
PLOTS = sorted(ROOT.glob("plots/*.py"))


def reports(studies):
    """With the measurement, since Snakemake redoes a missing file only if a target names it."""
    return expand([MEASURED, f"{FIGURE}.pdf", f"{FIGURE}.png", *TABLES], study=studies)


def caption(wildcards):
    """Escaped, because the HTML report reads it as reStructuredText."""
    study = conf.described(wildcards.study)
    words = " ".join(f"{study.get('caption', '')} {study.get('expect', '')}".split())
    return re.sub(r"[^\w ]|_", r"\\\g<0>", words)


def refuse(wildcards):
    known = ", ".join([*TARGETS, "measure", "figures", "claims", "paper"])
    raise WorkflowError(f"{OUT} has no target {wildcards.target!r}. Its targets are {known}")


report: "paper/report.rst"


wildcard_constraints:
    study="|".join(STUDIES),


localrules:
    plot,
    judge,
    typeset,


onstart:
    if workflow.non_local_exec and "scale" not in config:
        raise WorkflowError("give --config scale=, as the nodes' devices need not be this machine's")


onsuccess:
    sys.stdout.flush()
    subprocess.run([PYTHON, "-m", "plots", "claims", OUT], check=False)
    if Path(OUT, "paper.pdf").exists() and workflow.dag_settings.targets <= {"paper"}:
        print(f"The paper is {Path(OUT, 'paper.pdf').resolve()}")


rule paper:
    """The PDF, and all that goes into it."""
    input:
        f"{OUT}/paper.pdf",
        reports(STUDIES),
        CLAIMS,


rule claims:
    """The table of claims and verdicts."""
    input:
        CLAIMS,
        expand(MEASURED, study=STUDIES),


rule figures:
    """Every study's figure and tables."""
    input:
        reports(STUDIES),


rule measure:
    """Every study's parquet file, and nothing else."""
    input:
        expand(MEASURED, study=STUDIES),


for target in TARGETS:

    rule:
        name:
            target
        input:
            reports([study for study in STUDIES if target in (study, JOBS[study].family)]),


rule unknown_target:
    input:
        refuse,
    output:
        "{target,[^/]+}",


if not IS_COMMITTED:

    rule study:
        output:
            MEASURED,
        params:
            # A change to any of these reruns the study. File times do not.
            digest=lambda wildcards: DIGESTS[wildcards.study],
            sweep=lambda wildcards: str([JOBS[wildcards.study].points(), JOBS[wildcards.study].seeds]),
            versions=provenance.versions(),
            parquet=PARQUET,
        priority: 1  # so that the figures are then made side by side
        threads: workflow.cores  # so that nothing runs beside a timing job
        shell:
            "{PYTHON:q} -m experiments study={wildcards.study:q} scale={SCALE:q} run=\\'{RUN}\\'"
            " && sha256sum <{params.parquet:q} >{output:q}"


rule plot:
    input:
        MEASURED,
        PLOTS,
        sorted(ROOT.glob("plots/studies/_*.py")),
        ROOT / "plots/studies/{study}.py",
    output:
        f"{FIGURE}.pdf",
        report(
            f"{FIGURE}.png",
            caption="paper/caption.rst",
            category=lambda wildcards: JOBS[wildcards.study].family,
            labels={"study": "{study}"},
        ),
        TABLES,
    params:
        parquet=PARQUET,
        digest=lambda wildcards: DIGESTS[wildcards.study],  # which decides whether it is stale
        caption=caption,
    shell:
        "{PYTHON:q} -m plots plot {params.parquet:q}"


rule judge:
    input:
        expand(MEASURED, study=STUDIES),
        PLOTS,
        ROOT / "conf/claims.yaml",
    output:
        CLAIMS,
    params:
        digests=str(DIGESTS),
    shell:
        "{PYTHON:q} -m plots claims --write {OUT:q}"


rule typeset:
    input:
        reports(STUDIES),
        CLAIMS,
        sorted(ROOT.glob("paper/*")),
    output:
        report(f"{OUT}/paper.pdf", category="paper", labels={"file": "paper.pdf"}),
    shell:
        "{PYTHON:q} -m plots paper {OUT:q}"
