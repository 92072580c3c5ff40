"""Synapse: eight abdominal organs in the CT scans of BTCV."""

from ...schemas.task import Task
from ..definition import DatasetDefinition, Ellipsoid, PhantomDefinition
from ..label_rules import AnatomyRule, is_closer, is_larger, is_largest, is_less_compact

TASK = Task(
    name="synapse",
    channels=["CT"],
    classes=["aorta", "gallbladder", "left kidney", "right kidney", "liver", "pancreas", "spleen", "stomach"],
    label_schemes={
        "btcv": [8, 4, 3, 2, 6, 11, 1, 7],
        "transunet": [1, 2, 3, 4, 5, 6, 7, 8],
        "totalsegmentator": [52, 4, 3, 2, 5, 7, 1, 6],  # version 2, task "total"
    },
    background_values={"btcv": [5, 9, 10, 12, 13], "totalsegmentator": [*range(8, 52), *range(53, 118)]},
    is_ct=True,
    has_laterality=True,
    patient_pattern=r"(?:^|/)(?:img|case)(\d+)$",  # BTCV's img0001 is TransUNet's case0001
    patient_id_format="case{:04d}",
    has_one_case_per_patient=True,
    published_split={
        "train": [5, 6, 7, 9, 10, 21, 23, 24, 26, 27, 28, 30, 31, 33, 34, 37, 39, 40],
        "test": [1, 2, 3, 4, 8, 22, 25, 29, 32, 35, 36, 38],
    },
    array_label_scheme="transunet",
)

SYNONYMS = {
    "left kidney": ["kidney left", "lkid", "kidney l"],
    "right kidney": ["kidney right", "rkid", "kidney r"],
    "gallbladder": ["gall bladder", "gall"],
    "stomach": ["sto"],
}

PHANTOM = PhantomDefinition(
    ellipsoids=[
        Ellipsoid(0, (0, 0, 0), (0.95, 0.8, 9), (-80,)),
        Ellipsoid(5, (-0.48, -0.1, 0.15), (0.33, 0.4, 0.8), (90,)),
        Ellipsoid(2, (-0.25, -0.48, -0.1), (0.15, 0.15, 0.6), (0,)),
        Ellipsoid(8, (0.38, -0.36, 0.2), (0.27, 0.22, 0.7), (-30,)),
        Ellipsoid(7, (0.66, 0.14, 0.2), (0.17, 0.24, 0.7), (130,)),
        Ellipsoid(6, (0.17, 0, -0.1), (0.27, 0.12, 0.6), (50,)),
        Ellipsoid(3, (0.36, 0.46, -0.2), (0.17, 0.18, 0.7), (180,)),
        Ellipsoid(4, (-0.36, 0.48, -0.2), (0.17, 0.18, 0.7), (180,)),
        Ellipsoid(1, (0.02, 0.3, 0), (0.12, 0.12, 9), (250,)),
    ],
    shape=(72, 64, 12),
    affine_diagonal=(-2.0, 2.0, 4.0),
    background_intensity=-1000,
    image_path="img/img{number:04d}",
    label_path="label/label{number:04d}",
    demo_options={"epochs": 24, "patch_size": [64, 64]},
)

ANATOMY_RULES = [
    AnatomyRule(is_largest, ("liver",)),
    AnatomyRule(is_larger, ("liver", "stomach")),
    AnatomyRule(is_larger, ("liver", "right kidney")),
    AnatomyRule(is_larger, ("stomach", "pancreas")),
    AnatomyRule(is_larger, ("stomach", "gallbladder")),
    AnatomyRule(is_larger, ("spleen", "pancreas")),
    AnatomyRule(is_larger, ("right kidney", "gallbladder")),
    AnatomyRule(is_less_compact, ("aorta", "liver")),
    AnatomyRule(is_less_compact, ("aorta", "pancreas")),
    AnatomyRule(is_less_compact, ("aorta", "stomach")),
    AnatomyRule(is_less_compact, ("aorta", "right kidney")),
    AnatomyRule(is_less_compact, ("pancreas", "stomach")),
    AnatomyRule(is_less_compact, ("pancreas", "left kidney")),
    AnatomyRule(is_closer, ("liver", "gallbladder", "spleen")),
    AnatomyRule(is_closer, ("liver", "gallbladder", "right kidney")),
    AnatomyRule(is_closer, ("liver", "right kidney", "left kidney")),
    AnatomyRule(is_closer, ("liver", "stomach", "spleen")),
    AnatomyRule(is_closer, ("aorta", "pancreas", "left kidney")),
    AnatomyRule(is_closer, ("right kidney", "pancreas", "spleen")),
    AnatomyRule(is_closer, ("gallbladder", "pancreas", "aorta")),
    AnatomyRule(is_closer, ("liver", "pancreas", "left kidney")),
    AnatomyRule(is_closer, ("gallbladder", "liver", "stomach")),
    AnatomyRule(is_closer, ("gallbladder", "right kidney", "left kidney")),
    AnatomyRule(is_closer, ("spleen", "left kidney", "right kidney")),
    AnatomyRule(is_closer, ("spleen", "stomach", "liver")),
    AnatomyRule(is_closer, ("left kidney", "spleen", "stomach")),
    AnatomyRule(is_closer, ("left kidney", "spleen", "liver")),
    AnatomyRule(is_closer, ("right kidney", "liver", "spleen")),
    AnatomyRule(is_closer, ("right kidney", "left kidney", "spleen")),
    AnatomyRule(is_closer, ("pancreas", "stomach", "left kidney")),
    AnatomyRule(is_closer, ("pancreas", "stomach", "spleen")),
    AnatomyRule(is_closer, ("stomach", "pancreas", "left kidney")),
    AnatomyRule(is_closer, ("stomach", "spleen", "right kidney")),
]

DATASET = DatasetDefinition(TASK, SYNONYMS, PHANTOM, ANATOMY_RULES)
