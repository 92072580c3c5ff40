title: ShiftTransUNet's ablation and a U-Net on ACDC, small and in equal time
bundle: shift_transunet_acdc
options: {preset: small, max_minutes: 10}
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
  U-Net:
    network_def::architecture: UNet
    network_def::spatial_dims: 2
    network_def::channels: [16, 32, 64, 128, 256]
    network_def::strides: [2, 2, 2, 2]
    network_def::num_res_units: 2
    network_def::norm: batch
