"""Fit our estimators to a known density, and time them beside scikit-learn's."""

import time

import numpy as np
import sklearn.neighbors
from scipy.stats import norm

from flashkernels import FlashSDKDE, KernelDensity

rng = np.random.default_rng(0)
samples, queries = rng.normal(size=(20_000, 4)), rng.normal(size=(2_000, 4))
truth = norm.pdf(queries).prod(axis=1)

h = 0.35
estimators = {
    "scikit-learn": sklearn.neighbors.KernelDensity(bandwidth=h),
    "KernelDensity": KernelDensity(bandwidth=h, precision="float32"),
    "FlashSDKDE, mode='sd_kde'": FlashSDKDE(h, mode="sd_kde"),
    "FlashSDKDE, mode='laplace'": FlashSDKDE(h, mode="laplace"),
}

print(f"{'':30}{'fit and score':>14}{'RMS error of the density':>28}")
for name, estimator in estimators.items():
    estimator.fit(samples[:100]).score_samples(queries[:100])  # the first call compiles
    start = time.perf_counter()
    log_density = estimator.fit(samples).score_samples(queries)
    ms = 1e3 * (time.perf_counter() - start)
    error = np.sqrt(np.mean((np.exp(log_density) - truth) ** 2))
    print(f"{name:30}{ms:11.1f} ms{error:28.2e}")
