"""The monitor's threads. If one fails, all stop, so that the service never runs on half dead."""

import threading
import time
from collections.abc import Callable


class Crew:
    """Threads that end once `stop` is set."""

    def __init__(self) -> None:
        self.stop = threading.Event()
        self.failure: Exception | None = None
        self._threads: list[threading.Thread] = []

    def start(self, name: str, work: Callable[[], None]) -> None:
        """Run `work` in a thread that cannot keep the process alive, since FFmpeg's waits cannot be interrupted."""

        def guarded() -> None:
            try:
                work()
            except Exception as error:
                self.failure = self.failure or error
                self.stop.set()

        self._threads.append(threading.Thread(target=guarded, name=name, daemon=True))
        self._threads[-1].start()

    def join(self, seconds: float) -> None:
        """Set `stop`, and wait for the threads for so long in all."""
        self.stop.set()
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))
