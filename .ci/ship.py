"""A build hook: put our R adapters and declared laws in the wheel, where `cleverly copy` finds them."""

from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class Ship(BuildHookInterface):
    def initialize(self, version, build_data):
        if version == "editable":
            return
        for pattern in ("canonical/*.R", "registry/*.py"):
            for path in Path(self.root).glob(pattern):
                build_data["force_include"][str(path)] = f"cleverly/evidence/shipped/{path.parent.name}/{path.name}"
