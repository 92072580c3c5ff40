title: "ShiftTransUNet's Table 1: methods on Synapse"
note: >-
  ShiftTransUNet's and TransUNet's backbones start from an ImageNet ResNet-50 under the paper recipe, and all else from
  random weights. The published TransUNet also had pretrained attention blocks.
  Rows with the name of a MONAI network are MONAI's version of it, not the paper's.
bundle: shift_transunet_synapse
options: {protocol: transunet}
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
published: # aorta, gallbladder, left and right kidney, liver, pancreas, spleen, stomach
  V-Net: {mean: 68.81, dice: [75.35, 51.87, 77.1, 80.75, 87.84, 40.05, 80.56, 56.98]}
  DARR: {mean: 69.77, dice: [74.74, 53.77, 72.31, 73.24, 94.08, 54.18, 89.9, 45.96]}
  R50 U-Net: {mean: 74.68, mean_distance: 36.97, dice: [87.74, 63.66, 80.6, 78.19, 93.74, 56.9, 85.87, 74.16]}
  U-Net: {mean: 76.85, mean_distance: 39.7, dice: [89.07, 69.72, 77.77, 68.6, 93.43, 53.98, 86.67, 75.58]}
  R50 Att-UNet: {mean: 75.57, mean_distance: 36.97, dice: [55.92, 63.91, 79.2, 72.71, 93.56, 49.37, 87.19, 74.95]}
  Attention U-Net: {mean: 77.77, mean_distance: 36.02, dice: [89.55, 68.88, 77.98, 71.11, 93.57, 58.04, 87.3, 75.75]}
  R50 ViT: {mean: 71.29, mean_distance: 32.87, dice: [73.73, 55.13, 75.8, 72.2, 91.51, 45.99, 81.99, 73.95]}
  TransUNet: {mean: 77.48, mean_distance: 31.69, dice: [87.23, 63.13, 81.87, 77.02, 94.08, 55.86, 85.08, 75.62]}
  TransNorm: {mean: 78.40, mean_distance: 30.25, dice: [86.23, 65.10, 82.18, 78.63, 94.22, 55.34, 89.50, 76.01]}
  MT-UNet: {mean: 78.59, mean_distance: 26.59, dice: [87.92, 64.99, 81.47, 77.29, 93.06, 59.46, 87.75, 76.81]}
  SwinUNet: {mean: 79.13, mean_distance: 21.55, dice: [85.47, 66.53, 83.28, 79.61, 94.29, 56.58, 90.66, 76.6]}
  ShiftTransUNet: {mean: 79.46, mean_distance: 28.28, dice: [88.08, 63.71, 84.07, 78.99, 94.83, 57.13, 88.39, 80.5]}
