"""`flashkernels verify`: measure only what the claims about this device need, and judge them."""

import argparse
import json
import sys
import time
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from flashkernels.bench import claims_file, peers, records, results, tables, text
from flashkernels.bench.claims_file import Claim, listed
from flashkernels.bench.measuring import config, processes, rehearsal, supervisor
from flashkernels.bench.measuring.config import Job
from flashkernels.bench.measuring.messages import Resuming
from flashkernels.bench.measuring.needs import Need
from flashkernels.bench.project import Project, read_yaml
from flashkernels.bench.provenance import Provenance
from flashkernels.bench.reporting import claims, verdicts
from flashkernels.bench.reporting.verdicts import NOT_REPRODUCED, REPRODUCED, Judgement
from flashkernels.bench.study import StudyError

_FROM_ASSESS = ("error_", "metric_")  # the columns that one untimed call gives


class _Chosen(NamedTuple):
    claim: Claim
    is_ours: bool


class _Committed(NamedTuple):
    """What the project's committed results say of a claim."""

    run: str
    figure: str
    origin: str  # the run and its device
    is_stale: bool


@dataclass
class _Measured:
    """By study."""

    rows: dict[str, pd.DataFrame] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    resumed: dict[str, Resuming] = field(default_factory=dict)


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels verify",
        description="Measure only what the project's own claims about this device need, and show "
        "each beside its committed figure. The project is DIR's or, if that has no studies, ours.",
        epilog="The exit status is 1 if a claim is not reproduced or a study fails, and 2 if no "
        "claim could be decided.",
    )
    parser.add_argument(
        "directory",
        metavar="DIR",
        type=Path,
        nargs="?",
        default=Path(),
        help="gets results/<run>/ (default: the working directory)",
    )
    parser.add_argument(
        "--claim",
        metavar="NAME",
        action="append",
        default=[],
        help="only this claim, which may be a published one; may be repeated",
    )
    parser.add_argument(
        "--force", action="store_true", help="measure again what an earlier verify has measured"
    )
    parser.add_argument("--scale", help="default: paper with a CUDA GPU, else cpu")
    parser.add_argument("--run", default="verify", help="the run's name (default: verify)")
    arguments = parser.parse_args(words)
    if not arguments.directory.is_dir():
        raise StudyError(f"{arguments.directory} is not a directory")
    with chdir(arguments.directory):
        return _verify(Project.find(Path()), arguments)


def _verify(project: Project, arguments: argparse.Namespace) -> int:
    started, chosen = time.monotonic(), _chosen(project, arguments.claim)
    run = _own_run(project, arguments.run)
    scale = arguments.scale or config.default_scale()
    if scale not in project.names("scale"):
        raise StudyError(f"scale must be one of {', '.join(project.names('scale'))}, not {scale!r}")

    device = _device_type(project, scale)
    here = [x for x in chosen if x.claim.device in (device, "any")]
    committed = {x.claim.name: _committed(project, x, scale) for x in here}
    by_study: dict[str, list[Claim]] = {}
    for claim in (x.claim for x in here if x.claim.study):
        by_study.setdefault(str(claim.study), []).append(claim)
    jobs = [_narrowed(config.whole(project, x, scale, run.name), by_study[x]) for x in by_study]
    jobs = [replace(job, force=arguments.force) for job in jobs if job.points()]

    missing = _missing_peers(project, [x.claim for x in here])
    for line in missing:
        print(line, file=sys.stderr)
    measured = _measure(jobs)
    judgements = {x.claim.name: _judgement(x, measured) for x in here}

    if here:
        _show_claims([x.claim for x in here], committed, judgements)
        _show_origins(committed, measured, arguments.directory / run)
    print(*missing, sep="\n", end="\n" * bool(missing))
    for failure in measured.failures.values():
        tables.say(f"Failed: {failure}")
    if others := [x.claim for x in chosen if x not in here]:
        kind = verdicts.DEVICES[str(others[0].device)]
        tables.say(f"Left out, as about {kind}: {_counted(len(others), 'claim')}.")
    found, parts = {x.verdict for x in judgements.values()}, verdicts.tally(judgements.values())
    summary = f"Of {_counted(len(here), 'claim')}: {parts}." if here else "Nothing was measured."
    tables.say(f"{summary} It took {time.monotonic() - started:.0f} s." if jobs else summary)
    if NOT_REPRODUCED in found or measured.failures:
        return 1
    return 0 if REPRODUCED in found else 2


