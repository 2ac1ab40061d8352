"""Studies on a user's file: it is read as it was meant, or refused with the cause."""

import json
import pickle
import re
import unicodedata
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KernelDensity

from experiments.data import dictionary, files, samples
from experiments.data.phantom import phantom_of_atoms
from flashkernels import kde
from flashkernels.bench import DataFile, Unsupported
from flashkernels.bench.measuring import config, worker
from flashkernels.bench.reporting import report
from tests.workflow.conftest import OURS
from tests.workflow.own_files import CLEAN, FRAME, GERMAN, IS_OUTLIER, X, refused, saved

CPU = torch.device("cpu")
RANDOM = np.random.default_rng(1)
ATOMS = RANDOM.normal(size=(48, 5)) + 1j * RANDOM.normal(size=(48, 5))
SECONDS = np.array([(a, b) for a in np.geomspace(0.1, 4, 8) for b in np.geomspace(0.01, 1, 6)])


@pytest.fixture(autouse=True)
def _in_a_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def labelled(labels, **options):
    content = FRAME.assign(fraud=labels, city="Rome").to_csv(index=False)
    return samples.read(saved(content, **{"label": "fraud", "ignore": ("city",)} | options))


@pytest.mark.parametrize(
    ("outlier", "other"), [(1.0, 0.0), (-1, 1), (1, -1), (True, False), ("Bad", "good")]
)
def test_the_rarer_label_marks_the_outliers(outlier, other):
    found = labelled(np.where(IS_OUTLIER, outlier, other))
    np.testing.assert_array_equal(found.is_outlier, IS_OUTLIER)
    assert "the outliers are the 10 rows labelled" in found.notes[-1]


@pytest.mark.parametrize("saved_as", [lambda x: x.to_csv(index=False), pd.DataFrame.copy])
@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_an_accent_is_one_label_whether_composed_or_not(saved_as, form):
    spellings = [unicodedata.normalize(x, "volé") for x in ("NFC", "NFD", "NFD")]
    labels = np.where(IS_OUTLIER, np.resize(spellings, 200), "bon")
    file = saved(saved_as(FRAME.assign(fraud=labels)), label="fraud")
    chosen = f"data.outlier='{unicodedata.normalize(form, 'volé')}'"
    for given in (file, job("kde_anomaly", file, "data.label=fraud", chosen).file):
        np.testing.assert_array_equal(samples.read(given).is_outlier, IS_OUTLIER)


def test_the_user_may_say_which_label_does():
    assert labelled(np.arange(200) % 4, outlier="2").is_outlier.nonzero()[0][:2].tolist() == [2, 6]


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        (np.arange(200) % 2, {}, "the labels are '0', '1': say which"),
        (np.arange(200) % 3, {}, "the labels are '0', '1', '2': say which"),
        (IS_OUTLIER, {"outlier": "yes"}, "no label is 'yes': they are 'false', 'true'"),
        (1 - IS_OUTLIER, {}, "'0', '1': say which marks an outlier with data.outlier="),
        (np.where(IS_OUTLIER, "normal", "attack"), {}, "with data.outlier="),
        (0, {}, "every label is '0'"),
        (np.where(IS_OUTLIER, np.nan, 0), {}, "line 9: the label 'fraud' is missing"),
        (0, {"label": "frad"}, "there is no column 'frad', only columns 0 to 4, named 'a', 'b'"),
    ],
)
def test_doubtful_labels_are_refused(labels, options, message):
    with refused(message):
        labelled(labels, **options)


def test_the_test_rows_hold_both_classes():
    found = labelled(np.arange(200) < 2)
    for seed in range(5):
        train, test, is_outlier = found.split(1, seed)
        assert (len(train), len(test), is_outlier.sum()) == (179, 21, 1)
        np.testing.assert_allclose([train.mean(0), train.std(0) - 1], 0, atol=1e-6)
    with refused("give share=1"):
        found.split(0.1, 0)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("read", [samples.read, dictionary.read])
