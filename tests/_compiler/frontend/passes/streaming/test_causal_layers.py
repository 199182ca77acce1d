"""Layers that read only the past stream, and wait no longer than they must."""

import re

import pytest
import torch
import torch.nn.functional as F
from small_graphs import graph_of
from small_streams import check_stream, stream_of, weight
from support import ROOT

from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.passes.streaming import stream

#: The batch, channels and time.
SHAPE = (1, 2, 24)


def conv(x, **options):
    return F.conv1d(x, weight(2, 2, 3), **options)


def transposed(x, size=3, **options):
    return F.conv_transpose1d(x, weight(2, 2, size), weight(2), **options)


def count(x, start=1):
    return torch.arange(start, start + x.shape[2])


def running_norm(x):
    entries = 2.0 * count(x)
    mean = x.sum(1, keepdim=True).cumsum(2) / entries
    variance = x.square().sum(1, keepdim=True).cumsum(2) / entries - mean.square()
    return (x - mean) / (variance + 0.1).sqrt()


def frames_by_table(x):
    starts = torch.arange(0, x.shape[2] - 4, 3)
    return x[:, :, starts[:, None] + torch.arange(5)]


def frames_by_strides(x):
    length = x.shape[2]
    return x.as_strided((2, (length - 6) // 2 + 1, 6), (length, 2, 1))


def with_cache(x):
    history = F.pad(x, (4, 0))
    return conv(history, dilation=2), history[..., -4:]


def with_packed_caches(x):
    y, first = with_cache(x)
    history = F.pad(y, (2, 0))
    second = history[..., history.shape[2] - 2 :]
    return conv(history), torch.cat([first.flatten(), second.flatten()])


#: The hop, the delay and the function.
STREAMS = {
    "a running norm": (1, 0, running_norm),
    "a running norm after a look ahead": (1, 2, lambda x: running_norm(conv(x))),
    "a running norm of several steps a call": (
        3,
        1,
        lambda x: F.avg_pool1d(running_norm(conv(x)), 3),
    ),
    "a running sum of padding": (
        1,
        0,
        lambda x: conv(F.pad(x, (2, 0), value=0.5).cumsum(2) / count(F.pad(x, (2, 0)))),
    ),
    "a count of events": (1, 0, lambda x: (x > 0).cumsum(2)),
    "a count from ones": (1, 0, lambda x: x.cumsum(2) / torch.ones(x.shape).cumsum(2)),
    "a count from a list": (
        1,
        0,
        lambda x: x.cumsum(2) / torch.tensor(list(range(2, 2 * x.shape[2] + 1, 2))),
    ),
    "a wave from a count": (1, 2, lambda x: conv(x * (0.3 * count(x, 0)).sin())),
    "the last of a running total": (
        1,
        0,
        lambda x: (x.cumsum(2)[:, :, -1], x.cummax(2)[0][:, :, -1]),
    ),
    "a table that settles": (
        1,
        2,
        lambda x: conv(x) * F.pad(weight(3).sin(), (0, x.shape[2] - 5), value=2.0),
    ),
    "an infinite total": (1, 0, lambda x: x.relu().log().cumsum(2)),
    "running extremes and products": (
        3,
        1,
        lambda x: F.max_pool1d(
            conv(x).cummax(2)[0] + conv(x).cummin(2)[0] + conv(x).tanh().cumprod(2), 3
        ),
    ),
    "a causal transposed convolution": (
        1,
        0,
        lambda x: transposed(F.pad(x, (4, 0)), dilation=2, padding=4),
    ),
    "the same in groups": (
        1,
        0,
        lambda x: F.conv_transpose1d(
            F.pad(x, (2, 0)), weight(2, 3, 3), None, 1, 2, 0, 2
        ),
    ),
    "the same with a stride across time": (
        1,
        0,
        lambda x: F.conv_transpose2d(
            F.pad(x, (2, 0))[None], weight(1, 2, 2, 3), stride=(2, 1), padding=(0, 2)
        ),
    ),
    "the same with a stride along time": (
        1,
        0,
        lambda x: transposed(F.pad(x, (2, 0), value=0.5), 6, stride=2, padding=4),
    ),
    "a centred transposed convolution": (1, 1, lambda x: transposed(x, padding=1)),
    "a transposed convolution that crops": (1, 3, lambda x: transposed(x, padding=3)),
    "nn.Unfold over time": (
        2,
        0,
        lambda x: F.unfold(F.pad(x.mT, (0, 0, 2, 0))[None], (3, 2), stride=(2, 1)),
    ),
    "frames by a table": (3, 1, frames_by_table),
    "frames by strides": (2, 2, frames_by_strides),
    "a shift by zeros_like": (
        1,
        0,
        lambda x: x + torch.cat([torch.zeros_like(x[..., :1]), x[..., :-1]], 2),
    ),
    "a shift by assignment": (
        1,
        0,
        lambda x: x + torch.ones_like(x).slice_scatter(x[..., :-2], 2, 2),
    ),
    "a returned cache": (1, 0, with_cache),
    "two caches in one tensor": (1, 0, with_packed_caches),
    "a cache of the input": (1, 0, lambda x: (conv(F.pad(x, (2, 0))), x[..., -2:])),
    "a cache at a stride": (
        2,
        0,
        lambda x: (conv(F.pad(x, (1, 0)), stride=2), F.pad(x, (1, 0))[..., -5:]),
    ),
    "a tail after a look ahead": (1, 2, lambda x: conv(x)[..., -4:]),
    "a tail as long as the example": (1, 0, lambda x: x.cumsum(2)[..., -24:]),
    "a returned crop that is a sequence": (
        1,
        0,
        lambda x: conv(F.pad(x, (5, 0)))[..., -x.shape[2] :],
    ),
}


@pytest.mark.parametrize("name", STREAMS)
def test_the_stream_is_the_function_on_a_longer_signal(name):
    hop, delay, function = STREAMS[name]
    assert check_stream(function, SHAPE, axis=2) == (hop, delay)


def test_a_causal_transposed_convolution_computes_only_the_column_that_it_gives():
    graph, _ = stream_of(STREAMS["a causal transposed convolution"][2], SHAPE, axis=2)
    (layer,) = dag.marked(graph, torch.ops.aten.convolution.default)
    assert dag.shape_of(layer) == [1, 2, 1] and not dag.settings(layer)["transposed"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x.cumsum(2) * (count(x) / x.shape[2]), "depends on the window's"),
        (lambda x: x.cumsum(2) * torch.linspace(0, 1, x.shape[2]), "depends on the"),
        (lambda x: x.cumsum(2) / count(x).flip(0), "depends on the window's"),
        (
            lambda x: x.cumsum(2) + F.embedding(count(x), weight(99, 2).sin()).T,
            "position",
        ),
        (lambda x: conv(x).sum(2), "aten::sum.* A running total streams"),
        (lambda x: x.cumsum(2) - x[..., :1], "aten::slice"),
        (lambda x: conv(x).flip(2).cumsum(2), "backwards"),
        (lambda x: x.cummax(2)[1] + conv(F.pad(x, (2, 0))), "aten::cummax"),
        (lambda x: conv(x).logcumsumexp(2), "logcumsumexp.* Python loop"),
        (lambda x: x[..., -5:].cumsum(2), "last 5 of 24"),
        (lambda x: x[..., -24:].cumsum(2), "last 24 time steps of a window longer"),
        (lambda x: x[..., -999:].cumsum(2), "last 999 time steps of a window longer"),
        (lambda x: conv(x)[..., -4:].tanh(), "last 4 of 22"),
        (lambda x: conv(torch.cat([x, -x], 2)), "aten::cat"),
    ],
)
def test_what_a_longer_window_would_change_is_refused(function, reason):
    with pytest.raises(Refused, match=reason):
        stream_of(function, SHAPE, axis=2)


