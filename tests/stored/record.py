"""What users store, and the results that each stored object must go on giving.

To add a release, run this file with that release installed, and commit the new folder:

    python tests/stored/record.py tests/stored/VERSION

Add the parquet file and the Markdown table of a smoke study or two, in its `results` folder. Never
record an old release's folder again: the point is that its files were written by the old code.
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from flashkernels import (
    DataType,
    DictionaryMatcher,
    EmbeddingBagCollection,
    EmbeddingBagConfig,
    FlashSDKDE,
    JaggedTensor,
    KernelDensity,
    KeyedJaggedTensor,
    KeyedTensor,
    NearestNeighbors,
    PoolingType,
    gaussian_kde,
    gkr,
    jagged,
    neighbors,
)
from flashkernels.gkr import logup

COMMITMENT = b"a root"


def numbers(*shape, start=0):
    """Scattered in (-1, 1), and the same in every release of NumPy."""
    whole = np.arange(start, start + np.prod(shape)) ** 2 * 7919 % 1009
    return (whole / 504.5 - 0.999).reshape(shape)


def estimators():
    samples, weights = numbers(20, 3), numbers(20, start=60) + 1
    frame = pd.DataFrame(samples, columns=list("abc"))
    cylinder = {"period": [2, None, None], "bounds": ([None, -1, None], None)}
    sphere = {"metric": "haversine", "precision": "float64"}
    return {
        "kernel_density": KernelDensity(bandwidth="covariance").fit(samples, None, weights),
        "kernel_density_of_a_frame": KernelDensity(bandwidth=2, kernel="cosine").fit(frame),
        "kernel_density_unfitted": KernelDensity(bandwidth=[0.5, 1, 2], precision="float64"),
        "sd_kde": FlashSDKDE().fit(samples.astype(np.float32)),
        "laplace_kde": FlashSDKDE(torch.tensor([1.0, 2, 3]), "laplace", "cpu").fit(samples),
        "kernel_density_with_bounds": KernelDensity(bandwidth=0.5, bounds=(-1, 1)).fit(samples),
        "kernel_density_with_a_period": KernelDensity(bandwidth=0.5, **cylinder).fit(samples),
        "kernel_density_on_a_sphere": KernelDensity(bandwidth=0.3, **sphere).fit(samples[:, :2]),
        "sd_kde_with_bounds": FlashSDKDE(bounds=(-1, 1), precision="float64").fit(samples),
        "sd_kde_with_a_period": FlashSDKDE(period=2, precision="float64").fit(samples),
        "plain_kde_on_a_sphere": FlashSDKDE(0.3, "kde", **sphere).fit(samples[:, :2]),
        "gaussian_kde": gaussian_kde(samples.T, "silverman", weights),
    }


def matchers():
    real, complex_ = numbers(30, 6), numbers(30, 6) + 1j * numbers(30, 6, start=180)
    matcher = DictionaryMatcher(real.astype(np.float32), numbers(30, 2), top_k=2)
    return {
        "matcher": matcher,
        "compressed_matcher": DictionaryMatcher(
            complex_, top_k=3, rank=4, device="cpu", query_chunk_size=2, groups=1
        ),
        "matcher_with_a_basis": DictionaryMatcher(real, top_k=2, basis=numbers(6, 3, start=500)),
        "match_result": matcher.match(numbers(2, 6)),
    }


def indexes():
    points = numbers(12, 3)
    frame = pd.DataFrame(points, columns=list("abc"))
    grown = neighbors.Index(points.astype(np.float32))
    grown.add(numbers(3, 3, start=200))
    grown.add(numbers(1, 3, start=300).astype(np.float32))
    metrics = ("euclidean", "cosine", "inner_product")
    return {f"index_{x}": neighbors.Index(points.astype(np.float32), x) for x in metrics} | {
        "index_of_integers": neighbors.Index((points * 100).astype(np.int16)),
        "index_of_large_integers": neighbors.Index((points * 2**40).astype(np.int64)),
        "index_of_a_frame": neighbors.Index(frame, device="cpu"),
        "index_after_add": grown,
        "nearest_neighbors": NearestNeighbors(3).fit(points),
        "nearest_neighbors_of_a_frame": NearestNeighbors(2, metric="cosine").fit(frame),
        "nearest_neighbors_unfitted": NearestNeighbors(4, metric="l2"),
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
        "keyed_tensor": KeyedTensor(["a", "b"], [1, 2], torch.arange(6.0).view(3, 2), key_dim=0),
        "trace": gkr.JaggedTrace.from_tables({}, tables),
        "babybear_trace": gkr.JaggedTrace.from_tables(tables, tables, gkr.BABYBEAR, 3),
    }


def new_bags():
    """Two tables that share a key, and start with random rows."""
    tables = [
        EmbeddingBagConfig(7, 2, "item", feature_names=["a", "b"]),
        EmbeddingBagConfig(7, 3, "shop", DataType.FP16, ["b"], pooling=PoolingType.MEAN),
    ]
    return EmbeddingBagCollection(tables, device="cpu")


def bags():
    """Their rows are eighths, so that every sum is exact."""
    weighted = EmbeddingBagCollection([EmbeddingBagConfig(7, 2, "a")], True, "cpu", sparse=True)
    modules = {"bags": new_bags(), "weighted_bags": weighted}
    for module in modules.values():
        for table in module.parameters():
            table.detach().copy_(torch.from_numpy(numbers(*table.shape) * 8).round() / 8)
    return modules


def optimisers():
    """Each with its bags, after one step."""
    pairs = {}
    for name in ("SGD", "Adagrad", "RowWiseAdagrad", "SparseAdam"):
        module = bags()["weighted_bags"]
        pair = pairs[f"optimiser_{name.lower()}"] = module, getattr(jagged.optim, name)(module, 0.5)
        stepped(*pair)
    return pairs


def stepped(module, optimiser):
    """The tables after one more step, to the four decimals that every processor agrees on."""
    ids = torch.tensor([3, 1, 3, 6])
    module(KeyedJaggedTensor(["a"], ids, ids / 2, torch.tensor([1, 3]))).values().sum().backward()
    optimiser.step()
    return {name: x.double().round(decimals=4) for name, x in module.state_dict().items()}


def lookups():
    """`Cpu` looks digits up in `Digits`, and passes the numbers that they spell to `Memory`."""
    main, preprocessed = logup.main, logup.preprocessed
    tables = (
        {"Digits": [[0, 1, 2, 3]]},
        {
            "Cpu": [[3, 1, 3, 0, 3], [0, 2, 2, 1, 0]],
            "Digits": [[3, 2, 2, 3]],
            "Memory": [[3, 9, 11, 4], [1, 0, 0, 0]],
        },
    )
    number = sum(4**i * main(i) for i in range(2))
    return tables, {
        "Cpu": [logup.send(0, [main(0)]), logup.send(0, [main(1)]), logup.send(5, [number - 1, 7])],
        "Digits": [logup.receive(0, [preprocessed(0)], main(0))],
        "Memory": [logup.receive(5, [main(0) - 1, 7], main(1) + 1)],
    }


def queries_for(fitted):
    queries = numbers(4, fitted.n_features_in_, start=90)
    if hasattr(fitted, "feature_names_in_"):
        return pd.DataFrame(queries, columns=fitted.feature_names_in_)
    return queries


def pooled_by(module):
    ids, lengths = torch.arange(7), torch.tensor([2, 0, 1, 4])
    pooled = module(KeyedJaggedTensor(["a", "b"], ids, ids / 2, lengths))
    gradients = torch.autograd.grad(pooled.values().sum(), list(module.parameters()))
    return pooled.to_dict() | {"gradients": [f"{x.layout}, {x.dtype}" for x in gradients]}


def results(stored):
    """Plain lists and strings, by name."""
    if isinstance(stored, KernelDensity | FlashSDKDE):
        fitted = stored if hasattr(stored, "samples_") else stored.fit(numbers(20, 3))
        scores = fitted.score_samples(queries_for(fitted))
        found = {"scores": scores, "bandwidth": fitted.bandwidth_}
    elif isinstance(stored, gaussian_kde):
        found = {"scores": stored.logpdf(numbers(3, 4, start=90)), "factor": stored.factor}
    elif isinstance(stored, tuple):
        found = stepped(*stored)
    elif isinstance(stored, NearestNeighbors):
        fitted = stored if hasattr(stored, "index_") else stored.fit(numbers(12, 3))
        distances, indices = fitted.kneighbors(queries_for(fitted))
        found = {"distances": distances, "indices": indices, "own": fitted.kneighbors()[1]}
    elif isinstance(stored, neighbors.Index):
        values, indices = stored.search(numbers(2, 3, start=90), 3)
        single, _ = stored.search(numbers(1, 3).astype(np.float32), 1)
        found = {"values": values, "indices": indices, "points": stored.points}
        found |= {"metric": stored.metric, "type for float32 queries": str(single.dtype)}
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
    elif isinstance(stored, KeyedTensor):
        found = stored.to_dict()
    elif isinstance(stored, EmbeddingBagCollection):
        found = pooled_by(stored)
    elif isinstance(stored, logup.Interaction):
        found = {"kind": stored.kind, "values": repr(stored.values)}
        found |= {"multiplicity plus 1": repr(stored.multiplicity + 1)}
    elif isinstance(stored, gkr.JaggedTrace):
        point = torch.arange(12).view(3, 4) * 10**8
        found = {"values": gkr.evaluate_columns(stored, point), "buffer": stored.buffer}
    else:
        found = vars(stored)
    return {name: x.tolist() if hasattr(x, "tolist") else x for name, x in found.items()}


def record_proofs(folder):
    """Each proof as JSON, and beside it a pickle of what was proved and of what came back."""
    folder.mkdir()
    for field in (gkr.KOALABEAR, gkr.BABYBEAR):
        tables, interactions = lookups()
        trace = gkr.JaggedTrace.from_tables(*tables, field, device="cpu")
        proof = logup.prove(trace, interactions, COMMITMENT)
        opening = logup.verify(proof, trace.shapes, interactions, COMMITMENT, field)
        path = folder / f"{field.name.lower()}.json"
        path.write_text(json.dumps(proof) + "\n")
        path.with_suffix(".pickle").write_bytes(pickle.dumps((trace, interactions, proof, opening)))


def record(folder):
    folder.mkdir()
    interaction = {"interaction": lookups()[1]["Cpu"][-1]}
    everything = estimators() | matchers() | indexes() | containers() | bags() | interaction
    for name, stored in (everything | optimisers()).items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(stored))
        (folder / f"{name}.txt").write_text(f"{results(stored)}\n")
    torch.save(everything["bags"].state_dict(), folder / "bags.pt")
    record_proofs(folder / "proofs")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
