"""The causes for which a mask is flagged for manual review."""

import math
from collections.abc import Collection, Mapping, Sequence

# The structures that each cause concerns, by cause. An empty list stands for the whole case.
Flags = dict[str, list[str]]

LOW_CONFIDENCE_THRESHOLD = 0.7

# The remedy of each cause. Causes are always listed in this order.
FLAG_CAUSES = {
    "mirrored": (
        "The anatomy is mirrored left to right, so correct the orientation in the header and segment again, or "
        "check the mask by hand if the patient has situs inversus."
    ),
    "misregistered": "The sequences are not aligned with each other, so register them to one and segment again.",
    "skull": "The scan contains the skull, so remove it with a brain extraction tool and segment again.",
    "truncated": (
        "The structure is cut by the field of view, so treat its volume as a lower bound or use a scan that covers it."
    ),
    "wrong_sequence": (
        "A channel does not look like the sequence that it is read as, so check the file names or channel_order."
    ),
    "unlike_training": (
        "The scan is unlike the training data, so check its modality, body region and intensities, or fine-tune on "
        "similar scans."
    ),
    "low_confidence": "The model is uncertain, so review the mask and correct it where necessary.",
}


def is_flagged(flags: Collection[str]) -> bool:
    """Return whether a mask with these causes needs review. A truncated structure may be segmented correctly."""
    return any(cause != "truncated" for cause in flags)


def list_causes(flags: Mapping[str, Sequence[str]], structure: str | None = None) -> list[str]:
    """Return the causes that concern the whole case or `structure`. Without a structure, return all causes."""
    causes = [cause for cause in FLAG_CAUSES if cause in flags]
    return [cause for cause in causes if structure is None or not flags[cause] or structure in flags[cause]]


def compute_case_confidence(confidence: Sequence[Sequence[float]] | None) -> float | None:
    """Return the mean over structures in the least confident frame of `confidence`, indexed by [frame][structure]."""
    if not confidence:
        return None
    return min(math.fsum(frame) / len(frame) for frame in confidence)


def derive_confidence_flags(confidence: Sequence[Sequence[float]] | None) -> Flags:
    """Return the flags of a case of which nothing but its confidence was assessed."""
    case_confidence = compute_case_confidence(confidence)
    if case_confidence is not None and case_confidence < LOW_CONFIDENCE_THRESHOLD:
        return {"low_confidence": []}
    return {}
