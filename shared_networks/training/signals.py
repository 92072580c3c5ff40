"""Defers Ctrl-C and SIGTERM to the end of a training step."""

import signal
import threading
from typing import Any

from ..runtime.distributed import all_gather_object


class SignalHandler:
    """Records SIGINT and SIGTERM between `install` and `uninstall`. Outside the main thread it does nothing."""

    def __init__(self) -> None:
        self._signal_number = 0
        self._previous_handlers: dict[int, Any] = {}

    def _record_signal(self, signal_number: int, _: Any) -> None:
        self._signal_number = signal_number

    def install(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for signal_number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[signal_number] = signal.signal(signal_number, self._record_signal)

    def uninstall(self) -> None:
        while self._previous_handlers:
            signal.signal(*self._previous_handlers.popitem())

    def get_signal_number(self) -> int:
        """The signal that any of the processes has received, or 0. All processes must call this."""
        return max(all_gather_object(self._signal_number))
