title: "GETNet's Table 6: the GNS and ECSA blocks"
note: The published figures are from the challenge's hidden validation set, not from cross-validation.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
options: {protocol: brats2021}
rows:
  GETNet: {}
  VT-UNet:
    network_def::gns: false
    network_def::ecsa: false
    network_def::depth_merge: false
  VT-UNet + GNS: {network_def::ecsa: false}
  VT-UNet + ECSA: {network_def::gns: false}
published: # whole tumour, tumour core, enhancing tumour
  GETNet: {dice: [91.77, 86.03, 83.64], distance: [4.36, 11.35, 14.58]}
  VT-UNet: {dice: [91.66, 84.41, 80.75], distance: [4.11, 13.20, 15.08]}
  VT-UNet + GNS: {dice: [91.50, 85.30, 81.92], distance: [5.36, 13.68, 20.24]}
  VT-UNet + ECSA: {dice: [91.62, 85.82, 82.11], distance: [4.79, 11.44, 18.04]}
