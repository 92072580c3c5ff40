"""study.json: the settings that all rows of a study share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ..storage.documents import write_json
from .overrides import migrate_overrides
from .versions import open_record

FORMAT_VERSION = 3
# The entries that signatures have since format 3, in job.json too. An earlier study adopts their present values.
CONTENT_KEYS = frozenset(
    {
        "the content of the data",
        "the bundle's recipe.yaml",
        "the bundle's configs/train.json",
        "the bundle's configs/evaluate.json",
    }
)


@dataclass(frozen=True)
class StudyRecord:
    """Identifies the study in an output directory.

    Attributes:
        signature: The bundle, the dataset and the shared options that affect results, by name.
    """

    signature: dict[str, Any]

    def write(self, path: Path) -> None:
        write_json(path, {"format": FORMAT_VERSION, "settings": self.signature})

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_record(path, FORMAT_VERSION, "study record", "Choose another directory.") as content:
            if content["format"] == 1:
                content["settings"] = migrate_overrides(content["settings"])
            return cls(signature=content["settings"])
