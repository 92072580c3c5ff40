"""Render masks over slices of their scan as JPEG images. All functions are thread-safe."""

import io
from collections.abc import Sequence

import nibabel as nib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..datasets.tasks import Task
from ..images.geometry import Scan, compute_standard_orientation, reorient_scan
from ..metrics.overlap import Box, find_joint_bounding_box

CLASS_PALETTE = (
    "#e6194b",
    "#3cb44b",
    "#4363d8",
    "#ffe119",
    "#f58231",
    "#42d4f4",
    "#f032e6",
    "#9a6324",
    "#bfef45",
    "#469990",
    "#dcbeff",
    "#800000",
)
ERROR_COLORS = {"false negative": "#00b4ff", "false positive": "#ff3c00", "wrong class": "#ffe600"}
PANEL_SIZE = 240  # pixels
MASK_OPACITY = 130  # of 255
JPEG_QUALITY = 80
CT_WINDOW_HU = (-160.0, 240.0)
MR_WINDOW_PERCENTILES = (1, 99.5)
CROP_RADIUS_FRACTION = 0.7  # of the longer side of the foreground's bounding box
OPPOSITE_AXIS_CODES = dict(zip("LRAPSI", "RLPAIS", strict=True))


def _render_axis_code_tiles() -> dict[str, Image.Image]:
    font = ImageFont.load_default(13)
    tiles = {}
    for axis_code in OPPOSITE_AXIS_CODES:
        tiles[axis_code] = Image.new("RGB", (14, 16))
        ImageDraw.Draw(tiles[axis_code]).text((3, 0), axis_code, "white", font)
    return tiles


# FreeType is not thread-safe, so all text is rendered once, under the import lock.
AXIS_CODE_TILES = _render_axis_code_tiles()


def get_class_colors(task: Task) -> dict[str, str]:
    """Return the hexadecimal color of each foreground class, by class name."""
    return {name: CLASS_PALETTE[index % len(CLASS_PALETTE)] for index, name in enumerate(task.classes)}


def _get_display_channel(scan: Scan, task: Task) -> np.ndarray:
    """Return the (X, Y, Z) volume to display: contrast-enhanced T1 if the task has it, otherwise the first."""
    return scan.voxels[..., task.display_channel_index]


def _compute_intensity_window(sample: np.ndarray, task: Task) -> tuple[float, float]:
    """Return the intensities that are displayed as black and as white."""
    if task.is_ct:
        return CT_WINDOW_HU
    lower, upper = np.percentile(sample, MR_WINDOW_PERCENTILES)
    return lower, upper


