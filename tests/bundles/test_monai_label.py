"""All three zips in one real MONAI Label server on loopback. `make test-label` builds its environment."""

import json
import os
import shutil
import signal
import subprocess
import time
import urllib.request

import nibabel as nib
import numpy as np
import pytest
import torch
from helpers import BUNDLES, ROOT, find_free_port, read_voxels, run_bundle, save_reoriented_copy

from shared_networks.cli.commands import main
from shared_networks.datasets.tasks import TASKS
from shared_networks.weights.files import read_weights

pytestmark = pytest.mark.slow


class Server:
    def __init__(self, directory, port, process):
        self.process = process
        self.directory = directory
        self.address = f"http://127.0.0.1:{port}"
        self.open = urllib.request.build_opener(urllib.request.ProxyHandler({})).open

    def send_request(self, path, method="GET", content=None, content_type="application/json"):
        headers = {"Content-Type": content_type} if content else {}
        with self.open(
            urllib.request.Request(self.address + path, content, headers, method=method), timeout=300
        ) as response:
            return response.read()

    def upload_file(self, path, method, field, file):
        part_header = (
            f'--boundary\r\nContent-Disposition: form-data; name="{field}"; filename="{file.name}"\r\n\r\n'.encode()
        )
        return self.send_request(
            path,
            method,
            part_header + file.read_bytes() + b"\r\n--boundary--\r\n",
            "multipart/form-data; boundary=boundary",
        )

    def wait_until(self, condition):
        """Poll `condition` until it returns a true value, and return that. The timeout is five minutes."""
        for _ in range(600):
            assert self.process.poll() is None, self.read_log_tail()
            try:
                if result := condition():
                    return result
            except OSError:
                pass
            time.sleep(0.5)
        raise TimeoutError(self.read_log_tail())

    def read_log_tail(self):
        return (self.directory / "server.log").read_text()[-4000:]

    def get_final_training_status(self):
        """Return "DONE" or "ERROR", or None while training is in progress."""
        status = json.loads(self.send_request("/train/"))["status"]
        return status if status in ("DONE", "ERROR") else None


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("label")
    environment = os.environ | {"PATH": f"{ROOT / '.venv-label' / 'bin'}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(
        ["monailabel", "apps", "--download", "--name", "monaibundle", "--output", directory],
        env=environment,
        check=True,
    )
    for bundle in BUNDLES.values():
        main(["pack", bundle, str(directory)])
        shutil.unpack_archive(next(directory.glob(f"{bundle}_v*.zip")), directory / "monaibundle" / "model")
    port = find_free_port()
    (directory / "studies").mkdir()
    command = ["monailabel", "start_server", "--app", "monaibundle", "--studies", "studies"]
    command += ["--host", "127.0.0.1", "--port", str(port)]
    for name, value in {"models": ",".join(BUNDLES.values()), "zoo_source": "local", "sam2": "false"}.items():
        command += ["--conf", name, value]
    with (directory / "server.log").open("w") as log:
        process = subprocess.Popen(
            command, cwd=directory, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        server = Server(directory, port, process)
        server.wait_until(lambda: server.send_request("/info/"))
        yield server
    finally:
        os.killpg(process.pid, signal.SIGKILL)


def test_info_lists_the_label_values_of_the_masks(server):
    info = json.loads(server.send_request("/info/"))
    assert set(info["trainers"]) == set(BUNDLES.values())
    assert info["models"]["getnet_brats"]["labels"] == {"necrotic core": 1, "oedema": 2, "enhancing tumour": 4}
    assert info["models"]["shift_transunet_acdc"]["labels"] == {
        "right ventricle": 1,
        "myocardium": 2,
        "left ventricle": 3,
    }
    organs = {
        "spleen": 1,
        "right kidney": 2,
        "left kidney": 3,
        "gallbladder": 4,
        "liver": 6,
        "stomach": 7,
        "aorta": 8,
        "pancreas": 11,
    }
    assert info["models"]["shift_transunet_synapse"]["labels"] == organs


@pytest.mark.parametrize("task", BUNDLES)
def test_infer_equals_the_command_line_voxel_for_voxel(server, tmp_path, example, task):
    scan = save_reoriented_copy(example(task), task, tmp_path / "scan.nii.gz")
    (tmp_path / "response.nii.gz").write_bytes(
        server.upload_file(f"/infer/{BUNDLES[task]}?output=image", "POST", "file", scan)
    )
    run_bundle("inference", task, scan, tmp_path / "out")
    assert np.allclose(nib.load(tmp_path / "response.nii.gz").affine, nib.load(scan).affine, atol=1e-3)
    assert np.array_equal(read_voxels(tmp_path / "response.nii.gz"), read_voxels(tmp_path / "out" / "scan.nii.gz"))
    assert read_voxels(tmp_path / "response.nii.gz").any()


@pytest.mark.parametrize(("task", "val_split"), [("acdc", 0.34), ("brats", 0.34), ("synapse", 0)])
def test_train_replaces_the_packed_weights_with_fine_tuned_ones(server, tmp_path, data, task, val_split):
    main(["stack", BUNDLES[task], str(data(task)), str(tmp_path)])
    studies = sorted(tmp_path.glob("*.nii.gz"))[:3]
    for study in studies:
        name = study.name.removesuffix(".nii.gz")
        server.upload_file(f"/datastore/?image={name}", "PUT", "file", study)
        server.upload_file(
            f"/datastore/label?image={name}&tag=final", "PUT", "label", tmp_path / "labels" / "final" / study.name
        )
    bundle = server.directory / "monaibundle" / "model" / BUNDLES[task]
    initial_weights = read_weights(bundle / "models")
    initial_bytes = initial_weights.path.read_bytes()
    server.send_request(
        f"/train/{BUNDLES[task]}",
        "POST",
        json.dumps({"max_epochs": 1, "val_split": val_split, "run_id": "run" if val_split else ""}).encode(),
    )
    assert server.wait_until(server.get_final_training_status) == "DONE", server.read_log_tail()
    tuned_weights = read_weights(bundle / "models")
    key = next(key for key in tuned_weights.state if key.startswith("patch_embed") and key.endswith("weight"))
    assert torch.cosine_similarity(initial_weights.state[key].flatten(), tuned_weights.state[key].flatten(), 0) > 0.9
    assert not torch.equal(initial_weights.state[key], tuned_weights.state[key])
    assert next(bundle.glob("runs/*/model_replaced_*.pt")).read_bytes() == initial_bytes
    assert sorted(path.name for path in (bundle / "models").iterdir()) == ["model.pt", "training_images.json"]
    (tmp_path / "response.nii.gz").write_bytes(
        server.upload_file(f"/infer/{BUNDLES[task]}?output=image", "POST", "file", studies[0])
    )
    run_bundle("inference", task, studies[0], tmp_path / "out", ckpt_path=tuned_weights.path)
    assert np.array_equal(read_voxels(tmp_path / "response.nii.gz"), read_voxels(tmp_path / "out" / studies[0].name))
    assert tuned_weights.matches_task(TASKS[task])
    for study in studies:
        server.send_request(f"/datastore/?id={study.name.removesuffix('.nii.gz')}", "DELETE")
