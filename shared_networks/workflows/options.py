"""The table of options, from which both validation and `segbundle COMMAND --help` are derived."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..datasets.splits import DEFAULT_SPLIT_SEED
from ..errors import require_choice
from .parsers import (
    Parser,
    make_choice_parser,
    make_list_parser,
    make_number_parser,
    parse_bool,
    parse_bool_or_path,
    parse_device,
    parse_dict,
    parse_label_values,
    parse_path,
    parse_paths,
    parse_text,
)
from .synonyms import OPTION_SYNONYMS


@dataclass(frozen=True)
class Option:
    """One option of one or more commands. An option whose meaning depends on the command has several entries.

    Attributes:
        name: The name on the command line, which is also the config id for commands that run a workflow.
        parser: Validates and converts a value. None if the command does so itself.
        commands: The commands whose help lists the option. Those that run a workflow accept any other config id too.
        description: The option's meaning, with its unit.
        default: The default, if it is a constant.
        default_text: Describes a default that is computed.
        nullable: Whether None is a valid value.
        is_positional: Whether `segbundle` takes the value as a positional argument.
    """

    name: str
    parser: Parser | None
    commands: tuple[str, ...]
    description: str
    default: Any = None
    default_text: str | None = None
    nullable: bool = True
    is_positional: bool = False

    def parse(self, value: Any) -> Any:
        """Return the typed value, or raise `InputError`."""
        if self.parser is None or (value is None and self.nullable):
            return value
        return self.parser(self.name, value)


TRAIN = ("train",)
INFERENCE_COMMANDS = ("segment", "evaluate")
WORKFLOW_COMMANDS = (*TRAIN, *INFERENCE_COMMANDS)
SCORING_COMMANDS = ("evaluate", "score")
SPLIT_COMMANDS = ("train", "evaluate", "score", "check")
READER_COMMANDS = (*WORKFLOW_COMMANDS, "score", "check")

FROM_RECIPE = "from the recipe"
FROM_WEIGHTS = "stored with the weights"
LABEL_VALUES_TEXT = (
    "BraTS: 2021, 2023 or decathlon. Synapse: btcv, transunet or totalsegmentator. Or a mapping, such as "
    "lv=1,myo=2,rv=3."
)

parse_count = make_number_parser(1, 1e6, integer=True)
parse_positive = make_number_parser(0, exclude_minimum=True)
parse_seed = make_number_parser(0, 2**32 - 1, integer=True)
parse_size = make_number_parser(16, 2048, integer=True)

OPTIONS = (
    # Inputs and outputs
    Option("dataset_dir", parse_path, WORKFLOW_COMMANDS, "The input scans.", is_positional=True),
    Option("output_dir", parse_path, WORKFLOW_COMMANDS, "The output directory.", is_positional=True),
    Option("overlay", parse_path, WORKFLOW_COMMANDS, "A JSON or YAML config that is merged over the bundle's configs."),
    Option(
        "channel_order",
        make_list_parser(parse_text),
        READER_COMMANDS,
        "The order of the channels in multi-channel files, such as flair,t1,t1ce,t2.",
        default_text="that of dataset.json, otherwise that of the task",
    ),
    Option("series", parse_text, READER_COMMANDS, "Selects the series in a DICOM directory that contains several."),
    Option(
        "resume",
        parse_bool,
        TRAIN,
        "Continue the run in RUN from its checkpoint, with its saved options.",
        default=False,
    ),
    Option(
        "resume",
        parse_bool,
        INFERENCE_COMMANDS,
        "Skip masks that were made from the same scan, weights and options.",
        default=False,
    ),
    Option(
        "overwrite",
        parse_bool,
        (*INFERENCE_COMMANDS, "score", "compare", "pack"),
        "Replace earlier outputs.",
        default=False,
    ),
    # Data splits
    Option(
        "data_list_file_path",
        parse_path,
        SPLIT_COMMANDS,
        "A file that lists the training, validation and test cases.",
        default_text="a random split by patient",
    ),
    Option(
        "fold", make_number_parser(0, 999, integer=True), SPLIT_COMMANDS, "The cross-validation fold, counted from 0."
    ),
    Option(
        "split_seed",
        parse_seed,
        SPLIT_COMMANDS,
        "The seed of the random split.",
        default=DEFAULT_SPLIT_SEED,
        nullable=False,
    ),
    Option(
        "subset",
        make_choice_parser("auto", "train", "val", "test", "all"),
        ("evaluate",),
        "The cases to score: train, val, test or all. auto is test, or val if there are no test cases.",
        default="auto",
        nullable=False,
    ),
    Option(
        "subset",
        make_choice_parser("auto", "train", "val", "test", "all"),
        ("score",),
        "The cases that must have a mask: auto, train, val, test or all.",
        nullable=False,
        default_text="auto with a split file or fold, otherwise every case that has a mask",
    ),
    # Model
    Option(
        "preset",
        parse_text,
        TRAIN,
        "The network size: paper, small or, for ShiftTransUNet, light.",
        default_text="that of ckpt_path, otherwise paper",
    ),
    Option(
        "recipe",
        parse_text,
        TRAIN,
        "The training hyperparameters and preprocessing: paper or tuned.",
        default_text="paper for the paper preset, otherwise tuned",
    ),
    Option(
        "ckpt_path",
        parse_paths,
        TRAIN,
        "Weights to fine-tune. They determine the network and, for the same task, the preprocessing.",
        default_text="none",
    ),
    Option(
        "ckpt_path",
        parse_paths,
        INFERENCE_COMMANDS,
        "A weights file or run directory. A list, such as \"['a/model.pt','b/model.pt']\", is an ensemble.",
        default_text="the bundle's weights",
    ),
    Option("ckpt_path", parse_path, ("pack",), "The weights to pack.", default_text="the bundle's weights"),
    Option(
        "pretrained",
        parse_bool_or_path,
        TRAIN,
        "Initialize from ImageNet weights: auto (where they fit), true, false or a file.",
        default_text="auto for the paper recipe and the light preset, otherwise false",
    ),
    # Training
    Option(
        "epochs",
        parse_count,
        TRAIN,
        "The number of epochs.",
        default_text="from the recipe, or unlimited with max_minutes",
    ),
    Option(
        "max_minutes",
        parse_positive,
        TRAIN,
        "The time limit. The learning-rate schedule is fitted to it, unless the epochs end first.",
    ),
    Option("batch_size", parse_count, TRAIN, "Patches per training step.", nullable=False, default_text=FROM_RECIPE),
    Option("learning_rate", parse_positive, TRAIN, "The peak learning rate.", nullable=False, default_text=FROM_RECIPE),
    Option("weight_decay", make_number_parser(0), TRAIN, "The optimizer's weight decay.", default_text=FROM_RECIPE),
    Option(
        "patches_per_case",
        parse_count,
        TRAIN,
        "3D: patches sampled from each case per epoch.",
        default_text=FROM_RECIPE,
    ),
    Option(
        "val_interval",
        parse_count,
        TRAIN,
        "Epochs between validations.",
        default_text="the recipe's number of validations, evenly spaced",
    ),
    Option(
        "seed",
        parse_seed,
        TRAIN,
        "The seed of initialization, sampling and augmentation.",
        default=1234,
        nullable=False,
    ),
    Option("save_minutes", parse_positive, TRAIN, "The maximum time between checkpoints.", default=4),
    Option("tensorboard", parse_bool, TRAIN, "Write TensorBoard event files.", default=True),
    Option(
        "cache_dir",
        parse_path,
        TRAIN,
        "The cache of preprocessed cases, which runs may share.",
        default_text="RUN/cache",
    ),
    Option(
        "update_bundle_weights",
        parse_bool,
        TRAIN,
        "Replace the bundle's models/model.pt with the best weights. The run keeps a copy of the replaced ones.",
        default_text="true in MONAI Label, otherwise false",
    ),
    Option("ckpt_dir", parse_path, TRAIN, "A directory that also receives the best weights.", default_text="none"),
    # Preprocessing
    Option(
        "patch_size",
        make_list_parser(parse_size, (2, 3)),
        TRAIN,
        "The size of the network's input in voxels, such as 96,96 or 64,64,64.",
        nullable=False,
        default_text=FROM_RECIPE,
    ),
    Option(
        "spacing",
        make_list_parser(make_number_parser(0.01, 50), (3,)),
        TRAIN,
        "The voxel spacing to resample to, in mm, slice axis first.",
        default_text=FROM_RECIPE,
    ),
    Option(
        "slice_size",
        make_list_parser(parse_size, (2,)),
        TRAIN,
        "2D: the size in pixels to resize each slice to.",
        default_text=FROM_RECIPE,
    ),
    Option("crop", parse_bool, TRAIN, "Crop each scan to its foreground.", default_text=FROM_RECIPE),
    Option(
        "intensity",
        parse_dict,
        TRAIN,
        "Intensity normalization: a dictionary with method, low and high.",
        default_text=FROM_RECIPE,
    ),
    Option(
        "context",
        make_number_parser(0, 16, integer=True),
        TRAIN,
        "2D: add the slices at this offset before and after as input channels (2.5D); 0 for none.",
        nullable=False,
        default_text=FROM_RECIPE,
    ),
    # Inference
    Option(
        "mirror",
        parse_bool,
        INFERENCE_COMMANDS,
        "Test-time augmentation: average over flips along the axes that training mirrored.",
        default=False,
    ),
    Option(
        "overlap",
        make_number_parser(0, 0.9),
        INFERENCE_COMMANDS,
        "3D: the overlap of sliding windows, as a fraction.",
        nullable=False,
        default_text=FROM_WEIGHTS,
    ),
    Option(
        "sw_batch_size",
        parse_count,
        INFERENCE_COMMANDS,
        "Sliding windows or slices per forward pass.",
        default_text="selected for the device",
    ),
    Option(
        "fit_window",
        parse_bool,
        INFERENCE_COMMANDS,
        "3D: use one window that covers the scan instead of sliding windows.",
        default_text=FROM_WEIGHTS,
    ),
    Option(
        "clean_up",
        parse_dict,
        INFERENCE_COMMANDS,
        "Post-processing rules, such as removing small connected components. '{}' disables them.",
        default_text=FROM_WEIGHTS,
    ),
    Option(
        "label_values",
        parse_label_values,
        ("segment",),
        f"The values of the masks. {LABEL_VALUES_TEXT}",
        default_text="2021 for BraTS, btcv for Synapse",
    ),
    Option(
        "label_values",
        parse_label_values,
        ("evaluate",),
        f"The values of the masks, and of the labels unless they declare or fit others. {LABEL_VALUES_TEXT}",
        default_text="2021 for BraTS, btcv for Synapse",
    ),
    Option(
        "label_values",
        parse_label_values,
        ("score",),
        f"The values of MASKS, and of labels that declare none and fit these better. {LABEL_VALUES_TEXT}",
        default_text="from the masks' headers or their dataset.json, otherwise those of the labels",
    ),
    Option(
        "label_values",
        parse_label_values,
        ("train", "check"),
        f"The values of the labels. {LABEL_VALUES_TEXT}",
        default_text="from the labels' headers or dataset.json, otherwise those of the dataset's download",
    ),
    Option("save_probabilities", parse_bool, INFERENCE_COMMANDS, "Also write probability maps.", default=False),
    Option("save_uncertainty", parse_bool, INFERENCE_COMMANDS, "Also write uncertainty maps.", default=False),
    Option(
        "dicom_seg",
        parse_bool,
        INFERENCE_COMMANDS,
        "For DICOM input, also write DICOM SEG. Requires the dicom-seg extra.",
        default=False,
    ),
    Option("report", parse_bool, INFERENCE_COMMANDS, "Write report.html.", default=True),
    Option("report", parse_bool, ("score",), "Write report.html.", default=False),
    # Scoring
    Option(
        "protocol",
        parse_text,
        SCORING_COMMANDS,
        "The metric definitions: strict, transunet, acdc, brats2021, brats2023 or brats2023_legacy.",
        default="strict",
    ),
    Option("tolerance", parse_positive, SCORING_COMMANDS, "The tolerance of surface Dice, in mm.", default=1.0),
    # Hardware
    Option(
        "device",
        parse_device,
        WORKFLOW_COMMANDS,
        "cpu, cuda, cuda:N or mps (untried). auto is a CUDA GPU if there is one.",
        default="auto",
    ),
    Option(
        "device",
        parse_device,
        ("study",),
        "Comma-separated devices, each of which runs one job at a time.",
        default_text="every GPU, or the CPU",
    ),
    Option(
        "precision",
        make_choice_parser("auto", "fp32", "bf16", "fp16"),
        WORKFLOW_COMMANDS,
        "fp32, bf16 or fp16. auto uses mixed precision where the hardware supports it.",
        nullable=False,
        default_text="auto, or fp32 with --amp false",
    ),
    Option(
        "amp",
        parse_bool,
        WORKFLOW_COMMANDS,
        "Automatic mixed precision. false is equivalent to --precision fp32.",
        default=True,
    ),
    Option(
        "num_workers",
        make_number_parser(0, 256, integer=True),
        WORKFLOW_COMMANDS,
        "Threads that load data ahead and, when segmenting, post-process and write it.",
        nullable=False,
        default_text="on a GPU, 2 for training and otherwise the cores less one, up to 12; on a CPU, idle cores",
    ),
    Option(
        "distributed",
        parse_bool,
        WORKFLOW_COMMANDS,
        "Run as one of several processes started by torchrun.",
        default_text="true if WORLD_SIZE is above 1",
    ),
    Option("compile", parse_bool, TRAIN, "Compile the network with torch.compile.", default=False),
    Option(
        "cuda_graph",
        parse_bool,
        TRAIN,
        "Replay each training step as a CUDA graph, on one GPU. Untried on a GPU.",
        default_text="true with compile and a built-in network and loss, otherwise false",
    ),
    # Other commands
    Option("row", parse_text, ("study",), "Run only this row, by name or by index from 0.", default_text="every row"),
    Option(
        "folds",
        None,
        ("study",),
        "Comma-separated cross-validation folds, or none for a single split.",
        default_text="from FILE",
    ),
    Option("seeds", None, ("study",), "Comma-separated seeds, with one run for each.", default_text="from FILE"),
    Option("submit", parse_path, ("study",), "Scans that each row also segments into a zip for a challenge."),
    Option("half", parse_bool, ("pack",), "Store the weights as float16.", default=False),
    Option("out", parse_path, ("demo",), "The output directory.", default="demo"),
    Option("bundle", parse_text, ("demo",), "Run only this bundle.", default_text="every shipped bundle"),
    Option("data", parse_path, ("demo",), "Labeled scans for --bundle.", default_text="generated phantoms"),
)

WORKFLOW_OPTIONS = {option.name: option for option in OPTIONS if set(option.commands) & set(WORKFLOW_COMMANDS)}
OPTION_PARSERS = {name: option.parser for name, option in WORKFLOW_OPTIONS.items() if option.parser}
# Options whose values must bypass Fire, which evaluates them as Python literals and so turns 2021_01 into 202101.
RAW_STRING_OPTIONS = {
    option.name
    for option in OPTIONS
    if option.parser in (parse_path, parse_paths, parse_text, parse_label_values, parse_bool_or_path, parse_device)
}
EXPONENT_PATTERN = re.compile(r"-?\d+(\.\d*)?e[-+]?\d+", re.IGNORECASE)  # YAML 1.1 reads 1e-4 as a string


def get_command_options(command: str) -> dict[str, Option]:
    """Return the options of a command by name, in table order."""
    return {option.name: option for option in OPTIONS if command in option.commands}


def validate_option(name: str, value: Any) -> Any:
    """Return the typed value of a config override. References and expressions are left for MONAI to resolve."""
    if isinstance(value, str) and value.startswith(("$", "@")):
        return value
    if name in WORKFLOW_OPTIONS:
        return WORKFLOW_OPTIONS[name].parse(value)
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return parse_bool(name, value)
    if isinstance(value, str) and EXPONENT_PATTERN.fullmatch(value):
        return float(value)
    return value


def resolve_command_options(command: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Validate the options of a command that runs no workflow, and fill in the defaults of the others."""
    options = get_command_options(command)
    resolved = {name: option.default for name, option in options.items()}
    for name, value in values.items():
        require_choice("An option", name, options, OPTION_SYNONYMS)
        if (parsed := options[name].parse(value)) is not None:
            resolved[name] = parsed
    return resolved
