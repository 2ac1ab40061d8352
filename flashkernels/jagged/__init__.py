"""Jagged tensors and embedding bags with TorchRec's interface."""

from flashkernels.jagged import _torchrec, optim, reference
from flashkernels.jagged.bags.collection import EmbeddingBagCollection
from flashkernels.jagged.bags.config import DataType, EmbeddingBagConfig, PoolingType
from flashkernels.jagged.keyed import KeyedJaggedTensor
from flashkernels.jagged.keyed_tensor import KeyedTensor
from flashkernels.jagged.tensor import JaggedTensor

__all__ = [
    "DataType",
    "EmbeddingBagCollection",
    "EmbeddingBagConfig",
    "JaggedTensor",
    "KeyedJaggedTensor",
    "KeyedTensor",
    "PoolingType",
    "optim",
    "reference",
]

_torchrec.stand_in(JaggedTensor, KeyedJaggedTensor, KeyedTensor)
