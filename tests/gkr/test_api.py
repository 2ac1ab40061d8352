"""How a trace is laid out, and what is refused."""

import io
import pickle

import numpy as np
import pytest
import torch

from flashkernels import gkr
from flashkernels.gkr import BABYBEAR, KOALABEAR, JaggedTrace
from flashkernels.gkr.evaluation import _Tuning
from tests.conftest import skip_in_the_interpreter
from tests.gkr import definition

P = KOALABEAR.p
POINT = torch.tensor([[5, 6, 7, 8], [P - 1, 0, 3, 1]])
TABLE = torch.arange(6).view(2, 3)


def test_sp1s_layout():
    main = {"b": [[5], [6]], "é": [[8]], "Z": [[4]], "e": np.empty((3, 0), int), "z": [[7]]}
    trace = JaggedTrace.from_tables({"p": [[1, 2, 3]]}, main, log_stacking_height=2)
    assert trace.buffer.tolist() == [1, 2, 3, 0, 4, 5, 6, 7, 8, 0, 0, 0]
    assert list(trace.layout[1]) == ["Z", "b", "e", "z", "é"]
    assert trace.layout[1]["b"] == (5, 2, 1)
    assert trace.tables[1]["b"].tolist() == [[5], [6]]


@pytest.mark.parametrize("empty", [0, 1, 3])
@pytest.mark.parametrize("log_height", [0, 1, 2, 5], ids=lambda x: f"stacking {x}")
def test_padding_and_empty_tables_add_no_columns(log_height, empty):
    """With these, each section is followed by none, one or several columns of padding."""
    blank = {f"{'aMz'[i]} blank": torch.empty(i + 1, 0, dtype=torch.int32) for i in range(empty)}
    trace = JaggedTrace.from_tables(
        {"n": TABLE, **blank}, {"n": TABLE + 9, **blank}, KOALABEAR, log_height
    )
    expected = definition.evaluate([TABLE, TABLE + 9], POINT, KOALABEAR)
    assert gkr.evaluate_columns(trace, POINT).tolist() == expected

    zeros = {name: [[0] * 4] * len(table) for name, table in blank.items()}
    sections = gkr.evaluate_tables(trace, POINT)
    for section, values in zip(sections, (expected[:2], expected[2:]), strict=True):
        assert {name: x.tolist() for name, x in section.items()} == {"n": values, **zeros}


@pytest.mark.parametrize("method", ["dot", "fold"])
def test_nothing_to_evaluate(device, method):
    blank = JaggedTrace.from_tables(
        {}, {"a": np.empty((2, 0), int), "b": np.empty((0, 9), int)}, device=device
    )
    assert gkr.evaluate_columns(blank, POINT, method=method).shape == (0, 4)
    tables = gkr.evaluate_tables(blank, POINT.expand(3, 2, 4), method=method)[1]
    assert {name: x.shape for name, x in tables.items()} == {"a": (3, 2, 4), "b": (3, 0, 4)}
    trace = JaggedTrace.from_tables({}, {"a": TABLE}, device=device)
    assert gkr.evaluate_columns(trace, POINT.expand(0, 2, 4), method=method).shape == (0, 2, 4)
    assert gkr.evaluate_tables(JaggedTrace.from_tables({}, {}), POINT) == ({}, {})


@pytest.mark.parametrize("method", ["dot", "fold"])
@pytest.mark.parametrize("skip", [0, 1])
def test_a_buffer_is_shared_and_its_padding_never_read(device, method, skip):
    buffer = torch.full((skip + 24,), -1, dtype=torch.int32, device=device)[skip:]
    buffer[16:20], buffer[4:12] = torch.arange(4), torch.arange(8) + 50
    layout = {"a": (16, 1, 4), "b": (4, 2, 4), "nothing": (6, 5, 0)}
    trace = JaggedTrace.from_buffer(buffer.view(torch.uint32), {}, layout)
    buffer[16] = 77
    expected = definition.evaluate([buffer[None, 16:20], buffer[4:12].view(2, 4)], POINT, KOALABEAR)
    assert gkr.evaluate_columns(trace, POINT, method=method).tolist() == expected