@pytest.mark.parametrize(
    ("content", "name"),
    [
        *((pickle.dumps(Trap()), f"x.{suffix}") for suffix in ("pkl", "pt", "npy", "npz")),
        (np.array([Trap()]), "x.npy"),
        ({"atoms": np.array([Trap()])}, "x.npz"),
    ],
    ids=lambda value: value if isinstance(value, str) else type(value).__name__,
)
def test_nothing_is_unpickled(read, content, name):
    with refused("which can run code"):
        read(saved(content, name))
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.parquet", "x.xlsx"])
@pytest.mark.parametrize("content", [b"", b"PK\3\4 cut", b"\x93NUMPY\1\0 cut"])
def test_a_damaged_file_is_refused(name, content):
    with refused("the file "):
        samples.read(saved(content, name))


@pytest.mark.parametrize(
    ("content", "atoms"),
    [
        ({"atoms": ATOMS, "parameters": SECONDS}, ATOMS),
        (np.asfortranarray(ATOMS.real * 1e200), ATOMS.real),
        (pd.DataFrame(ATOMS.real).to_csv(sep=";", decimal=","), ATOMS.real),
    ],
    ids=["npz", "npy", "csv"],
)
def test_a_dictionary_is_read_as_unit_atoms(content, atoms):
    expected = atoms / np.linalg.norm(atoms, axis=1, keepdims=True)
    np.testing.assert_allclose(dictionary.read(saved(content)).atoms, expected, atol=1e-7)


def job(study, file, *overrides):
    return config.compose(
        OURS, f"study={study}", "scale=smoke", f"data.path='{file.path}'", *overrides
    )


