"""State that a model keeps outside its buffers, where export does not see it."""

import contextlib
import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn

from optrail._display.values import code_list
from optrail._graph.stages import Origin
from optrail._inspect.findings.finding import Finding, finding
from optrail._inspect.model.baseline import CALLS, Baseline
from optrail._torch import eager
from optrail._torch.job import Entry
from optrail._torch.provenance import is_users, origin_at
from optrail._torch.snapshots import contents

#: The kinds of finding that `explain` gives.
KINDS = ("python-state", "growing-cache")
#: Picks what to watch for changes, from the model and its flat inputs.
_Watched = Callable[[nn.Module, list[Any]], Any]


def explain(entry: Entry, baseline: Baseline, observed: str = "") -> Finding:
    """Name the Python state that a method changes, and the lines that change it.

    ``observed`` is a sentence on how the state showed in a run, if it did.
    """
    names = baseline.growing or baseline.evolving or baseline.changed
    kind = "growing-cache" if baseline.growing else "python-state"
    if not names:
        return finding(kind, attributes="a Python variable", observed=observed)

    def watched(model: nn.Module, inputs: list[Any]) -> list[Any]:
        return [_smallest_holder(model, name) for name in names]

    # The fix turns each attribute into a buffer, and gives a cache a position too.
    buffer_names = [name.rpartition(".")[2] for name in names]
    if baseline.growing:
        buffer_names.append("position")
    return finding(
        kind,
        origins=_lines_that_change(entry, watched),
        attributes=code_list(names),
        attribute=buffer_names[0],
        patterns=buffer_names,
        observed=observed,
    )


def _smallest_holder(model: nn.Module, name: str) -> Any:
    """The smallest part of the model that holds a name such as `self.rnn.state`.

    Watching the whole model would be slow, since it is read after every line.
    """
    root, *attributes = name.split(".")
    if root != "self":  # A global or a class attribute.
        return model
    holder = model
    for attribute in attributes:
        if not hasattr(holder, attribute):
            break
        holder = getattr(holder, attribute)
    return holder


def written_input(entry: Entry) -> Finding | None:
    """Find a write to an input by running the model, for one that has no graph."""
    origins = _lines_that_change(entry, lambda model, inputs: inputs)
    if not origins:
        return None
    args, kwargs = eager.copied((entry.args, entry.kwargs))
    with eager.stand_in_for(entry) as model, torch.no_grad():
        inputs = inspect.signature(model.forward).bind(*args, **kwargs).arguments
        before = {name: contents(value) for name, value in inputs.items()}
        model(*args, **kwargs)
    changed = [name for name in inputs if contents(inputs[name]) != before[name]]
    name = changed[0] if changed else "x"
    written = f"its input `{name}`"
    return finding("written-input", origins=origins, written=written, input=name)


def _lines_that_change(entry: Entry, watched: _Watched) -> list[Origin]:
    """The user's lines that change what is watched, over `CALLS` calls of the model."""
    entry = entry.reference or entry
    origins: list[Origin] = []
    with eager.stand_in_for(entry) as model, torch.no_grad():
        for _ in range(CALLS):
            inputs = eager.copied(entry.leaves)
            args, kwargs = entry.inputs_from(inputs)
            tracer = _ChangeTracer(watched, model, inputs)
            earlier_trace = sys.gettrace()
            sys.settrace(tracer.trace)
            try:
                with contextlib.suppress(Exception):
                    model(*args, **kwargs)
            finally:
                sys.settrace(earlier_trace)
            origins += tracer.changing_lines
    return list(dict.fromkeys(origins))


class _ChangeTracer:
    """Notes each line of the user's after which the watched values differ."""

    def __init__(self, watched: _Watched, model: nn.Module, inputs: list[Any]) -> None:
        self.changing_lines: list[Origin] = []
        self._read = lambda: contents(watched(model, inputs))
        self._latest = self._read()
        #: The current line of each function of the user's that is running.
        self._stack: list[Origin] = []

    def trace(self, frame: FrameType, event: str, argument: Any) -> Any:
        """The function for `sys.settrace`. Python calls it before each line."""
        if not is_users(frame.f_code.co_filename):
            return None
        now = self._read()
        if now != self._latest and self._stack:
            self.changing_lines.append(self._stack[-1])
        self._latest = now
        if event == "call":
            self._stack.append(origin_at(frame))
        elif event == "line":
            self._stack[-1] = origin_at(frame)
        elif event == "return":
            self._stack.pop()
        return self.trace