def test_a_read_only_file(tmp_path):
    np.arange(6, dtype=np.uint32).tofile(tmp_path / "trace")
    cells = np.memmap(tmp_path / "trace", np.uint32, "r")
    trace = JaggedTrace.from_buffer(cells, {"a": (0, 2, 3)}, {})
    assert trace.buffer.data_ptr() == cells.ctypes.data
    assert gkr.evaluate_columns(trace, POINT).tolist() == definition.evaluate(
        [TABLE], POINT, KOALABEAR
    )


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "u4", ">u4", "u8"])
def test_integer_types(dtype):
    trace = JaggedTrace.from_tables({}, {"a": TABLE.numpy().astype(dtype)})
    values = gkr.evaluate_columns(trace, (POINT % 100).numpy().astype(dtype))
    assert values.tolist() == definition.evaluate([TABLE], POINT % 100, KOALABEAR)


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize(("height", "width"), [(2, 2), (515, 3), (8, 8), (131, 35)])
def test_tables_stored_row_after_row(device, dtype, height, width):
    """As a tensor, as an array, and as some columns of a table whose others are not cells."""
    rows = torch.randint(P, (height, width), dtype=dtype, device=device)
    wider = torch.nn.functional.pad(rows, (1, 2), value=-1)
    main = {"a": rows.T, "b": rows.cpu().numpy().T, "c": wider[:, 1:-2].T}
    trace = JaggedTrace.from_tables({"p": TABLE.to(device)}, main, log_stacking_height=2)
    cells = rows.T.flatten().tolist() * 3
    assert trace.buffer.tolist() == [*range(6), 0, 0, *cells, *[0] * (-len(cells) % 4)]
    for value in (P, -1, 2**32 + 1)[: 2 + (dtype == torch.int64)]:
        rows[-1, -1] = value
        message = rf"'a' has {value} .*at index \[{width - 1}, {height - 1}\]"
        with pytest.raises(ValueError, match=message):
            JaggedTrace.from_tables({}, {"a": rows.T})


def test_a_large_table_stored_row_after_row(request, device):
    skip_in_the_interpreter(request)
    rows = torch.randint(P, (210_001, 41), dtype=torch.int32, device=device)
    trace = JaggedTrace.from_tables({}, {"a": rows.T})
    assert trace.tables[1]["a"].equal(rows.T)
    assert trace.buffer.data_ptr() % 64 == 0


def test_a_trace_moves_and_pickles():
    trace = JaggedTrace.from_tables({"a": TABLE}, {"b": TABLE + 1}, BABYBEAR, 3)
    point, device = POINT % BABYBEAR.p, "cuda" if torch.cuda.is_available() else "cpu"
    expected = gkr.evaluate_columns(trace, point).tolist()
    for copy in (pickle.loads(pickle.dumps(trace)), trace.to(device)):
        assert gkr.evaluate_columns(copy, point).tolist() == expected


def test_the_field_travels_with_a_layout_and_with_tables():
    trace = JaggedTrace.from_tables({}, {"a": TABLE * 10**8}, BABYBEAR, device="cpu")
    torch.save(trace.tables, saved := io.BytesIO())
    main, point = trace.tables[1], POINT % BABYBEAR.p
    for copy in (
        JaggedTrace.from_buffer(trace.buffer, *trace.layout),
        JaggedTrace.from_buffer(trace.buffer, *pickle.loads(pickle.dumps(trace.layout))),
        JaggedTrace.from_tables(*torch.load(io.BytesIO(saved.getvalue()))),
        JaggedTrace.from_buffer(trace.buffer, {}, dict(trace.layout[1])),
        JaggedTrace.from_tables({}, {"renamed": main["a"]}),
    ):
        expected = definition.evaluate([TABLE * 10**8], point, BABYBEAR)
        assert gkr.evaluate_columns(copy, point).tolist() == expected
    other = JaggedTrace.from_buffer(trace.buffer, *trace.layout, KOALABEAR)
    assert other.field == KOALABEAR
    with pytest.raises(ValueError, match="different fields, BabyBear and KoalaBear"):
        JaggedTrace.from_tables(main, other.tables[1])


