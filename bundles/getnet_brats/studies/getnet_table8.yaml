title: "GETNet's Table 8: the weight of self-attention in the decoder"
note: The published figures are from the challenge's hidden validation set, not from cross-validation.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
options: {protocol: brats2021}
rows:
  GETNet: {}
  Weight 0.1: {network_def::fusion: 0.1}
  Weight 0.2: {network_def::fusion: 0.2}
  Weight 0.3: {network_def::fusion: 0.3}
  Weight 0.4: {network_def::fusion: 0.4}
  Weight 0.6: {network_def::fusion: 0.6}
  Weight 0.7: {network_def::fusion: 0.7}
  Weight 0.8: {network_def::fusion: 0.8}
  Weight 0.9: {network_def::fusion: 0.9}
published: # whole tumour, tumour core, enhancing tumour
  GETNet: {dice: [91.77, 86.03, 83.64], distance: [4.36, 11.35, 14.58]}
  Weight 0.1: {dice: [91.56, 85.22, 82.94], distance: [5.28, 14.91, 16.22]}
  Weight 0.2: {dice: [91.46, 86.41, 81.86], distance: [4.56, 9.69, 18.52]}
  Weight 0.3: {dice: [91.73, 86.18, 82.61], distance: [4.68, 13.20, 17.96]}
  Weight 0.4: {dice: [91.63, 85.23, 82.47], distance: [4.86, 16.44, 18.01]}
  Weight 0.6: {dice: [91.50, 84.57, 82.16], distance: [4.75, 13.46, 14.81]}
  Weight 0.7: {dice: [91.89, 85.08, 82.84], distance: [4.33, 13.26, 14.83]}
  Weight 0.8: {dice: [91.48, 85.02, 82.51], distance: [5.28, 11.71, 17.97]}
  Weight 0.9: {dice: [91.58, 85.13, 82.72], distance: [4.69, 13.21, 14.70]}
