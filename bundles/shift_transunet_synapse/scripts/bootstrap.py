"""Imports this bundle's code: the embedded copy beside this file, or else the enclosing checkout or package."""

import hashlib
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

PACKAGE_NAME = "shared_networks"


def _find_package_init(scripts_directory: Path) -> Path:
    for directory in (scripts_directory, *scripts_directory.parents[2:4]):  # embedded, checkout, site-packages
        init_path = directory / PACKAGE_NAME / "__init__.py"
        if init_path.is_file():
            return init_path
    sys.exit(f"Error: {scripts_directory.parent} was copied without its code. Share a bundle with `segbundle pack`.")


def _import_wiring(init_path: Path) -> ModuleType:
    installed_spec = importlib.util.find_spec(PACKAGE_NAME)
    if installed_spec is not None and Path(installed_spec.origin or "").resolve() == init_path.resolve():
        return importlib.import_module(f"{PACKAGE_NAME}.wiring")
    # Each copy gets a unique module name, so that several versions can be loaded in one process.
    module_name = f"{PACKAGE_NAME}_{hashlib.sha256(bytes(init_path)).hexdigest()[:8]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, init_path)
        assert spec is not None and spec.loader is not None
        sys.modules[module_name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[module_name])
    return importlib.import_module(f"{module_name}.wiring")


code = _import_wiring(_find_package_init(Path(__file__).resolve().parent))
