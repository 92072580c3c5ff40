title: "GETNet's Table 4: high- and low-grade gliomas in BraTS 2020"
note: Each fold trains on both grades. The paper does not say whether it trained on each grade apart.
bundle: getnet_brats
folds: [0, 1, 2, 3, 4]
groups: [HGG, LGG]
options: {protocol: brats2021}
rows:
  GETNet: {}
published: # whole tumour, tumour core, enhancing tumour
  GETNet, HGG: {dice: [92.74, 92.53, 87.24], deviation: [4.29, 6.81, 8.62], sensitivity: [92.73, 91.66, 89.65]}
  GETNet, LGG: {dice: [92.63, 82.10, 77.64], deviation: [3.89, 15.86, 29.32], sensitivity: [91.77, 81.87, 81.33]}
  GETNet: {dice: [92.72, 90.38, 85.26], deviation: [4.21, 10.31, 15.84], sensitivity: [92.53, 89.65, 87.94]}
