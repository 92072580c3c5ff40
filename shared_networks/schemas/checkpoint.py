"""A run's checkpoint.pt: everything that resuming needs."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .versions import check_format_version

FORMAT_VERSION = 2


@dataclass(frozen=True, kw_only=True)
class Checkpoint:
    """The state of training after `iteration` steps. The other fields are the state dicts of the trainer's parts.

    Attributes:
        dataset_hash: Identifies the training and validation cases, and the number of processes.
    """

    iteration: int
    dataset_hash: str
    network: dict[str, Any]
    optimizer: dict[str, Any]
    grad_scaler: dict[str, Any]
    schedule: dict[str, Any]
    log: dict[str, Any]
    validation: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return {"format": FORMAT_VERSION, **{item.name: getattr(self, item.name) for item in fields(self)}}


def parse_checkpoint(path: Path, content: Mapping[str, Any]) -> Checkpoint:
    """The checkpoint of any format version. The networks migrate their own layer names when they load it."""
    check_format_version(path, content.get("format"), FORMAT_VERSION)
    if content["format"] > 1:
        return Checkpoint(**{key: value for key, value in content.items() if key != "format"})
    return Checkpoint(
        iteration=content["step"],
        dataset_hash=content["data"],
        network=content["network"],
        optimizer=content["optimizer"],
        grad_scaler={},
        schedule={"elapsed_seconds": content["seconds"]},
        log={"rows": content["rows"], "losses": content["losses"]},
        validation={
            "best_metric": content["best"],
            "last_validation_iteration": content["validated"],
            "is_due": content["validation_due"],
        },
    )
