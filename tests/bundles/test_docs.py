"""The manual's commands and examples run as printed, on phantoms and with one epoch of training."""

import json
import re
import shlex
import shutil
import subprocess

import fire
import monai.bundle
import nibabel as nib
import numpy as np
import pytest
from helpers import FAST_OPTIONS, ROOT, find_free_port, format_flags, run_bundle, run_python

from shared_networks import GETNet, ShiftTransUNet
from shared_networks.cli.commands import main
from shared_networks.datasets.tasks import BRATS
from tests.bundling.test_new_bundle import write_nnunet_dataset
from tests.results.test_comparison import write_evaluation

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), *sorted(ROOT.glob("bundles/*/docs/README.md"))]
TASK_BY_BUNDLE = {"getnet_brats": "brats", "shift_transunet_synapse": "synapse"}
# The files that a command must create, by its `segbundle` name or its MONAI command or run id.
EXPECTED_OUTPUTS = {
    **dict.fromkeys(("train", "training"), ("model.pt", "checkpoint.pt", "settings.json", "log.csv")),
    **dict.fromkeys(("segment", "inference"), ("*.nii.gz", "volumes.csv", "report.html")),
    **dict.fromkeys(("evaluate", "evaluating"), ("masks/*.nii.gz", "metrics.csv", "summary.json")),
    "score": ("metrics.csv", "summary.json"),
    "compare": ("comparison.csv",),
    "study": ("table.csv", "table.md", "eval/metrics.csv"),
    "check": (),
    "new": ("recipe.yaml", "configs/train.json", "shared_networks/wiring.py"),
    "pack": ("*_v*.zip",),
    "stack": ("labels/final/*.nii.gz",),
    "ckpt_export": ("model.ts",),
    "onnx_export": ("model.onnx",),
}


def get_expected_outputs(words):
    if words[0] in ("make", "source") or {"--help", "--version"} & set(words):
        return ()
    return EXPECTED_OUTPUTS[next(word for word in words if word in EXPECTED_OUTPUTS)]


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def read_commands(page):
    lines = (line for block in read_code_blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [words for words in (shlex.split(line, comments=True) for line in lines) if words]


def run_command(words):
    if words[0] == "segbundle":
        main(words[1:])
    elif words[:3] == ["python", "-m", "monai.bundle"]:
        fire.Fire(getattr(monai.bundle, words[3]), words[4:])
    elif words[0] == "torchrun":
        local = ["--master_addr", "127.0.0.1", "--local_addr", "127.0.0.1", "--master_port", find_free_port()]
        run_python("-m", "torch.distributed.run", *local, words[1], 2, *words[3:], check=True)
    elif words[0] == "make":  # these targets run this test suite or a separate one
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    else:
        assert words[0] == "source", words


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_commands(page)], ids=lambda page: str(page.relative_to(ROOT))
)
def test_documented_commands_write_their_outputs(page, tmp_path, monkeypatch, data, trained):
    (tmp_path / "bundles").mkdir()
    for bundle in (ROOT / "bundles").iterdir():
        (tmp_path / "bundles" / bundle.name).symlink_to(bundle)
    write_nnunet_dataset(
        tmp_path / "Dataset501_Mine", BRATS, ["T2"], [0, 1, 1, 1], labels={"background": 0, "lesion": 1}
    )
    for name, dice in (("EVAL_A", [0.8, 0.9]), ("EVAL_B", [0.7, 0.7])):
        write_evaluation(tmp_path / name, dice)
    for number, words in enumerate(read_commands(page)):
        task = next((task for name, task in TASK_BY_BUNDLE.items() if name in " ".join(words)), "acdc")
        training = bool({"train", "training"} & set(words))
        exporting = any(word.endswith("_export") for word in words)
        monkeypatch.chdir(ROOT / "bundles" / "shift_transunet_acdc" if exporting else tmp_path)
        substitutions = {
            "BUNDLE": "shift_transunet_acdc",
            "DATA": data(task),
            "SCANS": next(data(task).glob("[iPp]*")),
            "MASKS": data(task),
            "RUN": tmp_path / f"run{number}" if training else trained(task).parent,
            "model.ts": tmp_path / "model.ts",
            "model.onnx": tmp_path / "model.onnx",
            **{name: tmp_path / f"{name}{number}" for name in ("OUT", "EVAL", "dist")},
        }
        words = [
            re.sub(
                "|".join(rf"\b{name}\b" for name in substitutions),
                lambda match, values=substitutions: str(values[match[0]]),
                word,
            )
            for word in words
        ]
        if training:
            options = {"epochs": 1, "patches_per_case": 1} if "--ckpt_path" in words else FAST_OPTIONS[task]
            words += format_flags({name: value for name, value in options.items() if f"--{name}" not in words})
        if words[1] == "study":
            (tmp_path / "FILE").write_text(read_code_blocks(page, "yaml")[0])
            words += format_flags({"epochs": 1, "patch_size": [32, 32], "batch_size": 32, "tensorboard": False})
        existing_paths = set(tmp_path.rglob("*"))
        run_command(words)
        new_files = [path for path in set(tmp_path.rglob("*")) - existing_paths if path.is_file()]
        for pattern in get_expected_outputs(words):
            assert any(path.match(pattern) and path.stat().st_size for path in new_files), (words, pattern)


def check_logits(logits):
    assert logits.ndim in (4, 5)
    assert logits.isfinite().all()
    assert logits.std() > 0


def check_mask(mask):
    scan = nib.load("patient.nii.gz")
    assert (mask.shape, mask.get_data_dtype()) == (scan.shape, np.uint8)
    np.testing.assert_allclose(mask.affine, scan.affine)


def check_network(network):
    assert isinstance(network, ShiftTransUNet | GETNet)


OUTPUT_CHECKS = {"logits": check_logits, "mask": check_mask, "network": check_network}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_code_blocks(page, "python")], ids=lambda page: page.name
)
def test_python_examples_return_valid_outputs(page, tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bundles").symlink_to(ROOT / "bundles")
    shutil.copy(data("acdc") / "patient901" / "patient901_frame01.nii.gz", "patient.nii.gz")
    for block in read_code_blocks(page, "python"):
        names = {}
        exec(block, names)
        outputs = names.keys() & OUTPUT_CHECKS.keys()
        assert outputs, block
        for name in outputs:
            OUTPUT_CHECKS[name](names[name])


def test_the_example_overlay_trains(tmp_path, data):
    (tmp_path / "mine.yaml").write_text(read_code_blocks(ROOT / "docs" / "training.md", "yaml")[0])
    options = {name: value for name, value in FAST_OPTIONS["acdc"].items() if "::" not in name}
    run_bundle("train", "acdc", data("acdc"), tmp_path / "run", overlay=tmp_path / "mine.yaml", **options)
    assert json.loads((tmp_path / "run" / "settings.json").read_text())["network"]["architecture"] == "UNet"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []
