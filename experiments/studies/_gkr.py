"""What the GKR studies share: a random trace, a new point for every call, and the exact check."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from typing import Any, Literal

import torch
from torch import Tensor

from experiments.baselines import gkr as peers
from experiments.data import shards
from flashkernels import gkr
from flashkernels.bench import Case, Challenge, Method
from flashkernels.gkr.evaluation import _Tuning

OURS = "flashkernels"
# Points are drawn beforehand, on the host, where a prover's transcript gives them.
_DRAWS, _LAYOUTS = 1024, 16
_CHECKED_CELLS, _CHECKED_ROWS = 1 << 24, 1 << 20  # at a time

Evaluate = Callable[[Tensor], Tensor]
_Layout = tuple[dict[str, tuple[int, int, int]], ...]


@dataclass(frozen=True)
class Task:
    """Every column of the trace at a point, (n, 4), or at each of a batch, (b, n, 4)."""

    trace: gkr.JaggedTrace
    point: Tensor


class Workload:
    """Random cells in these tables, and the shortest points that cover them."""

    def __init__(self, tables: list[shards.Table], seed: int, device: torch.device):
        self.trace = shards.random_trace(tables, torch.Generator(device).manual_seed(seed))
        self._tables, self._seed = peers.filled_tables(self.trace), seed
        tallest = max(table.shape[1] for table in self._tables)
        self._variables = max(1, (tallest - 1).bit_length())
        self._known: dict[tuple[bytes, str], Tensor] = {}  # exact values, by point and layout

    def ours(self, name: str = OURS, points: int = 1, chunk: int | None = None) -> Method:
        tuning = None if chunk is None else _Tuning(chunk)
        evaluate = partial(gkr.evaluate_columns, self.trace, _tuning=tuning)
        return self._method(name, {"": evaluate}, points, ours=True)

    def with_a_new_trace(self, check: Literal["now", "on_use"] = "now") -> Method:
        """What a prover pays: each call has a layout of its own, and checks the cells."""
        buffer, draws = self.trace.buffer, self._drawn(1).unbind()

        def evaluate(given: tuple[Tensor, _Layout]) -> tuple[Tensor, Tensor, gkr.JaggedTrace]:
            point, (preprocessed, main) = given
            trace = gkr.JaggedTrace.from_buffer(buffer, preprocessed, main, check=check)
            return point, gkr.evaluate_columns(trace, point), trace

        fresh = partial(next, zip(cycle(draws), cycle(_rotations(self.trace)), strict=False))
        name = f"{OURS}, new trace" + " checked on use" * (check == "on_use")
        return Method(name, evaluate, ours=True, fresh=fresh)

    def others(self) -> list[Method]:
        """Those that take one point at a time."""
        return [
            self._method("per-table dot", {"": peers.per_table_dot(self.trace)}),
            self._method("folding", {"": peers.folding(self.trace)}, ours=True),
            self._method("torch int64", peers.torch_int64(self.trace), warms_up=False),
        ]

    def case(self, methods: list[Method], points: int = 1) -> Case:
        """With a plain read added. The work is four products and sums a cell and point."""
        cells, task = len(self.trace.buffer), Task(self.trace, self._drawn(points)[0])
        shape = (*task.point.shape[:-2], sum(map(len, self._tables)), 4)
        challenge = Challenge(task, lambda values: self._assess("", (task.point, values)), shape)
        methods = [*methods, peers.plain_read(self.trace)]
        return Case(methods, self._assess, 8 * cells * points, 4 * cells, challenge=challenge)

    def _drawn(self, points: int) -> Tensor:
        """The same for every method, so that they share the work of checking."""
        generator, shape = (
            torch.Generator().manual_seed(self._seed),
            (_DRAWS, points, self._variables, 4),
        )
        drawn = torch.randint(gkr.KOALABEAR.p, shape, generator=generator, dtype=torch.int32)
        return drawn if points > 1 else drawn[:, 0]

    def _method(
        self, name: str, variants: Mapping[str, Evaluate], points: int = 1, **options: Any
    ) -> Method:
        """Each call gets a new point, and returns it beside its values."""
        calls = {label: lambda z, f=f: (z, f(z)) for label, f in variants.items()}
        fresh = partial(next, cycle(self._drawn(points).unbind()))
        return Method(name, calls.get("", calls), fresh=fresh, **options)

    def _assess(self, name: str, output: Any) -> Mapping[str, float]:
        shape = {"metric_columns": sum(map(len, self._tables)), "metric_variables": self._variables}
        if name == "plain read":
            return shape
        point, values, *own = output
        trace = own[0] if own else self.trace
        if (key := (point.numpy().tobytes(), str(trace.layout))) not in self._known:
            batch = point.to(trace.device).view(-1, self._variables, 4)
            self._known[key] = exact_values(peers.filled_tables(trace), batch, trace.field)
        share = float((values != self._known[key]).any(-1).double().mean())
        return shape | {"error_share": share, "error_contract": torch.inf if share else 0.0}


def _rotations(trace: gkr.JaggedTrace) -> list[_Layout]:
    """Layouts of the same buffer, whose tables start from the first, the second, and so on."""
    tables = [
        (i, name, at) for i, section in enumerate(trace.layout) for name, at in section.items()
    ]
    layouts: list[_Layout] = []
    for first in range(min(len(tables), _LAYOUTS)):
        layouts.append(({}, {}))
        end = 0
        for section, name, (_, width, height) in tables[first:] + tables[:first]:
            layouts[-1][section][name] = end, width, height
            end += width * height
    return layouts


def exact_values(tables: list[Tensor], points: Tensor, field: gkr.Field) -> Tensor:
    """(points, columns, 4), from float64 products of 16-bit halves, whose sums are exact."""
    eq, p = torch.cat([gkr.reference.eq_table(z, field) for z in points], 1), field.p
    halves, found = torch.cat([eq & 0xFFFF, eq >> 16], 1).double(), []
    for table in tables:
        for block in table.split(max(1, _CHECKED_CELLS // table.shape[1])):
            total = torch.zeros(len(block), eq.shape[1], dtype=torch.int64, device=eq.device)
            for cells, own in zip(
                block.split(_CHECKED_ROWS, 1), halves.split(_CHECKED_ROWS), strict=False
            ):
                for shift, part in ((0, cells & 0xFFFF), (16, cells >> 16)):
                    low, high = ((part.double() @ own[: part.shape[1]]).long() % p).chunk(2, 1)
                    total = (total + ((low + (high << 16)) % p << shift)) % p
            found.append(total)
    return torch.cat(found).unflatten(1, (-1, 4)).transpose(0, 1)
