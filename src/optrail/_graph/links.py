"""Which calls of one stage became which calls of the next.

PyTorch records only the ATen call that a node descends from. Among the descendants of
one ATen call, a later stage renames, drops and adds calls, but keeps their order.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

from optrail._graph.gates import kind_of
from optrail._graph.stages import Call, NodeId, Stage

DELEGATE = "executorch_call_delegate"
#: Edge's own operators, and the kind of call that each replaces.
_RENAMED = {
    "_to_dim_order": "_to",
    "_clone_dim_order": "clone",
    "_empty_dim_order": "empty",
}
#: What Edge drops, with nothing in its place, when it changes nothing.
_DROPPED_WHEN_IDLE = {"slice", "_to", "_assert_tensor_metadata"}


def node(call: Call) -> NodeId:
    """What identifies a call among the graphs of all stages."""
    return call._lineage.node


def _graph_id(call: Call) -> int:
    graph, _ = node(call)
    return graph


def graphs_of(stage: Stage) -> dict[int, list[Call]]:
    """The calls of each graph by its ``id``, those that delegates took included."""
    calls = list(stage.calls)
    for delegate in stage.delegates:
        calls += delegate.calls or ()
    graphs = defaultdict(list)
    for call in calls:
        graphs[_graph_id(call)].append(call)
    return graphs


def top_graphs(graphs: dict[int, list[Call]]) -> list[list[Call]]:
    """The graphs that are no call's body: one for each method that calls anything."""
    bodies: set[int] = set()
    for calls in graphs.values():
        for call in calls:
            bodies.update(call._lineage.bodies)
    return [calls for graph, calls in graphs.items() if graph not in bodies]


def nested(stage: Stage) -> Iterator[tuple[Call, int]]:
    """Each call with its depth. A body follows the first call that calls it."""
    graphs = graphs_of(stage)

    def walk(calls: Sequence[Call], depth: int) -> Iterator[tuple[Call, int]]:
        for call in calls:
            yield call, depth
            for body in call._lineage.bodies:
                yield from walk(graphs.pop(body, ()), depth + 1)

    tops = top_graphs(graphs)
    for calls in sorted(tops, key=lambda calls: calls[0]._lineage.method):
        yield from walk(calls, 0)


def ancestor(call: Call, aten: Collection[NodeId]) -> NodeId | None:
    """Which of the ATen calls ``aten`` a call descends from, if any."""
    return next((found for found in call._lineage.ancestors if found in aten), None)


def undelegated(edge: Stage) -> list[Call]:
    """An Edge stage's calls as they were before delegates took some."""
    if not edge.delegates:
        return list(edge.calls)
    calls = [call for call, _ in nested(edge)]
    delegates = {node(call) for call in calls if call.operator == DELEGATE}

    def came_with_a_delegate(call: Call) -> bool:
        if call.operator == "getitem":
            return delegates.issuperset(_reads(call))
        return node(call) in delegates

    kept = [call for call in calls if not came_with_a_delegate(call)]
    # Partitioning moves calls, but they keep the numbers that they were named with.
    return sorted(kept, key=_serial_number)


def _serial_number(call: Call) -> int:
    """3 for ``aten_add_tensor_3``, and 0 for a name with no number."""
    _, _, suffix = call.name.rpartition("_")
    return int(suffix) if suffix.isdigit() else 0


def _reads(call: Call) -> list[NodeId]:
    return [(_graph_id(call), name) for name in call.inputs]


def _kind(call: Call) -> str:
    """As `kind_of`, without any namespace and with Edge's renaming undone."""
    _, _, kind = kind_of(call).rpartition("::")
    return _RENAMED.get(kind, kind)


def _numbers(call: Call) -> tuple[str, ...]:
    """The arguments that are numbers, or lists of numbers."""
    return tuple(text for text in call.arguments if text.lstrip("[-")[:1].isdigit())


#: Ways to tell that calls of two stages are the same call, the strictest first.
_LIKENESSES: tuple[Callable[[Call], Hashable], ...] = (
    lambda call: (_kind(call), call.result, _numbers(call)),
    lambda call: (_kind(call), call.result),
    _kind,
)


