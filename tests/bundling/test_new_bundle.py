import json
import shutil
import zipfile

import numpy as np
import pytest
import torch
from helpers import assert_input_error, read_csv_rows, read_voxels, run_bundle, save_nifti

from shared_networks.bundling.configs import read_recipe
from shared_networks.cli.commands import main
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import BRATS, SYNAPSE
from shared_networks.weights.files import read_weights

SHORT_RUN_OPTIONS = {"epochs": 1, "tensorboard": False, "val_interval": 9}
CT_LABELS = {"background": 0, "$1/0 @liver#1": 5, "kidney_left": 20}


def write_nnunet_dataset(directory, task, channels, label_values, **dataset_json):
    for index in range(4):
        image, classes, geometry = generate_phantom(task, index)
        for channel in range(len(channels)):
            image_path = directory / "imagesTr" / f"case_{index:03d}_{channel:04d}.nii.gz"
            save_nifti(image_path, image[..., channel], geometry.affine)
        label = np.array(label_values, np.uint8)[classes]
        save_nifti(directory / "labelsTr" / f"case_{index:03d}.nii.gz", label, geometry.affine)
    (directory / "dataset.json").write_text(json.dumps({"channel_names": dict(enumerate(channels)), **dataset_json}))
    return directory


@pytest.fixture(scope="module")
def ct_bundle(tmp_path_factory):
    """A new bundle beside its dataset, "data". Its name and labels contain MONAI's config syntax."""
    directory = tmp_path_factory.mktemp("ct")
    data = write_nnunet_dataset(directory / "data", SYNAPSE, ["CT"], [0, 0, 0, 20, 0, 5, 0, 0, 0], labels=CT_LABELS)
    main(["new", "ShiftTransUNet", str(data), str(directory / "%mine")])
    return directory / "%mine"


@pytest.fixture(scope="module")
def fine_tuned_run(ct_bundle, trained):
    run_directory = ct_bundle.with_name("run")
    options = {"ckpt_path": trained("synapse"), "learning_rate": 1e-9, **SHORT_RUN_OPTIONS}
    run_bundle("train", ct_bundle, ct_bundle.with_name("data"), run_directory, **options)
    return run_directory


def test_recipe_is_fitted_to_a_ct_dataset(ct_bundle):
    tuned = read_recipe(ct_bundle)["recipes"]["tuned"]
    assert (tuned["spacing"], tuned["warp"]["mirror"], tuned["intensity"]["method"]) == ([4, 2, 2], [], "window")
    assert tuned["intensity"]["low"] < 70 < 200 < tuned["intensity"]["high"]


@pytest.mark.parametrize("command", ["pack", "configs"])
def test_command_runs_the_embedded_code(tmp_path, ct_bundle, capsys, command):
    bundle_root = shutil.copytree(ct_bundle, tmp_path / "copy")
    (bundle_root / "scripts" / "shared_networks" / "__main__.py").write_text("main = print\n")
    arguments = [command, str(bundle_root)]
    if command == "pack":
        arguments += ["dist", "--ckpt_path=2021_01"]
    main(arguments)
    assert capsys.readouterr().out == f"{arguments}\n"


def test_existing_bundle_is_not_replaced(ct_bundle):
    with assert_input_error("not empty"):
        main(["new", "GETNet", str(ct_bundle.with_name("data")), str(ct_bundle)])


def test_untrained_bundle_cannot_segment(tmp_path, ct_bundle):
    with assert_input_error("does not exist", "Train first"):
        run_bundle("inference", ct_bundle, ct_bundle.with_name("data"), tmp_path)


def test_fine_tuning_replaces_only_the_head(fine_tuned_run, trained):
    before = read_weights(trained("synapse"))
    after = read_weights(fine_tuned_run)
    torch.testing.assert_close(after.state["patch_embed.weight"], before.state["patch_embed.weight"])
    assert (len(after.state["head.1.bias"]), after.metadata.inference_config.spacing) == (3, [4, 2, 2])


def test_packed_new_bundle_uses_the_labels_of_its_dataset(tmp_path, ct_bundle, fine_tuned_run):
    main(["pack", str(ct_bundle), str(tmp_path), "--ckpt_path", str(fine_tuned_run / "model.pt")])
    (zip_path,) = tmp_path.glob("%mine_v*.zip")
    run_bundle("evaluate", zip_path, ct_bundle.with_name("data"), tmp_path / "eval")
    assert "%mine/scripts/shared_networks/wiring.py" in zipfile.ZipFile(zip_path).namelist()
    assert [row["structure"] for row in read_csv_rows(tmp_path / "eval" / "metrics.csv")] == list(CT_LABELS)[1:]
    assert set(np.unique(read_voxels(next((tmp_path / "eval" / "masks").iterdir())))) <= {0, 5, 20}


@pytest.mark.parametrize(
    ("network", "dataset_json"),
    [
        ("getnet", {"labels": {"background": 0, "a": 1, "b": 2, "c": 3}}),
        (
            "shift_transunet",
            {"labels": {"background": 0, "all": [1, 2, 3], "core": [1, 3]}, "regions_class_order": [2, 1]},
        ),
    ],
)
def test_either_network_takes_any_channels_with_classes_or_regions(tmp_path, network, dataset_json):
    data = write_nnunet_dataset(tmp_path / "data", BRATS, ["ADC", "T2"], [0, 1, 2, 3], **dataset_json)
    main(["new", network, str(data), str(tmp_path / "mine")])
    run_bundle(
        "train",
        tmp_path / "mine",
        data,
        tmp_path / "run",
        preset="small",
        patches_per_case=2,
        batch_size=2 if network == "getnet" else 48,
        **SHORT_RUN_OPTIONS,
    )
    run_bundle("evaluate", tmp_path / "mine", data, tmp_path / "eval", ckpt_path=tmp_path / "run")
    assert [row["structure"] for row in read_csv_rows(tmp_path / "eval" / "metrics.csv")] == list(
        dataset_json["labels"]
    )[1:]
