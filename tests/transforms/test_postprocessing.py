"""The rules that overrule a network's logits."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor

from shared_networks.datasets.tasks import BRATS, SYNAPSE
from shared_networks.transforms.logits import logits_to_classes
from shared_networks.transforms.postprocessing import CleanUpd


def apply_rules(classes, task, rules):
    """Voxels are 0.125 ml."""
    outputs = task.regions.values() or [[index] for index in range(task.output_count)]
    logits = torch.from_numpy(np.stack([np.isin(classes, members) for members in outputs])) * 40.0 - 20
    image = MetaTensor(torch.zeros(1, *classes.shape), affine=np.diag([5.0, 5, 5, 1]))
    return logits_to_classes(CleanUpd(task, rules)({"pred": logits, "image": image})["pred"], task).numpy()


@pytest.mark.parametrize(("voxels", "stays"), [(7, False), (9, True)])
@pytest.mark.parametrize(
    ("task", "name", "index", "instead"), [(SYNAPSE, "gallbladder", 2, 0), (BRATS, "enhancing tumour", 3, 1)]
)
def test_structure_below_min_volume_is_removed(task, name, index, instead, voxels, stays):
    classes = np.zeros((4, 4, 12), np.uint8)
    classes[0, 0, :voxels], classes[1, 1, :2] = index, 1
    expected = classes if stays else np.where(classes == index, instead, classes)
    assert np.array_equal(apply_rules(classes, task, {"least_ml": {name: 1}}), expected)


@pytest.mark.parametrize(
    ("rules", "rows"),
    [({"pieces": "each"}, [0, 6]), ({"pieces": "all"}, [0]), ({"pieces": "all", "keep_ml": 0.4}, [0, 2])],
)
def test_postprocess_removes_non_largest_components(rules, rows):
    classes = np.zeros((2, 8, 8), np.uint8)
    classes[0, 0, :6], classes[0, 2, :4], classes[0, 4, :1], classes[0, 6, :2] = 5, 5, 5, 7
    assert np.array_equal(apply_rules(classes, SYNAPSE, rules), classes * np.isin(np.arange(8), rows)[:, None])


@pytest.mark.parametrize(
    ("task", "name", "index", "instead"), [(SYNAPSE, "gallbladder", 2, 0), (BRATS, "enhancing tumour", 3, 1)]
)
def test_bias_changes_class_only_within_its_margin(task, name, index, instead):
    logits = torch.full((task.output_count, 1, 1, 2), -9.0)
    logits[: 2 if task.regions else 1], logits[2] = 1e-3, torch.tensor([-0.9, -1.1])
    item = {"pred": logits, "image": MetaTensor(torch.zeros(1, 1, 1, 2))}
    assert logits_to_classes(CleanUpd(task, {"favour": {name: 1}})(item)["pred"], task).flatten().tolist() == [
        index,
        instead,
    ]
