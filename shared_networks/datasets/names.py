"""Match channel and structure names across spellings."""

import re

from .tasks import DATASETS


def _simplify_spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold().replace("tumour", "tumor"))


_CANONICAL_NAMES = {
    _simplify_spelling(synonym): _simplify_spelling(name)
    for dataset in DATASETS.values()
    for name, synonyms in dataset.synonyms.items()
    for synonym in synonyms
}


def normalize_name(name: str) -> str:
    """Return a key that is equal for all spellings and synonyms of a channel or structure name."""
    simplified = _simplify_spelling(name)
    return _CANONICAL_NAMES.get(simplified, simplified)
