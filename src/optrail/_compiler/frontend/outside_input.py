"""Values from a clock, from chance or from an iterator, which export would freeze."""

import contextlib
import cProfile
import gc
import io
import random
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NoReturn

from torch import nn

from optrail._compiler.errors import Refused
from optrail._torch.heap import walk
from optrail._torch.provenance import is_users

#: Built-in functions that read the outside, beside those of `time` and `random`.
_OTHER_SOURCES = (
    "datetime.now",
    "datetime.utcnow",
    "date.today",
    "datetime.today",
    "urandom",
    "getrandom",
)
#: These modules only pass a request on. `logging` reads the clock for itself.
_GO_BETWEENS = ("random", "secrets", "uuid")


@contextlib.contextmanager
def refusing_outside_input(model: nn.Module) -> Iterator[None]:
    """Raise ``Refused`` when the user's code reads a clock, chance or an iterator."""
    iterators = _iterators_in(model)
    # The collector may call these in the middle of `forward`.
    gc_callbacks = {getattr(callback, "__code__", None) for callback in gc.callbacks}

    def check_python_call(frame: FrameType) -> None:
        # An iterator cannot be put back, so code that names one is stopped at once.
        code = frame.f_code
        if iterators and is_users(code.co_filename):
            for name in iterators.keys() & {*code.co_names, *code.co_freevars}:
                _refuse(iterators[name], frame)

    def check_builtin_call(frame: FrameType, function: Any) -> None:
        source = _source_name(function)
        if not source:
            return
        while frame.f_back and frame.f_globals.get("__name__") in _GO_BETWEENS:
            frame = frame.f_back
        if is_users(frame.f_code.co_filename) and frame.f_code not in gc_callbacks:
            _refuse(source, frame)

    def watch(frame: FrameType, event: str, function: Any) -> None:
        if event == "call":
            check_python_call(frame)
        elif event == "c_call":
            check_builtin_call(frame, function)

    earlier = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        if isinstance(earlier, cProfile.Profile):  # It cannot be set as a function.
            earlier.enable()
        else:
            sys.setprofile(earlier)


def _iterators_in(model: nn.Module) -> dict[str, str]:
    """The path of each iterator that the model can reach, by its last part."""
    paths = {}
    for slot in walk(model).slots.values():
        value = slot.read()
        if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            paths[slot.name.rpartition(".")[2]] = slot.name.removeprefix("self.")
    return paths


def _source_name(function: Any) -> str:
    """What to call a built-in function that reads the outside; "" for any other."""
    name = getattr(function, "__qualname__", "")
    if isinstance(getattr(function, "__self__", None), random.Random):
        return "random"
    if getattr(function, "__module__", "") == "time" and name != "sleep":
        return f"time.{name}"
    return name if name in _OTHER_SOURCES else ""


def _refuse(name: str, frame: FrameType) -> NoReturn:
    raise Refused(
        f"`{frame.f_code.co_qualname}` takes a value from `{name}`, and firmware would "
        "freeze it. Pass the value to forward as a tensor, or take it out of forward."
    )
