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

#: A lowering that will take this long is announced first.
_SLOW_SECONDS = 10
SCAN = "Export `optrail.as_scan(model)`, which keeps the loop over time in the `.pte`."
BY_HAND = (
    "Export the loop's body as a model of one time step, with its state passed in and "
    "out, and loop in the calling code."
)


def _as_scan_works(entry: Entry) -> bool:
    """Whether `as_scan` converts the model, with its dynamic shapes if it has any."""
    if entry.is_exported:
        return False
    with contextlib.suppress(Exception):
        converted = entry.then(as_scan)
        if entry.dynamic_shapes is not None:
            export(converted)  # Only export refuses a dynamic batch.
            return True
        # This applies the conversion, which may raise.
        with eager.stand_in_for(converted):
            return True
    return False


def _as_step_words(entry: Entry) -> str:
    """What to export with `as_step`; empty unless it takes every layer and cell."""
    if entry.is_exported:
        return ""
    with contextlib.suppress(Exception), eager.stand_in_for(entry) as model:
        paths = []
        for path, layer in model.named_modules():
            if isinstance(layer, nn.RNNBase | nn.RNNCellBase):
                as_step(layer)  # Raises for a layer that it cannot convert.
                paths.append(path)
        if paths:
            call = f"`optrail.as_step({_submodule_expression(paths[0])})`"
            return f"one time step with {call}, and loop in the calling code."
    return ""


def one_step(entry: Entry) -> str:
    """The advice to use `as_step`; empty unless it takes every layer and cell."""
    words = _as_step_words(entry)
    return f"Export {words}" if words else ""


def _submodule_expression(path: str) -> str:
    """The Python that reaches a submodule from `model`, such as `model.rnn`."""
    if not path:
        return "model"
    if all(attribute.isidentifier() for attribute in path.split(".")):
        return f"model.{path}"
    return f'model.get_submodule("{path}")'


def converters(entry: Entry, tally: Tally) -> str:
    """Advise how to export the loops that a tally counts without unrolling them."""
    if entry.is_exported and tally.layers:
        return (
            "Start again from the model that this program was exported from. For an "
            "`nn.LSTM`, `nn.GRU` or `nn.RNN` with a fixed batch size, export "
            "`optrail.as_scan(model)`, which keeps the loop over time in the `.pte`."
        )
    if not _has_stock_layers(tally):
        return BY_HAND
    if tally.layers and _as_scan_works(entry):
        step_words = _as_step_words(entry)
        return f"{SCAN} Or export {step_words}" if step_words else SCAN
    return one_step(entry) or BY_HAND


def converters_or_fit(entry: Entry, tally: Tally) -> str:
    """The advice of `converters`, followed by `optrail fit` where that helps."""
    advice = converters(entry, tally)
    if _has_stock_layers(tally):
        advice += " `optrail fit` avoids the unrolling for you."
    return advice


def _has_stock_layers(tally: Tally) -> bool:
    """Whether any step belongs to one of PyTorch's recurrent layers or cells."""
    return tally.layers > 0 or tally.cells > 0


def too_many_steps(entry: Entry, tally: Tally, limit: int) -> InputError:
    """The error for a model that unrolls past `--max-steps`."""
    advice = converters_or_fit(entry, tally).replace("`", "")
    return InputError(
        f"the model unrolls to {tally.steps:,} steps or more, over the limit of "
        f"{limit:,}. {advice} Or raise --max-steps"
    )


def announce_if_slow(tally: Tally) -> None:
    """Tell the user how long lowering will take, if that is long."""
    if tally.seconds < _SLOW_SECONDS:
        return
    minutes = round(tally.seconds / 60)
    if minutes > 1:
        duration = f"{minutes:,} minutes"
    else:
        duration = f"{round(tally.seconds, -1):.0f} s"
    # A model with over a hundred calls a step is slow for its size, not for its loops.
    is_slow_for_its_loops = tally.calls < 100 * tally.steps
    if is_slow_for_its_loops:
        work = f"{tally.steps:,} unrolled steps"
    else:
        work = f"{tally.calls:,} calls"
    text = f"lowering {work} will take roughly {duration}"
    if _has_stock_layers(tally):
        text += "; `optrail fit` avoids that, since it does not unroll"
    progress.notice(text)
