"""Launches and the cache of Triton kernels, which rest on Triton's private API."""

import json

import pytest
import torch

from tests.conftest import HAS_GPU
from tests.processes import run_python

pytest.importorskip("triton")


def launch_twice(cache, **environment):
    printed = run_python(
        "-m", "tests.runtime.launch_twice", TRITON_CACHE_DIR=str(cache), **environment
    )
    return json.loads(printed.splitlines()[-1])


def test_a_direct_launch_gives_the_driver_what_an_ordinary_one_does(tmp_path):
    report = launch_twice(tmp_path)
    ordinary, direct = report["launches"]
    assert report["is_direct"] == [False, True]
    assert direct == ordinary
    assert direct[:3] == [3, 2, 1]
    assert direct[6:] == report["arguments"]
    assert report["fuses"]


def test_a_damaged_file_is_a_miss_and_is_mended(tmp_path):
    assert launch_twice(tmp_path)["compilations"] == 1
    (binary,) = tmp_path.rglob("double.cubin")
    binary.write_bytes(binary.read_bytes()[:100])
    assert [launch_twice(tmp_path)["compilations"] for _ in range(2)] == [1, 0]


def test_with_no_writable_cache_it_still_compiles(tmp_path):
    (tmp_path / "a file").touch()
    assert launch_twice(tmp_path / "a file" / "cache")["compilations"] == 1


def test_a_kernel_can_be_dumped_edited_and_overridden(tmp_path):
    edits = str(tmp_path / "edits")
    launch_twice(tmp_path / "first", TRITON_KERNEL_DUMP="1", TRITON_DUMP_DIR=edits)
    (dumped,) = tmp_path.glob("edits/*/double.ptx")
    dumped.write_text(dumped.read_text() + "// edited\n")
    launch_twice(tmp_path / "second", TRITON_KERNEL_OVERRIDE="1", TRITON_OVERRIDE_DIR=edits)
    (compiled,) = tmp_path.glob("second/*/double.ptx")
    assert compiled.read_text().endswith("// edited\n")


def test_every_launch_computes_the_same(triton_device, monkeypatch):
    """On a GPU, all but the first are direct, whatever the size and the address."""
    from tests.runtime.launch_twice import double

    source = torch.arange(9.0, device=triton_device)
    for count in (8, 1, 5):
        target = source.new_zeros(8)
        double.launch(
            (1, 1), source=source[-count:], unused=None, target=target, count=count, BLOCK=8
        )
        assert target.tolist() == (2 * source[-count:]).tolist() + [0] * (8 - count)
        if HAS_GPU:
            monkeypatch.setattr(double, "_jitted", None)


def test_a_kernel_must_list_its_parameters_in_order():
    from flashkernels._runtime.launch import kernel

    def sizes_first(count, values):
        pass

    with pytest.raises(TypeError, match="sizes_first must take pointers"):
        kernel(sizes="count")(sizes_first)
