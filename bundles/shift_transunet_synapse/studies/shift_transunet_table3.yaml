title: "ShiftTransUNet's Table 3: ablation on Synapse"
note: >-
  ShiftTransUNet's and TransUNet's backbones start from an ImageNet ResNet-50 under the paper recipe, and all else from
  random weights. The published TransUNet also had pretrained attention blocks.
  The paper's count of multiply-adds leaves out the backbone and the attention products.
bundle: shift_transunet_synapse
options: {protocol: transunet}
rows:
  ShiftTransUNet: {}
  TransUNet:
    network_def::mixer: attention
    network_def::skips: plain
    network_def::separable: none
  TransUNet + shift:
    network_def::skips: plain
    network_def::separable: none
  TransUNet + full-scale skips:
    network_def::mixer: attention
    network_def::separable: none
  TransUNet + separable:
    network_def::mixer: attention
    network_def::skips: plain
published:
  TransUNet: {mean: 77.48, mean_distance: 31.69, gmac: 24.66, parameters: 105.28}
  TransUNet + shift: {mean: 78.04, mean_distance: 30.69, gmac: 8.94, parameters: 24.95}
  TransUNet + full-scale skips: {mean: 81.06, mean_distance: 28.22, gmac: 35.36, parameters: 119.48}
  TransUNet + separable: {mean: 78.80, mean_distance: 32.31, gmac: 22.68, parameters: 101.45}
  ShiftTransUNet: {mean: 79.46, mean_distance: 28.29, gmac: 9.46, parameters: 28.97}
