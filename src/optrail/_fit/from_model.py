"""From the user's model to a program, and to trials with the model's own results."""

import contextlib
import functools
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from executorch.exir import EdgeCompileConfig

from optrail._base import opnames, progress
from optrail._base.compare import as_array
from optrail._base.errors import InputError, summary
from optrail._compiler import kernel_list
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.c_kernels import base_name, base_name_of
from optrail._compiler.frontend.original import Original, output_names
from optrail._compiler.frontend.passes.streaming.contract import Columns, Stream
from optrail._compiler.frontend.pipeline import PASSES, Emitted, Lowered, lower
from optrail._compiler.frontend.tracing import trace
from optrail._display.values import counted
from optrail._fit import made_up, trials
from optrail._fit.blockers import for_fit, line_of, located
from optrail._fit.data import Samples, Window, samples_of
from optrail._fit.exact_sums import ExactSums
from optrail._fit.fit_report import NAMES
from optrail._fit.made_up import Variations
from optrail._fit.options import Options
from optrail._fit.specification import Specification
from optrail._fit.trials import FirmwareCall, HarmlessDifference, Kind, Reference, Trial
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.report import Blocked, Report
from optrail._inspect.model.model_report import report_on
from optrail._recurrent.intercept import LayersAsLoops
from optrail._target.interface import Interface, Port, interface_of
from optrail._torch import eager
from optrail._torch.job import Entry, Job, OnnxFile, tensors_in

#: Eager PyTorch takes about a second for this many steps of a Python loop.
_LONG_PYTHON_STEPS = 5000
#: A model with state of its own is called for each window, which takes as long.
_MOST_WINDOWS = 5000


@contextlib.contextmanager
def model_left_unchanged(job: Job) -> Iterator[None]:
    """Restore the user's model and random state afterwards."""
    with torch.random.fork_rng(devices=[]), eager.stand_in_for(job.entries["forward"]):
        yield


