"""`fit`, top to bottom: compile for both runtimes, choose one, and gather its files."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import NoReturn

from optrail._base import progress
from optrail._base.errors import InputError
from optrail._compiler import backend
from optrail._compiler.errors import Refused
from optrail._display.blocks import Table
from optrail._executorch.glue import flags, sources
from optrail._fit.accuracy import for_the_self_test
from optrail._fit.advice import advice_on
from optrail._fit.blockers import for_fit
from optrail._fit.candidate import Candidate
from optrail._fit.fit_report import NAMES
from optrail._fit.largest import largest_parts
from optrail._fit.options import Options
from optrail._fit.plain_c import errors_by_layer, plain_c
from optrail._fit.project_files import possible_files, project_files
from optrail._fit.result import Figures, Fit
from optrail._fit.selftest import selftest_path, selftest_text
from optrail._fit.subject import Subject
from optrail._fit.with_executorch import executorch_candidate
from optrail._inspect.findings import pte_report
from optrail._inspect.findings.coverage import Libraries
from optrail._kernels.libraries import needs_of
from optrail._target.interface import header_text


def fitted(
    subject_for: Callable[[bool], Subject], options: Options, source: Path | None
) -> Fit:
    """``subject_for`` prepares the model, streamed or not."""
    subject_for, name = functools.cache(subject_for), options.name
    subject, weights = subject_for(options.stream), options.weights
    plain = plain_c(subject)
    wanted = options.runtime == "executorch" or bool(plain.figures.refusal)
    both = {"executorch": executorch_candidate(subject.portable, wanted), "c": plain}
    usable = (both[each] for each in options.runtimes if not both[each].figures.refusal)
    chosen = next(usable, None) or _refuse(subject, both)
    built, figures = subject if chosen is plain else subject.portable, chosen.figures

    def trial(other: Options) -> Figures | None:
        progress.step("trying what would help")
        try:
            changed = replace(subject_for(other.stream), options=other)
        except InputError:
            return None
        for runtime in other.runtimes:
            if runtime == "executorch":
                found = executorch_candidate(changed.portable, wanted=True)
            else:
                is_same = other.stream == options.stream and other.weights == weights
                found = plain if is_same else plain_c(changed)
            if not found.figures.refusal:
                return found.figures
        return None

    files = {f"{name}.h": header_text(built.interface), **chosen.files}
    if chosen is plain:
        files |= project_files(built.interface, files)
    else:
        level, libraries = figures.build[-2:], flags.libraries(built.pte)
        files |= project_files(built.interface, files, level, libraries)
    if expected := for_the_self_test(built, chosen.outcomes, bool(chosen.rounded)):
        calls = built.trials[0].runs[0]
        files[selftest_path(name)] = selftest_text(built.interface, calls, *expected)
    largest = largest_parts(built.interface, built.layers, chosen.flash, chosen.ram)
    back_end = plain.translation.explanation if plain.translation else {}
    own = (name + suffix for suffix in (*sources.SUFFIXES, *backend.SUFFIXES))
    return Fit(
        **{each.name: getattr(figures, each.name) for each in fields(figures)},
        target=subject.label,
        runtimes={runtime: each.figures for runtime, each in both.items()},
        reference=subject.reference,
        hop=subject.interface.hop,
        delay=subject.interface.delay,
        changes=(*subject.changes, *_about_rounding(subject, plain)),
        warnings=(*dict.fromkeys(chosen.warnings + plain.warnings + subject.warnings),),
        largest=largest,
        advice=advice_on(subject, figures, largest, trial) if figures.exceeds else (),
        weight_errors=errors_by_layer(subject, plain),
        files=files,
        pte=built.pte.storage.data,
        listing=_listing(subject, plain),
        passes={**subject.passes, **{f"back end: {k}": v for k, v in back_end.items()}},
        _limits=options.limits,
        _interface=subject.interface,
        _image=plain.image,
        _possible_files=(*own, selftest_path(name), *possible_files(name)),
        _source=source,
    )


def _refuse(subject: Subject, both: dict[str, Candidate]) -> NoReturn:
    options, others = subject.options, needs_of(subject.pte.operators).others
    reasons = [
        f"Not with {NAMES[name]}: {both[name].figures.refusal.rstrip('.')}."
        for name in options.runtimes
    ]
    floats = " without --weights" * (options.weights != "float32")
    able = [name for name, each in both.items() if not each.figures.refusal]
    reasons += [f"--runtime {name} can run it{floats}." for name in able]
    if "c" in options.runtimes and "does not support" in both["c"].figures.refusal:
        reasons.append(
            "`optrail inspect --kernels c` tries replacements for operators."
        )
    report = None
    if any("aten::" in name for name in others) and not able:
        lists = Libraries.only(options.kernels)
        report = for_fit(pte_report.report_on(subject.pte, subject.label, lists))
    raise Refused(f"no firmware for {subject.label}. {' '.join(reasons)}", report)


def _about_rounding(subject: Subject, plain: Candidate) -> Iterator[str]:
    options, values = subject.options, subject.interface.method.body.values
    if count := sum(values[index].numel for index in plain.rounded):
        yield (
            f"Stored {count:,} weights as {options.weights}. Their layers round their "
            f"inputs to int16 at run time. State and `{options.name}.pte` stay float."
        )
    elif options.weights != "float32":
        yield f"No layer is large enough for {options.weights}, so all stay float."


def _listing(subject: Subject, plain: Candidate) -> Table:
    lines = plain.translation.lines if plain.translation else {}
    code = {n: f"`{' '.join(line.split())}`" for n, line in lines.items()}
    calls = enumerate(subject.interface.method.body.instructions)
    rows = [(n, f"`{call.target or call.kind}`", code.get(n)) for n, call in calls]
    return Table(("Instruction", "Operator", "C"), rows)
