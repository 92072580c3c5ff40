"""Baselines built from stock MONAI, SciPy and MedPy, from files to masks or scores.

Each function imports what it needs, so that MedPy's time includes no import of torch.
"""

from pathlib import Path

import fire
import nibabel as nib
import numpy as np

BRATS_REGIONS = ([1, 2, 4], [1, 4], [4])


def _find_channel_files(scans: str) -> dict[str, list[Path]]:
    case_ids = [path.name.removesuffix("_0000.nii.gz") for path in sorted(Path(scans).glob("*_0000.nii.gz"))]
    return {case_id: sorted(Path(scans).glob(f"{case_id}_*")) for case_id in case_ids}


def segment_with_zoo_pipeline(
    scans: str, output_directory: str, mixed: bool = False, device: str = "cpu", num_workers: int = 2, toy: bool = False
) -> None:
    """Run the model zoo's BraTS pipeline: SegResNet on one 240 x 240 x 160 window, or a tiny one if `toy`."""
    import torch
    from monai import data, inferers, transforms
    from monai.networks.nets import SegResNet

    torch.backends.cudnn.benchmark = True
    network = SegResNet(blocks_down=(1, 2, 2, 4), blocks_up=(1, 1, 1), init_filters=16, in_channels=4, out_channels=3)
    network.to(device).eval()
    if mixed and device == "cpu":  # faster with oneDNN; on a GPU the zoo's layout is kept
        network.to(memory_format=torch.channels_last_3d)
    preprocessing = transforms.Compose(
        [transforms.LoadImaged("image"), transforms.NormalizeIntensityd("image", nonzero=True, channel_wise=True)]
    )
    dataset = data.Dataset([{"image": files} for files in _find_channel_files(scans).values()], preprocessing)
    inferer = inferers.SlidingWindowInferer((56, 56, 48) if toy else (240, 240, 160), 1, 0.5)
    save = transforms.SaveImage(output_directory, output_dtype=np.uint8, separate_folder=False, print_log=False)
    for batch in data.DataLoader(dataset, num_workers=num_workers):
        with torch.no_grad(), torch.autocast(device, enabled=mixed):
            logits = data.decollate_batch(inferer(batch["image"].to(device), network))[0]
        regions = logits.sigmoid() > 0.5
        save(torch.where(regions[[2]], 4, torch.where(regions[[0]], 1, torch.where(regions[[1]], 2, 0))))


def segment_with_transunet(scans: str, output_directory: str) -> None:
    """Run TransUNet as its authors test it: one slice at a time in fp32, resized by SciPy."""
    import torch
    from scipy.ndimage import zoom

    from shared_networks.networks.shift_transunet import PRESETS, ShiftTransUNet

    network = ShiftTransUNet(**PRESETS["transunet"]).eval()
    for case_id, (path,) in _find_channel_files(scans).items():
        scan = nib.load(path)
        voxels = (scan.get_fdata(dtype=np.float32).clip(-125, 275) + 125) / 400
        mask = np.zeros(scan.shape, np.uint8)
        scale = 224 / np.array(scan.shape[:2])
        for index in range(scan.shape[2]):
            image = torch.from_numpy(zoom(voxels[..., index], scale, order=3))
            with torch.no_grad():
                classes = network(image[None, None]).softmax(1).argmax(1)
            mask[..., index] = zoom(classes[0].numpy(), 1 / scale, order=0)
        nib.save(nib.Nifti1Image(mask, scan.affine), Path(output_directory, f"{case_id}.nii.gz"))


def score_with_medpy(mask_directory: str, label_directory: str) -> None:
    """Print Dice, HD95, sensitivity and specificity of BraTS's three regions."""
    from medpy.metric import binary

    for path in sorted(Path(mask_directory).glob("*.nii.gz")):
        label = nib.load(Path(label_directory, path.name))
        volumes = np.asanyarray(nib.load(path).dataobj), np.asanyarray(label.dataobj)
        for region in BRATS_REGIONS:
            pair = [np.isin(volume, region) for volume in volumes]
            print(
                binary.dc(*pair),
                binary.hd95(*pair, label.header.get_zooms()),
                binary.sensitivity(*pair),
                binary.specificity(*pair),
            )


if __name__ == "__main__":
    fire.Fire({"zoo": segment_with_zoo_pipeline, "transunet": segment_with_transunet, "medpy": score_with_medpy})
