"""The rules of every project. `plan.py` does the work."""

import re
import sys
from pathlib import Path

from flashkernels.bench import claims_file
from flashkernels.bench.project import LIBRARY, Project
from flashkernels.bench.provenance import fingerprint, short_hash
from flashkernels.bench.study import StudyError
from flashkernels.bench.workflow import console
from flashkernels.bench.workflow.plan import Plan
from snakemake.exceptions import WorkflowError


def plainly(function, *arguments):
    """Snakemake shows its own errors without a traceback."""
    try:
        return function(*arguments)
    except StudyError as error:
        raise WorkflowError(str(error)) from None


ROOT = Path(workflow.basedir).resolve()
PLAN = plainly(Plan, Project(ROOT), config, sys.argv)
if workflow.is_main_process:
    PLAN.withdraw_stamps()

OUT, STUDIES = str(PLAN.directory), PLAN.studies
TARGETS = list(dict.fromkeys([*STUDIES, *sorted(PLAN.families.values())]))
PARQUET = str(PLAN.parquet("{study}"))
MEASURED = PARQUET if PLAN.is_committed else str(PLAN.stamp("{study}"))
FIGURE = f"{OUT}/figures/{{study}}"
TABLES = [f"{OUT}/tables/{{study}}.{suffix}" for suffix in ("md", "tex", "json")]
# A clone has a committed run's tables, but no record of what they were made from. It lacks JUDGED.
JUDGED = f"{OUT}/shards/claims.judged"
CLAIMS = [*expand(TABLES, study=["claims", "losses", "losses.points"]), JUDGED]
NUMBERS = f"{OUT}/tables/numbers.tex"
HAD_TABLES = any(Path(OUT).glob("tables/*"))
PAPER = [f"{OUT}/paper.pdf"] if PLAN.project.paper else []


def contents(folder, *patterns):
    """A parameter that changes with these files. As inputs, a brace in a path would be a wildcard."""
    paths = sorted(path for pattern in patterns for path in folder.glob(pattern))
    return short_hash({str(path.relative_to(folder)): fingerprint(path) for path in paths})


HARNESS = contents(LIBRARY, "bench/**/*.py", "bench/**/*.typ", "bench/**/*.tex")
LAYOUT = contents(ROOT, "conf/project.yaml")


def reports(studies):
    """With the measurement, since Snakemake redoes a missing file only if a target names it."""
    return expand([MEASURED, f"{FIGURE}.pdf", f"{FIGURE}.png", *TABLES], study=studies)


def stale(studies):
    """Only a committed result can be: any other is measured again."""
    return " ".join(study for study in studies if PLAN.is_committed and PLAN.is_stale(study))


def caption(wildcards):
    """Escaped, because the HTML report reads it as reStructuredText."""
    study = PLAN.project.described(wildcards.study)
    words = " ".join(f"{study.get('caption', '')} {study.get('expect', '')}".split())
    return re.sub(r"[^\w ]|_", r"\\\g<0>", words)


def rules_to_run():
    return {job.rule.name for job in workflow.dag.needrun_jobs(exclude_finished=False)}


def refuse(wildcards):
    known = ", ".join([*TARGETS, "measure", "figures", "claims", "paper"])
    raise WorkflowError(f"{OUT} has no target {wildcards.target!r}. Its targets are {known}")


def conclude():
    """Print the verdicts of the targets' claims, and where the paper is."""
    targets = set(workflow.dag_settings.targets)
    chosen = PLAN.studies_of(targets) if targets <= set(TARGETS) else []
    plainly(PLAN.command, "claims", OUT, *(f"--study={study}" for study in chosen))
    if targets <= {"all", "paper"}:
        made = "The paper is" if PAPER else "The figures and tables are in"
        print(made, Path(PAPER[0] if PAPER else OUT).resolve())


console.shorten(workflow, when_up_to_date=conclude)


report: "report.rst"


wildcard_constraints:
    study="|".join(STUDIES),


