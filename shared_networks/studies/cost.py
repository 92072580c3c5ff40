"""Measure the size and speed of the network of an evaluation workflow."""

import time
from collections.abc import Callable
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from ..schemas.cost_record import CostRecord
from ..transforms.context import count_input_slices

TIMING_REPEAT_COUNT = 2


def measure_cost(get_component: Callable[[str], Any]) -> CostRecord:
    """Count the operations for one patch, and time the inferer on the first test scan.

    Args:
        get_component: Returns the instantiated component of the workflow with a config id.
    """
    network = get_component("network").eval()
    inferer = get_component("inferer")
    device = next(network.parameters()).device
    image = get_component("preprocessing")(get_component("datalist")[0])["image"][None]  # (1, C, *spatial)

    durations = []
    for _ in range(TIMING_REPEAT_COUNT):
        start_time = time.perf_counter()
        inferer(image, network).cpu()  # The copy waits for the device.
        durations.append(time.perf_counter() - start_time)

    channel_count = image.shape[1] * count_input_slices(get_component("context"))
    patch = torch.zeros(1, channel_count, *get_component("patch_size"), device=device)
    network.requires_grad_(False)
    # The counter does not see the operations inside the fused CPU attention kernel.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as flop_counter:
        network(patch)

    if device.type == "cuda":
        device_name = torch.cuda.get_device_name(device)
    else:
        device_name = f"{torch.get_num_threads()} CPU thread(s)"
    return CostRecord(
        parameters_millions=sum(parameter.numel() for parameter in network.parameters()) / 1e6,
        gmac=flop_counter.get_total_flops() / 2e9,
        inference_seconds=min(durations),
        device_name=device_name,
    )
