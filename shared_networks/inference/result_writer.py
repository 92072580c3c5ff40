"""The handler that writes each segmented case to files."""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ignite.engine import Engine, Events
from tqdm import tqdm

from ..datasets.cases import Case
from ..errors import InputError
from ..results.directory import ResultDirectory
from ..runtime.distributed import all_gather_object, get_rank
from ..runtime.threads import Job
from ..transforms.preprocessing import Item
from ..transforms.restore import get_mask_array
from .case_loader import make_failure_item, measure_item_bytes

MAX_PENDING_BYTES = 1 << 29
WRITTEN_KEYS = ("source", "failure", "scan", "pred", "confidence", "probabilities", "flags")


class ResultWriter:
    """Writes cases in threads while later ones are computed, and the tables at the end.

    Args:
        cases: The cases of all processes, finished or not.
        num_workers: Threads that write. With 0, each case is written before the next is loaded.
    """

    def __init__(self, results: ResultDirectory, cases: Sequence[Case], num_workers: int = 0) -> None:
        self.results = results
        self.cases = cases
        self.num_workers = num_workers
        self._pending: deque[Job] = deque()
        self._failures: dict[str, str] = {}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self._start_run)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._submit_case)
        engine.add_event_handler(Events.COMPLETED, self._finish_run)

    def _start_run(self, engine: Engine) -> None:
        if not self.cases:
            raise InputError("There are no scans to segment. Set dataset_dir to a scan or a directory of scans.")
        self._failures = {}
        self._pool = ThreadPoolExecutor(max(1, self.num_workers))
        self._progress = tqdm(total=engine.state.epoch_length, unit="case", disable=None if get_rank() == 0 else True)

    def _write_case(self, item: Item) -> Item | None:
        """Return the failure item, if the case has failed."""
        if "failure" in item:
            return item
        try:
            mask = get_mask_array(item)
            self.results.add_mask(
                item["source"],
                item["scan"],
                mask,
                item.get("confidence"),
                item.get("probabilities"),
                flags=item.get("flags"),
            )
        except OSError:
            raise  # the other cases would fail on this disk too
        except Exception as error:
            return make_failure_item(item["source"], error)
        return None

    def _collect_oldest(self) -> None:
        if failure := self._pending.popleft().future.result():
            self._failures[failure["source"]["case"]] = failure["failure"]
        self._progress.update()

    def _submit_case(self, engine: Engine) -> None:
        output: Item = engine.state.output[0]  # type: ignore[index]
        item = {key: output[key] for key in WRITTEN_KEYS if key in output}
        is_large = "scan" in item and item["scan"].is_large
        byte_count = MAX_PENDING_BYTES if is_large else measure_item_bytes(item)
        self._pending.append(Job(self._pool.submit(self._write_case, item), byte_count))
        while self._pending and (
            self._pending[0].future.done()
            or len(self._pending) > self.num_workers
            or sum(job.byte_count for job in self._pending) >= MAX_PENDING_BYTES
        ):
            self._collect_oldest()

    def _finish_run(self) -> None:
        while self._pending:
            self._collect_oldest()
        self._pool.shutdown()
        self._progress.close()
        failures: dict[str, str] = {}
        for process_failures in all_gather_object(self._failures):
            failures |= process_failures
        if get_rank() == 0:
            self.results.finish(self.cases, failures)
