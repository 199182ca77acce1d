"""The firmware that has no runtime: its C, and what that computes and takes."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from optrail._base import progress
from optrail._base.compare import BETWEEN_BUILDS, Results, compare
from optrail._compiler.backend import translate
from optrail._compiler.costs.by_layer import costs_by_layer
from optrail._compiler.costs.worst_case import at_worst
from optrail._compiler.errors import Unsupported
from optrail._compiler.ir.locations import Layer
from optrail._compiler.translation import Translation
from optrail._fit.accuracy import (
    Runner,
    Wrong,
    outcomes,
    trials_for_rounded_weights,
    verified,
)
from optrail._fit.blockers import located, located_calls
from optrail._fit.candidate import Candidate, judged
from optrail._fit.data import Window
from optrail._fit.largest import largest_layers, largest_planned
from optrail._fit.result import Figures
from optrail._fit.specification import Specification
from optrail._fit.trials import LONG_CALLS, Outcomes, Runs
from optrail._fit.verdict import scored
from optrail._target.compilers import Compiler, Unavailable, find_compiler
from optrail._target.core import Fault
from optrail._target.costs import cycles_by_function
from optrail._target.emulator import Emulator
from optrail._target.host import HostProgram
from optrail._target.image import BuildFailed, Image, build
from optrail._target.interface import Interface, header_text
from optrail._target.measure import Measurement, measure

#: So many of the user's samples also run on the emulator, in at most so many
#: instructions.
_EMULATED_SAMPLES = 3
_EMULATED_INSTRUCTIONS = 60_000_000


def plain_c(spec: Specification) -> Candidate:
    """Write the C, check it on this machine, and measure it on the emulator."""
    try:
        progress.step("writing the C")
        c = _translated(spec)
        candidate = _checked(spec, c)
        try:
            compiler = find_compiler(spec.options.compiler, spec.options.chip)
        except Unavailable as missing:
            return _unmeasured(spec, candidate, c, str(missing))
        return _measured(spec, candidate, c, compiler)
    except Unsupported as refusal:
        reason = located_calls(refusal, spec.origins, spec.lines)
        return Candidate(Figures("c", refusal=reason), image=reason, lacks_support=True)
    except (BuildFailed, Fault, Wrong) as refusal:
        reason = located(str(refusal), spec.lines)
        return Candidate(Figures("c", refusal=reason), image=reason)


def _translated(
    spec: Specification, only: Collection[Layer] | None = None
) -> Translation:
    options = spec.options
    arguments = spec.pte, options.name, options.weights, only
    return translate(*arguments, origins=spec.origins, explain=options.explain)


def _checked(spec: Specification, c: Translation) -> Candidate:
    """Run the trials: with float weights first, so no mistake passes for rounding."""
    candidate = Candidate(Figures("c"), c.files, translation=c)
    try:
        run = _runner(spec, _translated(spec, only=()) if c.rounded else c)
    except Unavailable as missing:
        warning = f"What the C computes was not checked: {missing}."
        return replace(candidate, warnings=(warning,))
    found, warnings = verified(spec, outcomes(spec.trials, run, "the C"))
    if spec.interface.state:
        _check_reset(run, found)
    if c.rounded:
        trials = trials_for_rounded_weights(spec, found)
        found = outcomes(trials, _runner(spec, c), "the rounded weights")
    return replace(candidate, outcomes=found, warnings=warnings)


def _check_reset(run: Runner, found: Outcomes) -> None:
    """After a reset, the example must give what it gave at first."""
    example, at_first = found[0]
    calls = example.runs[0][:LONG_CALLS]
    again = run([calls, calls], "checking a reset")[len(calls) :]
    if wrong := compare(again, at_first[: len(calls)]).difference:
        raise Wrong(f"a reset does not restore its state: {wrong}")


def _unmeasured(
    spec: Specification, candidate: Candidate, c: Translation, reason: str
) -> Candidate:
    """Without a compiler, only the weights and the tensors are held to the limits."""
    weights, tensors = c.weight_bytes, c.arena_bytes + c.state_bytes
    least = Figures("c", weights, tensors)
    least = scored(least, spec, candidate.outcomes, bool(c.rounded))
    figures = judged(least, spec.options.limits, None)
    warning = (
        "The C was not built for a Cortex-M4, so its flash, RAM and cycles were "
        f"not measured: {reason}. Its weights take {weights:,} bytes of flash, "
        f"and its tensors take {tensors:,} bytes of RAM."
    )
    return replace(
        candidate,
        figures=replace(figures, flash_bytes=None, ram_bytes=None),
        warnings=(*candidate.warnings, warning),
        largest=largest_planned(c),
        image=reason,
    )


def _measured(
    spec: Specification, candidate: Candidate, c: Translation, compiler: Compiler
) -> Candidate:
    interface, link = spec.interface, partial(_linked, spec.interface, compiler)
    progress.step(f"compiling with {compiler.label}")
    image = link(c.files)
    progress.step("running on the emulated Cortex-M4")
    run = measure(image, interface, spec.trials[0].runs[0], c.lookup_tables)
    found = _with_emulated_calls(spec, candidate, image, run)
    progress.step("pricing the slowest inputs")
    run = at_worst(run, c, interface, image, link)
    figures = Figures(
        "c",
        flash_bytes=run.flash_bytes,
        ram_bytes=run.ram_bytes,
        stack_bytes=run.stack_bytes,
        build=compiler.label,
        layers=costs_by_layer(c, image, run),
        profile=cycles_by_function(run.profile),
    )
    figures = scored(figures, spec, found, bool(c.rounded))
    return replace(
        candidate,
        figures=judged(figures, spec.options.limits, run.cost),
        largest=largest_layers(figures.layers),
        image=image,
    )


def _with_emulated_calls(
    spec: Specification, candidate: Candidate, image: Image, run: Measurement
) -> Outcomes:
    """The outcomes, with the emulator's first calls in place of this machine's.

    They are those of the example, which is the first trial, and of the user's data,
    which is the last. They must be as right as this machine's.
    """
    emulated: dict[int, Results] = {0: run.outputs}
    if data := spec.data:
        wanted = _EMULATED_SAMPLES * len(data.calls) // len(data.windows)
        count = min(wanted, _EMULATED_INSTRUCTIONS // run.instructions)
        emulated[-1] = list(islice(_emulated(image, spec.interface, data.runs), count))
    found = list(candidate.outcomes)
    for place, there in emulated.items():
        trial, here = found[place]
        found[place] = trial, [*there, *here[len(there) :]]
        if not candidate.rounded:
            verified(spec, [found[place]])
        elif wrong := compare(there, here[: len(there)], BETWEEN_BUILDS).difference:
            raise Wrong(f"the emulator and this machine differ: {wrong}")
    return found


def _with_header(interface: Interface, files: Mapping[str, str]) -> Mapping[str, str]:
    return {**files, f"{interface.name}.h": header_text(interface)}


def _linked(
    interface: Interface, compiler: Compiler, files: Mapping[str, str]
) -> Image:
    return build(_with_header(interface, files), interface.name, compiler)


def _runner(spec: Specification, c: Translation) -> Runner:
    """Runs the C on this machine if it can: that is hundreds of times as fast."""
    interface = spec.interface
    progress.step("compiling for this machine")
    try:
        program = HostProgram(_with_header(interface, c.files), interface)
    except (Unavailable, BuildFailed):
        compiler = find_compiler(spec.options.compiler, spec.options.chip)
        image = _linked(interface, compiler, c.files)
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


def errors_by_layer(spec: Specification, plain: Candidate) -> dict[str, float]:
    """The largest error when one layer alone is rounded, largest first."""
    if not plain.translation or not plain.figures.errors:
        return {}
    layers, errors = plain.translation.rounded_layers, {}
    reported = [trial for trial, _ in plain.outcomes if spec.is_reported(trial)]
    for layer in layers:
        alone = plain.figures
        if len(layers) > 1:
            run = _runner(spec, _translated(spec, only=[layer]))
            found = outcomes(reported, run, f"{layer.name}, rounded")
            alone = scored(alone, spec, found)
        errors[layer.name] = alone.max_abs_error or 0.0
    return dict(sorted(errors.items(), key=lambda item: -item[1]))
