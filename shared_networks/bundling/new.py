"""Create a bundle for a Decathlon- or nnU-Net-style dataset."""

import json
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ..datasets.cases import find_cases
from ..datasets.dataset_json import read_dataset_json
from ..datasets.tasks import Task
from ..errors import InputError, require_choice
from ..storage.atomic import write_bytes
from .configs import write_configs
from .locate import list_shipped_bundles
from .pack import read_code_files, render_model_card
from .planning import DatasetStatistics, build_task, compute_dataset_statistics, plan_recipes

NETWORKS = {"shifttransunet": ("ShiftTransUNet", 2), "getnet": ("GETNet", 3)}  # architecture, spatial dimensions
MAX_ISOTROPIC_RATIO = 1.2  # slice thickness / in-plane spacing, up to which a scan has no acquisition plane
LICENSE_SEPARATOR = b"-" * 79 + b"\n"  # between a bundle's terms and the text of the Apache License
NEW_BUNDLE_TERMS = (
    b"The code and configs of this bundle are under the Apache License 2.0, below.\n"
    b"Weights trained with it follow the terms of their training data.\n\n" + LICENSE_SEPARATOR
)


def _analyze_dataset(dataset_dir: Path) -> tuple[Task, DatasetStatistics]:
    directory = dataset_dir.parent if dataset_dir.is_file() else dataset_dir  # a file is a manifest
    task = build_task(read_dataset_json(directory / "dataset.json"))
    statistics = compute_dataset_statistics(find_cases(dataset_dir, task, labelled=True), task)
    spacing = np.median(statistics.spacings, axis=0)
    if task.plane == "acquired" and spacing[0] <= MAX_ISOTROPIC_RATIO * spacing[1:].max():
        task = replace(task, plane="axial")
        statistics = compute_dataset_statistics(find_cases(dataset_dir, task, labelled=True), task)
    return task, statistics


def _encode_yaml(content: Any) -> bytes:
    content = json.loads(json.dumps(content))  # converts tuples, and copies shared objects to avoid YAML anchors
    return yaml.safe_dump(content, sort_keys=False, default_flow_style=None).encode()


def create_bundle(network: str, dataset_dir: Path, bundle_root: Path) -> Path:
    """Create a bundle with embedded code and no weights, atomically, and return its absolute path.

    Args:
        network: "ShiftTransUNet" or "GETNet". Letter case and punctuation are ignored.
        dataset_dir: The directory that contains dataset.json.
        bundle_root: The new bundle's directory, which must be empty or not exist.
    """
    network_key = re.sub(r"[\W_]", "", network.lower())
    require_choice("The network", network_key, NETWORKS)
    architecture, spatial_dims = NETWORKS[network_key]
    bundle_root = bundle_root.absolute()
    if bundle_root.exists() and (bundle_root.is_file() or any(bundle_root.iterdir())):
        raise InputError(f"{bundle_root} exists and is not empty. Choose another directory for the new bundle.")

    task, statistics = _analyze_dataset(dataset_dir)
    description = f"{architecture} for {', '.join(task.structures)} in {', '.join(task.channels)}."
    recipe = {
        "task_def": task.to_definition(),
        "architecture": architecture,
        "spatial_dims": spatial_dims,
        "recipes": plan_recipes(task, spatial_dims, statistics),
        "metadata": {"name": bundle_root.name, "task": "Segmentation", "description": description},
    }
    shipped_bundle = next(iter(list_shipped_bundles().values()))
    apache_license = (shipped_bundle / "LICENSE").read_bytes().partition(LICENSE_SEPARATOR)[2]
    files = read_code_files() | {
        "LICENSE": NEW_BUNDLE_TERMS + apache_license,
        "recipe.yaml": _encode_yaml(recipe),
        "docs/README.md": render_model_card(bundle_root.name, task, description, None),
    }

    bundle_root.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bundle_root.parent, prefix=".") as temporary_directory:
        staging_root = Path(temporary_directory, "bundle")
        for name, content in files.items():
            write_bytes(staging_root / name, content)
        write_configs(staging_root)
        staging_root.replace(bundle_root)
    return bundle_root
