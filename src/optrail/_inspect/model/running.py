"""Running the .pte against eager: the example first, then what it leaves untried."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from optrail._base.compare import Tolerance, compare
from optrail._display.values import code_list
from optrail._graph.stages import Stage
from optrail._inspect.findings.finding import Finding, as_error, finding
from optrail._inspect.model import (
    dimensions,
    hazards,
    loops,
    messages,
    python_state,
    unrolling,
)
from optrail._inspect.model.baseline import Baseline
from optrail._inspect.model.lowering import Lowering
from optrail._pte.program import Pte
from optrail._torch import eager, runtime

#: Warnings that are the cause when the outputs then differ.
_EXPLAIN_A_MISMATCH = ("training-mode", "lost-initial-value")
#: How many calls a model gets that changes its own attributes.
_VARIED_CALLS = 8


class _Result(NamedTuple):
    failure: Finding | None = None
    #: The first call whose outputs differ, and how.
    call: int = 0
    difference: str = ""


@dataclass
class Checks:
    lowered: Lowering
    pte: Pte
    final: Stage
    tolerance: Tolerance
    #: The largest difference of each run so far.
    errors: list[float] = field(default_factory=list)

    def findings(self, baselines: dict[str, Baseline]) -> list[Finding]:
        found = {
            name: self._method(name, baselines.get(name))
            for name in self.lowered.job.entries
        }
        sound = [name for name in found if not found[name]]
        return [*(f for some in found.values() for f in some), *self._shared(sound)]

    def _method(self, name: str, baseline: Baseline | None) -> list[Finding]:
        reason = _why_not_runnable(self.pte, name)
        if reason or baseline is None:
            return [finding("not-run", reason=reason or "it has no example inputs")]
        leaves = self.lowered.job.entries[name].leaves
        result = self._run([(name, leaves)] * len(baseline.outputs), baseline.outputs)
        if result == _Result() and baseline.changed:
            calls = [(name, _varied(leaves, call)) for call in range(_VARIED_CALLS)]
            result = self._run(calls)
        if result.failure:
            return [result.failure]
        if result.difference:
            return self._mismatch(name, baseline, result)
        return list(self._other_size(name))

    def _run(
        self, calls: list[eager.Call], expected: list[list[Any]] | None = None
    ) -> _Result:
        """Calls that eager itself refuses are left out."""
        expected = expected or eager.replay(self.lowered.job.entries, calls)
        if not expected:
            return _Result()
        calls = calls[: len(expected)]
        copies = [(name, eager.copied(leaves)) for name, leaves in calls]
        pte, shared = self.lowered.program.buffer, self.lowered.job.shares_buffers
        run = runtime.run_in_turn(pte, copies, shared=shared)
        print(run.log, end="", file=sys.stderr)
        if run.failure:
            return _Result(messages.runtime_failure(run.failure, run.log, self.final))
        # The runtime returns inputs that the model changed in place before the outputs.
        pairs = zip(run.outputs, expected, strict=True)
        actual = [got[max(len(got) - len(wanted), 0) :] for got, wanted in pairs]
        result = compare(actual, expected, self.tolerance)
        if result.difference:
            moved = eager.replay(self.lowered.job.entries, eager.jittered(calls))
            result = compare(actual, expected, self.tolerance, jittered=moved)
        self.errors.append(result.max_abs_error)
        return _Result(None, result.call, result.difference)

    def _mismatch(
        self, name: str, baseline: Baseline, result: _Result
    ) -> list[Finding]:
        found = [
            as_error(f) for f in self.lowered.findings if f.kind in _EXPLAIN_A_MISMATCH
        ]
        found += hazards.random_numbers(self.lowered.exported[name])
        if found:
            return found
        if not result.call:
            return [finding("mismatch", method=name, detail=result.difference)]
        seen = (
            f" The first call of `{name}` matches eager, and call {result.call + 1} "
            f"does not: {result.difference}."
        )
        entry = self.lowered.job.entries[name]
        return [python_state.explain(entry, baseline, seen=seen)]

    def _other_size(self, name: str) -> Iterator[Finding]:
        entry, exported = self.lowered.job.entries[name], self.lowered.exported[name]
        for shape, leaves in dimensions.other_sizes(entry, exported):
            # The example's size again shows whether the tensors can go back to it.
            result = self._run([(name, leaves), (name, entry.leaves)])
            if result == _Result():
                continue
            failure = result.failure or finding("mismatch")
            for frozen in unrolling.frozen_batches(exported):
                yield as_error(frozen, stage=failure.stage, message=failure.message)
                return
            unrolled = [x for x in unrolling.loops_of(exported) if x.tally.layers]
            loop = "Narrow its `Dim` to the sizes that work."
            if unrolled:
                loop = "Lowering unrolls a recurrent layer at the example's length. "
                loop += loops.advice(entry, unrolled[0].tally)
            differs = f"does not match eager: {result.difference}"
            found = finding(
                "other-size",
                failure.operators * (not unrolled),
                [x.origin for x in unrolled] or failure.origins,
                failure.message,
                method=name,
                shape=shape,
                outcome="fails" if result.failure else differs,
                loop=loop,
            )
            yield replace(found, stage=failure.stage)
            return

    def _shared(self, methods: list[str]) -> Iterator[Finding]:
        for names, warning in shared_state(self.lowered).items():
            if not set(names) <= set(methods):
                continue
            a, b = ((name, self.lowered.job.entries[name].leaves) for name in names)
            result = self._run([a, a, b, a, b, b, a, b])
            if result.failure:
                yield result.failure
            elif result.difference:
                seen = f"In a sequence of calls, {result.difference}."
                yield as_error(warning, message=seen)


def shared_state(lowered: Lowering) -> dict[tuple[str, str], Finding]:
    """Each pair of methods of which one writes a buffer that both use."""
    job, users = lowered.job, defaultdict(list)
    for method, exported in lowered.exported.items() if len(job.entries) > 1 else ():
        buffers = exported.graph_signature.inputs_to_buffers
        written = dict(hazards.writes(exported, buffers))
        entry = job.entries[method].reference or job.entries[method]
        every = {} if entry.is_exported else {"remove_duplicate": False}
        tensors = dict(entry.model.named_buffers(**every))
        for node in exported.graph.find_nodes(op="placeholder"):
            if node.users and (name := buffers.get(node.name)) in tensors:
                memory = tensors[name].untyped_storage().data_ptr()
                users[memory].append((method, name, written.get(node.name)))
    pairs: dict[tuple[str, str], Finding] = {}
    for uses in users.values():
        for first, name, write in uses:
            for second, _, other_write in uses:
                if first < second and (write or other_write):
                    warning = finding(
                        "unshared-state",
                        origins=[write, other_write],
                        methods=f"`{first}` and `{second}`",
                        buffers=code_list([name]),
                        attribute=name.rpartition(".")[2],
                    )
                    pairs.setdefault((first, second), warning)
    return pairs


def _varied(leaves: list[Any], call: int) -> list[Any]:
    """Other values of the same sign and order: a cache hides behind equal ones."""

    def vary(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if leaf.is_floating_point():
            return leaf.detach() * (1 - call / 16)
        return leaf.roll(call) if leaf.dim() else leaf

    copies = {id(leaf): vary(leaf) for leaf in leaves}
    return [copies[id(leaf)] for leaf in leaves]


def _why_not_runnable(pte: Pte, method: str) -> str:
    python = runtime.python_runtime()
    plan = next(m for m in pte.methods if m.name == method)
    absent = sorted(set(plan.operators) - python.operator_registry.operator_names)
    absent += [b for b in plan.delegates if not python.backend_registry.is_available(b)]
    if absent:
        return f"the Python runtime lacks {', '.join(dict.fromkeys(absent))}"
    if any(value.external for value in plan.body.values):
        return "its weights are in a separate .ptd file"
    return ""
