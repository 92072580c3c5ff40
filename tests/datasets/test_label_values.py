"""Label values: segment names, the option `label_values`, and the detection of other numberings."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from helpers import BUNDLES, assert_input_error, read_csv_rows, read_voxels, save_nifti

from shared_networks.cli.commands import main
from shared_networks.datasets.cases import find_cases
from shared_networks.datasets.label_declaration import find_label_value_errors, prepare_scored_cases
from shared_networks.datasets.label_mappings import resolve_label_scheme
from shared_networks.datasets.label_schemes import check_label_agreement
from shared_networks.datasets.loading import read_label
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import ACDC, BRATS, SYNAPSE, TASKS
from shared_networks.workflows.options import validate_option

# Each maps the value of the dataset's download to another one.
EXCHANGED_VENTRICLES = {1: 3, 3: 1}
TRANSUNET = {8: 1, 4: 2, 3: 3, 2: 4, 6: 5, 11: 6, 1: 7, 7: 8}
TOTALSEGMENTATOR = {6: 5, 7: 6, 11: 7, 8: 52}
TOTALSEGMENTATOR_WITHOUT_AORTA = TOTALSEGMENTATOR | {8: 0}
VENTRICLE_MAPPING = "left ventricle=1,myocardium=2,right ventricle=3"
RENUMBERINGS = [
    ("acdc", EXCHANGED_VENTRICLES, VENTRICLE_MAPPING),
    ("synapse", TRANSUNET, "transunet"),
    ("synapse", TOTALSEGMENTATOR, "totalsegmentator"),
    ("synapse", TOTALSEGMENTATOR_WITHOUT_AORTA, "totalsegmentator"),
    (
        "synapse",
        {2: 3, 3: 2},
        "spleen=1,left kidney=2,right kidney=3,gallbladder=4,liver=6,stomach=7,aorta=8,pancreas=11",
    ),
    ("brats", {1: 2, 2: 1, 4: 3}, "decathlon"),
]


def list_label_paths(root, task_name):
    return [case["label"] for case in find_cases(root, TASKS[task_name], labelled=True)]


def save_renumbered(source, target, new_values):
    image = nib.load(source)
    lookup_table = np.array([new_values.get(value, value) for value in range(256)], np.uint8)
    save_nifti(target, lookup_table[read_voxels(source)], image.affine)


@pytest.fixture
def make_dataset(tmp_path, data):
    def copy_dataset(task_name, new_values, label_count=None):
        root = shutil.copytree(data(task_name), tmp_path / "data")
        for path in list_label_paths(root, task_name)[:label_count]:
            save_renumbered(path, root / path, new_values)
        return root

    return copy_dataset


@pytest.fixture
def make_masks(tmp_path, data):
    def copy_labels(task_name, new_values, mask_count=3):
        for case in find_cases(data(task_name), TASKS[task_name], labelled=True)[:mask_count]:
            save_renumbered(case["label"], tmp_path / "masks" / f"{case['case']}.nii.gz", new_values)
        return tmp_path / "masks"

    return copy_labels


def score_dice(task_name, masks, dataset, *options):
    output_directory = masks.parent / "out"
    main(["score", BUNDLES[task_name], str(masks), str(dataset), str(output_directory), *options])
    return [float(row["dice"]) for row in read_csv_rows(output_directory / "metrics.csv")]


@pytest.mark.parametrize(("task_name", "new_values", "label_values"), RENUMBERINGS)
def test_score_names_the_values_that_fit_the_masks(tmp_path, data, make_masks, task_name, new_values, label_values):
    with assert_input_error("masks' values do not fit", label_values):
        score_dice(task_name, make_masks(task_name, new_values), data(task_name))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("task_name", "new_values", "label_values"), RENUMBERINGS)
def test_score_obeys_label_values(data, make_masks, task_name, new_values, label_values):
    dice = score_dice(task_name, make_masks(task_name, new_values), data(task_name), "--label_values", label_values)
    missing_count = 3 if new_values.get(8) == 0 else 0
    assert (dice.count(0), dice.count(1)) == (missing_count, len(dice) - missing_count)


def test_score_detects_one_structure_under_a_background_value(data, make_masks):
    with assert_input_error("10 is the pancreas"):
        score_dice("synapse", make_masks("synapse", {11: 10}), data("synapse"))


def test_explicit_label_values_win_over_a_better_fit(data, make_masks):
    masks = make_masks("acdc", EXCHANGED_VENTRICLES)
    assert score_dice("acdc", masks, data("acdc"), "--label_values", "acdc") == [0, 1, 0] * 3


@pytest.mark.parametrize("new_values", [{1: 0, 2: 0, 3: 0}, {1: 2, 3: 2}, {1: 3, 3: 0}, {1: 3}])
def test_inaccurate_masks_are_scored(data, make_masks, new_values):
    assert score_dice("acdc", make_masks("acdc", new_values), data("acdc"))[0] == 0


def test_masks_are_scored_if_one_case_fits_the_assumed_values(data, make_masks):
    make_masks("acdc", EXCHANGED_VENTRICLES, 6)
    assert score_dice("acdc", make_masks("acdc", {}, 1), data("acdc")) == [1, 1, 1] + [0, 1, 0] * 5


def test_dataset_json_beside_the_masks_declares_their_values(data, make_masks):
    masks = make_masks("acdc", EXCHANGED_VENTRICLES)
    content = {"channel_names": {"0": "MRI"}, "labels": {"background": 0, "LV": 1, "MYO": 2, "RV": 3}}
    (masks / "dataset.json").write_text(json.dumps(content))
    assert set(score_dice("acdc", masks, data("acdc"))) == {1}


def test_one_binary_mask_per_structure_is_scored(tmp_path, data):
    label_path = data("synapse") / "label" / "label0901.nii.gz"
    values = {"spleen": 1, "kidney_right": 2, "kidney_left": 3, "liver": 6, "stomach": 7, "aorta": 8, "colon": 11}
    for name, value in values.items():
        mask = (read_voxels(label_path) == value).astype(np.uint8)
        save_nifti(tmp_path / "masks" / "img0901" / f"{name}.nii.gz", mask, nib.load(label_path).affine)
    assert score_dice("synapse", tmp_path / "masks", data("synapse")) == [1, 0, 1, 1, 1, 0, 1, 1]


def test_score_stops_if_masks_share_the_labels_undeclared_values(make_dataset, make_masks):
    with assert_input_error("--label_values transunet"):
        score_dice("synapse", make_masks("synapse", TRANSUNET), make_dataset("synapse", TRANSUNET))


def test_score_applies_label_values_to_labels_that_fit_them(make_dataset, make_masks):
    masks = make_masks("synapse", TRANSUNET)
    assert score_dice("synapse", masks, make_dataset("synapse", TRANSUNET), "--label_values", "transunet") == [1] * 24


@pytest.mark.parametrize(("task_name", "new_values", "label_values"), RENUMBERINGS)
def test_check_names_the_values_that_fit_the_labels(make_dataset, task_name, new_values, label_values):
    with assert_input_error("sizes and positions", label_values):
        main(["check", BUNDLES[task_name], str(make_dataset(task_name, new_values))])


@pytest.mark.parametrize("label_values", [VENTRICLE_MAPPING, "acdc"])
def test_check_accepts_declared_values(make_dataset, capsys, label_values):
    main(["check", BUNDLES["acdc"], str(make_dataset("acdc", EXCHANGED_VENTRICLES)), "--label_values", label_values])
    assert "train 14" in capsys.readouterr().out


def test_values_in_a_dataset_json_are_not_questioned(make_dataset):
    root = make_dataset("acdc", EXCHANGED_VENTRICLES)
    (root / "dataset.json").write_text('{"channel_names": {"0": "MRI"}, "labels": {"RV": 1, "MYO": 2, "LV": 3}}')
    assert find_label_value_errors(find_cases(root, ACDC, labelled=True), ACDC) == []


@pytest.mark.parametrize("task_name", TASKS)
def test_phantoms_fit_their_values(data, task_name):
    task = TASKS[task_name]
    assert find_label_value_errors(find_cases(data(task_name), task, labelled=True), task) == []


def test_a_few_unusual_labels_do_not_stop_a_dataset(make_dataset):
    cases = find_cases(make_dataset("acdc", EXCHANGED_VENTRICLES, 8), ACDC, labelled=True)
    assert find_label_value_errors(cases, ACDC) == []


@pytest.mark.parametrize(("task_name", "directory"), [("acdc", "acdc"), ("synapse", "btcv"), ("brats", "brats")])
def test_real_labels_fit_their_values(real, task_name, directory):
    task = TASKS[task_name]
    assert find_label_value_errors(find_cases(real / directory, task, labelled=True), task) == []


@pytest.mark.parametrize(
    ("task_name", "new_values", "label_values"),
    [
        ("acdc", EXCHANGED_VENTRICLES, VENTRICLE_MAPPING),
        ("acdc", {}, VENTRICLE_MAPPING),
        ("synapse", TRANSUNET, "transunet"),
        ("synapse", {}, "totalsegmentator"),
        ("brats", {}, "2023"),
        ("brats", {4: 3}, "2023"),
    ],
)
def test_evaluation_reads_labels_by_the_values_that_fit(data, make_dataset, task_name, new_values, label_values):
    task = TASKS[task_name]
    cases = find_cases(make_dataset(task_name, new_values), task, labelled=True)
    case = prepare_scored_cases(cases, task, label_values, is_written=True)[0]
    expected = read_label(find_cases(data(task_name), task, labelled=True)[0], task)
    assert np.array_equal(read_label(case, task).voxels, expected.voxels)


EXCHANGED_CONFUSION = [[900, 5, 5, 5], [5, 0, 5, 80], [5, 5, 60, 5], [5, 90, 5, 0]]
FAILED_CONFUSION = [[900, 0, 0, 0], [90, 0, 0, 0], [70, 0, 0, 0], [100, 0, 0, 0]]


def test_one_failed_case_does_not_hide_exchanged_values():
    with assert_input_error(f'--label_values "{VENTRICLE_MAPPING}"', "--label_values acdc"):
        check_label_agreement(ACDC, [EXCHANGED_CONFUSION] * 5 + [FAILED_CONFUSION], is_declared=False)


@pytest.mark.parametrize(
    "label_values",
    [
        "lv=1,myo=2,rv=3",
        "LV=1 MYO=2 RV=3",
        "left_ventricle: 1, Myocardium: 2, right ventricle: 3",
        '{"background": 0, "left ventricle": 1, "myocardium": 2, "right ventricle": 3}',
        "{lv:1,myo:2,rv:3}",
        "1=lv;2=myo;3=rv",
        "3,2,1",
        {"left ventricle": 1, "myocardium": "2", "right ventricle": 3},
        {1: "LV", 2: "MYO", 3: "RV"},
    ],
)
def test_mapping_is_parsed_as_typed(label_values):
    scheme = resolve_label_scheme(ACDC, validate_option("label_values", label_values))
    assert ACDC.get_mask_values(scheme).tolist() == [0, 3, 2, 1]


def test_other_structures_in_a_mapping_are_background():
    scheme = resolve_label_scheme(BRATS, "NETC=1,SNFH=2,ET=3,resection cavity=4")
    assert BRATS.get_value_to_class(scheme) == {0: 0, 1: 1, 2: 2, 3: 3, 4: 0}


@pytest.mark.parametrize(
    ("label_values", "expected_text"),
    [
        ("lv=1,myo=2", "right ventricle"),
        ("lv=1,myocardum=2,rv=3", "myocardum"),
        ("lv=1,myo=1,rv=3", "distinct"),
        ("lv=0,myo=2,rv=3", "above 0"),
        ("lv=1,myo=2,rv=300", "rv=300"),
        ("lv=one,myo=2,rv=3", "lv=one"),
        ("btcv", "acdc"),
    ],
)
def test_invalid_label_values_raise(label_values, expected_text):
    with assert_input_error("label_values", expected_text):
        resolve_label_scheme(ACDC, validate_option("label_values", label_values))


_, HEART_CLASSES, HEART_GEOMETRY = generate_phantom(ACDC, 0)
HEART_SEGMENTS = [("Left ventricle", 1, 0), ("myocardium", 2, 0), ("right ventricle", 3, 0)]
HEART_VALUES = np.array([0, 3, 2, 1], np.uint8)[HEART_CLASSES]


def save_segmentation(path, voxels, segments, origin=(0, 0, 0)):
    """Write voxels (x, y, z) or (layers, x, y, z) on the cardiac phantom's axes, as 3D Slicer does."""
    is_layered = voxels.ndim == 4
    lines = [
        "NRRD0004\ntype: unsigned char\nencoding: raw\nspace: left-posterior-superior",
        f"dimension: {voxels.ndim}\nsizes: {' '.join(map(str, voxels.shape))}",
        f"space directions: {'none ' if is_layered else ''}(1.5,0,0) (0,1.5,0) (0,0,10)",
        f"kinds: {'list ' if is_layered else ''}domain domain domain\nspace origin: ({','.join(map(str, origin))})",
    ]
    for index, (name, value, layer) in enumerate(segments):
        lines += [f"Segment{index}_{field}" for field in (f"Name:={name}", f"LabelValue:={value}", f"Layer:={layer}")]
    path.parent.mkdir(exist_ok=True)
    path.write_bytes("\n".join([*lines, "\n"]).encode() + voxels.astype(np.uint8).tobytes("F"))
    return path


