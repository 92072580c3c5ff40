# The source of this bundle's configs: edit it and run `make configs`. The bases are in bundling/templates/recipes.yaml.
task_def: brats
architecture: GETNet
spatial_dims: 3
weights_recipe: tuned
recipes:
  paper: # GETNet's settings for BraTS 2021, whose scans all have 1 mm voxels
    base: paper_3d
    intensity: {method: zscore, low: 1, high: 99}
    spacing: [1.0, 1.0, 1.0]
  tuned:
    base: tuned_3d
    intensity: {method: zscore, low: 0.1, high: 99.9}
    spacing: [1.0, 1.0, 1.0]
    foreground: 0.75
    batch_size: 8
    learning_rate: 6.0e-3
    fade: 0.2
    warp: {probability: 0.5, mirror: [0, 1, 2], transpose: true}
    intensity_augmentation:
      low_resolution_prob: 0.1
      highlight_scaling_prob: 0.4
      contrast: 0.8
      bias_field: 0.3
      max_intensity_change: 0.35
    clean_up: {pieces: all, keep_ml: 5, favour: {tumour core: 1.5, enhancing tumour: 1.5}}
metadata:
  name: GETNet for brain tumours
  task: Glioma segmentation in multi-sequence MRI
  description: GETNet, a 3D network, for gliomas in skull-stripped, co-registered T1, T1ce, T2 and FLAIR MRI (BraTS).
  references:
    - "GETNet: Group Normalization Shuffle and Enhanced Channel Self-Attention Network Based on VT-UNet for Brain Tumor Segmentation"
    - "Menze et al., IEEE TMI 34(10), 2015, doi:10.1109/TMI.2014.2377694"
    - "Bakas et al., Scientific Data 4:170117, 2017, doi:10.1038/sdata.2017.117"
    - "Bakas et al., arXiv:1811.02629"
    - "Baid et al., arXiv:2107.02314"
  data_source: "21 cases of BraTS 2018, in reduced copies. Research use, with citation."
  weights:
    note: Compact weights of the small preset, trained on a subset. Not the paper's model. See docs/README.md.
    training: Two hours on one or two cores of AMD EPYC processors, with the tuned recipe.
    sha256: 79fbe155292972ae68060d07c27d84cc10df900f7a22856e895350b463993f1e
  eval_metrics: # on 5 test patients, with the strict protocol
    mean_dice: 0.8808
    whole_tumour_dice: 0.8917
    tumour_core_dice: 0.9201
    enhancing_tumour_dice: 0.8307
