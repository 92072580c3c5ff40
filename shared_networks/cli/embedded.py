"""Run a command with the code that a bundle embeds.

Configs and weights that are written for such a bundle must have the format of its release, which may not be this one.
"""

import importlib
import runpy
from pathlib import Path

from ..bundling.locate import PACKAGE_ROOT, find_bundle_code


def has_foreign_code(bundle_root: Path) -> bool:
    """Return whether a bundle embeds a copy of the package other than the one that is running."""
    bootstrap_path = bundle_root / "scripts" / "bootstrap.py"
    return bootstrap_path.is_file() and find_bundle_code(bundle_root).resolve() != PACKAGE_ROOT.resolve()


def run_embedded_command(bundle_root: Path, arguments: list[str]) -> None:
    """Call `main(arguments)` of the embedded package's `__main__`, which every release has."""
    wiring = runpy.run_path(str(bundle_root / "scripts" / "bootstrap.py"))["code"]
    importlib.import_module(f"{wiring.__package__}.__main__").main(arguments)