def _apply_intensity_window(plane: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    lower, upper = window
    normalized = (plane.astype(np.float32) - lower) / max(upper - lower, 1e-20)
    return (255 * normalized.clip(0, 1)).astype(np.uint8)


def _render_panel(
    intensities: np.ndarray, labels: np.ndarray, colors: Sequence[str], spacing: np.ndarray, axis_codes: Sequence[str]
) -> Image.Image:
    """Render one slice, with its physical aspect ratio, into a square of `PANEL_SIZE` pixels.

    Args:
        intensities: uint8 of shape (H, W).
        labels: uint8 of shape (H, W). The value 0 is transparent, and the value i gets `colors[i - 1]`.
        colors: Hexadecimal colors.
        spacing: Pixel height and width in millimeters.
        axis_codes: The anatomical directions of down and of right, such as ("P", "L").
    """
    extent_mm = spacing * intensities.shape
    height, width = np.maximum(1, np.round(extent_mm * PANEL_SIZE / extent_mm.max())).astype(int).tolist()
    image = Image.fromarray(intensities).resize((width, height), Image.Resampling.BILINEAR).convert("RGB")

    label_image = Image.fromarray(np.ascontiguousarray(labels)).resize((width, height), Image.Resampling.NEAREST)
    alpha = label_image.point([0] + [MASK_OPACITY] * 255)
    label_image.putpalette(bytes.fromhex("000000" + "".join(color.removeprefix("#") for color in colors)))
    image.paste(label_image.convert("RGB"), mask=alpha)

    panel = Image.new("RGB", (PANEL_SIZE, PANEL_SIZE))
    panel.paste(image, ((PANEL_SIZE - width) // 2, (PANEL_SIZE - height) // 2))
    down, right = axis_codes
    middle = PANEL_SIZE // 2 - 8
    end = PANEL_SIZE - 17
    panel.paste(AXIS_CODE_TILES[OPPOSITE_AXIS_CODES[down]], (middle, 1))
    panel.paste(AXIS_CODE_TILES[down], (middle, end))
    panel.paste(AXIS_CODE_TILES[OPPOSITE_AXIS_CODES[right]], (3, middle))
    panel.paste(AXIS_CODE_TILES[right], (end, middle))
    return panel


def _encode_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def _find_square_crop(label_planes: Sequence[np.ndarray], spacing: np.ndarray) -> Box:
    """Return a physically square crop around the foreground of all (H, W) planes, or no crop if they are empty."""
    box = find_joint_bounding_box(*label_planes)
    longer_side_mm = max((extent.stop - extent.start) * step for extent, step in zip(box, spacing, strict=True))
    if longer_side_mm == 0:
        return (slice(None), slice(None))
    crop = []
    for extent, step in zip(box, spacing, strict=True):
        center = (extent.start + extent.stop) / 2
        radius = CROP_RADIUS_FRACTION * longer_side_mm / step
        crop.append(slice(max(0, round(center - radius)), round(center + radius)))
    return tuple(crop)


def render_side_by_side(scan: Scan, class_volumes: Sequence[np.ndarray], task: Task) -> list[bytes]:
    """Render one JPEG per volume, each of the slice where the first volume has the most foreground.

    Args:
        scan: The image, with voxels of shape (X, Y, Z, C).
        class_volumes: Class indices on the grid of `scan`, each uint8 of shape (X, Y, Z, 1).
        task: Provides the classes, the slice plane and the intensity window.
    """
    orientation = compute_standard_orientation(scan.geometry, task.plane)
    reoriented = reorient_scan(scan, orientation)
    masks = [nib.apply_orientation(volume[..., 0], orientation) for volume in class_volumes]  # (slice, row, column)
    slice_index = int(np.count_nonzero(masks[0], axis=(1, 2)).argmax())
    label_planes = [mask[slice_index] for mask in masks]

    spacing = reoriented.geometry.spacing[1:]
    crop = _find_square_crop(label_planes, spacing)
    image_plane = _get_display_channel(reoriented, task)[slice_index]
    intensities = _apply_intensity_window(image_plane[crop], _compute_intensity_window(image_plane, task))
    colors = list(get_class_colors(task).values())
    axis_codes = nib.aff2axcodes(reoriented.geometry.affine)[1:]
    panels = [_render_panel(intensities, labels[crop], colors, spacing, axis_codes) for labels in label_planes]
    return [_encode_jpeg(panel) for panel in panels]


def _find_display_slices(masks: Sequence[np.ndarray]) -> list[int]:
    """Return, per axis, the index of the slice with the most foreground in the union of `masks`, or the middle."""
    box = find_joint_bounding_box(*masks)
    foreground = masks[0][box] > 0
    for mask in masks[1:]:
        foreground |= mask[box] > 0
    if foreground.size == 0:
        return [length // 2 for length in masks[0].shape]
    slice_indices = []
    for axis, other_axes in enumerate([(1, 2), (0, 2), (0, 1)]):
        voxel_counts = foreground.sum(axis=other_axes, dtype=np.int32)
        slice_indices.append(box[axis].start + int(voxel_counts.argmax()))
    return slice_indices


def _extract_plane(volume: np.ndarray, axis: int, index: int) -> np.ndarray:
    """Return a view of one plane of a (slice, row, column) volume. The slice axis is displayed from bottom to top."""
    plane = np.moveaxis(volume, axis, 0)[index]
    return plane if axis == 0 else plane[::-1]


def _classify_errors(prediction: np.ndarray, ground_truth: np.ndarray) -> np.ndarray:
    """Return 0 where two class maps agree, and otherwise the 1-based index of the error in `ERROR_COLORS`."""
    conditions = [prediction == ground_truth, prediction == 0, ground_truth == 0]
    return np.select(conditions, [0, 1, 2], default=3).astype(np.uint8)


def render_overlay(scan: Scan, classes: np.ndarray, ground_truth: np.ndarray | None, task: Task) -> bytes:
    """Render a JPEG of three orthogonal slices of the first frame, in radiological orientation.

    Args:
        scan: The image, possibly subsampled by `scan.stride`.
        classes: Predicted class indices at full resolution, uint8 of shape (X, Y, Z, frames).
        ground_truth: Class indices of the same shape. If present, a second row shows the errors.
        task: Provides the classes, the slice plane and the intensity window.
    """
    orientation = compute_standard_orientation(scan.geometry, task.plane)
    reoriented = reorient_scan(scan, orientation)
    image = _get_display_channel(reoriented, task)  # (slice, row, column)
    stride = scan.stride
    volumes = [classes] if ground_truth is None else [classes, ground_truth]
    masks = [nib.apply_orientation(volume[::stride, ::stride, ::stride, 0], orientation) for volume in volumes]

    slice_indices = _find_display_slices(masks)
    window = _compute_intensity_window(image[slice_indices[0], ::2, ::2], task)
    class_colors = list(get_class_colors(task).values())
    slice_code, row_code, column_code = nib.aff2axcodes(reoriented.geometry.affine)
    down_code = OPPOSITE_AXIS_CODES[slice_code]
    panel_axis_codes = [(row_code, column_code), (down_code, column_code), (down_code, row_code)]

    montage = Image.new("RGB", (3 * PANEL_SIZE, len(masks) * PANEL_SIZE))
    for axis, axis_codes in enumerate(panel_axis_codes):
        intensities = _apply_intensity_window(_extract_plane(image, axis, slice_indices[axis]), window)
        label_planes = [_extract_plane(mask, axis, slice_indices[axis]) for mask in masks]
        spacing = np.delete(reoriented.geometry.spacing, axis)
        panel = _render_panel(intensities, label_planes[0], class_colors, spacing, axis_codes)
        montage.paste(panel, (axis * PANEL_SIZE, 0))
        if ground_truth is not None:
            errors = _classify_errors(*label_planes)
            panel = _render_panel(intensities, errors, list(ERROR_COLORS.values()), spacing, axis_codes)
            montage.paste(panel, (axis * PANEL_SIZE, PANEL_SIZE))
    return _encode_jpeg(montage)
