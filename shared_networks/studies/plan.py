"""Read and validate a study file, and list its jobs."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundling.locate import BUNDLES, find_bundle, read_bundle_task
from ..datasets.tasks import Task
from ..errors import InputError, format_suggestion, require_choice
from ..metrics.protocols import get_protocol
from ..storage.documents import read_config
from ..workflows.options import (
    OPTION_PARSERS,
    WORKFLOW_OPTIONS,
    make_list_parser,
    make_number_parser,
    parse_path,
    parse_text,
    validate_option,
)
from .methods import MethodMetrics

STUDY_KEYS = ("title", "note", "bundle", "options", "folds", "seeds", "groups", "rows", "published")
# The field of `MethodMetrics` for each key of a `published` entry.
PUBLISHED_FIELDS = {
    "mean": "mean_dice",
    "dice": "dice",
    "deviation": "dice_std",
    "sensitivity": "sensitivity",
    "mean_distance": "mean_distance",
    "distance": "distance",
    "parameters": "parameters_millions",
    "gmac": "gmac",
}
PER_STRUCTURE_KEYS = ("dice", "deviation", "sensitivity", "distance")
# The options that no row may set: those that determine the cases and their scoring, and the devices for the jobs.
COMMON_OPTIONS = ("data_list_file_path", "split_seed", "channel_order", "series", "protocol", "tolerance", "device")
# The options that a study sets for each job, with the remedy for the error message.
RESERVED_OPTIONS = {
    "fold": "Use folds.",
    "seed": "Use seeds.",
    **dict.fromkeys(("dataset_dir", "output_dir", "ckpt_dir", "resume", "overwrite", "subset"), "The study sets it."),
}
PATH_OPTIONS = ("overlay", "ckpt_path", "pretrained", "data_list_file_path", "cache_dir")
MAX_FOLD_INDEX = 4
MAX_SLUG_BYTE_COUNT = 199
ROWS_SUBDIRECTORY = "rows"


def make_slug(row: str) -> str:
    """Return the directory name of a row."""
    return re.sub(r"[^\w.]+", "-", row.casefold().replace("+", " plus ")).strip("-.")


@dataclass(frozen=True)
class Job:
    """One training and its evaluation. `fold` is None without cross-validation."""

    row: str
    fold: int | None
    seed: int

    @property
    def relative_directory(self) -> Path:
        """The directory of the job, relative to the output directory of the study."""
        fold_prefix = "" if self.fold is None else f"fold{self.fold}-"
        return Path(ROWS_SUBDIRECTORY, make_slug(self.row), f"{fold_prefix}seed{self.seed}")

    def __str__(self) -> str:
        fold_prefix = "" if self.fold is None else f"fold {self.fold}, "
        return f"{self.row} ({fold_prefix}seed {self.seed})"


@dataclass(frozen=True)
class Study:
    """A validated study file.

    Attributes:
        common_options: The values of `COMMON_OPTIONS`.
        rows: All other options of each method, by name. The first row is tested against each of the others.
        folds: The cross-validation folds, or [None] for a single split.
        groups: Names of subsets of the cases that are also reported separately.
        published: The results of a paper, by method name.
    """

    title: str
    note: str
    bundle_root: Path
    task: Task
    common_options: dict[str, Any]
    rows: dict[str, dict[str, Any]]
    folds: list[int | None]
    seeds: list[int]
    groups: list[str]
    published: dict[str, MethodMetrics]

    def list_jobs(self, row: str) -> list[Job]:
        return [Job(row, fold, seed) for seed in self.seeds for fold in self.folds]

    def resolve_row(self, name_or_index: str | int) -> str:
        """Return the name of the row with this name or, if there is none, with this index."""
        names = list(self.rows)
        name = str(name_or_index)
        if name not in names and name.isdecimal() and int(name) < len(names):
            return names[int(name)]
        require_choice(f"row, unless it is an index from 0 to {len(names) - 1},", name, names)
        return name


def list_shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUNDLES.glob("*/studies/*.yaml"))}


def _parse_mapping(name: str, value: Any) -> dict[str, Any]:
    """Return a mapping with the whitespace of its keys normalized. None becomes an empty mapping."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{name} is {value!r}, but must be entries of the form `name: value`.")
    mapping = {" ".join(key.split()): entry for key, entry in value.items()}
    if len(mapping) < len(value):
        raise InputError(f"{name} has names that differ only in whitespace: {list(value)}. Remove or rename one.")
    return mapping


def _parse_unique_list(name: str, value: Any, parse_item: Callable[[str, Any], Any]) -> list[Any]:
    """Parse a list without duplicates. A single number stands for a list of one item."""
    if not isinstance(value, str | list | tuple):
        value = [value]
    items = make_list_parser(parse_item)(name, value)
    if not items or len(set(items)) < len(items):
        raise InputError(f"{name} is {value!r}, but must list one or more values, each once.")
    return items


def _parse_folds(value: Any) -> list[int | None]:
    if str(value).lower() == "none":
        return [None]
    if isinstance(value, int) and value > MAX_FOLD_INDEX:
        raise InputError(f"folds is {value}, but must list the folds to run, such as [0, 1, 2, 3, 4] for all five.")
    return _parse_unique_list("folds", value, OPTION_PARSERS["fold"])


