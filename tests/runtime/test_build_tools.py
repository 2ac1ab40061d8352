"""A machine, such as a slim container, that lacks what Triton builds its C code with."""

import re
import shutil
import sys
import sysconfig

import pytest
import torch

from flashkernels import _doctor

build = pytest.importorskip("triton.runtime.build")
pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="each test takes away a part of it")


def no_compiler(monkeypatch, folder):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(folder))
    return "a C compiler. .* apt-get install gcc libc6-dev$"


def a_wrong_compiler(monkeypatch, folder):
    monkeypatch.setenv("CC", "absent-cc")
    return r"a C compiler \(CC is 'absent-cc', which is no program\)"


def no_c_headers(monkeypatch, folder):
    (folder / "cc").write_text('#!/bin/sh\nexec gcc -nostdinc "$@"\n')
    (folder / "cc").chmod(0o755)
    monkeypatch.setenv("CC", str(folder / "cc"))
    return "the C library's headers .* apt-get install libc6-dev$"


def no_python_headers(monkeypatch, folder):
    paths = sysconfig.get_paths() | {"include": str(folder)}
    monkeypatch.setattr(sysconfig, "get_paths", lambda *_, **__: paths)
    return rf"Python.h. .* apt-get install python3.{sys.version_info.minor}-dev$"


def launch(monkeypatch, first_step):
    """A kernel's first launch, in which Triton takes this step."""
    from flashkernels._runtime.launch import kernel

    def copy(source, count):
        pass

    launcher = kernel(sizes="count")(copy)
    monkeypatch.setattr(launcher, "_jitted", {(1, 1): lambda *_, **__: first_step()})
    launcher.launch((1, 1), source=torch.ones(1), count=1)


@pytest.mark.parametrize("lack", [no_compiler, a_wrong_compiler, no_c_headers, no_python_headers])
def test_a_launch_and_the_doctor_say_what_to_install(monkeypatch, tmp_path, lack):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    assert re.search(r"C tools +/\S+, with Python.h", _doctor.report())
    advice = lack(monkeypatch, tmp_path)
    with pytest.raises(RuntimeError, match=f"Triton needs {advice}"):
        launch(monkeypatch, lambda: build.compile_module_from_src("#include <Python.h>", "link"))
    assert re.search(f"C tools +missing: a GPU needs {advice}", _doctor.report(), re.MULTILINE)


def test_another_error_is_not_blamed_on_the_compiler(monkeypatch, tmp_path):
    no_compiler(monkeypatch, tmp_path)
    with pytest.raises(ZeroDivisionError):
        launch(monkeypatch, lambda: 1 / 0)