localrules:
    plot,
    judge,
    collect_numbers,
    typeset,


onstart:
    if workflow.non_local_exec and "scale" not in config:
        raise WorkflowError("give --config scale=, as the nodes' devices need not be this machine's")
    if "typeset" in rules_to_run():
        plainly(PLAN.require_typesetter)
    pending = [job.wildcards.study for job in workflow.dag.needrun_jobs() if job.rule.name == "study"]
    plainly(PLAN.begin, [] if workflow.non_local_exec else sorted(pending))


onsuccess:
    if "collect_numbers" not in rules_to_run() and rules_to_run() & {"plot", "judge"}:
        plainly(PLAN.command, "paper", "numbers", OUT)  # of whatever tables the run has so far
    conclude()


onerror:
    if HAD_TABLES:
        print(f"What could not be made again in {OUT} is from an earlier run, and may be stale.")


rule paper:
    """The PDF if the project has a paper, and all that goes into one."""
    input:
        PAPER,
        NUMBERS,
        reports(STUDIES),
        CLAIMS,


rule claims:
    """The tables of claims and of losses."""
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
            reports(PLAN.studies_of([target])),


rule unknown_target:
    input:
        refuse,
    output:
        "{target,[^/]+}",


if not PLAN.is_committed:

    rule study:
        output:
            MEASURED,
        params:
            sweep=lambda wildcards: plainly(PLAN.sweep, wildcards.study),
        priority: 1  # so that the figures are then made side by side
        threads: workflow.cores  # so that nothing runs beside a timing job
        run:
            plainly(PLAN.measure, wildcards.study)


rule plot:
    input:
        MEASURED,
    output:
        f"{FIGURE}.pdf",
        report(
            f"{FIGURE}.png",
            caption="caption.rst",
            category=lambda wildcards: PLAN.families[wildcards.study],
            labels={"study": "{study}"},
        ),
        TABLES,
    params:
        stale=lambda wildcards: stale([wildcards.study]),
        caption=caption,
        show=lambda wildcards: str(PLAN.project.described(wildcards.study).get("show", [])),
        not_peers=lambda wildcards: str(plainly(claims_file.sides, PLAN.project).not_peers),
        shared=contents(ROOT, "plots/*.py", "plots/studies/_*.py"),
        own=lambda wildcards: contents(ROOT, f"plots/studies/{wildcards.study}.py"),
        layout=LAYOUT,
        harness=HARNESS,
    run:
        plainly(PLAN.command, "paper", "report", str(PLAN.parquet(wildcards.study)))


rule judge:
    input:
        expand(MEASURED, study=STUDIES),
    output:
        CLAIMS,
    params:
        stale=lambda wildcards: stale(STUDIES),
        claims=contents(ROOT, "conf/claims.yaml"),
        layout=LAYOUT,
        harness=HARNESS,
    run:
        plainly(PLAN.command, "claims", "--write", OUT)
        Path(JUDGED).touch()


rule collect_numbers:
    """What draws on all the studies: the overviews, and the numbers for LaTeX."""
    input:
        reports(STUDIES),
        CLAIMS,
    output:
        NUMBERS,
        *[
            report(f"{OUT}/figures/{name}.png", category="paper", labels={"file": f"{name}.png"})
            for name in PLAN.project.overviews
        ],
    params:
        plots=contents(ROOT, "plots/*.py", "plots/overviews/*.py"),
        layout=LAYOUT,
        harness=HARNESS,
    run:
        plainly(PLAN.command, "paper", "gather", OUT)


rule typeset:
    input:
        reports(STUDIES),
        CLAIMS,
        NUMBERS,
    output:
        report(f"{OUT}/paper.pdf", category="paper", labels={"file": "paper.pdf"}),
    params:
        text=contents(ROOT, "paper/**/*"),
        harness=HARNESS,
    run:
        plainly(PLAN.command, "paper", "typeset", OUT)
