"""What the matcher takes, returns and refuses."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch

from flashkernels import DictionaryMatcher
from flashkernels.matching import best_of, reference
from tests.conftest import HAS_GPU, flushing_subnormals
from tests.matching.contract import assert_contract

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")
RNG = np.random.default_rng(0)
ATOMS = RNG.normal(size=(30, 4)).astype(np.float32)
VOLUME = RNG.normal(size=(3, 2, 5, 4)).astype(np.float32)


def assert_same(result, expected):
    torch.testing.assert_close(
        vars(result), vars(expected), rtol=0, atol=0, equal_nan=True, check_device=False
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.complex64])
def test_fields_agree_with_torchsim(device, dtype):
    torchsim = pytest.importorskip("torchsim")
    options = {
        "dictionary": torch.randn(50, 6, dtype=dtype, device=device),
        "parameters": torch.randn(50, 2, device=device),
        "top_k": 2,
        "query_chunk_size": 8,
        "dictionary_chunk_size": 16,
        "groups": None,
        "prune": 5e-3,
    }
    signals = torch.randn(3, 4, 6, dtype=torch.complex64, device=device)
    ours, theirs = (
        vars(matcher(**options).match(signals))
        for matcher in (DictionaryMatcher, torchsim.DictionaryMatcher)
    )
    assert list(ours) == list(theirs)
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3), (2, 1, 3)])
def test_any_leading_shape(device, shape):
    result = DictionaryMatcher(ATOMS, np.arange(30), top_k=2, device=device).match(
        torch.randn(*shape, 4)
    )
    assert result.indices.shape == result.scales.shape == (*shape, 2)
    assert torch.equal(result.parameters, result.indices[..., None].double())


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


LAYOUTS = {
    "fortran": np.asfortranarray,
    "time first": lambda x: np.moveaxis(np.moveaxis(x, -1, 0).copy(), 0, -1),
    "reversed": lambda x: x[::-1, :, ::-1, ::-1].copy()[::-1, :, ::-1, ::-1],
    "rotated": lambda x: x.transpose(1, 2, 0, 3).copy().transpose(2, 0, 1, 3),
    "big-endian": lambda x: x.astype(">f4"),
    "read-only": read_only,
    "strided tensor": lambda x: torch.from_numpy(x.repeat(2, 2))[:, :, ::2],
    "permuted tensor": lambda x: torch.from_numpy(np.asfortranarray(x)),
    "with gradient": lambda x: torch.from_numpy(x).requires_grad_(),
}


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, masked):
    matcher = DictionaryMatcher(ATOMS, ATOMS[:, 0], query_chunk_size=7)
    mask = VOLUME[..., 0] > 1 if masked else None
    assert_same(matcher.match(LAYOUTS[layout](VOLUME), mask), matcher.match(VOLUME, mask))


def test_strides_of_axes_of_one_entry():
    records = np.zeros(1, [("pad", "u1", 8), ("signal", "c16", 2)])
    records["signal"] = [3, 4]
    assert DictionaryMatcher(np.eye(2)).match(records["signal"]).indices.tolist() == [[1]]
    assert DictionaryMatcher(np.ones((1, 5)).T).match([2.0]).indices.tolist() == [0]


def test_lazy_conjugates(device):
    atoms, signals = (torch.randn(n, 3, dtype=torch.complex64, device=device) for n in (9, 4))
    result = DictionaryMatcher(atoms.conj()).match(signals.conj())
    assert_contract(result, atoms.conj(), signals.conj(), 1)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.int16, torch.int64])
def test_other_types_are_read_exactly(dtype):
    atoms, signals = ((100 * torch.randn(n, 4)).to(dtype) for n in (30, 10))
    assert_contract(DictionaryMatcher(atoms).match(signals), atoms.double(), signals, 1)


def test_lists():
    result = DictionaryMatcher([[1, 0], [0, 2j]], [10, 20]).match([[0, 4]])
    assert result.parameters.tolist() == [[[20]]]
    assert result.scales.item() == pytest.approx(-2j)


@pytest.mark.parametrize("on_host", [False, True])
def test_a_mask(device, on_host):
    matcher = DictionaryMatcher(ATOMS, ATOMS[:, :2], top_k=2, device=device, query_chunk_size=10)
    mask = torch.from_numpy(VOLUME[..., 0] > 0)
    mask[1] = False  # a whole chunk
    signals = torch.from_numpy(VOLUME).to("cpu" if on_host else device)
    result = matcher.match(signals, mask.numpy().astype(np.uint8))
    assert result.indices.device == signals.device
    assert (result.indices.cpu()[~mask] == -1).all()
    as_nan = matcher.match(signals.where(mask[..., None].to(signals.device), torch.nan))
    assert_same(result, as_nan)


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_memmap_is_read_in_chunks(tmp_path, order):
    volume = np.asarray(RNG.normal(size=(40, 50, 50, 16)).astype(np.float32), order=order)
    np.save(tmp_path / "volume.npy", volume)
    matcher = DictionaryMatcher(volume[0, 0], query_chunk_size=3000)
    expected = matcher.match(volume)
    tracemalloc.start()
    result = matcher.match(np.load(tmp_path / "volume.npy", mmap_mode="r"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < volume.nbytes / 8
    assert_same(result, expected)
    assert_contract(result, *map(torch.from_numpy, (volume[0, 0], volume)), 1)


def test_progress(capsys):
    matcher = DictionaryMatcher(ATOMS, query_chunk_size=7)
    quiet = matcher.match(VOLUME)
    assert capsys.readouterr().err == ""
    assert_same(matcher.match(VOLUME, progress=True), quiet)
    assert "100%" in capsys.readouterr().err


def test_inputs_are_neither_changed_nor_kept(device):
    atoms, parameters, signals = (torch.randn(9, 4, dtype=torch.float64) for _ in range(3))
    originals = [x.clone() for x in (atoms, parameters, signals)]
    matcher = DictionaryMatcher(atoms, parameters, device=device)
    before = matcher.match(signals)
    torch.testing.assert_close([atoms, parameters, signals], originals, rtol=0, atol=0)
    atoms.zero_(), parameters.zero_()
    assert_same(matcher.match(signals), before)


def test_a_pickle_opens_without_its_device(device):
    matcher = DictionaryMatcher(ATOMS, ATOMS[:, 0], top_k=2, rank=3, device=device)
    expected = matcher.match(VOLUME)
    assert_same(pickle.loads(pickle.dumps(matcher)).match(VOLUME), expected)

    moved = DictionaryMatcher.__new__(DictionaryMatcher)
    moved.__setstate__(matcher.__getstate__() | {"device": "cuda:99"})
    assert torch.equal(moved.match(VOLUME).indices, expected.indices)
    with pytest.raises(ValueError, match="format 3"):
        moved.__setstate__(matcher.__getstate__() | {"format": 3})


@pytest.mark.parametrize("dtype", ["Float64", "double[pyarrow]", {0: "Int64", 1: "bool"}])
def test_frames_of_any_numeric_type(dtype):
    numbers = np.array([[1, 0], [2, 1], [0, 1]])
    frame = pd.DataFrame(numbers).astype(dtype)
    result = DictionaryMatcher(frame, frame).match(frame.iloc[::-1])
    assert result.parameters[:, 0].tolist() == numbers[::-1].tolist()


def test_integers_beyond_2_to_the_53():
    """Rounding them moves a score by 1e-16 alone. Parameters that float64 holds come back whole."""
    atoms, labels = np.array([[2**60 + 1, 1], [2**60 + 1, 2**59 + 1]]), [2**60, 2**60 + 256]
    result = DictionaryMatcher(atoms, labels).match(atoms[::-1].astype(np.uint64))
    assert result.parameters.long().flatten().tolist() == labels[::-1]


def test_a_missing_entry_is_nan():
    signals = pd.DataFrame([[0, 1], [None, 1]], dtype="Int64")
    assert DictionaryMatcher(np.eye(2)).match(signals).indices.tolist() == [[1], [-1]]


def test_columns_in_another_order_are_refused():
    frame = pd.DataFrame(ATOMS, columns=list("abcd"))
    matcher = pickle.loads(pickle.dumps(DictionaryMatcher(frame, rank=4)))
    assert matcher.match(frame.iloc[7]).indices.tolist() == [7]
    for call in (matcher.match, matcher.compress):
        for signals in (frame[list("abdc")], frame[list("abdc")].iloc[0]):
            with pytest.raises(ValueError, match="column 2 is 'd' in signals and 'c' in the dict"):
                call(signals)


def test_subnormals_count_where_the_processor_flushes_them(device):
    signal = torch.tensor([0, 1e-40])
    with flushing_subnormals():
        found = [
            DictionaryMatcher(torch.eye(2), device=device).match(signal).indices,
            DictionaryMatcher(torch.eye(2), rank=2, device=device).match(signal).indices,
            DictionaryMatcher(torch.stack([signal.flip(0), signal])).match([0, 1]).indices,
            best_of(signal, 1)[1],
        ]
    assert [x.item() for x in found] == [1] * 4


def test_results_too_large_for_memory_are_refused():
    with pytest.raises(ValueError, match=r"the matches would take .* GiB"):
        DictionaryMatcher(ATOMS).match(np.broadcast_to(ATOMS[0], (10**12, 4)))


def with_row(row, value):
    atoms = ATOMS.copy()
    atoms[row] = value
    return atoms


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dictionary": np.empty((0, 4))}, "empty"),
        ({"dictionary": np.empty((4, 0))}, "empty"),
        ({"dictionary": ATOMS[0]}, r"shape \(atoms, entries\)"),
        ({"dictionary": None}, "must be given"),
        ({"dictionary": [[1, 2], [3]]}, "dense array"),
        ({"dictionary": [["a"]]}, "real or complex numbers"),
        ({"dictionary": torch.eye(3).to_sparse()}, "dense"),
        ({"basis": np.eye(4, 2), "rank": 2}, "not both"),
        ({"basis": np.eye(2, 4)}, "basis must have shape"),
        ({"basis": np.eye(5, 3)}, "basis must have shape"),
        ({"basis": np.full((4, 2), np.nan)}, "basis contains NaN"),
        ({"basis": np.eye(4, 2) * 1e-200}, "largest entry of basis must be from 1e-100"),
        ({"basis": np.eye(4, 2) * 1e200}, "largest entry of basis must be from 1e-100"),
        ({"dictionary": with_row(7, 0)}, "atom 7 .* is zero"),
        ({"dictionary": with_row([9, 12], [1, np.nan, 1, 1])}, "atom 9 .* NaN .* first of 2"),
        ({"dictionary": with_row(29, np.inf)}, "atom 29 .* infinity"),
        ({"dictionary": [[1, 0], [1, 0], [0, 1]], "rank": 1}, "atom 2 .* zero once compressed"),
        ({"dictionary": [[3, 4], [3, 4], [4, -3]], "rank": 1}, "atom 2 .* zero once compressed"),
        ({"top_k": 31}, "only 30 atoms"),
        ({"top_k": 0}, "top_k must be a positive integer"),
        ({"top_k": 1.5}, "top_k must be a positive integer"),
        ({"rank": 5}, "rank 4 at most"),
        ({"query_chunk_size": 0}, "query_chunk_size"),
        ({"parameters": np.ones(29)}, "a row for each atom"),
        ({"parameters": np.ones(30, complex)}, "must be real"),
        ({"parameters": 2**60 + np.arange(30)}, "would round: subtract"),
        ({"parameters": pd.DataFrame({"a": 0.5, "b": 2**60 + np.arange(30)})}, "would round"),
        ({"device": "tpu"}, "not a torch device"),
    ],
)
def test_a_bad_dictionary_or_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        DictionaryMatcher(**({"dictionary": ATOMS} | options))


@pytest.mark.parametrize(
    ("signals", "mask", "message"),
    [
        (VOLUME[..., :3], None, r"shape \(\.\.\., 4\)"),
        (1.0, None, r"shape \(\.\.\., 4\)"),
        (np.ma.masked_greater(VOLUME, 1), None, "masked entries"),
        (VOLUME, np.ones((3, 2), bool), r"leading shape, \(3, 2, 5\)"),
        (VOLUME, np.full((3, 2, 5), 0.5), "True and False"),
    ],
)
def test_bad_signals_are_refused(signals, mask, message):
    with pytest.raises(ValueError, match=message):
        DictionaryMatcher(ATOMS).match(signals, mask)


def test_best_of_gives_ties_to_the_lowest_index():
    assert best_of([1, 1, 0, 0, 0], 1)[1].tolist() == [0]
    assert best_of([0, 1, torch.nan, 1, torch.nan], 3)[1].tolist() == [2, 4, 1]


@pytest.mark.parametrize("k", [1, 2, 7, 40])
@pytest.mark.parametrize("levels", [3, 300, 10**6])
def test_best_of_is_the_start_of_a_stable_sort(levels, k):
    scores = torch.randint(levels, (4, 25, 40), device="cuda" if HAS_GPU else "cpu").float()
    values, indices = best_of(scores.requires_grad_(), k)
    expected = np.argsort(-scores.detach().cpu().numpy(), kind="stable")[..., :k]
    np.testing.assert_array_equal(indices.cpu(), expected)
    assert torch.equal(values, scores.gather(-1, indices))
    assert values.requires_grad


@pytest.mark.parametrize(
    ("scores", "k", "message"),
    [
        ([1, 2], 3, "only 2"),
        ([], 1, "only 0"),
        (1, 1, "shape"),
        ([1], 0, "k must"),
        ([1j], 1, "real"),
    ],
)
def test_best_of_refuses(scores, k, message):
    with pytest.raises(ValueError, match=message):
        best_of(scores, k)


@needs_gpu
@pytest.mark.parametrize("rank", [None, 5])
def test_a_host_volume_streams_in_bounded_memory(rank):
    atoms, signals = torch.randn(500, 7), torch.randn(1 << 25, 7)
    matcher = DictionaryMatcher(atoms, atoms[:, :2], rank=rank, device="cuda")
    expected = matcher.match(signals.cuda())
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()  # which, unlike what is allocated, adds up the streams
    result = matcher.match(signals.numpy())
    assert torch.cuda.max_memory_reserved() - before < 512e6
    assert result.indices.device.type == "cpu"
    assert torch.equal(result.indices, expected.indices.cpu())
    torch.testing.assert_close(vars(result), vars(expected), check_device=False)


@needs_gpu
def test_outputs_past_two_billion_entries():
    if torch.cuda.mem_get_info()[0] < 20e9:
        pytest.skip("needs 20 GB")
    atoms = torch.randn(50, 2, device="cuda")
    signals, parameters = torch.randn(1 << 21, 2, device="cuda"), torch.randn(50, 1100)
    result = DictionaryMatcher(atoms, parameters, query_chunk_size=1 << 21).match(signals)
    assert torch.equal(result.parameters[-99:].cpu(), parameters[result.indices[-99:].cpu()])


@needs_gpu
def test_where_a_match_runs():
    atoms, signals = torch.from_numpy(ATOMS), torch.from_numpy(VOLUME)
    expected = reference.match(atoms, signals)
    for matcher in (DictionaryMatcher(atoms), DictionaryMatcher(ATOMS).to("cpu")):
        for place in ("cuda", "cpu"):
            assert torch.equal(matcher.match(signals.to(place)).indices, expected.to(place))
