"""Changes that leave every Python file as it was, a seed that hides a fault, and a launcher."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from flashkernels.bench import StudyError, provenance, records, results
from flashkernels.bench.measuring import config, variables
from flashkernels.bench.project import Project
from flashkernels.bench.provenance import Provenance
from flashkernels.bench.workflow.plan import Plan
from flashkernels.bench.workflow.starter import write_project

STUDY = "study study=distances scale=smoke n=8"
SECRET = "open-sesame"
# Each is used in its own way. `linked` only through `ctypes`, which is linked to it.
LIBRARIES = ("linked", "ctypes", "torch", "unaudited")
ADDED = """
import ctypes, os, subprocess, tempfile
import torch

KERNELS = os.path.abspath("../kernels")
ctypes.CDLL(f"{KERNELS}/libctypes.so")
torch.ops.load_library(f"{KERNELS}/libtorch.so")
# As cffi does, this raises no audit event for the library.
ctypes.CDLL(None).dlopen(f"{KERNELS}/libunaudited.so".encode(), 2)
subprocess.run(["./program"], cwd=KERNELS, env={**os.environ}, check=True)
subprocess.run("sh ../kernels/script.sh > ../kernels/output.txt", shell=True, check=True)
with tempfile.TemporaryDirectory() as scratch:
    subprocess.run(["cp", f"{KERNELS}/liblinked.so", f"{scratch}/built.so"], check=True)
    ctypes.CDLL(f"{scratch}/built.so")


def distances(task):
    os.environ.get("TILE_" + str(2))
    return torch.cdist(*task).square()
