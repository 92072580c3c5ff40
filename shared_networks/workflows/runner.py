"""Create and run a bundle's MONAI workflow, as `python -m monai.bundle run` does."""

import gc
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..bundling.locate import find_bundle
from ..errors import InputError
from .validation import get_config_paths, read_overlay, validate_workflow_options


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def open_workflow(bundle: str | Path, kind: str, overlay: str | Path | None = None, **options: Any) -> Any:
    """Validate the options and return the initialized `monai.bundle.ConfigWorkflow`.

    Args:
        bundle: A bundle's name, directory or zip file.
        kind: "train", "evaluate" or "inference".
        overlay: A config file that is merged over the bundle's configs.
        options: Values by config id, which take precedence over the overlay.
    """
    bundle_root = find_bundle(bundle)
    overlay_path = Path(overlay).expanduser() if overlay else None
    options = validate_workflow_options(bundle_root, kind, overlay_path, options)
    config_paths = get_config_paths(bundle_root, kind)

    with _disable_garbage_collection():  # collections take a fifth of the time to import torch and MONAI
        from monai.bundle import create_workflow

    logging.getLogger("monai.bundle.workflows").setLevel(logging.ERROR)
    workflow_type = "train" if kind == "train" else "infer"
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as directory:
        if overlay_path:  # MONAI gets the values that were validated, whatever the file's encoding and suffix
            config_paths.append(Path(directory, "overlay.json"))
            config_paths[-1].write_text(json.dumps(read_overlay(overlay_path), default=str))
        warnings.filterwarnings("ignore", "parsing config_file")  # warns that a bundle is code, as the manual does
        try:
            return create_workflow(config_file=list(map(str, config_paths)), workflow_type=workflow_type, **options)
        except (KeyError, IndexError) as error:
            nested_ids = [config_id for config_id in options if "::" in config_id]
            if not nested_ids:
                raise
            raise InputError(
                f"One of the options {', '.join(nested_ids)} contains a key that is not in the config: {error}."
            ) from None


def run_workflow(bundle: str | Path, kind: str, **options: Any) -> None:
    """Run a workflow to completion. The arguments are those of `open_workflow`."""
    workflow = open_workflow(bundle, kind, **options)
    workflow.run()
    workflow.finalize()
