"""The format of weights files."""

import json

import pytest
import torch
from helpers import BUNDLES, assert_input_error

from shared_networks import Segmenter, ShiftTransUNet
from shared_networks.datasets.tasks import ACDC
from shared_networks.weights.files import read_weights

BIAS_KEY = "patch_embed.bias"


def test_plain_class_loads_the_file_strictly(trained):
    state = torch.load(trained("acdc"), weights_only=True)
    network = ShiftTransUNet(**read_weights(trained("acdc")).metadata.network.arguments)
    network.load_state_dict(state, strict=True)
    torch.testing.assert_close(network.state_dict(), state, rtol=0, atol=0)


def test_checkpoint_loads_without_running_code(trained):
    assert torch.load(trained("acdc").with_name("checkpoint.pt"), weights_only=True)["format"] == 2


def test_file_contains_no_patient_id(trained):
    assert b"patient9" in trained("acdc").with_name("split.json").read_bytes()
    assert b"patient9" not in trained("acdc").read_bytes()


def set_future_format(state):
    metadata = json.loads(state["card"].numpy().tobytes()) | {"format": 99}
    return state | {"card": torch.tensor(list(json.dumps(metadata).encode()), dtype=torch.uint8)}


@pytest.mark.parametrize(
    ("modify_state", "expected_text"),
    [
        (lambda state: {f"module.{key}": value for key, value in state.items()}, "module."),
        (lambda state: {"model": state}, "bare state dict"),
        (lambda state: {key: value for key, value in state.items() if key != BIAS_KEY}, BIAS_KEY),
        (lambda state: state | {BIAS_KEY: state[BIAS_KEY] / 0}, "non-finite"),
        (set_future_format, "version 99"),
        (lambda state: state | {"card": state["card"][:-9]}, "damaged 'card'"),
        (lambda state: state | {"hook": ACDC}, "not safe"),
    ],
)
def test_invalid_state_dict_is_rejected(tmp_path, trained, modify_state, expected_text):
    torch.save(modify_state(torch.load(trained("acdc"))), tmp_path / "invalid.pt")
    with assert_input_error("invalid.pt", expected_text):
        Segmenter(BUNDLES["acdc"], ckpt_path=tmp_path / "invalid.pt")


def test_flipped_bit_is_detected(tmp_path, trained):
    content = bytearray(trained("acdc").read_bytes())
    kernel = torch.load(trained("acdc"))["patch_embed.weight"]
    content[content.index(kernel.numpy().tobytes())] ^= 1
    (tmp_path / "flipped.pt").write_bytes(content)
    with assert_input_error("flipped.pt", "damaged"):
        read_weights(tmp_path / "flipped.pt")
