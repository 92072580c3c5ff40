# The source of this bundle's configs: edit it and run `make configs`. The bases are in bundling/templates/recipes.yaml.
task_def: synapse
architecture: ShiftTransUNet
spatial_dims: 2
weights_recipe: tuned
recipes:
  paper: # ShiftTransUNet's settings for Synapse, with TransUNet's window and ImageNet's intensity statistics
    base: paper_2d
    intensity: {method: window, low: -125, high: 275, mean: 0.449, std: 0.226}
    batch_size: 24
    weight_decay: 1.0e-4
  tuned:
    base: tuned_2d
    intensity: {method: window, low: -125, high: 275, std: 0.5}
    spacing: [3.0, 1.5, 1.5]
    patch_size: [128, 128]
    context: 2
    warp: {degrees: 25, elastic_magnitude: 8}
    intensity_augmentation:
      bias_field: 0.0
      contrast: 0.8
      class_intensity_shift_prob: 0.5
      highlight_scaling_prob: 0.2
      max_intensity_change: 0.2
      noise: 0.3
    clean_up: {pieces: each, least_ml: {gallbladder: 1}} # it is often removed; the smallest labelled has 2.9 ml
metadata:
  name: ShiftTransUNet for abdominal CT
  task: Abdominal organ segmentation in CT
  description: ShiftTransUNet, a 2D network, for eight abdominal organs in contrast-enhanced CT (Synapse, BTCV).
  references:
    - "ShiftTransUNet: An Efficient Deep Learning Model for Medical Image Segmentation Using ShiftViT Framework"
    - "Landman et al., MICCAI Multi-Atlas Labeling Beyond the Cranial Vault: Workshop and Challenge, 2015, doi:10.7303/syn3193805"
    - "Chen et al., TransUNet, arXiv:2102.04306"
  data_source: "11 scans of BTCV, in reduced copies. The data's terms are unsettled; research use only."
  weights:
    note: Compact weights of the small preset, trained on a subset. Not the paper's model. See docs/README.md.
    training: About 100 minutes on one core of an AMD EPYC processor, with the tuned recipe.
    sha256: 4f3cd82b5108943a3c006e05666bf38c404cdeef40c9499e624fc8e90abf1528
  eval_metrics: # on 3 test patients, with the strict protocol; the mean is 0.8396 without the least_ml rule (see the card)
    mean_dice: 0.8725
    aorta_dice: 0.8875
    gallbladder_dice: 0.791
    left_kidney_dice: 0.9062
    right_kidney_dice: 0.9252
    liver_dice: 0.9657
    pancreas_dice: 0.6837
    spleen_dice: 0.9582
    stomach_dice: 0.8629
