"""Prove that every amount in a column is below 2^16, by looking its two bytes up in a table."""

import hashlib

import torch

from flashkernels import gkr
from flashkernels.gkr import logup

amounts = torch.randint(1 << 16, (10_000,))
low, high = amounts % 256, amounts // 256
trace = gkr.JaggedTrace.from_tables(
    {"Bytes": torch.arange(256)[None]},
    {
        "Amounts": torch.stack([amounts, high]),
        "Bytes": torch.cat([low, high]).bincount(minlength=256)[None],  # how often each is used
    },
)

BYTE = 0  # the kind of these lookups
amount, high_byte = logup.main(0), logup.main(1)
interactions = {
    "Amounts": [logup.send(BYTE, [amount - 256 * high_byte]), logup.send(BYTE, [high_byte])],
    "Bytes": [logup.receive(BYTE, [logup.preprocessed(0)], multiplicity=logup.main(0))],
}

# A real prover commits to its shapes and cells, with a scheme that can open them. This stands in.
commitment = hashlib.sha256(
    repr(trace.shapes).encode() + trace.buffer.cpu().numpy().tobytes()
).digest()
proof = logup.prove(trace, interactions, commitment)

opening = logup.verify(proof, trace.shapes, interactions, commitment, trace.field)
print("accepted, after", sum(len(layer.rounds) for layer in proof.layers), "rounds")

# That scheme must now open these columns. With the trace at hand, we can evaluate them.
sections = gkr.evaluate_tables(trace, opening.point)
agrees = all(
    section[table][column].tolist() == value
    for section, claimed in zip(sections, (opening.preprocessed, opening.main), strict=True)
    for table, columns in claimed.items()
    for column, value in columns.items()
)
print("the opening agrees:", agrees)
