"""What users store, and the results that each stored object must go on giving.

To add a release, run this file with that release installed, and commit the new folder:

    python tests/stored/record.py tests/stored/VERSION

Add the parquet file and the Markdown table of a smoke study or two, in its `results` folder. Never
record an old release's folder again: the point is that its files were written by the old code.
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from flashkernels import (
    DictionaryMatcher,
    FlashSDKDE,
    JaggedTensor,
    KernelDensity,
    KeyedJaggedTensor,
    gkr,
)


def numbers(*shape, start=0):
    """Scattered in (-1, 1), and the same in every release of NumPy."""
    whole = np.arange(start, start + np.prod(shape)) ** 2 * 7919 % 1009
    return (whole / 504.5 - 0.999).reshape(shape)


def estimators():
    samples, weights = numbers(20, 3), numbers(20, start=60) + 1
    frame = pd.DataFrame(samples, columns=list("abc"))
    return {
        "kernel_density": KernelDensity(bandwidth="covariance").fit(samples, None, weights),
        "kernel_density_of_a_frame": KernelDensity(bandwidth=2, kernel="cosine").fit(frame),
        "kernel_density_unfitted": KernelDensity(bandwidth=[0.5, 1, 2], precision="float64"),
        "sd_kde": FlashSDKDE().fit(samples.astype(np.float32)),
        "laplace_kde": FlashSDKDE(torch.tensor([1.0, 2, 3]), "laplace", "cpu").fit(samples),
    }


def matchers():
    real, complex_ = numbers(30, 6), numbers(30, 6) + 1j * numbers(30, 6, start=180)
    matcher = DictionaryMatcher(real.astype(np.float32), numbers(30, 2), top_k=2)
    return {
        "matcher": matcher,
        "compressed_matcher": DictionaryMatcher(
            complex_, top_k=3, rank=4, device="cpu", query_chunk_size=2, groups=1
        ),
        "match_result": matcher.match(numbers(2, 6)),
    }


def containers():
    values, lengths = torch.arange(7), torch.tensor([2, 0, 1, 1, 3, 0])
    keyed = KeyedJaggedTensor.from_lengths_sync(["a", "b"], values, lengths, values / 2)
    inverse = (["a", "b"], torch.tensor([[0, 1, 1, 0], [3, 2, 1, 0]]))
    tables = {"Add": torch.arange(15).view(3, 5), "Empty": torch.zeros(2, 0, dtype=torch.int32)}
    return {
        "jagged": JaggedTensor(values, values / 2, offsets=torch.tensor([0, 3, 3, 7])),
        "keyed": keyed,
        "keyed_entry": keyed.to_dict()["b"],
        "keyed_with_a_repeated_key": keyed.permute([1, 0, 1]),
        "keyed_with_variable_strides": KeyedJaggedTensor(
            ["a", "b"], values, None, lengths, None, None, [[1, 1], [3, 1]], inverse_indices=inverse
        ),
        "trace": gkr.JaggedTrace.from_tables({}, tables),
        "babybear_trace": gkr.JaggedTrace.from_tables(tables, tables, gkr.BABYBEAR, 3),
    }


def results(stored):
    """Plain lists and strings, by name."""
    if isinstance(stored, KernelDensity | FlashSDKDE):
        fitted = stored if hasattr(stored, "samples_") else stored.fit(numbers(20, 3))
        queries = numbers(4, 3, start=90)
        if hasattr(fitted, "feature_names_in_"):
            queries = pd.DataFrame(queries, columns=fitted.feature_names_in_)
        found = {"scores": fitted.score_samples(queries), "bandwidth": fitted.bandwidth_}
    elif isinstance(stored, DictionaryMatcher):
        found = vars(stored.match(numbers(5, 6, start=400))) | {"basis": stored.basis}
    elif isinstance(stored, JaggedTensor):
        found = {"values": stored.to_padded_dense(), "weights": stored.to_padded_dense_weights()}
    elif isinstance(stored, KeyedJaggedTensor):
        found = {key: rows.to_padded_dense() for key, rows in stored.to_dict().items()} | {
            "keys": stored.keys(),
            "weights": stored.weights_or_none(),
            "strides": stored.stride_per_key_per_rank() or stored.stride(),
            "inverse": (stored.inverse_indices_or_none() or (None, None))[1],
        }
    elif isinstance(stored, gkr.JaggedTrace):
        point = torch.arange(12).view(3, 4) * 10**8
        found = {"values": gkr.evaluate_columns(stored, point), "buffer": stored.buffer}
    else:
        found = vars(stored)
    return {name: x.tolist() if hasattr(x, "tolist") else x for name, x in found.items()}


if __name__ == "__main__":
    for name, stored in (estimators() | matchers() | containers()).items():
        Path(sys.argv[1], f"{name}.pickle").write_bytes(pickle.dumps(stored))
        Path(sys.argv[1], f"{name}.txt").write_text(f"{results(stored)}\n")
