"""Refusing a model that keeps only the end of its window, as with ``x[:, -10:]``.

A stream drops the same first samples however long it runs. That is right for
``x[:, 3:]``, but the start of ``x[:, -10:]`` moves with the window's end. One graph
cannot tell the two apart, since ``x.shape[1] - 10`` is traced as a plain number, so
the model is traced again on a longer window.
"""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from optrail._compiler.frontend.passes.streaming.refusals import refuse
from optrail._graph.stages import Origin

_WITHOUT_STREAM = "Or leave out --stream, and give the firmware a window in each call."


class Crop(NamedTuple):
    """A call that drops the first columns of a signal."""

    origin: Origin
    #: The columns that it drops, and those that the signal had before. ``x[-10:]``
    #: drops -2 of 8.
    dropped: int
    length: int
    #: Whether this graph alone suggests a fixed start: the crop drops only padding,
    #: or it lines the signal up with an uncropped one, as in ``x[1:] - x[:-1]``.
    looks_fixed: bool


def joined(crops_of_each: Sequence[Sequence[Crop]]) -> tuple[Crop, ...]:
    """The crops behind a signal that is made of several, column by column."""
    found = [crop for crops in crops_of_each for crop in crops]
    if any(all(crop.looks_fixed for crop in crops) for crops in crops_of_each):
        found = [crop._replace(looks_fixed=True) for crop in found]
    return tuple(dict.fromkeys(found))


def check_crops(crops: Sequence[Crop], when_longer: Sequence[Crop] | None) -> None:
    """Refuse unless each crop drops as many columns of a longer window.

    ``when_longer`` is None if the model gives no stream on a longer window.
    """
    if when_longer is None:
        for crop in crops:
            if not crop.looks_fixed:
                _refuse_unconfirmed(crop)
        return
    starts = {(crop.origin, crop.dropped) for crop in crops}
    starts_when_longer = {(crop.origin, crop.dropped) for crop in when_longer}
    moving = {origin for origin, _ in starts ^ starts_when_longer}
    for crop in crops:
        if crop.origin in moving:
            _refuse_moving_start(crop)


def _what_it_keeps(crop: Crop) -> str:
    kept = crop.length - crop.dropped
    if crop.dropped > 0:
        return f"keeps only the last {kept:,} of {crop.length:,} time steps"
    return (
        f"keeps only the last {kept:,} time steps of a window longer than the example"
    )


def _refuse_moving_start(crop: Crop) -> NoReturn:
    refuse(
        crop.origin,
        f"{_what_it_keeps(crop)}. Where they start depends on the window's length, so "
        "a stream would equal the model at only one position",
        "To stream, take the crop out of forward, so that the layers see every time "
        "step.",
        without=_WITHOUT_STREAM,
    )


def _refuse_unconfirmed(crop: Crop) -> NoReturn:
    refuse(
        crop.origin,
        f"{_what_it_keeps(crop)}. A stream is right only if they start at the same "
        "time step in a longer window, and the model could not be traced on one",
        "To stream, take the crop out of forward, or give an nn.Module that takes a "
        "window of any length.",
        without=_WITHOUT_STREAM,
    )
