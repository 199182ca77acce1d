"""The firmware that has no runtime: its C, and what that computes and takes."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from optrail._base import progress
from optrail._base.compare import BETWEEN_BUILDS, Results, compare
from optrail._compiler.backend import Translation, Unsupported, translate
from optrail._fit.accuracy import (
    Runner,
    Wrong,
    outcomes,
    trials_for_rounded_weights,
    verified,
)
from optrail._fit.blockers import located
from optrail._fit.candidate import Candidate, judged
from optrail._fit.data import Window
from optrail._fit.largest import layer_that_uses
from optrail._fit.result import Figures
from optrail._fit.specification import Specification
from optrail._fit.trials import LONG_CALLS, Runs
from optrail._fit.verdict import scored
from optrail._target.branches import with_costliest_arms
from optrail._target.compilers import Unavailable, find_compiler
from optrail._target.core import Fault
from optrail._target.emulator import Emulator
from optrail._target.host import HostProgram
from optrail._target.image import BuildFailed, Image, build
from optrail._target.interface import Interface, header_text
from optrail._target.measure import measure

#: So many of the user's samples also run on the emulator, if they are this short.
_HELD_SAMPLES, _HELD_INSTRUCTIONS = 3, 60_000_000


def plain_c(subject: Specification) -> Candidate:
    try:
        progress.step("writing the C")
        return _measured(subject, _checked(subject, _translated(subject)))
    except (Unsupported, BuildFailed, Fault, Wrong) as refusal:
        reason = located(str(refusal), subject.lines)
        figures, lacks = Figures("c", refusal=reason), isinstance(refusal, Unsupported)
        return Candidate(figures, image=reason, lacks_support=lacks)


def _translated(
    subject: Specification, only: Collection[int] | None = None
) -> Translation:
    options = subject.options
    arguments = subject.pte, options.name, options.weights, only
    return translate(*arguments, layers=subject.layers, explain=options.explain)


def _checked(subject: Specification, c: Translation) -> Candidate:
    """Float weights must be right first, so that no mistake passes for rounding."""
    candidate = Candidate(Figures("c"), c.files, translation=c)
    try:
        run = _runner(subject, _translated(subject, only=()) if c.rounded else c)
    except Unavailable as missing:
        warning = f"What the C computes was not checked: {missing}."
        return replace(candidate, warnings=(warning,))
    found, warnings = verified(subject, outcomes(subject.trials, run, "the C"))
    if subject.interface.state:
        calls, once = subject.trials[0].runs[0][:LONG_CALLS], found[0][1]
        again = run([calls, calls], "checking a reset")[len(calls) :]
        if wrong := compare(again, once[: len(calls)]).difference:
            raise Wrong(f"a reset does not restore its state: {wrong}")
    if c.rounded:
        trials = trials_for_rounded_weights(subject, found)
        found = outcomes(trials, _runner(subject, c), "the rounded weights")
    return replace(candidate, outcomes=found, warnings=warnings)


def _measured(subject: Specification, candidate: Candidate) -> Candidate:
    options, interface, c = subject.options, subject.interface, candidate.translation
    assert c is not None
    weights, tensors = c.weight_bytes, c.arena_bytes + c.state_bytes
    found, rounded = list(candidate.outcomes), bool(c.rounded)
    try:
        compiler = find_compiler(options.compiler)
    except Unavailable as missing:
        least = scored(Figures("c", weights, tensors), subject, found, rounded)
        figures = judged(least, options.limits, None)
        warning = (
            "The C was not built for a Cortex-M4, so its flash, RAM and cycles were "
            f"not measured: {missing}. Its weights take {weights:,} bytes of flash, "
            f"and its tensors {tensors:,} of RAM."
        )
        return replace(
            candidate,
            figures=replace(figures, flash_bytes=None, ram_bytes=None),
            warnings=(*candidate.warnings, warning),
            flash=c.weights,
            ram=c.tensors,
            image=str(missing),
        )

    progress.step(f"compiling with {compiler.label}")
    image = build(sources := _sources(interface, c), options.name, compiler)
    progress.step("running on the emulated Cortex-M4")
    calls = subject.trials[0].runs[0]
    run = measure(image, interface, calls)
    run = with_costliest_arms(run, sources, interface, compiler, calls[0])
    emulated: dict[int, Results] = {0: run.outputs}
    if data := subject.data:
        wanted = _HELD_SAMPLES * len(data.calls) // len(data.windows)
        count = min(wanted, _HELD_INSTRUCTIONS // run.instructions)
        emulated[-1] = list(islice(_emulated(image, interface, data.runs), count))
    # The emulator's calls take the place of this machine's, and must be as right.
    for place, there in emulated.items():
        trial, here = found[place]
        found[place] = trial, [*there, *here[len(there) :]]
        if not rounded:
            verified(subject, [found[place]])
        elif wrong := compare(there, here[: len(there)], BETWEEN_BUILDS).difference:
            raise Wrong(f"the emulator and this machine differ: {wrong}")
    sizes = run.flash_bytes, run.ram_bytes, run.stack_bytes
    profile = Counter[str]()
    for function, cycles in run.profile.items():  # Less GCC's suffixes: .constprop.0
        profile[function.partition(".")[0]] += cycles
    ranked = dict(profile.most_common())
    figures = Figures("c", *sizes, build=compiler.label, profile=ranked)
    figures = scored(figures, subject, found, rounded)
    return replace(
        candidate,
        figures=judged(figures, options.limits, run.cost),
        flash={**c.weights, "code": run.flash_bytes - weights},
        ram={**c.tensors, "the stack": run.stack_bytes},
        image=image,
    )


def _sources(interface: Interface, translation: Translation) -> Mapping[str, str]:
    return {**translation.files, f"{interface.name}.h": header_text(interface)}


def _runner(subject: Specification, translation: Translation) -> Runner:
    """This machine is hundreds of times as fast as the emulator."""
    interface, sources = subject.interface, _sources(subject.interface, translation)
    progress.step("compiling for this machine")
    try:
        program = HostProgram(sources, interface)
    except (Unavailable, BuildFailed):
        image = build(sources, interface.name, find_compiler(subject.options.compiler))
        return lambda runs, _: list(_emulated(image, interface, runs))

    def on_this_machine(runs: Runs, doing: str) -> Results:
        calls = [call for run in runs for call in run]
        outputs = program.run(
            [np.array(column) for column in zip(*calls, strict=True)],
            [number == 0 for run in runs for number in range(len(run))],
            lambda done: progress.step(f"{doing}: call {done:,} of {len(calls):,}"),
        )
        return [[np.asarray(y[n]) for y in outputs] for n in range(len(calls))]

    return on_this_machine


def _emulated(image: Image, interface: Interface, runs: Runs) -> Iterator[Window]:
    emulator = Emulator(image, interface)
    for run in runs:
        emulator.reset()
        yield from map(emulator._call, run)


def errors_by_layer(subject: Specification, plain: Candidate) -> dict[str, float]:
    """The largest error when one layer alone is rounded, largest first."""
    method, layers, errors = subject.interface.method, defaultdict(list), {}
    for index in sorted(plain.rounded) if plain.figures.errors else ():
        layers[layer_that_uses(method, subject.layers, index)].append(index)
    reported = [trial for trial, _ in plain.outcomes if subject.is_reported(trial)]
    for layer, indices in layers.items():
        alone = plain.figures
        if len(layers) > 1:
            run = _runner(subject, _translated(subject, indices))
            alone = scored(alone, subject, outcomes(reported, run, f"{layer}, rounded"))
        errors[layer] = alone.max_abs_error or 0.0
    return dict(sorted(errors.items(), key=lambda item: -item[1]))
