"""Engines that run a network over entire volumes."""

from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from typing import Any

import torch
from ignite.engine import Events
from monai.engines import SupervisedEvaluator

from ..runtime.device import resolve_device
from ..runtime.threads import Pipeline
from ..transforms.logits import TopKLogits
from ..transforms.preprocessing import Item
from .case_loader import InferenceCaseLoader, make_failure_item, measure_item_bytes
from .fallback import HOST, get_processing_device, run_with_host_fallback
from .orientation import OrientationResolver
from .workers import open_worker_pool, record_event, use_thread_stream

Transform = Callable[[Any], Any]


def add_logits(item: Item, inferer: Callable[..., Any], network: torch.nn.Module) -> Item:
    """Return `item` with the logits of its "image" in "pred". A GPU may still be computing them."""
    with torch.no_grad():
        return item | {"pred": inferer(item["image"][None], network)[0]}


def postprocess_item(item: Item, postprocessing: Transform | None, device: torch.device) -> Item:
    """Apply `postprocessing` on `device`, or on the host if that fails or the inferer left the logits there."""
    if postprocessing is None:
        return item
    prediction = item["pred"]
    values = prediction.values if isinstance(prediction, TopKLogits) else prediction
    if values.device.type != device.type:
        device = HOST

    def postprocess(target: torch.device) -> Item:
        if target == HOST:
            return postprocessing(item | {"image": item["image"].to(HOST), "pred": prediction.to(HOST)})
        return postprocessing(item | {"pred": prediction.to(target, copy=True)})  # a retry needs unmodified logits

    with torch.no_grad():
        return run_with_host_fallback(postprocess, device, "`postprocessing`")


class VolumeEvaluator(SupervisedEvaluator):
    """Processes one volume per iteration. `state.output` is a list of that one item, after `postprocessing`."""

    def __init__(self, device: Any, postprocessing: Transform | None = None, **kwargs: Any) -> None:
        network_device = resolve_device(device)
        super().__init__(device=network_device, decollate=False, **kwargs)
        self.postprocessing = postprocessing
        self.processing_device = get_processing_device(network_device)
        self.logger.disabled = True  # the caller of `run` reports errors


class SegmentationEvaluator(VolumeEvaluator):
    """Overlaps loading, the network and post-processing, and passes the results to the handlers in order.

    The calling thread only runs the inferer and the handlers. A failed case reaches them as `make_failure_item`.

    Args:
        num_workers: Threads for loading and post-processing. With 0, cases are processed one after another.
        memory_gb: How much the cases in progress may hold. A larger case is processed alone.
    """

    def __init__(
        self, val_data_loader: InferenceCaseLoader, num_workers: int = 0, memory_gb: float = 4.0, **kwargs: Any
    ) -> None:
        # MONAI fires no events for an epoch of length 0, but a process without cases must still join the others.
        super().__init__(val_data_loader=val_data_loader, epoch_length=max(1, len(val_data_loader)), **kwargs)
        self.case_loader = val_data_loader
        self.num_workers = num_workers
        self.memory_gb = memory_gb
        self.orientation_resolver = OrientationResolver(
            val_data_loader.task, val_data_loader.transform, self.inferer, self.network
        )
        if not len(val_data_loader):
            self.add_event_handler(Events.STARTED, self.terminate)

    def _launch_network(self, item: Item) -> tuple[Item, torch.cuda.Event | None]:
        if "failure" in item:
            return item, None
        try:
            item = self.orientation_resolver.orient_item(item)
            return add_logits(item, self.inferer, self.network), record_event(self.processing_device)
        except Exception as error:
            return make_failure_item(item["source"], error), None

    def _postprocess(self, launched: tuple[Item, torch.cuda.Event | None]) -> Item:
        item, event = launched
        if "failure" in item:
            return item
        try:
            if event is not None:
                event.synchronize()
            with use_thread_stream(self.processing_device):
                return postprocess_item(item, self.postprocessing, self.processing_device)
        except Exception as error:
            return make_failure_item(item["source"], error)

    def _generate_results(self) -> Generator[Item, None, None]:
        load_case = partial(self.case_loader.load_case, device=self.processing_device, defer_orientation=True)
        if not self.num_workers:
            for case in self.case_loader.cases:
                yield self._postprocess(self._launch_network(load_case(case)))
            return
        pipeline = Pipeline(
            load=load_case,
            compute=self._launch_network,
            finish=self._postprocess,
            estimate_bytes=self.case_loader.estimate_bytes,
            measure_bytes=lambda launched: measure_item_bytes(launched[0]),
            max_bytes=self.memory_gb * 1e9,
            max_queue_length=self.num_workers,
        )
        with open_worker_pool(self.num_workers) as pool:
            yield from pipeline.run(self.case_loader.cases, pool)

    def _release_previous_result(self) -> None:
        self.state.batch = None
        self.state.output = None

    def _iteration(self, engine: SupervisedEvaluator, batchdata: Item) -> Any:
        try:
            return [self.orientation_resolver.verify_item(batchdata)]
        except Exception as error:
            return [make_failure_item(batchdata["source"], error)]

    def run(self, global_epoch: int = 1) -> None:  # type: ignore[override]
        with (
            closing(self._generate_results()) as results,
            self.add_event_handler(Events.GET_BATCH_STARTED, self._release_previous_result),
        ):
            self.data_loader = results
            try:
                super().run(global_epoch)
            finally:
                self.data_loader = self.case_loader
