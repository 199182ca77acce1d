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
from optrail._inspect.model.baseline import Baseline
from optrail._torch import eager
from optrail._torch.job import Entry
from optrail._torch.provenance import is_users, origin_at
from optrail._torch.snapshots import contents


def _part(model: nn.Module, name: str) -> Any:
    """As little of the model as shows a change to a place: it is read at every line."""
    root, *path = name.split(".")
    for attribute in path if root == "self" else ():
        if not hasattr(model, attribute):
            break
        model = getattr(model, attribute)
    return model


def explain(entry: Entry, state: Baseline, seen: str = "") -> Finding:
    names = state.growing or state.evolving or state.changed
    kind = "growing-cache" if state.growing else "python-state"
    if not names:
        return finding(kind, attributes="a Python variable", observed=seen)
    own = [name.rpartition(".")[2] for name in names]
    return finding(
        kind,
        origins=_lines_that_change(entry, lambda m, _: [_part(m, n) for n in names]),
        attributes=code_list(names),
        attribute=own[0],
        patterns=own + ["position"] * bool(state.growing),
        observed=seen,
    )


def written_input(entry: Entry) -> Finding | None:
    """For a model that does not export, and so has no graph to show its writes."""
    origins = _lines_that_change(entry, lambda _, inputs: inputs)
    if not origins:
        return None
    args, kwargs = eager.copied((entry.args, entry.kwargs))
    with eager.borrowed(entry) as model, torch.no_grad():
        given = inspect.signature(model.forward).bind(*args, **kwargs).arguments
        before = {name: contents(value) for name, value in given.items()}
        model(*args, **kwargs)
    name = next((n for n in given if contents(given[n]) != before[n]), "x")
    written = f"its input `{name}`"
    return finding("written-input", origins=origins, written=written, input=name)


def _lines_that_change(
    entry: Entry, probe: Callable[[nn.Module, list[Any]], Any]
) -> list[Origin]:
    """The user's lines after which `probe(model, inputs)` differs, over two calls."""
    entry = entry.reference or entry
    found: dict[Origin, None] = {}
    running: list[Origin] = []
    last: Any = None

    def trace(frame: FrameType, event: str, _: Any) -> Any:
        nonlocal last
        if not is_users(frame.f_code.co_filename):
            return None
        if (now := contents(probe(model, inputs))) != last and running:
            found[running[-1]] = None
        last, line = now, origin_at(frame)
        if event == "call":
            running.append(line)
        elif event == "line":
            running[-1] = line
        elif event == "return":
            running.pop()
        return trace

    with eager.borrowed(entry) as model, torch.no_grad():
        for _ in range(2):
            inputs = eager.copied(entry.leaves)
            args, kwargs = entry.inputs_from(inputs)
            last, earlier = contents(probe(model, inputs)), sys.gettrace()
            sys.settrace(trace)
            try:
                with contextlib.suppress(Exception):
                    model(*args, **kwargs)
            finally:
                sys.settrace(earlier)
    return list(found)
