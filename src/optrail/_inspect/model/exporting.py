"""Exporting the user's model so that each node records the line that made it."""

import contextlib
import sys
import traceback
from types import FrameType
from typing import Any

import torch
from torch.fx import traceback as fx_traceback

from optrail._graph.stages import Origin
from optrail._torch import eager, modes
from optrail._torch.job import Entry, flatten
from optrail._torch.provenance import is_users, origin_at


def _users_frame() -> FrameType | None:
    """The innermost frame of the user's model that is running now."""
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_code is _export_under.__code__:
            break  # Further out is optrail's caller, not the model.
        if is_users(frame.f_code.co_filename):
            return frame
    return None


class _RecordLines(modes.Intercepting):
    """Puts the user's line into the stack trace of each node.

    Export by itself records only functions named `forward`, not their helpers.
    """

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        with fx_traceback.preserve_node_meta():
            if frame := _users_frame():
                fx_traceback.set_stack_trace(traceback.format_stack(frame, limit=1))
            return func(*args, **kwargs)


class _RecordGuards(modes.Intercepting):
    """Notes each call that restricts a dynamic size, as export's error names no line.

    Export keeps each restriction as a guard, so this watches the number of guards.
    """

    def __init__(self) -> None:
        super().__init__()
        self.origins: list[Origin] = []
        #: What holds export's guards. Only the fake tensors of a call lead to it.
        self._fake_mode: Any = None
        self._guards_seen = 0
        self._latest_call = Origin()

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for argument in flatten(args):
            is_fake_tensor = hasattr(type(argument), "from_tensor")
            if is_fake_tensor:
                self._fake_mode = argument.fake_mode
                break
        # A Python `if` on a size adds its guard after the call that read the size.
        self._blame_new_guards_on_latest_call()
        name = getattr(func, "__name__", "")
        operator = f"aten::{name}" if hasattr(torch.ops.aten, name.strip("_")) else ""
        frame = _users_frame()
        self._latest_call = origin_at(frame, operator) if frame else Origin(operator)
        try:
            return func(*args, **kwargs)
        finally:
            self._blame_new_guards_on_latest_call()

    def _blame_new_guards_on_latest_call(self) -> None:
        if self._fake_mode is None:
            return
        guards = len(self._fake_mode.shape_env.guards)
        if guards > self._guards_seen and self._latest_call != Origin():
            self.origins.append(self._latest_call)
        self._guards_seen = guards


def _export_under(entry: Entry, mode: Any) -> Any:
    """Export inside a context manager, and leave the model and its inputs unchanged."""
    shapes = entry.plain_shapes
    args, kwargs = eager.copied((entry.args, entry.kwargs))
    with modes.restored(), eager.stand_in_for(entry) as model, mode:
        return torch.export.export(model, args, kwargs, dynamic_shapes=shapes)


def export(entry: Entry) -> Any:
    """Export a method, with the user's line on each node where that is possible."""
    with contextlib.suppress(Exception):
        return _export_under(entry, _RecordLines())
    # The recording may have broken the export, so try without before blaming the model.
    return _export_under(entry, contextlib.nullcontext())


def size_restrictions(entry: Entry) -> list[Origin]:
    """The calls that fix or restrict a dynamic size. Finding them costs an export."""
    recorder = _RecordGuards()
    with contextlib.suppress(Exception):
        _export_under(entry, recorder)
    return list(dict.fromkeys(recorder.origins))
