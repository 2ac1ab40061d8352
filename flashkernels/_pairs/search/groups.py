"""Groups of similar atoms, and the bound by which a search skips whole groups.

The angle acos |<a, b>| between unit vectors obeys the triangle inequality, for real and for complex
vectors. Each group has a centre. A signal's *reach* is its angle to some centre, plus the angle
around that centre which holds k atoms: its k best atoms all lie within the reach. A group whose
centre is farther from the signal than the reach plus the group's radius holds none of them.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from flashkernels._runtime.arrays import running_sums

TILE = 128  # a group is a whole number of tiles of this many atoms
# Added to the screen's error bound, for the float32 arithmetic of the test itself. It also leaves a
# skipped atom more than 1e-12 behind, so that it could not have won a tie.
SLACK = 16 * 2.0**-24

_SKETCH = 32  # wider atoms are grouped by this many random mixtures of their columns
_PROBES = 256
_BLOCK_ENTRIES = 1 << 22


class Groups(NamedTuple):
    """Angles are upper bounds, at most a right angle, and are held as a cosine and a sine."""

    members: Tensor  # (groups, size): the atoms' indices, similar ones together, or -1 for none
    centres: Tensor  # (groups, width): unit atoms
    radii: Tensor  # (groups, 2)
    cores: Tensor  # (groups, 2): the angle around the centre that holds k atoms


def group(unit: Tensor, is_complex: bool, count: int, k: int) -> Groups:
    """At most `count` groups of equal size, from the (n, width) unit atoms."""
    atoms, n = _as_atoms(unit, is_complex), len(unit)
    size = TILE * -(-n // (TILE * count))
    spare = -n % size
    # Copies of some atoms fill the spare places.
    copied = torch.arange(spare, device=unit.device) * n // max(spare, 1)
    sources = torch.cat([torch.arange(n, device=unit.device), copied])
    places = _bisected(_sketch(atoms)[sources], size)
    blocks = places.split(max(1, _BLOCK_ENTRIES // (size * unit.shape[1])))
    measured = [_measured(atoms[sources[block]], block < n, k) for block in blocks]
    middles, radii, cores = (torch.cat(field) for field in zip(*measured, strict=True))
    centres = unit[sources[places.gather(1, middles[:, None])[:, 0]]]
    return Groups(places.where(places < n, -1), centres, _angle(radii), _angle(cores))


def needed_share(groups: Groups, unit: Tensor, is_complex: bool) -> float:
    """The share of groups that a signal needs if it is an atom: the best that can be hoped for."""
    probes = _as_atoms(unit[:: len(unit) // _PROBES + 1], is_complex)
    angles = (probes @ _as_atoms(groups.centres, is_complex).mH).abs().clamp(max=1).acos()
    nearest, home = angles.min(1, keepdim=True)
    reach = nearest + groups.cores[home, 0].acos()
    return float((angles <= reach + groups.radii[:, 0].acos()).double().mean())


def _as_atoms(columns: Tensor, is_complex: bool) -> Tensor:
    columns = columns.contiguous()
    return torch.view_as_complex(columns.unflatten(-1, (-1, 2))) if is_complex else columns


def _sketch(atoms: Tensor) -> Tensor:
    """Real rows that lie close together if their atoms do, whatever the atoms' signs or phases."""
    sample = atoms[:: len(atoms) // _PROBES + 1]
    leading = sample[0]
    for _ in range(8):
        leading = (sample.conj() @ leading) @ sample
        leading = leading / leading.norm()
    phases = (atoms @ leading.conj()).sgn().conj()[:, None]
    if atoms.shape[1] > _SKETCH:
        generator = torch.Generator().manual_seed(0)
        mixtures = torch.randn(atoms.shape[1], _SKETCH, generator=generator, device="cpu")
        atoms = atoms @ mixtures.to(atoms)
    aligned = atoms * phases.where(phases != 0, 1)
    return (torch.view_as_real(aligned).flatten(1) if aligned.is_complex() else aligned).float()


def _bisected(points: Tensor, size: int) -> Tensor:
    """The rows in groups, (groups, size): cut each set in two across its longest axis, and repeat.

    The cuts go on within each group, down to an eighth of a tile, so that neighbours share a cell.
    """
    leaf, device = TILE // 8, points.device
    order, leaves = torch.arange(len(points), device=device), len(points) // leaf
    index = torch.arange(leaves, device=device)
    low, high = torch.zeros_like(index), torch.full_like(index, leaves)  # each leaf's set

    def over_set(values: Tensor) -> Tensor:
        sums = torch.nn.functional.pad(running_sums(values, 0), (0, 0, 1, 0))
        return ((sums[high] - sums[low]) / (high - low)[:, None]).float()[:, None]

    while int((high - low).max()) > 1:
        x = points[order].view(leaves, leaf, -1)
        x = x - over_set(x.mean(1))
        axis = x[low, :1] - x[high - 1, -1:]
        for _ in range(4):  # the power method
            axis = over_set(((x * axis).sum(2, keepdim=True) * x).sum(1))
            axis = axis / (axis.norm(dim=2, keepdim=True) + 1e-30)
        along = (x * axis).sum(2).double().atan()  # under 2 in size, so sets stay apart below
        order = order[(along + 4 * low[:, None]).flatten().argsort(stable=True)]
        grain = torch.where(high - low > size // leaf, size // leaf, 1)
        middle = low + (high - low) // grain // 2 * grain
        low, high = low.where(index < middle, middle), middle.where(index < middle, high)
    return order.view(-1, size)


def _measured(atoms: Tensor, present: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """For (groups, size, t) atoms: a central one, and the cosines of the radius and of the core."""
    rows = torch.arange(len(atoms), device=atoms.device)

    def products(direction: Tensor) -> Tensor:
        return (atoms @ direction.conj()[:, :, None])[:, :, 0]

    # Stepping ever less towards the farthest atom nears the middle of the smallest enclosing cap.
    middle = atoms[:, 0]
    for step in range(2, 18):
        found = products(middle)
        far = found.abs().argmin(1)
        middle = middle.lerp(atoms[rows, far] * found[rows, far, None].sgn().conj(), 1 / step)
    central = products(middle).abs().argmax(1)
    cosines = products(atoms[rows, central]).abs()
    nearest = cosines.where(present, 0).sort(1, descending=True).values
    core = nearest[:, k - 1] if k <= nearest.shape[1] else torch.zeros_like(nearest[:, 0])
    return central, cosines.amin(1), core


def _angle(cosine: Tensor) -> Tensor:
    cosine = (cosine - 1e-11).clamp(0, 1 - 1e-11)  # more than float64 can have rounded it by
    return torch.stack([cosine, ((1 - cosine) * (1 + cosine)).sqrt()], 1)