def test_a_cache_that_is_passed_in_is_to_be_left_out():
    """Without that argument it is `with_cache`, which streams."""

    def function(x, cache):
        return conv(torch.cat([cache, x], 2))

    graph = graph_of(function, torch.zeros(SHAPE), torch.zeros(1, 2, 2))
    with pytest.raises(Refused, match="cache .* leave it out of the example"):
        stream(graph)


def page_examples(heading):
    """The first expression of each row of one of the page's tables."""
    page = (ROOT / "docs/streaming.md").read_text()
    table = page.partition(f"| {heading} |")[2].partition("\n\n")[0]
    found = re.findall(r"^\| `(.*?)`", table, re.MULTILINE)
    assert len(found) >= 3
    return found


def after_a_causal_layer(code):
    return lambda x: eval(code, {"torch": torch, "F": F, "x": with_cache(x)[0]})


@pytest.mark.parametrize("code", page_examples("This streams"))
def test_what_the_page_says_streams(code):
    assert check_stream(after_a_causal_layer(code), SHAPE, axis=2) == (1, 0)


@pytest.mark.parametrize("code", page_examples("This is refused"))
def test_what_the_page_says_is_refused(code):
    with pytest.raises(Refused):
        stream_of(after_a_causal_layer(code), SHAPE, axis=2)


@pytest.mark.parametrize(("padding", "delay"), [(0, 4), (8, 0)])
def test_the_pages_padding_takes_the_delay_away(padding, delay):
    def layers(x):
        y = F.conv1d(F.pad(x, (padding, 0)), weight(2, 2, 5))
        return conv(F.max_pool1d(y, 2))

    assert check_stream(layers, SHAPE, axis=2) == (2, delay)


def test_a_loop_that_stays_unrolled_is_blamed_with_its_reason():
    def running_mean(x):
        mean, means = torch.zeros(1, 2), []
        for t in range(x.shape[2]):
            mean = mean + (x[..., t] - mean) / (t + 1)
            means.append(mean)
        return torch.stack(means, 2)

    reason = "loop of 6 steps that stays unrolled, because `div`.* the loop's index"
    with pytest.raises(Refused, match=reason):
        stream_of(running_mean, (1, 2, 6), axis=2)


def test_the_loop_that_is_advised_for_logcumsumexp_streams():
    def recurrence(x):
        a, b = x.mT.sigmoid(), x.mT.tanh()
        h, states = torch.zeros(1, 2), []
        for t in range(x.shape[2]):
            h = a[:, t] * h + b[:, t]
            states.append(h)
        return torch.stack(states, 1)

    assert check_stream(recurrence, (1, 2, 5), axis=2) == (1, 0)
