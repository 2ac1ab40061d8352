"""The prover: the order of its messages."""

from __future__ import annotations  # so that help() shows the types by their short names

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._runtime.devices import CPU, compute_device
from flashkernels.gkr._layers import Forms
from flashkernels.gkr.evaluation import evaluate_columns
from flashkernels.gkr.logup._circuit import Circuit
from flashkernels.gkr.logup._diagnosis import is_zero, why_not_zero
from flashkernels.gkr.logup._forms import linear_forms
from flashkernels.gkr.logup._statement import Interactions, Statement
from flashkernels.gkr.logup.proof import Proof
from flashkernels.gkr.logup.transcript import Transcript
from flashkernels.gkr.trace import JaggedTrace


def prove(
    trace: JaggedTrace,
    interactions: Interactions,
    commitment: bytes,
    *,
    transcript: Transcript | None = None,
) -> Proof:
    """Prove that every tuple is received as often as it is sent. Both back ends give one proof.

    Args:
        trace: Tables whose cells are in canonical form. The work is done on their device.
        interactions: A dict from a table's name to a list of what `send` and `receive` return.
        commitment: Your commitment to the trace, on which every challenge will depend.
        transcript: The source of challenges. The default is a new `HashTranscript`, which a GPU
            runs itself. With any other, the host waits for the GPU in every round.

    Raises:
        ValueError: For lookups that do not balance, a zero denominator, or a missing column.
    """
    if not isinstance(trace, JaggedTrace):
        raise ValueError(f"trace must be a JaggedTrace, not {type(trace).__name__}")
    return prove_with(Circuit, evaluate_columns, trace, interactions, commitment, transcript)


def prove_with(
    build: Callable[..., Any],
    evaluate: Callable[[JaggedTrace, Tensor], Tensor],
    trace: JaggedTrace,
    interactions: Interactions,
    commitment: bytes,
    transcript: Transcript | None,
) -> Proof:
    """The protocol, around any `Circuit` and any `evaluate_columns`. Studies put in their own."""
    statement = Statement(trace.shapes, interactions, trace.field)
    channel = statement.channel(commitment, transcript)
    alpha, *betas = (channel.draw() for _ in range(2 + statement.longest_tuple))
    forms = linear_forms(trace, statement, alpha, betas)
    cells = trace.buffer.to(compute_device(trace.device))

    def circuit_of(forms: Forms) -> Any:
        return build(cells, forms, statement.variables, trace.field)

    circuit = circuit_of(forms)
    outputs, total = circuit.outputs()
    outputs = np.asarray(outputs)
    if not is_zero(total):
        del circuit  # the diagnosis builds another, and two might not fit in memory
        trace._check()  # a cell outside the field would explain it
        raise ValueError(why_not_zero(trace, statement, forms, outputs.tolist(), circuit_of))
    channel.send(outputs)
    point = [channel.draw() for _ in range(statement.interaction_variables + 1)]
    layers, point = circuit.sumchecks(channel, point)

    rows = torch.tensor(point[statement.interaction_variables :], dtype=torch.int32, device=CPU)
    columns = _those_read(statement, evaluate(trace, rows))
    channel.send(columns)
    return Proof(outputs.tolist(), layers, columns.tolist())


def _those_read(statement: Statement, values: Tensor) -> NDArray[Any]:
    widths = {
        (section, name): width
        for section, tables in enumerate(statement.shapes)
        for name, (width, height) in tables.items()
        if height
    }
    firsts = dict(zip(widths, accumulate(widths.values(), initial=0), strict=False))
    starts = np.array([[firsts.get((i, name), 0) for name in statement.tables] for i in (0, 1)])
    sections, tables, columns = statement.places
    return values.cpu().numpy().take(starts[sections, tables] + columns, 0)
