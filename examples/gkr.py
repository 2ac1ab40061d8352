"""Evaluate the columns of a small trace whose cells are in Montgomery form, as a prover's are."""

import torch

from flashkernels import gkr

field = gkr.KOALABEAR
device = "cuda" if torch.cuda.is_available() else "cpu"
program = torch.randint(field.p, (4, 1024), device=device)
cpu = torch.randint(field.p, (30, 50_000), device=device)

trace = gkr.JaggedTrace.from_tables(
    {"Program": field.to_montgomery(program)},
    {"Cpu": field.to_montgomery(cpu)},
    field,
    log_stacking_height=16,
)
print(trace)

point = torch.randint(field.p, (16, 4))
preprocessed, main = gkr.evaluate_tables(trace, point)
values = field.from_montgomery(main["Cpu"])
print("the first column of Cpu:", values[0].tolist())

# The same, one variable at a time, from the canonical cells.
folded = cpu
for coordinate in point.flip(0):
    folded = gkr.fix_last_variable(folded, coordinate, field)
print("folding agrees:", torch.equal(folded[:, 0], values))
