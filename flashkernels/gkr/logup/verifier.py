"""The verifier, in plain integers."""

from __future__ import annotations  # so that help() shows the types by their short names

from typing import Any

from flashkernels.gkr.fields import Field, checked_field
from flashkernels.gkr.logup._integers import ONE, ZERO, Extension
from flashkernels.gkr.logup._statement import Interactions, Shapes, Statement
from flashkernels.gkr.logup.interactions import CONSTANT, Affine
from flashkernels.gkr.logup.proof import Element, InvalidProof, Layer, Opening, Proof
from flashkernels.gkr.logup.transcript import Channel, Transcript


def verify(
    proof: Proof,
    shapes: Shapes,
    interactions: Interactions,
    commitment: bytes,
    field: Field,
    *,
    transcript: Transcript | None = None,
) -> Opening:
    """Check a proof, or raise `InvalidProof`. It shows nothing until its `Opening` is checked too.

    Args:
        proof: What `prove` returned, or the same as nested lists, as JSON gives it back.
        shapes: As in `trace.shapes`. Take them from what the commitment fixes: an opening cannot
            show that a table has more rows than the prover claims.
        interactions, commitment: Those that the prover was given.
        field: That of the trace.
        transcript: One in the state in which the prover's started.
    """
    statement = Statement(shapes, interactions, checked_field(field))
    f, m, n = Extension(field), statement.interaction_variables, statement.variables
    layer_sizes = tuple(((4,) * 2,) * (m + k) for k in range(1, n))
    sizes = (
        ((4,) * 4,) * len(statement.interactions),
        tuple((rounds, (4,) * 4) for rounds in layer_sizes),
        (4,) * len(statement.read),
    )
    _require(_fits(proof, sizes, f.p), "it is not nested lists of elements, of the right sizes")
    outputs, layers, columns = proof
    channel = statement.channel(commitment, transcript)
    alpha, *betas = (channel.draw() for _ in range(2 + statement.longest_tuple))

    fractions = [pair for quad in outputs for pair in (quad[:2], quad[2:])]
    numerator, denominator = f.add_fractions(fractions)
    _require(numerator == ZERO and denominator != ZERO, "its fractions do not add up to zero")
    channel.send([x for pair in fractions for x in pair])
    point = [channel.draw() for _ in range(m + 1)]
    claim = _evaluated(f, fractions, point)
    for layer in layers:
        claim, point = _descend(f, channel, claim, point, layer)

    channel.send(columns)
    opening = Opening(point[m:], {}, {})
    for (section, table, column), value in zip(statement.read, columns, strict=True):
        (opening.preprocessed, opening.main)[section].setdefault(table, {})[column] = list(value)
    leaves = _leaves(f, statement, opening, alpha, betas)
    _require(_evaluated(f, leaves, point[:m]) == claim, "its columns do not give its last layer")
    return opening


def _descend(
    f: Extension, channel: Channel, claim: list[Element], point: list[Element], layer: Layer
) -> tuple[list[Element], list[Element]]:
    """One sumcheck. A round's cubic is eq(z, X) q(X), and the claim fixes q's linear term."""
    (rounds, ends), mix = layer, channel.draw()
    value, chosen = f.add(claim[0], f.multiply(mix, claim[1])), []
    for z, (constant, leading) in zip(reversed(point), rounds, strict=True):
        linear = f.subtract(f.divide(f.subtract(value, constant), z), leading)
        chosen.append(c := channel.exchange([constant, leading]))
        value = f.add(constant, f.multiply(c, f.add(linear, f.multiply(c, leading))))
    numerator, denominator = f.add_fractions([ends[:2], ends[2:]])
    _require(value == f.add(numerator, f.multiply(mix, denominator)), "a sumcheck fails")
    last = channel.exchange(ends)
    return [f.between(ends[i], ends[i + 2], last) for i in (0, 1)], [*reversed(chosen), last]


def _leaves(
    f: Extension, statement: Statement, opening: Opening, alpha: Element, betas: list[Element]
) -> list[list[Element]]:
    """Each interaction's numerator and denominator at the point. A padded row is 0 / 1."""
    heights = statement.heights.tolist()
    ones = {height: f.rows_below(height, opening.point) for height in set(heights)}

    def value(form: Affine, table: str, height: int) -> Element:
        total, sections = ZERO, (opening.preprocessed, opening.main)
        for source, column, weight in form.terms if height else ():
            cell = ones[height] if source == CONSTANT else sections[source][table][column]
            total = f.add(total, f.scale(cell, weight))
        return total

    leaves = []
    for x, owner, height in zip(statement.interactions, statement.owners, heights, strict=True):
        table, constant = statement.tables[owner], f.add(alpha, f.scale(betas[0], x.kind))
        pairs = zip(betas[1:], x.values, strict=False)
        terms = (f.multiply(beta, value(form, table, height)) for beta, form in pairs)
        denominator = f.add(f.between(ONE, constant, ones[height]), *terms)
        leaves.append([value(x.multiplicity, table, height), denominator])
    return leaves


def _evaluated(f: Extension, fractions: list[list[Element]], point: list[Element]) -> list[Element]:
    """Numerators and denominators, padded with 0 / 1."""
    return [f.evaluate([x[i] for x in fractions], point, pad) for i, pad in enumerate((ZERO, ONE))]


def _fits(part: Any, size: Any, p: int) -> bool:
    """Whether nested lists have these sizes. The size 4 stands for an element."""
    if not isinstance(part, (list, tuple)):
        return False
    if size == 4:
        return len(part) == 4 and all(type(x) is int and 0 <= x < p for x in part)
    return len(part) == len(size) and all(_fits(x, s, p) for x, s in zip(part, size, strict=True))


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise InvalidProof(
            f"the proof is invalid: {failure}. If it is honest, give verify the prover's shapes, "
            "interactions, commitment and field, and a transcript that is new"
        )