@pytest.mark.parametrize(
    "call",
    [
        lambda: gkr.eq_table(POINT),
        lambda: gkr.fix_last_variable(TABLE, POINT[0]),
        lambda: gkr.reference.eq_table(POINT),
        lambda: gkr.reference.evaluate(TABLE, POINT),
    ],
)
def test_bare_tensors_need_their_field(call):
    with pytest.raises(TypeError, match="'field'"):
        call()


@pytest.mark.parametrize(
    ("main", "message"),
    [
        ({"a": [[0, P]]}, rf"main table 'a' has {P} at index \[0, 1\]"),
        ({"a": [[-1]]}, "has -1"),
        ({"a": [[2**32 + 1]]}, f"has {2**32 + 1}"),
        ({"a": np.array([[2**32 - 1]], np.uint32)}, f"{2**32 - 1} if unsigned"),
        ({"a": [[2**70]]}, "integers below"),
        ({"a": [[1.0]]}, "integers below"),
        ({"a": [1, 2]}, r"shape \(width, height\)"),
        ({1: TABLE}, "names"),
        ([TABLE], "must be a dict"),
    ],
)
def test_bad_tables(main, message):
    with pytest.raises(ValueError, match=message):
        JaggedTrace.from_tables({}, main)


CELLS = torch.arange(10, dtype=torch.int32)


@pytest.mark.parametrize(
    ("buffer", "main", "message"),
    [
        (
            CELLS,
            {"b": (3, 1, 2)},
            "preprocessed table 'a' ends at cell 4, and overlaps main table 'b'",
        ),
        (CELLS, {"b": (0, 1, 1)}, "overlaps"),
        (CELLS, {"b": (5, 2, 3)}, "main table 'b' ends at cell 11, and overruns the buffer of 10"),
        (CELLS, {"b": (-4, 1, 2)}, "the offset of main table 'b'"),
        (CELLS, {"b": (4, 1.5, 2)}, "the width of"),
        (CELLS, {"b": (4, 1)}, r"\(offset, width, height\)"),
        (CELLS + (P - 9), {"b": (4, 2, 3)}, r"main table 'b' has \d+ at index \[1, 2\]"),
        (CELLS.long(), {}, "int32 or uint32"),
        (CELLS[::2], {}, "contiguous"),
        (CELLS.view(2, 5), {}, "flat"),
    ],
)
def test_bad_buffers(buffer, main, message):
    with pytest.raises(ValueError, match=message):
        JaggedTrace.from_buffer(buffer, {"a": (0, 2, 2)}, main)


@pytest.mark.parametrize("height", [1028, 1027], ids=["aligned", "odd"])
@pytest.mark.parametrize(
    ("field", "excess"), [(KOALABEAR, 0), (BABYBEAR, 0), (BABYBEAR, 255), (KOALABEAR, -(2**31))]
)
def test_a_cell_outside_the_field_is_found_now_or_on_use(device, field, height, excess):
    """Every other cell is the largest that is allowed, and the padding is outside the field."""
    buffer = torch.full((8 + 2 * height,), field.p - 1, dtype=torch.int32, device=device)
    buffer[4:8] = -1
    layout, point = ({"a": (0, 1, 4)}, {"b": (8, 2, height)}), torch.ones(11, 4, dtype=torch.int32)
    buffer[-1] = field.p + excess
    message = rf"main table 'b' has {field.p + excess} .*at index \[1, {height - 1}\]"
    with pytest.raises(ValueError, match=message):
        JaggedTrace.from_buffer(buffer, *layout, field)
    trace = JaggedTrace.from_buffer(buffer, *layout, field, check="on_use")
    for use in (
        lambda: gkr.evaluate_columns(trace, point),
        lambda: gkr.evaluate_tables(trace.to(device), point, method="fold"),
        lambda: pickle.dumps(trace),
    ):
        with pytest.raises(ValueError, match=message):
            use()
    if excess == 0:
        buffer[-1] = field.p - 1
        expected = definition.evaluate([buffer[None, :4], buffer[8:].view(2, -1)], point, field)
        assert gkr.evaluate_columns(trace, point).tolist() == expected


