"""The command line of `flashkernels track`."""

import argparse
import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from flashkernels.bench.measuring import config
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import compare
from flashkernels.bench.study import StudyError
from flashkernels.bench.tracking import imports, reports
from flashkernels.bench.tracking.findings import History
from flashkernels.bench.tracking.measurements import Measurements, Options
from flashkernels.bench.tracking.repository import Commit, Repository


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "flashkernels track",
        description="Measure each commit of the project in this directory, draw each point's "
        "history, and name the commits that changed it. The same command resumes the work.",
    )
    add = parser.add_argument
    add("commits", metavar="REV..REV", help="such as HEAD~5..HEAD. The first is the baseline")
    add(
        "overrides",
        metavar="KEY=VALUE",
        nargs="*",
        default=[],
        help="as for `study`, such as n=1024",
    )
    add("--scale", help="smoke, cpu or paper (default: paper with a CUDA GPU, else cpu)")
    add("--study", action="append", help="may be repeated (default: all of the last commit's)")
    add("--run", help="the name under results/ (default: track-SCALE)")
    add("--build", metavar="COMMAND", help="run in each commit's project first, such as make")
    add(
        "--link",
        metavar="PATH",
        type=Path,
        action="append",
        default=[],
        help="data that git does not hold, for every commit to use; may be repeated",
    )
    add("--timeout", metavar="SECONDS", type=_seconds, help="give up a build or a study after this")
    add("--retry", action="store_true", help="try again the commits that have failed")
    compare.add_threshold(parser)
    add(
        "--fail-on-regression",
        action="store_true",
        help="exit with 1 if a change is a regression, or the last commit fails",
    )
    return parser


def _seconds(word: str) -> float:
    if not word.replace(".", "", 1).isdecimal() or not float(word):
        raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, not {word}")
    return float(word)


def main(words: Sequence[str]) -> int:
    arguments = _parser().parse_intermixed_args(words)
    repository = Repository.around(Path())
    commits = repository.commits(arguments.commits)
    studies = _chosen(repository, commits[-1], "study", arguments.study)
    options = _options(arguments, repository, commits[-1])
    Project(repository.project).layout  # noqa: B018, which refuses a bad file before the long work
    print(f"The baseline is {commits[0]}. Commits after it: {len(commits) - 1}.", flush=True)

    measurements = Measurements(repository, options)
    histories = {
        study: History(arguments.threshold, functools.partial(measurements.again, study))
        for study in studies
    }
    with measurements.opened():
        for commit in commits:
            for study, history in histories.items():
                history.add(measurements.first(study, commit))
        for study, history in histories.items():
            if history.measured:
                reports.write(options.run, study, history)
    reports.show(options.run, histories)
    if any(outcome.log for history in histories.values() for outcome in history.outcomes):
        print(
            "A worktree holds only what is committed: --build makes the rest, and --link lends "
            "data. --retry tries the failed commits again."
        )
    return _status(histories, arguments.fail_on_regression)


def _chosen(
    repository: Repository, last: Commit, group: str, wanted: Sequence[str] | None
) -> list[str]:
    """The wanted studies or scales, by default all."""
    if not (known := repository.names(last, group)):
        raise StudyError(
            f"{last} has no conf/{group}/*.yaml in {repository.project}. Run this in a project's "
            "directory, on commits that hold the project"
        )
    if unknown := [name for name in wanted or [] if name not in known]:
        raise StudyError(f"{last} has no {group} {unknown[0]!r}, only {', '.join(known)}")
    return list(dict.fromkeys(wanted or known))


def _options(arguments: argparse.Namespace, repository: Repository, last: Commit) -> Options:
    (scale,) = _chosen(repository, last, "scale", [arguments.scale or config.default_scale()])
    run = Path("results", config.checked_run(arguments.run or f"track-{scale}"))
    if run.name in Project(repository.project).committed_runs or any(run.glob("*.parquet")):
        raise StudyError(f"{run} holds a run of another kind: give --run a new name")
    for word in arguments.overrides:
        key, equals, _ = word.partition("=")
        if not equals:
            raise StudyError(f"after the commits come words such as n=1024, not {word!r}")
        if key in ("study", "scale", "run"):
            raise StudyError(f"write --{word}, and not {word}")
    # Of a link that is itself a symbolic link, its place in the working tree is wanted.
    links = [Path(os.path.normpath(repository.project / link)) for link in arguments.link]
    for link in links:
        if not link.exists() or repository.top not in link.parents:
            raise StudyError(
                f"--link takes a file or folder in {repository.top}, and {link} is none"
            )
        imports.require_no_binary(link)
    limits = arguments.timeout, arguments.retry
    return Options(run, scale, arguments.overrides, arguments.build, links, *limits)


def _status(histories: Mapping[str, History], is_gate: bool) -> int:
    changes = [x.change for history in histories.values() for x in history.findings]
    has_failed = any(history.outcomes[-1].rows is None for history in histories.values())
    is_compared = any(len(history.measured) > 1 for history in histories.values())
    if is_gate and (has_failed or any(change.is_regression for change in changes)):
        return 1
    if not is_compared:
        raise StudyError("no study has a result at two commits")
    if is_gate:  # which does not pass what it could not judge
        if any(x.change.is_regression for history in histories.values() for x in history.unsettled):
            raise StudyError(
                "a suspected regression is not ruled out. Measure into a new --run on a quiet "
                "machine, or give a larger --threshold"
            )
        steps = [x for history in histories.values() for x in history.steps]
        threshold = next(iter(histories.values())).threshold
        compare.passes([x for x in steps if not x.is_regression], threshold)
    return 0
