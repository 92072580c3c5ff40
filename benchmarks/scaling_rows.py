"""The optional rows of `make bench`: complete commands on many cases, long scans and DICOM."""

import gzip
import sys
from collections.abc import Sequence
from pathlib import Path

from . import BUNDLES, ROOT
from .commands import build_runner_command
from .processes import build_module_command
from .workspace import Workspace, print_row

SEGMENTER_SCRIPT = """
import sys
from shared_networks import Segmenter
segmenter = Segmenter(sys.argv[1])
for scan in sys.argv[2:]:
    segmenter(scan)
"""


def _time_command(workspace: Workspace, work: str, subject: str, command: Sequence[object]) -> None:
    job = workspace.run_command(command)
    print_row(work, subject, f"{job.wall_seconds:.1f} s", f"peak {job.peak_memory_gb:.2f} GB")


def _build_cli_command(workspace: Workspace, action: str, task: str, data: Path, *options: object) -> list[object]:
    return build_module_command("shared_networks", action, BUNDLES[task], data, workspace.make_directory(), *options)


def _time_interfaces(workspace: Workspace, work: str, task: str, scans: Path, scan_paths: Sequence[Path]) -> None:
    """Use the shipped weights. `Segmenter` is called on each of `scan_paths`, and writes nothing."""
    runner = build_runner_command(ROOT, task, scans, workspace.make_directory())
    _time_command(workspace, work, "MONAI's runner", runner)
    _time_command(workspace, "", "`segbundle segment`", _build_cli_command(workspace, "segment", task, scans))
    _time_command(workspace, "", "`Segmenter`", [sys.executable, "-c", SEGMENTER_SCRIPT, BUNDLES[task], *scan_paths])


def _write_long_ct(workspace: Workspace, slice_count: int) -> Path:
    path = workspace.make_directory() / "ct.nii.gz"
    workspace.run_command(build_module_command("benchmarks.inputs", "long_ct", path, slice_count))
    return path


def time_long_scans(workspace: Workspace) -> None:
    scan = _write_long_ct(workspace, 1000)
    _time_interfaces(workspace, "512 x 512 x 1,000 CT", "synapse", scan, [scan])


def time_longest_scan(workspace: Workspace) -> None:
    scan = _write_long_ct(workspace, 2000)
    for preset in ("small", "paper"):
        options = workspace.prepare_weights_options("synapse", preset)
        command = build_runner_command(ROOT, "synapse", scan, workspace.make_directory(), **options)
        _time_command(workspace, "512 x 512 x 2,000 CT", f"`{preset}`", command)


def time_dicom(workspace: Workspace) -> None:
    if not (series := workspace.downloads["dicom"]):
        sys.exit("The dicom row needs a CT series. Pass --dicom, or DICOM= to make.")
    _time_interfaces(workspace, "A DICOM series", "synapse", Path(series), [Path(series)])


def _copy_with_new_hash(source: Path, destination: Path) -> None:
    """The gzip header holds the file's name, so the training cache treats each copy as a new file."""
    with gzip.open(destination, "wb", compresslevel=1) as stream:
        stream.write(gzip.decompress(source.read_bytes()))


def time_many_cases(workspace: Workspace) -> None:
    """Training is one step, so its row times the data checks and a cold cache."""
    source = workspace.prepare_dataset("acdc")
    images = sorted((source / "imagesTr").iterdir())
    labels = sorted((source / "labelsTr").iterdir())
    for count in (1, 20, 200):
        dataset = workspace.make_directory()
        scan_paths = [dataset / f"case{index}.nii.gz" for index in range(count)]
        for index, scan_path in enumerate(scan_paths):
            _copy_with_new_hash(images[index % len(images)], scan_path)
            _copy_with_new_hash(labels[index % len(labels)], dataset / f"case{index}_gt.nii.gz")
        _time_interfaces(workspace, f"{count} ACDC volume(s)", "acdc", dataset, scan_paths)
        segment = _build_cli_command(workspace, "segment", "acdc", dataset, "--report", "false")
        _time_command(workspace, "", "`segbundle segment` without a report", segment)
        train = _build_cli_command(workspace, "train", "acdc", dataset, "--preset", "small", "--max_minutes", 0.001)
        _time_command(workspace, "", "`segbundle train`, cold cache", train)
