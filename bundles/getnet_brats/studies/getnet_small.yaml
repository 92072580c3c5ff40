title: GETNet's Table 6 and SegResNet on BraTS, small and in equal time
bundle: getnet_brats
options: {preset: small, max_minutes: 10}
rows:
  GETNet: {}
  VT-UNet:
    network_def::gns: false
    network_def::ecsa: false
    network_def::depth_merge: false
  VT-UNet + GNS: {network_def::ecsa: false}
  VT-UNet + ECSA: {network_def::gns: false}
  SegResNet:
    network_def::architecture: SegResNet
    network_def::init_filters: 16
