"""One attempt to stream a graph, given the time axes of its inputs and a hop.

Each value is a signal; or final, read from the window's end; or has nothing to do with
time. Only signals get new nodes, and the old ones are dropped at the end.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import torch
from torch.fx import Graph, Node

from optrail._base.quantities import ceiling
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import Loop, aten, example, origin, shape_of
from optrail._compiler.frontend.passes.folding import name_of
from optrail._compiler.frontend.passes.rerolling import span_of
from optrail._compiler.frontend.passes.streaming.along_time import along_time
from optrail._compiler.frontend.passes.streaming.contract import Columns, Stream
from optrail._compiler.frontend.passes.streaming.crops import joined
from optrail._compiler.frontend.passes.streaming.refusals import blame, named, refuse
from optrail._compiler.frontend.passes.streaming.signals import Builder, Signal, divided
from optrail._compiler.frontend.passes.time_axis import on_fewer_samples, strides_in
from optrail._compiler.frontend.schedule import Body, constant_value, schedule


class _Final(NamedTuple):
    #: The first call in which it means anything, and that in which it is the window's.
    first: int
    due: int


class Rewrite:
    def __init__(self, graph: Graph, axes: Mapping[int, int], hop: int) -> None:
        """``axes`` has time's axis for some inputs, by their number."""
        self.graph, self.axes, self.hop = graph, axes, hop
        self.inputs = dag.inputs_of(graph)
        self.length = shape_of(self.inputs[0])[axes[0]]
        self.b = Builder(graph.output_node())
        self.signals: dict[Node, Signal] = {}
        self.finals: dict[Node, _Final] = {}
        #: The loops over time, and whether each takes every column of every window.
        self.loops: dict[Loop, bool] = {}
        #: Whether a layer has worked along time, and how far the attempt has come.
        self.has_window, self.progress = False, 0
        #: After a refusal, the other inputs that might have to run along time.
        self.suspects: list[int] = []
        self._steady: dict[tuple[Node, int, int], Node] = {}
        self._carried: list[tuple[Node, int, Signal]] = []

    def run(self) -> Stream:
        """Kept state starts from its initial value: `check_handover` justifies that."""
        for node in dag.kept_state(self.graph):
            self.graph.erase_node(dag.update_of(node))
            node.replace_all_uses_with(node.args[0])
        dag.drop_unused(self.graph)
        self.varying, units = dag.varying(self.graph), schedule(self.graph)
        windows = [self.inputs[number] for number in self.axes]
        for node, axis in zip(windows, self.axes.values(), strict=True):
            with self.graph.inserting_after(node):
                chunk = self.graph.placeholder("input")
            chunk.meta = node.meta | {"val": example(node).narrow(axis, 0, self.hop)}
            self.signals[node] = Signal(
                chunk, example(node), axis, self.length, self.hop, 0, self.length
            )
        for unit in units:
            self.progress += 1
            if isinstance(unit, Body):
                self._loop(unit)
            elif unit.op == "call_function":
                self._call(unit)
        stream = self._outputs(self.graph.output_node())
        dag.drop_unused(self.graph)
        for node in windows:
            if node.users:
                blame(next(iter(node.users)))
            self.graph.erase_node(node)
        return stream

    def _call(self, node: Node) -> None:
        self.b.at, given = node, node.all_input_nodes
        if not (timed := [a for a in given if a in self.signals]):
            return self._pass_on_finals(given, [node])
        self._refuse_finals(given, "feeds the window's end back to its start")
        source, signal, span = timed[0], self.signals[timed[0]], span_of(node)
        if node.target is aten.view.default:
            self.signals[node] = self._reshaped(node, signal)
        elif strides := strides_in(node, source, signal.stride, signal.length):
            self.signals[node] = self._by_the_column(node, timed, strides)
        elif span and span[2] - span[1] == signal.shape(1)[span[0]] == 1:
            self._final(node, signal, span[1])
        elif timed[1:] or any(a in self.varying for a in given if a is not source):
            blame(node)
        else:
            self.signals[node] = along_time(self.b, node, source, signal) or blame(node)
            self.has_window |= node.target not in (aten.slice.Tensor, aten.cat.default)

    def _reshaped(self, node: Node, signal: Signal) -> Signal:
        """A view may join columns into frames, or split them."""
        shape, size = shape_of(node), signal.stride * signal.length
        axis = max(a for a in range(len(shape)) if math.prod(shape[a:]) % size == 0)
        stride = math.prod(shape[axis + 1 :])
        if size % stride or size == stride:
            blame(node)
        if stride != signal.stride:
            group = stride // math.gcd(stride, signal.stride)
            divided(signal.width, group)
            signal = self.b.delayed(signal)
            signal = self.b.delayed(signal, ceiling(signal.lag, group) * group)
        counts = {
            name: getattr(signal, name) * signal.stride // stride
            for name in ("length", "width", "lag", "known")
        }
        made = replace(signal, whole=example(node), axis=axis, **counts)
        return replace(made, chunk=self.b.view(signal.chunk, made.shape(made.width)))

    def _by_the_column(
        self, node: Node, timed: Sequence[Node], strides: Mapping[Node, int]
    ) -> Signal:
        signals = [self.signals[a] for a in timed]
        rates = {(it.length, it.width) for it in signals}
        if rates != {(signals[0].length, signals[0].width)} or any(
            strides.get(a) != self.signals[a].stride for a in timed
        ):
            blame(node)
        # What comes before the first call must be a constant.
        varies = any(a in self.varying and a not in timed for a in node.all_input_nodes)
        if varies or signals[1:]:
            signals = self.b.aligned(signals, 0 if varies else None)
        like = min(signals, key=lambda signal: signal.known)
        like = replace(like, crops=joined([signal.crops for signal in signals]))
        chunks = {a: it.chunk for a, it in zip(timed, signals, strict=True)}
        for a in node.all_input_nodes:
            if a in strides and a not in timed:
                chunks[a] = self._steadily(a, strides[a], like)
        chunk = self._again(node, chunks, strides[node], like)
        return self._signal(node, strides[node], like, chunk)

    def _signal(self, node: Node, stride: int, like: Signal, chunk: Node) -> Signal:
        axis = dag.axis_of(shape_of(node), stride, like.length)
        assert axis is not None
        return replace(like, chunk=chunk, whole=example(node), axis=axis)

    def _again(
        self, node: Node, chunks: Mapping[Node, Node], stride: int, like: Signal
    ) -> Node:
        """The node's call, on one call's columns."""
        shape = self._signal(node, stride, like, node).shape(like.width)
        return on_fewer_samples(node, lambda a: chunks.get(a, a), shape)

    def _columns(self, node: Node, stride: int, like: Signal) -> Node:
        signal = self.signals.get(node)
        return signal.chunk if signal else self._steadily(node, stride, like)

    def _steadily(self, node: Node, stride: int, like: Signal) -> Node:
        """One call's columns of a value that is no signal, so must be alike in all."""
        key = node, stride, like.width
        if key not in self._steady:
            self._steady[key] = self._find_steadily(node, stride, like)
        return self._steady[key]

    def _find_steadily(self, node: Node, stride: int, like: Signal) -> Node:
        if node not in self.varying:
            columns = dag.split_time(constant_value(node), stride, like.length)
            if not (columns == columns[0]).all():
                name = f"`{name_of(node)}`" if name_of(node) else "a constant"
                self.b.refuse(f"reads {name} by the position in the window")
            shape = self._signal(node, stride, like, node).shape(like.width)
            value = dag.join_time(columns[: like.width], stride, shape)
            return self.b.constant(value, name_of(node))
        if node.target is dag.carry and self.b.is_in_loop:
            self._carried.append((node, stride, like))
            first = self._steadily(node.args[0], stride, like)
            return dag.beside(node, dag.carry, first, node.args[1])
        strides = strides_in(node, node, stride, like.length)
        if strides is None:
            self._suspect(node)
        timed = [a for a in node.all_input_nodes if a in strides]
        chunks = {a: self._steadily(a, strides[a], like) for a in timed}
        return self._again(node, chunks, stride, like)

    def _suspect(self, node: Node) -> NoReturn:
        needed = dag.upstream([node]) - {self.inputs[at] for at in self.axes}
        self.suspects = [at for at, x in enumerate(self.inputs) if x in needed]
        name = next((x.meta["name"] for x in self.inputs if x in needed), "a value")
        self.b.refuse(f"reads `{name}` by the position in the window")

    def _final(self, node: Node, signal: Signal, column: int) -> None:
        """``node`` is this one column of the signal."""
        signal = self.b.delayed(signal)
        due, place = divmod(column + signal.lag, signal.width)
        if column >= signal.known and signal.padder:
            refuse(
                signal.padder,
                f"pads the window's end, and {named(origin(node))} reads its result "
                "there, but a stream has no end",
                "To stream, train it with no padding or with padding on the left only, "
                "or return the whole sequence.",
            )
        if due * self.hop >= self.length:
            refuse(
                origin(node),
                "reads the window's end, which would come out calls too late",
                "To stream, pad with zeros, or return the whole sequence.",
            )
        if due < self.length // self.hop - 1:
            blame(node)
        part = self.b.part(signal.chunk, signal.axis, place, place + 1)
        made = dag.reshaped_as(node, part)
        node.replace_all_uses_with(made)
        self.finals[made] = _Final(ceiling(signal.lag - place, signal.width), due)

    def _pass_on_finals(self, sources: Iterable[Node], results: Iterable[Node]) -> None:
        if finals := [self.finals[a] for a in sources if a in self.finals]:
            if len({final.due for final in finals}) > 1:
                self.b.refuse("joins results for different parts of the window")
            self.finals.update(dict.fromkeys(results, max(finals)))

    def _refuse_finals(self, sources: Iterable[Node], reason: str) -> None:
        if any(a in self.finals for a in sources):
            self.b.refuse(reason)

    def _loop(self, body: Body) -> None:
        self.b.at, inside = body.nodes[0], set(body.nodes)
        given = dict.fromkeys(a for n in body.nodes for a in n.all_input_nodes)
        outer = [a for a in given if a not in inside]
        if not (timed := [a for a in outer if a in self.signals]):
            return self._pass_on_finals(outer, body.nodes)
        self._refuse_finals(
            outer, "starts from where another layer ends, or reads that"
        )
        signals = self.b.aligned([self.signals[a] for a in timed], 0)
        before = {a: self.signals[a] for a in timed}
        self.signals.update(zip(timed, signals, strict=True))
        steps = [n for n in body.marked(dag.sample) if n.args[0] in timed]
        if any(_loop_axis(n) == self.signals[n.args[0]].axis for n in steps):
            self._over_time(body, timed)
        else:
            self._across_time(body)
        self.signals.update(before)

    def _over_time(self, body: Body, timed: Sequence[Node]) -> None:
        b, samples = self.b, body.marked(dag.sample)
        like = min((self.signals[a] for a in timed), key=lambda signal: signal.known)
        for node in body.nodes:
            for signal in (self.signals[a] for a in node.all_input_nodes if a in timed):
                along = node in samples and _loop_axis(node) == signal.axis
                rate = signal.length, signal.width
                if not along or rate != (body.loop.length, like.width):
                    blame(node)
        for window in timed:
            b.depends_on_start(self.signals[window])
        is_whole = like.length * self.hop == self.length * like.width
        self.loops[body.loop] = is_whole and not (like.lag or self.length % self.hop)
        loop = Loop(like.width, body.loop.origin)

        def mark(marker: Any, value: Node, *args: Any) -> Node:
            """A loop of one iteration is only its body."""
            return b.add(marker, value, loop, *args) if loop.length > 1 else value

        for node in samples:
            window, _, stride = node.args
            b.at = node
            chunk = self._columns(window, stride, like)
            node.replace_all_uses_with(mark(dag.sample, chunk, stride))
        valid = mark(dag.sample, b.is_valid(like), 1) if like.lag else None
        renewals = []
        for node in body.marked(dag.carry):
            b.at, old = node, dag.update_of(node)
            kept, start = self._kept(node)
            node.replace_all_uses_with(state := mark(dag.carry, start))
            renewals.append((node, old, kept, state))
        for b.at, old, kept, state in renewals:
            value = old.args[1]
            self.graph.erase_node(old)
            if valid:
                either = b.add(aten.where.self, valid, value, state)
                value = dag.reshaped_as(b.at, either)
            if loop.length > 1:
                b.add(dag.update, state, value)
            b.add(dag.update, kept, mark(dag.last, value))

        for b.at in body.marked(dag.stacked):
            value, _, stride, _ = b.at.args
            signal = self._signal(b.at, stride, like, value)
            chunk = mark(dag.stacked, value, stride, signal.shape(like.width))
            self.signals[b.at] = replace(signal, chunk=chunk)
        for b.at in body.marked(dag.last):
            shape, size = shape_of(b.at), example(b.at).numel()
            one = b.view(b.at.args[0], [1, *shape])
            chunk = mark(dag.stacked, one, size, [like.width, *shape])
            whole = example(b.at).expand(like.length, *shape)
            signal = replace(like, chunk=chunk, whole=whole, axis=0)
            self._final(b.at, signal, like.length - 1)

    def _kept(self, state: Node) -> tuple[Node, Node]:
        """What holds a loop's state between calls, and what a call starts with."""
        b, first = self.b, state.args[0]
        name = f"state of {dag.layer_of(state)}"
        if first not in self.varying:
            return (kept := b.state(first, name)), kept
        kept = b.state(b.constant(torch.zeros_like(example(state))), name)
        either = b.add(aten.where.self, b.started, kept, first)
        return kept, dag.reshaped_as(state, either)

    def _across_time(self, body: Body) -> None:
        """A loop along another axis, for which time is part of the batch."""
        b = self.b
        b.is_in_loop = True
        for node in body.nodes:
            b.at = node
            if node.target not in dag.MARKERS:
                self._call(node)
            elif node.target is not dag.update and node.args[0] in self.signals:
                signal = self.signals[node.args[0]]
                self.signals[node] = self._marked(node, signal)
                if node.target is dag.carry:
                    key = node, signal.stride, signal.width
                    self._steady[key] = self.signals[node].chunk
                    self._carried.append((node, signal.stride, signal))
        while self._carried:
            b.at, stride, like = self._carried.pop()
            state, value = self._steady[b.at, stride, like.width], dag.next_value(b.at)
            if made := self.signals.get(value):
                layout = made.stride, made.width, made.lag
                if layout != (stride, like.width, like.lag):
                    blame(b.at)
            b.add(dag.update, state, self._columns(value, stride, like))
        b.is_in_loop = False

    def _marked(self, node: Node, signal: Signal) -> Signal:
        made = replace(signal, whole=example(node))
        shape = made.shape(made.width)
        more: list[Any] = []
        if node.target in (dag.sample, dag.stacked):
            more = [math.prod(shape[_loop_axis(node) + 1 :])]
        if node.target is dag.stacked:
            more.append(shape)
        chunk = self.b.add(node.target, signal.chunk, node.args[1], *more)
        return replace(made, chunk=chunk)

    def _outputs(self, output: Node) -> Stream:
        results, b = output.args[0], self.b
        b.at = output
        signals = {y: b.delayed(self.signals[y]) for y in results if y in self.signals}
        finals = [self.finals[y] for y in results if y in self.finals]
        firsts = [ceiling(it.lag, it.width) for it in signals.values()]
        delay = max([0, *firsts, *(final.first for final in finals)])
        ends = [delay + it.known // it.width for it in signals.values()]
        ends += (final.due + 1 for final in finals)
        calls = min(max(ends, default=1), ceiling(self.length, self.hop))
        if min([calls, *ends]) <= delay:
            reason = "gives no output within the example's window"
            refuse(origin(results[0]), reason, "Give a longer example.", without="")
        ports: list[Columns | int] = []
        for y in results:
            if it := signals.get(y):
                b.at = y
                b.depends_on_start(it)
                signals[y] = it = b.delayed(it, delay * it.width)
                ports.append(Columns(it.shape(it.width), it.axis, it.width, it.known))
            else:
                ports.append(self.finals[y].due if y in self.finals else calls - 1)
        output.args = ([signals[y].chunk if y in signals else y for y in results],)
        axes = [self.axes.get(number) for number in range(len(self.inputs))]
        return Stream(self.length, self.hop, delay, calls, axes, ports, ())


def _loop_axis(marker: Node) -> int:
    window = marker.args[0] if marker.target is dag.sample else marker
    axis = dag.axis_of(shape_of(window), marker.args[2], marker.args[1].length)
    assert axis is not None
    return axis
