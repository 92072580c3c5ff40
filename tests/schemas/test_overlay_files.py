"""Overlay files as editors and shells save them."""

import pytest
from helpers import open_training


@pytest.mark.parametrize(
    ("filename", "encoding"),
    [
        ("overlay.yaml", "utf-8-sig"),
        ("overlay.yaml", "utf-16"),
        ("overlay.json", "utf-8-sig"),
        ("overlay.yaml.txt", "utf-8"),
    ],
)
def test_overlay_is_applied(tmp_path, filename, encoding):
    (tmp_path / filename).write_text('{"seed": 7}', encoding)
    workflow = open_training("acdc", tmp_path, tmp_path / "run", overlay=tmp_path / filename)
    assert workflow.parser.get_parsed_content("seed") == 7


def test_nested_scientific_notation_is_a_number(tmp_path):
    (tmp_path / "overlay.yaml").write_text("intensity: {method: percentile, low: 5e-1, high: 99}")
    workflow = open_training("acdc", tmp_path, tmp_path / "run", overlay=tmp_path / "overlay.yaml")
    assert workflow.parser.get_parsed_content("intensity")["low"] == 0.5
