"""BraTS: three nested glioma regions in four MRI sequences."""

from ...schemas.task import Task
from ..definition import DatasetDefinition, Ellipsoid, PhantomDefinition
from ..label_rules import AnatomyRule, is_more_exposed, is_wider

# Both pediatric releases name their cases alike. Only the directory of the 2023 download tells them apart.
PEDIATRIC_PATTERN = r"^(?!.*BraTS.?2023.?PED).*BraTS-PED-\d+"
PEDIATRIC_EXPLANATION = (
    "BraTS-PED changed its label values in 2024 but not its file names. Put a dataset.json above the cases, with "
    '{"labels": {"enhancing tumor": 1, "non-enhancing tumor": 2, "cystic component": 3, "edema": 4}} for 2024 or '
    'later, or {"labels": {"necrosis": 1, "edema": 2, "enhancing tumor": 3}} for 2023.'
)

TASK = Task(
    name="brats",
    channels=["t1", "t1ce", "t2", "flair"],
    classes=["necrotic core", "oedema", "enhancing tumour"],
    label_schemes={"2021": [1, 2, 4], "2023": [1, 2, 3], "decathlon": [2, 1, 3]},
    regions={"whole tumour": [1, 2, 3], "tumour core": [1, 3], "enhancing tumour": [3]},
    region_classes=[2, 1, 3],
    visit_pattern=r"(BraTS-\w+-\d+)-\d{3}",
    label_scheme_by_suffix={"t1n": "2023", "t2f": "2023"},
    stacked_case_pattern=r"BRATS_\d{3}",  # the Medical Segmentation Decathlon
    stacked_channels=["flair", "t1", "t1ce", "t2"],
    stacked_label_scheme="decathlon",
    misnamed_label_prefixes=["W39_"],  # case 355 of BraTS 2020
    class_parts={"necrotic core": ["cystic component"]},
    undeclared_label_patterns={PEDIATRIC_PATTERN: PEDIATRIC_EXPLANATION},
)

SYNONYMS = {
    "t1": ["t1n", "t1w", "t1 pre"],
    "t1ce": ["t1c", "t1gd", "t1 gd", "t1 ce", "t1 post"],
    "t2": ["t2w"],
    "flair": ["t2f", "t2 flair", "fla"],
    "necrotic core": [
        "non enhancing tumor",
        "necrosis",
        "necrotic",
        "ncr",
        "ncr net",
        "netc",
        "necrotic tumor core",
        "non enhancing",
        "non enhancing and necrosis",
        "non enhancing tumor core",
        "necrotic and non enhancing tumor core",
        "net",
    ],
    "oedema": ["edema", "ed", "peritumoral edema", "snfh", "surrounding non enhancing flair hyperintensity"],
    "cystic component": ["cyst", "cc"],
    "enhancing tumour": ["enhancing tumor", "enhancing", "enhancing tissue", "et"],
    "whole tumour": ["whole tumor", "wt"],
    "tumour core": ["tumor core", "tc"],
}

PHANTOM = PhantomDefinition(
    ellipsoids=[
        Ellipsoid(0, (0, 0, 0), (0.9, 0.95, 0.9), (300, 320, 260, 240)),
        Ellipsoid(0, (-0.45, 0.2, 0), (0.12, 0.35, 0.2), (120, 130, 600, 90)),
        Ellipsoid(2, (0.2, -0.1, 0.05), (0.5, 0.55, 0.5), (260, 290, 430, 500)),
        Ellipsoid(3, (0.2, -0.1, 0.05), (0.34, 0.36, 0.33), (240, 620, 380, 400)),
        Ellipsoid(1, (0.2, -0.1, 0.05), (0.17, 0.18, 0.17), (170, 180, 520, 330)),
    ],
    shape=(52, 56, 48),
    affine_diagonal=(-1.0, -1.0, 1.0),
    background_intensity=0,
    image_path="Phantom_{number}/Phantom_{number}_{channel}",
    label_path="Phantom_{number}/Phantom_{number}_seg",
    demo_options={"epochs": 6, "patch_size": [32, 32, 32], "patches_per_case": 12},
)

ANATOMY_RULES = [
    AnatomyRule(is_more_exposed, ("oedema", "necrotic core")),
    AnatomyRule(is_more_exposed, ("oedema", "enhancing tumour")),
    AnatomyRule(is_wider, ("oedema", "necrotic core")),
    AnatomyRule(is_wider, ("oedema", "enhancing tumour")),
]

DATASET = DatasetDefinition(TASK, SYNONYMS, PHANTOM, ANATOMY_RULES)
