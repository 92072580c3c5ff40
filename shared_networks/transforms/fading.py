"""An augmentation that turns enhancing gliomas into non-enhancing ones."""

from ..datasets.tasks import BRATS, Task
from ..errors import InputError
from ..schemas.recipe import Recipe
from .augmentation.batch_selection import Batch, BatchSelection
from .augmentation.filters import apply_gaussian_blur

T1_CHANNEL, T1CE_CHANNEL = BRATS.contrast_channel_indices
CORE_CLASS = BRATS.classes.index("necrotic core") + 1
ENHANCING_CLASS = BRATS.classes.index("enhancing tumour") + 1


class RandomFading:
    """Remove the enhancement of a sample's tumour, in place, and relabel the enhancing class as the rest of the core.

    Most low-grade gliomas look like this and are labelled like this. In and around the tumour, T1ce is clipped to a
    random linear function of T1. Its darker voxels, and the vessels elsewhere, do not change.
    """

    def __init__(self, task: Task, probability: float = Recipe.fade) -> None:
        if probability and task.get_identity() != BRATS.get_identity():
            raise InputError(f"fade is {probability}, but needs BraTS's sequences and classes. Set it to 0.")
        self.probability = probability

    def __call__(self, batch: Batch) -> Batch:
        selection = BatchSelection.from_probability(batch, self.probability)
        if not selection:
            return batch
        image = batch["image"][selection.rows]
        label = batch["label"][selection.rows]
        t1, t1ce = image[:, T1_CHANNEL], image[:, T1CE_CHANNEL]
        per_sample = [1] * (t1.dim() - 1)
        gains = selection.sample_uniform(0.6, 1.0, *per_sample)
        offsets = selection.sample_uniform(-0.2, 0.2, *per_sample)
        gain, offset = selection.to_tensor([gains, offsets])
        enhancement = (t1ce - gain * t1 - offset).relu_() * (t1ce != 0)
        blurred_tumour = apply_gaussian_blur((label[:, None] > 0).float(), selection.sample_uniform(1, 2, 1))
        t1ce -= blurred_tumour[:, 0, 0].mul_(3).clamp_(max=1) * enhancement
        batch["image"][selection.rows] = image
        batch["label"][selection.rows] = label.masked_fill_(label == ENHANCING_CLASS, CORE_CLASS)
        return batch