def _chosen(project: Project, names: Sequence[str]) -> list[_Chosen]:
    """Those with these names or, without any, the project's own."""
    every = [_Chosen(x, source.ours) for source in claims_file.load(project) for x in source.claims]
    known = [x.claim.name for x in every]
    if unknown := [name for name in names if name not in known]:
        hint = f"The claims are {', '.join(known)}" if known else "The project makes none"
        raise StudyError(f"there is no claim {unknown[0]!r}. {hint}")
    if not (chosen := [x for x in every if (x.claim.name in names if names else x.is_ours)]):
        raise StudyError(
            f"{claims_file.path_of(project)} has no claim of the project's own. Give a source "
            "`ours: true`, or name a published claim with --claim"
        )
    return chosen


def _own_run(project: Project, name: str) -> Path:
    """Its directory, unless that holds fuller results, which a few points must not replace."""
    run = Path("results", config.checked_run(name))
    settings = [_settings(path) for path in run.glob("*.parquet")]
    is_fuller = any(not isinstance(x.get("only", [None])[0], dict) for x in settings if x)
    if is_fuller or name in project.committed_runs:
        raise StudyError(f"{run} holds results that verify did not measure: give another --run")
    return run


def _settings(path: Path) -> dict[str, list[object]]:
    rows = records.read_quietly(path)
    return json.loads(rows[0].get("config") or "{}") if rows else {}


def _device_type(project: Project, scale: str) -> str:
    device = str(read_yaml(project.conf / "scale" / f"{scale}.yaml").get("device", "auto"))
    if device == "auto":
        return "cuda" if config.default_scale() == "paper" else "cpu"
    return device.partition(":")[0]


def _narrowed(job: Job, own: Sequence[Claim]) -> Job:
    """To the points and methods that these claims about its study rest on."""
    needs = []
    for claim in own:
        for key in (claim.at | claim.over_at).keys() - {*job.axes, *records.COLUMNS}:
            if not key.startswith(_FROM_ASSESS):
                raise StudyError(f"{claim.name}: {job.study} has no axis {key}")
        for where, methods in ((claim.at, claim.of), (claim.at | claim.over_at, claim.over)):
            at = {axis: listed(where[axis]) for axis in job.axes if axis in where}
            names = [name for name in listed(methods) if name is not None]
            needs.append(Need(at, names, timed=not claim.column.startswith(_FROM_ASSESS)))
    return replace(job, needs=tuple(needs))


def _missing_peers(project: Project, wanted: Sequence[Claim]) -> list[str]:
    """Lines on each one that a claim needs."""
    lines = []
    for module, peer in peers.missing(project).items():
        methods = {x.name: map(str, listed(x.of) + listed(x.over)) for x in wanted}
        if names := [name for name in methods if peer.serves(methods[name])]:
            lines.append(f"{module} is not installed, and is needed for {text.series(names)}:")
            lines += [f"  {command}" for command in peer.commands]
    return lines


def _measure(jobs: Sequence[Job]) -> _Measured:
    """A study that fails does not stop the others."""
    measured = _Measured()
    if not jobs:
        return measured
    project, points = jobs[0].project, sum(len(job.points()) for job in jobs)
    print(f"Measuring {_counted(points, 'point')} of {project.root}", file=sys.stderr, flush=True)
    imports = [*processes.FOR_MEASURING, *project.shared_imports]
    processes.start_server(imports, jobs[0].scale.device)
    rehearsal.run([job for job in jobs if not _has_been_compiled(job)])
    for number, job in enumerate(jobs, 1):
        started, verb = time.monotonic(), "Measured"
        try:
            path, resumed = supervisor.run(job, is_brief=True)
            measured.rows[job.study] = results.read(path)
            if resumed:
                measured.resumed[job.study] = resumed
                verb = "Resumed" if resumed.points < len(job.points()) else "Reused"
        except StudyError as error:
            measured.failures[job.study], verb = str(error), "Failed in measuring"
        seconds = time.monotonic() - started
        line = f"{verb} {job.study} ({number} of {len(jobs)}) in {seconds:.0f} s"
        print(line, file=sys.stderr, flush=True)
    print(file=sys.stderr, flush=True)
    return measured


def _has_been_compiled(job: Job) -> bool:
    """As it has if the same code has measured the same part of the study."""
    path = job.directory / f"{job.study}.parquet"
    if not job.settings.items() <= _settings(path).items():
        return False
    return not Provenance.of_row(records.read_quietly(path)[0]).change(job.project)


