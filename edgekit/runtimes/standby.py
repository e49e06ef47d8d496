"""Start each child before its job is known: loading a runtime takes longer than most jobs do."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from edgekit.runtimes.process import Child


class Standby:
    def __init__(self, start: Callable[[], AbstractContextManager[Child]], *, again: bool) -> None:
        """With `again`, each child that is taken is replaced."""
        self._start, self._again = start, again
        self._lock = threading.Lock()
        self._ready = [self._started()]

    @contextmanager
    def taken(self) -> Iterator[Child]:
        with self._lock:
            child, owner = self._ready.pop() if self._ready else self._started()
        with owner:
            with self._lock:
                if self._again and not self._ready:
                    self._ready.append(self._started())
            yield child

    def close(self) -> None:
        while self._ready:
            self._ready.pop()[1].close()

    def _started(self) -> tuple[Child, ExitStack]:
        owner = ExitStack()
        return owner.enter_context(self._start()), owner
