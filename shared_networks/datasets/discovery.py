"""The result of searching a directory or reading a manifest, and its description for the user."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from .case_type import Case

EXAMPLE_COUNT = 3
MAX_CASES_PER_EXAMPLE = 4


class SkipReason(Enum):
    """Why an image file is not part of any case."""

    UNSUPPORTED_FORMAT = "in a format that is not read"
    HIDDEN = "with a hidden name"
    LABEL = "taken for labels, not scans"
    UNLABELED = "without a label"
    RESULT = "written by segbundle"
    UNUSED_CHANNEL = "of a channel that this bundle does not take"


@dataclass
class Discovery:
    """What a dataset holds.

    Attributes:
        cases: The cases, sorted by id.
        skipped_paths: The image files and DICOM directories that no case uses, by reason.
        notes: What else was assumed or ignored, as sentences.
    """

    cases: list[Case] = field(default_factory=list)
    skipped_paths: dict[SkipReason, list[Path]] = field(default_factory=lambda: defaultdict(list))
    notes: list[str] = field(default_factory=list)

    def format_messages(self) -> list[str]:
        """Return one sentence for each reason to skip files, and then the notes."""
        messages = [
            f"Skipped {len(paths)} file(s) {reason.value}, such as {paths[0]}."
            for reason, paths in self.skipped_paths.items()
            if paths
        ]
        return messages + self.notes


def format_grouping(cases: Sequence[Case]) -> list[str]:
    """Return lines with the numbers of patients, exams and cases, the rules used, and the largest patients' cases."""
    cases_by_patient = defaultdict(list)
    for case in cases:
        cases_by_patient[case["patient"]].append(case)
    exam_count = len({case["exam"] for case in cases})
    lines = [f"Grouping: {len(cases_by_patient)} patients, {exam_count} exams, {len(cases)} cases."]
    for rule, case_count in Counter(case["grouping_rule"] for case in cases).most_common():
        lines.append(f"  The patient of {case_count} case(s) is identified by {rule}.")
    for patient_id in sorted(cases_by_patient, key=lambda key: -len(cases_by_patient[key]))[:EXAMPLE_COUNT]:
        descriptions = [f"{case['case']} (exam {case['exam']})" for case in cases_by_patient[patient_id]]
        if len(descriptions) > MAX_CASES_PER_EXAMPLE:
            descriptions[MAX_CASES_PER_EXAMPLE:] = [f"and {len(descriptions) - MAX_CASES_PER_EXAMPLE} more"]
        lines.append(f"  For example, patient {patient_id}: {', '.join(descriptions)}")
    return lines
