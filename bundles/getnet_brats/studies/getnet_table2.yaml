title: "GETNet's Tables 2 and 3: methods on BraTS 2021"
note: >-
  Rows with the name of a MONAI network are MONAI's version of it, not the paper's. VT-UNet starts from random weights.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
options: {protocol: brats2021}
rows:
  GETNet: {}
  VT-UNet:
    network_def::gns: false
    network_def::ecsa: false
    network_def::depth_merge: false
  U-Net:
    network_def::architecture: UNet
    network_def::spatial_dims: 3
    network_def::channels: [32, 64, 128, 256, 512]
    network_def::strides: [2, 2, 2, 2]
    network_def::num_res_units: 2
    network_def::norm: instance
  Attention U-Net:
    network_def::architecture: AttentionUnet
    network_def::spatial_dims: 3
    network_def::channels: [16, 32, 64, 128, 256]
    network_def::strides: [2, 2, 2, 2]
  V-Net:
    network_def::architecture: VNet
    network_def::spatial_dims: 3
  UNETR:
    network_def::architecture: UNETR
    network_def::spatial_dims: 3
    network_def::img_size: "@patch_size"
  Swin UNETR:
    network_def::architecture: SwinUNETR
    network_def::spatial_dims: 3
    network_def::feature_size: 48
  SegResNet:
    network_def::architecture: SegResNet
    network_def::spatial_dims: 3
    network_def::init_filters: 16
  DynUNet:
    network_def::architecture: DynUNet
    network_def::spatial_dims: 3
    network_def::kernel_size: [3, 3, 3, 3, 3, 3]
    network_def::strides: [1, 2, 2, 2, 2, 2]
    network_def::upsample_kernel_size: [2, 2, 2, 2, 2]
published: # whole tumour, tumour core, enhancing tumour
  U-Net: {dice: [91.29, 89.13, 85.78], deviation: [7.14, 15.49, 15.93], sensitivity: [91.38, 88.60, 87.31]}
  Attention U-Net: {dice: [91.43, 89.51, 85.71], deviation: [9.23, 15.15, 17.11], sensitivity: [90.73, 88.68, 86.35]}
  UNETR: {dice: [91.53, 88.57, 85.27], deviation: [8.92, 15.94, 18.48], sensitivity: [92.54, 88.71, 85.92]}
  TransBTS: {dice: [90.61, 88.78, 84.29], deviation: [10.73, 16.48, 19.30], sensitivity: [91.20, 87.74, 85.73]}
  VT-UNet: {dice: [92.39, 90.12, 86.07], deviation: [8.60, 14.48, 16.37], sensitivity: [92.76, 90.61, 87.85]}
  Swin Unet3D: {dice: [92.85, 90.69, 86.26], deviation: [5.67, 14.30, 17.15], sensitivity: [92.18, 90.81, 87.85]}
  GETNet: {dice: [93.04, 91.70, 87.41], deviation: [5.53, 11.60, 14.01], sensitivity: [92.87, 91.36, 88.22]}
