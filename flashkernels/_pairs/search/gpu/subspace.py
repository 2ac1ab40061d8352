"""Long points that lie close to a small subspace, as fingerprints do, are screened within it.

With an orthonormal basis B, a unit point is a = B c + r, and <a, x> = <c, B' x> + <r, x>. The
screen takes the first product alone. The second is at most the length of r, which is measured.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from flashkernels._pairs.halves import compounded, product_roundoffs, split
from flashkernels._pairs.halves.gpu import HALF_GAIN, halved, load_chunk, product, store_chunk
from flashkernels._pairs.search.gpu.operands import MIXED, REAL, load_parts, measure_and_store
from flashkernels._pairs.tensor_cores import tensor_cores_of
from flashkernels._runtime.launch import kernel

RANK, DEPTH = tl.constexpr(64), tl.constexpr(32)  # the subspace's, and the columns in one product
_LARGEST_RESIDUAL = 2e-5  # more would leave too many cells to settle
_SAMPLE = 4096  # of the points, from which the basis is found
_BLOCK_ENTRIES = 1 << 22


class Subspace(NamedTuple):
    basis: Tensor  # (width, RANK), in float64
    halves: Tensor  # the same, as (chunks, RANK, 2 DEPTH)
    error: float  # of <c, B' x> as a value of <a, x>, where `project_queries` gives B' x


def find(unit: Tensor) -> Subspace | None:
    """One that holds all the unit points closely enough, if they are long and there is one."""
    (n, width), rank, depth = unit.shape, RANK.value, DEPTH.value
    if width <= 2 * rank or n <= 2 * rank:
        return None
    sample = unit[:: n // _SAMPLE + 1]
    generator = torch.Generator().manual_seed(0)
    mixtures = torch.randn(len(sample), rank, generator=generator, device="cpu").to(unit)
    # A step of the power method brings random mixtures of points near the singular vectors.
    rough = torch.linalg.qr(sample.T @ mixtures).Q
    basis = torch.linalg.qr(sample.T @ torch.linalg.qr(sample @ rough).Q).Q

    residual = total_size = 0.0
    for block in unit.split(_BLOCK_ENTRIES // width + 1):
        coordinates = block @ basis
        residuals = torch.addmm(block, coordinates, basis.T, alpha=-1).norm(dim=1)
        if not (largest := float(residuals.max())) <= _LARGEST_RESIDUAL:  # or is NaN
            return None
        residual = max(residual, largest)
        total_size = max(total_size, float(coordinates.norm(1, dim=1).max()))

    # Each coordinate of a query is a product of unit vectors, and its error counts |c_j| times.
    each = compounded(product_roundoffs(width, depth, tensor_cores_of(unit.device)))
    chunks = pad(basis, (0, 0, 0, -width % depth)).view(-1, depth, rank).mT
    # Kernels are compiled for an error, so that takes few values.
    return Subspace(basis, split(chunks), 2.0 ** math.ceil(math.log2(residual + total_size * each)))


@triton.jit
def _less_product(total, entries, basis):
    """Triton would fold an addition into the tensor cores' own, which truncates."""
    return total - product(halved(entries), basis, DEPTH)


@kernel(sizes="m", unaligned="queries")
def project_queries(
    queries, basis, halves, gains, inverse_norms, m,
    WIDTH: tl.constexpr, PAIRING: tl.constexpr, ROWS: tl.constexpr,
):  # fmt: skip
    """As `operands.pack_queries`, but `halves` gets one chunk a part: -B' x, for the unit x."""
    parts: tl.constexpr = 1 if PAIRING == REAL else 2
    start = tl.program_id(0).to(tl.int64) * ROWS
    rows, columns = tl.arange(0, ROWS)[:, None], tl.arange(0, DEPTH)[None, :]
    queries += start * (2 * WIDTH if PAIRING == MIXED else WIDTH)
    present = rows < m - start
    gain, scale = measure_and_store(
        queries, gains + start, inverse_norms + start, rows, present, columns, WIDTH, PAIRING
    )

    of_p, of_q = tl.zeros((ROWS, RANK), tl.float32), tl.zeros((ROWS, RANK), tl.float32)
    for first in range(0, WIDTH, DEPTH):
        p, q = load_parts(queries, rows, gain, present, first + columns, WIDTH, PAIRING)
        vectors = load_chunk(basis + 2 * (first * RANK + tl.arange(0, RANK) * DEPTH), DEPTH, True)
        of_p = _less_product(of_p, p * scale, vectors)
        if parts == 2:
            of_q = _less_product(of_q, q * scale, vectors)

    halves += (start + rows) * (parts * 2 * RANK) + tl.arange(0, RANK)[None, :]
    store_chunk(halves, of_p * (1 / HALF_GAIN), RANK)
    if parts == 2:
        store_chunk(halves + 2 * RANK, of_q * (1 / HALF_GAIN), RANK)
