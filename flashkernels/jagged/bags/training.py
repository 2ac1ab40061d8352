"""Tables that one of our optimisers trains. Their backward pass only keeps its terms for the step.

Autograd never sees such tables, and so spends no time on each. It sees one *anchor* in their place.
While terms are kept, one table's `.grad` is a *marker* with no entries. So a module's `zero_grad`
drops the terms too, and code that would use the tables' gradients is refused.
"""

import weakref
from collections.abc import Sequence
from operator import is_
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_pre_hook

from flashkernels._runtime.torch_internals import is_data_parallel, version_of, without_entries
from flashkernels.jagged.bags import faults, pooling
from flashkernels.jagged.bags.gradients import Backward
from flashkernels.jagged.bags.pooling import Call
from flashkernels.jagged.bags.slots import Terms
from flashkernels.jagged.bags.terms import terms_of

USE_TORCH = "train the tables with one of torch's optimisers instead"
# By the id of each table that is trained.
TRAINED: dict[int, "Training"] = {}


class _Marker(Tensor):
    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operation is torch.ops.aten.zero_.default:
            args[0].is_zeroed = True
            return args[0]
        raise RuntimeError(
            "a table that flashkernels.jagged.optim trains has no gradient to read, clip, move or "
            "add to. Leave the tables out of clip_grad_norm_ and the like, use them only through "
            f"their EmbeddingBagCollection, or {USE_TORCH}"
        )

    def __repr__(self) -> str:  # type: ignore[override]
        return "<a gradient that flashkernels.jagged.optim holds>"


class Training:
    """What some tables' backward passes have left for their optimiser, while that lives."""

    def __init__(self, tables: Sequence[Tensor], optimiser: torch.optim.Optimizer) -> None:
        self.tables, self._optimiser = list(tables), weakref.ref(optimiser)
        self.places: Sequence[int] | None = None  # those of the last pass, if there has been one
        self._passes: list[tuple[Terms, int]] = []
        self._anchor = self._marker = self._marked = torch.empty(0)
        for earlier in {TRAINED[x] for x in map(id, tables) if x in TRAINED}:
            earlier.end()
        TRAINED.update(dict.fromkeys(map(id, tables), self))
        self.end: weakref.finalize[Any, Any] = weakref.finalize(
            optimiser, self._end, register_optimizer_step_pre_hook(self._refuse_other)
        )

    def _end(self, hook: Any) -> None:
        hook.remove()
        self.clear()
        for table in self.tables:
            del TRAINED[id(table)]

    def _refuse_other(self, optimiser: torch.optim.Optimizer, *_: Any) -> None:
        if optimiser is not self._optimiser():
            for group in optimiser.param_groups:
                if self in map(TRAINED.get, map(id, group["params"])):
                    raise RuntimeError(
                        f"a second optimiser, this {type(optimiser).__name__}, has tables that "
                        "flashkernels.jagged.optim now trains: give it only the other parameters"
                    )

    def pooled(self, call: Call) -> Tensor:
        if is_data_parallel(self.tables):
            raise RuntimeError(
                "DistributedDataParallel cannot average tables that flashkernels.jagged.optim "
                f"trains, since they have no gradients: {USE_TORCH}"
            )
        if self._anchor.device != call.ids.device or not self._anchor.requires_grad:
            self._anchor = torch.empty(0, device=call.ids.device, requires_grad=True)
        out: Tensor = _Keep.apply(self._anchor, self, call)
        if call.weights is not None and call.weights.requires_grad:
            out = _OfWeights.apply(out, call.weights, call)
        return out

    def keep(self, places: Sequence[int], terms: Terms | None) -> None:
        if not self._is_marked():
            self.clear()
            table = next((x for x in self.tables if x.requires_grad), self.tables[0])
            self.require_no_gradients([table])
            table.grad = self._marker = without_entries(_Marker, table)
            self._marked = table
        self.places = places
        if terms is not None:
            self._passes.append((terms, version_of(terms.gradients[0])))

    def take(self) -> tuple[Sequence[int] | None, list[Terms]]:
        """The last pass's places, and the terms of all since the last step or `zero_grad`."""
        places, passes = (self.places, self._passes) if self._is_marked() else (None, [])
        self.clear()
        self.require_no_gradients(self.tables)
        if any(version_of(terms.gradients[0]) != version for terms, version in passes):
            raise RuntimeError("a gradient that was given to backward() has changed before step()")
        return places, [terms for terms, _ in passes]

    def clear(self) -> None:
        if self._marked.grad is self._marker:
            self._marked.grad = None
        self.places, self._passes = None, []

    def _is_marked(self) -> bool:
        return self._marked.grad is self._marker and not hasattr(self._marker, "is_zeroed")

    @staticmethod
    def require_no_gradients(tables: Sequence[Tensor]) -> None:
        if any(table.grad is not None for table in tables):
            raise RuntimeError(
                "a table has a .grad, which flashkernels.jagged.optim would ignore. Call the "
                "optimiser's zero_grad() if that is from earlier training. If the table is used "
                f"outside its EmbeddingBagCollection, or through a copy of that, {USE_TORCH}"
            )


def training_of(tables: Sequence[Tensor]) -> Training | None:
    """That of exactly these tables, if this call is to train them."""
    training = TRAINED.get(id(tables[0]))
    if training is None or len(tables) != len(training.tables):
        return None
    is_same = all(map(is_, tables, training.tables))
    return training if is_same and any(x.requires_grad for x in tables) else None


class _Keep(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchor: Tensor, training: Training, call: Call) -> Tensor:
        ctx.training, ctx.parts = training, pooling.checked(call)
        ctx.save_for_backward(call.ids, call.weights, call.inverse)  # which may not change
        return pooling.pooled_from(*ctx.parts)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, None, None]:
        (ids, *_), (call, plan, batch, _) = ctx.saved_tensors, ctx.parts
        if torch.is_grad_enabled() and gradient.requires_grad:
            raise NotImplementedError("embedding bags have no second derivative")
        if not ctx.training.end.alive:
            raise RuntimeError("the tables' optimiser was replaced between the two passes")
        faults.raise_unreported(call.description, gradient.device)
        is_empty = not (ids.shape[0] and call.height and gradient.shape[0])
        ctx.training.keep(call.places, None if is_empty else terms_of(call, plan, batch, gradient))
        return None, None, None


class _OfWeights(torch.autograd.Function):
    """A node of its own, so that asking for the weights' gradient alone trains no table."""

    @staticmethod
    def forward(ctx: Any, out: Tensor, weights: Tensor, call: Call) -> Tensor:
        ctx.call = call
        ctx.save_for_backward(call.ids, call.lengths, call.inverse, weights, *call.tables)
        ctx.mark_dirty(out)
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        _ = ctx.saved_tensors  # which raises if any has changed
        return gradient, Backward(ctx.call, gradient, of_weights=True).of_weights(), None
