import pytest

from tests.processes import run_python

pytest.importorskip("triton")

PEER = """
import triton
import triton.language as tl
import torch
from flashkernels.bench.measuring import autotuning
from tests import stand_in_gpu

loaded, launches = stand_in_gpu.install(90)
autotuning.only_compile()

@triton.autotune([triton.Config({"SIZE": x}) for x in (32, 64, 128)], [], cache_results=True)
@triton.jit
def fill(x, SIZE: tl.constexpr):
    tl.store(x + tl.arange(0, SIZE), 1.0)

fill[(1,)](torch.empty(128))
print(len(loaded), len(launches))
"""


def test_a_rehearsal_compiles_every_configuration_and_saves_no_choice(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("TRITON_CACHE_AUTOTUNING", "1")
    (tmp_path / "peer.py").write_text(PEER)
    script = f"import runpy; runpy.run_path({str(tmp_path / 'peer.py')!r})"
    assert run_python("-c", script).split() == ["3", "4"]  # and then the call itself
    assert len(list(tmp_path.rglob("*.cubin"))) == 3
    assert not list(tmp_path.rglob("*.autotune.json"))
