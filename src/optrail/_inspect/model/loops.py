"""Ways out of an unrolled loop. A converter is named only if it takes the model."""

import contextlib

from torch import nn

from optrail._base import progress
from optrail._base.errors import InputError
from optrail._inspect.model.exporting import export
from optrail._recurrent import as_scan, as_step
from optrail._torch import eager
from optrail._torch.job import Entry
from optrail._torch.steps import Tally

#: A lowering is announced from this many seconds on.
_LONG = 10
SCAN = "Export `optrail.as_scan(model)`, which loops in the `.pte`."
BY_HAND = (
    "Export the loop's body as a model of one step, with its state passed in and out, "
    "and loop in the caller."
)


def _scan_takes(entry: Entry) -> bool:
    if entry.is_exported:
        return False
    with contextlib.suppress(Exception):
        looped = entry.then(as_scan)
        if entry.dynamic_shapes is not None:
            return export(looped) is not None  # Only export refuses a dynamic batch.
        with eager.borrowed(looped):
            return True
    return False


def one_step(entry: Entry) -> str:
    """The advice to use `as_step`, if it takes every recurrent layer and cell."""
    if entry.is_exported:
        return ""
    with contextlib.suppress(Exception), eager.borrowed(entry) as model:
        paths = [
            path
            for path, part in model.named_modules()
            if isinstance(part, nn.RNNBase | nn.RNNCellBase)
            and as_step(part) is not None
        ]
        if paths:
            call = f"`optrail.as_step({_spelled(paths[0])})`"
            return f"Export one step, as {call} gives it, and loop in the caller."
    return ""


def _spelled(path: str) -> str:
    if all(part.isidentifier() for part in path.split(".")):
        return f"model.{path}"
    return f'model.get_submodule("{path}")' if path else "model"


def advice(entry: Entry, tally: Tally) -> str:
    """The ways out of the loops that a tally has counted."""
    if entry.is_exported and tally.layers:
        return (
            "Go back to the model that it came from. For a stock layer with a fixed "
            "batch size, export `optrail.as_scan(model)`, which loops in the `.pte`."
        )
    step = one_step(entry) if tally.layers or tally.cells else ""
    if tally.layers and _scan_takes(entry):
        return f"{SCAN} Or e{step[1:]}" if step else SCAN
    return step or BY_HAND


def way_out(entry: Entry, tally: Tally) -> str:
    fit = " `optrail fit` avoids the unrolling for you."
    return advice(entry, tally) + fit * bool(tally.layers or tally.cells)


def refusal(entry: Entry, tally: Tally, limit: int) -> InputError:
    plain = way_out(entry, tally).replace("`", "")
    return InputError(
        f"the model unrolls to {tally.steps:,} steps or more, over the limit of "
        f"{limit:,}. {plain} Or raise --max-steps"
    )


def announce(tally: Tally) -> None:
    if tally.seconds < _LONG:
        return
    minutes = round(tally.seconds / 60)
    time = (
        f"{minutes:,} minutes" if minutes > 1 else f"{round(tally.seconds, -1):.0f} s"
    )
    size = f"{tally.calls:,} calls"
    if tally.steps * 100 > tally.calls:
        size = f"{tally.steps:,} unrolled steps"
    text = f"lowering {size} will take roughly {time}"
    if tally.layers or tally.cells:
        text += "; `optrail fit` avoids that, since it does not unroll"
    progress.notice(text)
