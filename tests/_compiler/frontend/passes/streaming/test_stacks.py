"""Stacks of layers over time stream what the whole window gives."""

import re

import pytest
import torch
import torch.nn.functional as F
from executorch.runtime import Runtime
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from lowering import run, streamed
from support import ROOT, Function
from torch import nn

import optrail
from optrail._compiler.errors import Refused
from optrail._compiler.frontend import dag
from optrail._compiler.frontend.changes import of_the_stream

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

#: Every layer takes and gives (batch, C, time).
C = 4


def conv(size, **options):
    return nn.Conv1d(C, C, size, **options)


def padded(left, right=0, **options):
    return Function(lambda x: F.pad(x, (left, right), **options))


def causal(size, dilation=1, mode="constant", **options):
    left = padded((size - 1) * dilation, mode=mode)
    return nn.Sequential(left, conv(size, dilation=dilation, **options))


def trimmed(size, dilation):
    extra = (size - 1) * dilation
    layer = conv(size, dilation=dilation, padding=extra)
    return Function(lambda s, x: s.layer(x)[..., :-extra], layer=layer)


def residual(layer):
    def forward(s, x):
        y = s.layer(x).tanh()
        return y + x[..., -y.shape[-1] :]

    return Function(forward, layer=layer)


def recurrent(kind=nn.GRU):
    rnn = kind(C, C, batch_first=True)
    return Function(lambda s, x: s.rnn(x.mT)[0].mT, rnn=rnn)


def batch_norm():
    layer = nn.BatchNorm1d(C)
    layer(torch.randn(2, C, 9) + 1)
    return layer


def framed(size, step):
    mix = nn.Linear(size, 1)
    return Function(lambda s, x: s.mix(x.unfold(2, size, step))[..., 0], mix=mix)


