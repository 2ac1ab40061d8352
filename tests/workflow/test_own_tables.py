"""A user's table is read as it was meant, or refused with the cause."""

import gzip
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

from experiments.data import files, samples
from tests.workflow.own_files import CLEAN, FRAME, GERMAN, IS_OUTLIER, X, refused, saved

RANDOM = np.random.default_rng(1)


@pytest.fixture(autouse=True)
def _in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


SAME_DATA = {
    "clean": (CLEAN, "fraud"),
    "semicolons and decimal commas": (GERMAN, "fraud"),
    "quoted decimal commas": (FRAME.to_csv(index=False, decimal=","), "fraud"),
    "byte-order mark": (
        FRAME.iloc[:, [3, 0, 1, 2]].to_csv(index=False).encode("utf-8-sig"),
        "fraud",
    ),
    "Windows": (GERMAN.replace("\n", "\r\n").encode("cp1252"), "FRAUD"),
    "UTF-16 with tabs": (CLEAN.replace(",", "\t").encode("utf-16"), "fraud"),
    "title": ("Payments, 2024\nExported;;;\n\n" + GERMAN, "fraud"),
    "title with a number": ("Year,2024,,\n" + CLEAN, "3"),
    "empty rows": (GERMAN.replace("\n", "\n\n;;;\n"), "fraud"),
    "empty margins": ("".join(f",{line},\n" for line in CLEAN.splitlines()), "fraud"),
    "no header": (CLEAN.partition("\n")[2], "-1"),
    "title and no header": ("Payments\n" + CLEAN.partition("\n")[2], "-1"),
    "numbered header": (FRAME.set_axis(range(4), axis=1).to_csv(index=False), "3"),
    "spaces": ("# " + CLEAN.replace(",", "  "), "fraud"),
    "shuffled index": (FRAME.set_axis(RANDOM.permutation(200)).to_csv(), "fraud"),
    "index with repeats": (FRAME.set_axis(RANDOM.integers(9, size=200)).to_csv(), "fraud"),
    "two unnamed levels": (
        FRAME.set_index([np.arange(200) % 2, np.arange(200) % 7]).to_csv(),
        "fraud",
    ),
    "R's write.table": (
        FRAME.rename(lambda row: str(row + 1)).to_csv(sep=" ", index_label=False, quoting=2),
        "fraud",
    ),
    "R's write.table of some rows": (
        FRAME.rename(lambda row: str(7 * row)).to_csv(sep=" ", index_label=False, quoting=2),
        "fraud",
    ),
    "R's write.table without quotes": (
        FRAME.rename(lambda row: row + 1).to_csv(index_label=False),
        "fraud",
    ),
    "numbered header and index": (FRAME.set_axis(range(4), axis=1).to_csv(), "3"),
    "decomposed name": (unicodedata.normalize("NFD", CLEAN.replace("fraud", "volé")), "VOLÉ"),
    "NumPy's header of two lines": ("# made on day 3\n# " + CLEAN.replace(",", " "), "fraud"),
    "counter and constant": (
        FRAME.assign(id=range(1, 201), year=2024).to_csv(index=False),
        "fraud",
    ),
    "parquet": (FRAME.set_axis(RANDOM.permutation(200)), "fraud"),
    "nullable parquet": (FRAME.convert_dtypes(), "fraud"),
    "categories": (FRAME.astype({"fraud": "category"}), "fraud"),
    "big-endian npy": (FRAME.to_numpy().astype(">f8"), "-1"),
    "records": (FRAME.set_axis(list("abcy"), axis=1).to_records(index=False), "y"),
    "npz": ({"features": X, "y": IS_OUTLIER[:, None]}, "y"),
}


@pytest.mark.parametrize("form", SAME_DATA)
def test_a_table_reads_the_same_however_it_is_saved(form):
    content, label = SAME_DATA[form]
    found = samples.read(saved(content, label=label))
    np.testing.assert_array_equal(found.features, X)
    np.testing.assert_array_equal(found.is_outlier, IS_OUTLIER)


