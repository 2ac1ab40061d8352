"""The matching studies' data, baselines and measure of error."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch

from experiments.baselines import matching as peers
from experiments.baselines import search
from experiments.data import fisp
from experiments.data.phantom import phantom
from experiments.studies import search_scaling
from experiments.studies._matching import OURS, Oracle
from flashkernels import neighbors
from flashkernels.bench import Unsupported
from flashkernels.matching import reference
from tests.conftest import HAS_GPU

DEVICE = "cuda" if HAS_GPU else "cpu"
TISSUES = torch.tensor([[100, 10, 1, 0], [800, 65, 0.8, 0], [4000, 1000, 1.2, 0]])


def test_the_simulation_agrees_with_torchsims():
    import torchsim

    train = fisp.sequence()._replace(te=np.zeros(fisp.PULSES))
    t1, t2, b1, _ = TISSUES.T
    theirs = torchsim.mrf_sim(
        train.flips, train.tr, t1, t2, B1=b1, TI=train.ti, states=fisp.STATES, device="cpu"
    )
    torch.testing.assert_close(fisp.simulate(TISSUES, train).cfloat(), theirs, rtol=0, atol=2e-5)


def test_an_echo_decays_and_turns_until_its_time():
    train = fisp.Sequence(np.array([90.0]), np.array([10.0]), np.array([5.0]), ti=0.0)
    echo = fisp.simulate(torch.tensor([[1000, 50, 1, 50]]), train)
    assert echo.item() == pytest.approx(-np.exp(-5 / 50) * 1j)  # a quarter turn


@pytest.mark.parametrize(
    ("n", "is_complex"), [(1, False), (1360, False), (13000, False), (99, True)]
)
def test_a_grid_has_the_size_asked_for(n, is_complex):
    tissues = fisp.grid(n, is_complex)
    assert len(tissues.unique(dim=0)) == len(tissues) == n
    assert (tissues[:, 1] < tissues[:, 0]).all()


def test_a_clean_phantom_matches_its_truth():
    dictionary = fisp.dictionary(1360, 7, False)
    signals, truth = phantom(48, dictionary.basis, 0, torch.Generator())
    tissue = truth[..., 0] > 0
    assert 0.4 < tissue.float().mean() < 0.6
    assert torch.equal(signals.abs().sum(-1) > 0, tissue)
    assert signals[tissue][:, 0].angle().std() > 1
    found = dictionary.tissues[reference.match(dictionary.atoms, signals[tissue])[:, 0], :2]
    assert (found / truth[tissue]).log().abs().max() < 0.15  # about one step of the grid


def task(dtype=torch.float32, k=1):
    """Each signal lies near one atom, so that any precision finds it."""
    atoms = fisp.unit(torch.randn(90, 7, dtype=dtype, device=DEVICE))
    signals = fisp.noisy_atoms(atoms, 64, 0.01, torch.Generator(DEVICE).manual_seed(0))
    return peers.Task(atoms, atoms[:, :2].real, signals * (1j if dtype.is_complex else 1), k)


BASELINES = {
    "torch": peers.eager_torch,
    "torch.compile": peers.compiled_torch,
    "torchsim": peers.torchsim,
    "PyKeOps": peers.pykeops,
    "flash-kmeans": peers.flash_kmeans,
    "bf16": lambda task: peers.reduced_precision(task, "bf16"),
    "TF32": lambda task: peers.reduced_precision(task, "TF32"),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_solves_the_same_problem(name, dtype):
    work = task(dtype)
    call = BASELINES[name](work).call
    try:
        results = [call()] if callable(call) else [variant() for variant in call.values()]
    except Unsupported as reason:
        pytest.skip(str(reason))
    for indices in results:
        assert torch.equal(indices.long(), reference.match(work.atoms, work.signals))


@pytest.mark.parametrize(("select", "k"), [(peers.by_max, 1), (peers.by_topk, 5)])
def test_chunks_of_atoms_are_merged(select, k):
    work = task(k=k)
    indices = peers.chunked(work, select, peers.Chunks(voxels=25, atoms=44))
    assert torch.equal(indices, reference.match(work.atoms, work.signals, k))


def test_the_oracle_sees_a_wrong_swapped_or_repeated_atom():
    work = task(torch.complex64, k=2)
    oracle, indices = Oracle(work), reference.match(work.atoms, work.signals, 3)
    assert oracle.errors(OURS, indices[:, :2])["error_contract"] < 0.01
    for faulty in ([0, 2], [1, 0], [0, 0]):
        wrong = indices[:, :2].clone()
        wrong[5] = indices[5, faulty]
        errors = oracle.errors(OURS, wrong)
        assert errors["error_contract"] > 1
        assert errors["error_share"] == 1 / 64


def test_the_example_recovers_its_map(pytestconfig):
    command = [sys.executable, "-m", "examples.matching"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert float(re.search(r"T2: ([\d.]+)%", printed)[1]) < 1


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "inner_product"])
@pytest.mark.parametrize(
    "peer", [search.eager_torch, search.two_passes, search.faiss_flat, search.flashlib]
)
def test_a_peers_search_finds_the_neighbours(peer, metric):
    """They lie far enough apart for any arithmetic."""
    points = torch.randn(300, 32) * (1 + torch.rand(300, 1))
    device = "cpu" if peer is search.faiss_flat else DEVICE
    task = search.Task(points.to(device), 1.5 * points[:20].to(device), 1, metric)
    if peer is search.flashlib and (not HAS_GPU or metric == "inner_product"):
        with pytest.raises(Unsupported):
            peer(task).run()
        return
    found = torch.as_tensor(peer(task).run())
    assert (
        found.tolist()
        == neighbors.reference.search(points, task.queries.cpu(), 1, metric)[1].tolist()
    )
    oracle = search_scaling.Oracle(task)
    assert [oracle.errors("", x)["error_share"] for x in (found, found.roll(1))] == [0, 1]
