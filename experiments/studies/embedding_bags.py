"""Every key's embedding bags: the forward pass, both passes, and whole training steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from experiments.baselines import bags as peers
from experiments.data import bags
from experiments.studies import _bag_training, _jagged
from experiments.studies._bag_training import JOINED
from experiments.studies._jagged import OURS, TORCHREC
from flashkernels.bench import Case, Challenge, Columns, Method

READ = "plain read"
_TASKS = ("forward", "backward", *_bag_training.OPTIMISERS)


@dataclass
class Point:
    task: str
    source: str  # "generated", or "cities", whose skew and ids are its own
    skew: float
    rows: int
    ids: int
    width: int
    batch: int
    keys: int

    def __post_init__(self) -> None:
        if min(self.rows, self.ids, self.width, self.batch, self.keys) < 1 or self.skew < 0:
            raise ValueError("the sizes must be 1 or more, and skew 0 or more")
        if self.task not in _TASKS or self.source not in ("generated", "cities"):
            raise ValueError(
                f"task must be one of {', '.join(_TASKS)}, and source generated or cities"
            )
        if self.source == "cities" and self.keys != bags.CITY_KEYS:
            raise ValueError(f"cities needs keys = {bags.CITY_KEYS}")


class Passes(NamedTuple):
    pooled: Tensor
    incoming: Tensor | None = None  # its gradient
    gradients: Sequence[Tensor] = ()  # of each table, or of all as one tensor


# From a call that pools and the tables that it reads.
Step = Callable[[Callable[[], Tensor], list[Tensor]], Passes]


def case(point: Point, seed: int, device: torch.device) -> Case:
    keys, batch, rows, width = point.keys, point.batch, point.rows, point.width
    if point.source == "cities":
        arguments = bags.cities(batch, rows, seed, device)
    else:
        arguments = bags.generated(keys, batch, point.ids, rows, point.skew, seed, device)
    if point.task in _bag_training.OPTIMISERS:
        return _bag_training.case(point.task, arguments, rows, width, seed)
    generator = torch.Generator(device).manual_seed(seed)
    whole = torch.empty(keys, rows, width, device=device).uniform_(-0.1, 0.1, generator=generator)
    step = _step(point, generator)

    def of_library(name: str, package: str) -> Method:
        @cache
        def module() -> tuple[nn.Module, list[Tensor]]:
            made = peers.collection(import_module(package), arguments["keys"], whole)
            return made, list(made.parameters())

        def use(container: Any) -> Passes:
            pool, tables = module()
            return step(lambda: pool(container).values(), tables)

        return _jagged.on_fresh_containers(name, arguments, use)

    as_one = nn.Parameter(whole)
    methods = [
        of_library(OURS, "flashkernels"),
        of_library(TORCHREC, "torchrec"),
        Method(JOINED, partial(step, peers.joined(arguments, as_one), [as_one])),
    ]
    entries = (len(arguments["values"]) + keys * batch) * width  # that are read, and written
    if point.task == "forward":
        methods += [
            peers.fbgemm(arguments, whole),
            Method(READ, torch.ones(entries, device=device).sum),
        ]

    def assess(name: str, output: Any) -> Columns:
        if name == READ:
            return {}
        return _errors(arguments, whole, Passes(output) if name == "fbgemm" else output)

    def run(function: Callable[[Any], Any], task: _jagged.Task) -> Passes:
        return step(lambda: function(task)[0], task.argument)

    tables = [table.requires_grad_(point.task != "forward") for table in whole]
    task = _jagged.Task("embedding_bag_collection", **arguments, argument=tables)
    challenge = Challenge(task, partial(_errors, arguments, whole), run=run)
    return Case(methods, assess, entries, 4 * entries, challenge=challenge)


def _step(point: Point, generator: torch.Generator) -> Step:
    options: dict[str, Any] = {"generator": generator, "device": generator.device}
    if point.task == "forward":
        return torch.no_grad()(lambda pool, _: Passes(pool()))
    incoming = torch.randn(point.batch, point.keys * point.width, **options)

    def both(pool: Callable[[], Tensor], tables: list[Tensor]) -> Passes:
        pooled = pool()
        return Passes(pooled.detach(), incoming, torch.autograd.grad(pooled, tables, incoming))

    return both


def _errors(arguments: dict[str, Any], whole: Tensor, found: Passes) -> dict[str, float]:
    """Of three keys, against float64: over the sum of the terms' sizes, and over the bound."""
    (keys, rows, width), relative, of_bound = whole.shape, [], []
    all_ids, lengths = arguments["values"].split(arguments["length_per_key"]), arguments["lengths"]
    if found.pooled.shape != (len(lengths) // keys, keys * width):
        raise ValueError(f"the pooled rows have shape {tuple(found.pooled.shape)}")

    def compare(result: Tensor, places: Tensor, terms: Tensor) -> None:
        sums, sizes = (
            terms.new_zeros(result.shape).index_add_(0, places, x) for x in (terms, terms.abs())
        )
        relative.append(((result - sums).abs() / (sizes + 1e-300)).max())
        counts = places.bincount(minlength=len(result))[:, None]
        of_bound.append(((result - sums).abs() / ((counts + 1) * 2**-24 * sizes + 1e-300)).max())

    for key in sorted({0, keys // 2, keys - 1}):
        ids, columns = all_ids[key], slice(key * width, (key + 1) * width)
        bag = torch.repeat_interleave(lengths.view(keys, -1)[key].long())
        compare(found.pooled[:, columns], bag, whole[key][ids].double())
        if found.incoming is not None:
            gradients: Any = found.gradients
            if len(gradients) < keys:
                gradients = gradients[0]
            compare(gradients[key].view(rows, width), ids, found.incoming[:, columns][bag].double())
    worst = (float(torch.stack(own).max()) for own in (relative, of_bound))
    return dict(zip(("error_max", "error_contract"), worst, strict=True))
