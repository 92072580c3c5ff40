title: "GETNet's Table 10: the base of the positional encoding"
note: The published figures are from the challenge's hidden validation set, not from cross-validation.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
options: {protocol: brats2021}
rows:
  GETNet: {}
  Base 5000: {network_def::fpe_base: 5000}
  Base 20000: {network_def::fpe_base: 20000}
published: # whole tumour, tumour core, enhancing tumour
  GETNet: {dice: [91.77, 86.03, 83.64], distance: [4.36, 11.35, 14.58]}
  Base 5000: {dice: [91.70, 85.33, 82.17], distance: [4.47, 13.23, 19.87]}
  Base 20000: {dice: [91.64, 84.96, 82.21], distance: [5.38, 14.97, 18.57]}
