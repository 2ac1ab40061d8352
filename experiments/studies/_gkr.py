"""What the GKR studies share: a random trace, a new point for every call, and the exact check."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from experiments.baselines import gkr as peers
from experiments.data import shards
from experiments.harness.study import Call, Case, Method
from flashkernels import gkr
from flashkernels.gkr.evaluation import _Tuning

OURS = "flashkernels"
# Points are drawn beforehand, on the host, where a prover's transcript gives them.
_DRAWS = 1024
_CHECKED_CELLS = 1 << 22  # at a time


class Workload:
    """Random cells in these tables, and the shortest points that cover them."""

    def __init__(self, tables: list[shards.Table], seed: int, device: torch.device):
        self.trace = shards.random_trace(tables, torch.Generator(device).manual_seed(seed))
        self._tables = peers.filled_tables(self.trace)
        tallest = max(table.shape[1] for table in self._tables)
        self._variables = max(1, (tallest - 1).bit_length())
        self._generator = torch.Generator().manual_seed(seed)

    def ours(self, name: str = OURS, points: int = 1, chunk: int | None = None) -> Method:
        tuning = None if chunk is None else _Tuning(chunk)
        evaluate = partial(gkr.evaluate_columns, self.trace, _tuning=tuning)
        return Method(name, self._call(evaluate, points), ours=True)

    def with_a_new_trace(self) -> Method:
        """With the check of the cells and the list of chunks, for a trace that is used once."""
        buffer, layout = self.trace.buffer, self.trace.layout

        def evaluate(point: Tensor) -> Tensor:
            return gkr.evaluate_columns(gkr.JaggedTrace.from_buffer(buffer, *layout), point)

        return Method(f"{OURS}, new trace", self._call(evaluate), ours=True)

    def others(self) -> list[Method]:
        """Those that take one point at a time."""
        variants = peers.torch_int64(self.trace)
        return [
            Method("per-table dot", self._call(peers.per_table_dot(self.trace))),
            Method("folding", self._call(peers.folding(self.trace)), ours=True),
            Method("torch int64", {label: self._call(f) for label, f in variants.items()}),
        ]

    def case(self, methods: list[Method], points: int = 1) -> Case:
        """With a plain read added. The work is four products and sums a cell and point."""
        cells = len(self.trace.buffer)
        methods = [*methods, peers.plain_read(self.trace)]
        return Case(methods, self._assess, 8 * cells * points, 4 * cells)

    def _call(self, evaluate: Callable[[Tensor], Tensor], points: int = 1) -> Call:
        shape = (_DRAWS, points, self._variables, 4)
        drawn = torch.randint(gkr.KOALABEAR.p, shape, generator=self._generator, dtype=torch.int32)
        queue = cycle((drawn if points > 1 else drawn[:, 0]).unbind())

        def call() -> tuple[Tensor, Tensor]:
            point = next(queue)
            return point, evaluate(point)

        return call

    def _assess(self, name: str, output: Any) -> Mapping[str, float]:
        shape = {"metric_columns": sum(map(len, self._tables)), "metric_variables": self._variables}
        if name == "plain read":
            return shape
        point, values = output
        batch = point.to(self.trace.device).view(-1, self._variables, 4)
        exact = torch.stack([self._exact(z) for z in batch])
        share = float((values != exact).any(-1).double().mean())
        return shape | {"error_share": share, "error_contract": torch.inf if share else 0.0}

    def _exact(self, point: Tensor) -> Tensor:
        field = self.trace.field
        eq = gkr.reference.eq_table(point, field)
        blocks = (
            block
            for table in self._tables
            for block in table.split(max(1, _CHECKED_CELLS // table.shape[1]))
        )
        return torch.cat([gkr.reference.evaluate(block, eq, field) for block in blocks])
