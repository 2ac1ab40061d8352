"""A prover's calls, on core-like shards whose tallest table has about `rows` rows."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import fields
from experiments.data import lookups, shards
from experiments.studies import gkr_logup, gkr_multiply
from experiments.studies._everyday.kind import OURS, Kind, against, exactly, keeping
from experiments.studies._gkr import Workload, exact_values
from flashkernels import gkr
from flashkernels.bench import Case, Columns, Method
from flashkernels.gkr import KOALABEAR, JaggedTrace
from flashkernels.gkr.logup import Opening, prove
from flashkernels.gkr.logup import verify as verify_proof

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
    exact = torch.tensor([gkr_multiply.in_integers(x, y, KOALABEAR) for x, y in factors])
    in_torch = gkr_multiply.in_torch if a.is_cuda else gkr_multiply.in_blocks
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


def add_subtract_sum(seed: int, device: torch.device, n: int) -> Case:
    """The sum of a + b - c, in the extension."""
    field, (a, b, c) = KOALABEAR, _elements(seed, device, 3, n, 4)
    sums = ([sum(coefficients) for coefficients in x.T.tolist()] for x in (a, b, c))
    exact = torch.tensor([(x + y - z) % field.p for x, y, z in zip(*sums, strict=True)])
    peer = Method(_TORCH, partial(fields.sum_of_terms, a, b, c, field), warms_up=False)
    return against(
        lambda: field.sum(field.subtract(field.add(a, b), c), 0),
        [peer],
        lambda found: exactly(found.cpu(), exact),
    )


def _spread(count: int, checked: int) -> list[int]:
    """Indices from the first to the last."""
    return [i * (count - 1) // (checked - 1) for i in range(checked)]


def eq_table(seed: int, device: torch.device, rows: int) -> Case:
    """Of the shortest point that covers so many rows."""
    field, n = KOALABEAR, (rows - 1).bit_length()
    point, checked = _elements(seed, device, n, 4), _spread(1 << n, _CHECKED)
    factors = [([1 - z[0], *(-x for x in z[1:])], z) for z in point.tolist()]
    times = partial(gkr_multiply.in_integers, field=field)

    def entry(row: int) -> list[int]:
        chosen = (pair[row >> (n - 1 - k) & 1] for k, pair in enumerate(factors))
        return reduce(times, chosen, [1, 0, 0, 0])

    exact = torch.tensor([entry(row) for row in checked])
    doubled = partial(fields.eq_table, point, field, gkr_multiply.in_torch)
    peer, ours = Method(_TORCH, doubled, warms_up=False), partial(gkr.eq_table, point, field)
    return against(ours, [peer], lambda found: exactly(found[checked].cpu(), exact))


def fix_last_variable(seed: int, device: torch.device, rows: int, width: int) -> Case:
    """Of a table of cells. Its height is odd, so its last row pairs with zero."""
    field, table = KOALABEAR, _elements(seed, device, width, rows)
    z, checked = _elements(seed + 1, device, 4), _spread((rows + 1) // 2, _CHECKED // 8)
    cells, coordinate = table.cpu(), z.tolist()

    def entry(even: int, odd: int = 0) -> list[int]:
        return [(x * (odd - even) + even * (k == 0)) % field.p for k, x in enumerate(coordinate)]

    exact = torch.tensor([[entry(*v[2 * i : 2 * i + 2].tolist()) for i in checked] for v in cells])
    peer = Method(_TORCH, partial(fields.fix_last_variable, table, z, field), warms_up=False)
    ours = partial(gkr.fix_last_variable, table, z, field)
    return against(ours, [peer], lambda found: exactly(found[:, checked].cpu(), exact))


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


def verify(seed: int, device: torch.device, rows: int) -> Case:
    """Its opening must be that of the trace. It has no peer: nothing else reads these proofs."""
    tables = shards.shortened(shards.core_like(), _share(rows))
    trace = shards.random_trace(tables, torch.Generator(device).manual_seed(seed))
    statement = lookups.core_like(shards.core_like(), seed), b"a stand-in for a commitment"
    proof = prove(trace, *statement)

    def errors(opening: Opening) -> Columns:
        read = [trace.tables[1][name][list(values)] for name, values in opening.main.items()]
        exact = exact_values(read, torch.tensor([opening.point], device=device), trace.field)
        opened = [x for values in opening.main.values() for x in values.values()]
        return exactly(torch.tensor(opened), exact[0].cpu())

    return against(partial(verify_proof, proof, trace.shapes, *statement, trace.field), [], errors)


KINDS = {
    "columns": Kind(partial(columns, False), {"rows": 1_000_000}, {"rows": 2000}, {"rows": 30_000}),
    "new_trace": Kind(partial(columns, True), {"rows": 1_000_000}, on_cpu={"rows": 30_000}),
    "from_tables": Kind(from_tables, {"rows": 500_000, "width": 40}, on_cpu={"rows": 100_000}),
    "multiply": Kind(multiply, {"n": 200_000}, {"n": 300}),
    "inverse": Kind(inverse, {"n": 50_000}),
    "add_subtract_sum": Kind(add_subtract_sum, {"n": 200_000}),
    "eq_table": Kind(eq_table, {"rows": 700_000}, on_cpu={"rows": 100_000}),
    "fix_last_variable": Kind(
        fix_last_variable, {"rows": 200_000, "width": 40}, on_cpu={"rows": 20_000}
    ),
    # A whole shard has 1.45M rows, which the largest draw must not pass.
    "logup": Kind(logup, {"rows": 900_000}, {"rows": 1000}, {"rows": 4000}),
    "verify": Kind(verify, {"rows": 4000}, on_cpu={"rows": 1000}),
}
