"""The `segbundle` commands. Their docstrings are their help texts, and their parameter names are part of the CLI.

Each command imports its dependencies when it runs, so that those without a network start without torch.
"""

import os
import sys
from collections.abc import Callable, Mapping
from functools import partial, wraps
from pathlib import Path
from typing import Any

import fire
from fire.decorators import SetParseFns
from fire.parser import DefaultParseValue

from .._version import __version__
from ..errors import InputError, require_choice
from ..workflows.options import RAW_STRING_OPTIONS, resolve_command_options
from ..workflows.process import configure_cli_process
from ..workflows.synonyms import COMMAND_SYNONYMS
from .help import format_command_help, format_main_help

Command = Callable[..., None]

POSITIONAL_ARGUMENTS = (
    "bundle",
    "data",
    "run",
    "scans",
    "out",
    "masks",
    "folder",
    "network",
    "first",
    "second",
    "file",
)


def _run_workflow(bundle: str, kind: str, dataset_dir: str, output_dir: str, options: Mapping[str, Any]) -> None:
    from ..workflows.runner import run_workflow

    for name in ("dataset_dir", "output_dir"):
        if name in options:
            raise InputError(
                f"--{name} is {options[name]!r}, but segbundle takes it as a positional argument. Omit it."
            )
    run_workflow(bundle, kind, dataset_dir=Path(dataset_dir), output_dir=Path(output_dir), **options)


def train(bundle: str, data: str, run: str, **options: Any) -> None:
    """Train BUNDLE on the labeled scans in DATA, writing to the directory RUN.

    BUNDLE is a bundle's name, directory or zip file. Any other id of its train.json is an option too, such as
    --network_def::width.
    """
    _run_workflow(bundle, "train", data, run, options)


def segment(bundle: str, scans: str, out: str, **options: Any) -> None:
    """Write a mask to OUT for each scan in SCANS, a file, a directory or a manifest.

    BUNDLE is a bundle's name, directory or zip file. Any other id of its inference.json is an option too.
    """
    _run_workflow(bundle, "inference", scans, out, options)


def evaluate(bundle: str, data: str, out: str, **options: Any) -> None:
    """Segment and score the test cases in DATA, writing to OUT.

    BUNDLE is a bundle's name, directory or zip file. Any other id of its evaluate.json is an option too.
    """
    _run_workflow(bundle, "evaluate", data, out, options)


def _find_labeled_cases(bundle: str, data: str, options: Mapping[str, Any]) -> tuple[Any, list[Any]]:
    """Return the bundle's task and the labeled cases in the directory or manifest `data`."""
    from ..bundling.locate import find_bundle, read_bundle_task
    from ..datasets.cases import apply_reader_options, find_cases

    task = read_bundle_task(find_bundle(bundle))
    cases = find_cases(data, task, labelled=True)
    return task, apply_reader_options(cases, task, options["channel_order"], options["series"])


def score(bundle: str, masks: str, data: str, out: str, **options: Any) -> None:
    """Score the MASKS of any tool against the labels in DATA, writing to OUT."""
    from ..datasets.label_declaration import prepare_scored_cases
    from ..datasets.label_mappings import resolve_label_scheme
    from ..datasets.selection import select_subset
    from ..results.directory import ResultDirectory
    from ..results.scoring import score_masks

    options = resolve_command_options("score", options)
    task, cases = _find_labeled_cases(bundle, data, options)
    label_scheme = resolve_label_scheme(task, options["label_values"])
    cases = prepare_scored_cases(cases, task, label_scheme, is_written=False)
    split_file, fold, subset = options["data_list_file_path"], options["fold"], options["subset"]
    required_cases = None
    if split_file or fold is not None or subset:
        _, required_cases = select_subset(cases, task, split_file, fold, subset or "auto", options["split_seed"])
    result_options = {name: options[name] for name in ("protocol", "tolerance", "report", "overwrite")}
    results = ResultDirectory(out, task, label_scheme, **result_options)
    score_masks(Path(masks), cases, required_cases, results, label_scheme)


def compare(first: str, second: str, out: str, **options: Any) -> None:
    """Test whether the evaluation in FIRST is better than that in SECOND.

    The paired test of each structure and metric is written to OUT/comparison.csv.
    """
    from ..results.comparison import write_comparison

    options = resolve_command_options("compare", options)
    first_path, second_path, output_directory = (Path(path).expanduser() for path in (first, second, out))
    for row in write_comparison(first_path, second_path, output_directory, options["overwrite"]):
        print(
            f"{row.structure}, {row.metric}: better in {row.test.improved_count} of {row.test.pair_count} cases, worse "
            f"in {row.test.worse_count}; p {row.test.p_value:.2g}, or {row.holm_p_value:.2g} with Holm's correction"
        )


def _make_absolute(path: str) -> Path:
    """Return a normalized absolute path without resolving symbolic links."""
    return Path(os.path.abspath(Path(path).expanduser()))


def study(file: str, data: str, out: str, *, row: str | None = None, submit: str | None = None, **options: Any) -> None:
    """Train and score every row of the study FILE on DATA, writing tables to OUT.

    FILE is a YAML file or the name of a shipped study. The same command resumes an interrupted study. The options of
    `train` and `evaluate`, such as --max_minutes, apply to every row.
    """
    from ..studies.plan import read_study
    from ..studies.running import run_study

    submission_scans = _make_absolute(submit) if submit else None
    run_study(read_study(file, **options), _make_absolute(data), _make_absolute(out), row, submission_scans)


