"""Why a model cannot stream, in terms of its own layers."""

from typing import NoReturn

from torch.fx import Node

from optrail._base import opnames
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._compiler.frontend.passes.still_unrolled import StillUnrolled
from optrail._graph.stages import Origin

_LOSES_HISTORY = (
    "Without --stream, each call of the firmware takes a whole window. A continuous "
    "signal then loses its history at the start of every window."
)
_TOTALS = dag.operator_families("sum mean amax amin max min")
_USE_A_RUNNING_TOTAL = (
    "A running total streams: take `cumsum`, `cummax` or `cummin` along time, and for "
    "one result, its last time step."
)


def described(where: Origin) -> str:
    """A layer with its line, or for code outside any layer, the line with its text."""
    if where.module and where.source:
        return f"`{where.module}` at {where.source}"
    if where.module:
        return f"`{where.module}`"
    if where.code:
        return f"{dag.layer_name(where)} (`{where.code}`)"
    return dag.layer_name(where)


def refuse(
    where: Origin, reason: str, fix: str = "", without: str = _LOSES_HISTORY
) -> NoReturn:
    """Raise ``Refused``. ``without`` says what happens without ``--stream``."""
    advice = " ".join(filter(None, [fix, without]))
    raise Refused(
        f"The model cannot be streamed: {described(where)} {reason}. {advice}"
    )


def blame(node: Node) -> NoReturn:
    """Refuse because of a call that needs more of the window than a stream can keep."""
    where = dag.origin(node)
    is_recurrent = where.module.endswith(("LSTM)", "GRU)", "RNN)"))
    if node.target is aten.flip.default and is_recurrent:
        refuse(
            where,
            "is bidirectional, so each of its outputs needs later time steps",
            "To stream, train it with bidirectional=False.",
        )
    if node.target is aten.flip.default:
        refuse(where, "reads the window backwards")
    if node.target in dag.MARKERS:
        refuse(where, "loops over an axis that holds both time and something else")
    operator = str(dag.operator_of(node))
    if "." in operator:  # Not so for `cond`.
        operator = opnames.base(opnames.from_dotted(operator))
    fix = _USE_A_RUNNING_TOTAL if dag.family_of(node) in _TOTALS else ""
    refuse(where, f"reads across the window, with `{operator}`", fix)


def refuse_position(where: Origin, subject: str) -> NoReturn:
    """Refuse because a layer reads another part of ``subject`` at each time step."""
    refuse(where, f"reads {subject} by the position in the window")


def refuse_given_cache(where: Origin) -> NoReturn:
    """Refuse because a ``cat`` along time pads with something that is no constant."""
    refuse(
        where,
        "joins the window with time steps from another input",
        "If that input is a cache of earlier time steps, leave it out of the example "
        "and pad with zeros: the firmware keeps the cache itself.",
    )


def refuse_unrolled(loop: StillUnrolled) -> NoReturn:
    """Refuse because a Python loop over time could not be made one loop."""
    refuse(
        loop.origin,
        f"is in a Python loop of {loop.length:,} steps that stays unrolled, because "
        f"{loop.reason}",
        "A loop streams if every step reads the next time step, does the same work, "
        "and hands state on. Work without state needs no loop: apply the layer to the "
        "whole window.",
    )


def refuse_without_time(first_input: Node) -> NoReturn:
    """Refuse because no layer works along any axis of the first input."""
    raise Refused(
        "The model cannot be streamed: no recurrent layer, convolution, pooling layer "
        f"or running total works along an axis of `{dag.name_of(first_input)}`, of "
        f"shape {tuple(dag.shape_of(first_input))}, so no axis is known to be time. If "
        "the example has one time step, give it three or more. If the model is meant "
        "to take one time step in each call, leave out --stream."
    )
