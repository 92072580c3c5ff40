"""Detect names that suggest, without stating it, that several cases belong to one patient."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from .path_terms import DATE_TERM, SITE_TERM, parse_subset

NamePath = tuple[str, ...]  # directory names, then a file's name

MIN_PREFIX_COUNT = 3  # fewer prefixes are taken for the names of collections
MAX_COLLECTION_COUNT = 8  # more prefixes are taken for patients, however many cases each has
_COUNTER_NAME = re.compile(r"(?:img|image|scan|vol|volume|case|sample)?[_\- ]?\d+", re.IGNORECASE)
_TOKEN_BOUNDARY = re.compile(r"[_.\- ]+|(?<=\d\d)(?=[a-z]$)")


def _has_digit(text: str) -> bool:
    return any(character.isdigit() for character in text)


def _tokenize_paths(paths: Collection[NamePath]) -> dict[NamePath, NamePath]:
    """Split each path into lower-case tokens, without the trailing tokens that all paths share."""
    tokens_by_path = {}
    for path in paths:
        names = [re.sub(r"(?<=\d{4})[_.\-](\d\d)[_.\-](\d\d)(?!\d)", r"\1\2", name.lower()) for name in path]
        tokens_by_path[path] = tuple(token for name in names for token in _TOKEN_BOUNDARY.split(name))
    while all(len(tokens) > 1 for tokens in tokens_by_path.values()):
        if len({tokens[-1] for tokens in tokens_by_path.values()}) != 1:
            break
        tokens_by_path = {path: tokens[:-1] for path, tokens in tokens_by_path.items()}
    return tokens_by_path


def _find_extended_names(tokens_by_path: dict[NamePath, NamePath]) -> list[list[NamePath]]:
    """Find pairs such as `A03` and `A03_repeat`."""
    path_by_tokens = {tokens: path for path, tokens in tokens_by_path.items() if _has_digit(tokens[-1])}
    return [
        [path_by_tokens[tokens[:-1]], path] for path, tokens in tokens_by_path.items() if tokens[:-1] in path_by_tokens
    ]


def _find_shared_prefixes(tokens_by_path: dict[NamePath, NamePath]) -> list[list[NamePath]]:
    """Find many prefixes with recurring suffixes or dates, such as `A01_1`, `A01_2`, `A02_1` and `A02_2`."""
    paths_by_prefix = defaultdict(list)
    for path, tokens in tokens_by_path.items():
        is_collection = SITE_TERM.search(" ".join(tokens[-3:-1])) or parse_subset(tokens[-2:-1])
        if len(tokens) > 1 and not is_collection:
            paths_by_prefix[tokens[:-1]].append(path)
    groups = [paths for paths in paths_by_prefix.values() if len(paths) > 1]
    if not groups or len(paths_by_prefix) < MIN_PREFIX_COUNT:
        return []
    if len(paths_by_prefix) < min(max(map(len, groups)), MAX_COLLECTION_COUNT + 1):
        return []
    suffix_counts = Counter(tokens[-1] for tokens in tokens_by_path.values())
    suffixes = [tokens_by_path[path][-1] for paths in groups for path in paths]
    visit_count = sum(suffix_counts[suffix] > 1 or DATE_TERM.fullmatch(suffix) is not None for suffix in suffixes)
    return groups if 2 * visit_count >= len(suffixes) else []


def _find_small_directories(paths: Collection[NamePath]) -> list[list[NamePath]]:
    """Find many directories with a few cases each, such as `anna/x17`, `anna/x52` and `ben/x08`."""
    paths_by_directory = defaultdict(list)
    for path in paths:
        if len(path) > 1 and not SITE_TERM.search(path[-2]) and not parse_subset(path[-2:-1]):
            paths_by_directory[path[:-1]].append(path)
    groups = [members for members in paths_by_directory.values() if len(members) > 1]
    if groups and len(paths_by_directory) > max(MIN_PREFIX_COUNT, *map(len, groups)):
        return groups
    return []


def _find_repeated_names(paths: Collection[NamePath], is_patient_name: bool) -> list[list[NamePath]]:
    """Find one identifier in several directories that are not named as sites, such as `a/x01` and `b/x01`."""
    has_constant_name = len({path[-1] for path in paths}) == 1 and not is_patient_name
    paths_by_name = defaultdict(list)
    for path in paths:
        *directories, name = path[:-1] if has_constant_name and len(path) > 1 else path
        sites = tuple(filter(SITE_TERM.search, directories))
        subset = parse_subset(directories) if _COUNTER_NAME.fullmatch(name) else None  # each subset may count from 1
        paths_by_name[name.casefold(), sites, subset].append(path)
    groups = [members for (name, _, _), members in paths_by_name.items() if len(members) > 1 and _has_digit(name)]
    if is_patient_name:
        return groups
    return [members for members in groups if len(members) < len(paths_by_name)]  # not a generic name such as t2


def find_ambiguous_groups(
    named_paths: Collection[NamePath], other_paths: Collection[NamePath]
) -> Sequence[list[NamePath]]:
    """Return the groups of paths that may each be one patient.

    Args:
        named_paths: The patients whose last name is an explicit patient id, such as `patient001`.
        other_paths: The patients that are only presumed to be distinct, because their paths are.
    """
    groups = _find_repeated_names(named_paths, True)
    if len(other_paths) > 1:
        tokens_by_path = _tokenize_paths(other_paths)
        groups += _find_repeated_names(other_paths, False)
        groups += _find_extended_names(tokens_by_path)
        groups += _find_shared_prefixes(tokens_by_path)
        groups += _find_small_directories(other_paths)
    return groups
