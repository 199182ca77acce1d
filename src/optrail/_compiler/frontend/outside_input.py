"""Values from a clock, from chance or from an iterator, which export would freeze."""

import contextlib
import gc
import io
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import nn

from optrail._compiler.errors import Refused
from optrail._torch.heap import walk
from optrail._torch.provenance import is_users

_FUNCTIONS = (
    "datetime.now",
    "datetime.utcnow",
    "date.today",
    "datetime.today",
    "urandom",
    "getrandom",
)
#: These only pass a request on. `logging` reads the clock for itself.
_GO_BETWEENS = ("random", "secrets", "uuid")


def _source(function: Any) -> str:
    name = getattr(function, "__qualname__", "")
    if isinstance(getattr(function, "__self__", None), random.Random):
        return "random"
    if getattr(function, "__module__", "") == "time" and name != "sleep":
        return f"time.{name}"
    return name if name in _FUNCTIONS else ""


def _refuse(name: str, frame: FrameType) -> None:
    raise Refused(
        f"`{frame.f_code.co_qualname}` takes a value from `{name}`, and firmware would "
        "freeze it. Pass the value to forward as a tensor, or take it out of forward."
    )


@contextlib.contextmanager
def refusing_outside_input(model: nn.Module) -> Iterator[None]:
    """An iterator cannot be put back, so code that names one is stopped at once."""
    iterators = {
        slot.name.rpartition(".")[2]: slot.name.removeprefix("self.")
        for slot in walk(model).slots.values()
        if isinstance(it := slot.read(), Iterator) and not isinstance(it, io.IOBase)
    }
    # The collector may call these in the middle of `forward`.
    bystanders = {getattr(callback, "__code__", None) for callback in gc.callbacks}

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "call" and iterators and is_users(frame.f_code.co_filename):
            code = frame.f_code
            for name in iterators.keys() & {*code.co_names, *code.co_freevars}:
                _refuse(iterators[name], frame)
        elif event == "c_call" and (source := _source(function)):
            while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
                frame = frame.f_back
            if is_users(frame.f_code.co_filename) and frame.f_code not in bystanders:
                _refuse(source, frame)

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(earlier)
