"""The layers of fractions on a back end, and the prover's side of their sumchecks."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from flashkernels._runtime.devices import CPU, require_memory
from flashkernels.gkr import cpu
from flashkernels.gkr._backend import backend
from flashkernels.gkr._layers import QUAD_WORDS, Forms, Levels, Weights
from flashkernels.gkr.cpu.eq import first_rows, prefix_tables
from flashkernels.gkr.fields import Field
from flashkernels.gkr.logup.proof import Element

Exchange = Callable[[list[Element]], Element]


class Circuit:
    """Every layer, from the leaves up to two fractions for each interaction.

    The rounds that bind a row's bits run on the trace's device. They leave one quad for each
    interaction, which is too little for a GPU. The host takes those quads as a single column, and
    binds the bits of the interaction's number with the same kernels.
    """

    def __init__(self, cells: Tensor, forms: Forms, variables: int, field: Field) -> None:
        self._field, self._backend, self._device = field, backend(cells.device), cells.device
        heights, group = forms.heights.numpy(), self._backend.GROUP
        self._count, self._bits = len(heights), (len(heights) - 1).bit_length()
        self._levels = Levels(heights, variables, group, cells.device)
        # After `bits` levels the host's column is one quad, and after two more, one fraction.
        self._host_levels = Levels(np.array([4 * self._count]), self._bits + 3, cpu.GROUP, CPU)
        groups = self._levels.total_groups
        require_memory(
            "the layers of fractions", 4 * QUAD_WORDS * group * sum(groups), cells.device
        )

        placed = Forms(*(x.to(cells.device, non_blocking=True) for x in forms))
        self._layers = [self._backend.leaves(cells, placed, self._levels, field)]
        for level in range(1, variables):
            self._layers.append(
                self._backend.add_pairs(self._layers[-1], self._levels, level, field)
            )

    def outputs(self) -> tuple[list[list[Element]], list[Element]]:
        """n0, d0, n1 and d1 of each interaction, and the fraction that they all add up to."""
        column = self._as_column(self._layers.pop())
        outputs = self._quads(column, self._count)
        for level in range(1, self._bits + 3):
            column = cpu.add_pairs(column, self._host_levels, level, self._field)
        return outputs, self._quads(column, 1)[0][:2]

    def sumcheck(self, point: list[Element], mix: Element, exchange: Exchange) -> list[Element]:
        """Reduce a claim at `point` to the highest layer that is left, and return its ends.

        `exchange` takes each round's two coefficients, and gives its challenge.
        """
        field, bits, scaled_mix = self._field, self._bits, self._montgomery(mix)
        coordinates = torch.tensor(point, dtype=torch.int32, device=CPU)
        columns = first_rows(coordinates[None, :bits], self._count, field)[0].view(np.int32)
        tables = (torch.from_numpy(columns), *prefix_tables(coordinates[bits:], field))
        zeros = coordinates.new_zeros(len(point) - bits, 8, dtype=torch.int64)
        weights = Weights(*(x.to(self._device, non_blocking=True) for x in (*tables, zeros)))

        def answered(sums: list[int]) -> Element:
            # The kernels take `mix` off every term, and the terms' weights add up to 1.
            constant = [(x + y) % field.p for x, y in zip(sums, mix, strict=False)]
            return self._montgomery(exchange([constant, [x % field.p for x in sums[4:]]]))

        layer, challenge = self._layers.pop(), None
        first, count = len(self._layers), len(point) - bits  # this layer's level, and its row bits
        for done in range(count):
            level, variables = first + done, count - 1 - done
            layer, sums = self._backend.sum_round(
                layer, self._levels, level, challenge, scaled_mix, weights, variables, field
            )
            challenge = answered(sums)

        layer, one = self._as_column(layer), coordinates.new_tensor([[1, 0, 0, 0]])
        weights = Weights(one, *prefix_tables(coordinates[:bits], field))
        on_host = partial(cpu.sum_round, mix=scaled_mix, weights=weights, field=field)
        for level in range(1, bits + 1):
            layer, sums = on_host(
                layer, self._host_levels, level, challenge, variables=bits - level
            )
            challenge = answered(sums)
        # The last challenge needs only its fold.
        layer, _ = on_host(layer, self._host_levels, bits + 1, challenge, variables=0)
        return self._quads(layer, 1)[0]

    def _montgomery(self, x: Sequence[int]) -> Element:
        return [(coefficient << 32) % self._field.p for coefficient in x]

    def _as_column(self, layer: Tensor) -> Tensor:
        """The first quad of each column, on the host, in a layer whose columns are one group."""
        quads = np.zeros((self._host_levels.total_groups[0] * cpu.GROUP, QUAD_WORDS), np.int32)
        quads[:, 4::8] = (1 << 32) % self._field.p
        quads[: self._count] = layer[..., 0].cpu().numpy()
        return torch.from_numpy(quads.reshape(-1, cpu.GROUP, QUAD_WORDS).swapaxes(1, 2).copy())

    def _quads(self, column: Tensor, count: int) -> list[list[Element]]:
        """The first two fractions of a column's first quads, in canonical form."""
        words = column.numpy().swapaxes(1, 2).reshape(-1, 8, 4)[:count, :4].astype(np.int64)
        return (words * pow(2, -32, self._field.p) % self._field.p).tolist()
