import json
import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")


@pytest.mark.parametrize("family", ["gkr", "jagged", "kde", "matching"])
@pytest.mark.parametrize(("architecture", "shared_kib"), [(80, 163), (89, 99), (90, 227)])
def test_kernels_fit_and_compile_once(family, architecture, shared_kib, pytestconfig):
    printed = subprocess.check_output(
        [sys.executable, "-m", "tests.compile_only", family, str(architecture)],
        env=os.environ | {"TRITON_INTERPRET": "0"},
        cwd=pytestconfig.rootpath,
    )
    report = json.loads(printed)
    assert 0 < max(report["shared_bytes"]) <= shared_kib * 1024
    assert report["recompiled"] == 0
