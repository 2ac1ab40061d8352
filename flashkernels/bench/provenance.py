"""Which code, packages and commit produced a result."""

import ast
import hashlib
import json
import platform
import subprocess
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from experiments.harness.config import ROOT, Job, described, names

# Raise this when a change to the harness makes new times incomparable with old ones.
TIMING_VERSION = 1

PACKAGES = (
    "torch",
    "triton",
    "numba",
    "numpy",
    "scikit-learn",
    "pykeops",
    "flash-sd-kde",
    "kdepy",
    "torchsim",
    "flash-kmeans",
    "torchrec",
)

# Found without an import, which would load torch each time that Snakemake starts.
_LIBRARY = Path(getattr(find_spec("flashkernels"), "origin", "")).resolve().parent
_HOMES = {"experiments": ROOT, "flashkernels": _LIBRARY.parent}
# Imports are followed into these. The harness stands in the digest as TIMING_VERSION alone.
_FOLLOWED = (
    "experiments.studies.",
    "experiments.baselines.",
    "experiments.data.",
    "flashkernels._",
)


def source_digest(job: Job) -> str:
    """A hash of the study's sources and settings that is the same in every checkout."""
    return _digest(job.settings)


def is_stale(config: str, digest: str) -> bool:
    """Whether a row with these two columns was measured with other code than today's."""
    recorded = json.loads(config)
    settings = {key: recorded[key] for key in ("study", "scale", "data") if key in recorded}
    return settings["study"] not in names("study") or _digest(settings) != digest


def _digest(settings: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps([TIMING_VERSION, settings], sort_keys=True).encode())
    for name, text in sorted(sources(settings["study"]).items()):
        digest.update(f"\0{name}\0{text}".encode())
    return digest.hexdigest()[:16]


def sources(study: str) -> dict[str, str]:
    """By relative path: the study, its kernel family, and the helpers that they import."""
    library = _HOMES["flashkernels"]
    family = (library / "flashkernels" / described(study).family).rglob("*.py")
    pending = [f"experiments/studies/{study}.py"]
    pending += [path.relative_to(library).as_posix() for path in family]
    found: dict[str, str] = {}
    while pending:
        name = pending.pop()
        path = _HOMES[name.partition("/")[0]] / name
        if name not in found and path.is_file():
            found[name] = path.read_text(encoding="utf-8")
            followed = (module for module in _imports(found[name]) if module.startswith(_FOLLOWED))
            pending += [module.replace(".", "/") + ".py" for module in followed]
    return found


@cache
def _imports(source: str) -> list[str]:
    """Cached, since Snakemake asks for a family's files once for each of its studies."""
    modules = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module:
            modules += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return modules


def versions() -> str:
    """As JSON, with null for a package that is not installed."""
    found: dict[str, str | None] = {"python": platform.python_version()}
    for package in PACKAGES:
        try:
            found[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            found[package] = None
    return json.dumps(found)


def commit() -> str | None:
    """The checkout's commit, with "-dirty" if it has edits, or None outside a checkout."""
    if not (ROOT / ".git").exists():
        return None
    command = [
        "git",
        "-C",
        str(ROOT),
        "describe",
        "--always",
        "--dirty",
        "--abbrev=12",
        "--exclude=*",
    ]
    try:
        return subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
