"""The jagged studies' containers and check."""

import subprocess
import sys

import torch

from experiments.baselines import jagged as plain
from experiments.data.features import features
from experiments.studies import _jagged, to_dict_offsets
from flashkernels import KeyedJaggedTensor

CPU = torch.device("cpu")


def test_every_call_gets_a_fresh_synced_container():
    arguments = features(3, 9, True, True, 0, CPU)
    KeyedJaggedTensor(**arguments).validate()
    method = _jagged.on_fresh_containers(
        _jagged.OURS, arguments, lambda x: (x, x.offset_per_key_or_none())
    )
    containers, ends = zip(*(method.run() for _ in range(1000)), strict=True)
    assert len(set(map(id, containers))) == 1000
    assert None not in ends


def test_a_wrong_offset_fails_the_check():
    case = to_dict_offsets.case(to_dict_offsets.Point("one", "variable", False, 9, 3), 0, CPU)
    output = entries, _ = case.methods[0].run()
    assert case.assess(_jagged.OURS, output)["error_contract"] == 0
    entries["feature 2"].offsets()[-1] += 1
    assert case.assess(_jagged.OURS, output)["error_contract"] > 1


def test_the_baseline_pads():
    padded = plain.padded(torch.tensor([5, 3, 7, 1]), torch.tensor([0, 1, 4, 4]), 2)
    assert padded.tolist() == [[5, 0], [3, 7], [0, 0]]


def test_the_example_pads_its_features(pytestconfig):
    command = [sys.executable, "-m", "examples.jagged"]
    printed = subprocess.check_output(command, cwd=pytestconfig.rootpath, text=True)
    assert "bought [[7, -1], [2, 3], [-1, -1]]" in printed
