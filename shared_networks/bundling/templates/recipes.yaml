# The base recipes. A bundle's recipe.yaml names one as each recipe's `base`. Defaults are in schemas/recipe.py.

# ShiftTransUNet's paper, with TransUNet's choices where it is silent.
paper_2d:
  crop: false
  slice_size: [224, 224]
  patch_size: [224, 224]
  epochs: 150
  num_validations: 30
  optimizer: sgd
  learning_rate: 0.01
  lr_schedule: poly
  loss: {lambda_dice: 0.5, lambda_ce: 0.5, squared_pred: true, include_background: true}
  warp: {dihedral: 0.5, probability: 0.5, degrees: 20}

# GETNet's paper, with VT-UNet's choices where it is silent.
paper_3d:
  patch_size: [128, 128, 128]
  epochs: 350
  num_validations: 35
  batch_size: 1
  optimizer: adam
  learning_rate: 1.0e-4
  lr_schedule: cosine
  loss: {lambda_ce: 0.0, squared_pred: true, smooth: 1.0}
  warp: {probability: 0.2, degrees: 30}
  intensity_augmentation: {noise: 0.1, noise_std: [0.1, 0.1], blur: 0.2, gamma: 0.3}

tuned_2d: &tuned
  network:
    ShiftTransUNet: {dropout: 0.0, align_corners: false, background_bias_init: 4.0}
    GETNet: {drop_path: 0.0}
  patch_size: [112, 112]
  margin: 14
  foreground: 0.6
  max_out_of_bounds_fraction: 0.25
  epochs: 150
  num_validations: 4
  batch_size: 8
  optimizer: muon
  learning_rate: 6.0e-3
  weight_decay: 0.05
  lr_schedule: linear
  max_grad_norm: 1.0
  deep_supervision: 0.5
  warp: {probability: 0.9, degrees: 15, scale: 1.3, elastic_magnitude: 4}
  intensity_augmentation: {low_resolution_prob: 0.2, blur: 0.1, gamma: 0.3, contrast: 0.5, bias_field: 0.2, noise: 0.2}

tuned_3d:
  <<: *tuned
  patch_size: [48, 48, 48]
  margin: 4
  patches_per_case: 32
  batch_size: 4
  learning_rate: 8.0e-3
  overlap: 0.33
  warp: {probability: 0.3, degrees: 25, scale: 1.3}
  intensity_augmentation: {blur: 0.15, gamma: 0.3, contrast: 0.5, bias_field: 0.2, noise: 0.2}
