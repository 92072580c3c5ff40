"""Files of `torch.save`, written atomically and read without running any code."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from ..errors import InputError
from ..storage.atomic import write_bytes


def serialize_tensors(content: Any) -> bytes:
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def save_tensors(path: Path, content: Any) -> None:
    write_bytes(path, serialize_tensors(content))


def load_tensors(path: Path) -> Any:
    """Load a file whose checksums match, and that holds nothing but tensors and plain values."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise ValueError("its checksums do not match")
        return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except pickle.UnpicklingError as error:
        raise InputError(f"{path} holds more than tensors, so it is not safe to load. Use a run's model.pt.") from error
    except (zipfile.BadZipFile, RuntimeError, ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged or is not a weights file: {error}. Copy it again.") from error
