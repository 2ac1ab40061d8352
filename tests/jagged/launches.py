"""Launches that `tests.compile_only` compiles."""

import torch

from flashkernels import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor
from flashkernels.jagged import optim


def launch_all(n, m):
    lengths = torch.ones(2 * n + 1, dtype=torch.int32)[n % 2 :][: 2 * n]
    values = torch.ones(2 * n, 3, requires_grad=True)
    for strides in (None, [[n - 1], [n + 1]]):
        keyed = KeyedJaggedTensor(["a", "b"], values.detach(), None, lengths, None, None, strides)
        keyed.to_dict()["a"].offsets(), keyed.permute([1, 0])
    entry = KeyedJaggedTensor(["a"], values, lengths=lengths)["a"]
    for width in (1 + m % 2, 5 + m % 7, 100 + m):
        entry.to_padded_dense(width, -1.5).sum().backward()
    ids = torch.zeros(2 * n + 1, dtype=torch.int64)[n % 2 :][: 2 * n]
    inverse = ["a", "b"], torch.zeros(2, m, dtype=torch.int32)
    weighted = values[:, 0], lengths, None, None, [[n - 1], [n + 1]]
    for width, kind, batch in [
        (128, "FP32", KeyedJaggedTensor(["a", "b"], ids, lengths=lengths)),
        (5, "BF16", KeyedJaggedTensor(["a", "b"], ids, *weighted, inverse_indices=inverse)),
    ]:
        config = EmbeddingBagConfig(3, width, "table", kind, ["a", "b"])
        bags = EmbeddingBagCollection([config], width == 5)
        bags(batch).values().sum().backward()
        optimiser = (optim.SparseAdam if width == 5 else optim.RowWiseAdagrad)(bags)
        optimiser.zero_grad()
        bags(batch).values().sum().backward()
        optimiser.step()
