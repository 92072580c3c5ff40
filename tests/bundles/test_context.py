"""A 2D network whose input includes a slice's neighbors."""

import numpy as np
import pytest
import torch
from helpers import FAST_3D_OPTIONS, assert_input_error, open_training, run_bundle
from monai.data import MetaTensor

from shared_networks import ShiftTransUNet
from shared_networks.inference.inferers import BatchedSliceInferer

NARROW = {"width": 8, "blocks": [1, 1, 1], "mixer_width": 24, "decoder_widths": [8] * 5, "branch_width": 8}


@pytest.mark.parametrize(("slice_count", "context", "channel_count"), [(1, 1, 1), (5, 2, 1), (7, 1, 2)])
def test_inference_gives_each_slice_its_neighbors(slice_count, context, channel_count):
    network = torch.nn.Conv2d(3 * channel_count, 2, 1)
    volume = torch.randn(2 * channel_count, slice_count, 16, 16)
    logits = BatchedSliceInferer(channel_count, context=context, batch_size=3)(volume[None], network)[0]
    for frame, result in zip(volume.split(channel_count), logits.split(2), strict=True):
        for index in range(slice_count):
            neighbor_indices = [max(index - context, 0), index, min(index + context, slice_count - 1)]
            network_input = torch.stack([channel[neighbor] for channel in frame for neighbor in neighbor_indices])
            torch.testing.assert_close(result[:, index], network(network_input).half(), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize(("gap", "distance"), [(2.2, 3), (2.3999, 2), (3, 2), (4, 2), (4.001, 2), (5, 1), (20, 1)])
def test_neighbor_distance_in_millimeters_is_independent_of_the_slice_gap(gap, distance):
    volume = MetaTensor(torch.arange(9.0).view(1, 9, 1, 1), affine=torch.tensor([-gap, 1, 1, 1.0]).diag())
    network = torch.nn.Conv2d(3, 3, 1, bias=False)
    torch.nn.init.dirac_(network.weight)
    network_input = BatchedSliceInferer(1, context=2, spacing=[3, 1, 1])(volume[None], network)
    assert network_input[0, :, 4, 0, 0].tolist() == [4 - distance, 4, 4 + distance]


def test_context_is_rejected_for_a_3d_network(tmp_path, data):
    with assert_input_error("context", "3D"):
        run_bundle("train", "brats", data("brats"), tmp_path / "out", **FAST_3D_OPTIONS, context=1)
    assert not (tmp_path / "out").exists()


def test_context_is_rejected_for_single_slice_weights(tmp_path, data):
    with assert_input_error("context is 1", "single slices"):
        run_bundle("inference", "acdc", data("acdc"), tmp_path / "out", context=1)
    assert not (tmp_path / "out").exists()


def test_resume_rejects_masks_of_another_context(tmp_path, data):
    scan = next(data("synapse").rglob("img*.nii.gz"))
    run_bundle("inference", "synapse", scan, tmp_path, report=False)
    run_bundle("inference", "synapse", scan, tmp_path, report=False, resume=True, context=2)
    with assert_input_error("another scan, weights or options"):
        run_bundle("inference", "synapse", scan, tmp_path, report=False, resume=True, context=0)


def sample_slice_indices(output_directory, data, gap):
    """Return the slice index of each input channel and of the label, for 200 training samples."""
    spacing = [3 * 4 / gap, 1.5, 1.5]  # the phantoms' slices are 4 mm apart
    workflow = open_training("synapse", data, output_directory, context=2, **{"train::dataset::spacing": spacing})
    dataset = workflow.parser.get_parsed_content("train::dataset")
    get_array = dataset.cache.get_array

    def get_index_array(entry, name):
        array = get_array(entry, name)
        slice_indices = np.arange(array.shape[1], dtype=array.dtype)[:, None, None]
        return array if name == "class_locations" else np.broadcast_to(slice_indices, array.shape)

    dataset.cache.get_array = get_index_array
    samples = map(dataset.__getitem__, range(200))
    return np.array([[*sample["image"].amax((1, 2)).tolist(), sample["label"].max()] for sample in samples]).T


@pytest.mark.parametrize(("gap", "expected"), [(3, {0, 1, 2, 3}), (6, {0, 1, 2})])
def test_training_stacks_slices_as_inference_does(tmp_path, data, gap, expected):
    previous, center, following, label = sample_slice_indices(tmp_path, data("synapse"), gap)
    assert (previous <= center).all()
    assert (center == label).all()
    assert (center <= following).all()
    assert set(np.maximum(center - previous, following - center)) == expected


def test_a_three_slice_network_rejects_one_slice():
    with pytest.raises(ValueError, match=r"takes \(batch, 3,"):
        ShiftTransUNet(3, 4, **NARROW)(torch.randn(1, 1, 32, 32))