def check(bundle: str, data: str, **options: Any) -> None:
    """Read every labeled case in DATA, and list all errors in the files and the split.

    DATA is a directory or a manifest. The grouping into patients and exams and the skipped files are printed first.
    """
    from ..bundling.locate import find_bundle, read_bundle_task
    from ..datasets.cases import apply_reader_options, discover_cases
    from ..datasets.discovery import format_grouping
    from ..datasets.label_declaration import declare_label_values
    from ..datasets.split_generation import describe_split_origin
    from ..datasets.validation import build_validated_split, inspect_case

    options = resolve_command_options("check", options)
    task = read_bundle_task(find_bundle(bundle))
    discovery = discover_cases(data, task, labelled=True)
    cases = apply_reader_options(discovery.cases, task, options["channel_order"], options["series"])
    cases = declare_label_values(cases, task, options["label_values"])
    origin = options["data_list_file_path"] or describe_split_origin(
        cases, task, options["fold"], options["split_seed"]
    )
    print(*discovery.format_messages(), *format_grouping(cases), f"Split: {origin}.", sep="\n", flush=True)
    split = build_validated_split(
        cases,
        task,
        lambda case: inspect_case(case, task),
        options["data_list_file_path"],
        options["fold"],
        options["split_seed"],
    )
    summaries = []
    for subset, subset_cases in split.items():
        patient_count = len({case["patient"] for case in subset_cases})
        summaries.append(f"{subset} {len(subset_cases)} ({patient_count} patients)")
    print(f"No errors found. Cases: {', '.join(summaries)}.")


def new(network: str, data: str, folder: str) -> None:
    """Create a bundle in FOLDER for NETWORK and the dataset in DATA.

    NETWORK is ShiftTransUNet or GETNet. DATA contains a Decathlon or nnU-Net dataset.json.
    """
    from ..bundling.new import create_bundle

    print(create_bundle(network, Path(data), Path(folder)))


def pack(bundle: str, folder: str, **options: Any) -> None:
    """Write BUNDLE with its code and weights to FOLDER as a self-contained zip file."""
    from ..bundling.locate import find_bundle
    from ..bundling.pack import pack_bundle
    from .embedded import has_foreign_code, run_embedded_command

    options = resolve_command_options("pack", options)
    bundle_root = find_bundle(bundle)
    if has_foreign_code(bundle_root):
        flags = [f"--{name}={value}" for name, value in options.items() if value]
        run_embedded_command(bundle_root, ["pack", str(bundle_root), folder, *flags])
    else:
        print(pack_bundle(bundle_root, Path(folder), **options))


def stack(bundle: str, data: str, folder: str) -> None:
    """Write the cases in DATA to FOLDER as MONAI Label studies.

    Each case becomes one multi-channel file, with its label in labels/final.
    """
    from ..bundling.locate import find_bundle, read_bundle_task
    from ..datasets.stacking import write_studies

    write_studies(Path(data), read_bundle_task(find_bundle(bundle)), Path(folder))


def configs(*bundles: str) -> None:
    """Generate the configs of BUNDLES (default: the shipped ones) from their recipe.yaml."""
    from ..bundling.configs import write_configs
    from ..bundling.locate import BUNDLES
    from .embedded import has_foreign_code, run_embedded_command

    bundle_roots = [Path(str(bundle)) for bundle in bundles]
    if not bundle_roots:
        bundle_roots = [path.parent for path in sorted(BUNDLES.glob("*/recipe.yaml"))]
    for bundle_root in bundle_roots:
        if has_foreign_code(bundle_root):
            run_embedded_command(bundle_root, ["configs", str(bundle_root.absolute())])
        else:
            write_configs(bundle_root)


def demo(out: str = "demo", bundle: str | None = None, data: str | None = None, **options: Any) -> None:
    """Train, segment and score every bundle on generated phantoms.

    The options of `train`, such as --max_minutes, apply too.
    """
    from .demo import run_demo

    run_demo(Path(out), bundle, Path(data) if data else None, options)


COMMANDS: dict[str, Command] = {
    command.__name__: command
    for command in (train, segment, evaluate, score, compare, study, check, new, pack, stack, configs, demo)
}


def _parse_ckpt_path(value: str) -> Any:
    """Parse a list of quoted paths as a list, and leave any other path as typed."""
    return DefaultParseValue(value) if value.startswith(("['", '["')) else value


def _bind_arguments(name: str, arguments: list[str]) -> Callable[[], None]:
    """Parse a command's arguments without running it, since Fire reports surplus ones only after its call returns."""
    command = COMMANDS[name]
    calls = []
    parsers: dict[str, Callable[[str], Any]] = dict.fromkeys((*POSITIONAL_ARGUMENTS, *RAW_STRING_OPTIONS), str)
    parsers["ckpt_path"] = _parse_ckpt_path

    @SetParseFns(**parsers)
    @wraps(command)
    def record_call(*args: Any, **kwargs: Any) -> None:
        calls.append(partial(command, *args, **kwargs))

    fire.Fire({name: record_call}, [name, *arguments], "segbundle")
    return calls[0]


def main(arguments: list[str] | None = None) -> None:
    """Run `segbundle` with `arguments`, or as the main program with those of the process."""
    if arguments is None:
        configure_cli_process()
        arguments = sys.argv[1:]
    if not arguments or arguments[0] in ("-h", "--help"):
        print(format_main_help(COMMANDS))
        return
    name, *command_arguments = arguments
    if name == "--version":
        print(f"segbundle {__version__}")
        return
    require_choice("The command", name, COMMANDS, COMMAND_SYNONYMS)
    if "-h" in command_arguments or "--help" in command_arguments:
        print(format_command_help(name, COMMANDS[name]))
        return
    _bind_arguments(name, command_arguments)()
