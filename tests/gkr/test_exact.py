"""Every method and back end, bit for bit, against independent definitions."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from flashkernels import gkr
from flashkernels.gkr import BABYBEAR, KOALABEAR, JaggedTrace
from flashkernels.gkr._chunks import LONGEST_CHUNK, SHORTEST_CHUNK
from flashkernels.gkr.evaluation import _Tuning
from tests.conftest import HAS_GPU, skip_in_the_interpreter
from tests.gkr import definition
from tests.gkr.definition import draw, fields

methods = pytest.mark.parametrize("method", ["dot", "fold"])
SHORT = _Tuning(SHORTEST_CHUNK)  # several chunks in few rows


def trace_of(tables, field, device):
    named = {f"{i:03}": table for i, table in enumerate(tables)}
    return JaggedTrace.from_tables({}, named, field, device=device)


@pytest.mark.parametrize(
    ("field", "product", "frobenius"),
    [(KOALABEAR, 0x54B46B81, 2113994754), (BABYBEAR, 0x1B5C8046, 1728404513)],
)
def test_the_fields_constants(field, product, frobenius):
    result = field.multiply([0x34167C58, 0, 0, 0], [0x61F3207B, 0, 0, 0])
    assert result.tolist() == [product, 0, 0, 0]
    power = [1, 0, 0, 0]
    for bit in f"{field.p:b}":
        power = field.multiply(field.multiply(power, power), [1 - int(bit), int(bit), 0, 0])
    assert power.tolist() == [0, frobenius, 0, 0]


@fields
def test_products_and_montgomery_form(field):
    a, b = draw(field, 2, 50, 4)
    expected = [definition.times(x, y, field) for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert field.multiply(a, b).tolist() == expected
    words = field.to_montgomery(a[:, 0])
    assert words.tolist() == [x * 2**32 % field.p for x in a[:, 0].tolist()]
    assert field.from_montgomery(words).tolist() == a[:, 0].tolist()


@fields
def test_the_reference(field):
    table, point = draw(field, 3, 21), draw(field, 5, 4)
    values = gkr.reference.evaluate(table, gkr.reference.eq_table(point, field), field)
    assert values.tolist() == definition.evaluate([table], point, field)


@fields
@methods
@pytest.mark.parametrize("heights", [(16, 0, 1040), (1, 1025, 3)], ids=["aligned", "odd"])
def test_jagged_tables(device, field, method, heights):
    tables, point = [draw(field, 2, height) for height in heights], draw(field, 11, 4)
    values = gkr.evaluate_columns(trace_of(tables, field, device), point, method=method)
    assert values.dtype == torch.int32
    assert values.tolist() == definition.evaluate(tables, point, field)


@settings(max_examples=6)
@given(
    shapes=st.lists(st.tuples(st.integers(0, 3), st.integers(0, 300)), max_size=4),
    spare=st.integers(0, 2),
    field=st.sampled_from([KOALABEAR, BABYBEAR]),
)
def test_any_shapes(device, shapes, spare, field):
    tables = [draw(field, *shape) for shape in [*shapes, (1, 1)]]
    point = draw(field, spare + (max(t.shape[1] for t in tables) - 1).bit_length(), 4)
    values = gkr.evaluate_columns(trace_of(tables, field, device), point, _tuning=SHORT)
    assert values.tolist() == definition.evaluate(tables, point, field)


@methods
@pytest.mark.parametrize("n", [0, 1, 70])
def test_any_number_of_variables(request, device, method, n):
    if n > 1:
        skip_in_the_interpreter(request)
    tables, point = [draw(KOALABEAR, 3, min(1 << n, 5))], torch.randint(KOALABEAR.p, (n, 4))
    values = gkr.evaluate_columns(trace_of(tables, KOALABEAR, device), point, method=method)
    assert values.tolist() == definition.evaluate(tables, point, KOALABEAR)


@methods
@pytest.mark.parametrize("batch", [1, 5])
def test_a_batch_of_points(device, method, batch):
    tables, points = [draw(BABYBEAR, 2, 6), draw(BABYBEAR, 1, 3)], draw(BABYBEAR, batch, 3, 4)
    trace = trace_of(tables, BABYBEAR, device)
    values = gkr.evaluate_columns(trace, points.to(device), method=method, _tuning=SHORT)
    assert values.tolist() == [definition.evaluate(tables, z, BABYBEAR) for z in points]


@fields
@methods
def test_galois_agrees(device, field, method):
    galois = pytest.importorskip("galois")
    base = galois.GF(field.p, compile="python-calculate")
    modulus = galois.Poly([1, 0, 0, 0, field.p - field.w], base)
    table, point = draw(field, 1, 7), draw(field, 3, 4)
    column = [galois.Poly([cell], base) for cell in [*table[0].tolist(), 0]]
    for z in reversed(point.tolist()):
        z, pairs = galois.Poly(z, base, "asc"), zip(column[::2], column[1::2], strict=True)
        column = [(even + z * (odd - even)) % modulus for even, odd in pairs]
    values = gkr.evaluate_columns(trace_of([table], field, device), point, method=method)
    assert values.tolist() == [column[0].coefficients(4, "asc").tolist()]


@methods
def test_values_from_real_proofs(device, method):
    """The file holds a list of points with their columns, and is not part of the project."""
    if "SP1_KNOWN_ANSWERS" not in os.environ:
        pytest.skip("SP1_KNOWN_ANSWERS is not set")
    for proof in json.loads(Path(os.environ["SP1_KNOWN_ANSWERS"]).read_text()):
        tables = [torch.tensor([column["values"]]) for column in proof["columns"]]
        values = gkr.evaluate_columns(
            trace_of(tables, KOALABEAR, device), proof["point"], method=method
        )
        assert values.tolist() == [column["expected"] for column in proof["columns"]]


@methods
def test_montgomery_cells_give_montgomery_results(device, method):
    table, point = draw(KOALABEAR, 2, 4), draw(KOALABEAR, 2, 4)
    trace = trace_of([KOALABEAR.to_montgomery(table)], KOALABEAR, device)
    values = KOALABEAR.from_montgomery(gkr.evaluate_columns(trace, point, method=method))
    assert values.tolist() == definition.evaluate([table], point, KOALABEAR)


@fields
@pytest.mark.parametrize("chunk", [SHORTEST_CHUNK, 1024, LONGEST_CHUNK])
def test_the_longest_sums(request, device, field, chunk):
    """A constant column evaluates to its constant. These have the largest and the least bytes."""
    skip_in_the_interpreter(request)
    constants = [0, 0x00FFFFFF, field.p - 2, field.p - 1]
    table = torch.tensor(constants, dtype=torch.int32)[:, None].expand(4, 1 << 22)
    points = torch.stack([torch.full((22, 4), field.p - 1), *draw(field, 3, 22, 4)])
    # Here every entry of the eq table is the same, so that no digit's products cancel.
    points[1] = torch.tensor([pow(2, -1, field.p), 0, 0, 0])
    trace = trace_of([table], field, device)
    for z in (points, points[1]):
        values = gkr.evaluate_columns(trace, z, _tuning=_Tuning(chunk)).cpu()
        assert (values == torch.tensor([[x, 0, 0, 0] for x in constants])).all()


@fields
@pytest.mark.parametrize("odd", [0, 1])
@pytest.mark.parametrize("batch", [1, 7])
def test_many_chunks(request, device, field, batch, odd):
    skip_in_the_interpreter(request)
    tables = [
        draw(field, width, height + odd) for width, height in [(3, 600_000), (70, 2064), (90, 32)]
    ]
    points, trace = torch.randint(field.p, (batch, 20, 4)), trace_of(tables, field, device)
    eq = gkr.reference.eq_table(points[-1], field)
    expected = torch.cat([gkr.reference.evaluate(table, eq, field) for table in tables])
    assert torch.equal(gkr.evaluate_columns(trace, points)[-1].cpu(), expected)
    assert torch.equal(gkr.evaluate_columns(trace, points[-1], method="fold").cpu(), expected)
    assert torch.equal(gkr.eq_table(points[-2:].to(device), field)[-1].cpu(), eq)


@methods
@pytest.mark.parametrize("offset", [1 << 29, (1 << 31) + 1], ids=["2 GiB", "8 GiB"])
def test_tables_far_into_a_buffer(device, method, offset, tmp_path):
    """On a CPU the buffer is a sparse file, whose padding takes no room."""
    table, point = draw(KOALABEAR, 2, 4), draw(KOALABEAR, 2, 4)
    if device == "cuda":
        buffer = torch.empty(offset + 8, dtype=torch.int32, device=device)
    else:
        buffer = torch.from_numpy(np.memmap(tmp_path / "trace", np.int32, "w+", shape=offset + 8))
    buffer[offset:] = table.flatten()
    trace = JaggedTrace.from_buffer(buffer, {}, {"far": (offset, 2, 4)})
    values = gkr.evaluate_columns(trace, point, method=method)
    assert values.tolist() == definition.evaluate([table], point, KOALABEAR)


@pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
@methods
def test_more_than_two_billion_cells(method):
    if torch.cuda.mem_get_info()[0] < 45e9:
        pytest.skip("needs 45 GB")
    width, height, point = 2050, 1 << 20, torch.randint(KOALABEAR.p, (20, 4), device="cuda")
    buffer = torch.randint(KOALABEAR.p, (width * height,), dtype=torch.int32, device="cuda")
    trace = JaggedTrace.from_buffer(buffer, {}, {"wide": (0, width, height)})
    eq = gkr.reference.eq_table(point, KOALABEAR)
    expected = gkr.reference.evaluate(buffer.view(width, -1)[-3:], eq, KOALABEAR)
    assert torch.equal(gkr.evaluate_columns(trace, point, method=method)[-3:], expected)
    del trace, buffer
    torch.cuda.empty_cache()


@fields
@pytest.mark.parametrize("n", [0, 3, 11])
def test_eq_table(device, field, n):
    point = draw(field, n, 4)
    expected = [definition.eq(point.tolist(), row, field) for row in range(1 << n)]
    assert gkr.eq_table(point, field, device=device).tolist() == expected


def test_an_eq_table_of_several_blocks():
    points = draw(KOALABEAR, 2, 18, 4)
    tables, rows = gkr.eq_table(points, KOALABEAR), [0, 65535, 65536, 200_001, 262_143]
    for point, table in zip(points.tolist(), tables, strict=True):
        assert table[rows].tolist() == [definition.eq(point, row, KOALABEAR) for row in rows]


@fields
def test_fixing_each_variable_in_turn_evaluates(device, field):
    table, point = draw(field, 3, 5), draw(field, 4, 4)
    folded, heights = table.to(device), []
    for z in reversed(point):
        folded = gkr.fix_last_variable(folded, z, field)
        heights.append(folded.shape[1])
    assert heights == [3, 2, 1, 1]
    assert folded[:, 0].tolist() == definition.evaluate([table], point, field)