class Model:
    """The user's model and samples, which every option that is tried shares."""

    def __init__(self, job: Job, label: str, options: Options, max_steps: int) -> None:
        self._job, self._label, self._options = job, label, options
        entry = job.entries["forward"]
        options.require_room_for(sum(p.nbytes for p in entry.model.parameters()))
        progress.step("running in eager PyTorch")
        self._original = original = Original(entry, max_steps)
        #: What the firmware must agree with. For an import, that is never the import.
        self._reference = (
            Original(entry.reference, max_steps) if entry.reference else original
        )
        self._example: Window = list(map(as_array, original.example))
        self._samples: Samples | None = None
        # A stream's recordings can only be read once its time axis is known.
        if options.data is not None and not options.stream:
            names = original.input_names
            self._samples = samples_of(options.data, names, self._example)

    def specification(self, stream: bool) -> Specification:
        """Raises ``Blocked`` or ``Refused`` rather than return another function."""
        lowered, passes = self._lowered(stream)
        original, name = self._original, self._options.name
        samples = (
            None if self._options.data is None else self._samples_for(lowered.stream)
        )
        if samples and self._job.onnx:
            self._example = _example_from(samples, self._example)

        def program(built: Lowered | Emitted) -> dict[str, Any]:
            labels = original.input_names, output_names(original.result)
            interface = interface_of(built.pte, name, *labels)
            if stream:
                interface = self._streamed(interface, lowered)
            return {"pte": built.pte, "interface": interface, "origins": built.origins}

        onnx = self._job.onnx
        with_exact_sums = functools.partial(
            self._replay_with_exact_sums, lowered.stream
        )
        reference = Reference(
            functools.partial(self._replay, lowered.stream),
            None if onnx else with_exact_sums,
            resets=bool(lowered.stream) and not lowered.keeps_state,
        )
        spec = Specification(
            self._label,
            self._options,
            **program(lowered),
            trials=[self._example_trial(reference, lowered.keeps_state)],
            reference="eager",
            changes=lowered.changes,
            stream=lowered.stream,
            can_stream=lowered.can_stream,
            passes={f"front end: {title}": text for title, text in passes},
            for_executorch=program(lowered.portable) if lowered.portable else {},
            lines=_lines(lowered.graph),
        )
        spec = self._with_made_up_trials(spec, lowered.keeps_state)
        if onnx:
            spec = _against_onnx_runtime(spec, onnx)
        if samples:
            spec = self._with_data(spec, reference, samples)
        return spec

    def _lowered(self, stream: bool) -> tuple[Lowered, list[tuple[str, str]]]:
        """The program and, if it was asked for, the graph's text after each pass."""
        passes: list[tuple[str, str]] = []
        try:
            explain = passes if self._options.explain else None
            lowered = lower(self._job, self._original, stream=stream, explain=explain)
        except Refused as refused:
            for title, text in passes:  # The graph shows what the message speaks of.
                refused.add_note(f"\nAfter front end: {title}\n{text}")
            raise
        except InputError:
            raise
        except Exception as error:
            traceback.print_exc()
            self._diagnose()
            cause = summary(error)
            raise Refused(f"{self._label} gives no firmware: {cause}") from error
        return lowered, passes

    def _streamed(self, interface: Interface, lowered: Lowered) -> Interface:
        """The interface, with what its header must say of a stream."""
        if not (stream := lowered.stream):
            return replace(interface, hop=1, delay=0)

        def given(port: Port, axis: int | None) -> Port:
            note = f"The next {counted(stream.hop, 'time step')}; time is axis {axis}."
            if axis is None and port.label in stream.starters:
                note = "The first state: read only in the first call after a reset."
            elif axis is None:
                note = "Read whole in every call."
            return replace(port, note=note)

        def result(port: Port, whole: torch.Tensor) -> Port:
            note = "The result for the whole input since the last reset."
            if port.shape != whole.shape:
                note = "The next part of the output sequence."
            return replace(port, note=note)

        wholes = tensors_in(self._original.result)
        return replace(
            interface,
            inputs=tuple(map(given, interface.inputs, stream.input_axes)),
            outputs=tuple(map(result, interface.outputs, wholes)),
            hop=stream.hop,
            delay=stream.delay,
            window=None if lowered.keeps_state else stream.length,
        )

    def _example_trial(self, reference: Reference, keeps_state: bool) -> Trial:
        """The example, and a stand-in that has its values in another order."""
        first: Window = self._example
        accepted = (
            window
            for window in made_up.stand_ins(first)
            if Trial("a stand-in", Kind.VARIED, [window], reference).has_an_answer()
        )
        second = next(accepted, first)
        # A board's self-test replays the first calls, and flat ones teach little.
        if first and made_up.is_flat(first[0]):
            first, second = second, first
        windows = [first, second, first] if keeps_state else [first, second]
        return Trial("the example", Kind.EXAMPLE, windows, reference)

    def _with_made_up_trials(
        self, spec: Specification, keeps_state: bool
    ) -> Specification:
        (first,) = spec.trials
        example, reference = first.windows[0], first.reference

        def windows_for(calls: int) -> int:
            calls_a_window = len(first.calls) // len(first.windows)
            in_python = _LONG_PYTHON_STEPS // max(self._original.python_steps, 1)
            in_c = trials.windows_for(calls, spec.interface, calls_a_window)
            return min(in_c, in_python, _MOST_WINDOWS)

        count = windows_for(trials.LONG_CALLS)
        is_stand_in = example is not self._example
        varied, variations = trials.varied_trial(example, reference, count, is_stand_in)
        found = [varied, *trials.extreme_trials(example, variations, reference, count)]
        if keeps_state or spec.stream:
            found.append(_long_run(spec, variations, max(count, 2), "a long"))
            if (more := windows_for(trials.VERY_LONG_CALLS)) > 2 * count:
                longer = _long_run(spec, variations, more, "a very long")
                spec = replace(spec, very_long_run=longer)
        return spec.with_trials(found)

    def _samples_for(self, stream: Stream | None) -> Samples:
        return self._samples or samples_of(
            self._options.data,
            self._original.input_names,
            self._example,
            time_axes=stream.input_axes if stream else (),
            takes_one_step=not stream,
        )

    def _with_data(
        self, spec: Specification, reference: Reference, samples: Samples
    ) -> Specification:
        original, stream = self._reference, spec.stream
        if not stream:
            data = Trial("your data", Kind.DATA, samples.windows, reference)
            return spec.with_data(data, samples)
        recording = samples.windows[0]
        result = original.run(
            original.copy(), self._tensors(recording), "on recording 1"
        )
        shapes = [tuple(y.shape) for y in tensors_in(result)]
        windows = [_in_whole_hops(window, stream) for window in samples.windows]
        given, kept = _length(recording, stream), _length(windows[0], stream)
        if kept < given:
            warning = (
                f"A call takes {stream.hop} time steps, so only the first {kept:,} of "
                f"each recording's {given:,} time steps were checked."
            )
            spec = replace(spec, warnings=(*spec.warnings, warning))
        data = Trial("your data", Kind.DATA, windows, reference)
        return spec.with_data(data, samples, shapes)

    def _tensors(self, window: Window) -> list[torch.Tensor]:
        pairs = zip(window, self._original.example, strict=True)
        return [torch.tensor(x, dtype=like.dtype) for x, like in pairs]

    def _replay_with_exact_sums(
        self, stream: Stream | None, windows: Sequence[Window]
    ) -> list[FirmwareCall]:
        return self._replay(stream, windows, ExactSums())

    def _replay(
        self,
        stream: Stream | None,
        windows: Sequence[Window],
        mode: contextlib.AbstractContextManager[Any] | None = None,
    ) -> list[FirmwareCall]:
        """Run a fresh copy of the reference on the windows, in a torch ``mode``."""
        original, calls = self._reference, []
        model = original.copy()
        for number, window in enumerate(windows, 1):
            if number % 50 == 0:
                progress.step(f"running the original: {number:,} of {len(windows):,}")
            inputs = self._tensors(window)
            with mode or contextlib.nullcontext():
                result = original.run(model, inputs, f"on recording {number}")
            ys = [y.clone() for y in tensors_in(result)]
            try:
                calls += stream.calls(inputs, ys) if stream else [(inputs, ys)]
            except (RuntimeError, IndexError):
                raise InputError(
                    "the model's outputs do not follow its input along time, so they "
                    "cannot be divided among the calls of a stream"
                ) from None
        return [
            FirmwareCall(
                list(map(as_array, xs)), [y if y is None else as_array(y) for y in ys]
            )
            for xs, ys in calls
        ]

    def _diagnose(self) -> None:
        """Raise what `inspect` finds, but with loops, so that nothing is unrolled."""
        progress.step("finding out why it does not lower")
        libraries, original = Libraries.only(self._options.kernels), self._original
        model, (args, kwargs) = original.copy(), original.arguments
        # As `fit` lowers it: an operator needs a kernel, and need not be Core ATen.
        config = self._job.edge_config or EdgeCompileConfig()
        config = replace(config, _check_ir_validity=False)
        with LayersAsLoops():
            if original.is_exported:
                model = torch.export.export(model, args, kwargs)
            plain = Job({"forward": Entry(model, args, kwargs)}, config)
            report, _ = report_on(plain, self._label, libraries, max_steps=sys.maxsize)
        report = for_fit(report)
        if report.blocked_at in ("edge", "executorch", "kernels"):
            self._name_every_blocker(report)
        if report.blocked_at:
            raise Blocked(report)

    def _name_every_blocker(self, report: Report) -> None:
        """Refuse with every operator that lacks a kernel; lowering names only one."""
        runtime = self._options.runtimes[0]
        kernels = kernel_list.kernel_list("c" if runtime == "c" else "portable")
        known = set(map(base_name, kernels))
        graph = trace(self._original)
        PASSES["split-complex"](graph)
        PASSES["simplify"](graph)
        lines, varying = _lines(graph), dag.varying(graph)
        used = (base_name_of(node) for node in graph.nodes if node in varying)
        culprits = set(map(opnames.base, report.culprits))
        lacking = [
            name
            for name in dict.fromkeys(used)
            if name in culprits or ("aten::" in name and name not in known)
        ]
        if lacking:
            raise Refused(
                f"no firmware for {self._label}. Not with {NAMES[runtime]}: it has no "
                f"kernel for {located('; '.join(lacking), lines)}.",
                report,
            )


