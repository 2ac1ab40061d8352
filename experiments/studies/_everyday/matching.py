"""The matcher, on simulated fingerprints. Every method gives the index of the best atom."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from experiments.baselines.matching import Task, eager_torch, pykeops
from experiments.studies import _matching
from experiments.studies._everyday.kind import OURS, Kind, against, to_numpy, within_the_call
from flashkernels.bench import Call, Case, Method

_CHECKED = 512  # signals


def _task(seed: int, device: torch.device, n: int, m: int, d: int) -> Task:
    return _matching.benchmark(_matching.simulated(n, d), m, seed, device)


def _case(task: Task, ours: Call | Method, peers: Sequence[Method]) -> Case:
    oracle = _matching.Oracle(task, _CHECKED)
    return against(ours, peers, lambda found: oracle.errors(OURS, torch.as_tensor(found)))


def _peers(task: Task) -> list[Method]:
    return [eager_torch(task)] + [pykeops(task)] * task.atoms.is_cuda


def match(seed: int, device: torch.device, **sizes: int) -> Case:
    """By a matcher that was built beforehand."""
    task = _task(seed, device, **sizes)
    return _case(task, _matching.ours(task), _peers(task))


def new_matcher(seed: int, device: torch.device, **sizes: int) -> Case:
    task = _task(seed, device, **sizes)
    return _case(task, _matching.with_a_new_matcher(task), _peers(task))


def match_an_array(seed: int, device: torch.device, **sizes: int) -> Case:
    """A volume in NumPy, whose indices come back to the host."""
    task = _task(seed, device, **sizes)
    volume, built = to_numpy(task.signals), _matching.matcher(task)

    def copied() -> Task:
        return replace(task, signals=torch.from_numpy(volume).to(device))

    rivals = [eager_torch, pykeops] if device.type == "cuda" else [eager_torch]
    peers = [within_the_call(peer, copied, to_numpy) for peer in rivals]
    return _case(task, partial(built, volume), peers)


KINDS = {
    "match": Kind(match, {"n": 5000, "m": 20_000, "d": 7}, {"n": 500, "m": 300}, {"m": 8000}),
    "new_matcher": Kind(
        new_matcher, {"n": 100_000, "m": 65_536, "d": 7}, on_cpu={"n": 12_000, "m": 5000}
    ),
    "match_an_array": Kind(match_an_array, {"n": 1360, "m": 300_000, "d": 7}, on_cpu={"m": 30_000}),
}
