"""ShiftTransUNet and GETNet as MONAI bundles."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ._version import __version__

if TYPE_CHECKING:
    from .networks.getnet import GETNet
    from .networks.shift_transunet import ShiftTransUNet
    from .workflows.segmenter import Segmenter

__all__ = ["GETNet", "Segmenter", "ShiftTransUNet", "__version__"]

_MODULE_BY_NAME = {
    "GETNet": ".networks.getnet",
    "ShiftTransUNet": ".networks.shift_transunet",
    "Segmenter": ".workflows.segmenter",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands without a network start without torch."""
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULE_BY_NAME[name], __name__), name)
