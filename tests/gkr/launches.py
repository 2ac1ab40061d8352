"""Launches that `tests.compile_only` compiles."""

import torch

from flashkernels import gkr
from flashkernels.gkr.logup import main, send
from flashkernels.gkr.logup._circuit import Circuit
from flashkernels.gkr.logup._forms import linear_forms
from flashkernels.gkr.logup._statement import Statement


def launch_all(n, m):
    """Aligned and odd heights, in both fields, with one point and a batch."""
    variables = (4 * n).bit_length() + m % 3
    for field, height in [(gkr.KOALABEAR, 4 * n), (gkr.BABYBEAR, 2 * n + 1)]:
        table = torch.ones(1 + m % 5, height, dtype=torch.int32)
        trace = gkr.JaggedTrace.from_tables({}, {"table": table}, field)
        points = torch.ones(2 + m % 7, variables, 4, dtype=torch.int32)
        gkr.evaluate_columns(trace, points)
        gkr.evaluate_columns(trace, points[1])
        gkr.evaluate_columns(trace, points[1], method="fold")
        gkr.eq_table(points, field)
        for check in ("now", "on_use"):
            new = gkr.JaggedTrace.from_buffer(trace.buffer, *trace.layout, check=check)
            gkr.evaluate_columns(new, points[1])
    for width in (3, 40):
        gkr.JaggedTrace.from_tables({}, {"rows": table.new_ones(n + 1, width).T})
    field.multiply(points, points[0, 0])
    field.add(table, 1, base=True)
    field.inverse(points)

    # Nothing is computed here, so `prove` itself would find the lookups unbalanced.
    element = [n, m, 1, 0]
    statement = Statement(trace.shapes, {"table": [send(0, [main(0)])]}, field)
    forms = linear_forms(trace, statement, element, [element] * 2)
    circuit = Circuit(trace.buffer, forms, max(statement.variables, 3), field)
    circuit.outputs()
    circuit.sumchecks(statement.channel(b"", None), [element])
