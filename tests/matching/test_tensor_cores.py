"""The screen on emulated hardware, with inputs made to lose what they can."""

import pytest
import torch

from flashkernels._pairs.tensor_cores import HOPPER
from tests.matching.contract import checked_match
from tests.tensor_cores import NAMES, PUBLISHED, emulate


def lossy(name, width):
    """A unit vector with one large entry, beside which each other square is just under a unit."""
    unit = 2.0 ** (-23 - PUBLISHED[NAMES[name]][1])
    small = ((torch.randint(1, 3, (1, width - 1)).double() - 0.01) * unit).sqrt()
    return torch.cat([(1 - small.square().sum(1, keepdim=True)).sqrt(), small], 1)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("width", [8, 16, 64, 96])
def test_the_screens_error(monkeypatch, triton_device, name, width):
    emulate(monkeypatch, name)
    from flashkernels._pairs.search.gpu.settle import settle

    seen, launch = [], settle.launch

    def watched(grid, maxima, **given):
        by_signal = maxima.view(-1, maxima.shape[1], given["ROWS"]).amax(1).flatten()
        seen.append((by_signal.double() / 1024**2, given["ERROR"]))
        launch(grid, maxima=maxima, **given)

    monkeypatch.setattr(settle, "launch", watched)
    for _ in range(6 if width == 16 else 1):
        atom = lossy(name, width)
        checked_match(atom, atom, triton_device)
    error, bound = max((abs(float(screened[0]) - 1), bound) for screened, bound in seen)
    assert bound / 20 < error <= bound
    if width == 16:  # one instruction
        assert (error > 1.05 * HOPPER.step_error) == (name in ("A100", "Ada"))


@pytest.mark.parametrize("name", ["A100", "H100"])
@pytest.mark.parametrize("groups", [None, 2])
@pytest.mark.parametrize("phase", [1, 1j])
def test_the_best_atom_is_found_though_the_screen_prefers_another(
    monkeypatch, triton_device, name, groups, phase
):
    """The rival has only the large entry, and so loses nothing in the screen."""
    emulate(monkeypatch, name)
    best, atoms = lossy(name, 64), torch.randn(200, 64).double()
    atoms[3], atoms[150] = torch.eye(64)[0], best
    assert checked_match(atoms, best * phase, triton_device, groups=groups).indices.item() == 150
