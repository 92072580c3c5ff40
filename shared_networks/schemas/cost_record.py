"""cost.json: the computational cost of the network that one job of a study trained."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ..storage.documents import write_json
from .versions import open_record

FORMAT_VERSION = 1


@dataclass(frozen=True)
class CostRecord:
    """The size and speed of a network.

    Attributes:
        parameters_millions: Number of parameters, in millions.
        gmac: Multiply-accumulate operations for one patch, in billions.
        inference_seconds: Time of the inferer on the first test scan.
        device_name: The hardware on which `inference_seconds` was measured.
    """

    parameters_millions: float
    gmac: float
    inference_seconds: float
    device_name: str

    def write(self, path: Path) -> None:
        content = {
            "format": FORMAT_VERSION,
            "parameters": self.parameters_millions,
            "gmac": self.gmac,
            "seconds": self.inference_seconds,
            "device": self.device_name,
        }
        write_json(path, content)

    @classmethod
    def read(cls, path: Path) -> Self:
        with open_record(path, FORMAT_VERSION, "cost record", "Delete it and run again.") as content:
            return cls(
                parameters_millions=content["parameters"],
                gmac=content["gmac"],
                inference_seconds=content["seconds"],
                device_name=content["device"],
            )
