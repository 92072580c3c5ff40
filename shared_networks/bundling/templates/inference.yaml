output_dir: masks
datalist: "$@code.find_inference_cases(@dataset_dir, @task, @reader_options)"
initialize:
  - "$@code.check_overrides(@workflow, @bundle_root, 'inference', @code)"
  - "$@code.require_weights(@weights, @bundle_root, @code.list_transform_ids(@preprocessing), @context)"
  - "$@code.init_distributed(@distributed, @device)"
  - "@network"
inference: "@run"
