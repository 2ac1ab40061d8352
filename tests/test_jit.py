import importlib.util

import numba
import numpy as np

SOURCE = """
from flashkernels._runtime.jit import cached_kernel

@cached_kernel()
def first(values):
    return values[0]
"""


def test_each_variant_has_cache_files_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "module.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("module", tmp_path / "module.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    values = np.arange(3.0, 9.0)
    variants = [values, values + 1, values[::2], values.astype(np.float32)]
    assert list(map(module.first, variants)) == [3, 4, 3, 3]
    assert len(list(tmp_path.rglob("*.nbi"))) == len(list(tmp_path.rglob("*.1.nbc"))) == 3
