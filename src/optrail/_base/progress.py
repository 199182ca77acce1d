"""Telling whoever listens what a long call is doing."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

_listener: ContextVar[Callable[[str], None] | None] = ContextVar(
    "listener", default=None
)


def step(doing: str) -> None:
    if listener := _listener.get():
        listener(doing)


@contextlib.contextmanager
def reported_to(listener: Callable[[str], None]) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