def test_a_new_trace_costs_the_host_nothing_for_each_column():
    buffer = torch.zeros(1, dtype=torch.int32, device="meta").new_empty(1 << 50)
    with pytest.warns(RuntimeWarning, match="computes on the CPU"):
        trace = JaggedTrace.from_buffer(buffer, {}, {"a": (0, 1 << 45, 32)}, check="on_use")
    assert f"{1 << 45} columns" in repr(trace)


@pytest.mark.parametrize("method", ["dot", "fold"])
@pytest.mark.parametrize("value", [P, -1, 2**32 + 5])
def test_a_coordinate_outside_the_field(device, method, value):
    trace = JaggedTrace.from_tables({}, {"a": TABLE}, device=device)
    points = POINT.repeat(2, 1, 1)
    points[1, 1, 3] = value
    with pytest.raises(ValueError, match=rf"point has {value} .*at index \[1, 1, 3\]"):
        gkr.evaluate_columns(trace, points.to(device), method=method, _tuning=_Tuning(128))


TRACE = JaggedTrace.from_tables({}, {"a": TABLE, "b": TABLE[:, :1]})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gkr.evaluate_columns(TRACE, POINT[:1]), r"'a' has 3 rows, more than the 2\^1"),
        (lambda: gkr.evaluate_columns(TRACE, POINT[0]), r"shape \(n, 4\)"),
        (lambda: gkr.evaluate_columns(TRACE, POINT.float()), "integers"),
        (lambda: gkr.evaluate_columns(TRACE, POINT, method="sum"), "'dot' or 'fold'"),
        (lambda: gkr.evaluate_columns(TABLE, POINT), "JaggedTrace"),
        (lambda: gkr.eq_table(POINT, BABYBEAR), "outside the field"),
        (lambda: gkr.eq_table(POINT, "KoalaBear"), "gkr.KOALABEAR"),
        (lambda: gkr.eq_table(POINT.repeat(20, 1), KOALABEAR), "40 coordinates"),
        (lambda: gkr.eq_table(POINT.repeat(999, 16, 1), KOALABEAR), "63,936 GiB, and the limit"),
        (lambda: gkr.reference.eq_table(POINT.repeat(20, 1), KOALABEAR), "the limit is"),
        (lambda: gkr.Field("m31", 2**31 - 1, 5), r"X\^4 - 5 factors"),
        (lambda: gkr.Field("a square", P, 4), r"X\^4 - 4 factors"),
        (lambda: gkr.Field("passes Fermat's test", 23497 * 46993, 3), "must be a prime"),
        (lambda: gkr.Field("a float", P, 3.0), "w must be an integer"),
        (lambda: gkr.fix_last_variable(TABLE[0], POINT[0], KOALABEAR), r"\(width, height\)"),
        (lambda: gkr.fix_last_variable(TABLE, POINT, KOALABEAR), r"shape \(4,\)"),
        (lambda: gkr.fix_last_variable(TABLE - 1, POINT[0], KOALABEAR), "outside the field"),
        (lambda: KOALABEAR.to_montgomery([P]), "outside the field"),
        (lambda: JaggedTrace.from_buffer(CELLS, {}, {}, check=False), "'now', 'on_use'"),
        (lambda: JaggedTrace.from_tables({}, {}, KOALABEAR, 1 << 21), "logarithm"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(ValueError, match=message):
        call()
