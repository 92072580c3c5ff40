"""The last post-processing step, for MONAI Label."""

from collections.abc import Mapping
from typing import Any

from monai.transforms import MapTransform


class MonaiLabelOutputd(MapTransform):
    """For a request of MONAI Label, give the mask the shape that it writes and the key that it restores.

    MONAI Label removes the channel axis from the first entry of the metadata's "outputs", and then writes "pred". That
    entry is "mask" wherever the label values differ from the network's channel indices.
    """

    def __init__(self) -> None:
        super().__init__("pred")

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        item = dict(data)
        if {"image_path", "model"} <= item.keys():  # the keys of its requests
            item["mask"] = item["pred"]
            item["pred"] = item["pred"].squeeze(0)
        return item
