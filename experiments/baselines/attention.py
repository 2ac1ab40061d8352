"""KDE as attention, through the fused kernels behind torch's `scaled_dot_product_attention`.

With queries [z, 1] and keys [z', -|z'|^2 / 2], a row's softmax gives each sample's share of the
kernel sum. So attending to the samples gives their weighted mean, and the row's log-sum-exp, less
|z|^2 / 2, the log of the sum. The public function hides the second, so its operators are called.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import pad

from experiments.baselines.kde import Task
from flashkernels.bench import Method, Unsupported

# From queries, keys and values, each (1, 1, rows, width), to the means and the log-sums.
_Attend = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, ...]]
_aten = torch.ops.aten


def attention(task: Task) -> Method:
    """In float16 on a GPU, by the fastest of three kernels, and in float32 on a CPU."""
    kernels: dict[str, _Attend] = {
        "flash": partial(_aten._scaled_dot_product_flash_attention_for_cpu, scale=1.0)
    }
    if task.data.is_cuda:
        with_sums = {"attn_bias": None, "compute_log_sumexp": True, "scale": 1.0}
        kernels = {
            "efficient": partial(_aten._scaled_dot_product_efficient_attention, **with_sums),
            "flash": partial(_aten._scaled_dot_product_flash_attention, scale=1.0),
            "cuDNN": partial(_aten._scaled_dot_product_cudnn_attention, **with_sums),
        }
        if task.data.shape[1] + 2 > 256:  # the widest head that the other two take
            kernels = {"efficient": kernels["efficient"]}
    return Method("attention", {name: partial(_density, task, f) for name, f in kernels.items()})


def _density(task: Task, attend: _Attend) -> Tensor:
    dtype = torch.float16 if task.data.is_cuda else torch.float32
    centre, d = task.data.mean(0), task.data.shape[1]
    z = ((task.data - centre) / task.bandwidth).to(dtype)
    if task.debias:
        keys = _keys(z)
        means = _attended(attend, _queries(z), keys)[0]
        z = (z + means[0, 0, :, :d]) / 2
    q = ((task.queries - centre) / task.bandwidth).to(dtype)
    log_sums = _attended(attend, _queries(q), _keys(z))[1].flatten()[: len(q)]
    return log_sums - _half_squares(q) - task.log_constant


def _attended(attend: _Attend, queries: Tensor, keys: Tensor) -> tuple[Tensor, ...]:
    try:
        return attend(queries, keys, keys)
    except RuntimeError as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        raise Unsupported(str(error)) from None  # such as a head that is too wide for this GPU


def _queries(z: Tensor) -> Tensor:
    return _as_head(pad(z, (0, 2), value=1))


def _keys(z: Tensor) -> Tensor:
    """The norm comes in two parts, since one float16 would lose too much of it."""
    bias = -_half_squares(z)[:, None]
    high = bias.to(z.dtype)
    return _as_head(torch.cat([z, high, (bias - high).to(z.dtype)], 1))


def _as_head(rows: Tensor) -> Tensor:
    return pad(rows, (0, -rows.shape[1] % 8))[None, None]


def _half_squares(z: Tensor) -> Tensor:
    return z.float().square().sum(1) / 2