def _parse_options(raw_options: Mapping[str, Any], base_directory: Path) -> dict[str, Any]:
    """Validate workflow options, and resolve relative paths against `base_directory`."""
    options = {}
    for name, raw_value in raw_options.items():
        if name in RESERVED_OPTIONS:
            raise InputError(f"{name} cannot be set in a study. {RESERVED_OPTIONS[name]}")
        value = parse_path(name, raw_value) if name == "overlay" else validate_option(name, raw_value)
        if name in PATH_OPTIONS and isinstance(value, Path):
            value = (base_directory / value).resolve()
        options[name.replace("#", "::")] = value
    return options


def _parse_published_metrics(method: str, content: Any, structures: Sequence[str]) -> MethodMetrics:
    parse_number = make_number_parser(0)
    values: dict[str, Any] = {}
    for key, value in _parse_mapping(f"The published entry {method}", content).items():
        require_choice(f"A published metric of {method}", key, PUBLISHED_FIELDS)
        description = f"The published {key} of {method}"
        if key not in PER_STRUCTURE_KEYS:
            values[PUBLISHED_FIELDS[key]] = parse_number(description, value)
        elif isinstance(value, list) and len(value) == len(structures):
            numbers = [parse_number(description, item) for item in value]
            values[PUBLISHED_FIELDS[key]] = dict(zip(structures, numbers, strict=True))
        else:
            raise InputError(f"{description} is {value!r}, but must have a number for each of {', '.join(structures)}.")
    return MethodMetrics(**values)


def _parse_rows(content: Any, default_options: Mapping[str, Any], base_directory: Path) -> dict[str, dict[str, Any]]:
    rows = {}
    slugs = set()
    for row, raw_options in _parse_mapping("rows", content).items():
        row_options = _parse_options(_parse_mapping(f"The row {row}", raw_options), base_directory)
        for name in row_options:
            if name in COMMON_OPTIONS:
                raise InputError(f"The row {row} sets {name}, which all rows must share. Move it to `options`.")
        slug = make_slug(row)
        if not slug or len(slug.encode()) > MAX_SLUG_BYTE_COUNT or slug in slugs:
            raise InputError(
                f"The row {row!r} would have the directory name {slug!r}, which must be unique and have 1 to "
                f"{MAX_SLUG_BYTE_COUNT} bytes. Rename the row."
            )
        slugs.add(slug)
        rows[row] = {**default_options, **row_options}
    if not rows:
        raise InputError("There are no rows. Add `rows`, with a line such as `My method: {preset: small}` under it.")
    return rows


def _find_study_bundle(content: Mapping[str, Any], base_directory: Path) -> Path:
    if "bundle" not in content:
        raise InputError("There is no `bundle`. Set it to the name or path of the bundle that the rows override.")
    name = parse_text("bundle", content["bundle"]).strip()
    relative_path = base_directory / name
    return find_bundle(relative_path if relative_path.exists() else name)


def _parse_study(path: Path, content: Mapping[str, Any], option_overrides: Mapping[str, Any]) -> Study:
    for key in content:
        require_choice("A key", key, STUDY_KEYS)
    bundle_root = _find_study_bundle(content, path.parent)
    task = read_bundle_task(bundle_root)

    options = _parse_options(_parse_mapping("options", content.get("options")), path.parent)
    options.update(option_overrides)
    if "protocol" in options:
        options["protocol"] = get_protocol(options["protocol"]).name
    common_options = {name: options[name] for name in COMMON_OPTIONS if options.get(name) is not None}
    default_options = {name: value for name, value in options.items() if name not in COMMON_OPTIONS}

    seeds = [WORKFLOW_OPTIONS["seed"].default]
    if content.get("seeds") is not None:
        seeds = _parse_unique_list("seeds", content["seeds"], OPTION_PARSERS["seed"])
    groups = []
    if content.get("groups") is not None:
        groups = _parse_unique_list("groups", content["groups"], parse_text)
    published = {
        method: _parse_published_metrics(method, entry, list(task.structures))
        for method, entry in _parse_mapping("published", content.get("published")).items()
    }
    return Study(
        title=str(content.get("title") or path.stem),
        note=str(content.get("note") or ""),
        bundle_root=bundle_root,
        task=task,
        common_options=common_options,
        rows=_parse_rows(content.get("rows"), default_options, path.parent),
        folds=_parse_folds(content.get("folds")),
        seeds=seeds,
        groups=groups,
        published=published,
    )


def _find_study_file(name: str) -> Path:
    path = Path(name).expanduser().absolute()
    if path.is_file():
        return path
    shipped_paths = list_shipped_studies()
    if name not in shipped_paths:
        raise InputError(
            f"{name} is not a file, nor one of {', '.join(shipped_paths)}.{format_suggestion(name, shipped_paths)}"
        )
    return shipped_paths[name]


def read_study(name: str, **overrides: Any) -> Study:
    """Read and validate a study.

    Args:
        name: The path of a study file, or the name of a shipped study.
        **overrides: Replace the `folds`, the `seeds` and entries of the `options` of the file. Relative paths are
            resolved against the working directory.
    """
    path = _find_study_file(name)
    content = read_config(path)
    key_overrides = {}
    for option, key in (("fold", "folds"), ("folds", "folds"), ("seed", "seeds"), ("seeds", "seeds")):
        if option in overrides:
            key_overrides[key] = overrides.pop(option)
    if validate_option("resume", overrides.get("resume")):  # A study always resumes.
        del overrides["resume"]
    option_overrides = _parse_options(overrides, Path.cwd())
    try:
        return _parse_study(path, _parse_mapping("The file", content) | key_overrides, option_overrides)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
