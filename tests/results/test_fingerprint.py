"""The description of a resolved config, which decides whether a mask is up to date."""

import json
import shutil

import pytest
import torch
from helpers import BUNDLES, assert_input_error, run_bundle, save_nifti
from monai.transforms import Lambdad

from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import TASKS
from shared_networks.inference.config_fingerprint import describe_config
from shared_networks.runtime.device import resolve_precision
from shared_networks.schemas.legacy_origin import compute_legacy_model_hash, compute_legacy_origin
from shared_networks.workflows.runner import open_workflow

SETTING_IDS = (
    "crop",
    "intensity",
    "spacing",
    "slice_size",
    "patch_size",
    "overlap",
    "fit_window",
    "clean_up",
    "mirror",
)
MASK_OVERRIDES = [
    {"network_def::align_corners": True},
    {"preprocessing::transforms::1::above": 7},
    {"postprocessing::transforms::0::_disabled_": True},
    {"inferer::mirror": [1]},
]


@pytest.fixture
def open_inference(trained):
    def open_with_options(**options):
        defaults = {"ckpt_path": trained("acdc"), "device": "cpu", "precision": "fp32"}
        return open_workflow(BUNDLES["acdc"], "inference", **defaults | options)

    return open_with_options


@pytest.fixture
def describe(open_inference):
    return lambda **options: describe_config(open_inference(**options).parser)


@pytest.mark.parametrize("options", [*MASK_OVERRIDES, {"precision": "bf16"}, {"clean_up": {}}], ids=str)
def test_override_that_can_change_a_mask_changes_the_description(describe, options):
    assert describe(**options) != describe()


def test_machine_options_do_not_change_the_description(tmp_path, describe, trained):
    options = {"num_workers": 3, "sw_batch_size": 2, "report": False, "resume": True, "output_dir": tmp_path}
    save_nifti(tmp_path / "a.nii")

    assert describe(**options, ckpt_path=shutil.copy(trained("acdc"), tmp_path), dataset_dir=tmp_path) == describe()


def test_automatic_precision_is_described_by_its_result(describe):
    assert describe(precision="auto") == describe(precision=resolve_precision("auto", torch.device("cpu")))


def test_python_object_is_described_by_its_content(describe):
    def describe_scaling(factor):
        return describe(**{"postprocessing::transforms::0": Lambdad("pred", lambda logits: factor * logits)})

    assert describe_scaling(2) == describe_scaling(2) != describe_scaling(3)


@pytest.fixture
def segment(tmp_path, trained):
    """Segment one scan, and return a function that resumes that run and returns the inode of the mask."""
    image, _, geometry = generate_phantom(TASKS["acdc"], 0)
    scan_path = save_nifti(tmp_path / "a.nii", image[..., 0], geometry.affine)

    def resume(**options):
        defaults = {"ckpt_path": trained("acdc"), "report": False, "resume": True, "precision": "fp32"}
        run_bundle("inference", "acdc", scan_path, tmp_path / "out", **defaults | options)
        return (tmp_path / "out" / "a.nii.gz").stat().st_ino

    resume()
    return resume


def test_resume_rejects_an_overlay_that_changes_a_transform(tmp_path, segment):
    (tmp_path / "overlay.json").write_text(json.dumps(MASK_OVERRIDES[1]))

    with assert_input_error("a.nii.gz was made from another"):
        segment(overlay=tmp_path / "overlay.json")


def test_record_of_format_1_is_outdated_only_under_an_uncovered_override(tmp_path, segment, open_inference, trained):
    parser = open_inference().parser
    model_hash = compute_legacy_model_hash([trained("acdc")], list(map(parser.get_parsed_content, SETTING_IDS)), 0, 0)
    origin = compute_legacy_origin(
        {"image": tmp_path / "a.nii"}, model_hash, TASKS["acdc"].default_scheme, [], None, 1.0
    )
    (record_path,) = tmp_path.glob("out/.records/*.json")
    content = json.loads(record_path.read_text())
    record_path.write_text(json.dumps(content | {"format": 1, "origin": origin, "provenance": None}))
    shutil.rmtree(tmp_path / "out" / ".records" / "files")
    original_inode = (tmp_path / "out" / "a.nii.gz").stat().st_ino

    for options in MASK_OVERRIDES:
        with assert_input_error("a.nii.gz was made from another"):
            segment(**options)
    assert segment(num_workers=1) == original_inode
