import json
from dataclasses import replace

import pytest
from helpers import assert_input_error, make_cube, save_nifti

from shared_networks.datasets.cases import find_cases
from shared_networks.datasets.loading import read_aligned_label, read_image
from shared_networks.datasets.phantoms import write_phantoms
from shared_networks.datasets.tasks import BRATS, TASKS, Task, load_task

VERSION_1_DEFINITION = {
    "name": "kidneys",
    "channels": ["CT"],
    "classes": ["left kidney", "cyst"],
    "schemes": {"dataset": [2, 5]},
    "ignored": {"dataset": [7]},
    "regions": {"kidney": [1, 2], "cyst": [2]},
    "region_classes": [1, 2],
    "ct": True,
    "plane": "acquired",
    "frames": True,
    "sided": True,
    "patient": "k(\\d+)",
    "patient_name": "kidney{:03d}",
    "published_split": {"train": [1], "test": [2]},
}


def test_version_1_definition_is_migrated():
    assert load_task(json.dumps(VERSION_1_DEFINITION)) == Task(
        name="kidneys",
        channels=["CT"],
        classes=["left kidney", "cyst"],
        label_schemes={"dataset": [2, 5]},
        background_values={"dataset": [7]},
        regions={"kidney": [1, 2], "cyst": [2]},
        region_classes=[1, 2],
        is_ct=True,
        plane="acquired",
        has_time_axis=True,
        has_laterality=True,
        patient_pattern="k(\\d+)",
        patient_id_format="kidney{:03d}",
        published_split={"train": [1], "test": [2]},
    )


def test_version_1_task_named_brats_still_groups_visits():
    task = load_task(json.dumps(VERSION_1_DEFINITION | {"name": "brats"}))
    assert task.get_patient_id("BraTS-GLI-00008-001") == "BraTS-GLI-00008"


@pytest.mark.parametrize("name", TASKS)
def test_definition_survives_a_round_trip(name):
    assert load_task(json.dumps(TASKS[name].to_definition())) == TASKS[name]


@pytest.mark.parametrize(
    ("definition", "expected_text"),
    [
        (json.dumps(BRATS.to_definition() | {"format_version": 99}), "version 99"),
        (json.dumps(BRATS.to_definition() | {"chanels": []}), "chanels"),
        ('{"name": ', "not a valid task"),
        ("brast", "Did you mean 'brats'"),
    ],
    ids=["newer version", "unknown field", "invalid JSON", "unknown name"],
)
def test_invalid_definition_raises(definition, expected_text):
    with assert_input_error("task_def", expected_text):
        load_task(definition)


def test_identity_has_the_form_stored_in_released_weights():
    assert BRATS.get_identity() == {
        "channels": ["t1", "t1ce", "t2", "flair"],
        "classes": ["necrotic core", "oedema", "enhancing tumour"],
        "regions": [["whole tumour", [1, 2, 3]], ["tumour core", [1, 3]], ["enhancing tumour", [3]]],
    }


@pytest.mark.parametrize(
    ("channels", "expected_indices", "expected_display_index"),
    [(["flair", "t1ce", "t1"], [2, 1], 1), (["t2", "t1ce"], [], 1), (["t2", "t1"], [], 0)],
)
def test_contrast_channels_are_found_by_name(channels, expected_indices, expected_display_index):
    task = replace(BRATS, channels=channels)
    assert task.contrast_channel_indices == expected_indices
    assert task.display_channel_index == expected_display_index


def test_file_conventions_come_from_the_fields_of_the_task(tmp_path):
    task = Task(
        name="prostate",
        channels=["adc", "dwi"],
        classes=["gland"],
        label_schemes={"first": [1], "second": [9]},
        visit_pattern=r"(p\d+)v\d",
        label_scheme_by_suffix={"dwi": "second"},
    )
    for suffix in ("adc", "dwi", "seg"):
        save_nifti(tmp_path / f"p7v2_{suffix}.nii", make_cube(9))
    (case,) = find_cases(tmp_path, task, labelled=True)
    assert (case["patient"], case["values"]) == ("p7", {0: 0, 9: 1})


@pytest.mark.parametrize("name", TASKS)
def test_phantoms_form_a_valid_dataset(tmp_path, name):
    task = TASKS[name]
    case = find_cases(write_phantoms(task, tmp_path, 1), task, labelled=True)[0]
    classes = read_aligned_label(read_image(case, task), case, task)
    assert set(classes.flat) == set(range(len(task.classes) + 1))
