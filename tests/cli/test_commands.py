import re

import pytest
from helpers import BUNDLES, assert_input_error, run_python

from shared_networks import __version__
from shared_networks.cli.commands import COMMANDS, main
from shared_networks.workflows.options import get_command_options


def read_help(capsys, *arguments):
    main([*arguments, "--help"])
    return capsys.readouterr().out


def test_version_is_printed(capsys):
    main(["--version"])
    assert capsys.readouterr().out == f"segbundle {__version__}\n"


def test_main_help_lists_every_command(capsys):
    assert re.findall(r"^  (\w+)  +\S", read_help(capsys), re.MULTILINE) == list(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_command_help_describes_every_option(capsys, command):
    text = read_help(capsys, command)
    expected = [name for name, option in get_command_options(command).items() if not option.is_positional]
    assert text.startswith(f"Usage: segbundle {command} ")
    assert re.findall(r"^  --(\w+)$", text, re.MULTILINE) == expected
    assert text.count("Default:") == len(expected)


@pytest.mark.parametrize(
    ("command", "name", "default"),
    [
        ("train", "seed", "1234"),
        ("train", "fold", "none"),
        ("train", "learning_rate", "from the recipe"),
        ("evaluate", "report", "true"),
        ("score", "report", "false"),
    ],
)
def test_command_help_shows_the_default(capsys, command, name, default):
    text = " ".join(read_help(capsys, command).split())
    assert re.search(rf"--{name} .*?Default: (.*?)\.", text)[1] == default


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("trian", "train"),
        ("fit", "train"),
        ("predict", "segment"),
        ("infer", "segment"),
        ("test", "evaluate"),
        ("eval", "evaluate"),
    ],
)
def test_unknown_command_gets_a_suggestion(command, expected):
    with assert_input_error(f"Did you mean '{expected}'?"):
        main([command])


@pytest.mark.parametrize(
    ("command", "flags", "expected"),
    [
        ("segment", "--tta", "'mirror'"),
        ("segment", "--weights a.pt", "'ckpt_path'"),
        ("segment", "--weights ['a.pt','b.pt']", "'ckpt_path'"),
        ("segment", "--checkpoint a.pt", "'ckpt_path'"),
        ("segment", "--model a.pt", "'ckpt_path'"),
        ("segment", "--gpu 0", "'device'"),
        ("segment", "--postprocessing false", "'clean_up'"),
        ("train", "--lr 0.1", "'learning_rate'"),
        ("train", "--max_epochs 3", "'epochs'"),
        ("train", "--workers 2", "'num_workers'"),
        ("train", "--split a.json", "'data_list_file_path'"),
        ("evaluate", "--split test", "'data_list_file_path' or 'subset'"),
        ("check", "--split a.json", "'data_list_file_path'"),
        ("check", "--flod 1", "'fold'"),
        ("pack", "--weights a.pt", "'ckpt_path'"),
    ],
)
def test_unknown_option_gets_a_suggestion(tmp_path, command, flags, expected):
    paths = [tmp_path / "input"] if command in ("check", "pack") else [tmp_path / "input", tmp_path / "output"]
    with assert_input_error(f"Did you mean {expected}?"):
        main([command, BUNDLES["acdc"], *map(str, paths), *flags.split()])
    assert list(tmp_path.iterdir()) == []


def test_unknown_bundle_gets_a_suggestion():
    with assert_input_error("'getnet_brats'"):
        main(["check", "getnet_brat", "."])


def test_positional_argument_cannot_be_repeated_as_an_option():
    with assert_input_error("--output_dir", "positional"):
        main(["segment", BUNDLES["acdc"], "scans", "masks", "--output_dir", "other"])


def test_path_that_looks_like_a_number_is_preserved(tmp_path, data, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "2021_01").symlink_to(data("acdc"))
    main(["check", BUNDLES["acdc"], "2021_01"])
    assert "train 14 (7 patients)" in capsys.readouterr().out


def test_surplus_argument_is_rejected_before_the_command_runs(data, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["check", BUNDLES["acdc"], str(data("acdc")), "surplus"])
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected"),
    [
        ("train --help", 0, "--learning_rate"),
        ("train getnet_brats data run --lr 0.1", 1, "Error: There is no option 'lr'."),
        ("segment getnet_brats scans masks --device gpu", 1, "Error: device is 'gpu'"),
    ],
)
def test_command_exits_without_importing_torch(arguments, exit_code, expected):
    result = run_python("-X", "importtime", "-m", "shared_networks", *arguments.split())
    imported_modules = re.findall(r"^import time:.*\| +(\S+)$", result.stderr, re.MULTILINE)
    assert result.returncode == exit_code
    assert expected in result.stdout + result.stderr
    assert "fire" in imported_modules
    assert "torch" not in imported_modules
