"""Everything that a config reaches as `@code.<name>`."""

# ruff: noqa: F401
from .datasets.label_mappings import resolve_label_scheme
from .datasets.tasks import Task, load_task
from .inference.case_loader import InferenceCaseLoader
from .inference.case_plan import plan_cases
from .inference.evaluators import SegmentationEvaluator
from .inference.inferers import BatchedSliceInferer, WindowInferer
from .inference.result_writer import ResultWriter
from .inference.workers import compute_default_worker_count
from .results.directory import ResultDirectory
from .runtime.device import resolve_device, resolve_dtype, resolve_precision
from .runtime.distributed import destroy_distributed, init_distributed
from .training.batch_loader import TrainingBatchLoader
from .training.cache import CaseCache
from .training.checkpoints import CheckpointHandler
from .training.datasets import CachedVolumes, PatchDataset
from .training.fit_window import try_fit_window
from .training.loss import DiceCrossEntropy
from .training.metadata import build_model_metadata
from .training.optimizers import build_optimizer
from .training.run_controller import RunController
from .training.run_directory import RunDirectory
from .training.schedule import LearningRateSchedule
from .training.trainer import Trainer
from .training.training_log import TrainingLog
from .training.validation import ValidationEvaluator
from .training.validation_scheduler import ValidationScheduler
from .transforms.augmentation import RandomIntensity, RandomWarp
from .transforms.composition import EnabledCompose
from .transforms.confidence import Confidenced
from .transforms.context import count_input_slices
from .transforms.fading import RandomFading
from .transforms.flags import FlagCausesd
from .transforms.monai_label import MonaiLabelOutputd
from .transforms.postprocessing import CleanUpd
from .transforms.preprocessing import CropToBodyd, LoadScand, NormalizeScand, Resampled, list_transform_ids
from .transforms.restore import RestoreGridd
from .weights.compatibility import find_bundle_weights, read_task_weights, require_weights
from .weights.loading import build_network, initialize_network
from .workflows.case_lists import build_training_split, find_evaluation_cases, find_inference_cases
from .workflows.defaults import (
    build_run_settings,
    get_cache_memory_gb,
    get_crop_threshold,
    get_default_ckpt_dir,
    get_default_epochs,
    get_default_initial_weights,
    get_default_loader_thread_count,
    get_default_precision,
    get_default_preset,
    get_default_pretrained,
    get_default_recipe_name,
    get_default_run_directory,
    get_max_epochs,
    get_normalized_zero,
    get_training_statistics,
    has_zero_background,
    is_cuda,
    is_monai_label_process,
    is_torchrun_process,
    resolve_pretrained,
)
from .workflows.overrides import check_overrides
from .workflows.process import configure_cli_process, is_monai_cli_process
from .workflows.recipes import resolve_mirror_axes, resolve_recipe, resolve_training_recipe

if is_monai_cli_process():
    configure_cli_process()
