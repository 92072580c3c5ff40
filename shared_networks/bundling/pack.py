"""Pack a bundle, its code and one set of weights into a self-contained zip file."""

import hashlib
from dataclasses import replace
from pathlib import Path

from jinja2 import Template

from ..datasets.tasks import Task
from ..errors import InputError
from ..schemas.model_metadata import ModelMetadata
from ..storage.atomic import remove_temporary_files, write_bytes
from ..storage.documents import read_json
from .archive import build_archive
from .configs import encode_json
from .locate import EMBEDDED_CODE_PATH, PACKAGE_ROOT, find_bundle_code, read_bundle_task
from .metadata import build_data_format

# An allowlist, so that no scan, run or log in the bundle's directory is distributed with it.
PACKED_FILES = (
    "LICENSE",
    "recipe.yaml",
    "docs/README.md",
    "docs/data_license.txt",
    "models/training_images.json",
    "scripts/bootstrap.py",
    "configs/train.json",
    "configs/evaluate.json",
    "configs/inference.json",
    "configs/multi_gpu_train.json",
    "configs/metadata.json",
    "configs/logging.conf",
)
CODE_SUFFIXES = (".py", ".html", ".yaml", ".conf", ".md")
MODEL_CARD_TEMPLATE = Path(__file__).parent / "templates" / "model_card.md"


def read_code_files(package_root: Path = PACKAGE_ROOT) -> dict[str, bytes]:
    """Return the package's files, without the shipped bundles, by their paths in a bundle that embeds them."""
    files = {}
    for path in sorted(package_root.rglob("*")):
        relative_path = path.relative_to(package_root)
        if path.suffix in CODE_SUFFIXES and relative_path.parts[0] != "bundles":
            files[f"{EMBEDDED_CODE_PATH}/{relative_path.as_posix()}"] = path.read_bytes()
    return files


def render_model_card(name: str, task: Task, description: str, model_metadata: ModelMetadata | None) -> bytes:
    """Return a bundle's docs/README.md. `model_metadata` is that of its weights, or None if it has no weights."""
    template = Template(MODEL_CARD_TEMPLATE.read_text(encoding="utf-8"), trim_blocks=True, keep_trailing_newline=True)
    return template.render(name=name, task=task, description=description, model=model_metadata).encode()


def _build_weights_files(bundle_root: Path, weights_path: Path, half: bool) -> dict[str, bytes]:
    """Return a run's weights, with a model card and metadata that describe them instead of the shipped weights."""
    from ..weights.compatibility import read_task_weights
    from ..weights.files import serialize_weights

    task = read_bundle_task(bundle_root)
    weights = read_task_weights(weights_path, task)[0]
    if weights.metadata.network is None:
        raise InputError(
            f"{weights_path} was trained with a custom network_def, which a packed bundle could not rebuild. Use "
            "network_def::architecture."
        )
    metadata = read_json(bundle_root / "configs" / "metadata.json")
    for key in ("eval_metrics", "data_source", "weights"):
        metadata.pop(key, None)
    if weights.metadata.val_dice is not None:
        metadata["eval_metrics"] = {"validation_dice": round(weights.metadata.val_dice, 4)}
    metadata["network_data_format"] = build_data_format(task, weights.metadata.inference_config)
    # The hash of a short id can be reversed by trying all ids. A scan's fingerprint cannot.
    anonymous_metadata = replace(weights.metadata, training_patient_hashes=[])
    return {
        "models/model.pt": serialize_weights(weights.state, anonymous_metadata, half),
        "configs/metadata.json": encode_json(metadata),
        "docs/README.md": render_model_card(bundle_root.name, task, metadata["description"], weights.metadata),
    }


def pack_bundle(
    bundle_root: Path,
    output_directory: Path,
    ckpt_path: Path | None = None,
    half: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write NAME_vVERSION.zip into `output_directory` and return its path.

    Args:
        bundle_root: The bundle's directory.
        output_directory: Created if it does not exist.
        ckpt_path: The weights to pack instead of the bundle's models/model.pt.
        half: Store the weights as float16. The shipped weights are copied unchanged.
        overwrite: Replace an existing zip file whose content differs.
    """
    weights_path = ckpt_path or bundle_root / "models" / "model.pt"
    if not ckpt_path and not weights_path.is_file():
        raise InputError(f"{weights_path} does not exist. Specify the weights to pack with --ckpt_path RUN/model.pt.")
    files = {name: (bundle_root / name).read_bytes() for name in PACKED_FILES if (bundle_root / name).is_file()}
    files |= read_code_files(find_bundle_code(bundle_root))

    metadata = read_json(bundle_root / "configs" / "metadata.json")
    shipped_checksum = metadata.get("weights", {}).get("sha256")
    if not ckpt_path and hashlib.sha256(weights_path.read_bytes()).hexdigest() == shipped_checksum:
        files["models/model.pt"] = weights_path.read_bytes()
    else:  # a run's weights, or those with which MONAI Label replaced the shipped ones
        files |= _build_weights_files(bundle_root, weights_path, half)
        files.pop("recipe.yaml", None)
        files.pop("models/training_images.json", None)

    content = build_archive(bundle_root.name, files)
    archive_path = output_directory / f"{bundle_root.name}_v{metadata['version']}.zip"
    if archive_path.exists() and not overwrite and archive_path.read_bytes() != content:
        raise InputError(
            f"{archive_path} exists with different content. Use --overwrite true to replace it, or choose another "
            "directory."
        )
    remove_temporary_files(archive_path)
    write_bytes(archive_path, content)
    return archive_path
