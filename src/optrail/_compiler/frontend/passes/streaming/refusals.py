"""Why a model cannot stream, in terms of its own layers."""

from typing import NoReturn

from torch.fx import Node

from optrail._base import opnames
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.dag import aten
from optrail._graph.stages import Origin

_WITHOUT = (
    "Without --stream a call takes a whole window, but a continuous signal then loses "
    "its history at the start of every window."
)


def named(where: Origin) -> str:
    line = f" at {where.source}" if where.source and where.module else ""
    code = f" (`{where.code}`)" if where.code and not where.module else ""
    return f"`{where.module}`{line}" if where.module else dag.layer_name(where) + code


def refuse(
    where: Origin, reason: str, fix: str = "", without: str = _WITHOUT
) -> NoReturn:
    advice = " ".join(filter(None, [fix, without]))
    raise Refused(f"The model cannot be streamed: {named(where)} {reason}. {advice}")


def blame(node: Node) -> NoReturn:
    """Refuse because of a call that needs more of the window than a stream can keep."""
    where, operator = dag.origin(node), str(dag.operator_of(node))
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
    name = opnames.base(opnames.from_dotted(operator)) if "." in operator else operator
    refuse(where, f"reads across the window, with `{name}`")


def refuse_without_time(first: Node) -> NoReturn:
    raise Refused(
        "The model cannot be streamed: no recurrent layer, convolution or pool runs "
        f"along an axis of `{first.meta['name']}`, of shape "
        f"{tuple(dag.shape_of(first))}, so there is no window to prove a stream on. If "
        "the example has one sample, give it three or more. If each call is one step "
        "already, leave out --stream."
    )
