"""`fit`, top to bottom: compile for both runtimes, choose one, and gather its files."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import NoReturn

from optrail._base import progress
from optrail._base.errors import InputError
from optrail._compiler.codegen import c_files
from optrail._compiler.errors import Refused
from optrail._compiler.translation import Translation
from optrail._display.blocks import Table
from optrail._display.values import code_list
from optrail._executorch.glue import flags, sources
from optrail._fit import kept_state
from optrail._fit.accuracy import for_the_self_test
from optrail._fit.advice import advice_on
from optrail._fit.blockers import for_fit
from optrail._fit.candidate import Candidate
from optrail._fit.fit_report import NAMES
from optrail._fit.options import Options
from optrail._fit.plain_c import errors_by_layer, plain_c
from optrail._fit.project_files import possible_files, project_files
from optrail._fit.result import Figures, Fit
from optrail._fit.selftest import selftest_path, selftest_text
from optrail._fit.specification import Specification
from optrail._fit.with_executorch import executorch_candidate
from optrail._inspect.findings import pte_report
from optrail._inspect.findings.coverage import Libraries
from optrail._kernels.libraries import needs_of
from optrail._target.interface import header_text


def fitted(
    specification_for: Callable[[bool], Specification],
    options: Options,
    source: Path | None,
) -> Fit:
    """Build both firmwares, and give the preferred one that works, with its files.

    ``specification_for`` prepares the model, streamed or not.
    """
    specification_for, name = functools.cache(specification_for), options.name
    spec = specification_for(options.stream)
    plain = plain_c(spec)
    wanted = options.runtime == "executorch" or bool(plain.figures.refusal)
    both = {"executorch": executorch_candidate(spec.portable, wanted), "c": plain}
    usable = [both[each] for each in options.runtimes if not both[each].figures.refusal]
    if not usable:
        _refuse(spec, both)
    chosen = usable[0]
    built = spec if chosen is plain else spec.portable
    figures = chosen.figures

    advice: tuple[str, ...] = ()
    if figures.exceeds:
        figures_with = functools.partial(_figures_with, specification_for, spec, plain)
        advice = advice_on(spec, figures, chosen.largest, figures_with)
    warnings = dict.fromkeys(chosen.warnings + plain.warnings + spec.warnings)
    back_end = plain.translation.explanation if plain.translation else {}
    own = (name + suffix for suffix in (*sources.SUFFIXES, *c_files.SUFFIXES))
    return Fit(
        **{each.name: getattr(figures, each.name) for each in fields(figures)},
        target=spec.label,
        runtimes={runtime: each.figures for runtime, each in both.items()},
        reference=spec.reference,
        hop=spec.interface.hop,
        delay=spec.interface.delay,
        changes=(*spec.changes, *_about_rounding(options, plain.translation)),
        warnings=tuple(warnings),
        largest=chosen.largest,
        advice=(*advice, *kept_state.suggestion(spec.interface)),
        weight_errors=errors_by_layer(spec, plain),
        files=_files(built, chosen),
        pte=built.pte.storage.data,
        listing=_listing(spec, plain),
        passes={**spec.passes, **{f"back end: {k}": v for k, v in back_end.items()}},
        _limits=options.limits,
        _chip=options.chip,
        _interface=spec.interface,
        _image=plain.image,
        _possible_files=(*own, selftest_path(name), *possible_files(name)),
        _source=source,
    )


def _files(spec: Specification, chosen: Candidate) -> dict[str, str]:
    """The firmware's sources, with its header, project files and self-test."""
    interface, chip, figures = spec.interface, spec.options.chip, chosen.figures
    files = {f"{interface.name}.h": header_text(interface), **chosen.files}
    if figures.runtime == "c":
        files |= project_files(interface, files, chip)
    else:
        libraries = flags.libraries(spec.pte)
        files |= project_files(interface, files, chip, figures._optimization, libraries)
    if expected := for_the_self_test(spec, chosen.outcomes, chosen.rounded):
        calls = spec.trials[0].runs[0]
        files[selftest_path(interface.name)] = selftest_text(
            interface, calls, *expected
        )
    return files


