"""Random tables and batches for them."""

import torch
from hypothesis import strategies as st

from flashkernels import DataType, PoolingType


@st.composite
def cases(draw):
    """The arguments of the tables' configs, and those of a batch. Some keys have no table."""
    torch.manual_seed(draw(st.integers(0, 999)))
    keys, is_weighted = draw(st.permutations(["a", "b", "c", "d"])), draw(st.booleans())
    widths = st.sampled_from(draw(st.sampled_from([[8, 16, 40], [1, 5, 33], [4]])))
    tables = [
        {
            "name": f"table {number}",
            "num_embeddings": draw(st.integers(9, 12)),
            "embedding_dim": draw(widths),
            "data_type": draw(st.sampled_from(DataType)),
            "pooling": PoolingType.SUM if is_weighted else draw(st.sampled_from(PoolingType)),
            "feature_names": draw(
                st.lists(st.sampled_from(keys), min_size=1, max_size=2, unique=True)
            ),
        }
        for number in range(draw(st.integers(1, 3)))
    ]
    batch, strides = {"keys": keys}, [draw(st.sampled_from([1, 3, 35]))] * 4
    if draw(st.booleans()):
        strides = torch.randint(1, 5, (4,)).tolist()
        batch["stride_per_key_per_rank"] = [[stride] for stride in strides]
        rows = [torch.randint(stride, (7,)) for stride in strides]
        batch["inverse_indices"] = keys[::-1], torch.stack(rows[::-1])
    dtype = draw(st.sampled_from([torch.int32, torch.int64]))
    lengths = torch.randint(draw(st.sampled_from([3, 7])), (sum(strides),), dtype=dtype)
    batch["values"] = torch.randint(9, (int(lengths.sum()),), dtype=dtype)
    if is_weighted:
        batch["weights"] = torch.randn(len(batch["values"]))
    if draw(st.booleans()):
        return tables, batch | {"lengths": lengths}
    return tables, batch | {"offsets": torch.cat([lengths[:1] * 0, lengths.cumsum(0, dtype=dtype)])}


def weights_and_tables(module, batch):
    weights = batch.weights().requires_grad_() if module.is_weighted() else None
    return [weights, *module.parameters()]


def gradients_of(output, inputs):
    incoming = torch.randn(output.shape, generator=torch.Generator().manual_seed(0)).to(output)
    return list(torch.autograd.grad(output, [x for x in inputs if x is not None], incoming))
