"""The bundles work with MONAI's commands and Python API, in the checkout and when packed."""

import hashlib
import json
import os
import re
import shutil
import tomllib
import zipfile

import monai.bundle
import nibabel as nib
import numpy as np
import onnxruntime
import pytest
import torch
from helpers import (
    BUNDLES,
    FAST_OPTIONS,
    ROOT,
    get_config_path,
    read_voxels,
    run_bundle,
    run_python,
    save_reoriented_copy,
)

from shared_networks.bundling.configs import generate_bundle_files
from shared_networks.cli.commands import main
from shared_networks.datasets.phantoms import generate_phantom
from shared_networks.datasets.tasks import TASKS
from shared_networks.weights.files import read_weights

parametrize_tasks = pytest.mark.parametrize("task", BUNDLES)


def save_reoriented_phantom(path, task):
    image, _, geometry = generate_phantom(TASKS[task], 5)
    return save_reoriented_copy(nib.Nifti1Image(image, geometry.affine), task, path)


def read_metadata(task):
    return json.loads(get_config_path(task, "metadata").read_text())


@pytest.fixture(scope="session")
def packed(once, trained):
    def get_zip_path(task):
        def pack_weights(directory):
            main(["pack", BUNDLES[task], str(directory), "--ckpt_path", str(trained(task))])

        return next(once(f"zip-{task}", pack_weights).glob("*.zip"))

    return get_zip_path


def extract_zip(archive, directory):
    shutil.unpack_archive(archive, directory)
    return directory / archive.name.rpartition("_v")[0]


@parametrize_tasks
def test_committed_configs_are_up_to_date(task):
    bundle = ROOT / "bundles" / BUNDLES[task]
    stale = [name for name, content in generate_bundle_files(bundle).items() if (bundle / name).read_bytes() != content]
    assert stale == [], "Edit recipe.yaml or shared_networks/bundling/templates, and run `make configs`."


@parametrize_tasks
def test_metadata_lists_the_dependencies_of_the_package(task):
    dependencies = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    expected = {re.match(r"[\w-]+", dependency)[0] for dependency in dependencies}
    assert read_metadata(task)["required_packages_version"].keys() | {"monai", "torch", "numpy"} == expected


@pytest.fixture
def schema_path():
    if not os.environ.get("SEGBUNDLE_SCHEMA"):
        pytest.skip("SEGBUNDLE_SCHEMA does not name a copy of MONAI's meta_schema_20240725.json")
    return os.environ["SEGBUNDLE_SCHEMA"]


@parametrize_tasks
def test_verify_metadata_accepts_only_the_intact_metadata(tmp_path, schema_path, task):
    monai.bundle.verify_metadata(str(get_config_path(task, "metadata")), schema_path)
    metadata = read_metadata(task)
    del metadata["network_data_format"]["inputs"]["image"]["num_channels"]
    (tmp_path / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="num_channels"):
        monai.bundle.verify_metadata(str(tmp_path / "metadata.json"), schema_path)


@parametrize_tasks
def test_verify_net_in_out_accepts_the_network(task, monkeypatch):
    monkeypatch.chdir(get_config_path(task, "metadata").parents[1])
    output_shapes = []
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, inputs, output: output_shapes.append(getattr(output, "shape", None))
    ):
        monai.bundle.verify_net_in_out("network_def", "configs/metadata.json", "configs/inference.json", "cpu")
    expected = read_metadata(task)["network_data_format"]["outputs"]["pred"]
    assert list(output_shapes[-1]) == [1, expected["num_channels"], *expected["spatial_shape"]]


