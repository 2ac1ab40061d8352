"""Why a trace's fractions do not add up to zero, in the user's terms."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from flashkernels.gkr._layers import Forms
from flashkernels.gkr.logup._integers import ZERO, Extension
from flashkernels.gkr.logup._statement import SECTIONS, Statement
from flashkernels.gkr.logup.interactions import CONSTANT
from flashkernels.gkr.logup.proof import Element
from flashkernels.gkr.trace import JaggedTrace

_CONVERT = "cells must be canonical, so convert them with trace.field.from_montgomery"
# Most tables have a column of flags, bytes or 16-bit limbs, which Montgomery form makes large.
_SMALL = 1 << 16
_SAMPLED_ROWS = 1024


def is_zero(fraction: list[Element]) -> bool:
    numerator, denominator = fraction
    return numerator == ZERO and denominator != ZERO


def why_not_zero(
    trace: JaggedTrace,
    statement: Statement,
    forms: Forms,
    outputs: list[list[Element]],
    circuit_of: Callable[[Forms], Any],
) -> str:
    by_kind = defaultdict(list)
    for number, quad in enumerate(outputs):
        if ZERO in quad[1::2]:
            row = int((_rows(trace, forms, 2 * number + 1, 4) == 0).all(1).nonzero()[0])
            return (
                f"{statement.label(number)} has a zero denominator at row {row}. Challenges that "
                "are random all but rule that out: check the transcript"
            )
        by_kind[statement.interactions[number].kind].append(number)

    def total(numbers: list[int]) -> Element:
        fractions = (outputs[number][at : at + 2] for number in numbers for at in (0, 2))
        return Extension(trace.field).add_fractions(fractions)[0]

    kinds = [kind for kind, numbers in sorted(by_kind.items()) if total(numbers) != ZERO]
    unbalanced = f"the lookups of kind {', '.join(map(str, kinds))} are unbalanced"
    # Converting the weights has the effect of converting the cells, and copies no trace.
    converted = forms._replace(weights=trace.field.from_montgomery(forms.weights).long())
    if is_zero(circuit_of(converted).outputs()[1]):
        return f"{unbalanced}, but balance if the trace is read in Montgomery form: {_CONVERT}"
    example = _example(trace, statement, forms, by_kind[kinds[0]])
    return unbalanced + example + _montgomery_hint(trace, statement)


def _montgomery_hint(trace: JaggedTrace, statement: Statement) -> str:
    """For a trace that has only some tables in Montgomery form, or has another fault too."""
    columns, sections, suspects = defaultdict(list), trace.tables, []
    for section, name, column in statement.read:
        columns[section, name].append(column)
    for (section, name), read in columns.items():
        cells = sections[section][name][:, :_SAMPLED_ROWS][read]
        is_small = trace.field.from_montgomery(cells).amax(1) < _SMALL
        is_large = cells.minimum(trace.field.p - cells).amax(1) >= _SMALL  # as -1 is not
        if (is_small & is_large).any():
            suspects.append(f"{SECTIONS[section]} table {name!r}")
    if not suspects:
        return ""
    return f". Montgomery form seems to be used in {', '.join(suspects)}: {_CONVERT}"


def _example(trace: JaggedTrace, statement: Statement, forms: Forms, numbers: list[int]) -> str:
    """Two coefficients of a denominator tell tuples apart, if the challenges are random."""
    p = trace.field.p
    counts = torch.cat([_rows(trace, forms, 2 * number, 1)[:, 0] for number in numbers])
    denominators = (_rows(trace, forms, 2 * number + 1, 2) for number in numbers)
    keys, tuples = torch.cat([x[:, 0] * p + x[:, 1] for x in denominators]).unique(
        return_inverse=True
    )
    excess = (torch.zeros_like(keys).index_add_(0, tuples, counts) % p)[tuples]
    suspects = ((excess != 0) & (counts != 0)).nonzero()
    if not len(suspects):
        return ""
    at, ends = int(suspects[0]), statement.heights[numbers].cumsum()
    own = int(ends.searchsorted(at, "right"))
    number, sent = numbers[own], int(excess[at])
    row = at - int(ends[own] - statement.heights[number])
    table, sections = statement.tables[statement.owners[number]], trace.tables

    def cell(source: int, column: int) -> int:
        return 1 if source == CONSTANT else int(sections[source][table][column, row])

    values = [
        sum(weight * cell(source, column) for source, column, weight in value.terms) % p
        for value in statement.interactions[number].values
    ]
    verbs = ("sent", "received") if sent < p // 2 else ("received", "sent")
    return (
        f": at row {row}, {statement.label(number)} has {values}, which is {verbs[0]} more often "
        f"than {verbs[1]}, by {min(sent, p - sent)}"
    )


def _rows(trace: JaggedTrace, forms: Forms, form: int, coefficients: int) -> Tensor:
    """The first coefficients of a form, at each row of its table."""
    height, terms = int(forms.heights[form // 2]), slice(*forms.bounds[form : form + 2].tolist())
    weights = forms.weights[terms, :coefficients].to(trace.device)
    total = forms.constants[form, :coefficients].to(trace.device).expand(height, -1)
    for offset, weight in zip(forms.offsets[terms].tolist(), weights, strict=True):
        total = (total + trace.buffer[offset : offset + height, None] * weight) % trace.field.p
    return total
