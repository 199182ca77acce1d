"""Why a model cannot stream, in terms of its own layers."""

from typing import NoReturn

from torch.fx import Node

from optrail._base import opnames
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._graph.stages import Origin

_LOSES_HISTORY = (
    "Without --stream a call takes a whole window, but a continuous signal then loses "
    "its history at the start of every window."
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
            "is bidirectional, so each of its outputs needs later samples",
            "To stream, train it with bidirectional=False.",
        )
    if node.target is aten.flip.default:
        refuse(where, "reads the window backwards")
    if node.target in dag.MARKERS:
        refuse(where, "runs along an axis that mixes time with another")
    operator = str(dag.operator_of(node))
    if "." in operator:  # Not so for `cond`.
        operator = opnames.base(opnames.from_dotted(operator))
    refuse(where, f"reads across the window, with `{operator}`")


def refuse_without_time(first_input: Node) -> NoReturn:
    """Refuse because no layer works along any axis of the first input."""
    raise Refused(
        "The model cannot be streamed: no recurrent layer, convolution or pool runs "
        f"along an axis of `{dag.name_of(first_input)}`, of shape "
        f"{tuple(dag.shape_of(first_input))}, so there is no window to prove a stream "
        "on. If the example has one sample, give it three or more. If each call is one "
        "step already, leave out --stream."
    )
