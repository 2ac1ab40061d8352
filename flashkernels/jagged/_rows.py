"""What both containers are: flat values, optional weights, and lengths or offsets of their rows."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

import torch
from torch import Tensor

from flashkernels._runtime.devices import Device
from flashkernels._runtime.torch_internals import register_pytree_node, require_when_run
from flashkernels.jagged import reference
from flashkernels.jagged._torchrec import Traceable, constant_node

_INDEX_TYPES = (torch.int32, torch.int64)
_NARROW_TYPES = (torch.uint8, torch.int8, torch.int16)


class Rows(metaclass=Traceable):
    """Lengths and offsets are each computed from the other when first read, and kept."""

    __fx_create_arg__ = constant_node

    def __init__(
        self, values: Tensor, weights: Tensor | None, lengths: Tensor | None, offsets: Tensor | None
    ) -> None:
        """Checks shapes, types and devices, and so never waits for a device."""
        if not isinstance(values, Tensor) or values.ndim == 0:
            raise ValueError(f"values must be a tensor of one axis or more, not {_kind(values)}")
        if lengths is None and offsets is None:
            raise ValueError("give lengths or offsets")
        if weights is not None:
            require_beside(values, "weights", weights)
            if weights.shape[:1] != values.shape[:1]:
                raise ValueError(
                    f"there are {len(values)} values, but weights has shape {tuple(weights.shape)}"
                )
        if lengths is not None:
            lengths = _integers(values, "lengths", lengths)
        if offsets is not None:
            offsets = _integers(values, "offsets", offsets)
            offsets = offsets.int() if offsets.dtype in _NARROW_TYPES else offsets
            if lengths is not None and lengths.shape[0] != max(offsets.shape[0] - 1, 0):
                raise ValueError(
                    f"{lengths.shape[0]} lengths need {lengths.shape[0] + 1} offsets, "
                    f"not {offsets.shape[0]}"
                )
        self._hold(values, weights, lengths, offsets)

    def _hold(
        self, values: Any, weights: Any = None, lengths: Any = None, offsets: Any = None
    ) -> None:
        self._values: Tensor = values
        self._weights: Tensor | None = weights
        self._lengths: Tensor | None = lengths
        self._offsets: Tensor | None = offsets
        self._given = (lengths is not None, offsets is not None)

    def values(self) -> Tensor:
        return self._values

    def weights_or_none(self) -> Tensor | None:
        return self._weights

    def lengths_or_none(self) -> Tensor | None:
        """The lengths, if they were given or have been computed."""
        return self._lengths

    def offsets_or_none(self) -> Tensor | None:
        """The offsets, if they were given or have been computed."""
        return self._offsets

    def weights(self) -> Tensor:
        weights = self.weights_or_none()
        if weights is None:
            raise ValueError("there are no weights: use weights_or_none()")
        return weights

    def lengths(self) -> Tensor:
        if self._lengths is None:
            with outside_inference():
                self._lengths = self.offsets().diff()
        return self._lengths

    def offsets(self) -> Tensor:
        """0, then where each row ends: int32, unless the lengths or the values need int64."""
        if self._offsets is None:
            with outside_inference():
                lengths = self.lengths()
                self._offsets = reference.offsets(lengths, offset_type(lengths, self.values()))
        return self._offsets

    def device(self) -> torch.device:
        return self.values().device

    def validate(self) -> Self:
        """Check the contents, which waits for the device. Raises a ValueError, or returns self."""
        lengths, offsets, count = self.lengths().long(), self.offsets_or_none(), len(self.values())
        if (negative := (lengths < 0).nonzero()).numel():
            row = int(negative[0])
            raise ValueError(f"row {row} has the negative length {int(lengths[row])}")
        if (total := sum(lengths.tolist())) != count:
            raise ValueError(f"the lengths add up to {total}, but there are {count} values")
        if offsets is not None and offsets.numel():
            wrong = (offsets != reference.offsets(lengths, torch.int64)).nonzero()
            if wrong.numel():
                raise ValueError(f"offset {int(wrong[0])} is not the sum of the lengths before it")
        return self

    def _require(self, *conditions: bool) -> None:
        """For a call that has waited anyway. Each condition is one that `validate` explains."""
        if torch.compiler.is_compiling():
            for condition in conditions:
                require_when_run(condition)
        elif not all(conditions):
            Rows.validate(self)

    def size_in_bytes(self) -> int:
        """Of the values, the weights, and whichever of the lengths and offsets exist by now."""
        return sum(x.nbytes for x in Rows._tensors(self) if x is not None)

    def _copy(self, source: "Rows", non_blocking: bool, **more: tuple[Any, Any]) -> None:
        """Into the tensors that exist here, and `more` targets from their sources, or into none."""
        lengths, offsets = self.lengths_or_none(), self.offsets_or_none()
        pairs = more | {
            "values": (self.values(), source.values()),
            "weights": (self.weights_or_none(), source.weights_or_none()),
            "lengths": (lengths, None if lengths is None else source.lengths()),
            "offsets": (offsets, None if offsets is None else source.offsets()),
        }
        for name, pair in pairs.items():
            own, given = (None if x is None else tuple(x.shape) for x in pair)
            if own != given:
                raise ValueError(f"copy_ needs {name} of shape {own}, not {given}")
        for target, tensor in pairs.values():
            if target is not None and tensor is not None:
                target.copy_(tensor, non_blocking=non_blocking)

    def pin_memory(self) -> Self:
        return self._mapped(Tensor.pin_memory)

    def record_stream(self, stream: torch.Stream) -> None:
        """Keep the tensors' memory from reuse until the work now queued on `stream` is done."""
        for tensor in self._tensors():
            if tensor is not None:
                tensor.record_stream(stream)

    def _tensors(self) -> tuple[Tensor | None, ...]:
        return self.values(), self.weights_or_none(), self.lengths_or_none(), self.offsets_or_none()

    def _mapped(self, function: Callable[[Tensor], Tensor]) -> Self:
        raise NotImplementedError

    def _hold_mapped(self, source: "Rows", function: Callable[[Tensor], Tensor]) -> None:
        self._hold(*[None if x is None else function(x) for x in Rows._tensors(source)])
        self._given = source._given

    def _moved(self, device: Device, non_blocking: bool) -> Self:
        place = torch.device(device)  # `Tensor.to` would also take a type, and convert the lengths
        return self._mapped(lambda tensor: tensor.to(place, non_blocking=non_blocking))

    def _given_tensors(self) -> tuple[Tensor | None, ...]:
        """Without those computed since, so that reading from a container keeps its structure."""
        lengths, offsets = self._given
        return (
            self.values(),
            self.weights_or_none(),
            self.lengths_or_none() if lengths else None,
            self.offsets_or_none() if offsets else None,
        )

    def _leaves(self) -> dict[str, Tensor]:
        named = zip(("values", "weights", "lengths", "offsets"), self._given_tensors(), strict=True)
        return {name: tensor for name, tensor in named if tensor is not None}

    def _row_count(self) -> int:
        lengths = self.lengths_or_none()
        return max(self.offsets().shape[0] - 1, 0) if lengths is None else lengths.shape[0]

    def _summary(self) -> str:
        values, weighted = self.values(), "" if self.weights_or_none() is None else " with weights"
        if not isinstance(values, Tensor):  # a pytree may hold anything
            return repr(self._leaves())
        contents = f"values {list(values.shape)} of {values.dtype}{weighted}"
        return f"{self._row_count()} rows, {contents}, on {values.device}"


