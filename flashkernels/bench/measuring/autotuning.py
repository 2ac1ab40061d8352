"""Triton's autotuner, for a process that only compiles."""

import os
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any


def only_compile() -> None:
    """From now on, an autotuned kernel launches each of its configurations once, and times none.

    Timings mean nothing beside other processes on the same GPU, and take minutes there. No choice
    is saved either, so the process that measures makes its own.
    """
    if find_spec("triton") is None:
        return
    import triton

    autotune = triton.autotune

    def untimed(*arguments: Any, **options: Any) -> Any:
        options.pop("cache_results", None)
        return autotune(*arguments, **options | {"do_bench": _launch_once})

    triton.autotune = untimed
    os.environ["TRITON_CACHE_AUTOTUNING"] = "0"


def _launch_once(launch: Callable[[], object], quantiles: Sequence[float]) -> list[float]:
    launch()
    return [1.0] * len(quantiles)
