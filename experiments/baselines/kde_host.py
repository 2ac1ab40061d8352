"""The KDE peers that run on the CPU whatever the device: scikit-learn's tree and KDEpy's FFT."""

import math
import time
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.neighbors import KernelDensity
from torch import Tensor

from experiments.baselines.kde import Task
from flashkernels.bench import Method

_RTOL = 1e-4  # a tenth of our own tolerance
_LEAF_SIZES = (40, 400, 1500, 4000)  # the first is its default
# A trial takes this share of the queries, but no fewer than the first batch, or ends after so long.
_TRIAL_SHARE, _FIRST_BATCH, _TRIAL_SECONDS = 1 / 50, 16, 0.1
_TRIAL_SAMPLES = 1 << 17  # beyond which a fit alone takes seconds
# The fewest and the most along each axis. KDEpy's default has 10 in 3-D.
_NODES = {1: (1 << 14, 1 << 20), 2: (1024, 4096), 3: (128, 128)}


def tuned_tree(data: Any, queries: Any, **options: Any) -> tuple[str, KernelDensity]:
    """A label, and the estimator at the leaf size that predicts the shortest fit and score."""
    count = max(math.ceil(_TRIAL_SHARE * len(queries)), _FIRST_BATCH)
    tried = queries[np.random.default_rng(0).permutation(len(queries))[:count]]

    def predicted_seconds(tree: KernelDensity) -> float:
        started = time.perf_counter()
        tree.fit(data[:_TRIAL_SAMPLES])
        fitted, done, scoring = time.perf_counter(), 0, 0.0
        while done < len(tried) and scoring < _TRIAL_SECONDS:
            done += len(tree.score_samples(tried[done : max(2 * done, _FIRST_BATCH)]))
            scoring = time.perf_counter() - fitted
        return fitted - started + scoring * len(queries) / done

    trees = (KernelDensity(leaf_size=size, rtol=_RTOL, **options) for size in _LEAF_SIZES)
    best = min(trees, key=predicted_seconds)
    return f"leaf_size={best.leaf_size}, rtol={_RTOL:g}", best


def scikit_learn(task: Task, seconds: float | None = None) -> Method:
    """It has no score, so its `rbf_kernel` does the debiasing."""
    data, queries, h = task.data.cpu().numpy(), task.queries.cpu().numpy(), task.bandwidth
    label, tree = tuned_tree(data, queries, bandwidth=h)

    def call() -> Any:
        x = data
        if task.debias:
            blocks = np.array_split(data, math.ceil(len(data) / max((1 << 22) // len(data), 16)))
            terms = (rbf_kernel(block, data, gamma=0.5 / h**2) for block in blocks)
            x = (data + np.concatenate([p @ data / p.sum(1, keepdims=True) for p in terms])) / 2
        return tree.fit(x).score_samples(queries)

    return Method("scikit-learn", {label: call}, warms_up=False, seconds=seconds)


def weighted_tree(task: Task, weights: Tensor) -> Method:
    """scikit-learn's fit and score, with the task's kernel."""
    data, queries, w = (x.cpu().numpy() for x in (task.data, task.queries, weights))
    tree = KernelDensity(bandwidth=task.bandwidth, kernel=task.kernel, rtol=_RTOL)
    return Method(
        "scikit-learn",
        lambda: tree.fit(data, sample_weight=w).score_samples(queries),
        warms_up=False,
    )


def kdepy_sheather_jones(data: Any) -> Method:
    """For values that span 12 or more, of whose width KDEpy gives half: see docs/kde.md."""

    def call() -> float:
        from KDEpy.bw_selection import improved_sheather_jones

        return 2 * float(improved_sheather_jones(data[:, None]))

    return Method("KDEpy", call)


def kdepy(task: Task) -> Method:
    """Its FFT on a fine grid, with three nodes to a bandwidth if that fits, then interpolation."""
    data, queries = (x.cpu().double().numpy() for x in (task.data, task.queries))
    wanted, d = 3 * np.ptp(data, axis=0).max() / task.bandwidth, data.shape[1]
    shape = (int(np.clip(2 ** np.ceil(np.log2(wanted)), *_NODES[d])),) * d

    def call() -> Any:
        from KDEpy import FFTKDE

        nodes, values = FFTKDE(bw=task.bandwidth).fit(data).evaluate(shape)
        first, last = nodes.reshape(len(values), -1)[[0, -1]]
        places = (queries - first) * ((shape[0] - 1) / (last - first))
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.log(map_coordinates(values.reshape(shape), places.T, order=1))

    return Method("KDEpy", {f"{shape[0]} nodes an axis": call}, warms_up=False)
