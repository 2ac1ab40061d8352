"""What a Snakemake run shows: a line for each finished job, and every warning and error.

Snakemake's `--quiet` would also empty its log file, and hide which job failed. So a filter on the
console's handler holds back its routine messages, and the file still gets them all.
"""

import logging
import re
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import snakemake  # type: ignore[import-untyped]
from snakemake.common import NOTHING_TO_BE_DONE_MSG  # type: ignore[import-untyped]
from snakemake.logging import logger  # type: ignore[import-untyped]
from snakemake_interface_logger_plugins.common import LogEvent

from flashkernels.bench.workflow.plan import SAID_ABOVE

# How Snakemake wraps a message of ours that is raised in a job, and how it then repeats itself.
_WRAPPED = re.compile(
    r'RuleException:\nWorkflowError in file ".*?rules\.smk".*?\n(.*?)\n  File "', re.S
)
_REPEATED = ("Exiting because a job execution failed", "At least one job did not complete")
_SNAKEMAKE = Path(snakemake.__file__).parent
# What our rules do, when they have finished and while they run.
_VERBS = {
    "study": ("Measured", "measuring"),
    "plot": ("Drew", "drawing"),
    "judge": ("Judged the claims", "judging the claims"),
    "collect_numbers": ("Collected the numbers", "collecting the numbers"),
    "typeset": ("Typeset the paper", "typesetting the paper"),
}


def shorten(workflow: Any, when_up_to_date: Callable[[], None]) -> None:
    """Unless Snakemake is told how much to say, or is only asked what it would do."""
    settings = workflow.output_settings
    if not workflow.is_main_process or settings.dryrun or settings.quiet or settings.verbose:
        return
    if settings.printshellcmds or settings.debug_dag:
        return
    for handler in (x for x in logger.handlers if x.name == "DefaultStreamHandler"):
        handler.addFilter(_Progress(workflow, when_up_to_date))


class _Job(NamedTuple):
    rule: str
    subject: str  # its wildcards' values, such as a study's name
    started: float


class _Progress(logging.Filter):
    def __init__(self, workflow: Any, when_up_to_date: Callable[[], None]) -> None:
        super().__init__()
        self._workflow, self._when_up_to_date = workflow, when_up_to_date
        self._is_executing = False  # and not, say, listing the rules or writing a report
        self._totals: dict[str, int] = {}
        self._finished: Counter[str] = Counter()
        self._jobs: dict[int, _Job] = {}
        self._failed: set[int] = set()

    def filter(self, record: Any) -> bool:
        event = getattr(record, "event", None)
        self._is_executing |= event == LogEvent.WORKFLOW_STARTED
        if not self._is_executing or not Path(record.pathname).is_relative_to(_SNAKEMAKE):
            return True  # as from Slurm's plugin, or the project's own rules
        match event:
            case LogEvent.RUN_INFO if hasattr(record, "stats"):
                self._totals = record.stats
                for path in self._workflow.logger_manager.get_logfile():
                    _say(f"Snakemake's log is {path}")
            case LogEvent.JOB_INFO if record.output:  # a job without any only names a target
                subject = " ".join(record.wildcards.values())
                self._jobs[record.jobid] = _Job(record.rule_name, subject, time.monotonic())
            case LogEvent.JOB_FINISHED if record.job_id in self._jobs:
                self._tell_of(self._jobs[record.job_id])
            case LogEvent.JOB_ERROR if record.rule_name in _VERBS and not record.log:
                # Its cause has been shown. This would add only the list of the job's files.
                if record.jobid in self._jobs.keys() - self._failed:
                    self._failed.add(record.jobid)
                    job = self._jobs[record.jobid]
                    _say(f"Failed in {_VERBS[job.rule][1]} {job.subject}".rstrip())
                return False
            case LogEvent.ERROR if wrapped := _WRAPPED.match(str(record.msg)):
                if wrapped[1] != SAID_ABOVE:
                    _say(f"error: {wrapped[1]}")
                return False
            case _ if self._failed and any(words in str(record.msg) for words in _REPEATED):
                return False
            case None if record.msg == NOTHING_TO_BE_DONE_MSG:
                _say(record.msg)
                self._when_up_to_date()
        return record.levelno >= logging.WARNING

    def _tell_of(self, job: _Job) -> None:
        self._finished[job.rule] += 1
        verb = _VERBS[job.rule][0] if job.rule in _VERBS else f"Ran {job.rule}"
        words = f"{verb} {job.subject}".rstrip()
        if job.subject:
            words += f" ({self._finished[job.rule]} of {self._totals.get(job.rule, '?')})"
        _say(f"{words} in {time.monotonic() - job.started:.0f} s")


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
