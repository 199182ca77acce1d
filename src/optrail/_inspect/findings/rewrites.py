"""Known replacements for operators, which `_inspect/model/rewriting.py` tries first."""

from collections.abc import Mapping
from typing import NamedTuple

from optrail._base import opnames


class Replacement(NamedTuple):
    """Another way to write one call of an operator."""

    #: Python, with the operator's first tensor as `x` and its other arguments by name.
    #: `rewriting.py` also fills in `{broadcast}`, the common shape of `x` and `mask`,
    #: and the three fields of 3D pooling.
    code: str
    #: What to say when there is no call to fill that in from.
    general: str


def _pool3d(pool: str) -> Replacement:
    """3D pooling as 2D pooling twice. A window is a kernel size, stride and padding."""
    planes_pooled = f"F.{pool}(x.flatten(0, -4), {{plane_window}})"
    depth_pooled = f"F.{pool}({planes_pooled}.flatten(2)[:, None], {{depth_window}})"
    return Replacement(
        f"{depth_pooled}.reshape(*x.shape[:-3], -1, {{pooled_plane}})",
        f"Apply `F.{pool}` to each plane. Then flatten the planes, and apply it again "
        "along the depth.",
    )


_TOPK = "x.topk(x.shape[{dim}], {dim}, largest={descending})"
_SORTS = "You can sort with `x.topk(x.shape[dim], dim, largest=descending)`."

#: By the ATen operator that the user's line calls, without its overload.
REWRITES = {
    "aten::sort": Replacement(_TOPK, _SORTS),
    "aten::argsort": Replacement(f"{_TOPK}.indices", _SORTS),
    "aten::median": Replacement(
        "x.flatten().topk((x.numel() + 1) // 2, largest=False).values[-1]",
        "Take the smaller half of the values with `topk`; the last is the median.",
    ),
    "aten::cumprod": Replacement(
        "x.abs().log().cumsum({dim}).exp() * (1 - 2 * ((x < 0).cumsum({dim}) % 2))",
        "For positive values, you can use `x.log().cumsum(dim).exp()`.",
    ),
    "aten::avg_pool3d": _pool3d("avg_pool2d"),
    "aten::max_pool3d": _pool3d("max_pool2d"),
    "aten::masked_select": Replacement(
        "x.expand({broadcast})[mask.expand({broadcast})]",
        "Expand the tensor and the mask to one shape, and index: `x[mask]`.",
    ),
}

#: Advice that changes more than the one call, so that it cannot be run in its place.
HINTS = {
    "aten::_fft_r2c": "For a short FFT, multiply by matrices of cosines and sines.",
    "aten::_fft_c2r": (
        "For a short inverse FFT, multiply by matrices of cosines and sines."
    ),
    "aten::embedding_renorm": (
        "Apply `max_norm` to the trained weights once, with `weight.renorm(2, 0, "
        "max_norm)`, and build the embedding without it."
    ),
}

_NORMAL = "A normal draw is `mean + std * noise`, with standard normal `noise`."
#: How to get the same distribution from numbers that are passed in.
RECIPES = {
    "aten::multinomial": (
        "With a uniform `u` for each row of probabilities `p`, "
        "`(p.cumsum(-1) < u * p.sum(-1, keepdim=True)).sum(-1, keepdim=True)` draws "
        "one category."
    ),
    "aten::bernoulli": "With uniform `u`, a draw is `(u < p).to(p.dtype)`.",
    "aten::exponential": "With uniform `u`, a draw of rate 1 is `-(1 - u).log()`.",
    "aten::randint": "With uniform `u`, a draw is `low + (u * (high - low)).long()`.",
    "aten::normal": _NORMAL,
    "aten::randn": _NORMAL,
}


def recipe(operator: str) -> str:
    """The sentence of `RECIPES` for a random operator, after a space; or nothing."""
    family = opnames.base(operator).removesuffix("_like").rstrip("_")
    return f" {RECIPES[family]}" if family in RECIPES else ""


def general_fields(operator: str) -> Mapping[str, str]:
    """The fields of a finding's wording that need only the operator, not a call."""
    family = opnames.base(operator)
    text = REWRITES[family].general if family in REWRITES else HINTS.get(family)
    return {
        "rewrite": f"{text} " if text else "",
        "recipe": recipe(operator),
        "python": opnames.python(operator),
    }
