# The wiring that every workflow of every bundle shares. A bundle's recipe.yaml adds `task_def`, `architecture`,
# `spatial_dims` and `recipes`. `@code` is shared_networks/wiring.py.
imports: ["$import os", "$import runpy", "$import traceback"]
dataset_dir: null
output_dir: null
ckpt_path: "$@code.find_bundle_weights(@bundle_root)"
device: auto
amp: true
precision: "$@code.get_default_precision(@amp)"
seed: 1234
resume: false
num_workers: "$@code.compute_default_worker_count(@device)"
distributed: "$@code.is_torchrun_process()"
channel_order: null
series: null
label_values: null
preset: "$@code.get_default_preset(@weights)"
recipe: "$@code.get_default_recipe_name(@preset)"
crop: "$@settings.crop"
intensity: "$@settings.intensity"
spacing: "$@settings.spacing"
slice_size: "$@settings.slice_size"
patch_size: "$@settings.patch_size"
context: "$@settings.context"
overlap: "$@settings.overlap"
fit_window: null
clean_up: "$@settings.clean_up"
sw_batch_size: null
mirror: false

# MONAI does not tell a config its own path, so the config finds the workflow that is reading it. These three entries
# cannot call our code, because they locate it.
workflow: "$next((f.f_locals['self'] for f, _ in traceback.walk_stack(None) if isinstance(f.f_locals.get('self'), monai.bundle.ConfigWorkflow)), None)"
bundle_root: "$str(@workflow.config_root_path.absolute().parent) if @workflow else '.'"
code: "$runpy.run_path(os.path.join(@bundle_root, 'scripts', 'bootstrap.py'))['code']"
overrides: null
task: "$@code.load_task(@task_def)"
weights: "$@code.read_task_weights(@ckpt_path, @task)"
settings: "$@code.resolve_recipe(@recipes, @recipe, @weights, @task)"
dtype: "$@code.resolve_dtype(@precision, @device)"
reader_options: {channel_order: "@channel_order", series: "@series"}

network_def:
  _target_: "$@code.build_network"
  architecture: "@architecture"
  task: "@task"
  preset: "@preset"
  weights: "@weights"
  recipe_arguments: "$@settings.network"
  seed: "@seed"
  slice_count: "$@code.count_input_slices(@context)"
network: "$@code.initialize_network(@network_def, @weights, @device)"

preprocessing:
  _target_: Compose
  transforms:
    - {_target_: "$@code.LoadScand", task: "@task", labels: "@load_labels", keep_integers: true}
    - {_target_: "$@code.CropToBodyd", enabled: "@crop", above: "$@code.get_crop_threshold(@intensity)"}
    - {_target_: "$@code.NormalizeScand", intensity: "@intensity"}
    - {_target_: "$@code.Resampled", spacing: "@spacing", slice_size: "@slice_size", add_slices: "$@spatial_dims == 3"}
load_labels: false

finalize: ["$@code.destroy_distributed(@distributed)"]
