"""The claims of conf/claims.yaml on a run: as a table, on the terminal, and as a gate."""

import argparse
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from flashkernels.bench import results, tables, text
from flashkernels.bench.claims_file import Claim, Source, contest, load
from flashkernels.bench.project import Project
from flashkernels.bench.reporting import commands, losses
from flashkernels.bench.reporting.verdicts import (
    DEVICES,
    INCONCLUSIVE,
    NOT_COMPARABLE,
    NOT_MEASURED,
    NOT_REPRODUCED,
    NOT_TESTABLE,
    REPRODUCED,
    VERDICTS,
    Finding,
    is_about_another_device,
    judge,
)

__all__ = [
    "INCONCLUSIVE",
    "NOT_COMPARABLE",
    "NOT_REPRODUCED",
    "NOT_TESTABLE",
    "REPRODUCED",
    "VERDICTS",
    "Finding",
    "figures",
    "judge",
    "write",
]

Run = dict[str, pd.DataFrame]


class Judged(NamedTuple):
    """A claim, and what one run says of it."""

    source: Source
    claim: Claim
    finding: Finding
    is_stale: bool
    is_elsewhere: bool  # about another kind of device than the run's

    @property
    def verdict(self) -> str:
        return self.finding.verdict + " (stale)" * self.is_stale


def judge_all(run: Run, sources: list[Source], stale: set[str]) -> list[Judged]:
    """The project's own claims come first."""
    judged = []
    for source in sorted(sources, key=lambda source: not source.ours):
        for claim in source.claims:
            finding, elsewhere = judge(claim, run, source.ours), is_about_another_device(claim, run)
            is_stale = claim.study in stale and not elsewhere
            judged.append(Judged(source, claim, finding, is_stale, elsewhere))
    return judged


def _open(path: Path) -> tuple[Run, Path, Project]:
    """Of a run's directory, or of one file in it."""
    run, folder = results.read_run(path), path.parent if path.is_file() else path
    return run, folder, Project.of_run(folder, next(iter(run), None))


def _stale(run: Run, folder: Path) -> set[str]:
    return {study for study, rows in run.items() if results.staleness(rows, folder)}


def figures(run: Path) -> dict[str, str]:
    """Each claim's measured figure with its marks, by name. It is a dash if the run has none."""
    rows, _, project = _open(run)
    return {x.claim.name: x.finding.figure for x in judge_all(rows, load(project), set())}


def claimed(claim: Claim) -> str:
    """The figure that the claim states, such as 'at least 2'."""
    least, most = (
        None if bound is None else np.format_float_positional(bound, trim="-")
        for bound in (claim.at_least, claim.at_most)
    )
    if least is None and most is None:
        return text.NOTHING
    if claim.at_most == 0:
        return "0"
    if least is None or most is None:
        figure = f"at least {least}" if most is None else f"at most {most}"
    else:
        figure = least if least == most else f"{least} to {most}"
    figure += text.TIMES * (claim.over is not None)
    return f"{figure}, within {text.percent(claim.tolerance)}" if claim.tolerance else figure


def _kind(count: int, ours: bool) -> str:
    noun = "claim" + "s" * (count != 1)
    return f"{count} {noun} of our own" if ours else f"{count} published {noun}"


def summary(judged: list[Judged], ours: bool) -> str:
    """A sentence on the project's own claims for the run's device, or on the published ones."""
    own = [x for x in judged if x.source.ours == ours and not x.is_elsewhere]
    counts = Counter(x.finding.verdict for x in own)
    parts = text.series([f"{counts[verdict]} {verdict}" for verdict in VERDICTS if counts[verdict]])
    return f"Of {_kind(len(own), ours)}: {parts}." if own else ""


def elsewhere(judged: list[Judged]) -> str:
    """One line for all the claims about another kind of device, whichever the reader has."""
    if not (others := [x for x in judged if x.is_elsewhere]):
        return ""
    counts = Counter(x.source.ours for x in others)
    kinds = text.series([_kind(count, ours) for ours, count in counts.items()])
    devices = " or ".join(dict.fromkeys(DEVICES[str(x.claim.device)] for x in others))
    return f"Left out, as about {devices}, {NOT_MEASURED}: {kinds}."


def _summaries(judged: list[Judged]) -> list[str]:
    sentences = [summary(judged, ours=True), summary(judged, ours=False), elsewhere(judged)]
    if stale := sum(x.is_stale for x in judged):
        sentences.append(f"Stale, because the code has changed since the run: {stale}.")
    return list(filter(None, sentences)) or ["There are no claims."]


def _source(source: Source) -> str:
    return f"{source.name} ({source.hardware})" if source.hardware else source.name


def _described(claim: Claim) -> str:
    words = [f"{claim.name}: {claim.sentence}", claim.note]
    words += [f"See figures/{claim.shown_in}.pdf."] if claim.shown_in else []
    words += [f"Check: {claim.command}"] if claim.command else []
    return " ".join(filter(None, words))


def table(judged: list[Judged]) -> pd.DataFrame:
    """A line for each claim about the run's device."""
    lines = [
        (_source(x.source), _described(x.claim), claimed(x.claim), x.finding.measured, x.verdict)
        for x in judged
        if not x.is_elsewhere
    ]
    return pd.DataFrame(lines, columns=["source", "claim", "claimed", "measured", "verdict"])


