"""What each release wrote still opens, and gives the results that it gave then."""

import ast
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.stored.record import results

HERE = Path(__file__).parent


def files(pattern):
    paths = sorted(HERE.glob(pattern))
    assert paths
    return pytest.mark.parametrize("path", paths, ids=lambda path: str(path.relative_to(HERE)))


@files("*/*.pickle")
def test_a_pickle_gives_the_same_results(path):
    opened = pickle.loads(path.read_bytes())
    expected = ast.literal_eval(path.with_suffix(".txt").read_text())
    for stored in (opened, pickle.loads(pickle.dumps(opened))):
        found = results(stored)
        assert found.keys() == expected.keys()
        for name, value in expected.items():
            if np.asarray(value).dtype.kind in "fc":  # another back end may round differently
                single = getattr(stored, "precision", None) == "float32"
                np.testing.assert_allclose(found[name], value, 1e-5 if single else 1e-11)
            else:
                assert found[name] == value


@files("*/results/*.parquet")
def test_a_result_file_gives_the_same_table(path, tmp_path):
    report = pytest.importorskip("plots.report")
    report.write(Path(shutil.copy(path, tmp_path)))

    def cells(table):
        return [line for line in table.read_text().splitlines() if line.startswith("|")]

    assert cells(tmp_path / "tables" / f"{path.stem}.md") == cells(path.with_suffix(".md"))
