title: "GETNet's Table 9: learned and unit weights in the decoder"
note: The published figures are from the challenge's hidden validation set, not from cross-validation.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
options: {protocol: brats2021}
rows:
  GETNet: {}
  Learned weights: {network_def::fusion: learned}
  Both weights 1: {network_def::fusion: [1, 1]}
published: # whole tumour, tumour core, enhancing tumour
  GETNet: {dice: [91.77, 86.03, 83.64], distance: [4.36, 11.35, 14.58]}
  Learned weights: {dice: [91.56, 85.54, 82.83], distance: [4.67, 11.70, 14.78]}
  Both weights 1: {dice: [91.50, 85.76, 82.47], distance: [4.49, 11.39, 16.44]}
