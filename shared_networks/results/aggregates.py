"""The files that describe all cases of a result directory: its tables, its summary and its report."""

from collections.abc import Callable, Mapping
from pathlib import Path

from ..errors import InputError
from .ledger import FileLedger
from .tables import (
    AGREEMENT_FILENAME,
    CARDIAC_FILENAME,
    FAILURES_FILENAME,
    METRICS_FILENAME,
    REPORT_FILENAME,
    SUMMARY_FILENAME,
    VOLUMES_FILENAME,
)

# How each file starts in every release. This identifies the format of a file that has no record in the ledger.
FILE_PREFIXES = {
    VOLUMES_FILENAME: b"case,structure,volume_ml",
    CARDIAC_FILENAME: b"patient,frames,lv_edv_ml",
    AGREEMENT_FILENAME: b"measure,patients,bias",
    METRICS_FILENAME: b"case,structure,dice,hd",
    SUMMARY_FILENAME: b'{\n  "format": 1,\n  "protocol"',
    FAILURES_FILENAME: b"case,cause",
    REPORT_FILENAME: b'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n<meta name="viewport"',
}


def has_prefix(path: Path, prefix: bytes) -> bool:
    """Return whether `path` is a file that starts with `prefix`."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(prefix)) == prefix


class AggregateFiles:
    """Checks and writes the files of `FILE_PREFIXES`.

    Args:
        ledger: The ledger of the result directory.
        required_filenames: The files that this run writes whenever a case succeeds.
        has_earlier_results: Whether the directory had case records before this run.
    """

    def __init__(self, ledger: FileLedger, required_filenames: list[str], has_earlier_results: bool) -> None:
        self.ledger = ledger
        self.required_filenames = required_filenames
        self.has_earlier_results = has_earlier_results
        self.paths = {filename: ledger.output_directory / filename for filename in FILE_PREFIXES}

    def _list_unrecorded_outputs(self) -> list[Path]:
        """Return the files of an earlier run that left no ledger, or whose ledger was deleted."""
        if not self.has_earlier_results or any(self.ledger.has_record(path) for path in self.paths.values()):
            return []
        return [path for filename, path in self.paths.items() if has_prefix(path, FILE_PREFIXES[filename])]

    def check_replaceable(self, may_replace_scores: bool) -> None:
        """Raise `InputError` if this run would replace a file of the user, or without permission an evaluation."""
        unrecorded_paths = self._list_unrecorded_outputs()
        for filename in self.required_filenames:
            if self.paths[filename] not in unrecorded_paths:
                self.ledger.require_replaceable(self.paths[filename])
        if may_replace_scores:
            return
        # A segmentation may add cases to an earlier one, because its tables are rebuilt from all records.
        is_evaluation = METRICS_FILENAME in self.required_filenames
        for path in self.paths.values() if is_evaluation else [self.paths[METRICS_FILENAME]]:
            if path in unrecorded_paths or self.ledger.is_unmodified(path):
                raise InputError(f"{path} exists. Use --overwrite true to replace it, or choose another output_dir.")

    def write(self, writers: Mapping[str, Callable[[Path], None]]) -> list[str]:
        """Write each file that has a writer, and delete the other outputs of earlier runs.

        Returns:
            An error message for each file that could not be written. The other files are written regardless.
        """
        self.ledger.back_up(self._list_unrecorded_outputs())
        error_messages = []
        for filename, path in self.paths.items():
            if filename not in writers:
                self.ledger.delete(path)
                continue
            try:
                with self.ledger.stage(path) as staging_path:
                    writers[filename](staging_path)
            except InputError as error:
                error_messages.append(str(error))
        return error_messages
