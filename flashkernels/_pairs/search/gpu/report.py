"""The other fields of each match, from its index."""

import triton.language as tl

from flashkernels._runtime.launch import kernel
from flashkernels._pairs.search.gpu.exact import magnitude, products
from flashkernels._pairs.search.gpu.operands import REAL


@kernel(sizes="m k", unaligned="signals matched indices scores scales densities")
def report(
    signals, gains, inverse_norms, unit, inverse_roots, parameters,
    matched, indices, scores, scales, densities, m, k,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, PARAMETERS: tl.constexpr,
    MATCHES: tl.constexpr, SPAN: tl.constexpr,
):  # fmt: skip
    """A kernel apart, so that it writes in the signals' order, however they were settled."""
    at = tl.program_id(0).to(tl.int64) * MATCHES + tl.arange(0, MATCHES)[:, None]
    rows = tl.minimum(at // k, m - 1)
    present = at < m.to(tl.int64) * k
    atom = tl.load(indices + at, present, -1)
    found = atom >= 0
    for column in range(PARAMETERS):
        value = tl.load(parameters + atom * PARAMETERS + column, found, float("nan"))
        tl.store(matched + at * PARAMETERS + column, value, present)

    inverse_norm, gain = tl.load(inverse_norms + rows), tl.full((MATCHES, 1), 1, tl.float64)
    if signals.dtype.element_ty == tl.float64:
        gain = tl.load(gains + rows)
    re, im = products((signals, rows, gain, True), unit, tl.maximum(atom, 0), WIDTH, PAIRING, SPAN)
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
