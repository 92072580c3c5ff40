import shutil
import zipfile

import pytest
from helpers import BUNDLES, assert_input_error

from shared_networks.bundling.locate import find_bundle
from shared_networks.cli.commands import main
from shared_networks.storage.atomic import open_atomic


@pytest.fixture(scope="module")
def packed_zip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("packed")
    main(["pack", BUNDLES["acdc"], str(directory)])
    return next(directory.iterdir())


def copy_with_member(source, destination, name):
    with zipfile.ZipFile(shutil.copy(source, destination), "a") as archive:
        archive.writestr(zipfile.ZipInfo(name), "modified")
    return destination


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("../outside.txt", "outside its directory"),
        ("/outside.txt", "outside its directory"),
        ("shift_transunet_acdc/LICENSE", "SHA256SUMS"),
        ("other/file.txt", "not a bundle"),
    ],
)
@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_invalid_zip_is_not_extracted(tmp_path, packed_zip, monkeypatch, name, expected):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with assert_input_error("a.zip", expected):
        find_bundle(copy_with_member(packed_zip, tmp_path / "a.zip", name))
    assert list(tmp_path.iterdir()) == [tmp_path / "a.zip"]


@pytest.mark.parametrize("name", [".DS_Store", "__MACOSX/._shift_transunet_acdc"])
def test_finder_metadata_is_ignored(tmp_path, packed_zip, name):
    bundle_root = find_bundle(copy_with_member(packed_zip, tmp_path / "a.zip", name))
    assert bundle_root.name == BUNDLES["acdc"]
    assert (bundle_root / "models" / "model.pt").is_file()


def test_pack_removes_the_temporary_file_of_a_killed_pack(tmp_path, packed_zip):
    with open_atomic(tmp_path / packed_zip.name):
        (temporary_path,) = tmp_path.iterdir()
    (tmp_path / packed_zip.name).rename(temporary_path)
    main(["pack", BUNDLES["acdc"], str(tmp_path)])
    assert list(tmp_path.iterdir()) == [tmp_path / packed_zip.name]
