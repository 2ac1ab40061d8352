"""Puts the workflow inside the wheel's one package. An editable install uses the checkout's."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

WORKFLOW = ("Snakefile", "conf", "experiments", "paper", "plots", "profiles")


class Workflow(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":
            for name in WORKFLOW:
                source = str(Path(self.root, name))
                build_data["force_include"][source] = f"flashkernels/_workflow/{name}"
