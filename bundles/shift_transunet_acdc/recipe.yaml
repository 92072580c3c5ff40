# The source of this bundle's configs: edit it and run `make configs`. The bases are in bundling/templates/recipes.yaml.
task_def: acdc
architecture: ShiftTransUNet
spatial_dims: 2
weights_recipe: tuned
recipes:
  paper: # ShiftTransUNet's settings for ACDC, with ImageNet's intensity statistics
    base: paper_2d
    intensity: {method: percentile, low: 0.5, high: 99, mean: 0.449, std: 0.226}
    batch_size: 8
    weight_decay: 0.01
  tuned:
    base: tuned_2d
    intensity: {method: percentile, low: 0.5, high: 99, std: 0.5}
    spacing: [5.0, 1.2, 1.2]
    patch_size: [160, 160]
    foreground: 0.7
    warp: {degrees: 45, scale: 1.45, dihedral: 0.2}
    clean_up: {pieces: each}
metadata:
  name: ShiftTransUNet for cardiac MRI
  task: Cardiac segmentation in short-axis cine MRI
  description: ShiftTransUNet, a 2D network, for the ventricles and the myocardium in short-axis cine MRI (ACDC).
  references:
    - "ShiftTransUNet: An Efficient Deep Learning Model for Medical Image Segmentation Using ShiftViT Framework"
    - "Bernard et al., IEEE TMI 37(11), 2018, doi:10.1109/TMI.2018.2837502"
  data_source: "65 patients of the ACDC training set, in reduced copies. CC BY-NC-SA 4.0: non-commercial use only."
  weights:
    note: Compact weights of the small preset, trained on a subset. Not the paper's model. See docs/README.md.
    training: About 87 minutes on one core of an AMD EPYC processor, with the tuned recipe.
    sha256: 972af6ef65bdc505d47fa04ae19f620e91bbb5ab7e45d02d7c4edcbeb60d3013
  eval_metrics: # on 20 test patients, with the strict protocol
    mean_dice: 0.9244
    right_ventricle_dice: 0.9073
    myocardium_dice: 0.9034
    left_ventricle_dice: 0.9624
