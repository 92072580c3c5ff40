"""job.json: the input of one job of a study."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..storage.documents import write_json
from .overrides import migrate_overrides
from .versions import open_record

FORMAT_VERSION = 3


@dataclass(frozen=True)
class JobRecord:
    """The arguments of one training and its evaluation.

    Attributes:
        signature: The bundle, the dataset and the options that affect results, by name. They must match on resume.
        bundle_root: The directory of the bundle.
        options: The options of the workflows. Paths are read back as strings.
    """

    signature: dict[str, Any]
    bundle_root: Path
    options: dict[str, Any]

    def write(self, path: Path) -> None:
        content = {
            "format": FORMAT_VERSION,
            "settings": self.signature,
            "bundle": self.bundle_root,
            "options": self.options,
        }
        write_json(path, content)

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_record(path, FORMAT_VERSION, "job record", f"Delete {path.parent} to run the job again.") as content:
            if content["format"] == 1:
                content["settings"] = migrate_overrides(content["settings"])
                content["options"] = migrate_overrides(content["options"])
            return cls(signature=content["settings"], bundle_root=Path(content["bundle"]), options=content["options"])
