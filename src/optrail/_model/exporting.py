"""Exporting the user's model so that each node records the line that made it."""

import contextlib
import sys
import traceback
from typing import Any

import torch
from torch.fx import traceback as fx_traceback
from torch.overrides import TorchFunctionMode

from optrail._model import eager
from optrail._model.job import Entry
from optrail._torch.provenance import is_users


class _RecordLines(TorchFunctionMode):
    """Export by itself records only functions named `forward`, not their helpers."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs or {})  # Dynamo records the lines itself.
        with fx_traceback.preserve_node_meta():
            for frame, _ in traceback.walk_stack(sys._getframe(1)):
                if frame.f_code is export.__code__:
                    break  # Further out is optrail's caller, not the model.
                if is_users(frame.f_code.co_filename):
                    fx_traceback.set_stack_trace(traceback.format_stack(frame, 1))
                    break
            return func(*args, **kwargs or {})


def export(entry: Entry, *, in_eval_mode: bool = False) -> Any:
    shapes = entry.plain_shapes

    def attempt(mode: Any) -> Any:
        args, kwargs = eager.copied((entry.args, entry.kwargs))
        with eager.borrowed(entry, in_eval_mode=in_eval_mode) as model, mode:
            return torch.export.export(model, args, kwargs, dynamic_shapes=shapes)

    with contextlib.suppress(Exception):
        return attempt(_RecordLines())
    # Only a plain export may decide that a model is blocked.
    return attempt(contextlib.nullcontext())
