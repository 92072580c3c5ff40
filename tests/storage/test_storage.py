import subprocess
import sys

import pytest
from helpers import ROOT, assert_input_error

from shared_networks.errors import InputError, find_user_error_message
from shared_networks.storage.atomic import open_atomic, remove_temporary_files
from shared_networks.storage.documents import read_config
from shared_networks.storage.hashing import hash_files
from shared_networks.storage.tables import read_csv, write_csv


def test_failed_write_preserves_the_previous_file(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with pytest.raises(ZeroDivisionError), open_atomic(path) as file:
        file.write(b"new")
        raise ZeroDivisionError
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


def test_only_the_temporary_files_of_the_target_are_removed(tmp_path):
    program = (
        "import os, pathlib, sys\n"
        "from shared_networks.storage.atomic import open_atomic\n"
        "with open_atomic(pathlib.Path(sys.argv[1])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "killed"], cwd=ROOT, check=True)
    assert len(list(tmp_path.glob(".*.partial"))) == 1
    with open_atomic(tmp_path / "concurrent"):
        remove_temporary_files(tmp_path / "killed")
    assert list(tmp_path.iterdir()) == [tmp_path / "concurrent"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("a.yaml", "a: 1\nb: 2\na: 3\n", "'a' occurs twice, again in line 3"),
        ("a.json", '{"b": {"a": 1, "a": 2}}', "'a' occurs twice"),
        ("a.yaml", "a: [1\n", "not valid YAML"),
        ("a.json", "{", "not valid JSON"),
    ],
)
def test_invalid_document_is_rejected(tmp_path, name, text, expected):
    (tmp_path / name).write_text(text)
    with assert_input_error(name, expected):
        read_config(tmp_path / name)


def test_yaml_keys_are_read_as_strings(tmp_path):
    (tmp_path / "a.yaml").write_text("1.10: &base {no: 1}\nother: {<<: *base, b: 2}\n")
    assert read_config(tmp_path / "a.yaml") == {"1.10": {"no": 1}, "other": {"no": 1, "b": 2}}


def test_csv_escapes_formulas_reversibly(tmp_path):
    write_csv(tmp_path / "a.csv", [{"Case": "=1+1", "value": -2}, {"Case": "'quoted"}])
    assert (tmp_path / "a.csv").read_text().splitlines() == ["Case,value", "'=1+1,-2", "'quoted,"]
    assert read_csv(tmp_path / "a.csv") == [{"case": "=1+1", "value": "-2"}, {"case": "'quoted", "value": ""}]


def test_csv_preserves_six_digits_of_small_floats(tmp_path):
    write_csv(tmp_path / "a.csv", [{"dice": 0.12345678, "p": 1.2345678e-9}])
    assert read_csv(tmp_path / "a.csv") == [{"dice": "0.123457", "p": "1.23457e-09"}]


def test_hash_depends_on_content_but_not_on_names(tmp_path):
    for name, text in {"a": "same", "b": "same", "c": "different"}.items():
        (tmp_path / name).write_text(text)
    assert hash_files([tmp_path / "a"]) == hash_files([tmp_path / "b"]) != hash_files([tmp_path / "c"])
    assert hash_files([tmp_path / "a"], {"option": 1}) != hash_files([tmp_path / "a"], {"option": 2})


@pytest.mark.parametrize("base", [InputError, type("InputError", (ValueError,), {})], ids=["installed", "embedded"])
def test_message_of_a_wrapped_input_error_subclass_is_found(base):
    wrapper = RuntimeError("Failed to instantiate component")
    wrapper.__cause__ = type("LabelValueError", (base,), {})("Invalid label.")
    assert find_user_error_message(wrapper) == "Invalid label."


def test_programming_error_has_no_user_message():
    assert find_user_error_message(ValueError("bug")) is None
