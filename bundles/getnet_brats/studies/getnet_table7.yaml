title: "GETNet's Table 7: the units in GNS"
note: The published figures are from the challenge's hidden validation set, not from cross-validation.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
options: {protocol: brats2021}
rows:
  GETNet: {}
  BatchNorm and ReLU: {network_def::gns_units: [bn+relu, bn, bn+relu]}
  GELU in every unit: {network_def::gns_units: [gn+gelu, gn+gelu, gn+gelu]}
  No GELU: {network_def::gns_units: [gn, gn, gn]}
  GELU in the middle unit: {network_def::gns_units: [gn, gn+gelu, gn]}
published: # whole tumour, tumour core, enhancing tumour
  GETNet: {dice: [91.77, 86.03, 83.64], distance: [4.36, 11.35, 14.58]}
  BatchNorm and ReLU: {dice: [91.32, 84.26, 83.01], distance: [5.72, 17.18, 15.02]}
  GELU in every unit: {dice: [91.36, 85.89, 82.19], distance: [4.87, 10.07, 19.91]}
  No GELU: {dice: [91.65, 85.67, 82.88], distance: [4.67, 13.69, 16.71]}
  GELU in the middle unit: {dice: [91.42, 85.54, 82.90], distance: [4.56, 13.10, 17.90]}
