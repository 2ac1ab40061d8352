"""A batch of sparse features, as a recommendation model receives it."""

from typing import Any

import torch

IDS = 1000  # distinct ones
LONGEST = 8


def features(
    keys: int, batch: int, weighted: bool, variable: bool, seed: int, device: torch.device
) -> dict[str, Any]:
    """A keyed container's arguments, already synced. Rows have 0 to 8 ids.

    With variable strides, each key has between half and all of the batch's rows.
    """
    host, generator = torch.Generator().manual_seed(seed), torch.Generator(device).manual_seed(seed)
    options: dict[str, Any] = {"generator": generator, "device": device}
    fewest = (batch + 1) // 2 if variable else batch
    strides = torch.randint(fewest, batch + 1, (keys,), generator=host).tolist()
    lengths = torch.randint(LONGEST + 1, (sum(strides),), dtype=torch.int32, **options)
    sizes = torch.stack([part.sum() for part in lengths.split(strides)]).tolist()
    return {
        "keys": [f"feature {key}" for key in range(keys)],
        "values": torch.randint(IDS, (sum(sizes),), **options),
        "weights": torch.rand(sum(sizes), **options) if weighted else None,
        "lengths": lengths,
        "stride_per_key_per_rank": [[stride] for stride in strides] if variable else None,
        "length_per_key": sizes,
    }
