"""Every family works with the library's own requirements alone. `.ci/wheel` runs this."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import torch

from flashkernels import (
    DictionaryMatcher,
    FlashSDKDE,
    KernelDensity,
    KeyedJaggedTensor,
    gkr,
    neighbors,
)

assert not any(
    map(find_spec, ["experiments", "plots", "hydra", "matplotlib", "pandas", "snakemake"])
)

samples = np.array([[-1.0], [0.0], [1.0]])
for estimator in (KernelDensity(), FlashSDKDE(1.0, "kde")):
    np.testing.assert_allclose(estimator.fit(samples).score_samples([[100.0]]), -4902.517551, 1e-5)
assert DictionaryMatcher(np.eye(2)).match(np.array([1.0, 2.0])).indices.tolist() == [1]
assert neighbors.Index(samples).search([[0.8]], 2)[1].tolist() == [[2, 1]]

trace = gkr.JaggedTrace.from_tables({}, {"table": torch.tensor([[5, 7]])})
assert gkr.evaluate_columns(trace, torch.tensor([[2, 0, 0, 0]])).tolist() == [[9, 0, 0, 0]]

features = KeyedJaggedTensor(["a"], torch.tensor([5, 3, 7]), lengths=torch.tensor([1, 2]))
assert features.to_dict()["a"].offsets().tolist() == [0, 1, 3]

command = [sys.executable, "-m", "flashkernels", "reproduce", "nowhere"]
refusal = subprocess.run(command, capture_output=True, text=True)
assert refusal.returncode == 2
assert "flashkernels[paper]" in refusal.stderr
assert "snakemake" in refusal.stderr
