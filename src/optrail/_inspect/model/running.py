"""Running the .pte against eager: the example first, then what it leaves untried."""

import sys
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from optrail._base.compare import Tolerance, compare
from optrail._graph.stages import Stage
from optrail._inspect.findings.finding import Finding, as_error, finding
from optrail._inspect.model import (
    hazards,
    loop_advice,
    messages,
    other_inputs,
    python_state,
    unrolling,
)
from optrail._inspect.model.baseline import Baseline
from optrail._inspect.model.lowering import Lowering
from optrail._inspect.model.shared_buffers import MethodPair
from optrail._pte.program import Pte
from optrail._torch import eager, runtime

#: Warnings that are the cause when the outputs then differ.
_EXPLAIN_A_MISMATCH = ("training-mode", "lost-initial-value")
#: How many calls a model gets that changes its own attributes.
_VARIED_CALLS = 8


class _RunResult(NamedTuple):
    """How a sequence of calls went in the runtime."""

    #: Why the runtime stopped, if it did.
    failure: Finding | None = None
    #: The first call, from 0, whose outputs differ from eager's.
    differing_call: int = 0
    #: How they differ; empty if no call's do.
    difference: str = ""

    @property
    def passed(self) -> bool:
        return self.failure is None and not self.difference


@dataclass
class RuntimeChecks:
    """Runs the methods of a .pte, and compares their outputs with eager PyTorch's."""

    lowered: Lowering
    pte: Pte
    pte_stage: Stage
    tolerance: Tolerance
    #: The largest difference of each run so far.
    max_abs_errors: list[float] = field(default_factory=list)

    def run_all(
        self,
        baselines: dict[str, Baseline],
        sharing_warnings: dict[MethodPair, Finding],
    ) -> list[Finding]:
        """Check each method alone, then each pair of sound ones that share a buffer."""
        findings = []
        sound_methods = set()
        for method in self.lowered.job.entries:
            found = self._check_method(method, baselines.get(method))
            findings += found
            if not found:
                sound_methods.add(method)
        for pair, warning in sharing_warnings.items():
            if sound_methods.issuperset(pair):
                findings += self._check_pair(pair, warning)
        return findings

    def _check_method(self, method: str, baseline: Baseline | None) -> list[Finding]:
        """Run one method on its example, then on other values and other sizes."""
        if reason := _why_not_runnable(self.pte, method):
            return [finding("not-run", reason=reason)]
        if baseline is None:
            return [finding("not-run", reason="it has no example inputs")]
        example = self.lowered.job.entries[method].leaves
        calls = [(method, example) for _ in baseline.outputs]
        result = self._run(calls, expected=baseline.outputs)
        if result.passed and baseline.changed:
            calls = [
                (method, other_inputs.with_other_values(example, call_number))
                for call_number in range(_VARIED_CALLS)
            ]
            result = self._run(calls)
        if result.failure:
            return [result.failure]
        if result.difference:
            return self._explain_mismatch(method, baseline, result)
        return self._check_other_sizes(method)

    def _run(
        self, calls: list[eager.MethodCall], expected: list[list[Any]] | None = None
    ) -> _RunResult:
        """Make the calls in the runtime, up to the first that eager itself refuses."""
        job = self.lowered.job
        expected = expected or eager.replay(job.entries, calls)
        if not expected:
            return _RunResult()
        calls = calls[: len(expected)]
        copies = [(method, eager.copied(leaves)) for method, leaves in calls]
        pte_bytes = self.lowered.program.buffer
        run = runtime.run_in_turn(pte_bytes, copies, shared=job.shares_buffers)
        print(run.log, end="", file=sys.stderr)
        if run.failure:
            failure = messages.runtime_failure(run.failure, run.log, self.pte_stage)
            return _RunResult(failure)
        actual = []
        for returned, wanted in zip(run.outputs, expected, strict=True):
            # The runtime returns the inputs that the model changed before the outputs.
            changed_inputs = max(len(returned) - len(wanted), 0)
            actual.append(returned[changed_inputs:])
        comparison = compare(actual, expected, self.tolerance)
        if comparison.difference:
            # It may be only rounding. Jittered inputs show how far rounding can go.
            jittered = eager.replay(job.entries, eager.jittered(calls))
            comparison = compare(actual, expected, self.tolerance, jittered=jittered)
        self.max_abs_errors.append(comparison.max_abs_error)
        return _RunResult(None, comparison.call, comparison.difference)

    def _explain_mismatch(
        self, method: str, baseline: Baseline, result: _RunResult
    ) -> list[Finding]:
        """Blame differing outputs on a warning, random numbers or Python state."""
        causes = [
            as_error(warning)
            for warning in self.lowered.findings
            if warning.kind in _EXPLAIN_A_MISMATCH
        ]
        causes += hazards.random_numbers(self.lowered.exported[method])
        if causes:
            return causes
        if result.differing_call == 0:
            return [finding("mismatch", method=method, detail=result.difference)]
        observed = (
            f" The first call of `{method}` matches eager PyTorch, but call "
            f"{result.differing_call + 1} does not: {result.difference}."
        )
        entry = self.lowered.job.entries[method]
        return [python_state.explain(entry, baseline, observed)]

    def _check_other_sizes(self, method: str) -> list[Finding]:
        """Run a method at other sizes in its dynamic ranges, until one goes wrong."""
        entry = self.lowered.job.entries[method]
        exported = self.lowered.exported[method]
        for description, leaves in other_inputs.with_other_sizes(entry, exported):
            # The example's size again shows whether the tensors can go back to it.
            result = self._run([(method, leaves), (method, entry.leaves)])
            if not result.passed:
                return [self._explain_other_size(method, description, result)]
        return []

    def _explain_other_size(
        self, method: str, description: str, result: _RunResult
    ) -> Finding:
        """The error for a method that works only at its example's size."""
        if result.failure:
            symptom = result.failure
            outcome = "fails"
        else:
            symptom = finding("mismatch")
            outcome = f"does not match eager PyTorch: {result.difference}"
        if frozen := self.lowered.frozen_batches[method]:
            return as_error(frozen[0], stage=symptom.stage, message=symptom.message)

        loops = unrolling.loops_of(self.lowered.exported[method])
        layers = [loop for loop in loops if loop.tally.layers]
        if layers:  # The layer is at fault, not the operator that happened to fail.
            entry = self.lowered.job.entries[method]
            operators: tuple[str, ...] = ()
            origins = tuple(layer.origin for layer in layers)
            fix = "Lowering unrolls a recurrent layer at the example's length. "
            fix += loop_advice.converters(entry, layers[0].tally)
        else:
            operators = symptom.operators
            origins = symptom.origins
            fix = "Narrow the range of the `Dim` to the sizes that work."
        error = finding(
            "other-size",
            operators,
            origins,
            symptom.message,
            method=method,
            shape=description,
            outcome=outcome,
            loop=fix,
        )
        return replace(error, stage=symptom.stage)

    def _check_pair(self, pair: MethodPair, warning: Finding) -> list[Finding]:
        """Call two methods in turn, to see whether each reads what the other wrote."""
        entries = self.lowered.job.entries
        first, second = [(method, entries[method].leaves) for method in pair]
        # Each method follows both itself and the other.
        result = self._run([first, first, second, first, second, second, first, second])
        if result.failure:
            return [result.failure]
        if result.difference:
            observed = f"In a sequence of calls, {result.difference}."
            return [as_error(warning, message=observed)]
        return []


def _why_not_runnable(pte: Pte, method_name: str) -> str:
    """Why the Python runtime cannot run a method; empty if it can."""
    python = runtime.python_runtime()
    method = next(method for method in pte.methods if method.name == method_name)
    absent = sorted(set(method.operators) - python.operator_registry.operator_names)
    for backend in method.delegates:
        if backend not in absent and not python.backend_registry.is_available(backend):
            absent.append(backend)
    if absent:
        return f"the Python runtime lacks {', '.join(absent)}"
    if any(value.external for value in method.body.values):
        return "its weights are in a separate .ptd file"
    return ""
