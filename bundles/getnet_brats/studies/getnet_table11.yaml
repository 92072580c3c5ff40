title: "GETNet's Table 11: merging in depth"
note: The published figures are from the challenge's hidden validation set, not from cross-validation.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
options: {protocol: brats2021}
rows:
  GETNet: {}
  No depth merging: {network_def::depth_merge: false}
published: # whole tumour, tumour core, enhancing tumour
  GETNet: {dice: [91.77, 86.03, 83.64], distance: [4.36, 11.35, 14.58], gmac: 81.95}
  No depth merging: {dice: [91.50, 86.83, 82.88], distance: [4.45, 9.65, 17.88], gmac: 130.94}
