"""Recognize the terms in directory and file names that denote a patient, visit, frame, site or subset."""

import re
from collections.abc import Sequence

SEPARATORS = "_.- "


def _compile_term(pattern: str) -> re.Pattern[str]:
    """Compile a pattern that matches only between separators, together with the separator before it."""
    return re.compile(rf"(?:^|[_.\- ])(?:{pattern})(?=$|[_.\- ])", re.IGNORECASE)


_NUMBER = r"[_\- ]?\d+"
_YEAR = r"(?:19|20)\d\d"
_DATE = rf"{_YEAR}[_.\-]?(?:0[1-9]|1[0-2])[_.\-]?[0-3]\d"

FRAME_TERM = _compile_term(rf"(?:frame|phase){_NUMBER}|ED|ES|4d|(?:end[_\- ]?)?(?:diastol|systol)(?:e|ic)|dia|sys")
VISIT_TERM = _compile_term(
    rf"ses-[a-z0-9]+|(?:ses|session|visit|time[_\-]?point|tp|week|month|day|fu){_NUMBER}d?|baseline"
    rf"|follow[_\- ]?up(?:{_NUMBER})?|(?:pre|post)(?:[_\-]?(?:op|rt|treatment))?|rest|stress|retest|rescan"
)
DATE_TERM = _compile_term(rf"{_DATE}|{_YEAR}")
SITE_TERM = re.compile(r"(?<![a-z])(?:site|cent(?:er|re)|hospital|clinic|institution|vendor|cohort)", re.IGNORECASE)
BIDS_SUBJECT_TERM = re.compile(r"(?:^|_)sub-[A-Za-z0-9]+(?=$|_)")
PATIENT_TERM = re.compile(rf"(?<![a-z])(?:patient|pat|subject|subj|sub|participant|volunteer){_NUMBER}", re.IGNORECASE)
CASE_TERM = re.compile(rf"^(?:case|pt|p){_NUMBER}(?=$|[_.\- ])", re.IGNORECASE)

SUBSET_BY_KEY = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
_SUBSET_BY_ABBREVIATION = {"tr": "train", "va": "val", "ts": "test"}
_SUBSET_DIRECTORY = re.compile(
    rf"(?:.*[_\- ])?({'|'.join(SUBSET_BY_KEY)})(?:[_\- ]?(?:set|data|cases|images?|labels?|masks?|npz|vol_h5))?"
)
_DECATHLON_DIRECTORY = re.compile(r"(?:images?|imgs?|scans?|volumes?|labels?|masks?)_?(tr|va|ts)l?")


def remove_term(term: re.Pattern[str], name: str) -> str:
    """Return `name` without any match of `term`."""
    return term.sub("", name).strip(SEPARATORS) if term.search(name) else name


def parse_subset(directory_names: Sequence[str]) -> str | None:
    """Return the subset that the innermost of the directories such as `testing` or `imagesTs` declares, if any."""
    for name in reversed(directory_names):
        if match := _SUBSET_DIRECTORY.fullmatch(name.lower()):
            return SUBSET_BY_KEY[match[1]]
        if match := _DECATHLON_DIRECTORY.fullmatch(name.lower()):
            return _SUBSET_BY_ABBREVIATION[match[1]]
    return None
