"""A program to build firmware for, and the trials that the firmware must pass."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from optrail._base import progress
from optrail._base.compare import Results, Tolerance, tolerance_for
from optrail._compiler.frontend.passes.streaming.contract import Columns, Stream
from optrail._compiler.origins import Origins
from optrail._display.values import counted
from optrail._fit import decisions
from optrail._fit.channels import Expected
from optrail._fit.data import Samples
from optrail._fit.endings import Ending, endings_of
from optrail._fit.options import Options
from optrail._fit.trials import Kind, Trial, by_call, joined
from optrail._pte.program import Pte
from optrail._target.interface import Interface


@dataclass(frozen=True)
class Specification:
    label: str
    options: Options
    pte: Pte
    interface: Interface
    #: The first is the example's, which is also measured and goes into the self-test.
    trials: Sequence[Trial]
    #: ``eager``, ``onnxruntime``, ``executorch``, or None if nothing can run the .pte.
    reference: str | None
    #: A further trial for rounded weights, whose errors can build up slowly.
    very_long_run: Trial | None = None
    #: Each output of the reference, over all calls on inputs like the example.
    usual: Sequence[np.ndarray] = ()
    endings: Sequence[Ending] = ()
    #: The user's samples, which are also the last of the trials.
    data: Trial | None = None
    labels: decisions.Labels | None = None
    targets: decisions.Targets | None = None
    warnings: tuple[str, ...] = ()
    origins: Origins = field(default_factory=Origins)
    changes: tuple[str, ...] = ()
    stream: Stream | None = None
    can_stream: bool = False
    #: The front end's graph after each pass, if that was asked for.
    passes: Mapping[str, str] = field(default_factory=dict)
    #: What differs for ExecuTorch, if it needs another program.
    for_executorch: Mapping[str, Any] = field(default_factory=dict)
    #: The user's lines that use each operator, and the first that gives each dtype.
    lines: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: The floats that the reference computes in, and the firmware does not.
    other_floats: Sequence[str] = ()

    @property
    def is_from_a_pte(self) -> bool:
        return self.reference not in ("eager", "onnxruntime")

    @property
    def portable(self) -> "Specification":
        """The same for ExecuTorch's portable kernels."""
        options = replace(self.options, weights="float32")
        return replace(self, options=options, **self.for_executorch)

    @property
    def float_tolerance(self) -> Tolerance:
        dtypes = [value.dtype for value in self.interface.method.body.values]
        return tolerance_for([*dtypes, *self.other_floats])

    @property
    def output_names(self) -> list[str]:
        return [port.label or port.name for port in self.interface.outputs]

    def is_reported(self, trial: Trial) -> bool:
        """Whether the report gives the errors of this trial."""
        return trial.kind is Kind.DATA if self.data else trial.kind.is_like_the_example

    def expected(self, trials: Sequence[Trial]) -> list[Expected]:
        """What the reference gives in these trials together, for each output."""
        outputs = by_call(trial.expected for trial in trials)
        recordings = sum(len(trial.windows) for trial in trials)
        return [
            Expected(values, recordings, usual, _is_probability(values, ending))
            for values, usual, ending in zip(
                outputs, self.usual, self.endings, strict=True
            )
        ]

    def by_recording(self, results: Results) -> list[np.ndarray]:
        """Each output as the original gives it, with a first axis of recordings."""
        outputs = joined(results)
        if not self.stream:
            return [calls[:, 0] for calls in outputs]
        return [
            _along_time(calls, port) if isinstance(port, Columns) else calls[:, 0]
            for calls, port in zip(outputs, self.stream.outputs, strict=True)
        ]

    def described(
        self, results: Results, shapes: Sequence[tuple[int, ...]] = ()
    ) -> list[decisions.Output]:
        """The reference's ``results``, with what is known of each output."""
        values = self.by_recording(results)
        shapes = shapes or [each.shape[1:] for each in values]
        parts = self.output_names, self.endings, values, shapes
        return list(map(decisions.Output, *parts))

    def with_trials(self, made_up: Iterable[Trial]) -> "Specification":
        """Made-up inputs that the reference refuses are left out."""
        kept = list(self.trials)
        for trial in made_up:
            progress.step(f"running the reference on {trial.name}")
            if trial.has_an_answer():
                kept.append(trial)
        usual = by_call(t.expected for t in kept if t.kind.is_like_the_example)
        endings = endings_of(self.interface)
        return replace(self, trials=kept, usual=usual, endings=endings)

    def with_data(
        self, data: Trial, samples: Samples, shapes: Sequence[tuple[int, ...]] = ()
    ) -> "Specification":
        """``shapes`` are those of the original's outputs for one sample of a stream."""
        outputs, labels, targets = self.described(data.expected, shapes), None, None
        if samples.labels:
            labels = decisions.matched_labels(outputs, samples.labels)
        if samples.targets:
            targets = decisions.matched_targets(outputs, samples.targets)
        warnings = self.warnings
        if odd := [ys for ys in data.expected if not all(map(_is_finite, ys))]:
            which = f"{len(odd):,} of your {counted(len(data.windows), 'recording')}"
            warnings += (f"The original gives NaN or infinity for {which}.",)
        return replace(
            self,
            trials=[*self.trials, data],
            data=data,
            labels=labels,
            targets=targets,
            warnings=warnings,
        )


def _is_finite(array: np.ndarray) -> bool:
    return bool(np.isfinite(array).all())


def _is_probability(values: np.ndarray, ending: Ending) -> bool:
    """The result of a log-softmax is none."""
    return ending is not Ending.OTHER and not (values < 0).any()


def _along_time(calls: np.ndarray, port: Columns) -> np.ndarray:
    """``[recording, call, ...]`` as one sequence for each recording."""
    recordings, count = calls.shape[:2]
    after = list(port.shape[port.axis + 1 :])
    parts = calls.reshape(recordings, count, -1, port.width, *after)
    return parts.swapaxes(1, 2).reshape(
        recordings, *port.shape[: port.axis], -1, *after
    )
