"""Seeded inputs that try to break an error bound, for the tests of soundness.

Those tests have a short form by default. `SOUNDNESS_ROUNDS=100` draws 100 times as many inputs, and
the run then ends with the counts of the rows that were checked.
"""

import os
from typing import NamedTuple

import numpy as np
import torch

ROUNDS = int(os.environ.get("SOUNDNESS_ROUNDS", "1"))

counted = []  # by the test that is running; conftest.py moves these to its report


class Draw(NamedTuple):
    data: torch.Tensor
    queries: torch.Tensor
    weights: torch.Tensor | None
    scale: float  # a usual distance between neighbours, which suits a bandwidth


def seeds(short):
    return range(short * ROUNDS)


def count(name, rows, kept):
    """Of one input's `rows`, the path called `name` answered `kept`, and those were checked."""
    counted.append((name, (1, int(rows), int(kept))))


def draw(seed, n, m, d, dtype=None):
    """Finite samples (n, d) and queries (m, d), at any scale, each with faults of their own."""
    rng = np.random.default_rng([seed, n, m, d])
    dtype = dtype or (torch.float32, torch.float64)[rng.integers(2)]
    scale = 10 ** rng.uniform(-30, 30) if rng.random() < 0.5 else 1.0
    data, queries = np.split(_ordinary(rng, n + m, d), [n])
    weights = _weights(rng, n)
    is_mild = seed % 3 == 2  # then the samples lie about as far out as the cheapest bounds reach
    if rng.random() < 0.6:
        exponent = rng.uniform(0.5, 3) if is_mild else rng.uniform(2, 17)
        _add_far_crowd(rng, data, queries, weights, 10**exponent)
    if rng.random() < 0.3:
        queries[_some(rng, m)] *= 10 ** rng.uniform(0, 8)
    origin = rng.normal(size=d) * 10 ** rng.uniform(0, 12) * (rng.random() < 0.2)
    data, queries = (data + origin) * scale, (queries + origin) * scale
    for points in (queries,) if is_mild else (data, queries):
        if rng.random() < 0.3:
            points[_some(rng, len(points))] = data[rng.integers(n)]
        if rng.random() < 0.4:
            _fill(rng, points, scale)
    data, queries = (torch.from_numpy(x.clip(-1e37, 1e37)).to(dtype) for x in (data, queries))
    return Draw(data, queries, None if weights is None else torch.from_numpy(weights), scale)


def _ordinary(rng, rows, d):
    points = rng.normal(size=(rows, d)) / d**0.5 * 10 ** rng.uniform(-0.5, 1.5)
    match rng.integers(6):
        case 0:  # heavy tails
            points /= rng.random((rows, 1)) ** rng.choice([1, 4])
        case 1:  # clusters
            centres = rng.normal(size=(rng.integers(2, 6), d)) * 10 ** rng.uniform(0, 4)
            points += centres[rng.integers(len(centres), size=rows)] / d**0.5
        case 2:  # a lattice
            points = points.round()
        case 3:  # one long axis
            points[:, 0] *= 10 ** rng.uniform(0, 3)
    return points


def _weights(rng, n):
    match rng.integers(6):
        case 0:
            return rng.random(n) + 0.01
        case 1:
            return 10 ** rng.uniform(-30, 30, n)
        case 2:  # next to no weight, or none, on most samples
            weights = np.full(n, rng.choice([0, 1e-300, 1e-30]))
            weights[_some(rng, n)] = 1
            return weights
    return None


def _add_far_crowd(rng, data, queries, weights, distance):
    """A few samples far out, with queries beside them. Rounding can merge those into one point."""
    d = data.shape[1]
    centre = rng.normal(size=d) / d**0.5 * distance
    samples, beside = _some(rng, len(data)), _some(rng, len(queries))
    for points, rows in ((data, samples), (queries, beside)):
        points[rows] = centre + rng.normal(size=(len(rows), d)) / d**0.5 * rng.choice([0, 1, 5, 30])
    if weights is not None and rng.random() < 0.7:
        weights *= rng.choice([0, 1e-8, 1e-40]) / weights.max()
        weights[samples] = 1


def _fill(rng, points, scale):
    """A code for a missing value, in whole rows or in one column."""
    value = rng.choice([-9999, 1e9, 1e12, -1e20, 9.97e36, scale * 10 ** rng.uniform(2, 18)])
    columns = slice(None) if rng.random() < 0.5 else rng.integers(points.shape[1])
    points[_some(rng, len(points)), columns] = value


def _some(rng, rows):
    """One row, a few, or a good share of them."""
    size = rng.choice([1, 1, 3, rows // 10, rows // 2, 3 * rows // 4])
    return rng.choice(rows, min(max(size, 1), rows), replace=False)
