"""A prover's calls, on core-like shards whose tallest table has about `rows` rows."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import fields
from experiments.data import shards
from experiments.studies import gkr_logup, gkr_multiply
from experiments.studies._everyday.kind import OURS, Kind, against, exactly, keeping
from experiments.studies._gkr import Workload
from flashkernels.bench import Case, Columns, Method
from flashkernels.gkr import KOALABEAR, JaggedTrace

_TORCH = "torch int64"
_CHECKED = 256  # elements, evenly spaced


def _share(rows: int) -> float:
    return rows / max(table.height for table in shards.core_like())


def columns(is_new: bool, seed: int, device: torch.device, rows: int) -> Case:
    """Every column at a new point. A new trace is also built, and its cells checked."""
    workload = Workload(shards.shortened(shards.core_like(), _share(rows)), seed, device)
    ours = replace(workload.with_a_new_trace(), name=OURS) if is_new else workload.ours()
    peer = "per-table dot" if device.type == "cuda" else _TORCH
    return keeping(workload.case([ours, *workload.others()]), peer)


def _elements(seed: int, device: torch.device, *shape: int) -> Tensor:
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randint(
        1, KOALABEAR.p, shape, generator=generator, dtype=torch.int32, device=device
    )


def from_tables(seed: int, device: torch.device, rows: int, width: int) -> Case:
    """Of a table that was written row by row, as a program's execution gives it."""
    table = _elements(seed, device, rows, width).T
    expected = torch.cat(table.unbind())
    peer = Method("torch", partial(fields.checked_copy, table, KOALABEAR), warms_up=False)
    return against(
        lambda: JaggedTrace.from_tables({}, {"table": table}).buffer,
        [peer],
        partial(exactly, expected=expected),
    )


def multiply(seed: int, device: torch.device, n: int) -> Case:
    """In the extension."""
    (a, b), checked = _elements(seed, device, 2, n, 4), slice(None, None, n // _CHECKED + 1)
    factors = zip(a[checked].tolist(), b[checked].tolist(), strict=True)
    exact = torch.tensor([gkr_multiply._in_integers(x, y, KOALABEAR) for x, y in factors])
    in_torch = gkr_multiply._in_torch if a.is_cuda else gkr_multiply._in_blocks
    peer = Method(_TORCH, partial(in_torch, a, b, KOALABEAR), warms_up=False)
    ours = partial(KOALABEAR.multiply, a, b)
    return against(ours, [peer], lambda found: exactly(found[checked].cpu(), exact))


def inverse(seed: int, device: torch.device, n: int) -> Case:
    """In the base field."""
    a, checked = _elements(seed, device, n), slice(None, None, n // _CHECKED + 1)
    exact = torch.tensor([pow(x, -1, KOALABEAR.p) for x in a[checked].tolist()])
    peer = Method(_TORCH, partial(fields.inverse, a, KOALABEAR), warms_up=False)
    ours = partial(KOALABEAR.inverse, a, base=True)
    return against(ours, [peer], lambda found: exactly(found[checked].cpu(), exact))


def logup(seed: int, device: torch.device, rows: int) -> Case:
    """A proof, which must pass the verifier and open the trace's columns."""
    case = gkr_logup.case(gkr_logup.Point(_share(rows)), seed, device)
    ours, peer = keeping(case, _TORCH).methods
    verdicts: dict[str, Columns] = {}  # every call of both methods gives the same proof

    def errors(proof: Any) -> Columns:
        if (key := repr(proof)) not in verdicts:
            verdicts[key] = case.assess(_TORCH, proof)  # under our name it would time the parts
        return verdicts[key]

    return against(ours, [peer], errors)


KINDS = {
    "columns": Kind(partial(columns, False), {"rows": 1_000_000}, {"rows": 2000}, {"rows": 30_000}),
    "new_trace": Kind(partial(columns, True), {"rows": 1_000_000}, on_cpu={"rows": 30_000}),
    "from_tables": Kind(from_tables, {"rows": 500_000, "width": 40}, on_cpu={"rows": 100_000}),
    "multiply": Kind(multiply, {"n": 200_000}, {"n": 300}),
    "inverse": Kind(inverse, {"n": 50_000}),
    # A whole shard has 1.45M rows, which the largest draw must not pass.
    "logup": Kind(logup, {"rows": 900_000}, {"rows": 1000}, {"rows": 4000}),
}
