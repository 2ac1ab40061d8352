"""The fields of each match, from its index, on a GPU."""

import triton.language as tl
from torch import Tensor

from flashkernels._pairs.search.cells import pairing, real_columns
from flashkernels._pairs.search.gpu.exact import magnitude
from flashkernels._pairs.search.gpu.operands import REAL, load_parts, measure
from flashkernels._runtime.devices import on_device_of
from flashkernels._runtime.launch import cdiv, kernel
from flashkernels.matching._atoms import Atoms, Outputs


def report(atoms: Atoms, signals: Tensor, outputs: Outputs) -> None:
    (m, k), (_, width) = outputs.indices.shape, atoms.points.unit.shape
    matches, span = (128, 1) if width <= 16 else (32, 16) if width <= 64 else (4, 128)
    with on_device_of(signals):
        _report.launch(
            (cdiv(m * k, matches), 1),
            signals=real_columns(signals), unit=atoms.points.unit,
            inverse_roots=atoms.inverse_roots, parameters=atoms.parameters,
            matched=outputs.parameters, indices=outputs.indices, scores=outputs.scores,
            scales=real_columns(outputs.scales), densities=outputs.densities, m=m, k=k,
            WIDTH=width, PAIRING=pairing(atoms.points, signals),
            PARAMETERS=atoms.parameters.shape[1], MATCHES=matches, SPAN=span, num_stages=1,
        )  # fmt: skip


@kernel(sizes="m k", unaligned="signals matched indices scores scales densities")
def _report(
    signals, unit, inverse_roots, parameters, matched, indices, scores, scales, densities, m, k,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, PARAMETERS: tl.constexpr,
    MATCHES: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """A program takes MATCHES pairs of a signal and an atom, and SPAN of their columns at once."""
    at = tl.program_id(0).to(tl.int64) * MATCHES + tl.arange(0, MATCHES)[:, None]
    rows, columns = tl.minimum(at // k, m - 1), tl.arange(0, SPAN)[None, :]
    present = at < m.to(tl.int64) * k
    atom = tl.load(indices + at, present, -1)
    found = atom >= 0
    for column in range(PARAMETERS):
        value = tl.load(parameters + atom * PARAMETERS + column, found, float("nan"))
        tl.store(matched + at * PARAMETERS + column, value, present)

    gain, inverse_norm = measure(signals, rows, True, columns, WIDTH, PAIRING)
    unit += tl.maximum(atom, 0) * WIDTH + columns
    re, im = tl.zeros((MATCHES, SPAN), tl.float64), tl.zeros((MATCHES, SPAN), tl.float64)
    for first in tl.range(0, WIDTH, SPAN, loop_unroll_factor=min((WIDTH + SPAN - 1) // SPAN, 8)):
        p, q = load_parts(signals, rows, gain, True, first + columns, WIDTH, PAIRING)
        entries = tl.load(unit + first, first + columns < WIDTH, 0.0)
        re += entries * p
        im += entries * q
    re, im = tl.sum(re, 1, keep_dims=True), tl.sum(im, 1, keep_dims=True)

    size = magnitude(re, im, PAIRING)
    score = tl.where(found, tl.minimum(size * inverse_norm, 1.0), float("nan"))
    root = tl.load(inverse_roots + atom, found, float("nan"))
    if signals.dtype.element_ty == tl.float64:
        root /= tl.sqrt(tl.where(inverse_norm > 0, gain, 1.0))
    tl.store(scores + at, score, present)
    tl.store(densities + at, size * root * root, present)
    tl.store(scales + (at if PAIRING == REAL else 2 * at), re * root * root, present)
    if PAIRING != REAL:
        tl.store(scales + 2 * at + 1, im * root * root, present)
