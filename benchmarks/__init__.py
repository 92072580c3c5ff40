"""Timings of the bundles and their baselines.

`compare` (`make bench`) and `gpu_check` (`make gpu-check`) run the other modules, each in a separate process.
"""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUNDLES = {"synapse": "shift_transunet_synapse", "acdc": "shift_transunet_acdc", "brats": "getnet_brats"}