@pytest.fixture
def heart_dataset(tmp_path):
    save_nifti(tmp_path / "data" / "p.nii", generate_phantom(ACDC, 0)[0][..., 0], HEART_GEOMETRY.affine)
    save_nifti(tmp_path / "data" / "p_gt.nii", HEART_CLASSES, HEART_GEOMETRY.affine)
    return tmp_path / "data"


def test_slicer_mask_is_scored_by_name(tmp_path, heart_dataset):
    save_segmentation(tmp_path / "masks" / "p.seg.nrrd", HEART_VALUES, HEART_SEGMENTS)
    assert score_dice("acdc", tmp_path / "masks", heart_dataset) == [1, 1, 1]


def test_label_values_win_over_names(tmp_path, heart_dataset):
    save_segmentation(tmp_path / "masks" / "p.seg.nrrd", HEART_VALUES, HEART_SEGMENTS)
    assert score_dice("acdc", tmp_path / "masks", heart_dataset, "--label_values", "acdc") == [0, 1, 0]


def test_cropped_slicer_label_is_padded(tmp_path, heart_dataset):
    (tmp_path / "masks").mkdir()
    (heart_dataset / "p_gt.nii").rename(tmp_path / "masks" / "p.nii")
    save_segmentation(heart_dataset / "p_gt.seg.nrrd", HEART_VALUES[4:-2, 6:], HEART_SEGMENTS, origin=(6, 9, 0))
    assert score_dice("acdc", tmp_path / "masks", heart_dataset) == [1, 1, 1]