def test_a_compressed_table():
    found = samples.read(saved(gzip.compress(CLEAN.encode()), "x.CSV.gz", label="fraud"))
    np.testing.assert_array_equal(found.features, X)


def test_an_index_that_is_left_out_is_noted():
    for content in (FRAME.set_index("a"), FRAME.set_axis([0] * 200).to_csv()):
        assert re.search("left out .* index", " ".join(samples.read(saved(content)).notes))


@pytest.mark.parametrize(
    ("text", "key", "readings"),
    [
        ("400,410\n0.5,0.7\n0.1,0.2\n", "header", {True: [0.5, 0.7], False: [400, 410]}),
        ("400.5,410.5\n0.5,0.7\n0.1,0.2\n", "header", {True: [0.5, 0.7], False: [400.5, 410.5]}),
        ("0,1,2\n3,4,5\n", "header", {True: [3, 4, 5], False: [0, 1, 2]}),
        ("0,1\n0.1,0.995\n0.2,0.98\n", "header", {True: [0.1, 0.995], False: [0, 1]}),
        ("0\n0.5\n0.7\n", "header", {True: [0.5], False: [0]}),
        ("2019,2020,2021\n5,9000,70\n", "header", {True: [5, 9000, 70], False: [2019, 2020, 2021]}),
        ("amount\n98 934\n1 200\n", "delimiter", {" ": [98, 934]}),
        ("net amount\n98 934\n1 200\n", "delimiter", {" ": [98, 934]}),
        ("amount\n98,934.5\n1,200.25\n", "delimiter", {",": [98, 934.5]}),
        ("x;y\n1,234;5,678\n", "decimal", {",": [1.234, 5.678]}),
        ("x;y\n1.234;5.678\n", "decimal", {".": [1.234, 5.678]}),
        ("1,5\n2,25\n", "decimal", {",": [1.5], ".": [1, 5]}),
    ],
)
def test_a_doubt_names_the_key_that_settles_it(text, key, readings):
    with refused(f"data.{key}="):
        files.table(saved(text)).numbers()
    for value, first_row in readings.items():
        assert files.table(saved(text, **{key: value})).numbers()[0].tolist() == first_row


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x;y\n1,234;0,5\n", [[1.234, 0.5]]),
        ("x,y\n1.234,5\n", [[1.234, 5]]),
        ("x,y\nTRUE,1e3\nfalse,\N{MINUS SIGN}2\n", [[1, 1000], [0, -2]]),
        ("1,2,3\n4,5,6\n", [[1, 2, 3], [4, 5, 6]]),
        (",0,1\n0,3,4\n", [[3, 4]]),
        ('"x"\n"17" 5.5\n"3" 1.5\n', [[5.5], [1.5]]),
        ('Title\n"1.5","2"\n"3.5","4"\n', [[1.5, 2], [3.5, 4]]),
        ("x y\n98 934\n1 20\n", [[98, 934], [1, 20]]),
        ("x\n1.5\n2\n", [[1.5], [2]]),
    ],
)
def test_small_tables(text, expected):
    assert files.table(saved(text)).numbers().tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('x,y\n7,1\n\n"1,234",2\n', "line 4, column 'x': '1,234' may be a fraction or a whole"),
        ("x;y\n1.234;2\n", "line 2, column 'x': '1.234' may be a fraction or a whole"),
        ("x;y\n0,5;1.234\n", "line 2, column 'y': '1.234' is not a number with a decimal comma"),
        ('x,y\n0.5,"1,234"\n', "line 2, column 'y': '1,234' is not a number with a decimal point"),
        ("0,5;812\n0,7;4,624\n", "line 2, column 1: '4,624' may be a fraction or a whole"),
        ("0,5;;1,5\n0,7;;2.5\n", "line 2, column 2: '2.5' is not a number with a decimal comma"),
        ("x\n1,5\n2,25\n3,5\n", "line 2: '1,5' may be one number or two"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", "line 1 has 2 fields, but most have 4"),
        ("age,count,price\n72,13,98,63\n45,2,7,5\n", "line 1 has 3 fields, but most have 4"),
        (
            "amount\n98 934\n512\n\N{MINUS SIGN}1 200\n7 000\n",
            "line 2: '98 934' may be one number or two",
        ),
        ("amount\n98 934,50\n1 200,25\n", "line 2: '98 934,50' may be one number or two"),
        ("1 234;2 345\n12;34\n56;78\n", "line 1, column 0: '1 234' is not a number with a"),
        ("1,2\nx,y,z\n3,4,9\n6,7,1\n", "line 1 may be data or names, but line 2 is the header"),
        ("T\n1,NA,3\nx,y,z\n3,4,9\n6,7,1\n", "line 2 may be data or names, but line 3 is the"),
        ("Rome,1.5,?\nat,y,z\nOslo,4,9\nBern,7,1\n", "line 1 may be data or names"),
        ("5,2\nx,y\n3,4\n6,7\n", "line 2, column 0: 'x' is not a number"),
        ("Title\nx\n3\n6\n", "If this line is the header, put it first"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "line 3 has 3 fields, but the header has 2"),
        ("x,y\n1,2\n3\n6,7\n", "line 3, column 'y': a value is missing"),
        ("NA,NA\n1,2\n3,4\n", "line 1, column 0: a value is missing"),
        ("1,oops\n1,2\n3,4\n", "line 1, column 1: 'oops' is not a number"),
        ("x,y\nm,kg\n1,2\n3,4\n", "line 2, column 'x': 'm' is not a number"),
        ("x,city\n1,Rome\n", "leave the column out with data.ignore=city"),
        ('x,y\n1,"2\n3,4\n', "line 2 is not valid CSV"),
        ("x,y\n", "there are no rows of data"),
        ("\n", "the file is empty"),
        (b"PK\3\4\0\0", "the file is not text"),
        ("x,y\n1,2\n3,5\n", "there are 2 rows, and the study needs 30"),
        (np.ones((40, 2)), "every column is constant"),
        (X * 1e200, "column 0 has values beyond float32's range"),
        (X + 0j, "column 0 holds complex128"),
        (X[None], "must have shape (rows, columns)"),
        (FRAME.assign(b=FRAME["b"].mask(IS_OUTLIER)), "row 7, column 'b': a value is missing"),
        (FRAME.assign(b=pd.array([1, None] * 100)), "row 1, column 'b': a value is missing"),
        (FRAME.assign(b=pd.array([True, None] * 100)), "row 1, column 'b': a value is missing"),
        (FRAME.assign(day=pd.Timestamp(0)), "row 0, column 'day': '1970-01-01' is not a number"),
        ({"a": X, "b": X}, "no array is named 'X': the file has 'a', 'b'"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else type(value).__name__,
)
def test_a_doubtful_table_is_refused(content, message):
    with refused(message):
        samples.read(saved(content))


@pytest.mark.parametrize("text", ["age,count,price\n72,13,98,63\n45,2,7,5\n", "x\n98,934\n1,200\n"])
def test_saying_that_there_is_a_header_does_not_make_the_real_one_a_title(text):
    with refused("line 1 may be data or names"):
        files.table(saved(text, header=True))
    assert len(files.table(saved("# " + text, header=True)).cells) == 1


def test_a_decimal_point_does_not_split_thousands():
    with refused("may be one number or two"):
        files.table(saved("amount\n98,934\n1,200\n", decimal="."))


@pytest.mark.parametrize("error", ["#DIV/0!", "#N/A", "#NAME?"])
@pytest.mark.parametrize("rest", [",2.5\n3.5,4.5\n5.5,1.5\n", "\n3.5\n5.5\n"])
def test_a_spreadsheets_error_in_the_first_cell_is_no_comment(error, rest):
    with refused("line 1, column 0"):
        files.table(saved(error + rest)).numbers()
