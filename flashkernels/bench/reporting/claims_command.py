"""`flashkernels claims`: a run's verdicts on the terminal, and as a gate."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from flashkernels.bench import claims_file, tables
from flashkernels.bench.reporting import claims, commands, losses
from flashkernels.bench.reporting.claims import Judged, Run
from flashkernels.bench.reporting.verdicts import INCONCLUSIVE, NOT_REPRODUCED, NOT_TESTED


def _show_claim(judged: Judged, in_full: bool) -> None:
    claim = judged.claim
    stated = f"; claimed: {claims.claimed(claim)}" if claim.study else ""
    tables.say(f"{claim.name}: {judged.verdict}. {judged.judgement.measured}{stated}", indent=2)
    words = [claim.sentence, claim.note * in_full]
    words += [f"[figures/{claim.shown_in}.pdf]"] if claim.shown_in else []
    tables.say(" ".join(filter(None, words)), indent=6)
    if in_full and claim.command:
        print(" " * 6 + claim.command)


def _show_losses(found: list[losses.StudyLosses]) -> None:
    """How many points are lost, and the worst of each study."""
    tables.say(f"Losses: {losses.phrases(found)['finding']}")
    for study, count, point, peer, ratio, *_ in losses.worst_table(found).to_numpy():
        tables.say(f"{study}: {count}. The worst, against {peer} at {point}: {ratio}", indent=2)
    print()


def show(judged: list[Judged], run: Run, directory: Path, everything: bool) -> None:
    """Print the project's own claims that the run has rows for, and published ones that fail."""
    shown = [
        x
        for x in judged
        if everything
        or (x.source.ours and x.claim.study in {None, *run} and not x.is_elsewhere)
        or x.judgement.verdict == NOT_REPRODUCED
    ]
    published = "Published claims" + " that were not reproduced" * (not everything)
    last = None
    for each in shown:
        heading = (
            "Our own claims"
            if each.source.ours
            else f"{published}: {claims.source_name(each.source)}"
        )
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
    print(*claims.summaries(judged), sep="\n")


def gate(judged: list[Judged]) -> tuple[int, str]:
    """The exit status of `--strict`, and why. It is 0 only if every claim is shown to hold."""
    own = [x for x in judged if x.source.ours and x.claim.study and not x.is_elsewhere]
    own = [x for x in own if not x.claim.stand_in]
    faults = [
        (1, NOT_REPRODUCED, [x for x in own if x.judgement.verdict == NOT_REPRODUCED]),
        (1, "stale", [x for x in own if x.is_stale]),
        (2, "undecided", [x for x in own if x.judgement.verdict in (INCONCLUSIVE, NOT_TESTED)]),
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
    parser = commands.Parser(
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
        claims.write(arguments.run)
        if not arguments.strict:
            return 0
    run, folder, project = claims.opened(arguments.run)
    if unknown := set(arguments.study) - {*project.names("study"), *run}:
        parser.error(f"there is no study {', '.join(sorted(unknown))}")
    judged = claims.judge_all(run, claims_file.load(project), claims.stale_studies(run, folder))
    judged = [x for x in judged if not arguments.study or x.claim.study in arguments.study]
    chosen = {study: run[study] for study in arguments.study or run if study in run}
    _show_losses(losses.by_study(chosen, claims_file.sides(project)))
    show(judged, run, arguments.run, arguments.all)
    if not arguments.strict:
        return 0
    status, reason = gate(judged)
    tables.say(reason)
    return status
