"""A flow that takes a window, to one that takes a sample and keeps its state."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from optrail._torch.compare import TOLERANCES, compare

from . import flow
from .flow import aten, beside, example, shape_of
from .folding import name_of
from .fusing import fuse
from .original import Window
from .prepared import Refused
from .refusing import blame, first_mixer, refuse, refuse_without_loop
from .running import evaluate, kept_state
from .schedule import copied, members
from .tidying import tidy


class Stream(NamedTuple):
    """How the calls of a streamed model make up one call of the original."""

    length: int
    #: Time's stride in each input, or None for one that every call takes whole.
    inputs: Sequence[int | None]
    #: The same for the outputs. One without is the result for the samples so far.
    outputs: Sequence[int | None]
    #: The inputs that only give the first state.
    starters: Sequence[str]


def _takes_one_sample(graph: Graph) -> bool:
    """Whether a model with no loop is a cell that keeps its own state."""
    first = flow.inputs_of(graph)[0]
    return (
        bool(kept_state(graph))
        and sum(size > 1 for size in shape_of(first)) <= 1
        and all(n.target is not aten.convolution.default for n in graph.nodes)
    )


def _strides_of_inputs(graph: Graph) -> tuple[flow.Loop, dict[Node, int]]:
    """The loop over the first input, and where time is in each input that it reads."""
    inputs = flow.inputs_of(graph)
    reached = flow.downstream(inputs[:1], flow.EXITS)
    samples = [node for node in flow.marked(graph, flow.sample) if node in reached]
    if not samples:
        refuse_without_loop(graph)
    loop = samples[0].args[1]
    strides: dict[Node, int] = {}
    for node in flow.marked(graph, flow.sample):
        window, its_loop, stride = node.args
        if its_loop is not loop:
            continue
        if window not in flow.varying(graph):
            name = f"`{name_of(window)}`" if name_of(window) else "a constant"
            refuse(flow.origin(node), f"reads {name} by the position in the window")
        if window not in inputs:
            flipped = window.target is aten.flip.default
            blame(window if flipped else first_mixer(window, loop.length))
        axis = flow.axis_of(shape_of(window), stride, loop.length)
        if axis is None or shape_of(window)[axis] != loop.length:
            refuse(loop.origin, "takes several samples of the input in each step")
        if strides.setdefault(window, stride) != stride:
            blame(node)
    return loop, strides


def _read_only_samples(graph: Graph, loop: flow.Loop, strides: dict[Node, int]) -> None:
    """Make the inputs' other readers follow the loop, so that they can move into it."""
    for window, stride in strides.items():
        others = [u for u in window.users if u.args[1:] != (loop, stride)]
        for user in others:
            sample = beside(user, flow.sample, window, loop, stride)
            again = beside(user, flow.stacked, sample, loop, stride, shape_of(window))
            user.replace_input_with(window, again)
    tidy(graph)
    fuse(graph, to_stream=True)


def _check_causal(graph: Graph, loop: flow.Loop) -> None:
    exits = [node for node in flow.marked(graph, *flow.EXITS) if node.args[1] is loop]
    inside = {n for n, its in members(graph).items() if its is loop} - set(exits)
    windows = [node for node in exits if node.target is flow.stacked]
    readers = {user for node in windows for user in node.users if user.op != "output"}
    for node in graph.nodes:
        if node in readers:
            blame(node)
    for node in exits:
        if inside & flow.downstream([node]):
            refuse(flow.origin(node), "feeds the window's end back to its start")


def _check_handover(graph: Graph, loop: flow.Loop, window: Window) -> None:
    """A model that keeps state must start each call where it ended the last."""
    kept = kept_state(graph)
    state = [n for n in flow.marked(graph, flow.carry) if n.args[1] is loop]
    for node in kept:
        reached = _reached_outside(node, state)
        if reached:
            refuse(
                flow.origin(reached),
                f"reads `{node.meta['name']}`, which changes once a window",
            )
    if not kept:
        return
    one = evaluate(graph, window, {})
    two = evaluate(graph, window, {node: one[flow.update_of(node)] for node in kept})
    for node in state:
        if compare([two[node.args[0]]], [one[node]], TOLERANCES["f32"]).difference:
            refuse(
                flow.origin(node),
                "does not start a call from the state in which it ended the last, "
                f"though the model keeps `{kept[0].meta['name']}`",
            )


def _reached_outside(kept: Node, state: Sequence[Node]) -> Node | None:
    """A reader of kept state that affects an output other than by starting the loop."""
    for reader in kept.users:
        seen, waiting = set(), [reader]
        while waiting:
            node = waiting.pop()
            if node.op == "output" or node.target in flow.EXITS:
                return reader
            if node not in seen and node not in state:
                seen.add(node)
                waiting += node.users
                if node.target is flow.update and node.args[0] in state:
                    return reader
    return None


def _keep_between_calls(graph: Graph, state: Sequence[Node]) -> None:
    varying, started = flow.varying(graph), None
    for node in state:
        first = node.args[0]
        node.meta["name"] = f"state of {flow.layer_name(flow.origin(node))}"
        node.update_arg(1, None)
        if first not in varying:
            continue
        if started is None:
            no = flow.constant_beside(node, torch.tensor([False]), "")
            yes = flow.constant_beside(node, torch.tensor([True]), "")
            started = beside(node, flow.carry, no, None)
            started.meta["name"] = "whether the stream has started"
            beside(node, flow.update, started, yes)
        node.update_arg(
            0, flow.constant_beside(node, torch.zeros_like(example(node)), "")
        )
        users, renewal = list(node.users), flow.update_of(node)
        either = beside(node, aten.where.self, started, node, first)
        now = flow.reshaped_as(node, either)
        for user in users:
            user.replace_input_with(node, now)
        renewal.update_arg(0, node)


def stream(graph: Graph, window: Window) -> Stream | None:
    """Rewrite the flow, or refuse. None if each call takes one sample already."""
    if not flow.inputs_of(graph):
        raise Refused("The model has no tensor input to stream.")
    if not flow.loops_of(graph) and _takes_one_sample(graph):
        return None
    fuse(graph, to_stream=True)
    _read_only_samples(graph, *_strides_of_inputs(graph))
    loop, strides = _strides_of_inputs(graph)
    _check_causal(graph, loop)
    _check_handover(graph, loop, window)

    for node in kept_state(graph):
        graph.erase_node(flow.update_of(node))
        node.replace_all_uses_with(node.args[0])
    state = [n for n in flow.marked(graph, flow.carry) if n.args[1] is loop]
    results = graph.output_node().args[0]
    outputs = [
        y.args[2] if y.target is flow.stacked and y.args[1] is loop else None
        for y in results
    ]
    for node in flow.marked(graph, flow.sample, *flow.EXITS):
        if node.args[1] is loop:
            if node.target is flow.sample:
                node.args[0].meta["val"] = example(node)
            node.replace_all_uses_with(node.args[0])
    inputs = flow.inputs_of(graph)
    starters = [
        node.meta["name"]
        for node in inputs
        if node.users
        and graph.output_node() not in flow.downstream([node], [flow.carry])
        and node not in strides
    ]
    _keep_between_calls(graph, state)
    tidy(graph)
    return Stream(loop.length, [strides.get(x) for x in inputs], outputs, starters)


def would_stream(graph: Graph, window: Window) -> bool:
    try:
        return stream(copied(graph), window) is not None
    except Refused:
        return False
