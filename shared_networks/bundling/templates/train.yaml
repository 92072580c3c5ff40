# Training. `segbundle train --help` describes the options, and workflows/defaults.py computes their defaults.
update_bundle_weights: "$@code.is_monai_label_process()"
output_dir: "$@code.get_default_run_directory(@bundle_root, @update_bundle_weights)"
ckpt_path: "$@code.get_default_initial_weights(@bundle_root, @dataset_dir)"
ckpt_dir: "$@code.get_default_ckpt_dir(@bundle_root, @update_bundle_weights)"
cache_dir: "$os.path.join(@output_dir, 'cache')"
data_list_file_path: null
fold: null
split_seed: 1234
max_minutes: null
epochs: "$@code.get_default_epochs(@settings, @max_minutes)"
batch_size: "$@settings.batch_size"
learning_rate: "$@settings.learning_rate"
weight_decay: "$@settings.weight_decay"
patches_per_case: "$@settings.patches_per_case"
pretrained: "$@code.get_default_pretrained(@recipe, @preset)"
val_interval: null
save_minutes: 4
tensorboard: true
compile: false
cuda_graph: null
num_workers: "$@code.get_default_loader_thread_count(@device)"
fit_window: false
load_labels: true

weights: "$@code.read_task_weights(@ckpt_path, @task, fine_tune=True)"
settings: "$@code.resolve_training_recipe(@recipes, @recipe, @weights, @task, @output_dir, @resume)"
pretrained_backbone: "$@code.resolve_pretrained(@pretrained, @run_directory.is_resuming)"
network: "$@code.initialize_network(@network_def, @weights, @device, @pretrained_backbone)"
run_directory:
  _target_: "$@code.RunDirectory"
  path: "@output_dir"
  resume: "@resume"
  settings:
    _target_: "$@code.build_run_settings"
    overrides: "@overrides"
    preset: "@preset"
    recipe: "@recipe"
    seed: "@seed"
    epochs: "@epochs"
    max_minutes: "@max_minutes"
    batch_size: "@batch_size"
    learning_rate: "@learning_rate"
    weight_decay: "@weight_decay"
    precision: "$@code.resolve_precision(@precision, @device)"
    device: "@device"
    recipe_settings: "@settings"
cache:
  _target_: "$@code.CaseCache"
  preprocessing: "@train::preprocessing"
  task: "@task"
  directory: "@cache_dir"
  memory_gb: "$@code.get_cache_memory_gb(@device)"
split: "$@code.build_training_split(@dataset_dir, @cache, @run_directory, @data_list_file_path, @fold, @split_seed, @reader_options, @label_values)"

loss:
  _target_: "$@code.DiceCrossEntropy"
  regions: "$list(@task.regions.values())"
  lambda_dice: "$@settings.loss.lambda_dice"
  lambda_ce: "$@settings.loss.lambda_ce"
  squared_pred: "$@settings.loss.squared_pred"
  smooth: "$@settings.loss.smooth"
  include_background: "$@settings.loss.include_background"
optimizer:
  _target_: "$@code.build_optimizer"
  name: "$@settings.optimizer"
  network: "@network"
  lr: "@learning_rate"
  weight_decay: "@weight_decay"
  dtype: "@dtype"
model_metadata:
  _target_: "$@code.build_model_metadata"
  network: "@network"
  task: "@task"
  preset: "@preset"
  recipe: "@recipe"
  preprocessing: "@train::preprocessing"
  augmentation: "@train::augmentation"
  inference: {patch_size: "@patch_size", context: "@context", overlap: "@overlap", clean_up: "@clean_up"}
  train_dataset: "@train::dataset"
  val_dataset: "@validate::dataset"
  initial_weights: "@weights"