def _judgement(chosen: _Chosen, measured: _Measured) -> Judgement:
    claim = chosen.claim
    if claim.study in measured.failures:
        return Judgement(verdicts.INCONCLUSIVE, f"{claim.study} failed")
    if claim.study and claim.study not in measured.rows:
        return Judgement(verdicts.INCONCLUSIVE, f"{claim.study} has no such point at this scale")
    judgement = verdicts.judge(claim, measured.rows, chosen.is_ours)
    if claim.study and judgement.value is None:  # such as the name of a module that is missing
        rows = measured.rows[claim.study]
        if claim.column not in rows and rows["status"].eq("ok").all():
            known = ", ".join(x for x in rows if x.startswith(_FROM_ASSESS))
            raise StudyError(
                f"{claim.name}: {claim.study} has no column {claim.column}. Its own are {known}"
            )
        own = rows[rows["method"].isin(listed(claim.of) + listed(claim.over))]
        reasons = dict.fromkeys(own["reason"].dropna())
        return judgement._replace(measured="; ".join([judgement.measured, *reasons]))
    return judgement


def _committed(project: Project, chosen: _Chosen, scale: str) -> _Committed | None:
    """From the first committed run at this scale that has a figure for it. A wheel has none."""
    claim = chosen.claim
    for name in (name for name, its_scale in project.committed_runs.items() if its_scale == scale):
        run = project.root / "results" / name
        if not claim.study or not (path := run / f"{claim.study}.parquet").exists():
            continue
        rows = results.read(path)
        judgement = verdicts.judge(claim, {claim.study: rows}, chosen.is_ours)
        if judgement.value is not None:
            origin = f"results/{name}, on {rows['device_name'].iloc[0]}"
            return _Committed(name, judgement.figure, origin, bool(results.staleness(rows, run)))
    return None


def _show_claims(
    shown: Sequence[Claim],
    committed: dict[str, _Committed | None],
    judgements: dict[str, Judgement],
) -> None:
    """A row for each, over its sentence and, unless it is reproduced, what was found."""
    table = [["claim", "claimed", "committed", "here", "verdict"]]
    for claim in shown:
        then, now = committed[claim.name], judgements[claim.name]
        figure = then.figure + " (stale)" * then.is_stale if then else text.NOTHING
        table.append([claim.name, claims.claimed(claim), figure, now.figure, now.verdict])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    header, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
    print(header, "-" * (sum(widths) + 2 * len(widths) - 2), sep="\n")
    for claim, line in zip(shown, lines, strict=True):
        print(line)
        tables.say(claim.sentence, indent=4)
        if judgements[claim.name].verdict != REPRODUCED:
            tables.say(f"Here: {judgements[claim.name].measured}", indent=4)
    print()
    if key := text.key(cell for row in table for cell in row[2:4]):
        tables.say("; ".join(key))


def _show_origins(committed: dict[str, _Committed | None], measured: _Measured, run: Path) -> None:
    """Where and when the two columns' figures were measured."""
    origins: dict[str, list[str]] = {}
    for name, then in committed.items():
        if then:
            origins.setdefault(then.origin, []).append(name)
    for origin, names in origins.items():
        tables.say(
            f"Committed: {origin}" + f", for {text.series(names)}" * (len(origins) > 1) + "."
        )
    if not origins:
        tables.say(
            "No committed results are here for these claims. Any come with the project's clone."
        )
    for committed_run in dict.fromkeys(then.run for then in committed.values() if then):
        tables.say(f"`flashkernels claims {committed_run}` also lists where a peer is faster.")
    if any(then and then.is_stale for then in committed.values()):
        tables.say("A stale figure was measured with code that has changed since.")
    for device in dict.fromkeys(rows["device_name"].iloc[0] for rows in measured.rows.values()):
        tables.say(f"Here: {run}, on {device}.")
    if resumed := measured.resumed.values():
        total = sum(rows["config"].nunique() for rows in measured.rows.values())
        since = datetime.fromtimestamp(min(x.since for x in resumed))
        tables.say(
            f"Not measured now: {sum(x.points for x in resumed)} of {_counted(total, 'point')}, "
            f"kept from an earlier verify with the same code, the oldest from "
            f"{since:%Y-%m-%d %H:%M}. --force measures them again."
        )


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" + "s" * (count != 1)
