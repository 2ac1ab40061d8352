"""What each release wrote still opens, and gives the results that it gave then."""

import ast
import json
import pickle
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from flashkernels import bench
from flashkernels.bench import text
from flashkernels.bench.reporting import report
from flashkernels.gkr import logup
from tests.stored.record import COMMITMENT, lookups, new_bags, results

HERE = Path(__file__).parent
MADE_AFRESH = ["schema_version", "time_ms_lo", "time_ms_hi"]  # the intervals, from the samples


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


@files("*/nearest_neighbors.pickle")
def test_a_fitted_search_has_all_of_scikit_learns_attributes(path):
    assert pickle.loads(path.read_bytes()).effective_metric_params_ == {}


@files("*/bags.pt")
def test_a_state_dict_loads_into_new_bags(path):
    bags = new_bags()
    bags.load_state_dict(torch.load(path, weights_only=True))
    assert results(bags) == ast.literal_eval(path.with_suffix(".txt").read_text())


@files("*/proofs/*.json")
def test_a_proof_is_still_accepted_and_still_the_one_that_is_made(path):
    stored = json.loads(path.read_text())
    trace, opened, proof, opening = pickle.loads(path.with_suffix(".pickle").read_bytes())
    _, made_today = lookups()
    assert opened == made_today
    assert json.loads(json.dumps(proof)) == stored
    for interactions in (opened, made_today):
        assert logup.verify(stored, trace.shapes, interactions, COMMITMENT, trace.field) == opening
        assert logup.prove(trace, interactions, COMMITMENT) == proof


@files("*/results/*.parquet")
def test_a_result_file_gives_the_same_table(path, tmp_path):
    report.write(Path(shutil.copy(path, tmp_path)))

    def cells(table):
        lines = re.sub(f"[{''.join(text.MEANINGS)}]", "", table.read_text()).splitlines()
        return [line for line in lines if line.startswith("|")]

    assert cells(tmp_path / "tables" / f"{path.stem}.md") == cells(path.with_suffix(".md"))


@files("0.2.0/results/*.parquet")
def test_version_2_loses_no_measurement(path):
    stored = pd.read_parquet(path).drop(columns=MADE_AFRESH)
    pd.testing.assert_frame_equal(bench.results.read(path)[list(stored)], stored)


@files("0.1.0/results/*.parquet")
def test_version_1_loses_no_measurement(path):
    stored, opened = pd.read_parquet(path), bench.results.read(path)
    kept = stored.drop(columns=MADE_AFRESH)
    pd.testing.assert_frame_equal(opened[list(kept)], kept)
    assert set(opened["role"]) == {"ours", "peer"}
    assert bench.results.leader(opened) == "flashkernels"
    assert set(opened["device_type"]) == {"cuda" if "NVIDIA" in stored["device_name"][0] else "cpu"}
    assert bench.results.staleness(opened, path.parent)
