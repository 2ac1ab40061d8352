"""Each column's dot product with the eq table, as one int8 matrix product over the trace's bytes.

Cell i of a chunk is the sum of its bytes b[4 i + j] 256^j. So the chunk's product with `low`
is that of its bytes with the weights 256^j low[i] mod p, whose four coefficients have four signed
digits each: 16 columns of int8. No cell is reduced mod p, and the sums are exact, because 4 LOW
products of at most 2^14 fit in int32.

Triton multiplies signed bytes, so each byte has 128 taken off. That takes 0x80808080 off each cell,
and, since the low table sums to 1, the same off the chunk's result.
"""

import triton
import triton.language as tl

from flashkernels._runtime.launch import kernel
from flashkernels.gkr.gpu import arithmetic as f


@triton.jit
def _joined(sums, FIELD: tl.constexpr):
    """The elements whose digits have these sums, (rows, 16), with the bytes' offset put back."""
    digits = sums.reshape(sums.shape[0], 4, 4).to(tl.int64)
    value = tl.sum(digits << 8 * tl.arange(0, 4), 2) + tl.where(tl.arange(0, 4) == 0, 0x80808080, 0)
    # Adding a multiple of p makes it positive.
    return f.unpack((value + (FIELD.p << 26)).to(tl.uint64) % FIELD.p)


@kernel(sizes="chunks high_rows batch", unaligned="cells")
def chunk_terms(
    cells, starts, sizes, places, digits, high, terms, chunks, high_rows, batch,
    FIELD: tl.constexpr, LOW: tl.constexpr, ALIGNMENT: tl.constexpr,
    POINTS: tl.constexpr, CHUNKS: tl.constexpr, STEP: tl.constexpr,
):  # fmt: skip
    """terms[point, chunk] = high[point, the chunk's place] times the sum of cells[i] low[point, i].

    Programs that share their chunks start together, so further points read them from the cache.
    """
    groups = tl.cdiv(batch, POINTS)
    first_point = (tl.program_id(0) % groups).to(tl.int64) * POINTS
    first_chunk = (tl.program_id(0) // groups).to(tl.int64) * CHUNKS
    chunk = first_chunk + tl.arange(0, CHUNKS)
    start, size = (
        tl.load(starts + chunk, chunk < chunks, 0),
        tl.load(sizes + chunk, chunk < chunks, 0),
    )
    start = tl.multiple_of((cells + start).to(tl.pointer_type(tl.int8)), 4 * ALIGNMENT)
    size = size // ALIGNMENT * (4 * ALIGNMENT)
    # A last group that is not full repeats the last point.
    columns = tl.minimum(16 * first_point + tl.arange(0, 16 * POINTS), 16 * batch - 1)

    sums = tl.zeros((CHUNKS, 16 * POINTS), tl.int32)
    for first in range(0, 4 * LOW, STEP):
        at = first + tl.arange(0, STEP)
        data = tl.load(start[:, None] + at[None, :], at[None, :] < size[:, None], 0)
        weights = tl.load(digits + columns[None, :] * (4 * LOW) + at[:, None])
        sums = tl.dot(data ^ -128, weights, sums, out_dtype=tl.int32)

    pair = tl.arange(0, CHUNKS * POINTS)
    chunk, point = first_chunk + pair // POINTS, first_point + pair % POINTS
    present = (chunk < chunks) & (point < batch)
    factor = f.load(high, point * high_rows + tl.load(places + chunk, present, 0), present)
    term = f.times(_joined(sums.reshape(CHUNKS * POINTS, 16), FIELD), factor, FIELD)
    f.store(terms, point * chunks + chunk, term, present)


@kernel(sizes="chunks columns")
def column_sums(terms, bounds, values, chunks, columns, P: tl.constexpr, STEP: tl.constexpr):
    """values[point, column] = the sum of the column's terms, mod P."""
    program, coefficients = tl.program_id(0).to(tl.int64), tl.arange(0, 4)
    point, column = program // columns, program % columns
    stop = tl.load(bounds + column + 1)
    sums = tl.zeros((STEP, 4), tl.uint64)
    for first in range(tl.load(bounds + column), stop, STEP):
        chunk = first + tl.arange(0, STEP)[:, None]
        at = terms + 4 * (point * chunks + chunk) + coefficients[None, :]
        sums += tl.load(at, chunk < stop, 0).to(tl.uint64)
    tl.store(values + 4 * program + coefficients, (tl.sum(sums, 0) % P).to(tl.int32))