def test_verify_net_in_out_rejects_a_wrong_channel_count(tmp_path, monkeypatch):
    monkeypatch.chdir(get_config_path("acdc", "metadata").parents[1])
    metadata = read_metadata("acdc")
    metadata["network_data_format"]["outputs"]["pred"]["num_channels"] += 1
    (tmp_path / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(ValueError, match="output channel number"):
        monai.bundle.verify_net_in_out("network_def", str(tmp_path / "metadata.json"), "configs/inference.json", "cpu")


@pytest.mark.parametrize("task", ["acdc", "brats"])
def test_training_workflow_has_the_properties_that_monai_requires(tmp_path, data, task):
    workflow = monai.bundle.create_workflow(
        config_file=str(get_config_path(task, "train")),
        dataset_dir=str(data(task)),
        output_dir=str(tmp_path / "run"),
        **FAST_OPTIONS[task],
    )
    assert workflow.check_properties() == []


@pytest.fixture
def inference_workflow(tmp_path, trained, task):
    options = {"ckpt_path": str(trained(task)), "output_dir": str(tmp_path / "out"), "precision": "fp32"}
    config_file = str(get_config_path(task, "inference"))
    return monai.bundle.create_workflow(config_file=config_file, workflow_type="infer", **options)


@pytest.mark.parametrize("task", ["acdc", "brats"])
def test_inference_workflow_has_the_properties_that_monai_requires(inference_workflow):
    assert inference_workflow.check_properties() == []


@pytest.mark.parametrize("task", ["acdc", "brats"])
def test_inference_workflow_accepts_a_data_list(tmp_path, inference_workflow, segmenter, task):
    scan_path = save_reoriented_phantom(tmp_path / "a.nii.gz", task)
    inference_workflow.dataset_data = [{"image": str(scan_path)}]
    inference_workflow.initialize()
    inference_workflow.run()
    assert np.array_equal(read_voxels(tmp_path / "out" / "a.nii.gz"), segmenter(task)(scan_path).dataobj)


@pytest.mark.parametrize("kind", ["train", "inference"])
def test_load_builds_each_network_from_its_embedded_code(tmp_path, packed, trained, kind):
    for task in ("acdc", "brats"):
        with (extract_zip(packed(task), tmp_path) / "scripts" / "shared_networks" / "__init__.py").open("a") as file:
            file.write(f"__version__ = {task!r}\n")
    for task in ("acdc", "brats", "acdc"):
        network = monai.bundle.load(BUNDLES[task], bundle_dir=tmp_path, workflow_type=kind, device="cpu")
        packed_state = torch.load(tmp_path / BUNDLES[task] / "models" / "model.pt")
        expected_state = torch.load(trained(task)) | {"card": packed_state["card"]}  # `pack` removes the patient ids
        torch.testing.assert_close(network.state_dict(), expected_state, rtol=0, atol=0)
        assert __import__(type(network).__module__).__version__ == task


@pytest.fixture
def packed_files(packed):
    with zipfile.ZipFile(packed("brats")) as archive:
        return {name.removeprefix("getnet_brats/"): archive.read(name) for name in archive.namelist()}


def test_zip_has_a_checksum_for_every_file(packed_files):
    lines = packed_files.pop("SHA256SUMS").decode().splitlines()
    assert set(lines) == {f"{hashlib.sha256(content).hexdigest()}  {name}" for name, content in packed_files.items()}


def test_zip_metadata_describes_the_packed_weights(packed, packed_files, trained):
    metadata = json.loads(packed_files["configs/metadata.json"])
    assert packed("brats").name == f"getnet_brats_v{metadata['version']}.zip"
    assert metadata["eval_metrics"] == {"validation_dice": round(read_weights(trained("brats")).metadata.val_dice, 4)}
    assert metadata["network_data_format"]["inputs"]["image"]["spatial_shape"] == [32, 32, 32]
    assert metadata["network_data_format"]["post_processed_outputs"]["pred"]["channel_def"]["4"] == "enhancing tumour"


def test_zip_contains_no_local_path_or_case_name(packed_files, data):
    for private_text in (ROOT, data("brats"), "Phantom_90"):
        assert [name for name, content in packed_files.items() if str(private_text).encode() in content] == []


def test_extracted_zip_runs_every_workflow_with_its_embedded_code(tmp_path, packed, data, segmenter):
    configs = extract_zip(packed("acdc"), tmp_path / "with space") / "configs"
    scan = save_reoriented_phantom(tmp_path / "a.nii.gz", "acdc")
    program = f"""
import sys
sys.modules["shared_networks"] = None  # any use of the installed package fails
from monai.bundle import run
train, evaluate, inference = ({str(configs)!r} + f"/{{name}}.json" for name in ("train", "evaluate", "inference"))
run("training", config_file=train, dataset_dir={str(data("acdc"))!r}, output_dir="run", **{FAST_OPTIONS["acdc"]})
run("evaluating", config_file=[train, evaluate], dataset_dir={str(data("acdc"))!r}, ckpt_path="run")
run("inference", config_file=inference, dataset_dir="a.nii.gz", output_dir="out", precision="fp32")
"""
    result = run_python("-c", program, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads((tmp_path / "eval" / "summary.json").read_text())["cases"] == 4
    assert np.array_equal(read_voxels(tmp_path / "out" / "a.nii.gz"), segmenter("acdc")(scan).dataobj)


def test_bundle_copied_without_code_suggests_packing(tmp_path):
    copy = shutil.copytree(ROOT / "bundles" / BUNDLES["acdc"], tmp_path / "a" / "b" / "copy")
    with pytest.raises(SystemExit, match="segbundle pack"):
        run_bundle("inference", copy, tmp_path, tmp_path)


def assert_exports_agree(bundle, directory, monkeypatch):
    monkeypatch.chdir(bundle)
    files = {
        "meta_file": "configs/metadata.json",
        "config_file": "configs/inference.json",
        "ckpt_file": "models/model.pt",
    }
    input_format = json.loads((bundle / files["meta_file"]).read_text())["network_data_format"]["inputs"]["image"]
    image = torch.randn(1, input_format["num_channels"], *input_format["spatial_shape"])
    network = monai.bundle.load(bundle.name, bundle_dir=bundle.parent, device="cpu").eval()
    monai.bundle.ckpt_export("network_def", str(directory / "model.ts"), **files)
    monai.bundle.onnx_export("network_def", str(directory / "model.onnx"), **files)
    session = onnxruntime.InferenceSession(directory / "model.onnx")
    with torch.no_grad():
        unaligned_image = image[..., 3:, :-5]
        torch.testing.assert_close(
            torch.jit.load(directory / "model.ts")(unaligned_image), network(unaligned_image), atol=1e-3, rtol=0
        )
        torch.testing.assert_close(
            torch.from_numpy(session.run(None, {session.get_inputs()[0].name: image.numpy()})[0]),
            network(image),
            atol=1e-3,
            rtol=0,
        )


@pytest.mark.parametrize("task", ["acdc", "brats"])
def test_exported_networks_return_the_same_logits(tmp_path, packed, monkeypatch, task):
    assert_exports_agree(extract_zip(packed(task), tmp_path), tmp_path, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "preset"),
    [*((task, preset) for task in BUNDLES for preset in ("paper", "small")), ("acdc", "light"), ("synapse", "light")],
)
def test_every_preset_exports(tmp_path, data, monkeypatch, task, preset):
    from shared_networks.weights.files import save_weights
    from shared_networks.workflows.runner import open_workflow

    parser = open_workflow(
        BUNDLES[task], "train", dataset_dir=data(task), output_dir=tmp_path, preset=preset, pretrained=False
    ).parser
    save_weights(
        tmp_path / "model.pt",
        parser.get_parsed_content("network").state_dict(),
        parser.get_parsed_content("model_metadata"),
    )
    main(["pack", BUNDLES[task], str(tmp_path), "--ckpt_path", str(tmp_path / "model.pt")])
    assert_exports_agree(extract_zip(next(tmp_path.glob("*.zip")), tmp_path), tmp_path, monkeypatch)


def test_stack_writes_four_channel_studies_with_the_original_labels(tmp_path, data):
    main(["stack", BUNDLES["brats"], str(data("brats")), str(tmp_path)])
    case = data("brats") / "Phantom_903"
    channels = [read_voxels(case / f"Phantom_903_{name}.nii.gz") for name in ("t1", "t1ce", "t2", "flair", "seg")]
    assert np.array_equal(read_voxels(tmp_path / "Phantom_903.nii.gz"), np.stack(channels[:4], -1))
    assert np.array_equal(read_voxels(tmp_path / "labels" / "final" / "Phantom_903.nii.gz"), channels[4])
