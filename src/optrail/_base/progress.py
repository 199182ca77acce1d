"""Telling whoever listens what a long call is doing."""

from contextvars import ContextVar
from typing import Protocol

from optrail._base import noise


class Listener(Protocol):
    def step(self, doing: str) -> None: ...

    def notice(self, text: str) -> None: ...


listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def step(doing: str) -> None:
    """Tell the listener, if there is one, what the call is doing now."""
    if listening := listener.get():
        listening.step(doing)


def notice(text: str) -> None:
    """Tell the user at once, although upstream is silenced."""
    if listening := listener.get():
        listening.notice(text)
    else:
        noise.say_aloud(f"optrail: {text}")
