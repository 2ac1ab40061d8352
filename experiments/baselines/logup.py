"""A LogUp prover's arithmetic in int64 torch, to run under our protocol and give the same proof.

It has our algorithm: jagged layers with no padding, and two sums a round. An element of the
extension lies along the first axis, so that every operation reads contiguous memory.
"""

from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from flashkernels import gkr
from flashkernels.gkr._layers import Forms
from flashkernels.gkr.logup.proof import Element


class _Pairing:
    """Neighbours within jagged columns. One that has none is paired with an entry past the end."""

    def __init__(self, counts: Tensor) -> None:
        self.counts = (counts + 1) // 2
        self.ends = self.counts.cumsum(0)
        column = torch.repeat_interleave(self.counts)
        self.places = (
            torch.arange(len(column), device=counts.device) - (self.ends - self.counts)[column]
        )
        self.even = (counts.cumsum(0) - counts)[column] + 2 * self.places
        self.odd = (self.even + 1).masked_fill_(2 * self.places + 1 == counts[column], -1)

    def halves(self, fractions: Tensor) -> tuple[Tensor, Tensor]:
        """Of (4, 2 k, entries): numerators and denominators by turns."""
        padding = fractions.new_zeros(*fractions.shape[:2], 1)
        padding[0, 1::2] = 1
        return fractions[..., self.even], torch.where(
            self.odd < 0, padding, fractions[..., self.odd]
        )


class TorchCircuit:
    """In place of `logup._circuit.Circuit`. A layer is (4, 4, pairs), with n0, d0, n1 and d1."""

    def __init__(self, cells: Tensor, forms: Forms, variables: int, field: gkr.Field) -> None:
        self._field, self._device, self._bits = (
            field,
            cells.device,
            (len(forms.heights) - 1).bit_length(),
        )
        counts = forms.heights.clamp(min=1).to(cells.device)
        self._rows = self._pairings(counts, variables)
        self._columns = self._pairings(counts.new_tensor([len(counts)]), self._bits)
        self._layers = [torch.cat(self._rows[0].halves(self._leaves(cells, forms)), 1)]
        for pairing in self._rows[1:]:
            self._layers.append(torch.cat(pairing.halves(self._added(self._layers[-1])), 1))

    def outputs(self) -> tuple[list[list[Element]], list[Element]]:
        layer = self._layers.pop()
        total = self._added(layer)
        for pairing in self._columns:
            total = self._added(torch.cat(pairing.halves(total), 1))
        return layer.permute(2, 1, 0).tolist(), total[..., 0].T.tolist()

    def sumcheck(
        self, point: list[Element], mix: Element, exchange: Callable[[list[Element]], Element]
    ) -> list[Element]:
        layer, p, lanes = self._layers.pop(), self._field.p, self._element(mix)
        of_columns, of_rows = torch.tensor(point).split([self._bits, len(point) - self._bits])
        weights = self._eq(of_columns)[:, None, : len(self._rows[0].counts)]
        for pairings, z, outer in (
            (self._rows[len(self._layers) + 1 :], of_rows, weights),
            (self._columns, of_columns, self._element([1, 0, 0, 0])),
        ):
            for bound, pairing in enumerate(pairings, 1):
                even, odd = pairing.halves(layer)
                slope = odd.sub_(even).remainder_(p)
                gates = torch.cat([self._gate(even, lanes) - lanes, self._gate(slope, lanes)], 1)
                terms = self._times(gates, self._eq(z[:-bound])[:, None, pairing.places])
                # Each column's sum, from running sums over all.
                running = terms.flatten().cumsum(0).view_as(terms)[..., pairing.ends - 1].flatten()
                sums = running.diff(prepend=running.new_zeros(1)).view(4, 2, -1) % p
                total = self._times(sums, outer).sum(2)
                total[:, 0] += lanes.flatten()
                challenge = self._element(exchange((total % p).T.tolist()))
                layer = self._times(slope, challenge).add_(even).remainder_(p)
        return layer[..., 0].T.tolist()

    def _pairings(self, counts: Tensor, levels: int) -> list[_Pairing]:
        found: list[_Pairing] = []
        for _ in range(levels):
            found.append(_Pairing(found[-1].counts if found else counts))
        return found

    def _leaves(self, cells: Tensor, forms: Forms) -> Tensor:
        heights, offsets, p = forms.heights.tolist(), forms.offsets.tolist(), self._field.p
        constants, weights = (
            x.to(self._device)[..., None] for x in (forms.constants, forms.weights)
        )
        leaves = constants.new_zeros(4, 2, sum(max(height, 1) for height in heights))
        leaves[0, 1] = 1
        columns = leaves.split([max(height, 1) for height in heights], 2)
        for form, (first, stop) in enumerate(pairwise(forms.bounds.tolist())):
            height = heights[form // 2]
            total = columns[form // 2][:, form % 2, :height].copy_(constants[form])
            for term in range(first, stop):
                total.addcmul_(weights[term], cells[offsets[term] : offsets[term] + height].long())
                if (stop - term) % 2:  # two products fit
                    total.remainder_(p)
        return leaves

    def _times(self, a: Tensor, b: Tensor) -> Tensor:
        p = self._field.p
        shifted = torch.cat([(b[1:] * self._field.w).remainder_(p), b])
        total = (a[0] * shifted[3:]).addcmul_(a[1], shifted[2:6]).remainder_(p)
        return total.addcmul_(a[2], shifted[1:5]).addcmul_(a[3], shifted[:4]).remainder_(p)

    def _added(self, layer: Tensor) -> Tensor:
        total = self._times(layer[:, :2], layer[:, 3:])
        total[:, :1].add_(self._times(layer[:, 2:3], layer[:, 1:2])).remainder_(self._field.p)
        return total

    def _gate(self, layer: Tensor, mix: Tensor) -> Tensor:
        n0, d0, n1, d1 = layer.split(1, 1)
        mixed = self._times(d1, mix).add_(n1).remainder_(self._field.p)
        return self._times(n0, d1).add_(self._times(mixed, d0)).remainder_(self._field.p)

    def _element(self, x: Element) -> Tensor:
        return torch.tensor(x, device=self._device).view(4, 1, 1)

    def _eq(self, point: Tensor) -> Tensor:
        return gkr.eq_table(point, self._field, device=self._device).T.long()
