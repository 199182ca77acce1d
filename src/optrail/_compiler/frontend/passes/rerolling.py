"""Rolling a Python loop over samples, which export unrolled, back into one loop."""

from torch.fx import Graph, Node, map_arg

from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import (
    StepLoop,
    add_beside,
    aten,
    call_key,
    shape_of,
)
from optrail._compiler.frontend.passes.folded_first_step import restore_first_products
from optrail._compiler.frontend.passes.simplification import simplify
from optrail._compiler.frontend.passes.unrolled_loops import (
    UnrolledLoop,
    find_unrolled_loop,
)
from optrail._compiler.frontend.time_layout import stride_along


def reroll(graph: Graph) -> None:
    """Roll up every unrolled loop that carries state, the longest first."""
    while unrolled := find_unrolled_loop(graph):
        restore_first_products(unrolled)
        _roll_up(unrolled)
        simplify(graph)


def _roll_up(unrolled: UnrolledLoop) -> None:
    """Add a loop of the body, and let it stand in for the nodes of every step."""
    origins = list(map(dag.origin, unrolled.body))
    in_modules = [where for where in origins if where.module]
    loop = StepLoop(unrolled.length, (in_modules or origins)[0])

    in_loop = _add_samples(unrolled, loop)
    carries = {
        state: add_beside(state, dag.carry, initial, loop)
        for state, initial in unrolled.initial.items()
    }
    for state, initial in unrolled.initial.items():
        in_loop[state] = (
            _from_least_state(unrolled, state, initial, carries) or carries[state]
        )
    for node in unrolled.body:
        args, kwargs = map_arg((node.args, node.kwargs), lambda it: in_loop.get(it, it))
        in_loop[node] = add_beside(node, node.target, *args, **kwargs)
    for state, renewer in unrolled.renewed_by.items():
        add_beside(renewer, dag.update, carries[state], in_loop[renewer])
    for node in unrolled.body:
        _replace_steps(unrolled, node, in_loop[node], loop)


def _add_samples(unrolled: UnrolledLoop, loop: StepLoop) -> dict[Node, Node]:
    """The loop's ``sample`` for each sample that the body reads."""
    samples = {}
    for split, node in zip(unrolled.windows, unrolled.body_samples, strict=True):
        window = split.window
        if unrolled.backwards:
            window = add_beside(node, aten.flip.default, window, [split.axis])
        stride = stride_along(shape_of(window), split.axis)
        sample = add_beside(node, dag.sample, window, loop, stride)
        samples[node] = dag.reshaped_as(node, sample)
    return samples


def _from_least_state(
    unrolled: UnrolledLoop, node: Node, initial: Node, carries: dict[Node, Node]
) -> Node | None:
    """What the step before gave for ``node``, from as little state as can be.

    ``node`` is of the first step, and ``initial`` is its like from before the loop. A
    GRU's ``W @ h`` needs no new sample, so it seems to be state of the step before.
    Computing it again from ``h`` keeps it with the rest of its cell. None if the value
    can neither be computed so nor is carried.
    """
    first_step = unrolled.steps[0]
    in_body = next((it for it in first_step if first_step[it] is node), None)
    if in_body and call_key(node, shape_of) == call_key(initial, shape_of):
        sources = []
        for before_loop, in_first, in_second in zip(
            dag.arguments(initial),
            dag.arguments(node),
            dag.arguments(in_body),
            strict=True,
        ):
            if before_loop is in_first and in_first is in_second:
                sources.append(in_first)  # Such as a weight.
            else:
                sources.append(
                    _from_least_state(unrolled, in_first, before_loop, carries)
                )
        if None not in sources:
            remaining = iter(sources)
            args, kwargs = map_arg((node.args, node.kwargs), lambda _: next(remaining))
            return add_beside(node, node.target, *args, **kwargs)
    return carries[node] if unrolled.initial.get(node) is initial else None


def _replace_steps(
    unrolled: UnrolledLoop, node: Node, value: Node, loop: StepLoop
) -> None:
    """Make what reads the body's ``node``, in any step, read the loop's ``value``."""
    twins = [step[node] for step in unrolled.steps if node in step]
    shape = shape_of(node)
    one_step = add_beside(node, aten.view.default, value, [1, *shape])
    window_shape = [loop.length, *shape]
    window = add_beside(
        node, dag.stacked, one_step, loop, dag.size_of(node), window_shape
    )
    positions = list(range(loop.length))
    if unrolled.backwards:
        window = add_beside(node, aten.flip.default, window, [0])
        positions.reverse()
    position_of = dict(zip(twins, positions, strict=False))

    for user in list(twins[0].users):
        if user.target is not aten.cat.default:
            continue
        if list(map(position_of.get, dag.cat_parts(user))) == sorted(positions):
            user.replace_all_uses_with(_cat_of_all_steps(user, window))
    for step, twin in enumerate(twins):
        if step == loop.length - 1:
            result = add_beside(twin, dag.last, value, loop)
        else:
            result = add_beside(twin, aten.select.int, window, 0, position_of[twin])
        twin.replace_all_uses_with(result)


def _cat_of_all_steps(cat: Node, window: Node) -> Node:
    """The ``cat`` from a window that has its parts along a first axis."""
    order = list(range(1, dag.rank_of(window)))
    order.insert(dag.cat_axis(cat), 0)
    return dag.reshaped_as(cat, add_beside(cat, aten.permute.default, window, order))
