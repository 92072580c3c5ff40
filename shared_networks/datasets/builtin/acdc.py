"""ACDC: the ventricles and myocardium in short-axis cine MRI."""

from ...schemas.task import Task
from ..definition import DatasetDefinition, Ellipsoid, PhantomDefinition
from ..label_rules import AnatomyRule, is_closer, is_concentric, is_more_exposed, is_wider

TASK = Task(
    name="acdc",
    channels=["cine MRI"],
    classes=["right ventricle", "myocardium", "left ventricle"],
    label_schemes={"acdc": [1, 2, 3]},
    plane="acquired",
    has_time_axis=True,
    patient_pattern=r"(?:^|/)patient(\d+)(?:_[^/]*)?$",
    patient_id_format="patient{:03d}",
)

SYNONYMS = {
    "right ventricle": [
        "rv",
        "rvc",
        "rvbp",
        "rv blood pool",
        "right ventricular cavity",
        "heart ventricle right",
        "right ventricle of heart",
    ],
    "myocardium": ["myo", "mlv", "lvm", "lv myocardium", "left ventricular myocardium", "heart myocardium"],
    "left ventricle": [
        "lv",
        "lvc",
        "lvbp",
        "lv blood pool",
        "left ventricular cavity",
        "heart ventricle left",
        "left ventricle of heart",
    ],
}

PHANTOM = PhantomDefinition(
    ellipsoids=[
        Ellipsoid(0, (0, 0, 0), (0.92, 0.85, 9), (70,)),
        Ellipsoid(1, (-0.28, -0.08, 0), (0.32, 0.42, 1.3), (170,)),
        Ellipsoid(2, (0.12, 0.05, 0), (0.38, 0.38, 1.3), (25,)),
        Ellipsoid(3, (0.12, 0.05, 0), (0.23, 0.23, 1.1), (220,)),
    ],
    shape=(60, 64, 6),
    affine_diagonal=(-1.5, -1.5, 10.0),
    background_intensity=0,
    image_path="patient{number}/patient{number}_frame{frame:02d}",
    label_path="patient{number}/patient{number}_frame{frame:02d}_gt",
    demo_options={"epochs": 14, "patch_size": [64, 64]},
    frame_scales={1: 1.0, 9: 0.78},  # end-diastole and end-systole
)

ANATOMY_RULES = [
    AnatomyRule(is_more_exposed, ("myocardium", "left ventricle")),
    AnatomyRule(is_more_exposed, ("right ventricle", "left ventricle")),
    AnatomyRule(is_concentric, ("myocardium", "left ventricle")),
    AnatomyRule(is_wider, ("myocardium", "left ventricle")),
    AnatomyRule(is_closer, ("myocardium", "left ventricle", "right ventricle")),
    AnatomyRule(is_closer, ("left ventricle", "myocardium", "right ventricle")),
]

DATASET = DatasetDefinition(TASK, SYNONYMS, PHANTOM, ANATOMY_RULES)
