"""Jagged tensors with TorchRec's interface, which compute only what is read."""

from flashkernels.jagged import reference
from flashkernels.jagged.keyed import KeyedJaggedTensor
from flashkernels.jagged.tensor import JaggedTensor

__all__ = ["JaggedTensor", "KeyedJaggedTensor", "reference"]
