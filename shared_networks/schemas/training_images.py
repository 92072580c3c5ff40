"""training_images.json: the fingerprints of the training scans of weights whose own metadata predates them."""

import hashlib
from pathlib import Path

from ..storage.documents import read_json
from .versions import check_format_version

FORMAT_VERSION = 1
FILENAME = "training_images.json"


def read_training_fingerprints(weights_path: Path) -> list[str]:
    """The fingerprints in the file beside `weights_path`, if there is one and it describes exactly those weights."""
    path = weights_path.with_name(FILENAME)
    if not path.is_file():
        return []
    content = read_json(path)
    check_format_version(path, content.get("format"), FORMAT_VERSION)
    if content["weights_sha256"] != hashlib.sha256(weights_path.read_bytes()).hexdigest():
        return []
    return content["fingerprints"]
