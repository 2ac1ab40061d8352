"""The fields of each match, from its index, on a CPU."""

import torch
from torch import Tensor

from flashkernels._pairs.search.cells import REAL, pairing, real_columns
from flashkernels._pairs.search.cpu.steps import Array, cosine, to_unit
from flashkernels._runtime.arrays import host_buffer
from flashkernels._runtime.jit import cached_kernel
from flashkernels._runtime.threads import for_ranges
from flashkernels.matching._atoms import Atoms, Outputs


def report(atoms: Atoms, signals: Tensor, outputs: Outputs) -> None:
    (m, k), width, kind = outputs.indices.shape, atoms.points.width, pairing(atoms.points, signals)
    tensors = (signals, atoms.points.unit, atoms.inverse_roots, atoms.parameters, *outputs)
    arrays = [real_columns(tensor).numpy() for tensor in tensors]

    def task(start: int, stop: int) -> None:
        parts = host_buffer((1 if kind == REAL else 2, width), torch.float64)
        _report(*arrays, parts, kind, start, stop)

    for_ranges(task, m, 8 * (k + 1) * (width + 32))


@cached_kernel()
def _report(
    signals: Array, unit: Array, inverse_roots: Array, parameters: Array,
    matched: Array, indices: Array, scores: Array, scales: Array, densities: Array,
    parts: Array, kind: int, start: int, stop: int,
) -> None:  # fmt: skip
    for row in range(start, stop):
        own_root = to_unit(signals, row, kind, parts)
        for place in range(indices.shape[1]):
            atom = indices[row, place]
            if own_root > 0:
                re, im, score = cosine(parts, unit[atom])
            else:  # 0 for a zero signal, and NaN for one that is not finite
                re = im = score = own_root
            root = own_root * inverse_roots[atom]
            scores[row, place] = 1.0 if score > 1 else score
            densities[row, place] = score * root * root
            scales[row, len(parts) * place] = re * root * root
            if len(parts) == 2:
                scales[row, 2 * place + 1] = im * root * root
            for column in range(parameters.shape[1]):
                matched[row, place, column] = parameters[atom, column] if atom >= 0 else own_root
