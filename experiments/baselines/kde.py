"""The peers' KDE and SD-KDE. Each call returns the log-density at the queries."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from scipy.ndimage import map_coordinates
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KernelDensity
from torch import Tensor

from experiments.harness.study import Method, Unsupported


@dataclass(frozen=True)
class Task:
    """The density of `data` at `queries`, after debiasing if `debias`."""

    data: Tensor
    queries: Tensor
    h: float
    debias: bool

    @property
    def log_constant(self) -> float:
        n, d = self.data.shape
        return math.log(n) + d * math.log(self.h * math.sqrt(math.tau))


# flash-sd-kde's (block_m, block_n, num_warps) for its score pass and for its density pass, by d.
# The first pair is its default, and the others are the fastest of a sweep on an H100.
_FLASH_TILES = {
    16: [
        ((64, 2048, 2), (64, 64, 4)),
        ((256, 4096, 4), (128, 64, 4)),
        ((128, 2048, 4), (128, 64, 4)),
        ((64, 256, 2), (64, 64, 4)),
    ],
    1: [
        ((64, 128, 1), (128, 128, 4)),
        ((64, 128, 1), (16, 1024, 4)),
        ((16, 1024, 4), (32, 256, 2)),
    ],
}


def flash_sd_kde(task: Task) -> Method:
    return Method("flash-sd-kde", partial(_flash, task, 0))


def flash_sd_kde_tuned(task: Task) -> Method:
    tiles = _FLASH_TILES.get(task.data.shape[1], _FLASH_TILES[16])
    return Method(
        "flash-sd-kde tuned", {str(pair): partial(_flash, task, i) for i, pair in enumerate(tiles)}
    )


def _flash(task: Task, choice: int) -> Tensor:
    """Its kernels, without their optional waits or the 1e-12 that its estimator adds."""
    x, q, h, d = task.data, task.queries, task.h, task.data.shape[1]
    if not x.is_cuda or d not in _FLASH_TILES:
        raise Unsupported("flash-sd-kde needs CUDA, and d = 1 or 16")
    peer, score_options, options = _flash_setup(d, choice)
    if d == 16:
        if task.debias:
            x, _ = peer.empirical_sd_kde_triton_nd(x, h, return_tensor=True, **score_options)
        return peer.gaussian_kde_triton_nd(x, q, h, **options).log()
    x = x[:, 0]
    if task.debias:  # its 1-D debiasing takes no bandwidth, so call the kernel beneath
        x = x.add(peer.gaussian_kde_score_triton(x, x, h, **score_options)[0], alpha=h * h / 2)
    return peer.gaussian_kde_triton(x, q[:, 0], h, **options).log()


@cache
def _flash_setup(d: int, choice: int) -> tuple[Any, ...]:
    import kernels.flash_sd_kde as peer

    passes = _FLASH_TILES[d][choice]
    return peer, *(
        {"block_m": m, "block_n": n, "num_warps": w, "synchronize": False} for m, n, w in passes
    )


def flash_laplace(task: Task, fused: bool) -> Method:
    """Its signed densities. Unfused, it finds the correction in torch."""

    def call(**options: int) -> Tensor:
        d = task.data.shape[1]
        if not task.data.is_cuda or d not in _FLASH_TILES:
            raise Unsupported("flash-sd-kde needs CUDA, and d = 1 or 16")
        import flash_sd_kde as peer

        x, q = (points[:, 0] if d == 1 else points for points in (task.data, task.queries))
        evaluate = peer.kde_eval_linearized if fused else peer.kde_eval_linearized_nonfused
        return evaluate(x, q, task.h, **options)

    if fused:
        return Method("flash-sd-kde", call)
    chunks = sorted({min((1 << power) // len(task.queries), len(task.data)) for power in (22, 27)})
    variants = {f"chunks of {size}": partial(call, chunk_size=size) for size in chunks}
    return Method("flash-sd-kde, unfused", variants)


def pykeops(task: Task) -> Method:
    return Method("PyKeOps", partial(_pykeops, task))


def _pykeops(task: Task) -> Tensor:
    from pykeops.torch import LazyTensor

    def exponents(rows: Tensor, columns: Tensor) -> Any:
        return -LazyTensor(rows[:, None]).sqdist(LazyTensor(columns[None]))

    scale = 1 / (task.h * math.sqrt(2))
    z = task.data * scale
    if task.debias:  # one reduction gives the numerator and the denominator
        with_ones = LazyTensor(torch.nn.functional.pad(z, (0, 1), value=1)[None])
        sums = (exponents(z, z).exp() * with_ones).sum(1)
        z = (z + sums[:, :-1] / sums[:, -1:]) / 2
    return exponents(task.queries * scale, z).logsumexp(1)[:, 0] - task.log_constant


def eager_torch(task: Task) -> Method:
    """Blocks of the expanded product, in place in one buffer, at the best of several sizes."""
    powers = (22, 25, 28) if task.data.is_cuda else (19, 21, 23, 25)
    sizes = sorted({_block_rows(task, 1 << power) for power in powers})
    return Method("torch", {f"{rows} rows": partial(_eager, task, rows) for rows in sizes})


def stored_torch(task: Task) -> Method:
    """The same with one block, which is the whole matrix of pairs."""
    return Method("torch, stored", partial(_eager, task, len(task.data)))


def tiled_debias(task: Task, rows: int, columns: int) -> Tensor:
    """The moved samples, from blocks that are cut both ways."""
    scale, centre = math.sqrt(math.log2(math.e)) / task.h, task.data.mean(0)
    z = (task.data - centre) * scale
    totals, buffer = z.new_zeros(len(z), z.shape[1] + 1), z.new_empty(rows * columns)

    def product(block: Tensor, right: Tensor) -> Tensor:
        out = buffer[: len(block) * len(right)].view(len(block), -1)
        return torch.mm(block, right.T, out=out)

    rights = operand(z, right=True).split(columns)
    for block, total in zip(operand(z, right=False).split(rows), totals.split(rows), strict=True):
        for right in rights:
            total += _sums(product, block, right)
    return (z + totals[:, :-1] / totals[:, -1:]) / (2 * scale) + centre


def _eager(task: Task, rows: int) -> Tensor:
    buffer = task.data.new_empty(rows, len(task.data))

    def product(block: Tensor, right: Tensor) -> Tensor:
        return torch.mm(block, right.T, out=buffer[: len(block)])

    return _blocked(task, rows, partial(_sums, product), partial(_log2_sums, product))


def compiled_torch(task: Task) -> Method:
    """The same blocks under torch.compile. Each size compiles anew, so there is one."""
    rows = _block_rows(task, 1 << (28 if task.data.is_cuda else 20))

    @cache
    def steps() -> list[Callable[..., Tensor]]:
        # Or a pool of compilers would still be starting up while samples are taken.
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        torch.compiler.reset()  # or the shapes of earlier points would use up its recompile limit
        compiled = (torch.compile(step, dynamic=False) for step in (_sums, _log2_sums))
        return [partial(step, _fusable_product) for step in compiled]

    return Method("torch.compile", lambda: _blocked(task, rows, *steps()))


def _fusable_product(block: Tensor, right: Tensor) -> Tensor:
    """In one dimension, a form that the compiler fuses with the sums, storing no block."""
    if block.shape[1] == 3:
        return (block[:, :1] - right[:, 0]).square() / -2
    return block @ right.T


def _block_rows(task: Task, pairs: int) -> int:
    n = len(task.data)
    return min(max(pairs // n, 16), n)


def _blocked(
    task: Task, rows: int, sums: Callable[..., Tensor], log2_sums: Callable[..., Tensor]
) -> Tensor:
    """Centred, as the expanded product needs, and in base 2."""
    scale = math.sqrt(math.log2(math.e)) / task.h
    centre = task.data.mean(0)
    z = (task.data - centre) * scale
    if task.debias:
        right = operand(z, right=True)
        totals = torch.cat([sums(block, right) for block in operand(z, right=False).split(rows)])
        z = (z + totals[:, :-1] / totals[:, -1:]) / 2
    right = operand(z, right=True)
    blocks = operand((task.queries - centre) * scale, right=False).split(rows)
    return (
        torch.cat([log2_sums(block, right) for block in blocks]) * math.log(2) - task.log_constant
    )


def operand(z: Tensor, right: bool) -> Tensor:
    """z with two more columns, so that left @ right.T is -|z - z'|^2 / 2."""
    norms, ones = torch.linalg.vecdot(z, z)[:, None] / -2, z.new_ones(len(z), 1)
    return torch.cat([z, ones, norms] if right else [z, norms, ones], 1)


