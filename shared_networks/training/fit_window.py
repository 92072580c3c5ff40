"""Lets GETNet's best weights take a whole volume as one window, if that keeps their validation Dice."""

from dataclasses import replace
from pathlib import Path

from ..inference.inferers import WindowInferer
from ..networks.getnet import GETNet
from ..runtime.distributed import all_gather_object, barrier, get_rank
from ..weights.files import read_weights, save_weights
from .validation import ValidationEvaluator

MAX_DICE_LOSS = 0.002
MIN_CASE_COUNT = 3


def try_fit_window(evaluator: ValidationEvaluator, weights_path: Path, windowed_dice: float | None) -> None:
    """Validate the weights in `weights_path` with `fit_window`, and turn it on in their metadata if it passes."""
    inferer, network = evaluator.inferer, evaluator.network
    if not isinstance(network, GETNet) or not isinstance(inferer, WindowInferer) or inferer.fit_window:
        return
    if not windowed_dice or len(evaluator.dataset) < MIN_CASE_COUNT:
        return
    barrier()  # rank 0 has written the weights
    weights = read_weights(weights_path)
    network.load_state_dict(weights.state)
    inferer.fit_window = True
    keeps_dice = all_gather_object(evaluator.compute_dice() >= windowed_dice - MAX_DICE_LOSS)[0]
    inferer.fit_window = False
    if keeps_dice and get_rank() == 0:
        inference_config = replace(weights.metadata.inference_config, fit_window=True)
        save_weights(weights_path, weights.state, replace(weights.metadata, inference_config=inference_config))
