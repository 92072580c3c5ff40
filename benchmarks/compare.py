"""Time the bundles and their baselines on a CPU, one process at a time, and print the ratios as Markdown."""

import os
import signal
import sys
import tempfile
from pathlib import Path

import fire

from . import rows as default_rows
from . import scaling_rows
from .workspace import MAX_SLOWDOWN, Workspace

DEFAULT_ROWS = {
    "brats": default_rows.time_brats,
    "ct": default_rows.time_ct,
    "acdc": default_rows.time_acdc,
    "training": default_rows.time_training,
    "startup": default_rows.time_startup,
    "scoring": default_rows.time_scoring,
    "host": default_rows.time_host,
}
ALL_ROWS = DEFAULT_ROWS | {
    "many_cases": scaling_rows.time_many_cases,
    "long_scans": scaling_rows.time_long_scans,
    "longest_scan": scaling_rows.time_longest_scan,
    "dicom": scaling_rows.time_dicom,
}


def main(
    rows: str | tuple[str, ...] = tuple(DEFAULT_ROWS),
    nnunet: str | None = None,
    brats: str | None = None,
    acdc: str | None = None,
    dicom: str | None = None,
    other_checkout: str | None = None,
    skip_baselines: bool = False,
) -> None:
    """Print the table, and exit with status 1 if a row is over a tenth slower than in `other_checkout`.

    Args:
        rows: Comma-separated names of rows.
        nnunet: The interpreter that has nnU-Net. Without it nnU-Net is omitted.
        brats: A directory of real labeled BraTS cases, to use instead of phantoms.
        acdc: The same for ACDC.
        dicom: A CT series, for the row `dicom`.
        other_checkout: Another checkout of this project, whose code also runs the default rows.
        skip_baselines: Whether to omit the other tools, which take most of the time.
    """
    names = [rows] if isinstance(rows, str) else rows
    if unknown_names := [name for name in names if name not in ALL_ROWS]:
        sys.exit(f"rows has {unknown_names}, which do not exist. Choose from: {', '.join(ALL_ROWS)}.")
    checkout = Path(other_checkout).resolve() if other_checkout else None
    if checkout and not (checkout / "shared_networks" / "__init__.py").is_file():
        sys.exit(f"other_checkout is {checkout}, which has no shared_networks package. Pass a checkout's root.")
    paths = {"brats": brats, "acdc": acdc, "dicom": dicom}
    downloads = {name: path and os.path.abspath(path) for name, path in paths.items()}
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    print("| Work | Subject | Time | Notes | We are faster by |\n|---|---|---:|---|---:|")
    with tempfile.TemporaryDirectory() as directory:
        nnunet_python = nnunet and os.path.abspath(nnunet)
        workspace = Workspace(Path(directory), downloads, nnunet_python, checkout, not skip_baselines)
        for name in names:
            ALL_ROWS[name](workspace)
    if workspace.regressions:
        sys.exit(f"\nOver {MAX_SLOWDOWN:.0%} slower than {checkout}: {'; '.join(workspace.regressions)}.")
    if checkout:
        print(f"\nNo compared row is over {MAX_SLOWDOWN:.0%} slower than {checkout}.")


if __name__ == "__main__":
    fire.Fire(main)
