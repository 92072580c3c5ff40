"""Process-wide settings for command-line use. They are not applied to a program that imports the package."""

import gc
import logging
import os
import sys
from types import TracebackType

from ..errors import find_user_error_message
from ..runtime.allocator import configure_malloc


def is_monai_cli_process() -> bool:
    """Return whether this process is `python -m monai.bundle`."""
    main_spec = getattr(sys.modules["__main__"], "__spec__", None)
    return main_spec is not None and main_spec.name == "monai.bundle.__main__"


def _print_exception(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
    message = "Interrupted." if issubclass(error_type, KeyboardInterrupt) else find_user_error_message(error)
    if message is None or os.environ.get("SEGBUNDLE_TRACEBACK"):
        sys.__excepthook__(error_type, error, traceback)
    else:
        print(f"Error: {message}", file=sys.stderr)


def configure_cli_process() -> None:
    """Print input errors without a traceback, log to stderr, tune the allocator and skip unnecessary start-up work."""
    sys.excepthook = _print_exception
    os.environ.setdefault("ITK_PYTHON_DEFAULTFACTORYLOADING", "false")  # our readers select their ImageIO explicitly
    configure_malloc()
    gc.freeze()  # imported modules are never garbage, and scanning them takes 0.1 s per full collection
    logger = logging.getLogger("segbundle")
    if not logger.handlers:
        logger.addHandler(logging.StreamHandler())
        logger.setLevel(logging.INFO)
        logger.propagate = False
