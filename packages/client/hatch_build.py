"""The build hook that adds the package's source, which lies outside this directory."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SourceHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An unpacked sdist already contains the source.
        if not Path(self.root, "pcaserve_client").is_dir():
            build_data["force_include"][str(Path(self.root, "../../service/pcaserve_client"))] = "pcaserve_client"
