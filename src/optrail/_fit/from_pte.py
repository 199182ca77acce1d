"""From a .pte file to trials, with the results that ExecuTorch gives for them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from optrail._base import opnames, progress
from optrail._base.errors import InputError
from optrail._display.values import code_list
from optrail._fit import trials
from optrail._fit.data import Window, samples_of
from optrail._fit.options import Options
from optrail._fit.pte_runner import run_pte
from optrail._fit.specification import Specification
from optrail._fit.trials import (
    LONG_CALLS,
    FirmwareCall,
    HarmlessDifference,
    Kind,
    Reference,
    Trial,
)
from optrail._inspect.findings import pte_hazards
from optrail._pte.program import Pte
from optrail._target import arrays
from optrail._target.interface import Interface, Port, interface_of

_CALLS, _CALLS_WITH_STATE = 2, 6
#: A file does not say which integers it accepts. These ranges are tried in turn.
_INTEGERS = ((0, 8), (0, 2), (0, 1), (1, 2))
#: ExecuTorch's kernels for these add in one float, which an offset swamps.
_SUMS = ("mean", "sum", "var", "cumsum", "avg_pool2d", "_adaptive_avg_pool2d")
#: Inputs have an offset if they are this many standard deviations from zero.
_LARGE_OFFSET = 100


def specification_of(
    pte: Pte, label: str, options: Options, example: Sequence[Any] | None
) -> Specification:
    """``example`` replaces the random inputs."""
    interface = interface_of(pte, options.name)
    ports, values = interface.inputs, interface.method.body.values
    stored = {v.data_index: v.nbytes for v in values if v.data_index and not v.arena}
    options.require_room_for(sum(stored.values()))

    def replay(windows: Sequence[Window]) -> list[FirmwareCall]:
        return list(map(FirmwareCall, windows, run_pte(pte, interface, [windows])))

    def unknown(windows: Sequence[Window]) -> list[FirmwareCall]:
        return [
            FirmwareCall(window, [None] * len(interface.outputs)) for window in windows
        ]

    has_integers = any("int" in port.dtype for port in ports)
    count = _CALLS_WITH_STATE if interface.state else _CALLS
    spans = _INTEGERS if has_integers else _INTEGERS[:1]
    attempts = [_random_inputs(interface, count, span) for span in spans]
    samples = None
    if options.data is not None:
        samples = samples_of(options.data, [p.name for p in ports], attempts[0][0])
        attempts = [samples.windows[:count]]
    if example is not None:
        attempts = [[_checked(example, interface)] * count]
    progress.step("running the .pte on this machine")
    warnings, reference = tuple(_left_open(pte, interface)), Reference(replay)
    name = "the example" if example else "random inputs"
    for windows in attempts:
        first = _with_caveat(Trial(name, Kind.EXAMPLE, windows, reference), pte)
        try:
            window = first.calls[0].inputs
        except InputError as error:
            failure = str(error)
            continue
        found = Specification(
            label, options, pte, interface, [first], "executorch", warnings=warnings
        )
        found = _with_made_up_trials(found, window, reference)
        if samples is None:
            return found
        data = Trial("your data", Kind.DATA, samples.windows, reference)
        return found.with_data(_with_caveat(data, pte), samples)
    if samples:
        raise InputError(f"there is nothing to check your data against: {failure}")
    # Integers that are all zero are the likeliest to be valid.
    safest = attempts[min(_INTEGERS.index((0, 1)), len(attempts) - 1)]
    first = Trial("random inputs", Kind.EXAMPLE, safest, Reference(unknown))
    warnings += (f"The results were not checked against ExecuTorch: {failure}.",)
    return Specification(
        label, options, pte, interface, [first], None, warnings=warnings
    )


def _with_made_up_trials(
    spec: Specification, example: Window, reference: Reference
) -> Specification:
    count = trials.windows_for(LONG_CALLS, spec.interface)
    varied, variations = trials.varied_trial(example, reference, count)
    found = [varied, *trials.extreme_trials(example, variations, reference, count)]
    if spec.interface.state:
        windows = variations.windows(max(count, 2))
        found.append(Trial("a long run", Kind.LONG, windows, reference))
        more = trials.windows_for(trials.VERY_LONG_CALLS, spec.interface)
        if more > 2 * count:
            windows = variations.windows(more)
            longer = Trial("a very long run", Kind.LONG, windows, reference)
            spec = replace(spec, very_long_run=longer)
    return spec.with_trials(_with_caveat(trial, spec.pte) for trial in found)


def _with_caveat(trial: Trial, pte: Pte) -> Trial:
    """Where ExecuTorch may itself be wrong, a difference proves nothing of the C."""
    portable = dict.fromkeys(pte.operators, ("portable",))
    hazards = pte_hazards.of_kernels(pte, portable, lambda _: ())
    suspects = [finding.operators[0] for finding in hazards]
    if trial.kind is Kind.OFFSET or any(map(_has_offset, trial.windows[0])):
        suspects += [name for name in pte.operators if _is_sum(name)]
    if not suspects:
        return trial
    text = (
        "The C and ExecuTorch differ: {difference}. ExecuTorch's own kernel for "
        f"`{suspects[0]}` can be wrong. To check the C against PyTorch instead, give "
        "`fit` the model's script."
    )
    return replace(trial, caveat=HarmlessDifference(text))


def _is_sum(operator: str) -> bool:
    return opnames.short(opnames.base(operator)) in _SUMS


def _has_offset(x: np.ndarray) -> bool:
    """Whether any run of values, along any axis, is far from zero."""
    if x.dtype.kind != "f" or not np.isfinite(x).all():
        return False
    x = x.astype(np.float64)
    axes = [axis for axis, size in enumerate(x.shape) if size > 8]
    return any((abs(x.mean(a)) > _LARGE_OFFSET * x.std(a)).any() for a in axes)


def _left_open(pte: Pte, interface: Interface) -> Iterator[str]:
    """Warnings of what the file does not say."""
    if any(state.initial is None for state in interface.state):
        yield (
            "The .pte stores no initial value for its state, so the firmware starts it "
            "at zero. For any other start, give `fit` the model's script, or export "
            "with `InitializedMutableBufferPass`."
        )
    if idle := [m.name for m in pte.methods if m is not interface.method]:
        text = (
            f"The firmware runs `{interface.method.name}`, and not {code_list(idle)}."
        )
        if "reset" in idle:
            text += f" `{interface.name}_reset` goes back to the file's initial state."
        yield text


def _checked(example: Sequence[Any], interface: Interface) -> Window:
    ports = interface.inputs
    if not isinstance(example, tuple | list) or len(example) != len(ports):
        raise InputError(f"args must be a tuple of the .pte's {len(ports)} tensors")
    pairs = zip(example, ports, strict=True)
    return [arrays.unpacked(arrays.packed(value, p), p) for value, p in pairs]


def _random_inputs(
    interface: Interface, count: int, span: tuple[int, int]
) -> list[Window]:
    random = np.random.default_rng(0)

    def draw(port: Port, call: int) -> np.ndarray:
        values: np.ndarray
        if port.dtype == "bool":
            values = random.integers(0, 2, port.shape)
        elif "int" in port.dtype:
            values = random.integers(*span, port.shape)
        elif call % 2:  # Or a logarithm would only ever be compared as NaN.
            values = random.uniform(0.05, 1, port.shape)
        else:
            values = random.standard_normal(port.shape)
        typed = np.asarray(values).astype(arrays.numpy_type(port))
        return arrays.unpacked(arrays.packed(typed, port), port)

    return [[draw(port, call) for port in interface.inputs] for call in range(count)]
