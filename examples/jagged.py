"""Split a batch of sparse features by key, and pool an embedding for each."""

import torch

from flashkernels import KeyedJaggedTensor

# Three users. The first viewed items 4 and 7, the second none, and the third item 1.
batch = KeyedJaggedTensor.from_lengths_sync(
    keys=["viewed", "bought"],
    values=torch.tensor([4, 7, 1, 7, 2, 3]),
    lengths=torch.tensor([2, 0, 1, 1, 2, 0]),
).to("cuda" if torch.cuda.is_available() else "cpu")

bags = torch.nn.EmbeddingBag(10, 4, include_last_offset=True, device=batch.device())
for key, feature in batch.to_dict().items():
    pooled = bags(feature.values(), feature.offsets())
    print(key, feature.to_padded_dense(2, -1).tolist(), "pools to", tuple(pooled.shape))
