"""The loops of the kernels that slide a window: convolution and pooling."""

from collections.abc import Sequence
from math import prod

from optrail._pte.calls import KernelCall


def _pair(values: Sequence[int], default: int) -> list[int]:
    """One number stands for both axes."""
    return [*values, *values, default, default][:2]


def _inside(
    places: Sequence[int],
    sizes: Sequence[int],
    window: Sequence[int],
    *steps: Sequence[int],
) -> list[int]:
    """For each axis, the pairs of a place and a tap that miss the padding."""
    counts = []
    for place, size, taps, stride, padding, dilation in zip(
        places, sizes, window, *steps, strict=True
    ):
        offsets = (dilation * tap - padding for tap in range(taps))
        spans = (
            range(max(-(offset // stride), 0), min(-((offset - size) // stride), place))
            for offset in offsets
        )
        counts.append(sum(map(len, spans)))
    return counts


def convolution(call: KernelCall) -> dict[str, int]:
    """The kernel treats one dimension as two, the first of length 1."""
    source, weight, out, transposed = call[0], call[1], call.out, call[6]
    steps = [_pair(call[3], 1), _pair(call[4], 0), _pair(call[5], 1)]
    if source.length == 3:
        steps = [[flat, s[0]] for flat, s in zip((1, 0, 1), steps, strict=True)]
    walked, reached = (source, out) if transposed else (out, source)
    places, sizes, window = ((1, *t.shape[2:])[-2:] for t in (walked, reached, weight))
    rows, columns = _inside(places, sizes, window, *steps)
    channel_pairs = out.shape[0] * prod(weight.shape[:2])
    work = {
        "channels": prod(out.shape[:2]),
        "outputs": out.numel,
        "windows": channel_pairs * prod(places),
        "window_rows": channel_pairs * prod(places) * window[0],
        "taps": channel_pairs * rows * places[1] * window[1],
        "products": channel_pairs * rows * columns,
    }
    return {f"transposed_{k}": n for k, n in work.items()} if transposed else work


def pooling(call: KernelCall) -> dict[str, int]:
    out, window = call.out, _pair(call[1], 1)
    dilation = call[4] if isinstance(call[4], list) else []
    steps = _pair(call[2] or window, 1), _pair(call[3], 0), _pair(dilation, 1)
    channels = prod(out.shape[:-2])
    inside = _inside(out.shape[-2:], call[0].shape[-2:], window, *steps)
    return {
        "channels": channels,
        "outputs": out.numel,
        "taps": out.numel * prod(window),
        "reads": channels * prod(inside),
        "axes": channels * prod(inside) * out.length,
    }


def adaptive_pooling(call: KernelCall) -> dict[str, int]:
    return {"outputs": call.out.numel, "reads": max(call[0].numel, call.out.numel)}