def _example_from(samples: Samples, made_up_example: Window) -> Window:
    """An example for a file, which has none: the start of a typical recording."""
    by_spread = sorted(samples.windows, key=lambda it: np.nan_to_num(it[0].std()))
    window = by_spread[len(by_spread) // 2]
    return [
        np.array(x[tuple(map(slice, like.shape))])
        for x, like in zip(window, made_up_example, strict=True)
    ]


def _against_onnx_runtime(spec: Specification, file: OnnxFile) -> Specification:
    """With what the report must say of an imported model and its reference."""
    changes, warnings = spec.changes, (*spec.warnings, *file.warnings)
    if file.other_floats:
        floats = " and ".join(file.other_floats)
        changes += (
            f"Made the file's {floats} float32, in the inputs and outputs too.",
        )
    has_long_run = any(trial.kind is Kind.LONG for trial in spec.trials)
    if spec.stream and not has_long_run:
        warnings += (
            f"ONNX Runtime gave no result for more than {spec.stream.length:,} time "
            "steps, so no longer stream was checked. To have one checked, export the "
            "file with an open time axis.",
        )
    return replace(
        spec,
        reference="onnxruntime",
        other_floats=file.other_floats,
        changes=changes,
        warnings=warnings,
    )


def _long_run(
    spec: Specification, variations: Variations, count: int, how_long: str
) -> Trial:
    """So many windows without a reset. ``how_long`` starts the trial's name."""
    windows, reference = variations.windows(count), spec.trials[0].reference
    if not (spec.stream and reference.resets):
        return Trial(f"{how_long} run", Kind.LONG, windows, reference)
    stream = spec.stream
    recording: Window = [
        parts[0] if axis is None else np.concatenate(parts, axis)
        for *parts, axis in zip(*windows, stream.input_axes, strict=True)
    ]
    recording = _in_whole_hops(recording, stream)
    # A reset after each window mends a sequence. It does not mend a final result,
    # which the header says is that of all the time steps so far, in every call.
    sequences = [n for n, y in enumerate(stream.outputs) if isinstance(y, Columns)]
    caveat = HarmlessDifference(
        f"Call `{spec.interface.name}_reset` after every {stream.length:,} time "
        "steps. Without a reset, the firmware differs from your model on a longer "
        "input: {difference}.",
        sequences,
        "A result that depends on the window's length, as with `/ len(x)`, cannot be "
        "streamed",
    )
    return Trial(f"{how_long} stream", Kind.LONG, [recording], reference, caveat)


def _length(recording: Window, stream: Stream) -> int:
    return int(recording[0].shape[stream.input_axes[0] or 0])


def _in_whole_hops(recording: Window, stream: Stream) -> Window:
    """Without any last time steps that are too few for a call."""
    length = _length(recording, stream)
    length -= (length - stream.length) % stream.hop
    return [
        x if axis is None else x.take(range(length), axis)
        for x, axis in zip(recording, stream.input_axes, strict=True)
    ]


def _lines(graph: torch.fx.Graph) -> dict[str, list[str]]:
    """The user's lines that use each operator, and the first that gives each dtype."""
    lines: dict[str, list[str]] = {}
    varying = dag.varying(graph)
    for node in graph.nodes:
        if not (line := line_of(dag.origin(node))):
            continue
        if node in varying:  # The others are computed ahead of time.
            lines.setdefault(base_name_of(node), []).append(line)
        dtype = getattr(node.meta.get("val"), "dtype", None)
        lines.setdefault(str(dtype).removeprefix("torch."), [line])
    return lines