def in_pairs():
    def forward(s, x):
        pairs = x[..., : x.shape[2] // 2 * 2].mT.reshape(len(x), -1, 2 * C)
        return s.mix(pairs).mT

    return Function(forward, mix=nn.Linear(2 * C, C))


def overlap_added(size, step):
    def forward(s, x):
        length = (x.shape[2] - 1) * step + size
        return F.fold(s.frames(x), (1, length), (1, size), stride=(1, step))[:, :, 0]

    return Function(forward, frames=nn.Conv1d(C, C * size, 1))


def running_mean():
    return Function(lambda x: x.cumsum(2) / torch.arange(1, x.shape[2] + 1))


def shuffled():
    def forward(x):
        halves = torch.stack([x[:, : C // 2].sin(), x[:, C // 2 :]], 2)
        return halves.flatten(1, 2)

    return Function(forward)


def neighbouring_channels():
    def forward(x):
        bands = F.unfold(x.mT[:, None], (1, 3), padding=(0, 1))
        return bands.view(len(x), 3, -1, C).mean(1).mT

    return Function(forward)


def causal_transposed(size, dilation):
    extra = (size - 1) * dilation
    layer = nn.ConvTranspose1d(C, C, size, padding=extra, dilation=dilation)
    return nn.Sequential(padded(extra), layer)


def last():
    return Function(lambda x: x[..., -1])


def check(model, length, batch=1):
    """On a longer signal than the example too, and without trusting `Stream.calls`."""
    model.eval().requires_grad_(False)
    graph, stream = streamed(model, (torch.zeros(batch, C, length),))
    for samples in (length, length + 5 * stream.hop):
        x = torch.randn(batch, C, samples)
        whole = model(x)
        calls = stream.calls([x], [whole])
        hops = F.pad(x, (0, -samples % stream.hop)).split(stream.hop, 2)
        ys = [y for (y,) in run(graph, [[hop] for hop in hops])]
        due = [
            (y, it) for y, (_, (it,)) in zip(ys, calls, strict=False) if it is not None
        ]
        actual, expected = (torch.cat(it, -1) for it in zip(*due, strict=True))
        torch.testing.assert_close(actual, expected, atol=2e-5, rtol=1e-4)
        if whole.dim() == 3:
            count = expected.shape[2]
            assert torch.equal(expected, whole[..., :count])
            assert torch.equal(actual, torch.cat(ys[stream.delay :], 2)[..., :count])
    return stream


SIZES, STEPS = st.integers(2, 4), st.integers(1, 3)
MODES = st.sampled_from(["constant", "replicate", "reflect"])
SAME_RATE = st.one_of(
    st.builds(
        causal, SIZES, st.sampled_from([1, 2, 17]), groups=st.sampled_from([1, C])
    ),
    st.builds(causal, SIZES, mode=MODES),
    st.builds(trimmed, SIZES, STEPS),
    st.builds(conv, SIZES, dilation=STEPS, padding=st.sampled_from(["same", "valid"])),
    st.builds(conv, st.just(3), padding=st.just(1), padding_mode=st.just("reflect")),
    st.builds(recurrent, st.sampled_from([nn.GRU, nn.RNN])),
    st.builds(batch_norm),
    st.builds(running_mean),
    st.builds(shuffled),
    st.builds(neighbouring_channels),
    st.builds(causal_transposed, SIZES, STEPS),
)
LAYERS = st.one_of(
    SAME_RATE,
    st.builds(residual, SAME_RATE),
    st.builds(conv, STEPS, stride=STEPS, dilation=STEPS, padding=st.integers(0, 3)),
    st.builds(nn.MaxPool1d, SIZES, STEPS, st.integers(0, 1), ceil_mode=st.booleans()),
    st.builds(nn.AvgPool1d, SIZES, STEPS, st.integers(0, 1)),
    st.builds(
        nn.ConvTranspose1d, st.just(C), st.just(C), SIZES, STEPS, st.integers(0, 1)
    ),
    st.builds(padded, st.integers(-2, 4), st.integers(-2, 2), value=st.just(0.5)),
    st.builds(nn.Upsample, scale_factor=st.just(2)),
    st.builds(framed, SIZES, STEPS),
    st.builds(overlap_added, SIZES, STEPS),
    st.builds(in_pairs),
)


@settings(max_examples=10)
@given(
    st.lists(LAYERS, min_size=2, max_size=4),
    st.sampled_from([False, False, True]),
    st.integers(90, 95),
    st.integers(1, 2),
)
def test_a_random_stack_streams(layers, only_the_last, length, batch):
    torch.manual_seed(0)
    model = nn.Sequential(*layers, causal(2), *[last()] * only_the_last).eval()
    for layer in model.modules():
        if isinstance(layer, nn.Conv1d | nn.ConvTranspose1d | nn.Linear | nn.RNNBase):
            layer.reset_parameters()
    try:
        assume(model[: len(layers)](torch.zeros(1, C, length)).shape[2] > 20)
    except RuntimeError:
        assume(False)
    try:
        check(model, length, batch)
    except Refused as refusal:
        assert only_the_last, refusal
        assert "the window's end" in str(refusal) or "select" in str(refusal)


def unet():
    def forward(s, x):
        return s.merge(torch.cat([x, s.up(s.rnn(s.down(x)))], 1))

    parts = {"down": conv(4, stride=2, padding=1), "merge": nn.Conv1d(2 * C, C, 1)}
    return Function(
        forward, **parts, rnn=recurrent(), up=nn.ConvTranspose1d(C, C, 4, 2, 1)
    )


def spectrogram(**options):
    def forward(x):
        window = torch.hann_window(8)
        return torch.stft(
            x[:, 0], 8, 2, window=window, return_complex=True, **options
        ).abs()

    return Function(forward)


def there_and_back(size, hop):
    def forward(x):
        window = torch.hann_window(size)
        bins = torch.stft(x[0], size, hop, window=window, return_complex=True)
        return torch.istft(bins * bins.abs().sigmoid(), size, hop, window=window)[None]

    return Function(forward)


#: The hop, the delay and the layers.
STACKS = {
    "one pad for two convolutions": (
        1,
        0,
        lambda: [padded(4), conv(3), nn.Tanh(), conv(3)],
    ),
    "inner padding after a look ahead": (
        1,
        2,
        lambda: [conv(3), causal(3), recurrent()],
    ),
    "a loop of two steps a call": (
        2,
        2,
        lambda: [conv(4), recurrent(), nn.MaxPool1d(2), last()],
    ),
    "a skip around a centred convolution": (
        1,
        9,
        lambda: [residual(conv(3, dilation=9, padding=9))],
    ),
    "a ring at a stride": (2, 0, lambda: [causal(2, 40, stride=2)]),
    "a replicated edge": (1, 0, lambda: [causal(3, mode="replicate")]),
    "a difference": (1, 1, lambda: [Function(lambda x: x.diff())]),
    "a cat of zeros": (
        1,
        0,
        lambda: [Function(lambda x: torch.cat([x.new_zeros(1, C, 2), x], 2)), conv(3)],
    ),
    "every other sample": (2, 0, lambda: [causal(2), Function(lambda x: x[..., ::2])]),
    "padding of time and channels": (
        1,
        0,
        lambda: [Function(lambda x: F.pad(x, (2, 0, 1, 0))), nn.Conv1d(C + 1, C, 3)],
    ),
    "frames with gaps": (1, 0, lambda: [causal(2), nn.ConvTranspose1d(C, C, 2, 3)]),
    "down and up": (2, 2, lambda: [unet()]),
    "overlap-add after a look ahead": (1, 1, lambda: [conv(2), overlap_added(5, 2)]),
    "the layers of a denoiser": (
        1,
        0,
        lambda: [
            neighbouring_channels(),
            causal_transposed(3, 5),
            shuffled(),
            running_mean(),
        ],
    ),
    "an stft and its inverse": (2, 4, lambda: [there_and_back(8, 2)]),
    "a centred stft": (2, 2, lambda: [spectrogram()]),
    "an stft": (2, 3, lambda: [spectrogram(center=False)]),
}


@pytest.mark.parametrize("name", STACKS)
def test_a_stream_waits_no_longer_than_it_must(name):
    torch.manual_seed(0)
    hop, delay, layers = STACKS[name]
    stream = check(nn.Sequential(*layers()), 26)
    assert (stream.hop, stream.delay) == (hop, delay)


@pytest.mark.parametrize(
    ("layer", "calls", "said"),
    [(nn.MaxPool1d(2), 6, "its end is not read"), (conv(3, stride=2), 7, "with zeros")],
)
def test_a_window_that_the_hop_does_not_divide_has_its_calls_stated(layer, calls, said):
    model, x = nn.Sequential(layer, recurrent(), last()).eval(), torch.randn(1, C, 13)
    graph, stream = streamed(model, (x,))
    report = " ".join(of_the_stream(graph, stream, ["y"]))
    assert re.search(f"takes {calls} calls, .*{said}", report)
    hops = F.pad(x, (0, 1)).split(2, 2)[:calls]
    torch.testing.assert_close(run(graph, zip(hops))[-1][0], model(x))


def test_time_is_the_causal_axis_of_an_image_though_frequency_is_longer():
    def forward(s, x, side):
        y = s.first(F.pad(x, (0, 0, 2, 0))).relu() + s.second(F.pad(side, (0, 0, 1, 0)))
        return F.interpolate(F.max_pool2d(y, (1, 2)), scale_factor=(1, 2))

    first, second = nn.Conv2d(1, 2, 3, padding=(0, 1)), nn.Conv2d(1, 2, (2, 1))
    model = Function(forward, first=first, second=second).requires_grad_(False)
    args = torch.randn(1, 1, 6, 12), torch.randn(1, 1, 6, 12)
    graph, stream = streamed(model, args)
    assert stream.input_axes == [2, 2] and (stream.hop, stream.delay) == (1, 0)
    ys = run(graph, zip(*(x.split(1, 2) for x in args), strict=True))
    torch.testing.assert_close(torch.cat([y for (y,) in ys], 2), model(*args))


def test_the_work_of_a_call_does_not_depend_on_the_window():
    model = nn.Sequential(conv(3, stride=2), recurrent(), overlap_added(4, 2)).eval()
    graphs = (streamed(model, (torch.zeros(1, C, n),))[0] for n in (21, 2001))
    short, long = ([dag.shape_of(n) for n in list(it.nodes)[:-1]] for it in graphs)
    assert short == long


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        ([conv(3), nn.GroupNorm(1, C)], r"`1 \(GroupNorm\)`.* reads across the window"),
        ([conv(3), nn.AvgPool1d(10)], r"`1 \(AvgPool1d\)`.* spans the whole"),
        ([nn.AvgPool1d(3, 1, 1, count_include_pad=False)], "count_include_pad=True"),
        ([causal(3, mode="circular")], "across the window"),
        ([causal(2, mode="reflect"), last()], "too late"),
    ],
)
def test_a_refusal_says_what_a_window_at_a_time_would_lose(layers, reason):
    with pytest.raises(Refused, match=f"{reason}.* loses its history"):
        streamed(nn.Sequential(*layers).eval(), (torch.zeros(1, C, 12),))


def test_both_runtimes_stream_with_little_more_ram_than_the_histories(tmp_path):
    torch.manual_seed(0)
    layers = residual(causal(2, 500)), recurrent(), unet(), overlap_added(3, 1)
    model = nn.Sequential(conv(3), *layers).eval().requires_grad_(False)
    x = torch.randn(1, C, 522)
    fit = optrail.fit(model, (x,), stream=True, runtime="c", output=tmp_path / "out")
    assert (fit.hop, fit.delay) == (2, 3)
    assert fit.ram_bytes < 500 * C * 4 + 1536
    program = Runtime.get().load_program(tmp_path / "out/model.pte")
    method, board = program.load_method("forward"), fit.emulator()
    hops = [hop.contiguous() for hop in x.split(2, 2)]
    for ys in (
        [torch.from_numpy(board.run(hop)) for hop in hops],
        [method.execute([hop])[0] for hop in hops],
    ):
        actual = torch.cat(ys[fit.delay :], 2)
        torch.testing.assert_close(actual, model(x)[..., : actual.shape[2]])


def test_the_pages_example_works_as_typed(cli, tmp_path, monkeypatch):
    page = (ROOT / "docs/streaming.md").read_text()
    script, command = re.findall(r"```(?:python|sh)\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(script)
    assert cli(*command.split()[1:]).code == 0
    header = (tmp_path / "firmware/model.h").read_text()
    stated = re.findall(r"`(MODEL_\w+)`[^`]*?: (\d+) here", page)
    assert len(stated) == 2
    assert all(re.search(rf"#define {name} +{n}\b", header) for name, n in stated)
