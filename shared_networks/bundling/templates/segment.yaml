# What inference and evaluation share.
overwrite: false
report: true
save_probabilities: false
save_uncertainty: false
dicom_seg: false

dataset: {_target_: Dataset, data: "@datalist", transform: "@preprocessing"}
case_plan:
  _target_: "$@code.plan_cases"
  dataset: "@dataset"
  task: "@task"
  results: "@results"
  weights: "@weights"
  workflow: "@workflow"
  # What the case records of releases 0.1.0 to 0.3.0 hashed.
  settings: ["@crop", "@intensity", "@spacing", "@slice_size", "@patch_size", "@overlap", "@fit_window", "@clean_up", "@mirror"]
  context: "@context"
dataloader:
  _target_: "$@code.InferenceCaseLoader"
  cases: "$@case_plan.local_cases"
  transform: "$@dataset.transform"
  task: "@task"
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: "$@code.CleanUpd", task: "@task", rules: "@clean_up"}
    - {_target_: "$@code.Confidenced", task: "@task", training_statistics: "$@code.get_training_statistics(@weights)"}
    - {_target_: "$@code.FlagCausesd", task: "@task", training_statistics: "$@code.get_training_statistics(@weights)"}
    - _target_: "$@code.RestoreGridd"
      task: "@task"
      label_values: "$@code.resolve_label_scheme(@task, @label_values)"
      keep_probabilities: "$@save_probabilities or @save_uncertainty"
    - {_target_: "$@code.MonaiLabelOutputd"}
results:
  _target_: "$@code.ResultDirectory"
  path: "@output_dir"
  task: "@task"
  label_values: "$@code.resolve_label_scheme(@task, @label_values)"
  resume: "@resume"
  overwrite: "@overwrite"
  report: "@report"
  extras: {probabilities: "@save_probabilities", uncertainty: "@save_uncertainty", dicom_seg: "@dicom_seg"}
handlers:
  - _target_: "$@code.ResultWriter"
    results: "@results"
    cases: "$@case_plan.cases"
    num_workers: "@num_workers"
evaluator:
  _target_: "$@code.SegmentationEvaluator"
  device: "@device"
  val_data_loader: "@dataloader"
  network: "@network"
  inferer: "@inferer"
  postprocessing: "@postprocessing"
  num_workers: "@num_workers"
  val_handlers: "@handlers"
run: ["$@evaluator.run()"]
evaluating: "@run"