def _sums(product: Callable[..., Tensor], block: Tensor, right: Tensor) -> Tensor:
    """sum p z and sum p. A sample's own term is 1, so no maximum is needed."""
    terms = _exp2_(product(block, right))
    if right.shape[1] == 3 and torch.compiler.is_compiling():
        return torch.stack([(terms * right[:, 0]).sum(1), terms.sum(1)], 1)
    return terms @ right[:, :-1]


def _log2_sums(product: Callable[..., Tensor], block: Tensor, right: Tensor) -> Tensor:
    exponents = product(block, right)
    top = exponents.amax(1, keepdim=True)
    return _exp2_(exponents.sub_(top)).sum(1).log2() + top[:, 0]


def _exp2_(exponents: Tensor) -> Tensor:
    """In place. A CPU is much slower wherever the result would underflow."""
    return (exponents if exponents.is_cuda else exponents.clamp_(min=-80)).exp2_()


def scikit_learn(task: Task) -> Method:
    """On the CPU whatever the device. It has no score, so its `rbf_kernel` does the debiasing."""
    data, queries = task.data.cpu().numpy(), task.queries.cpu().numpy()

    def call() -> Any:
        x = data
        if task.debias:
            blocks = np.array_split(data, math.ceil(len(data) / _block_rows(task, 1 << 22)))
            terms = (rbf_kernel(block, data, gamma=0.5 / task.h**2) for block in blocks)
            x = (data + np.concatenate([p @ data / p.sum(1, keepdims=True) for p in terms])) / 2
        return KernelDensity(bandwidth=task.h).fit(x).score_samples(queries)

    return Method("scikit-learn", call, warms_up=False)


def kdepy(task: Task) -> Method:
    """Its FFT on its default grid, on the CPU whatever the device, then linear interpolation."""
    data, queries = (x.cpu().double().numpy() for x in (task.data, task.queries))
    d = data.shape[1]

    def call() -> Any:
        from KDEpy import FFTKDE

        nodes, values = FFTKDE(bw=task.h).fit(data).evaluate()
        side, nodes = round(len(values) ** (1 / d)), nodes.reshape(-1, d)
        places = (queries - nodes[0]) * ((side - 1) / (nodes[-1] - nodes[0]))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(map_coordinates(values.reshape((side,) * d), places.T, order=1))

    return Method("KDEpy", call)


PEERS = (flash_sd_kde, flash_sd_kde_tuned, pykeops, compiled_torch, eager_torch, scikit_learn)
