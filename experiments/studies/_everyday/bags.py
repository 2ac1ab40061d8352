"""Embedding bags with a float32 table for each key: the forward pass, and training steps."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import flashkernels
from experiments.baselines import bag_steps
from experiments.baselines.bag_steps import EPSILON, RATE, Trainer
from experiments.baselines.bags import collection
from experiments.data import bags
from experiments.studies import _jagged, embedding_bags
from experiments.studies._everyday.kind import OURS, Kind, keeping
from experiments.studies._jagged import TORCHREC
from experiments.studies.embedding_bags import JOINED
from flashkernels.bench import Case, Columns, Method

_IDS, _SKEW = 5, 2 / 3  # the mean in a bag, and the power of their law
# Of the largest move. Float32 rounds a weight by about 1e-4 of that, at each of a row's terms.
_TOLERANCE = 1e-2


def forward(seed: int, device: torch.device, keys: int, batch: int, rows: int, width: int) -> Case:
    point = embedding_bags.Point("forward", "generated", _SKEW, rows, _IDS, width, batch, keys)
    # TorchRec's module launches kernels for each key, which puts it far behind on a GPU.
    others = [TORCHREC, "fbgemm"] if device.type == "cpu" else []
    return keeping(embedding_bags.case(point, seed, device), JOINED, *others)


class _Checked(NamedTuple):
    """A trainer that has taken its first step."""

    trainer: Trainer
    first_loss: float
    error: float  # of that step, over its largest move


def training(
    optimiser: str, seed: int, device: torch.device, keys: int, batch: int, rows: int, width: int
) -> Case:
    """The forward pass, a sum of squares, sparse gradients, and the optimiser's step.

    Each method trains tables of its own. Its first step is held against float64, apart from the
    timed ones. Those repeat the batch at a small rate, so their loss must stay under the first.
    """
    arguments = bags.generated(keys, batch, _IDS, rows, _SKEW, seed, device)
    container = partial(flashkernels.KeyedJaggedTensor, **arguments)

    def checked(make: Callable[..., Trainer], *given: Any) -> _Checked:
        generator = torch.Generator(device).manual_seed(seed)
        whole = torch.empty(keys, rows, width, device=device)
        whole.uniform_(-0.1, 0.1, generator=generator)
        expected = {x: _first_step(optimiser, arguments, whole[x], x) for x in (0, keys - 1)}
        trainer = make(optimiser, arguments, whole)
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


def _ours(optimiser: str, arguments: dict[str, Any], whole: Tensor) -> Trainer:
    module: Any = collection(flashkernels, arguments["keys"], whole)
    tables = list(module.embedding_bags.values())
    for table in tables:
        table.sparse = True
    step = bag_steps.stepping(optimiser, module, lambda container: module(container).values())
    return Trainer(step, lambda key: tables[key].weight.detach())


def _first_step(
    optimiser: str, arguments: dict[str, Any], table: Tensor, key: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The rows that a key reads, their values after one step in float64, and the largest move."""
    ids = arguments["values"].split(arguments["length_per_key"])[key]
    lengths = arguments["lengths"].view(len(arguments["keys"]), -1)[key].long()
    (read, places), bag = ids.unique(return_inverse=True), torch.repeat_interleave(lengths)
    before = table[read].double()
    pooled = before.new_zeros(len(lengths), table.shape[1]).index_add_(0, bag, before[places])
    gradient = torch.zeros_like(before).index_add_(0, places, 2 * pooled[bag])
    move = RATE * (gradient if optimiser == "SGD" else gradient / (gradient.abs() + EPSILON))
    return read, before - move, move.abs().max()


_SMALL = {"keys": 4, "batch": 128, "rows": 1000, "width": 16}
_FEW_KEYS = {"keys": 26, "batch": 2048, "rows": 1_000_000, "width": 64}
_MANY_KEYS = {"keys": 300, "batch": 1024, "rows": 20_000, "width": 32}
_TASKS: dict[str, Callable[..., Case]] = {
    "forward": forward,
    "sgd": partial(training, "SGD"),
    "adagrad": partial(training, "Adagrad"),
}
KINDS = {
    f"bags_{task}": Kind(make, _FEW_KEYS, _SMALL, {"rows": 100_000, "width": 32})
    for task, make in _TASKS.items()
} | {
    f"many_bags_{task}": Kind(make, _MANY_KEYS, on_cpu={"batch": 128, "rows": 5000})
    for task, make in _TASKS.items()
}
