"""Parse a manifest, a CSV file or a MONAI data list, into rows with absolute paths."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path, PureWindowsPath
from typing import Any

from ..errors import InputError
from ..storage.documents import read_json
from ..storage.tables import read_csv_lines
from .names import normalize_name
from .path_terms import SUBSET_BY_KEY
from .split_files import parse_fold
from .tasks import Task

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".json")
DELIMITERS = ",;\t|"
COLUMN_SYNONYMS = {
    "case": ["case id", "case name", "id"],
    "image": ["images", "image path", "image file", "img", "scan", "path", "file", "filename"],
    "label": ["labels", "label path", "label file", "mask", "mask path", "seg", "segmentation", "gt", "ground truth"],
    "patient": ["patient id", "subject", "subject id", "participant", "participant id"],
    "exam": ["exam id", "visit", "session"],
    "fold": [],
    "subset": ["split", "set"],
    "series": [],
}
MISSING_VALUES = (None, "", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "None", "NULL", "null")
MIN_TYPO_SIMILARITY = 0.75

Entry = tuple[str, dict[str, Any]]  # the location of a row for error messages, and its non-empty cells by column


@dataclass
class ManifestRow:
    """One case as a manifest states it. A field that it omits is empty or None.

    Attributes:
        location: The file and line, for error messages.
        image_paths: The "image" entry: one source, or a data list's sources in the order listed.
        channel_paths: The sources in channel columns, by channel name.
    """

    location: str
    image_paths: list[Path] = field(default_factory=list)
    channel_paths: dict[str, Path] = field(default_factory=dict)
    label_path: Path | None = None
    case_id: str = ""
    patient_id: str = ""
    exam_id: str = ""
    series: str = ""
    subset: str = ""
    fold: int | None = None


class _PathResolver:
    """Resolves paths against the manifest's directory, including those that were written on Windows."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.windows_directory: PureWindowsPath | None = None  # where `directory` was when the manifest was written

    def resolve(self, text: Any) -> Path:
        text = str(text).strip().strip('"')
        windows_path = PureWindowsPath(text)
        if windows_path.drive and not Path(text).is_absolute():
            return self._resolve_windows_path(windows_path)
        return Path(os.path.abspath(self.directory / os.path.expanduser(text.replace("\\", "/"))))

    def _resolve_windows_path(self, path: PureWindowsPath) -> Path:
        for parent in [self.windows_directory] if self.windows_directory else reversed(path.parents):
            if (
                path.is_relative_to(parent)
                and (local_path := self.directory / path.relative_to(parent).as_posix()).exists()
            ):
                self.windows_directory = parent
                return local_path
        return Path(path.as_posix())


def _get_column(name: str, task: Task) -> str | None:
    """Return the manifest column or channel that a header cell or key denotes, if any."""
    for column, synonyms in COLUMN_SYNONYMS.items():
        if normalize_name(name) in map(normalize_name, [column, *synonyms]):
            return column
    return next((channel for channel in task.channels if normalize_name(channel) == normalize_name(name)), None)


def _map_columns(path: Path, names: Sequence[str], task: Task) -> dict[str, str]:
    """Return the column that each of `names` denotes. A synonym yields to the column's own name."""
    exact_names = {normalize_name(name) for name in names}
    name_by_column: dict[str, str] = {}
    for name in names:
        column = _get_column(name, task)
        if column is None or (normalize_name(name) != normalize_name(column) and column in exact_names):
            continue
        if column in name_by_column:
            raise InputError(
                f"{path} has the columns {name_by_column[column]!r} and {name!r} for '{column}'. Keep one."
            )
        name_by_column[column] = name
    absent_columns = [column for column in ("label", "patient", "fold", "subset") if column not in name_by_column]
    for name in names:
        matches = get_close_matches(normalize_name(name), absent_columns, 1, MIN_TYPO_SIMILARITY)
        if matches and name not in name_by_column.values():
            raise InputError(
                f"{path} has the unknown column {name!r}. Did you mean '{matches[0]}'? Rename or remove it."
            )
    return {name: column for column, name in name_by_column.items()}


def _find_header(path: Path, lines: Sequence[str], task: Task) -> tuple[int, str]:
    """Return the index of the first line that names an image column, and the delimiter with which it does."""
    for index, line in enumerate(lines):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            if any(_get_column(name, task) in ("image", *task.channels) for name in names):
                return index, delimiter
    channel_columns = f", or one for each of {', '.join(task.channels)}" if len(task.channels) > 1 else ""
    raise InputError(f"{path} has no header row with an 'image' column. A manifest needs it{channel_columns}.")


