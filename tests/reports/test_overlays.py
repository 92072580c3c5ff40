"""Overlay images: their orientation and their colors."""

import io

import numpy as np
import pytest
from PIL import Image, ImageColor

from shared_networks.datasets.tasks import TASKS
from shared_networks.images.geometry import ImageGeometry, Scan
from shared_networks.reports.overlays import CLASS_PALETTE, ERROR_COLORS, PANEL_SIZE, render_overlay

SHAPE = (24, 24, 24)  # RAS axes, so that one voxel is 10 pixels wide
AIR_SCAN = Scan("air", np.full((*SHAPE, 1), -1000, np.int16), ImageGeometry(SHAPE, np.eye(4)))


def make_corner_mask(class_index):
    """A cube in the right, anterior, superior corner."""
    classes = np.zeros((*SHAPE, 1), np.uint8)
    classes[16:22, 16:22, 16:22] = class_index
    return classes


def render_pixels(classes, ground_truth=None):
    jpeg = render_overlay(AIR_SCAN, classes, ground_truth, TASKS["synapse"])
    return np.asarray(Image.open(io.BytesIO(jpeg)))


def blend_with_black(color):
    return pytest.approx([channel / 2 for channel in ImageColor.getrgb(color)], abs=8)


@pytest.mark.parametrize("panel_index", [0, 1, 2], ids=["axial", "coronal", "sagittal"])
def test_right_anterior_superior_corner_is_at_the_top_left(panel_index):
    pixels = render_pixels(make_corner_mask(2))
    panel = pixels[:, panel_index * PANEL_SIZE : (panel_index + 1) * PANEL_SIZE]

    assert panel[50, 50].tolist() == blend_with_black(CLASS_PALETTE[1])
    assert panel[[50, 190, 190], [190, 50, 190]].max() < 8


@pytest.mark.parametrize(
    ("predicted_class", "true_class", "error_name"),
    [(0, 1, "false negative"), (1, 0, "false positive"), (1, 2, "wrong class")],
)
def test_second_row_shows_the_error_type(predicted_class, true_class, error_name):
    pixels = render_pixels(make_corner_mask(predicted_class), make_corner_mask(true_class))

    assert pixels[PANEL_SIZE + 50, 50].tolist() == blend_with_black(ERROR_COLORS[error_name])


def test_empty_mask_is_rendered_without_color():
    pixels = render_pixels(make_corner_mask(0))

    assert pixels.shape == (PANEL_SIZE, 3 * PANEL_SIZE, 3)
    assert np.ptp(pixels, axis=2).max() < 8
