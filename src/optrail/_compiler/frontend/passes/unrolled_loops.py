"""Finding a Python loop over samples in a graph where export unrolled it.

A node belongs to the step of the latest sample that it needs. The second step's nodes
are the body. Every later step is then looked up call by call, so a loop of that body
computes exactly the same, whether it holds ``nn.LSTMCell`` or a cell written by hand.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch.fx import Graph, Node

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import call_key, shape_of
from optrail._compiler.frontend.schedule import enclosing_loops, nodes_in_order

#: With fewer steps, the second cannot be told from what follows the loop.
FEWEST_STEPS = 3


class SplitWindow(NamedTuple):
    """``window[t]`` for every ``t`` along one axis."""

    window: Node
    axis: int
    samples: list[Node]


class _StepsDiffer(Exception):
    """The steps do not all do the same, so they are no loop. The message says how."""


def _call_differs(node: Node) -> _StepsDiffer:
    operator = getattr(dag.family_of(node), "__name__", "a call")
    return _StepsDiffer(
        f"`{operator}` in `{dag.layer_of(node)}` is not the same call in every step, "
        "as when a number, a weight or a branch depends on the loop's index"
    )


class UnrolledLoop:
    """The steps that read some windows' samples, each matched with the body."""

    def __init__(
        self, graph: Graph, windows: Sequence[SplitWindow], backwards: bool
    ) -> None:
        """Raises ``_StepsDiffer`` unless the steps are one loop that carries state."""
        self.windows, self.backwards = windows, backwards
        self.length = len(windows[0].samples)
        in_order = [it.samples[::-1] if backwards else it.samples for it in windows]
        #: The sample of each window that the body reads.
        self.body_samples = [samples[1] for samples in in_order]
        #: For each step, its node for each of the body's samples and calls.
        self.steps = [
            {samples[1]: samples[step] for samples in in_order}
            for step in range(self.length)
        ]
        #: The body's state is the nodes of the first step that it reads. For each,
        #: the body's node that renews it, and what the first step read in its place.
        self.renewed_by: dict[Node, Node] = {}
        self.initial: dict[Node, Node] = {}

        self._step_of = {
            node: step for samples in in_order for step, node in enumerate(samples)
        }
        calls = self._calls_by_step(graph)
        self.body = calls[1]
        if not _can_be_a_body(graph, self.body):
            raise _StepsDiffer(
                "its steps hold another loop, such as a recurrent layer, or draw "
                "random numbers"
            )
        if len(calls[0]) != len(self.body):
            raise _StepsDiffer("its first step does other work than its second")
        self.steps[0].update(zip(self.body, calls[0], strict=True))
        self.steps[1].update(zip(self.body, self.body, strict=True))
        self._match_first_step()
        for step in range(2, self.length):
            self._match_later_step(step, calls[step])

    def _calls_by_step(self, graph: Graph) -> dict[int, list[Node]]:
        """Give each node that needs a sample the step of the latest that it needs."""
        calls: dict[int, list[Node]] = defaultdict(list)
        for node in nodes_in_order(graph.nodes):
            steps = [
                self._step_of[it] for it in node.all_input_nodes if it in self._step_of
            ]
            if steps and node not in self._step_of:
                self._step_of[node] = max(steps)
                calls[max(steps)].append(node)
        return calls

    def _match_first_step(self) -> None:
        """Check the first step against the body, and so find the loop's state."""
        body_node_of = {first: node for node, first in self.steps[0].items()}
        for node in self.body:
            first = self.steps[0][node]
            if call_key(first, shape_of) != call_key(node, shape_of):
                raise _call_differs(node)
            pairs = zip(dag.arguments(node), dag.arguments(first), strict=True)
            for in_body, in_first in pairs:
                if in_body in body_node_of and in_first not in self._step_of:
                    self._add_state(in_body, in_first, body_node_of[in_body])
                elif not self._are_counterparts(in_body, in_first):
                    raise _call_differs(node)
        if not self.initial:
            raise _StepsDiffer("no step hands any state on to the next")

    def _add_state(self, state: Node, initial: Node, renewer: Node) -> None:
        self.renewed_by[state] = renewer
        has_other_initial = self.initial.setdefault(state, initial) is not initial
        if has_other_initial or dag.dtype_of(state) != dag.dtype_of(initial):
            raise _StepsDiffer("its first state has another form than the later ones")

    def _are_counterparts(self, in_body: Node, in_first: Node) -> bool:
        """Whether two arguments are each step's own, or one from before the loop."""
        if in_body in self._step_of:
            return in_first is self.steps[0].get(in_body)
        return in_first is in_body

    def _match_later_step(self, step: int, calls: Sequence[Node]) -> None:
        """Find the step's node for each of the body's."""
        call_with_key = {call_key(node): node for node in calls}
        found, before = self.steps[step], self.steps[step - 1]
        missing = object()

        def counterpart(node: Node) -> object:
            if node in self.renewed_by:
                return before[self.renewed_by[node]]
            if node in self.steps[1]:
                return found.get(node, missing)
            return node

        for node in self.body:
            if twin := call_with_key.get(call_key(node, counterpart)):
                found[node] = twin
            elif step < self.length - 1:  # The last may drop what nothing reads.
                raise _call_differs(node)


