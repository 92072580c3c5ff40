# The inferer, by the network's number of spatial axes.
2:
  _target_: "$@code.BatchedSliceInferer"
  channels: "$len(@task.channels)"
  dtype: "@dtype"
  mirror: "$@code.resolve_mirror_axes(@mirror, @weights, @task)"
  batch_size: "@sw_batch_size"
  task: "@task"
  context: "@context"
  spacing: "@spacing"
3:
  _target_: "$@code.WindowInferer"
  patch_size: "@patch_size"
  overlap: "@overlap"
  fit_window: "@fit_window"
  dtype: "@dtype"
  mirror: "$@code.resolve_mirror_axes(@mirror, @weights, @task)"
  batch_size: "@sw_batch_size"
  task: "@task"
