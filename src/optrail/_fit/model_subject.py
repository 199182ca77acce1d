"""From the user's model to a program, and to trials with the model's own results."""

import contextlib
import functools
import itertools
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
from optrail._compiler.frontend.original import Original, output_names
from optrail._compiler.frontend.passes.streaming import Stream
from optrail._compiler.frontend.pipeline import PASSES, Lowered, lower
from optrail._compiler.frontend.tracing import trace
from optrail._display.values import counted
from optrail._fit import trials
from optrail._fit.blockers import for_fit, located
from optrail._fit.data import Window, samples_of
from optrail._fit.fit_report import NAMES
from optrail._fit.options import Options
from optrail._fit.subject import Subject, long_run
from optrail._fit.trials import Call, Trial
from optrail._inspect.findings.coverage import Libraries
from optrail._inspect.findings.report import Blocked, Report
from optrail._inspect.model.model_report import report_on
from optrail._recurrent.intercept import LayersAsLoops
from optrail._target.interface import Interface, Port, interface_of
from optrail._torch import eager
from optrail._torch.capture import operator_name
from optrail._torch.job import Entry, Job, tensors_in

#: Eager PyTorch takes about a second for this many steps of a Python loop.
_LONG_PYTHON_STEPS = 5000


@contextlib.contextmanager
def lent(job: Job) -> Iterator[None]:
    """Copies run, but they may share a global layer, which `borrowed` restores."""
    with torch.random.fork_rng(devices=[]), eager.borrowed(job.entries["forward"]):
        yield


class Model:
    """The user's model and samples, which every option that is tried shares."""

    def __init__(self, job: Job, label: str, options: Options, max_steps: int) -> None:
        self._job, self._label, self._options = job, label, options
        entry = job.entries["forward"]
        options.require_room_for(sum(p.nbytes for p in entry.model.parameters()))
        progress.step("running in eager PyTorch")
        self._original = original = Original(entry, max_steps)
        self._example = list(map(as_array, original.example))
        self._samples, names = None, original.input_names
        if options.data is not None:
            self._samples = samples_of(options.data, names, self._example)

    def subject(self, stream: bool) -> Subject:
        """Raises ``Blocked`` or ``Refused`` rather than return another function."""
        original, name = self._original, self._options.name
        passes: list[tuple[str, str]] = []
        try:
            explain = passes if self._options.explain else None
            lowered = lower(self._job, original, stream=stream, explain=explain)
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

        def program(built: Any) -> dict[str, Any]:
            labels = original.input_names, output_names(original.result)
            interface = interface_of(built.pte, name, *labels)
            if stream:
                interface = self._streamed(interface, lowered)
            return {"pte": built.pte, "interface": interface, "layers": built.layers}

        ours = program(lowered)
        first, *more = self._trials(lowered, ours["interface"])
        return Subject(
            self._label,
            self._options,
            **ours,
            trials=[first],
            reference="eager",
            changes=lowered.changes,
            can_stream=lowered.can_stream,
            passes={f"front end: {title}": text for title, text in passes},
            for_executorch=program(lowered.portable) if lowered.portable else {},
            lines=_lines(lowered.graph),
        ).with_trials(more, self._samples)

    def _streamed(self, interface: Interface, lowered: Lowered) -> Interface:
        """With what the header must say of a stream."""
        if not (stream := lowered.stream):
            return replace(interface, hop=1, delay=0)

        def given(port: Port, axis: int | None) -> Port:
            note = f"The next {counted(stream.hop, 'sample')}; time is axis {axis}."
            if axis is None and port.label in stream.starters:
                note = "The first state: read only in the first call after a reset."
            elif axis is None:
                note = "Read whole in every call."
            return replace(port, note=note)

        def result(port: Port, whole: torch.Tensor) -> Port:
            note = "The result for all the samples since the last reset."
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

    def _trials(self, lowered: Lowered, interface: Interface) -> Iterator[Trial]:
        stream, keeps_state = lowered.stream, lowered.keeps_state
        replay = functools.partial(self._replay, stream)
        resets = bool(stream) and not keeps_state
        example: Window = self._example
        probes = (Trial("", [each], replay) for each in trials.stand_ins(example))
        probe = next((t.windows[0] for t in probes if trials.is_accepted(t)), example)
        # A board's self-test replays the first calls, and flat ones teach little.
        if example and len(np.unique(example[0])) <= 1:
            example, probe = probe, example
        windows = [example, probe, example] if keeps_state else [example, probe]
        yield (first := Trial("the example", windows, replay, resets))
        count = long_run(interface, len(first.calls) // len(windows))
        count = min(count, _LONG_PYTHON_STEPS // max(self._original.python_steps, 1))
        # A window that is a long run by itself is tried at one other scale.
        scales = trials.other_scales(example, replay, resets)
        yield from itertools.islice(scales, None if count > 1 else 1)
        long = trials.shuffles(example, count)
        if keeps_state and count > len(windows):
            yield Trial("a long run", long, replay)
        elif stream and resets and count > 1:
            window = [
                parts[0] if axis is None else np.concatenate(parts, axis)
                for *parts, axis in zip(*long, stream.input_axes, strict=True)
            ]
            caveat = (
                f"Call `{interface.name}_reset` after every {stream.length:,} samples. "
                "The stream is not the model on a longer window: {wrong}."
            )
            yield Trial("a long stream", [window], replay, caveat=caveat)

    def _replay(self, stream: Stream | None, windows: Sequence[Window]) -> list[Call]:
        original, calls = self._original, []
        model = original.copy()
        for number, window in enumerate(windows, 1):
            if number % 50 == 0:
                progress.step(f"running the original: {number:,} of {len(windows):,}")
            pairs = zip(window, original.example, strict=True)
            inputs = [torch.tensor(x, dtype=like.dtype) for x, like in pairs]
            result = original.run(model, inputs, f"on sample {number}")
            ys = [y.clone() for y in tensors_in(result)]
            try:
                calls += stream.calls(inputs, ys) if stream else [(inputs, ys)]
            except (RuntimeError, IndexError):
                raise InputError(
                    "the model's outputs do not follow its input"
                ) from None
        return [
            Call(list(map(as_array, xs)), [y if y is None else as_array(y) for y in ys])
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
        """Lowering stops at the first operator that it cannot emit."""
        runtime = self._options.runtimes[0]
        kernels = kernel_list.kernel_list("c" if runtime == "c" else "portable")
        known = {opnames.base(name).removesuffix("_copy") for name in kernels}
        graph = trace(self._original)
        PASSES["split-complex"](graph)
        PASSES["simplify"](graph)
        lines, varying = _lines(graph), dag.varying(graph)
        used = (_operator(node) for node in graph.nodes if node in varying)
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


def _operator(node: torch.fx.Node) -> str:
    return opnames.base(operator_name(dag.operator_of(node))).removesuffix("_copy")


def _lines(graph: torch.fx.Graph) -> dict[str, list[str]]:
    lines: dict[str, list[str]] = {}
    for node in graph.nodes:
        if (origin := dag.origin(node)).source:
            line = f"{origin.source} (`{origin.code}`)"
        elif not (line := origin.module):
            continue
        lines.setdefault(_operator(node), []).append(line)
        dtype = getattr(node.meta.get("val"), "dtype", None)
        lines.setdefault(str(dtype).removeprefix("torch."), [line])
    return lines
