"""Shared test inputs, workflow launchers and assertions."""

import csv
import gzip
import logging
import resource
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
import pydicom
import pytest
import torch
from monai.engines import IterationEvents

from shared_networks.datasets.cases import as_case
from shared_networks.datasets.loading import read_image
from shared_networks.datasets.tasks import TASKS
from shared_networks.errors import find_user_error_message
from shared_networks.workflows.runner import open_workflow, run_workflow

ROOT = Path(__file__).parents[1]
BUNDLES = {"synapse": "shift_transunet_synapse", "acdc": "shift_transunet_acdc", "brats": "getnet_brats"}
NARROW_2D = {
    "network_def::width": 16,
    "network_def::blocks": [1, 1, 1],
    "network_def::mixer_width": 48,
    "network_def::decoder_widths": [32, 32, 16, 16, 16],
}
FAST_2D_OPTIONS = {
    "preset": "small",
    "epochs": 1,
    "patch_size": [32, 32],
    "batch_size": 32,
    "tensorboard": False,
    "val_interval": 100,
    **NARROW_2D,
}
FAST_3D_OPTIONS = {
    "preset": "small",
    "epochs": 1,
    "patch_size": [16, 16, 16],
    "patches_per_case": 2,
    "tensorboard": False,
    "val_interval": 100,
    "network_def::width": 16,
}
FAST_OPTIONS = {"synapse": FAST_2D_OPTIONS, "acdc": FAST_2D_OPTIONS, "brats": FAST_3D_OPTIONS}


def get_config_path(task, name):
    return ROOT / "bundles" / BUNDLES[task] / "configs" / f"{name}.json"


def run_bundle(kind, task, dataset_directory, output_directory, **options):
    run_workflow(BUNDLES.get(task, task), kind, dataset_dir=dataset_directory, output_dir=output_directory, **options)


def open_training(task, dataset_directory, output_directory, **options):
    """Return the task's training workflow, with `options` merged over its `FAST_OPTIONS`."""
    directories = {"dataset_dir": dataset_directory, "output_dir": output_directory}
    return open_workflow(BUNDLES[task], "train", **directories | FAST_OPTIONS[task] | options)


def remove_network_options(options):
    """Return `options` without the arguments of our networks, for a workflow that uses another network."""
    return {name: value for name, value in options.items() if not name.startswith("network_def::")}


def record_first_gradients(workflow):
    """Train with frozen batch statistics, and return the parameters' gradients of the first step."""
    trainer = workflow.trainer
    for module in trainer.network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    gradients = []

    @trainer.on(IterationEvents.BACKWARD_COMPLETED)
    def record_gradients():
        if trainer.state.iteration == 1:
            gradients.extend(parameter.grad.clone() for parameter in trainer.network.parameters())

    workflow.run()
    return gradients


def assert_same_run(actual_directory, expected_directory):
    """Assert that two runs have bit-identical weights, and the same log apart from its times."""
    for name in ("model.pt", "model_last.pt"):
        actual_state = torch.load(actual_directory / name)
        torch.testing.assert_close(actual_state, torch.load(expected_directory / name), rtol=0, atol=0)

    def read_untimed_log(directory):
        return [row | {"minutes": None} for row in read_csv_rows(directory / "log.csv")]

    assert read_untimed_log(actual_directory) == read_untimed_log(expected_directory)


def format_flags(options):
    return [argument for name, value in options.items() for argument in (f"--{name}", str(value))]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
    )


@contextmanager
def assert_input_error(*substrings):
    """Assert that the block raises an input error whose message contains all `substrings`."""
    with pytest.raises(Exception) as exception_info:
        yield
    message = find_user_error_message(exception_info.value)
    if message is None:
        raise exception_info.value
    assert [substring for substring in substrings if str(substring) not in message] == [], message


@contextmanager
def capture_logs():
    """Yield a list that receives the package's log messages."""
    lines = []
    handler = logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("segbundle").addHandler(handler)
    try:
        yield lines
    finally:
        logging.getLogger("segbundle").removeHandler(handler)


def make_cube(value=100, dtype=np.float32):
    voxels = np.zeros((16, 16, 16), dtype)
    voxels[4:10, 4:10, 4:10] = value
    return voxels


def save_nifti(path, voxels=None, affine=None, kind=nib.Nifti1Image, **fields):
    """Write a NIfTI file with the header `fields` set verbatim, bypassing nibabel's checks."""
    voxels = make_cube() if voxels is None else voxels
    image = kind(voxels, np.eye(4) if affine is None else affine, dtype=voxels.dtype)
    content = image.to_bytes()
    header = image.header_class(content[: image.header_class.sizeof_hdr], check=False)
    for field, value in fields.items():
        header[field] = value
    content = header.binaryblock + content[header.sizeof_hdr :]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(content, 1) if path.name.lower().endswith(".gz") else content)
    return path


def read_voxels(path):
    return np.asanyarray(nib.load(path).dataobj)


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def save_dicom(directory, voxels, affine, series="1.2.3", prefix="s", order=None, **tags):
    """Write int16 `voxels` (x, y, z) with a RAS `affine` as a CT series with a rescale intercept of -1024."""
    directory.mkdir(parents=True, exist_ok=True)
    lps = np.diag([-1, -1, 1, 1]) @ affine
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    paths = []
    for file_index, slice_index in enumerate(range(voxels.shape[2]) if order is None else order):
        header = pydicom.Dataset()
        header.file_meta = pydicom.dataset.FileMetaDataset()
        header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
        values = {
            "SOPClassUID": pydicom.uid.CTImageStorage,
            "SOPInstanceUID": pydicom.uid.generate_uid(),
            "StudyInstanceUID": "1.2.1",
            "FrameOfReferenceUID": "1.2.2",
            "SeriesInstanceUID": series,
            "SeriesNumber": series.rsplit(".")[-1],
            "InstanceNumber": file_index + 1,
            "Modality": "CT",
            "PatientName": "Secret^Name",
            "ImagePositionPatient": (lps @ [0, 0, slice_index, 1])[:3].round(5).tolist(),
            "ImageOrientationPatient": (lps[:3, :2] / spacing[:2]).T.ravel().round(7).tolist(),
            "PixelSpacing": spacing[1::-1].round(6).tolist(),
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
        }
        header.update(values | tags)
        header.set_pixel_data(
            (voxels[:, :, slice_index].T + 1024).astype(np.int16), "MONOCHROME2", 16, generate_instance_uid=False
        )
        paths.append(directory / f"{prefix}{file_index:03d}")
        header.save_as(paths[-1], enforce_file_format=True)
    return paths


@contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` fail, as on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    previous_handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)
        signal.signal(signal.SIGXFSZ, previous_handler)


def save_reoriented_copy(source, task, path):
    """Write a case as one file that is neither RAS nor isotropic."""
    scan = read_image(as_case(source, TASKS[task]), TASKS[task])
    slice_step = 2 if task == "brats" else 1
    image = nib.Nifti1Image(scan.voxels, scan.geometry.affine).slicer[:, :, ::slice_step]
    image = image.as_reoriented([[1, -1], [2, 1], [0, -1]])
    return save_nifti(path, np.asanyarray(image.dataobj).squeeze(), image.affine)
