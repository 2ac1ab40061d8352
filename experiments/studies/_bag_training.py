"""A training step of embedding bags: the forward pass, a loss, its gradient and the update."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import flashkernels
from experiments.baselines import bag_steps
from experiments.baselines.bag_steps import EPSILON, Trainer, Training
from experiments.baselines.bags import collection
from experiments.studies import _jagged
from experiments.studies._jagged import OURS
from flashkernels.bench import Case, Columns, Method

JOINED = "torch, joined"
# Each task's optimiser. All but "training", which is a DLRM's, take a sum of squares as their loss.
OPTIMISERS = {
    "sgd": "SGD", "adagrad": "Adagrad", "row_wise": "RowWiseAdagrad", "adam": "SparseAdam",
    "training": "SGD",
}  # fmt: skip
_RATE, _DLRM_RATE = 1e-4, 1e-3
_DENSE, _HIDDEN = 13, 256  # the model's dense features, and the width of its hidden layers
# Of the largest move. Float32 rounds a weight by about 1e-4 of that, at each of a row's terms.
_TOLERANCE = 1e-2


class _Checked(NamedTuple):
    """A trainer that has taken its first step."""

    trainer: Trainer
    first_loss: float
    error: float  # of that step, over its largest move


def case(task: str, arguments: dict[str, Any], rows: int, width: int, seed: int) -> Case:
    """Each method trains tables of its own.

    Its first step is held against float64, apart from the timed ones. Those repeat the batch at a
    small rate, so their loss must stay under the first.
    """
    keys, device = len(arguments["keys"]), arguments["values"].device
    container = partial(flashkernels.KeyedJaggedTensor, **arguments)
    training = Training(OPTIMISERS[task], _RATE, _of_squares)
    if task == "training":
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            model = _Model(keys, width, len(arguments["lengths"]) // keys).to(device)
        training = Training("SGD", _DLRM_RATE, model.stepping())

    def checked(make: Callable[..., Trainer], *given: Any) -> _Checked:
        generator = torch.Generator(device).manual_seed(seed)
        whole = torch.empty(keys, rows, width, device=device)
        whole.uniform_(-0.1, 0.1, generator=generator)
        expected = _first_step(training, arguments, whole, (0, keys - 1))
        trainer = make(training, arguments, whole)
        loss = float(trainer.step(*given))
        errors = [
            (trainer.table(key)[read] - after).abs().max() / largest_move
            for key, (read, after, largest_move) in expected.items()
        ]
        return _Checked(trainer, loss, float(torch.stack(errors).max()))

    # A peer that is missing must fail in its call, to become a row.
    trainers = {
        OURS: cache(partial(checked, _ours, container())),
        JOINED: cache(partial(checked, bag_steps.joined)),
    } | ({"fbgemm": cache(partial(checked, bag_steps.fbgemm))} if device.type == "cpu" else {})

    def step(name: str, *given: Any) -> Tensor:
        return trainers[name]().trainer.step(*given)

    def assess(name: str, loss: Tensor) -> Columns:
        _, first_loss, error = trainers[name]()
        error = error if 0 < float(loss) <= first_loss else torch.inf
        return {"error_max": error, "error_contract": error / _TOLERANCE}

    methods = [_jagged.on_fresh_containers(OURS, arguments, partial(step, OURS))]
    methods += [Method(name, partial(step, name)) for name in trainers if name != OURS]
    return Case(methods, assess, 0, 0)


def _ours(training: Training, arguments: dict[str, Any], whole: Tensor) -> Trainer:
    module: Any = collection(flashkernels, arguments["keys"], whole)
    optimiser = getattr(flashkernels.jagged.optim, training.optimiser)(module, **training.options)
    step = bag_steps.stepping(training, optimiser, lambda container: module(container).values())
    return Trainer(step, lambda key: whole[key])


def _of_squares(pooled: Tensor) -> Tensor:
    loss = pooled.square().sum()
    loss.backward()
    return loss.detach()


class _Model(nn.Module):
    """DLRM: a network for the dense features, all pairs' products, and a network on top."""

    dense: Tensor
    labels: Tensor
    pairs: Tensor

    def __init__(self, keys: int, width: int, batch: int) -> None:
        super().__init__()
        self.register_buffer("dense", torch.rand(batch, _DENSE))
        self.register_buffer("labels", torch.rand(batch, 1).round())
        self.register_buffer(
            "pairs", torch.ones(keys + 1, keys + 1).triu(1).flatten().nonzero()[:, 0]
        )
        self.bottom, self.top = (
            nn.Sequential(nn.Linear(given, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, out))
            for given, out in ((_DENSE, width), (width + len(self.pairs), 1))
        )

    def stepping(self) -> Callable[[Tensor], Tensor]:
        """With SGD at a rate of 0, which does all of its work and leaves every method the same."""
        optimiser = torch.optim.SGD(self.parameters(), lr=0)

        def backward(pooled: Tensor) -> Tensor:
            optimiser.zero_grad()
            dense = self.bottom(self.dense)
            features = torch.cat([dense, pooled], 1).view(len(dense), -1, dense.shape[1])
            products = (features @ features.mT).flatten(1).index_select(1, self.pairs)
            logits = self.top(torch.cat([dense, products], 1))
            loss = nn.functional.binary_cross_entropy_with_logits(
                logits, self.labels, reduction="sum"
            )
            loss.backward()
            optimiser.step()
            return loss.detach()

        return backward


def _first_step(
    training: Training, arguments: dict[str, Any], whole: Tensor, chosen: tuple[int, ...]
) -> dict[int, tuple[Tensor, Tensor, Tensor]]:
    """For some keys: the rows read, their values after a step in float64, and the largest move."""
    (keys, _, width), found = whole.shape, {}
    all_ids = arguments["values"].split(arguments["length_per_key"])
    lengths = arguments["lengths"].view(keys, -1).long()
    bags = [torch.repeat_interleave(own) for own in lengths]
    pooled = whole.new_zeros(lengths.shape[1], keys, width, dtype=torch.float64)
    for key in range(keys):
        pooled[:, key].index_add_(0, bags[key], whole[key][all_ids[key]].double())
    training.backward((rounded := pooled.float().requires_grad_()).flatten(1))
    assert rounded.grad is not None
    for key in chosen:
        read, places = all_ids[key].unique(return_inverse=True)
        before, terms = whole[key][read].double(), rounded.grad[bags[key], key].double()
        gradient = torch.zeros_like(before).index_add_(0, places, terms)
        size = {
            "SGD": 1 - EPSILON,
            "Adagrad": gradient.abs(),
            "RowWiseAdagrad": gradient.square().mean(1, keepdim=True).sqrt(),
            "SparseAdam": gradient.abs() + EPSILON * ((1 - 0.999) ** -0.5 - 1),
        }[training.optimiser]
        move = training.rate * gradient / (size + EPSILON)
        found[key] = read, before - move, move.abs().max()
    return found
