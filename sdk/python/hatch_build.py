"""Puts the binary that CAISSON_WHEEL_BINARY names into the wheel, as the program `caisson`."""

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The binary is static, so it needs no C library.
PLATFORMS = "manylinux_2_17_x86_64.musllinux_1_1_x86_64"


class BinaryHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if binary := os.environ.get("CAISSON_WHEEL_BINARY"):
            build_data["shared_scripts"] = {binary: "caisson"}
            build_data["tag"] = f"py3-none-{PLATFORMS}"
            build_data["pure_python"] = False