def _grouped(
    calls: Sequence[Call], key: Callable[[Call], Hashable]
) -> dict[Hashable, list[Call]]:
    groups = defaultdict(list)
    for call in calls:
        groups[key(call)].append(call)
    return groups


def _pairs(earlier: list[Call], later: list[Call]) -> dict[NodeId, Call]:
    """For each later call that has one, the earlier call that it is a new form of.

    Alike calls pair off in order. Groups that have equally many calls in both stages
    go first, since their pairs are the surest.
    """
    pairs: dict[NodeId, Call] = {}
    for only_equal_groups in (True, False):
        for likeness in _LIKENESSES:
            before = _grouped(_unpaired(earlier, pairs), likeness)
            waiting = [call for call in later if node(call) not in pairs]
            for key, calls in _grouped(waiting, likeness).items():
                if only_equal_groups and len(calls) != len(before[key]):
                    continue
                for call, partner in zip(calls, before[key], strict=False):
                    pairs[node(call)] = partner
    return pairs


def _unpaired(earlier: list[Call], pairs: dict[NodeId, Call]) -> list[Call]:
    paired = {node(call) for call in pairs.values()}
    return [call for call in earlier if node(call) not in paired]


def _connected_runs(calls: list[Call]) -> list[list[Call]]:
    """The calls in groups that read each other, in the order that the groups end."""
    run_of: dict[NodeId, list[Call]] = {}
    for call in calls:
        feeding = [run_of[read] for read in _reads(call) if read in run_of]
        distinct = {id(run): run for run in feeding}.values()
        joined = [*itertools.chain.from_iterable(distinct), call]
        for member in joined:
            run_of[node(member)] = joined
    last_calls = [call for call in calls if run_of[node(call)][-1] is call]
    return [run_of[node(call)] for call in last_calls]


def _replacements(dropped: list[Call], new: list[Call]) -> dict[NodeId, list[Call]]:
    """For each new call, the dropped calls that it stands for.

    A `linear` that a delegate keeps whole, for example, stands for one connected run
    of calls. Where runs and new calls differ in number, each stands for all runs.
    """
    runs = [
        run
        for run in _connected_runs(dropped)
        if any(_kind(call) not in _DROPPED_WHEN_IDLE for call in run)
    ]
    if len(runs) == len(new):
        return {node(call): run for call, run in zip(new, runs, strict=True)}
    all_runs = list(itertools.chain.from_iterable(runs))
    return {node(call): all_runs for call in new}


def _made_from_within_family(
    earlier: list[Call], later: list[Call]
) -> dict[NodeId, list[Call]]:
    """As `made_from`, among the descendants of one ATen call."""
    pairs = _pairs(earlier, later)
    found = {name: [call] for name, call in pairs.items()}
    new = [call for call in later if node(call) not in pairs]
    not_casts = [call for call in new if _kind(call) != "_to"]
    found |= _replacements(_unpaired(earlier, pairs), not_casts)

    # What replaces nothing, such as a cast, was added for the call that reads it.
    first_reader: dict[NodeId, Call] = {}
    for call in later:
        for read in _reads(call):
            first_reader.setdefault(read, call)
    for call in reversed(new):
        if not found.get(node(call)):
            reader = first_reader.get(node(call))
            found[node(call)] = found.get(node(reader), []) if reader else []
    return found


def made_from(
    earlier: Sequence[Call], later: Sequence[Call], aten: Collection[NodeId]
) -> dict[NodeId, list[Call]]:
    """For each later call, the earlier ones that it stands for or was added for."""

    def family(call: Call) -> Hashable:
        return call._lineage.method, ancestor(call, aten)

    before = _grouped(earlier, family)
    found: dict[NodeId, list[Call]] = {}
    for key, calls in _grouped(later, family).items():
        found |= _made_from_within_family(before[key], calls)
    # A copy that stores new state was added for whatever computed that state.
    for call in later:
        if _kind(call) == "copy_" and not found[node(call)]:
            sources = [found.get(read, []) for read in _reads(call)]
            found[node(call)] = list(itertools.chain.from_iterable(sources))
    return found
