"""One call: a volume through a search, in chunks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from flashkernels._pairs.search.cells import Search, real_columns
from flashkernels._runtime.devices import back_end, float64_device, require_memory
from flashkernels.matching._atoms import Atoms, Outputs, compressed
from flashkernels.matching._stream import IN_FLIGHT, streamed
from flashkernels.matching._volume import Chunk, Volume

# The most working memory for a call, and for the copies of one chunk.
_CALL_BYTES, _COPY_BYTES = 448 * 10**6, 64 * 10**6
# Pairs of entries in one chunk on a CPU, so that a progress bar moves about every second.
_CPU_WORK = 1 << 36
# The largest entry of a basis lies between this and its inverse, which is about 2^-332.
LARGEST_IN_A_BASIS = 1e100
# A signal whose largest entry is beyond the first, or its inverse, is scaled by the second. Its
# product with any such basis then stays between 2^-933 and 2^933.
_EXTREME, _GAIN = 2.0**600, 2.0**480


@dataclass(frozen=True)
class Run:
    """`precision` is the real type of the results."""

    volume: Volume
    atoms: Atoms
    search: Search
    basis: Tensor | None
    k: int
    precision: torch.dtype

    def outputs(self, count: int, device: torch.device) -> Outputs:
        """On `device`, unless a field is in double precision and that device has none."""
        parameters, shape = self.atoms.parameters, (count, self.k)
        if torch.float64 in (self.precision, parameters.dtype):
            device = float64_device(device)
        scales = self.precision.to_complex() if self._has_phase else self.precision
        dtypes = (torch.int64, self.precision, scales, self.precision)
        each = (
            parameters.shape[1] * parameters.itemsize
            + 8
            + 2 * self.precision.itemsize
            + scales.itemsize
        )
        require_memory("the matches", count * self.k * each, device)
        return Outputs(
            torch.empty((*shape, parameters.shape[1]), dtype=parameters.dtype, device=device),
            *(torch.empty(shape, dtype=dtype, device=device) for dtype in dtypes),
        )

    def fill(self, outputs: Outputs, most_rows: int | None) -> Iterator[int]:
        """Match into `outputs`, yielding the size of each chunk done."""
        volume = self.volume
        chunks = volume.chunks(most_rows or self.chunk_rows(outputs))
        if volume.device == self._device and not volume.is_masked:
            for span, _ in chunks:
                self._search(self._signals(span), outputs.rows(span))
                yield span.stop - span.start
            return

        if volume.is_masked:
            for field in outputs:
                field.fill_(-1 if field is outputs.indices else torch.nan)
        if self._streams:
            matches = streamed(self._match, chunks, self._device)
        else:
            matches = ((chunk, self._match(chunk)) for chunk in chunks)
        for (span, rows), found in matches:
            home = outputs.indices.device
            places = rows.to(home) if isinstance(rows, Tensor) else rows
            for field, values in zip(outputs, found, strict=True):
                field[places] = values.to(home)
            yield span.stop - span.start

    @property
    def _device(self) -> torch.device:
        return self.atoms.device

    @property
    def _dtype(self) -> torch.dtype:
        """The type in which signals are read."""
        return self.volume.dtype.to_complex() if self.atoms.points.is_complex else self.volume.dtype

    @property
    def _has_phase(self) -> bool:
        return self._dtype.is_complex or (self.basis is not None and self.basis.is_complex())

    @property
    def _streams(self) -> bool:
        return self.volume.device.type == "cpu" and self._device.type == "cuda"

    def chunk_rows(self, outputs: Outputs) -> int:
        copies = 0
        in_place = self.volume.device == self._device and self.volume.is_ready(self._dtype)
        if self.basis is not None or not in_place:
            entries = self.atoms.points.width if self.basis is None else 5 * len(self.basis)
            copies = entries * self._dtype.itemsize + sum(field[:1].nbytes for field in outputs)
        in_flight = IN_FLIGHT if self._streams else 1
        limits = [
            _CALL_BYTES // max(in_flight * (self.search.scratch_bytes + copies), 1),
            _COPY_BYTES // max(copies, 1),
        ]
        if self._device.type == "cpu":
            limits.append(max(_CPU_WORK // self.search.work, 512 * torch.get_num_threads()))
        return max(1, min(limits))

    def _signals(self, rows: slice | Tensor) -> Tensor:
        signals = self.volume.read(rows, self._dtype, pinned=self._streams)
        return signals.to(self._device, non_blocking=self._streams)

    def _search(self, signals: Tensor, outputs: Outputs) -> None:
        if self.basis is None:
            self._find(signals, outputs)
        elif signals.dtype.to_real() != torch.float64:
            self._find(compressed(signals, self.basis), outputs)
        else:
            gains = _gains(signals)
            self._find(compressed(signals * gains, self.basis), outputs)
            real_columns(outputs.scales).div_(gains)
            outputs.densities.div_(gains)

    def _find(self, signals: Tensor, outputs: Outputs) -> None:
        self.search(signals, outputs.indices)
        back_end("matching", self._device).report(self.atoms, signals, outputs)

    def _match(self, chunk: Chunk) -> Outputs:
        signals = self._signals(chunk.rows)
        found = self.outputs(len(signals), self._device)
        if len(signals):
            self._search(signals, found)
        return found


def _gains(signals: Tensor) -> Tensor:
    """A power of two for each signal, (m, 1), with which compressing it stays in range."""
    largest = torch.linalg.vector_norm(real_columns(signals), torch.inf, dim=1, keepdim=True)
    gains = torch.ones_like(largest).masked_fill_(largest < 1 / _EXTREME, _GAIN)
    return gains.masked_fill_(largest > _EXTREME, 1 / _GAIN)
