"""What reduced precision does to the T1 and T2 maps of a phantom."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from experiments.baselines.matching import Task, reduced_precision
from experiments.data import dictionary, fisp
from experiments.data.phantom import phantom, phantom_of_atoms
from experiments.studies import _matching
from experiments.studies._matching import OURS, PUBLISHED, TOLERANCE, Oracle
from flashkernels.bench import Case, DataFile, StudyError

_MAP_SIDE = 128  # maps are stored at about this many voxels a side


@dataclass
class Point:
    noise: float
    side: int

    def __post_init__(self) -> None:
        if self.noise < 0 or not 8 <= self.side <= 1440:  # a larger phantom would only be sampled
            raise ValueError("noise must be 0 or more, and side between 8 and 1440")


def read(file: DataFile) -> dictionary.Dictionary:
    source = dictionary.read(file)
    _mapped(source)  # so that the file is refused before any point
    return source


def _mapped(source: dictionary.Dictionary) -> Tensor:
    """The two parameters that stand for T1 and T2."""
    if source.parameters is None or source.parameters.shape[1] < 2:
        raise StudyError(
            "this study maps two parameters of each atom, which the file lacks. Give an npz file "
            "with the arrays 'atoms' and 'parameters', of shape (atoms, 2) or wider"
        )
    pairs = source.parameters[:, :2].contiguous()
    if (wrong := ~((pairs > 0) & pairs.isfinite()).all(1)).any():
        raise StudyError(
            f"row {int(wrong.nonzero()[0])}: the first two parameters must be positive and finite, "
            "as T1 and T2 are, because their errors are relative"
        )
    return pairs


def case(
    point: Point, seed: int, device: torch.device, source: dictionary.Dictionary | None = None
) -> Case:
    generator = torch.Generator().manual_seed(seed)
    if source:
        atoms, pairs = source.atoms, _mapped(source)
        scan = phantom_of_atoms(point.side, atoms, pairs, point.noise, generator)
    else:
        atoms, tissues, basis = fisp.dictionary(PUBLISHED["atoms"], PUBLISHED["rank"], False)
        pairs, scan = (
            tissues[:, :2].contiguous(),
            phantom(point.side, basis, point.noise, generator),
        )
    parameters, truth = pairs.to(device), scan.truth.to(device)
    task = Task(atoms.to(device), parameters, scan.signals.flatten(0, 1).to(device))
    oracle, tissue = Oracle(task, len(task.signals)), truth[..., 0] > 0

    def stored(image: Tensor) -> list[float]:
        step = max(1, point.side // _MAP_SIDE)
        return image.where(tissue, torch.nan)[::step, ::step].flatten().tolist()

    def assess(name: str, indices: Tensor) -> dict[str, Any]:
        maps, shortfalls = (
            parameters[indices].view_as(truth),
            oracle.shortfalls(indices).view_as(tissue),
        )
        columns = _matching.errors(name, shortfalls[tissue])
        exact = parameters[oracle.indices].view_as(truth)
        for axis, time in enumerate(("t1", "t2")):
            for measure, target in (("shift", exact), ("error", truth)):
                ratios = (maps[..., axis] / target[..., axis])[tissue]
                columns[f"metric_{time}_{measure}"] = float((ratios - 1).abs().mean())
            if name == OURS:
                columns[f"metric_{time}_map"] = stored(maps[..., axis])
                columns[f"metric_true_{time}_map"] = stored(truth[..., axis])
        return columns | {"metric_wrong_map": stored((shortfalls > TOLERANCE).float())}

    peers = [reduced_precision(task, name) for name in ("bf16", "TF32", "float32")]
    return _matching.case(task, [*peers, _matching.ours(task)], assess, oracle)
