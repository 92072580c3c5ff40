"""What weights reveal and recognize of their training set, and the terms that travel with them."""

import json
import shutil
import zipfile

import pytest
from helpers import BUNDLES, ROOT

from shared_networks.bundling.pack import pack_bundle
from shared_networks.datasets.cases import find_cases
from shared_networks.datasets.selection import hash_patient_id, select_evaluation_cases
from shared_networks.datasets.tasks import ACDC
from shared_networks.weights.files import read_weights
from shared_networks.workflows.case_lists import find_evaluation_cases

READER_OPTIONS = {"channel_order": None, "series": None}


def select_cases(dataset_dir, weights_path, subset="auto"):
    return find_evaluation_cases(dataset_dir, ACDC, [read_weights(weights_path)], None, None, subset, 0, READER_OPTIONS)


def copy_patient(source, target_directory, name):
    (target_directory / name).mkdir(parents=True)
    for path in source.iterdir():
        shutil.copy(path, target_directory / name / path.name.replace(source.name, name))


@pytest.fixture(scope="module")
def packed_bundle(tmp_path_factory, trained):
    directory = tmp_path_factory.mktemp("packed")
    zipfile.ZipFile(pack_bundle(ROOT / "bundles" / BUNDLES["acdc"], directory, trained("acdc"))).extractall(directory)
    return directory / BUNDLES["acdc"]


def test_no_patient_id_can_be_recovered_from_a_packed_bundle(packed_bundle, trained):
    patient = json.loads(trained("acdc").with_name("split.json").read_text())["train"][0].partition("_")[0]
    assert hash_patient_id(patient).encode() in trained("acdc").read_bytes()
    content = b"".join(path.read_bytes() for path in packed_bundle.rglob("*") if path.is_file())
    for number in range(901, 911):
        assert f"patient{number}".encode() not in content
        assert hash_patient_id(f"patient{number}").encode() not in content


def test_renamed_training_scans_are_recognized_by_content(tmp_path, packed_bundle, data, trained):
    split = json.loads(trained("acdc").with_name("split.json").read_text())
    for subset, name in (("train", "patient501"), ("test", "patient502")):
        copy_patient(data("acdc") / split[subset][0].partition("_")[0], tmp_path, name)
    weights_path = packed_bundle / "models" / "model.pt"
    assert {case["patient"] for case in select_cases(tmp_path, weights_path)["cases"]} == {"patient502"}
    assert select_cases(tmp_path, weights_path, "all")["notes"]["cases_seen_in_training"] == 2


def test_the_shipped_weights_recognize_a_renamed_training_scan(tmp_path, real):
    splits = json.loads((real / "splits.json").read_text())["acdc"]
    for subset, name in (("train", "patient501"), ("test", "patient502")):
        copy_patient(real / splits["root"] / splits[subset][0], tmp_path, name)
    selection = select_cases(tmp_path, ROOT / "bundles" / BUNDLES["acdc"] / "models" / "model.pt")
    assert {case["patient"] for case in selection["cases"]} == {"patient502"}


def test_an_unknown_training_set_is_not_reported_as_unseen(data):
    cases = find_cases(data("acdc"), ACDC, labelled=True)
    notes = select_evaluation_cases(cases, ACDC, None, None, "auto", 0, None, set())["notes"]
    assert notes == {"subset": "all", "cases_seen_in_training": None}


def test_the_datasets_own_test_set_is_evaluated(tmp_path, data, packed_bundle, trained):
    test_ids = json.loads(trained("acdc").with_name("split.json").read_text())["test"]
    copy_patient(data("acdc") / test_ids[0].partition("_")[0], tmp_path / "training", "patient001")
    copy_patient(data("acdc") / test_ids[-1].partition("_")[0], tmp_path / "testing", "patient101")
    selection = select_cases(tmp_path, packed_bundle / "models" / "model.pt")
    assert (selection["notes"]["subset"], {case["patient"] for case in selection["cases"]}) == ("test", {"patient101"})


@pytest.mark.parametrize(
    ("task", "terms"), [("acdc", "NON-COMMERCIAL"), ("synapse", "RESEARCH"), ("brats", "RESEARCH")]
)
def test_a_packed_bundle_states_the_terms_of_its_weights(tmp_path, task, terms):
    archive = zipfile.ZipFile(pack_bundle(ROOT / "bundles" / BUNDLES[task], tmp_path))
    license_text = archive.read(f"{BUNDLES[task]}/LICENSE").decode()
    assert terms in license_text
    assert license_text.endswith((ROOT / "LICENSE").read_text())
    assert b"Cite:" in archive.read(f"{BUNDLES[task]}/docs/data_license.txt")
