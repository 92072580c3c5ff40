title: "ShiftTransUNet's Table 2: methods on ACDC"
note: >-
  ShiftTransUNet's and TransUNet's backbones start from an ImageNet ResNet-50 under the paper recipe, and all else from
  random weights. The published TransUNet also had pretrained attention blocks.
  Rows with the name of a MONAI network are MONAI's version of it, not the paper's.
bundle: shift_transunet_acdc
rows:
  ShiftTransUNet: {}
  TransUNet:
    network_def::mixer: attention
    network_def::skips: plain
    network_def::separable: none
  U-Net:
    network_def::architecture: UNet
    network_def::spatial_dims: 2
    network_def::channels: [64, 128, 256, 512, 1024]
    network_def::strides: [2, 2, 2, 2]
    network_def::num_res_units: 2
    network_def::norm: batch
  Attention U-Net:
    network_def::architecture: AttentionUnet
    network_def::spatial_dims: 2
    network_def::channels: [64, 128, 256, 512, 1024]
    network_def::strides: [2, 2, 2, 2]
  V-Net:
    network_def::architecture: VNet
    network_def::spatial_dims: 2
  UNETR:
    network_def::architecture: UNETR
    network_def::spatial_dims: 2
    network_def::img_size: "@patch_size"
  Swin UNETR:
    network_def::architecture: SwinUNETR
    network_def::spatial_dims: 2
    network_def::feature_size: 48
  SegResNet:
    network_def::architecture: SegResNet
    network_def::spatial_dims: 2
    network_def::init_filters: 32
  DynUNet:
    network_def::architecture: DynUNet
    network_def::spatial_dims: 2
    network_def::kernel_size: [3, 3, 3, 3, 3]
    network_def::strides: [1, 2, 2, 2, 2]
    network_def::upsample_kernel_size: [2, 2, 2, 2]
published: # right ventricle, myocardium, left ventricle
  R50 U-Net: {mean: 87.55, dice: [87.1, 80.63, 94.92]}
  R50 Att-UNet: {mean: 86.75, dice: [87.58, 79.2, 93.47]}
  ViT-CUP: {mean: 81.45, dice: [81.46, 70.71, 92.18]}
  R50-ViT-CUP: {mean: 87.57, dice: [86.07, 81.88, 94.75]}
  MISSFormer: {mean: 87.90, dice: [86.36, 85.75, 91.59]}
  UNETR: {mean: 88.61, dice: [85.29, 86.52, 94.02]}
  TransUNet: {mean: 89.71, dice: [88.86, 84.53, 95.73]}
  SwinUNet: {mean: 90, dice: [88.55, 85.62, 95.83]}
  ShiftTransUNet: {mean: 90.28, dice: [90, 87.49, 93.35]}
