"""Use every family, first here and then in forked workers, and print whether they agree."""

import multiprocessing

import numpy as np
import torch

from flashkernels import DictionaryMatcher, JaggedTensor, KernelDensity, gkr

POINTS = np.random.default_rng(0).normal(size=(20_000, 2))


def use_every_family(_):
    """Each is large enough for torch to use its threads."""
    trace = gkr.JaggedTrace.from_tables({}, {"table": np.arange(1 << 17).reshape(2, -1)})
    rows = JaggedTensor(torch.arange(1 << 17), lengths=torch.ones(1 << 17, dtype=torch.int32))
    return [
        round(KernelDensity().fit(POINTS).score(POINTS[:100]), 6),
        DictionaryMatcher(POINTS).match(POINTS[:50]).indices.tolist(),
        gkr.evaluate_columns(trace, np.arange(64).reshape(16, 4)).tolist(),
        int(rows.to_padded_dense(2).sum()),
        torch.get_num_threads(),
    ]


if __name__ == "__main__":
    torch.set_num_threads(2)
    expected = use_every_family(None)
    torch.set_num_threads(1)  # which leaves the threads that torch has started
    with multiprocessing.get_context("fork").Pool(2, torch.set_num_threads, [2]) as pool:
        found = pool.map(use_every_family, range(2))
    torch.set_num_threads(2)
    print([*found, use_every_family(None)] == [expected] * 3)
