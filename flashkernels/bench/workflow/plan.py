"""What the rules need to know of a project's run, and the work that they hand on."""

import hashlib
import json
import os
import sys
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from flashkernels.bench import files, provenance, records
from flashkernels.bench.measuring import config, processes, rehearsal, supervisor
from flashkernels.bench.project import Project
from flashkernels.bench.provenance import Provenance
from flashkernels.bench.reporting import latexmk
from flashkernels.bench.reporting.commands import no_results
from flashkernels.bench.study import StudyError

# Starting a process polls all the others. If two threads poll one as it ends, only the first can
# read its exit code, and the second records a failure.
_POLLING = threading.Lock()

SAID_ABOVE = "a job failed, for the reason that it gave above"
_FOR_PLOTTING = (*processes.FOR_PLOTTING, "seaborn")


class Plan:
    """A run, as Snakemake's `--config` and its command line name it.

    Snakemake deletes a job's outputs before it starts. So a study's output is only a *stamp*, its
    parquet file's checksum, and earlier results outlive a job that fails. Committed results are
    plain inputs: with no rule to make them, no run can delete or redo them.
    """

    def __init__(self, project: Project, options: Mapping[str, Any], words: Sequence[str]) -> None:
        if unknown := sorted(options.keys() - {"run", "scale", "force"}):
            raise StudyError(f"--config takes run, scale and force, not {', '.join(unknown)}")
        committed, scales = project.committed_runs, project.names("scale")
        named = committed.get(options.get("run", "")) or options.get("scale")
        self.scale: str = named or config.default_scale()
        if self.scale not in scales:
            raise StudyError(f"scale must be one of {', '.join(scales)}, not {self.scale!r}")
        self.project, self.run = project, _run_name(options.get("run", self.scale), words)
        self.directory, self.is_committed = Path("results", self.run), self.run in committed
        if (force := str(options.get("force", False)).lower()) not in ("true", "false"):
            raise StudyError(f"force must be true or false, not {options['force']!r}")
        self._is_forced = force == "true"
        if self._is_forced and self.is_committed:
            raise StudyError(f"{self.directory} holds committed results: choose another run")

        names = project.names("study")
        measured = [study for study in names if self.parquet(study).exists()]
        self.studies = measured if self.is_committed else names
        if not measured and "--report" in (word.partition("=")[0] for word in words):
            raise StudyError(f"{no_results(str(self.directory))}. Name one with --config run=")
        if not self.studies:
            cause = "the committed results come with a clone" if names else "there is no study"
            raise StudyError(f"{self.directory} is empty here: {cause}")
        self.families = {x: project.described(x).get("family") or x for x in self.studies}
        self.job = cache(self._job)

    def parquet(self, study: str) -> Path:
        return self.directory / f"{study}.parquet"

    def stamp(self, study: str) -> Path:
        return self.directory / "shards" / f"{study}.sha256"

    def studies_of(self, targets: Iterable[str]) -> list[str]:
        return [x for x in self.studies if not {x, self.families[x]}.isdisjoint(targets)]

    def sweep(self, study: str) -> str:
        """A change to this reruns the study."""
        job = self.job(study)
        declared = [*(provenance.name_of(x, self.project) for x in job.files), *job.variables]
        return json.dumps([job.settings, job.points(), job.seeds, *declared])

    def is_stale(self, study: str) -> bool:
        """A committed result is judged by its files alone."""
        rows = records.read_quietly(self.parquet(study))
        used = Provenance.of_row(rows[0] if rows else {})
        if used.change(self.project, not self.is_committed):
            return True
        return not self.is_committed and not used.holds_in(os.environ)

    def withdraw_stamps(self) -> None:
        """Of each study that is forced, or whose file, or anything that it used, has changed."""
        for study in (x for x in self.studies if not self.is_committed and self.stamp(x).exists()):
            is_replaced = self.stamp(study).read_text() != self._checksum(study)
            if self._is_forced or is_replaced or self.is_stale(study):
                self.stamp(study).unlink()

    def require_typesetter(self) -> None:
        """So that a missing program is named before minutes of measuring, and not after."""
        if (source := self.project.paper) and source.suffix == ".tex":
            latexmk.require()

    def begin(self, to_measure: Sequence[str]) -> None:
        """Import, once, what this machine's jobs need, and compile for them."""
        jobs = list(map(self.job, to_measure))
        imports = [*processes.FOR_MEASURING, *self.project.shared_imports] * bool(jobs)
        device = jobs[0].scale.device if jobs else None
        processes.start_server([*imports, *_FOR_PLOTTING], device)
        rehearsal.run(jobs)

    def measure(self, study: str) -> None:
        supervisor.run(replace(self.job(study), force=self._is_forced), is_brief=True)
        files.write(self.stamp(study), self._checksum(study))
        self.is_stale(study)  # which finds its files' fingerprints, for the jobs that follow

    def command(self, *words: str) -> None:
        """One of those that read results, in a process of its own."""
        sys.stdout.flush()
        main = "flashkernels.bench.reporting.commands:main_of_a_job"
        with _POLLING:
            processes.start_server(_FOR_PLOTTING)
            process = processes.start(self.project, main, words, provenance.KNOWN.copy())
        wait([process.sentinel])
        with _POLLING:
            process.join()
        if code := process.exitcode:
            raise StudyError(SAID_ABOVE if code > 0 else f"a job was killed by signal {-code}")

    def _job(self, study: str) -> config.Job:
        return config.whole(self.project, study, self.scale, self.run)

    def _checksum(self, study: str) -> str:
        path = self.parquet(study)
        return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""


def _run_name(value: object, words: Sequence[str]) -> str:
    """Snakemake reads 2026_12_29 and 007 as numbers, which would name another directory."""
    typed = [word.removeprefix("run=") for word in words if word.startswith("run=")]
    if not isinstance(value, str) and typed and typed[-1] != str(value):
        raise StudyError(
            f"Snakemake reads run={typed[-1]} as {value}. Write 'run=!!str {typed[-1]}' to keep "
            "the name, or start it with a letter"
        )
    return config.checked_run(value)
