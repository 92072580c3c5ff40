"""CSV files."""

import csv
import io
import json
from collections.abc import Collection, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from ..errors import InputError
from .atomic import write_bytes

# The delimiter of a file is the one that occurs in the most lines. A comma is last, since it may be a decimal mark.
DELIMITERS = ("\t", ";", ",")
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def _is_formula(text: str) -> bool:
    return text.lstrip(" ").startswith(FORMULA_PREFIXES)


def _encode_cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")
    if isinstance(value, str) and _is_formula(value):
        return f"'{value}"
    return value


def _decode_cell(text: str) -> str:
    if text.startswith("'") and _is_formula(text[1:]):
        return text[1:]
    return text


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows atomically, with the union of their keys as columns.

    Floats are rounded to six decimals, or to six significant digits below 0.1. Text that a spreadsheet would evaluate
    as a formula is escaped with a leading apostrophe.
    """
    columns = list(dict.fromkeys(column for row in rows for column in row))
    buffer = io.StringIO()
    writer = csv.DictWriter(buffer, columns)
    writer.writeheader()
    for row in rows:
        writer.writerow({column: _encode_cell(value) for column, value in row.items()})
    write_bytes(path, buffer.getvalue().encode())


def read_csv_lines(path: Path) -> list[str]:
    """Read the lines of a UTF-8 or UTF-16 file, with their line endings."""
    try:
        content = path.read_bytes()
        return io.StringIO(content.decode(json.detect_encoding(content)), newline="").readlines()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text: {error}. Save it as 'CSV UTF-8'.") from error


def read_csv_cells(path: Path) -> list[list[str]]:
    """Read the non-blank rows of a UTF-8 or UTF-16 file with any of `DELIMITERS`. Undo the escaping of `write_csv`."""
    lines = read_csv_lines(path)
    delimiter = max(DELIMITERS, key=lambda candidate: sum(candidate in line for line in lines))
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error as error:
        raise InputError(f"{path} is not valid CSV: {error}. Save it as 'CSV UTF-8'.") from error
    return [[_decode_cell(cell) for cell in row] for row in rows if any(cell.strip() for cell in row)]


def read_csv(path: Path, required_columns: Collection[str] = ()) -> list[dict[str, str]]:
    """Read the rows below the header, keyed by lowercase column name. Missing cells at the end of a row are empty.

    Args:
        path: A file that `read_csv_cells` reads.
        required_columns: The header is the first row that has all of these. Without such a row, nothing is returned.
    """
    columns: list[str] = []
    rows = []
    for cells in read_csv_cells(path):
        names = [cell.strip().lower() for cell in cells]
        if not columns and set(required_columns) <= set(names):
            columns = names
            if repeated_names := [name for name in columns if name and columns.count(name) > 1]:
                raise InputError(f"{path} has the column {repeated_names[0]!r} twice. Remove or rename one.")
        elif columns and names != columns:  # Files that were concatenated repeat their header.
            if any(names[len(columns) :]):
                raise InputError(f"{path} has more cells than its header in the row {cells}. Correct that row.")
            rows.append(dict(zip_longest(columns, cells[: len(columns)], fillvalue="")))
    return rows
