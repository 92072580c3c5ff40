"""A `Compose` of transforms that a config lists by reference."""

from collections.abc import Sequence
from typing import Any

from monai.transforms import Compose


class EnabledCompose(Compose):
    """Compose `transforms` without the None that MONAI gives for a reference to a `_disabled_` component."""

    def __init__(self, transforms: Sequence[Any], **kwargs: Any) -> None:
        super().__init__([transform for transform in transforms if transform is not None], **kwargs)