"""


@pytest.fixture
def example(folder):
    write_project(folder.root)
    return folder


def measures(example, more=""):
    return "1/1 n=8" in example.call(f"{STUDY} {more}")


def build(name, *flags, source="int version = 1;"):
    Path("../kernels").mkdir(exist_ok=True)
    command = ["cc", "-o", name, "-xc", "-", *flags]
    subprocess.run(command, input=source, text=True, cwd="../kernels", check=True)


def is_stale(example):
    """As the Snakemake workflow judges it."""
    return Plan(Project(example.root), {"scale": "smoke", "run": "adhoc"}, []).is_stale("distances")


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_libraries_programs_and_variables_outside_the_project_count(example, monkeypatch):
    for name in LIBRARIES:
        link = ["-L.", "-Wl,--no-as-needed,-rpath,$ORIGIN", "-llinked"] * (name == "ctypes")
        build(f"lib{name}.so", "-shared", *link)
    build("program", source='char *getenv(const char *); int main() { return !!getenv("IN_C"); }')
    example.write("../kernels/script.sh", "#!/bin/sh\necho $IN_SHELL")
    example.write("mine.py", ADDED)
    example.replace("kernel.py", "    norms =", "    __import__('os').getenv('token')\n    norms =")
    monkeypatch.setenv("token", SECRET)
    monkeypatch.setenv("UNRELATED", "1")
    add = "add=[mine.py:distances]"
    assert measures(example, add)

    row = example.rows("adhoc/distances").iloc[0]
    outside = {name for name in json.loads(row["sources"]) if name.startswith(("..", "/", "~"))}
    used = ["program", "script.sh", *(f"lib{name}.so" for name in LIBRARIES)]
    assert outside == {f"../kernels/{name}" for name in used}
    assert SECRET not in row.to_json()
    assert str(example.root.parent) not in " ".join(map(str, row))

    for name in ("UNRELATED", "SHLVL", "PWD", "TERM"):  # as in another shell
        monkeypatch.setenv(name, "7")
    assert [is_stale(example), measures(example, add)] == [False, False]
    for name in ("token", "TILE_2", "IN_C", "IN_SHELL", "OMP_NUM_THREADS", "OMP_PROC_BIND"):
        with monkeypatch.context() as changed:
            changed.setenv(name, "37")
            assert is_stale(example), name
    build("libunaudited.so", "-shared", source="int version = 2;")
    assert [is_stale(example), measures(example, add)] == [True, True]


def test_what_a_study_declares_counts_and_a_flag_forces(example, monkeypatch):
    example.write("../tables/a.txt", "1")
    assert measures(example)
    declared = "  files: [../tables]\n  variables: [UNSEEN]\n  sweep:"
    example.replace("conf/study/distances.yaml", "  sweep:", declared)
    assert measures(example)
    example.write("../tables/a.txt", "2")
    assert is_stale(example)
    example.write("../tables/a.txt", "1")

    monkeypatch.setenv("UNSEEN", "1")
    rows = results.read(Path("results/adhoc/distances.parquet"))
    assert [is_stale(example), results.staleness(rows, Path("results/adhoc"))] == [True, None]
    example.write("conf/project.yaml", "committed: {adhoc: smoke}")
    assert not is_stale(example)
    Path("conf/project.yaml").unlink()
    assert measures(example)

    earlier = Path("results/adhoc/distances.parquet").read_bytes()
    assert measures(example, "--force")
    assert max(Path("results/adhoc/history").glob("*/*.parquet")).read_bytes() == earlier


def test_a_job_beside_a_forced_one_joins_the_new_rows(example):
    project = Project(example.root)
    used = Provenance.of(project, [example.root / "kernel.py"], [], {})

    def job():
        return records.Records(project, Path("results/a"), {"study": "s"}, {}, used, {})

    job().add({"n": 1}, 0, [{"method": "m", "point_seconds": 1.0}], used)
    beside, forced = job(), job()
    forced.forget([({"n": 1}, 0)])
    assert [forced.has({"n": 1}, 0), job().has({"n": 1}, 0)] == [False, False]
    forced.add({"n": 1}, 0, [{"method": "m", "point_seconds": 2.0}], used)
    kept = beside.join()
    seconds = [records.read_quietly(path)[0]["point_seconds"] for path in (kept, beside.joined)]
    assert seconds == [1, 2]


def test_the_workflow_is_forced_too_but_never_on_a_committed_run(example, monkeypatch):
    monkeypatch.setattr(Plan, "is_stale", lambda *_: False)
    example.write("results/smoke/shards/distances.sha256", "")
    for options, is_kept in (({}, True), ({"force": True}, False)):
        plan = Plan(Project(example.root), {"scale": "smoke"} | options, [])
        plan.withdraw_stamps()
        assert plan.stamp("distances").exists() == is_kept
    example.write("conf/project.yaml", "committed: {kept: smoke}")
    with pytest.raises(StudyError, match="holds committed results"):
        Plan(Project(example.root), {"run": "kept", "force": True}, [])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("study.files=[absent/*.cu]", "'absent/\\*.cu', which names no file"),
        (f"study.variables=['KEY={SECRET}']", "takes bare names, such as TILE, and 'KEY'"),
        ("study.extra_seeds=-1", "0 or more"),
        ("study.timer=gpu", "wall or device"),
        ("study.show=[rate]", "rates and roofline"),
    ],
)
def test_a_bad_key_of_a_study_is_refused(example, override, message):
    with pytest.raises(StudyError, match=message):
        config.compose(Project(example.root), "study=distances", "scale=smoke", override)


def test_the_timer_is_a_setting_and_what_is_shown_is_none(example):
    plain, shown, timed = (
        config.compose(Project(example.root), "study=distances", "scale=smoke", *more).settings
        for more in ([], ["study.show=[rates]"], ["study.timer=device"])
    )
    assert (shown, timed) == (plain, plain | {"timer": "device"})


def test_a_sample_reads_pythons_own_environment():
    reads, plain = variables.Reads(lambda file: file == __file__), type(os.environ)
    with reads.watching():
        os.getenv("SEEN")
        with reads.watching(False):
            assert type(os.environ) is plain
            os.getenv("UNSEEN")
    assert (reads.names, type(os.environ)) == ({"SEEN"}, plain)


def test_a_file_in_the_home_directory_is_named_without_it(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "alice"))
    assert provenance.name_of(tmp_path / "alice/k.so", Project(tmp_path / "project")) == "~/k.so"


def test_the_template_catches_a_kernel_that_is_wrong_at_the_second_seed(example):
    first = float(torch.randn(2, 8, 32, generator=torch.Generator().manual_seed(0))[0, 0, 0])
    example.replace("kernel.py", "return norms", f"return (x[0, 0] != {first}) + norms")
    assert "with seed=1, product is outside its contract" in example.call(STUDY, status=1)


def test_the_templates_tolerance_shrinks_with_the_result(example):
    example.replace("experiments/studies/distances.py", ".to(device)", ".to(device) / 1e4")
    study = Project(example.root).load("experiments.studies.distances")
    case = study.case(study.Point(8), 0, torch.device("cpu"))
    for name in ("kernel", "baseline"):
        del sys.modules[name]
    right = case.methods[0].run()
    excess = [case.assess("product", x)["error_contract"] for x in (right, 0 * right)]
    assert excess[0] < 1 < excess[1]


def test_joblibs_jobs_take_turns_with_all_the_threads(toy):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    # The second job would start well within the time for which the first holds this directory.
    turn = "    Path('turn').mkdir()\n    time.sleep(1)\n    Path('turn').rmdir()\n    ours = {"
    toy.replace("experiments/studies/toy.py", "    ours = {", turn)
    launcher = "hydra/launcher=joblib hydra.launcher.n_jobs=2"
    toy.run(f"flashkernels study -m {launcher} study=toy scale=smoke n=1,2 only=[flashkernels]")
    rows = toy.rows()
    assert list(rows["n"]) == [1, 2]
    assert Provenance.of_row(rows.iloc[0]).holds_in(os.environ | {"TRITON_INTERPRET": "0"})
