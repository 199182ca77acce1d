"""Streaming a whole graph, given the time axes of its inputs and a hop."""

from collections.abc import Callable, Mapping

from torch.fx import Graph, Node

from optrail._base.quantities import ceiling
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.streaming.calls import CallStreamer
from optrail._compiler.frontend.passes.streaming.contract import Columns, Stream
from optrail._compiler.frontend.passes.streaming.loops import LoopStreamer
from optrail._compiler.frontend.passes.streaming.refusals import blame, refuse
from optrail._compiler.frontend.passes.streaming.signals import Signal
from optrail._compiler.frontend.passes.streaming.tails import ReturnedEnd, returned_end
from optrail._compiler.frontend.schedule import LoopBody, schedule


class StreamRewrite:
    """Rewrites a graph in place. After a refusal, that graph is of no further use."""

    def __init__(
        self,
        graph: Graph,
        time_axes: Mapping[int, int],
        hop: int,
        ends_at_other_length: Callable[[], set[ReturnedEnd] | None],
    ) -> None:
        """``time_axes`` has time's axis for some inputs, by their number.

        ``ends_at_other_length`` gives the model's `returned_ends` on a window of
        another length, or None if the model takes no other.
        """
        self._ends_at_other_length = ends_at_other_length
        self.graph, self.time_axes, self.hop = graph, time_axes, hop
        self.inputs = dag.inputs_of(graph)
        self.length = dag.shape_of(self.inputs[0])[time_axes[0]]
        _forget_kept_state(graph)
        self.calls = CallStreamer(graph, self.length, hop, self._is_tail)
        self.loops = LoopStreamer(self.calls)
        self.builder = self.calls.builder
        #: How many calls and loops it has reached, to tell how far a refused one came.
        self.progress = 0

    def run(self) -> Stream:
        """Raises ``Refused``, or ``HopTooShort``, if the graph does not stream so."""
        units = schedule(self.graph)
        for number, axis in self.time_axes.items():
            self._add_short_input(self.inputs[number], axis)
        for unit in units:
            self.progress += 1
            if isinstance(unit, LoopBody):
                self.loops.stream(unit)
            elif unit.op == "call_function":
                self.calls.stream(unit)
        stream = self._stream_outputs()
        dag.drop_unused(self.graph)
        for number in self.time_axes:
            window = self.inputs[number]
            if window.users:
                blame(next(iter(window.users)))
            self.graph.erase_node(window)
        return stream

    def _is_tail(self, node: Node) -> bool:
        """Whether a slice is only returned, and as long in a window of any length."""
        end = returned_end(node)
        if end is None:
            return False
        ends_elsewhere = self._ends_at_other_length()
        if ends_elsewhere is not None:
            return end in ends_elsewhere
        # With one length to go by, `x[-n:]` is a tail unless it only cuts padding off.
        signal = self.calls.signals[dag.source_of(node)]
        dropped = signal.length - end.shape[end.axis]
        return dag.counts_from_end(node) and dropped > max(-signal.lag, 0)

    def _add_short_input(self, window: Node, axis: int) -> None:
        """Add the input of one hop that takes the place of a window."""
        whole = dag.example(window)
        with self.graph.inserting_after(window):
            chunk = self.graph.placeholder("input")
        chunk.meta = window.meta | {"val": whole.narrow(axis, 0, self.hop)}
        self.calls.signals[window] = Signal(
            chunk, whole, axis, self.length, width=self.hop, lag=0, known=self.length
        )

    def _stream_outputs(self) -> Stream:
        """Return one call's columns of each signal, all with the same delay."""
        builder, finals = self.builder, self.calls.finals
        outputs = dag.outputs_of(self.graph)
        builder.node = self.graph.output_node()
        signals = {
            y: builder.delayed(self.calls.signals[y])
            for y in outputs
            if y in self.calls.signals
        }
        delay, count_of_calls = self._count_calls(outputs, signals)

        ports: list[Columns | int] = []
        for y in outputs:
            if y in signals:
                builder.node = y
                builder.depends_on_start(signals[y])
                signal = builder.delayed(signals[y], delay * signals[y].width)
                signals[y] = signal
                shape = signal.shape(signal.width)
                ports.append(Columns(shape, signal.axis, signal.width, signal.known))
            elif y in finals:
                ports.append(finals[y].due_call)
            else:
                ports.append(count_of_calls - 1)
        results = [signals[y].chunk if y in signals else y for y in outputs]
        self.graph.output_node().args = (results,)
        return Stream(
            length=self.length,
            hop=self.hop,
            delay=delay,
            count_of_calls=count_of_calls,
            input_axes=[
                self.time_axes.get(number) for number in range(len(self.inputs))
            ],
            outputs=ports,
            starters=(),
        )

    def _count_calls(
        self, outputs: list[Node], signals: Mapping[Node, Signal]
    ) -> tuple[int, int]:
        """The calls before every output means something, and those of a window."""
        finals = [self.calls.finals[y] for y in outputs if y in self.calls.finals]
        first_calls = [ceiling(signal.lag, signal.width) for signal in signals.values()]
        first_calls += (final.first_call for final in finals)
        delay = max([0, *first_calls])

        # For each output, the calls until it has given all that the window has.
        ends = [delay + signal.known // signal.width for signal in signals.values()]
        ends += (final.due_call + 1 for final in finals)
        count_of_calls = min(max(ends, default=1), ceiling(self.length, self.hop))
        if min([count_of_calls, *ends]) <= delay:
            reason = "gives no output within the example's window"
            refuse(dag.origin(outputs[0]), reason, "Give a longer example.", without="")
        return delay, count_of_calls


def _forget_kept_state(graph: Graph) -> None:
    """Read the model's own state as its initial value, since the stream keeps it.

    `check_handover` shows that this is right.
    """
    for state in dag.kept_state(graph):
        graph.erase_node(dag.update_of(state))
        state.replace_all_uses_with(dag.initial_value(state))
    dag.drop_unused(graph)
