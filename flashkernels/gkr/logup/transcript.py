"""The source of challenges, which makes the proof non-interactive (Fiat-Shamir)."""

import hashlib
import operator
import struct
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from flashkernels.gkr.fields import Field
from flashkernels.gkr.logup.proof import Element


class Transcript(Protocol):
    """What `prove` and `verify` need of one. Each must start from the same state."""

    def absorb(self, data: bytes) -> None:
        """Make every later challenge depend on `data`."""

    def challenge(self, field: Field) -> Sequence[int]:
        """A new element of the extension, as four integers from 0 to p - 1."""


class HashTranscript:
    """The default: a chain of BLAKE2b hashes. A challenge takes 128 bits for each coefficient."""

    def __init__(self) -> None:
        self._state = hashlib.blake2b(b"flashkernels LogUp-GKR 1").digest()

    def absorb(self, data: bytes) -> None:
        self._state = hashlib.blake2b(self._state + b"absorb" + data).digest()

    def challenge(self, field: Field) -> Sequence[int]:
        self._state = state = hashlib.blake2b(self._state + b"challenge").digest()
        return [int.from_bytes(state[i : i + 16], "little") % field.p for i in (0, 16, 32, 48)]


_DEFAULT_METHODS = HashTranscript.absorb, HashTranscript.challenge


class Channel:
    """A transcript that speaks in elements. It sends each as four little-endian 32-bit words."""

    def __init__(
        self, transcript: Transcript | None, field: Field, opening: Sequence[bytes]
    ) -> None:
        self._transcript = HashTranscript() if transcript is None else transcript
        self._field = field
        has_methods = all(hasattr(self._transcript, name) for name in ("absorb", "challenge"))
        if isinstance(transcript, type) or not has_methods:
            raise ValueError("transcript must be an object with absorb(data) and challenge(field)")
        for data in opening:
            self._transcript.absorb(struct.pack("<Q", len(data)) + data)

    def default_transcript(self) -> HashTranscript | None:
        """The transcript, if it is the default: not of a subclass, and with no method replaced."""
        given = self._transcript
        if type(given) is not HashTranscript or vars(given).keys() != {"_state"}:
            return None
        return given if (type(given).absorb, type(given).challenge) == _DEFAULT_METHODS else None

    def send(self, elements: Sequence[Element] | NDArray[Any]) -> None:
        self._transcript.absorb(np.asarray(elements, "<u4").tobytes())

    def draw(self) -> Element:
        given = self._transcript.challenge(self._field)
        try:
            drawn = list(map(operator.index, given))
        except TypeError:
            raise ValueError(f"a challenge must be four integers, not {given!r}") from None
        # The verifier divides by challenges. A sound transcript gives zero once in 2^120 draws.
        if len(drawn) != 4 or min(drawn) < 0 or not 0 < max(drawn) < self._field.p:
            raise ValueError(f"a challenge must be a nonzero element of the extension, not {drawn}")
        return drawn

    def exchange(self, elements: Sequence[Element]) -> Element:
        self.send(elements)
        return self.draw()