train:
  preprocessing: "@preprocessing"
  spatial_augmentation:
    _target_: "$@code.RandomWarp"
    size: "@patch_size"
    probability: "$@settings.warp.probability"
    degrees: "$@settings.warp.degrees"
    scale: "$@settings.warp.scale"
    elastic_magnitude: "$@settings.warp.elastic_magnitude"
    mirror: "$@settings.warp.mirror"
    dihedral: "$@settings.warp.dihedral"
    transpose: "$@settings.warp.transpose"
    fill: "$@code.get_normalized_zero(@intensity)"
  fading_augmentation:
    _target_: "$@code.RandomFading"
    task: "@task"
    probability: "$@settings.fade"
  intensity_augmentation:
    _target_: "$@code.RandomIntensity"
    blur: "$@settings.intensity_augmentation.blur"
    blur_sigma: "$@settings.intensity_augmentation.blur_sigma"
    gamma: "$@settings.intensity_augmentation.gamma"
    contrast: "$@settings.intensity_augmentation.contrast"
    bias_field: "$@settings.intensity_augmentation.bias_field"
    max_intensity_change: "$@settings.intensity_augmentation.max_intensity_change"
    noise: "$@settings.intensity_augmentation.noise"
    noise_std: "$@settings.intensity_augmentation.noise_std"
    low_resolution_prob: "$@settings.intensity_augmentation.low_resolution_prob"
    class_intensity_shift_prob: "$@settings.intensity_augmentation.class_intensity_shift_prob"
    highlight_scaling_prob: "$@settings.intensity_augmentation.highlight_scaling_prob"
    context: "@context"
    keep_background: "$@code.has_zero_background(@intensity)"
  augmentation:
    _target_: "$@code.EnabledCompose"
    transforms: ["@train::spatial_augmentation", "@train::fading_augmentation", "@train::intensity_augmentation"]
  dataset:
    _target_: "$@code.PatchDataset"
    data: "$@split['train']"
    cache: "@cache"
    patch_size: "@patch_size"
    margin: "$@settings.margin"
    foreground: "$@settings.foreground"
    max_out_of_bounds_fraction: "$@settings.max_out_of_bounds_fraction"
    patches_per_case: "@patches_per_case"
    context: "@context"
    spacing: "@spacing"
    seed: "@seed"
  dataloader:
    _target_: "$@code.TrainingBatchLoader"
    dataset: "@train::dataset"
    batch_size: "@batch_size"
    num_workers: "@num_workers"
    pin_memory: "$@code.is_cuda(@device)"
  inferer: {_target_: SimpleInferer}
  schedule:
    _target_: "$@code.LearningRateSchedule"
    optimizer: "@optimizer"
    learning_rate: "@learning_rate"
    name: "$@settings.lr_schedule"
    max_minutes: "@max_minutes"
  log:
    _target_: "$@code.TrainingLog"
    directory: "@output_dir"
    schedule: "@train::schedule"
    tensorboard: "@tensorboard"
  validation_scheduler:
    _target_: "$@code.ValidationScheduler"
    evaluator: "@validate::evaluator"
    schedule: "@train::schedule"
    num_validations: "$@settings.num_validations"
    epoch_interval: "@val_interval"
  checkpoint_handler:
    _target_: "$@code.CheckpointHandler"
    path: "$@run_directory.checkpoint_path"
    schedule: "@train::schedule"
    log: "@train::log"
    validation: "@train::validation_scheduler"
    save_minutes: "@save_minutes"
  run_controller:
    _target_: "$@code.RunController"
    directory: "@run_directory"
    schedule: "@train::schedule"
    log: "@train::log"
    validation: "@train::validation_scheduler"
    checkpoints: "@train::checkpoint_handler"
    metadata: "@model_metadata"
    tune_inference: "$@code.try_fit_window"
    ckpt_dir: "@ckpt_dir"
  handlers: []
  trainer:
    _target_: "$@code.Trainer"
    device: "@device"
    max_epochs: "$@code.get_max_epochs(@epochs)"
    train_data_loader: "@train::dataloader"
    augmentation: "@train::augmentation"
    network: "@network"
    inferer: "@train::inferer"
    loss_function: "@loss"
    optimizer: "@optimizer"
    dtype: "@dtype"
    max_grad_norm: "$@settings.max_grad_norm"
    deep_supervision: "$@settings.deep_supervision"
    seed: "@seed"
    compile: "@compile"
    cuda_graph: "@cuda_graph"
    train_handlers: "$[@train::run_controller, *@train::handlers]"

validate:
  dataset: {_target_: "$@code.CachedVolumes", data: "$@split['val']", cache: "@cache"}
  inferer: "@inferer"
  postprocessing:
    _target_: Compose
    transforms:
      - {_target_: "$@code.CleanUpd", task: "@task", rules: "@clean_up"}
  evaluator:
    _target_: "$@code.ValidationEvaluator"
    device: "@device"
    dataset: "@validate::dataset"
    task: "@task"
    network: "@network"
    inferer: "@validate::inferer"
    postprocessing: "@validate::postprocessing"

initialize:
  - "$@code.check_overrides(@workflow, @bundle_root, 'train', @code)"
  - "$@code.init_distributed(@distributed, @device)"
run:
  - "@network" # built first, so that an invalid argument leaves no directory behind
  - "$@run_directory.acquire()"
  - "$@train::trainer.run()"
training: "@run"
