"""The names that a label file gives its values: 3D Slicer's segments and NIfTI label tables."""

import html
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..errors import InputError

LABEL_TABLE_ENTRY = re.compile(r"""<Label\s[^>]*?\b(?:Key|Index)=["'](\d+)["'][^>]*>(.*?)</Label>""", re.DOTALL)


class Segment(NamedTuple):
    """A named structure, whose voxels have `value` in the volume with the index `layer`."""

    name: str
    value: int
    layer: int = 0


def parse_slicer_segments(name: str, header_fields: Mapping[str, str], layer_count: int) -> tuple[Segment, ...]:
    """Return the segments in the lower-case fields of the NRRD file `name`."""
    segments = []
    for key, segment_name in header_fields.items():
        if not (match := re.fullmatch(r"segment(\d+)_name", key)):
            continue
        # Before version 4.11, Slicer wrote each segment to a layer of its own, with the value 1.
        value = header_fields.get(f"segment{match[1]}_labelvalue", "1")
        layer = header_fields.get(f"segment{match[1]}_layer", match[1] if layer_count > 1 else "0")
        if not value.isdecimal() or not layer.isdecimal() or int(layer) >= layer_count:
            raise InputError(
                f"{name} gives the segment '{segment_name}' the value {value} in layer {layer}, but has "
                f"{layer_count} layer(s). Export it again."
            )
        segments.append(Segment(segment_name, int(value), int(layer)))
    return tuple(segments)


def parse_label_table(extensions: bytes) -> tuple[Segment, ...]:
    """Return the foreground entries of a Caret label table, as TotalSegmentator writes, in NIfTI extensions."""
    if b"<LabelTable" not in extensions:
        return ()
    segments = []
    for value, text in LABEL_TABLE_ENTRY.findall(extensions.decode(errors="replace")):
        name = html.unescape(text.strip().removeprefix("<![CDATA[").removesuffix("]]>"))
        if int(value):
            segments.append(Segment(name.strip(), int(value)))
    return tuple(segments)
