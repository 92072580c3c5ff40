# An overlay on train.json. The entries that it shares with inference are taken from common.yaml.
output_dir: eval
subset: auto
protocol: strict
tolerance: 1.0
selection: "$@code.find_evaluation_cases(@dataset_dir, @task, @weights, @data_list_file_path, @fold, @subset, @split_seed, @reader_options, @label_values)"
datalist: "$@selection['cases']"
results::protocol: "@protocol"
results::tolerance: "@tolerance"
results::notes: "$@selection['notes']"
initialize:
  - "$@code.check_overrides(@workflow, @bundle_root, 'evaluate', @code)"
  - "$@code.require_weights(@weights, @bundle_root, @code.list_transform_ids(@preprocessing), @context)"
  - "$@code.init_distributed(@distributed, @device)"
  - "@network"
