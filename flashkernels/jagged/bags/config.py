"""What describes an embedding table, under TorchRec's names."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum

import torch
from torch import Tensor


class PoolingType(Enum):
    SUM = "SUM"
    MEAN = "MEAN"


class DataType(Enum):
    FP32 = "FP32"
    FP16 = "FP16"
    BF16 = "BF16"


TABLE_TYPES = {"FP32": torch.float32, "FP16": torch.float16, "BF16": torch.bfloat16}


@dataclass
class EmbeddingBagConfig:
    """One table of an `EmbeddingBagCollection`.

    Attributes:
        num_embeddings: Its rows. An id is one of 0 to `num_embeddings - 1`.
        embedding_dim: Its width.
        feature_names: The keys that are looked up in it. The default is its own name.
        weight_init_max, weight_init_min: Its entries start uniform between these. The default is
            plus and minus `num_embeddings ** -0.5`.
        init_fn: Fills the table in place, instead.
    """

    num_embeddings: int
    embedding_dim: int
    name: str = ""
    data_type: DataType = DataType.FP32
    feature_names: list[str] = field(default_factory=list)
    weight_init_max: float | None = None
    weight_init_min: float | None = None
    _: KW_ONLY
    init_fn: Callable[[Tensor], object] | None = None
    pooling: PoolingType = PoolingType.SUM

    def get_weight_init_max(self) -> float:
        given = self.weight_init_max
        return math.sqrt(1 / self.num_embeddings) if given is None else given

    def get_weight_init_min(self) -> float:
        given = self.weight_init_min
        return -math.sqrt(1 / self.num_embeddings) if given is None else given

    def num_features(self) -> int:
        return len(self.feature_names)
