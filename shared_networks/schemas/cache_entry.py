"""The description of one preprocessed case in a run's cache.

It needs no format version: its key includes a hash of the code that wrote it, so no other release reads it.
"""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class CacheEntry:
    """Describes the arrays "image", "label" and "class_locations" on disk.

    Attributes:
        key: The hash of the case's files, the preprocessing and the code. It names the arrays' files.
        file_sizes: In bytes, by array.
        shape: The spatial shape after preprocessing.
        fingerprint: The result of `compute_fingerprint` for the scan.
        volumes_ml: Each structure's labelled volume.
        intensity_features: The result of `compute_intensity_features`.
        case, patient: The ids of the case that the entry was requested for. They are not stored.
    """

    key: str
    file_sizes: dict[str, int]
    shape: list[int]
    affine: list[list[float]]
    fingerprint: str
    volumes_ml: list[float]
    intensity_features: list[float]
    case: str = ""
    patient: str = ""
