"""scikit-learn's estimator on real data, where a part of the samples says little about its tree."""

import time
from typing import Any

import numpy as np
from sklearn.neighbors import KernelDensity

from flashkernels.bench import Method

_RTOL = 1e-4  # a tenth of our own tolerance
_LEAF_SIZES = (40, 400, 1500)  # the first is its default
_TRIAL_SHARE = 1 / 50  # of the queries


def fit_and_score(data: Any, queries: Any, **options: Any) -> Method:
    """At the leaf size for which a whole fit and some of the queries predict the shortest call."""
    is_tried = np.random.default_rng(0).permutation(len(queries)) <= _TRIAL_SHARE * len(queries)

    def predicted_seconds(tree: KernelDensity) -> float:
        started = time.perf_counter()
        tree.fit(data)
        fitted = time.perf_counter()
        tree.score_samples(queries[is_tried])
        return fitted - started + (time.perf_counter() - fitted) / _TRIAL_SHARE

    trees = (KernelDensity(leaf_size=size, rtol=_RTOL, **options) for size in _LEAF_SIZES)
    best = min(trees, key=predicted_seconds)
    label = f"leaf_size={best.leaf_size}, rtol={_RTOL:g}"
    variants = {label: lambda: best.fit(data).score_samples(queries)}
    return Method("scikit-learn", variants, warms_up=False, seconds=60)
