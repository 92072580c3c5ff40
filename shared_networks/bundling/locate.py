"""Find a bundle by its name, directory or zip file."""

from pathlib import Path

from ..datasets.tasks import Task, load_task
from ..errors import InputError, format_suggestion
from ..storage.documents import read_json
from .archive import extract_bundle

PACKAGE_ROOT = Path(__file__).parents[1]
# The shipped bundles are inside the package in a wheel, and beside it in a checkout.
BUNDLES = PACKAGE_ROOT / "bundles" if (PACKAGE_ROOT / "bundles").is_dir() else PACKAGE_ROOT.parent / "bundles"
EMBEDDED_CODE_PATH = "scripts/shared_networks"  # the copy of this package in a packed or newly created bundle


def list_shipped_bundles() -> dict[str, Path]:
    """Return the directories of the shipped bundles by name."""
    return {path.parents[1].name: path.parents[1] for path in sorted(BUNDLES.glob("*/configs/train.json"))}


def find_bundle(name: str | Path) -> Path:
    """Return the directory of a bundle. A local bundle takes precedence over a shipped one of the same name."""
    path = Path(name).expanduser()
    if (path / "configs" / "inference.json").is_file():
        return path.absolute()
    shipped_bundles = list_shipped_bundles()
    if str(name) in shipped_bundles:
        return shipped_bundles[str(name)]
    if path.is_file():
        return extract_bundle(path)
    raise InputError(
        f"{name} is not a bundle's directory or zip file, nor one of "
        f"{', '.join(shipped_bundles)}.{format_suggestion(str(name), shipped_bundles)}"
    )


def find_bundle_code(bundle_root: Path) -> Path:
    """Return the directory of the package that runs a bundle: its embedded copy, or else this one."""
    embedded_root = bundle_root / EMBEDDED_CODE_PATH
    return embedded_root if embedded_root.is_dir() else PACKAGE_ROOT


def read_bundle_task(bundle_root: Path) -> Task:
    """Return the task that a bundle's configs define."""
    return load_task(read_json(bundle_root / "configs" / "inference.json")["task_def"])
