"""The LogUp-GKR stage: a proof that what a trace's tables send, they also receive.

It is for measuring and prototyping. It has no commitment scheme, it is unaudited, and its proofs
are not SP1's bytes.
"""

from flashkernels.gkr.logup.interactions import (
    Affine,
    Interaction,
    main,
    preprocessed,
    receive,
    send,
)
from flashkernels.gkr.logup.proof import InvalidProof, Layer, Opening, Proof
from flashkernels.gkr.logup.prover import prove
from flashkernels.gkr.logup.transcript import HashTranscript, Transcript
from flashkernels.gkr.logup.verifier import verify

__all__ = [
    "Affine",
    "HashTranscript",
    "Interaction",
    "InvalidProof",
    "Layer",
    "Opening",
    "Proof",
    "Transcript",
    "main",
    "preprocessed",
    "prove",
    "receive",
    "send",
    "verify",
]
