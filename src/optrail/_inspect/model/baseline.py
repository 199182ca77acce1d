"""The first eager calls of a method: what they return, and what state they change."""

import contextlib
from typing import Any, NamedTuple

from optrail._base.errors import InputError
from optrail._inspect.model import loop_advice
from optrail._torch import eager, steps
from optrail._torch.job import Entry
from optrail._torch.snapshots import Content, contents

#: A second call shows whether state carries over in the same way.
CALLS = 2
#: The model's Python state at one moment, by names such as `self.cache`.
_PythonState = dict[str, Content]


class Baseline(NamedTuple):
    """What a method does in eager PyTorch, which its .pte must reproduce."""

    #: The flat outputs of each call.
    outputs: list[list[Any]]
    #: The steps that the first call would unroll to.
    tally: steps.Tally
    #: The Python state that any call changed. It may be only a result kept for later.
    changed: list[str]
    #: The state that a second, equal call changed again.
    evolving: list[str]
    #: The state that the second call made larger.
    growing: list[str]


def observe(entry: Entry, max_steps: int) -> Baseline:
    """Call a method on its example. Refuse it if it would unroll to too many steps."""
    original = entry.reference or entry
    try:
        baseline = _call_repeatedly(
            original, max_steps, count_steps=not original.is_exported
        )
    except steps.TooLong as error:
        raise loop_advice.too_many_steps(entry, error.tally, max_steps) from None
    except InputError:
        # The counting may have broken the call, so try without before blaming it.
        return _call_repeatedly(original, max_steps, count_steps=False)
    if not entry.is_exported:
        loop_advice.announce_if_slow(baseline.tally)
    return baseline


def _call_repeatedly(entry: Entry, max_steps: int, count_steps: bool) -> Baseline:
    """Call the model `CALLS` times, and record its state around each call."""
    outputs = []
    tally = steps.Tally()
    with eager.stand_in_for(entry) as model:
        states = [contents(model)]
        for call_number in range(CALLS):
            is_first_call = call_number == 0
            counter = steps.Counting(max_steps)
            try:
                with counter if count_steps else contextlib.nullcontext():
                    outputs.append(eager.outputs_of(model, entry, entry.leaves))
            except (Exception, SystemExit) as error:
                if is_first_call:
                    raise eager.failure(error) from error
                break  # A later call may fail, as when one call fills a cache.
            if is_first_call:
                tally = counter.tally
            states.append(contents(model))
    evolving: list[str] = []
    growing: list[str] = []
    if len(outputs) > 1:
        evolving, growing = _changed_and_grown(states[-2], states[-1])
    return Baseline(outputs, tally, _ever_changed(states), evolving, growing)


def _ever_changed(states: list[_PythonState]) -> list[str]:
    """The names whose value differed from the initial one after any call."""
    initial, final = states[0], states[-1]
    return [
        name
        for name in final
        if any(state.get(name) != initial.get(name) for state in states)
    ]


def _changed_and_grown(
    before: _PythonState, after: _PythonState
) -> tuple[list[str], list[str]]:
    """The names whose value one call changed, and those whose value it made larger."""
    changed = [name for name in after if after[name] != before.get(name)]
    grown = [
        name
        for name in changed
        if name in before and after[name].size > before[name].size
    ]
    return changed, grown