def find_unrolled_loop(graph: Graph) -> UnrolledLoop | None:
    """The longest loop that can be rolled up, or None."""
    for windows in _candidates(_split_windows(graph)):
        for backwards in (False, True):
            try:
                return UnrolledLoop(graph, windows, backwards)
            except _StepsDiffer:
                continue
    return None


def reasons_by_sample(graph: Graph) -> dict[Node, str]:
    """For each sample that a loop might read, why that loop cannot be rolled up."""
    reasons: dict[Node, str] = {}
    for windows in _candidates(_split_windows(graph)):
        samples = windows[0].samples
        try:
            # Nodes compare by their place in the graph.
            UnrolledLoop(graph, windows, backwards=samples[-1] < samples[0])
        except _StepsDiffer as reason:
            for split in windows:
                reasons = dict.fromkeys(split.samples, str(reason)) | reasons
    return reasons


def _split_windows(graph: Graph) -> list[SplitWindow]:
    """The windows of which every sample is taken outside a loop, the longest first."""
    taken: dict[Any, dict[int, Node]] = defaultdict(dict)
    in_a_loop = enclosing_loops(graph)
    for node in graph.nodes:
        span = None if node in in_a_loop else dag.span_of(node)
        if span and span.size == 1:
            taken[dag.source_of(node), span.axis, node.target][span.start] = node
    windows = []
    for (window, axis, _), samples in taken.items():
        length = shape_of(window)[axis]
        if len(samples) == length and length >= FEWEST_STEPS:
            windows.append(
                SplitWindow(window, axis, [samples[t] for t in sorted(samples)])
            )
    return sorted(windows, key=lambda split: -len(split.samples))


def _candidates(windows: list[SplitWindow]) -> Iterator[list[SplitWindow]]:
    """The sets of windows that a loop might read: all of one length, or each alone."""
    for split in windows:
        as_long = [it for it in windows if len(it.samples) == len(split.samples)]
        results = dag.downstream(sample for it in as_long for sample in it.samples)
        independent = [it for it in as_long if it.window not in results]
        leads_a_group = len(independent) > 1 and independent[0] is split
        if leads_a_group:
            yield independent
        yield [split]


def _can_be_a_body(graph: Graph, nodes: Sequence[Node]) -> bool:
    """Whether the nodes hold no loop, no kept state and nothing random."""
    in_a_loop = enclosing_loops(graph)
    return not any(
        node in in_a_loop or node.target in dag.MARKERS or dag.is_random(node)
        for node in nodes
    )