def register(container: Any) -> None:
    """Make a container a node of pytrees. Its `_rebuilt` gets only its `_leaves` and `_context`."""
    register_pytree_node(
        container,
        f"flashkernels.jagged.{container.__name__}",
        lambda node: (node._leaves(), node._context()),
        container._rebuilt,
    )


def outside_inference() -> AbstractContextManager[Any]:
    """For tensors that are kept: one made in inference mode could never be used in training."""
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return nullcontext()


def offset_type(lengths: Tensor, values: Tensor) -> torch.dtype:
    return (
        torch.int64 if lengths.dtype == torch.int64 or values.shape[0] >= 1 << 31 else torch.int32
    )


def require_beside(values: Tensor, name: str, tensor: object) -> None:
    if not isinstance(tensor, Tensor):
        raise ValueError(f"{name} must be a tensor, not {_kind(tensor)}")
    if tensor.device != values.device:
        raise ValueError(f"{name} is on {tensor.device}, but values is on {values.device}")


def whole_numbers(name: str, values: Any) -> list[int]:
    listed = values.tolist() if hasattr(values, "tolist") else values
    try:
        return list(listed if torch.compiler.is_compiling() else map(operator.index, listed))
    except TypeError:
        raise ValueError(f"{name} must be a list of integers") from None


def _integers(values: Tensor, name: str, tensor: Tensor) -> Tensor:
    require_beside(values, name, tensor)
    if tensor.dtype not in _INDEX_TYPES + _NARROW_TYPES and tensor.numel():  # [] makes floats
        raise ValueError(f"{name} must be of uint8 or a signed integer type, not {tensor.dtype}")
    return tensor if tensor.ndim == 1 else tensor.flatten()


def _kind(value: object) -> str:
    return "one of no axes" if isinstance(value, Tensor) else type(value).__name__
