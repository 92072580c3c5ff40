"""Bring the records of masks that are already in a result directory up to date, without segmenting again."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..datasets.cases import Case, as_case
from ..datasets.loading import read_image
from ..errors import InputError
from ..images.geometry import align_to_reference
from ..runtime.threads import get_cpu_count, prefetch_map
from ..schemas.case_record import CaseRecord, Provenance
from ..storage.hashing import hash_files
from .measurements import CaseMeasurer, compute_grid_extent, compute_volumes_ml
from .outputs import CaseOutputWriter
from .records import CaseRecordStore

logger = logging.getLogger("segbundle")

MAX_WORKER_COUNT = 4


def _discard_confidence(record: CaseRecord) -> CaseRecord:
    """Remove what describes the model's prediction. The other flags describe the scan."""
    flags = {cause: structures for cause, structures in record.flags.items() if cause != "low_confidence"}
    return replace(record, confidence=None, flags=flags)


@dataclass(frozen=True)
class ExistingMaskReader:
    """Measures the mask files of a result directory."""

    output_writer: CaseOutputWriter
    measurer: CaseMeasurer
    record_store: CaseRecordStore

    def measure_masks(self, masks: Sequence[tuple[Case, Provenance]]) -> dict[str, str]:
        """Write the record of each case from its mask file, and return the error messages by case id."""
        worker_count = min(get_cpu_count(), MAX_WORKER_COUNT)
        messages = prefetch_map(lambda mask: self._measure_mask(*mask), masks, worker_count)
        return {case["case"]: message for (case, _), message in zip(masks, messages, strict=True) if message}

    def _measure_mask(self, case: Case, provenance: Provenance) -> str | None:
        try:
            scan = read_image(case, self.measurer.task)
            mask = self.output_writer.read_mask(case["case"])
            mask = replace(mask, voxels=align_to_reference(mask, scan), geometry=scan.geometry)
            record, overlay = self.measurer.measure_case(case, mask, scan)
        except InputError as error:
            return str(error)
        record = replace(record, provenance=provenance)
        if previous := self.record_store.read_record(record.case_id):
            record = replace(record, confidence=previous.confidence, flags=previous.flags)
        self.record_store.write_record(_discard_confidence(record) if record.is_external else record, overlay)
        return None

    def refresh_record(self, record: CaseRecord) -> CaseRecord | None:
        """Return the record of a case of an earlier run, with the present volumes of its mask. None if it has none.

        The stored record is not changed, since the scan is not available to this run.
        """
        mask_path = self.output_writer.get_mask_path(record.case_id)
        if not mask_path.is_file():
            return None
        mask_hash = hash_files([mask_path])
        if record.provenance is not None and record.provenance.mask_hash == mask_hash:
            return record
        try:
            mask = self.output_writer.read_mask(record.case_id)
        except InputError as error:
            logger.warning("%s is omitted from the tables: %s", record.case_id, error)
            return None

        task = self.measurer.task
        volumes = compute_volumes_ml(mask.voxels, mask.geometry, task) if record.has_volumes else record.volumes
        if record.provenance is not None or not record.matches_volumes(volumes):
            self.record_store.delete_overlay(record.case_id)
            provenance = Provenance(config_hash=None, image_hash="", measurement_hash="", mask_hash=mask_hash)
            record = replace(_discard_confidence(record), volumes=volumes, provenance=provenance)
        exam_id = record.exam_id or as_case({"case": record.case_id}, task).get("exam")
        return replace(record, exam_id=exam_id, grid=compute_grid_extent(mask.geometry))
