"""Map the decay time of a noisy volume by matching it against a dictionary of decays."""

import time

import numpy as np

from flashkernels import DictionaryMatcher

echo_times = np.linspace(5, 300, 48)
grid = np.geomspace(10, 500, 2000)
atoms = np.exp(-echo_times / grid[:, None]).astype(np.float32)

rng = np.random.default_rng(0)
true_t2 = rng.uniform(40, 200, size=(64, 64, 32))
phase = np.exp(1j * rng.uniform(-np.pi, np.pi, size=(64, 64, 32, 1)))
volume = phase * np.exp(-echo_times / true_t2[..., None])
volume = (volume + rng.normal(scale=0.005, size=volume.shape)).astype(np.complex64)
mask = np.zeros(true_t2.shape, bool)
mask[8:-8, 8:-8] = True

matcher = DictionaryMatcher(atoms, parameters=grid, rank=8)
matcher.match(volume[0, 0])  # the first call compiles
start = time.perf_counter()
result = matcher.match(volume, mask)
seconds = time.perf_counter() - start

assert result.parameters is not None
t2 = result.parameters[..., 0, 0].numpy()  # the best atom's first parameter
print(f"{mask.sum():,} voxels in {seconds:.3f} s")
print(f"median error of T2: {np.median(np.abs(t2 / true_t2 - 1)[mask]):.2%}")
