"""The overwrite policy of a result directory: which cases are skipped, measured again or segmented."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..datasets.cases import Case
from ..errors import InputError
from ..images.nifti import read_result_tag
from ..schemas.case_record import CaseRecord, Provenance
from ..storage.hashing import hash_files
from .aggregates import AggregateFiles
from .inputs import hash_image, list_input_paths
from .ledger import FileLedger
from .measurements import compute_volumes_ml
from .outputs import CaseOutputWriter
from .records import CaseRecordStore


@dataclass(frozen=True)
class RunFingerprint:
    """Identifies everything other than the scan that determines the results of a case.

    Attributes:
        config_hash: The hash of the weights and the resolved config.
        hash_measurement: Hashes what affects the record of a case but not its mask, such as its label.
        matches_legacy_origin: Tells whether a format 1 record of a case with this `origin` is up to date.
    """

    config_hash: str
    hash_measurement: Callable[[Case], str]
    matches_legacy_origin: Callable[[Case, str], bool]

    def build_provenance(self, case: Case, mask_hash: str, is_external: bool = False) -> Provenance:
        config_hash = None if is_external else self.config_hash
        return Provenance(config_hash, hash_image(case), self.hash_measurement(case), mask_hash)


@dataclass
class WorkPlan:
    """What a run must do. The cases that it does not list are finished.

    Attributes:
        pending_cases: The cases to segment.
        existing_masks: The cases whose mask stays but is measured again, each with the provenance of that mask.
        legacy_outputs: By case id, the hash of each unmodified output of an earlier release, which has no ledger.
    """

    pending_cases: list[Case] = field(default_factory=list)
    existing_masks: list[tuple[Case, Provenance]] = field(default_factory=list)
    legacy_outputs: dict[str, dict[Path, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class OverwritePolicy:
    """Checks every output path before any file is written.

    Input files, files that this package did not write and outputs that were modified are never replaced.

    Attributes:
        resume: Whether to skip finished cases whose inputs are unchanged.
        overwrite: Whether to replace earlier results.
    """

    ledger: FileLedger
    output_writer: CaseOutputWriter
    record_store: CaseRecordStore
    aggregate_files: AggregateFiles
    resume: bool
    overwrite: bool

    def plan_work(self, cases: Sequence[Case], fingerprint: RunFingerprint) -> WorkPlan:
        """Decide what to do with each case, or raise `InputError` if one of the outputs must not be written."""
        self._check_case_ids(cases)
        self._check_inputs_are_not_outputs(cases)
        plan = WorkPlan()
        for case in cases:
            if "problem" in case:  # It fails before anything is written.
                plan.pending_cases.append(case)
            else:
                self._plan_case(case, fingerprint, plan)
        if plan.existing_masks:
            self.aggregate_files.has_earlier_results = True
        return plan

    def check_aggregate_files(self) -> None:
        """Raise `InputError` if a table, the summary or the report exists and must not be replaced."""
        self.aggregate_files.check_replaceable(may_replace_scores=self.resume or self.overwrite)

    def _check_case_ids(self, cases: Sequence[Case]) -> None:
        # File names are case-insensitive on macOS and Windows.
        for case_id, count in Counter(case["case"].casefold() for case in cases).items():
            if count > 1:
                raise InputError(
                    f"Several scans would be saved as {self.output_writer.get_mask_path(case_id)}. Rename one, or "
                    "pass their common parent directory."
                )
        for case_id in (case["case"] for case in cases):
            if ".." in Path(case_id).parts or Path(case_id).is_absolute():
                raise InputError(
                    f"The outputs of case {case_id!r} would be outside {self.ledger.output_directory}. Rename it."
                )

    def _check_inputs_are_not_outputs(self, cases: Sequence[Case]) -> None:
        input_paths = {Path(path).resolve() for case in cases for path in list_input_paths(case)}
        for case in cases:
            for path in self.output_writer.list_output_paths(case["case"]):
                if path.resolve() in input_paths:
                    raise InputError(
                        f"{path} is a scan or a label, and will not be replaced. Choose another output_dir."
                    )

    def _plan_case(self, case: Case, fingerprint: RunFingerprint, plan: WorkPlan) -> None:
        case_id = case["case"]
        mask_path = self.output_writer.get_mask_path(case_id)
        output_paths = self.output_writer.list_output_paths(case_id)
        record = self.record_store.read_record(case_id)
        legacy_outputs = self._find_legacy_outputs(case_id, record)
        plan.legacy_outputs[case_id] = legacy_outputs

        if mask_path.exists() and mask_path not in legacy_outputs and not self.ledger.is_unmodified(mask_path):
            self._plan_external_mask(case, record, fingerprint, plan)
            return
        if self.resume and mask_path.exists() and record is not None:
            provenance = fingerprint.build_provenance(case, hash_files([mask_path]))
            if self._is_up_to_date(case, record, provenance, fingerprint) and all(map(Path.exists, output_paths)):
                if record.provenance != provenance:
                    plan.existing_masks.append((case, provenance))
                return

        for path in output_paths:
            if path not in legacy_outputs:
                self.ledger.require_replaceable(path)
            if path.exists() and not (self.resume or self.overwrite):
                raise InputError(
                    f"{path} exists. Use --resume true to skip finished cases, or --overwrite true to replace them."
                )
        plan.pending_cases.append(case)

    def _is_up_to_date(
        self, case: Case, record: CaseRecord, provenance: Provenance, fingerprint: RunFingerprint
    ) -> bool:
        """Return whether segmenting again would give the same mask. If not, replacing it requires `overwrite`."""
        stored = record.provenance
        if stored is None:
            has_same_inputs = fingerprint.matches_legacy_origin(case, record.legacy_origin or "")
        elif stored.mask_hash != provenance.mask_hash:  # The record describes another mask of this case.
            return False
        else:
            has_same_inputs = (stored.config_hash, stored.image_hash) == (provenance.config_hash, provenance.image_hash)
        if not has_same_inputs and not self.overwrite:
            raise InputError(
                f"{self.output_writer.get_mask_path(case['case'])} was made from another scan, weights or options. "
                "Use --overwrite true, or choose another output_dir."
            )
        return has_same_inputs

    def _plan_external_mask(
        self, case: Case, record: CaseRecord | None, fingerprint: RunFingerprint, plan: WorkPlan
    ) -> None:
        """Plan for a mask that was modified or has no record. It may be a correction, so it is never replaced."""
        mask_path = self.output_writer.get_mask_path(case["case"])
        if not self.resume:
            raise InputError(
                f"{mask_path} exists, and was modified after it was written or is not a recorded output, so it will "
                "not be replaced. Use --resume true to keep and measure it, delete it, or choose another output_dir."
            )
        provenance = fingerprint.build_provenance(case, hash_files([mask_path]), is_external=True)
        stored = None if record is None else record.provenance
        if stored is not None and stored.image_hash != provenance.image_hash:
            raise InputError(
                f"{mask_path} was made from another scan and then modified, so it will not be replaced. Rename or "
                "delete it, or choose another output_dir."
            )
        if stored != provenance:
            try:
                self.output_writer.read_mask(case["case"])
            except InputError as error:
                raise InputError(f"{mask_path} is not a valid mask, and will not be replaced: {error}") from error
            plan.existing_masks.append((case, provenance))

    def _find_legacy_outputs(self, case_id: str, record: CaseRecord | None) -> dict[Path, str]:
        """Return the hashes of the outputs that a format 1 record shows to be written by this package."""
        if record is None or record.legacy_origin is None:
            return {}
        mask_path = self.output_writer.get_mask_path(case_id)
        legacy_outputs = {}
        for path in self.output_writer.list_possible_paths(case_id):
            if not path.is_file() or self.ledger.has_record(path):
                continue
            if path.suffix == ".dcm":
                is_output = self.record_store.has_dicom_seg_marker(case_id)
            else:
                is_output = read_result_tag(path) is not None and (path != mask_path or self._has_volumes_of(record))
            if is_output:
                legacy_outputs[path] = hash_files([path])
        return legacy_outputs

    def _has_volumes_of(self, record: CaseRecord) -> bool:
        """Return whether a mask still has the volumes in its record. Format 1 holds nothing else about its content."""
        mask = self.output_writer.read_mask(record.case_id)
        volumes = compute_volumes_ml(mask.voxels, mask.geometry, self.output_writer.task)
        if not record.has_volumes:  # The scan has no spacing.
            mask_path = self.output_writer.get_mask_path(record.case_id)
            return mask_path.stat().st_mtime <= self.record_store.get_record_path(record.case_id).stat().st_mtime
        return record.matches_volumes(volumes)
