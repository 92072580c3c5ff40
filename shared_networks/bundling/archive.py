"""Write, verify and extract the zip file of a bundle."""

import hashlib
import io
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

from ..errors import InputError
from ..storage.hashing import hash_files

CHECKSUM_FILE = "SHA256SUMS"
MAX_EXTRACTED_BYTES = 1 << 32


def build_archive(root_name: str, files: Mapping[str, bytes]) -> bytes:
    """Return a reproducible zip file with `files` and their checksums in the top-level directory `root_name`."""
    checksums = "".join(f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in sorted(files.items()))
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted({**files, CHECKSUM_FILE: checksums.encode()}.items()):
            member = zipfile.ZipInfo(f"{root_name}/{name}")  # has a constant timestamp
            member.external_attr = 0o100644 << 16  # a regular file with mode 644
            archive.writestr(member, content, zipfile.ZIP_DEFLATED, compresslevel=1)
    return buffer.getvalue()


def _is_finder_metadata(name: str) -> bool:
    return name.startswith("__MACOSX/") or name == ".DS_Store"


def _is_unsafe_path(name: str) -> bool:
    path = PurePosixPath(name)
    return path.is_absolute() or ".." in path.parts or "\\" in name or ":" in name


def _verify_checksums(archive: zipfile.ZipFile, root_name: str, path: Path) -> None:
    members = set(archive.namelist())
    if f"{root_name}/{CHECKSUM_FILE}" not in members:
        return
    for line in archive.read(f"{root_name}/{CHECKSUM_FILE}").decode().splitlines():
        expected, _, name = line.partition("  ")
        member = f"{root_name}/{name}"
        if member not in members or hashlib.sha256(archive.read(member)).hexdigest() != expected:
            raise InputError(
                f"{path} has a missing or modified {name}: it does not match {CHECKSUM_FILE}. Pack or copy it again."
            )


def _validate_archive(archive: zipfile.ZipFile, path: Path) -> str:
    """Check the paths, size and checksums of the members, and return the name of the top-level directory."""
    names = [name for name in archive.namelist() if not _is_finder_metadata(name)]
    for name in names:
        if _is_unsafe_path(name):
            raise InputError(f"{path} contains {name!r}, a path outside its directory. It was not extracted.")
    root_names = sorted({name.split("/")[0] for name in names})
    if len(root_names) != 1 or f"{root_names[0]}/configs/inference.json" not in names:
        raise InputError(f"{path} is not a bundle: it needs one top-level directory with configs/inference.json.")
    if sum(member.file_size for member in archive.infolist()) > MAX_EXTRACTED_BYTES:
        raise InputError(f"{path} would extract to more than the limit of {MAX_EXTRACTED_BYTES >> 30} GB.")
    _verify_checksums(archive, root_names[0], path)
    return root_names[0]


def _extract_atomically(archive: zipfile.ZipFile, directory: Path) -> None:
    directory.parent.mkdir(parents=True, exist_ok=True)
    temporary_directory = Path(tempfile.mkdtemp(dir=directory.parent, prefix="."))
    try:
        archive.extractall(temporary_directory)
        temporary_directory.rename(directory)
    except OSError:
        if not directory.exists():  # otherwise another process extracted it first
            raise
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def extract_bundle(path: Path) -> Path:
    """Extract a zip file into the user's cache, once per content hash, and return the bundle's directory."""
    cache_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    directory = cache_root / "segbundle" / hash_files([path])
    try:
        with zipfile.ZipFile(path) as archive:
            root_name = _validate_archive(archive, path)
            if not directory.exists():
                _extract_atomically(archive, directory)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a valid zip file: {error}. Copy it again.") from error
    return directory / root_name
