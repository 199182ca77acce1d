"""A program to build firmware for, and the trials that the firmware must pass."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optrail._base import progress
from optrail._base.compare import Tolerance, tolerance_for
from optrail._base.errors import InputError
from optrail._compiler.codegen.names import Layers
from optrail._display.values import code_list
from optrail._fit import decisions, trials
from optrail._fit.data import Samples, Window, samples_of
from optrail._fit.largest import operations
from optrail._fit.options import Options
from optrail._fit.pte_runner import run_pte
from optrail._fit.trials import Call, Trial
from optrail._inspect.findings import pte_hazards
from optrail._pte.program import Pte
from optrail._target import arrays
from optrail._target.interface import Interface, Port, interface_of

_CALLS, _CALLS_WITH_STATE = 2, 6
#: A file does not say which integers it accepts. These ranges are tried in turn.
_INTEGERS = ((0, 8), (0, 2), (0, 1), (1, 2))
#: A long run shows drift. It has this many calls, if they are not too much work.
LONG_CALLS, _LONG_OPERATIONS = 1000, 2e8


@dataclass(frozen=True)
class Subject:
    label: str
    options: Options
    pte: Pte
    interface: Interface
    #: The first is the example's, which is also measured and goes into the self-test.
    trials: Sequence[Trial]
    #: ``eager``, ``executorch``, or None if nothing here can run the .pte.
    reference: str | None
    #: The user's samples, which are also among the trials.
    data: Trial | None = None
    labels: tuple[decisions.Decider, np.ndarray] | None = None
    warnings: tuple[str, ...] = ()
    #: What to say of a difference, if the reference may itself be wrong.
    doubt: str = ""
    layers: Layers = Layers()
    changes: tuple[str, ...] = ()
    can_stream: bool = False
    #: The front end's graph after each pass, if that was asked for.
    passes: Mapping[str, str] = field(default_factory=dict)
    #: What differs for ExecuTorch, if it needs another program.
    for_executorch: Mapping[str, Any] = field(default_factory=dict)
    #: The user's lines that use each operator, and the first that gives each dtype.
    lines: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def portable(self) -> "Subject":
        options = replace(self.options, weights="float32")
        return replace(self, options=options, **self.for_executorch)

    @property
    def tolerance(self) -> Tolerance:
        return tolerance_for(value.dtype for value in self.interface.method.body.values)

    def is_reported(self, trial: Trial) -> bool:
        return trial is self.data if self.data else trial.typical

    def with_trials(self, more: Iterable[Trial], samples: Samples | None) -> "Subject":
        """Made-up inputs that the reference refuses are left out."""
        kept, first = list(self.trials), self.trials[0]
        for trial in more:
            progress.step(f"running the reference on {trial.name}")
            if trials.is_accepted(trial):
                kept.append(trial)
        if samples is None:
            return replace(self, trials=kept)
        data = Trial("your data", samples.windows, first.replay, first.resets)
        expected, labels = trials.joined(data.expected), samples.labels
        classes = None if labels is None else decisions.labelled(expected, labels)
        odd = sum(not all(np.isfinite(y).all() for y in ys) for ys in data.expected)
        warning = f"The original gives NaN or infinity for {odd:,} of your samples."
        found = replace(self, trials=[*kept, data], data=data, labels=classes)
        return replace(found, warnings=(*self.warnings, warning)) if odd else found


def long_run(interface: Interface, calls_a_window: int = 1) -> int:
    """How many windows make a long run."""
    affordable = _LONG_OPERATIONS / max(sum(operations(interface.method)), 1)
    return -int(-min(LONG_CALLS, affordable) // calls_a_window)


def of_pte(
    pte: Pte, label: str, options: Options, example: Sequence[Any] | None
) -> Subject:
    """``example`` replaces the random inputs."""
    interface = interface_of(pte, options.name)
    ports, values = interface.inputs, interface.method.body.values
    stored = {v.data_index: v.nbytes for v in values if v.data_index and not v.arena}
    options.require_room_for(sum(stored.values()))

    def replay(windows: Sequence[Window]) -> list[Call]:
        return list(map(Call, windows, run_pte(pte, interface, [windows])))

    def unknown(windows: Sequence[Window]) -> list[Call]:
        return [Call(window, [None] * len(interface.outputs)) for window in windows]

    integers = any("int" in port.dtype for port in ports)
    count = _CALLS_WITH_STATE if interface.state else _CALLS
    attempts = [
        _random_inputs(interface, count, span)
        for span in _INTEGERS[: len(_INTEGERS) if integers else 1]
    ]
    samples = None
    if options.data is not None:
        samples = samples_of(options.data, [p.name for p in ports], attempts[0][0])
        attempts = [samples.windows[:count]]
    if example is not None:
        attempts = [[_checked(example, interface)] * count]
    progress.step("running the .pte on this machine")
    warnings = tuple(_left_open(pte, interface))
    for windows in attempts:
        first = Trial("the example" if example else "random inputs", windows, replay)
        try:
            window = first.calls[0].inputs
        except InputError as error:
            failure = str(error)
            continue
        more = list(trials.other_scales(window, replay, resets=False))
        if interface.state:
            long = trials.shuffles(window, long_run(interface))
            more.append(Trial("a long run", long, replay))
        subject = Subject(label, options, pte, interface, [first], "executorch")
        subject = replace(subject, warnings=warnings, doubt=_doubt(pte))
        return subject.with_trials(more, samples)
    if samples:
        raise InputError(f"there is nothing to check your data against: {failure}")
    first = Trial("random inputs", attempts[min(2, len(attempts) - 1)], unknown)
    warnings += (f"The results were not checked against ExecuTorch: {failure}.",)
    return Subject(label, options, pte, interface, [first], None, warnings=warnings)


def _left_open(pte: Pte, interface: Interface) -> Iterator[str]:
    if any(state.initial is None for state in interface.state):
        yield (
            "The .pte stores no initial value for its state, so the firmware starts it "
            "at zero. For any other start, give `fit` the model's script, or export "
            "with `InitializedMutableBufferPass`."
        )
    if idle := [m.name for m in pte.methods if m is not interface.method]:
        runs = (
            f"The firmware runs `{interface.method.name}`, and not {code_list(idle)}."
        )
        reset = f" `{interface.name}_reset` goes back to the file's initial state."
        yield runs + reset * ("reset" in idle)


def _doubt(pte: Pte) -> str:
    portable = dict.fromkeys(pte.operators, ("portable",))
    for found in pte_hazards.of_kernels(pte, portable, lambda _: ()):
        return (
            "The C and ExecuTorch differ: {wrong}. ExecuTorch's own kernel for "
            f"`{found.operators[0]}` can be wrong, so give `fit` the model's script."
        )
    return ""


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
