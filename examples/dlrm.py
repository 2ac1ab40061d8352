"""Train a small DLRM to predict clicks, with the tables updated by a fused optimiser.

The clicks are generated: each id has a hidden effect, which the model must find from its bags.
"""

import torch
from torch import Tensor, nn

from flashkernels import EmbeddingBagCollection, EmbeddingBagConfig, KeyedJaggedTensor, jagged

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
KEYS, ROWS, WIDTH, DENSE, BATCH = ["user", "item", "viewed", "words"], 2000, 16, 4, 512

torch.manual_seed(0)
EFFECTS = torch.randn(len(KEYS), ROWS)


def draw() -> tuple[Tensor, KeyedJaggedTensor, Tensor]:
    """A batch's dense features, its bags of one to three ids, and its clicks."""
    dense, lengths = torch.randn(BATCH, DENSE), torch.randint(1, 4, (len(KEYS) * BATCH,))
    bag = torch.repeat_interleave(lengths)
    ids = (torch.rand(len(bag)) ** 3 * ROWS).long()  # a few are common
    odds = dense[:, 0].index_add(0, bag % BATCH, EFFECTS[bag // BATCH, ids])
    bags = KeyedJaggedTensor(KEYS, ids, lengths=lengths)
    return dense.to(DEVICE), bags.to(DEVICE), odds.sigmoid().bernoulli().to(DEVICE)


class DLRM(nn.Module):
    """A network for the dense features, the products of all pairs of features, and one on top."""

    def __init__(self) -> None:
        super().__init__()
        self.bags = EmbeddingBagCollection([EmbeddingBagConfig(ROWS, WIDTH, key) for key in KEYS])
        self.bottom = nn.Sequential(nn.Linear(DENSE, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        given = WIDTH + (len(KEYS) + 1) ** 2
        self.top = nn.Sequential(nn.Linear(given, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, dense: Tensor, bags: KeyedJaggedTensor) -> Tensor:
        own = self.bottom(dense)
        features = torch.cat([own, self.bags(bags).values()], 1).view(len(own), -1, WIDTH)
        logits: Tensor = self.top(torch.cat([own, (features @ features.mT).flatten(1)], 1))
        return logits[:, 0]


model = DLRM().to(DEVICE)
optimisers = [
    jagged.optim.RowWiseAdagrad(model.bags, lr=0.03),
    torch.optim.Adam([*model.bottom.parameters(), *model.top.parameters()], lr=3e-3),
]
for step in range(301):
    dense, bags, clicks = draw()
    loss = nn.functional.binary_cross_entropy_with_logits(model(dense, bags), clicks)
    model.zero_grad()
    loss.backward()
    for optimiser in optimisers:
        optimiser.step()
    if step % 100 == 0:
        print(f"step {step}: loss {loss.item():.3f} on a new batch")
model.bags.check()