def _figures_with(
    specification_for: Callable[[bool], Specification],
    asked: Specification,
    plain: Candidate,
    other: Options,
) -> Figures | None:
    """The figures that ``other`` options would give, or None if they are refused.

    ``plain`` is the C for what was ``asked``, which need not be built twice.
    """
    progress.step("trying what would help")
    try:
        changed = replace(specification_for(other.stream), options=other)
    except InputError:
        return None
    options = asked.options
    is_same_c = other.stream == options.stream and other.weights == options.weights
    for runtime in other.runtimes:
        if runtime == "executorch":
            found = executorch_candidate(changed.portable, wanted=True)
        else:
            found = plain if is_same_c else plain_c(changed)
        if not found.figures.refusal:
            return found.figures
    return None


def _refuse(spec: Specification, both: dict[str, Candidate]) -> NoReturn:
    """Raise why no runtime that was allowed can run the model."""
    options, others = spec.options, needs_of(spec.pte.operators).others
    reasons = [
        f"Not with {NAMES[name]}: {both[name].figures.refusal.rstrip('.')}."
        for name in options.runtimes
    ]
    able = [name for name, each in both.items() if not each.figures.refusal]
    if "c" in able:
        reasons.append("Plain C can run the model: leave out --runtime.")
    elif able and options.weights != "float32":
        reasons.append("--runtime executorch can run the model without --weights.")
    elif able:
        reasons.append("--runtime executorch can run the model.")
    if "c" in options.runtimes and both["c"].lacks_support:
        reasons.append(
            "To look for replacements for the operators that plain C lacks, run "
            "`optrail inspect --kernels c` on the model."
        )
    report = None
    if any("aten::" in name for name in others) and not able:
        lists = Libraries.only(options.kernels)
        report = for_fit(pte_report.report_on(spec.pte, spec.label, lists))
    raise Refused(f"no firmware for {spec.label}. {' '.join(reasons)}", report)


def _about_rounding(options: Options, c: Translation | None) -> Iterator[str]:
    """Sentences on which weights became integers, and which did not."""
    if c is None or options.weights == "float32":
        return
    centred, kept = c.program.centred_layers, c.program.layers_kept_in_float
    if c.rounded:
        count = sum(weight.type.size for weight in c.rounded)
        yield (
            f"Stored {count:,} weights as {options.weights}. The layers with those "
            "weights also round their inputs to int16 in each call. Any state stays "
            f"float, and so do the weights in `{options.name}.pte`."
        )
    elif not kept:
        yield (
            f"No layer is large enough to gain from {options.weights}, so all the "
            "weights stay float."
        )
    if centred:
        yield (
            f"The bias of {code_list(layer.name for layer in centred)} shows that the "
            "input has a large offset, so the firmware subtracts that offset before it "
            "rounds the input."
        )
    if kept:
        yield (
            f"Kept {code_list(layer.name for layer in kept)} in float. A large "
            "constant is added to the layer's result, so its input may have a large "
            "offset. Rounding such an input to 16 bits would keep the offset and lose "
            "the signal. To round this layer too, subtract the offset from its input "
            "yourself."
        )


def _listing(spec: Specification, plain: Candidate) -> Table:
    """Each instruction of the .pte beside its line of C."""
    lines = plain.translation.lines if plain.translation else {}
    code = {n: _code_spans(c) for n, c in lines.items()}
    calls = enumerate(spec.interface.method.body.instructions)
    rows = [(n, f"`{call.target or call.kind}`", code.get(n)) for n, call in calls]
    return Table(("Instruction", "Operator", "C"), rows)


def _code_spans(c: str) -> str:
    """Each line as a span of its own, since a span cannot hold a newline."""
    return "\n".join(f"`{line.strip()}`" for line in c.splitlines() if line.strip())
