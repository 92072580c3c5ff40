"""The migration of state dict keys."""

import io
import tarfile

import pytest
import torch
from helpers import ROOT

from shared_networks import GETNet, ShiftTransUNet
from shared_networks.networks import getnet, shift_transunet
from shared_networks.networks.metadata_buffer import decode_metadata
from shared_networks.schemas.parameter_names import migrate_parameter_name

GETNET_VARIANTS = [*getnet.PRESETS.values(), {"fusion": "learned"}, {"gns_units": ["bn+relu"] * 3}]
SHIFT_TRANSUNET_VARIANTS = [*shift_transunet.PRESETS.values(), {"fuse_deepest": False}, {"skips": "plain"}]


@pytest.mark.parametrize(
    ("network_class", "arguments"),
    [(GETNet, arguments) for arguments in GETNET_VARIANTS]
    + [(ShiftTransUNet, arguments) for arguments in SHIFT_TRANSUNET_VARIANTS],
)
def test_present_names_are_unchanged(network_class, arguments):
    with torch.device("meta"):
        names = list(network_class(**arguments).state_dict())
    assert [migrate_parameter_name(name) for name in names] == names


@pytest.mark.parametrize("version", ["0.1.0", "0.3.0"])
@pytest.mark.parametrize(("task", "network_class"), [("brats", GETNet), ("synapse", ShiftTransUNet)])
def test_plain_class_loads_released_weights_strictly(version, task, network_class):
    with tarfile.open(ROOT / "tests" / "fixtures" / "releases" / f"{version}.tar.xz") as archive:
        state = torch.load(io.BytesIO(archive.extractfile(f"{version}/runs/{task}/model.pt").read()))
    stored_names = list(state)
    network = network_class(**decode_metadata(state["card"]).network.arguments)
    network.load_state_dict(state, strict=True)
    assert list(state) == stored_names
    assert network.state_dict().keys() != state.keys()
    # Layers have been renamed but not reordered, so the position of a tensor identifies it.
    actual = [tensor for name, tensor in network.state_dict().items() if name != "card"]
    expected = [tensor for name, tensor in state.items() if name != "card"]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
