"""An estimate that is asked many times, and so keeps all that depends only on its samples."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from flashkernels._pairs.sums.problem import Method, Precision
from flashkernels._pairs.sums.samples import Prepared, recall
from flashkernels._runtime.arrays import Array, real_tensor
from flashkernels._runtime.devices import Device, compute_device, home_device
from flashkernels._runtime.subnormals import keeps_subnormals
from flashkernels.kde._bandwidth.forms import Bandwidth, Frame, frame_of
from flashkernels.kde._density import Estimate, signed_log
from flashkernels.kde._inputs import Inputs, placed, read
from flashkernels.kde._spaces.shapes import OPEN_PLANE, SpaceOptions


def frozen(array: Array) -> NDArray[Any]:
    """A copy that nobody can make writeable again."""
    given = np.asarray(array.detach().cpu() if isinstance(array, Tensor) else array)
    return np.frombuffer(given.tobytes(), given.dtype).reshape(given.shape)


class Fitted:
    """Samples (n, d), a bandwidth that is no rule, and weights, none of which may change.

    So give it `frozen` arrays, and make a new one for new values. The first call on a device
    checks them and moves them there. A copy or a pickle has the arguments alone.
    """

    def __init__(
        self,
        samples: Array,
        bandwidth: Bandwidth,
        weights: Array | None = None,
        where: SpaceOptions = OPEN_PLANE,
    ) -> None:
        self._arguments, self._kept = (samples, bandwidth, weights, where), Prepared()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fitted, self._arguments

    @keeps_subnormals
    def log_density(
        self,
        queries: Array,
        estimate: Estimate = Estimate(),  # noqa: B008  # it is a tuple
        precision: Precision | None = None,
        device: Device | None = None,
        method: Method = "auto",
    ) -> Tensor:
        """As `kde.log_density`, but with no gradients, and left on the device that computes."""
        estimate.check()
        inputs, frame = self._read(queries, precision, home_device(device), method)
        size, sign = signed_log(inputs, frame, estimate, inputs.dtype)
        return size if sign is None else size.masked_fill(sign < 0, -math.inf)

    def _read(
        self, queries: Array, precision: Precision | None, home: torch.device, method: Method
    ) -> tuple[Inputs, Frame]:
        (samples, bandwidth, weights, where), home = self._arguments, compute_device(home)

        def at_home() -> tuple[Inputs, Frame]:
            own = read(samples, samples, weights, None, home, prepared=Prepared(), where=where)
            frame = frame_of("bandwidth", bandwidth, own.data)
            if own.space is not None:
                frame.require_fits(own.space)
            return own, frame

        # What one stream is still making, another may not read.
        place = torch.cuda.current_stream(home) if home.type == "cuda" else home
        own, frame = recall(self._kept, "inputs", (home, place), at_home)
        inputs = read(own.data, queries, None, precision, own.data.device, method)
        if own.shift or inputs.shift:  # large integers, whose origin depends on the queries too
            return read(samples, queries, weights, precision, home, method, where=where), frame
        points = inputs.queries
        if own.space is not None:
            points = placed(own.space, points, real_tensor("queries", queries).dtype)
        inputs = inputs._replace(
            queries=points, weights=own.weights, prepared=own.prepared, space=own.space
        )
        if frame.shear is None:
            return inputs, frame
        return inputs.sheared(frame.shear, min(frame.widths)), Frame(frame.widths)