def _read_csv_entries(path: Path, task: Task) -> Iterator[Entry]:
    lines = read_csv_lines(path)
    try:
        header_index, delimiter = _find_header(path, lines, task)
        reader = csv.reader(lines[header_index:], delimiter=delimiter, skipinitialspace=True)
        header = [name.strip() for name in next(reader)]
        _map_columns(path, header, task)  # raises InputError for a repeated column, which a dictionary would hide
        for row in reader:
            location = f"Line {header_index + reader.line_num} of {path}"
            cells = [cell.strip() for cell in row]
            if any(cells[len(header) :]):
                raise InputError(f"{location} has more cells than the header. Quote cells that hold {delimiter!r}.")
            if any(cells) and cells != header:
                yield location, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}.") from error


def _read_json_entries(path: Path) -> Iterator[Entry]:
    content = read_json(path)
    sections = content if isinstance(content, dict) else {"training": content}
    for key, items in sections.items():
        subset = SUBSET_BY_KEY.get(key.strip().lower())
        if not isinstance(items, list):
            continue
        if subset is None and any(isinstance(item, dict) and "image" in item for item in items):
            raise InputError(f"{path} lists cases under '{key}', which is not training, validation or test.")
        for number, item in enumerate(items if subset else [], 1):
            cells = item if isinstance(item, dict) else {"image": item}
            yield f"Entry {number} under '{key}' in {path}", {"subset": subset} | cells


def _parse_case_id(location: str, value: Any) -> str:
    case_id = str(value).strip().replace("\\", "/")
    if case_id and any(
        not part or part.startswith(".") or re.search(r"[\x00-\x1f:]", part) for part in case_id.split("/")
    ):
        raise InputError(f"{location} has the case id {value!r}, which cannot name an output file. Use a plain name.")
    return case_id


def _parse_row(location: str, cells: dict[str, Any], task: Task, resolver: _PathResolver) -> ManifestRow:
    images = cells.get("image", [])
    row = ManifestRow(
        location=location,
        image_paths=[resolver.resolve(image) for image in (images if isinstance(images, list) else [images])],
        channel_paths={channel: resolver.resolve(cells[channel]) for channel in task.channels if channel in cells},
        label_path=resolver.resolve(cells["label"]) if "label" in cells else None,
        case_id=_parse_case_id(location, cells.get("case", "")),
        patient_id=str(cells.get("patient", "")).strip(),
        exam_id=str(cells.get("exam", "")).strip(),
        series=str(cells.get("series", "")).strip(),
    )
    if bool(row.image_paths) == bool(row.channel_paths):
        alternative = f", or else one for each of {', '.join(task.channels)}" if len(task.channels) > 1 else ""
        raise InputError(f"{location} must name a file under 'image'{alternative}. Correct or remove it.")
    if "subset" in cells:
        row.subset = SUBSET_BY_KEY.get(str(cells["subset"]).strip().lower(), "")
        if not row.subset:
            raise InputError(f"{location} has the subset {cells['subset']!r}. Use train, val or test.")
    if SUBSET_BY_KEY.get(str(cells.get("fold")).lower()) == "test":
        row.subset = "test"
    if "fold" in cells and row.subset != "test":
        row.fold = parse_fold(location, cells["fold"])
    return row


def read_manifest_rows(path: Path, task: Task) -> tuple[list[ManifestRow], list[str]]:
    """Return the rows of the manifest at the absolute `path`, and the names of the columns that it does not use."""
    entries = list(_read_json_entries(path) if path.suffix.lower() == ".json" else _read_csv_entries(path, task))
    if not entries:
        raise InputError(f"{path} lists no cases. Add a row, or an entry under 'training', for each.")
    names = list(dict.fromkeys(name for _, cells in entries for name in cells))
    column_by_name = _map_columns(path, names, task)
    resolver = _PathResolver(path.parent)
    rows = []
    for location, cells in entries:
        values = {
            column: cells[name] for name, column in column_by_name.items() if cells.get(name) not in MISSING_VALUES
        }
        rows.append(_parse_row(location, values, task, resolver))
    return rows, [name for name in names if name and name not in column_by_name]
