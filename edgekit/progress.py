"""Progress of long work. A listener may raise `Cancelled` to stop that work."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Listener = Callable[[str], None]

_QUIET_SECONDS = 1.0
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


class Cancelled(BaseException):
    """The user stopped the work. Like KeyboardInterrupt, it passes `except Exception`."""


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Send progress to `listener` instead of standard error. An empty message is a pulse."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def say(message: str) -> None:
    """Announce a step that is about to take a while."""
    if listener := _listener.get():
        listener(message)
    else:
        print(message, file=sys.stderr, flush=True)


def pulse() -> None:
    """Give a listener the chance to cancel."""
    if listener := _listener.get():
        listener("")


def track(items: Sequence[Item], doing: str) -> Iterator[Item]:
    """Yield `items`, saying how far the work is once it has proved slow."""
    due = time.monotonic() + _QUIET_SECONDS
    for done, item in enumerate(items):
        pulse()
        if time.monotonic() > due:
            say(f"{doing}: {done:,} of {len(items):,}")
            due = time.monotonic() + 2 * _QUIET_SECONDS
        yield item