def read_classes(path, task=ACDC):
    return read_label({"image": str(path), "label": str(path)}, task).voxels[..., 0]


def test_smaller_segment_is_kept_where_layers_overlap(tmp_path):
    layers = np.stack([(HEART_CLASSES == 3) + 2 * (HEART_CLASSES == 1), HEART_CLASSES > 1])
    path = save_segmentation(tmp_path / "a.seg.nrrd", layers, [("LV", 1, 0), ("RV", 2, 0), ("myocardium", 1, 1)])
    assert np.array_equal(read_classes(path), HEART_CLASSES)


def test_generated_segment_names_are_ignored(tmp_path):
    segments = [(f"Segment_{value}", value, 0) for value in (1, 2, 3)]
    path = save_segmentation(tmp_path / "a.seg.nrrd", HEART_CLASSES, segments)
    assert np.array_equal(read_classes(path), HEART_CLASSES)


@pytest.mark.parametrize(("name", "expected_text"), [("ventricle", "unknown names"), ("LV", "ambiguous")])
def test_unusable_segment_name_raises(tmp_path, name, expected_text):
    path = save_segmentation(tmp_path / "a.seg.nrrd", HEART_VALUES, [*HEART_SEGMENTS[:2], (name, 3, 0)])
    with assert_input_error("a.seg.nrrd", f"'{name}'", expected_text):
        read_classes(path)


def test_nifti_label_table_is_matched_by_name(tmp_path):
    names = {2: "kidney_right", 5: "liver", 7: "pancreas", 20: "colon"}
    entries = [f'<Label Key="{value}" Red="1.0" Alpha="1"><![CDATA[{name}]]></Label>' for value, name in names.items()]
    table = f"<CaretExtension><LabelTable>{''.join(entries)}</LabelTable></CaretExtension>"
    image = nib.Nifti1Image(np.array([0, *names], np.uint8).reshape(5, 1, 1), np.eye(4))
    image.header.extensions.append(nib.nifti1.Nifti1Extension(0, table.encode()))
    nib.save(image, tmp_path / "a.nii.gz")
    class_names = [
        ["background", *SYNAPSE.classes][index] for index in read_classes(tmp_path / "a.nii.gz", SYNAPSE).flat
    ]
    assert class_names == ["background", "right kidney", "liver", "pancreas", "background"]