@pytest.mark.parametrize(
    ("study", "content", "message"),
    [
        ("topk_vs_max", ATOMS[:3], "x.npy: k is 4, but there are only 3 atoms"),
        ("topk_vs_max", "x,y\n1,2\n0,0\n", "line 3: the atom is all zero"),
        ("matching_chunks", np.array([[1, 2], [np.nan, 1]]), "row 1: the atom is not finite"),
        ("matching_chunks", ATOMS[0], "must have shape (atoms, rank)"),
        ("matching_scaling", {"atoms": ATOMS, "parameters": SECONDS.T}, "each of 48 atoms"),
        ("matching_precision", ATOMS, "two parameters of each atom, which the file lacks"),
        ("matching_precision", {"atoms": ATOMS, "parameters": -SECONDS}, "must be positive"),
        ("gkr_eval", ATOMS, "gkr_eval takes no data file. These studies do: kde_anomaly, matching"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else type(value).__name__,
)
def test_a_study_refuses_before_it_measures(study, content, message):
    with refused(message):
        worker.plan(job(study, saved(content)))


def test_the_delimiter_is_given_by_name():
    file = saved("98 934\n1 200\n")
    table = files.table(job("kde_anomaly", file, "data.delimiter=space").file)
    assert table.numbers().tolist() == [[98, 934], [1, 200]]
    with refused("data.delimiter must be one of comma, semicolon, tab, bar, space, not 'colon'"):
        job("kde_anomaly", file, "data.delimiter=colon")


def test_the_digest_follows_the_content_and_not_the_directory():
    def digest(content, name, *overrides):
        return job("kde_anomaly", saved(content, name), *overrides).settings

    Path("moved").mkdir()
    first = digest(CLEAN, "x.csv")
    assert first == digest(CLEAN, "moved/x.csv")
    assert first not in (digest(CLEAN + "1,2,3,0", "x.csv"), digest(CLEAN, "x.csv", "data.label=3"))
    plain = config.compose(OURS, "study=kde_anomaly", "scale=smoke")
    assert (plain.run, list(plain.settings)) == ("adhoc", ["study", "scale"])
    with refused("cannot read absent.csv: No such file"):
        job("kde_anomaly", DataFile(Path("absent.csv"), ""))


def test_the_phantom_is_made_of_the_files_atoms():
    atoms, parameters = torch.eye(48), torch.from_numpy(SECONDS)
    signals, truth = phantom_of_atoms(32, atoms, parameters, 0, torch.Generator())
    tissue = truth[..., 0] > 0
    assert torch.equal(parameters[signals[tissue].abs().argmax(1)].float(), truth[tissue])
    # White matter has 800 and 65 ms. These are the nearest on the grid, which is in seconds.
    assert truth[10, 16].tolist() == pytest.approx([0.823, 0.0631], rel=1e-3)


def measured(job):
    """The rows of a job's points, from one call of each method that compiles nothing."""
    points, make_case, _ = worker.plan(job)
    rows = []
    for point in points:
        case = make_case(point, 0, CPU)
        for method in case.methods:
            if method.name in ("PyKeOps", "torch.compile", "torchsim"):
                continue
            calls = method.variants.values()
            try:
                results = [case.assess(method.name, call()) for call in calls]
            except Unsupported:
                continue
            row = asdict(point) | {
                "method": method.name,
                "role": method.role,
                "operations": case.operations,
            }
            row["config"] = json.dumps(asdict(point))
            rows.append(row | max(results, key=lambda result: result.get("error_max", 0)))
    shared = {
        "study": job.study,
        "data_file": job.file.path.name,
        "seed": 0,
        "status": "ok",
        "noisy": False,
    }
    times = dict.fromkeys(["time_ms", "time_ms_lo", "time_ms_hi", "peak_bytes"], 1.0)
    return pd.DataFrame([row | shared | times | {"samples_ms": np.ones(1)} for row in rows])


@pytest.mark.parametrize(
    ("study", "content", "decided"),
    [
        ("topk_vs_max", ATOMS, {"k": [1, 4]}),
        ("matching_chunks", ATOMS.real, {"atoms": [48] * 4}),
        ("matching_scaling", ATOMS, {"kind": ["complex"], "atoms": [48], "rank": [5]}),
        ("matching_scaling", ATOMS.real, {"kind": ["real"], "atoms": [48], "rank": [5]}),
        ("matching_precision", {"atoms": ATOMS, "parameters": SECONDS}, {"side": [32]}),
    ],
    ids=["topk", "chunks", "complex scaling", "real scaling", "precision"],
)
def test_a_matching_study_runs_on_a_file(study, content, decided):
    rows = measured(job(study, saved(content)))
    assert rows.query("method == 'flashkernels'")[list(decided)].to_dict("list") == decided
    assert rows.query("method not in ('torch bf16', 'torch TF32')")["error_max"].max() < 1e-6
    shown = report.build(OURS, rows)
    texts = [axes.get_title("left") + axes.get_xlabel() for axes in shown.figure.axes]
    assert not re.search(r"1,360|T[12]\b", " ".join([*texts, *shown.table]))


def test_without_a_label_there_are_times_and_errors():
    shown = report.build(OURS, measured(job("kde_anomaly", saved(X, r"$\nothing$"), "share=1")))
    assert list(shown.table) == ["data", "method", "time", "p99 error"]
    assert set(shown.table["data"]) == {r"$\nothing$.npy"}
    shown.figure.savefig("figure.png", dpi=20)  # which would fail on the name as mathtext


def test_from_the_command_line(folder):
    Path("day=3").mkdir()
    file = saved("Payments\n\n" + GERMAN, "day=3/mnist-1.csv", label="fraud")
    command = f"study study=kde_anomaly scale=smoke share=1 data.path={file.path} data.label="
    assert "mnist-1.csv: passed over line 1, a title" in folder.call(command + "fraud")
    rows = folder.rows("adhoc-mnist-1.csv/kde_anomaly")
    assert list(rows["dataset"]) == ["mnist-1.csv"] * 5
    assert json.loads(rows["config"][0])["data"]["label"] == "fraud"

    train, test, is_outlier = samples.read(file).split(1, 0)
    scores = KernelDensity(bandwidth=kde.select_bandwidth(train)).fit(train).score_samples(test)
    assert rows["metric_roc_auc"][0] == pytest.approx(roc_auc_score(is_outlier, -scores))
    assert set(report.build(OURS, rows).table["data"]) == {"mnist-1.csv"}

    (line,) = folder.call(command + "frad", status=1).strip().splitlines()
    assert line.startswith("error: kde_anomaly: mnist-1.csv: there is no column 'frad'")