def _record(judged: Judged) -> dict[str, Any]:
    """The parts of a line, for a paper that lays them out itself."""
    claim, finding = judged.claim, judged.finding
    return {
        "source": _source(judged.source),
        "ours": judged.source.ours,
        "sentence": claim.sentence,
        "note": claim.note,
        "shown_in": claim.shown_in,
        "command": claim.command,
        "claimed": claimed(claim),
        "figure": finding.figure,
        "is_measured": finding.value is not None,
        "measured": finding.measured,
        "verdict": judged.verdict,
        "elsewhere": judged.is_elsewhere,
    }


def write(directory: Path) -> None:
    """tables/claims, tables/losses and tables/losses.points, each as .md, .tex and .json."""
    run, folder, project = _open(directory)
    judged = judge_all(run, load(project), stale := _stale(run, folder))
    note = " ".join(_summaries(judged))
    facts = {
        "summary": note,
        "own_summary": summary(judged, ours=True),
        "published_summary": summary(judged, ours=False),
        "claims": {x.claim.name: _record(x) for x in judged},
    }
    tables.write(folder, "claims", table(judged), note, facts)
    losses.write(folder, run, contest(project), stale)


def _show_claim(judged: Judged, in_full: bool) -> None:
    claim = judged.claim
    stated = f"; claimed: {claimed(claim)}" if claim.study else ""
    tables.say(f"{claim.name}: {judged.verdict}. {judged.finding.measured}{stated}", indent=2)
    words = [claim.sentence, claim.note * in_full]
    words += [f"[figures/{claim.shown_in}.pdf]"] if claim.shown_in else []
    tables.say(" ".join(filter(None, words)), indent=6)
    if in_full and claim.command:
        print(" " * 6 + claim.command)


def show(judged: list[Judged], run: Run, directory: Path, everything: bool) -> None:
    """Print the project's own claims that the run has rows for, and published ones that fail."""
    shown = [
        x
        for x in judged
        if everything
        or (x.source.ours and x.claim.study in {None, *run} and not x.is_elsewhere)
        or x.finding.verdict == NOT_REPRODUCED
    ]
    published = "Published claims" + " that were not reproduced" * (not everything)
    last = None
    for each in shown:
        heading = "Our own claims" if each.source.ours else f"{published}: {_source(each.source)}"
        if heading != last:
            print("\n" * (last is not None), end="")
            tables.say(last := heading)
        _show_claim(each, everything)
    print("\n" * bool(shown), end="")
    needed = {x.claim.study for x in judged if x.claim.study and not x.is_elsewhere}
    if lacking := needed - run.keys():
        tables.say(f"The run lacks these studies of claims: {', '.join(sorted(lacking))}.")
    if len(shown) < len(judged):
        print(f"`flashkernels claims {shlex.quote(str(directory))} --all` lists every claim.")
    if not everything and any(x.claim.command for x in shown):
        print("`flashkernels verify --claim NAME` measures one of them on this machine.")
    print(*_summaries(judged), sep="\n")


def gate(judged: list[Judged]) -> tuple[int, str]:
    """The exit status of `--strict`, and why. It is 0 only if every claim is shown to hold."""
    own = [x for x in judged if x.source.ours and x.claim.study and not x.is_elsewhere]
    own = [x for x in own if not x.claim.stand_in]
    faults = [
        (1, NOT_REPRODUCED, [x for x in own if x.finding.verdict == NOT_REPRODUCED]),
        (1, "stale", [x for x in own if x.is_stale]),
        (2, "undecided", [x for x in own if x.finding.verdict in (INCONCLUSIVE, NOT_TESTABLE)]),
    ]
    reasons = [
        (status, f"{fault}: {', '.join(x.claim.name for x in claims)}")
        for status, fault, claims in faults
        if claims
    ]
    if reasons:
        return reasons[0][0], f"The gate fails. Claims {'; '.join(x for _, x in reasons)}."
    if not own:
        return 2, "The gate fails: this run could judge no claim of our own."
    return 0, "The gate passes."


def main(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        "flashkernels claims", description="Print each claim's verdict on a run."
    )
    parser.add_argument("run", type=commands.run_path, help=commands.RUN)
    parser.add_argument("--all", action="store_true", help="list every claim, with its command")
    parser.add_argument("--study", action="append", default=[], help="only its claims; may repeat")
    parser.add_argument(
        "--strict",
        action="store_true",
        help="exit 1 if one of the project's own claims fails or is stale, and 2 if one is "
        "undecided or there is none",
    )
    parser.add_argument(
        "--write", action="store_true", help="write the tables of claims and of losses instead"
    )
    arguments = parser.parse_args(words)
    if arguments.write:
        write(arguments.run)
        if not arguments.strict:
            return 0
    run, folder, project = _open(arguments.run)
    if unknown := set(arguments.study) - {*project.names("study"), *run}:
        parser.error(f"there is no study {', '.join(sorted(unknown))}")
    judged = judge_all(run, load(project), _stale(run, folder))
    judged = [x for x in judged if not arguments.study or x.claim.study in arguments.study]
    show(judged, run, arguments.run, arguments.all)
    if not arguments.strict:
        return 0
    status, reason = gate(judged)
    tables.say(reason)
    return status
