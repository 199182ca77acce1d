"""Small recurrent models in the ways that people write them, as (model, args)."""

import torch
import torch.nn.functional as F
from support import Function
from torch import nn
from torch.nn.utils import parametrizations, prune

#: Every size is the same, so that no axis can be told by its size.
N = 4


def lstm(**options):
    return nn.LSTM(N, N, batch_first=True, **options)


def gru(**options):
    return nn.GRU(N, N, batch_first=True, **options)


def linear():
    return nn.Linear(N, N)


def window(batch=1):
    return torch.randn(batch, N, N)


def of(function, *args, **parts):
    return Function(function, **parts), args or (window(),)


def after(head, *args, **parts):
    """A GRU, and then ``head(self, its outputs)``."""
    return of(lambda s, x: head(s, s.rnn(x)[0]), *args, rnn=gru(), **parts)


def before(front, *args, **parts):
    return of(lambda s, x: s.rnn(front(s, x))[0], *args, rnn=gru(), **parts)


def time_last_with_norms():
    def forward(s, x):
        x = s.batch(s.mix((x - s.mean) / 2)).permute(2, 0, 1)
        y = s.norm(s.rnn(x)[0] + x)
        return F.log_softmax(y, -1).permute(1, 2, 0)

    parts = {"mix": nn.Conv1d(N, N, 1), "batch": nn.BatchNorm1d(N)}
    parts |= {"norm": nn.LayerNorm(N), "rnn": nn.LSTM(N, N), "mean": torch.randn(N, 1)}
    return of(forward, window(2), **parts)


def reshapes_and_two_heads():
    def forward(s, x):
        y, (h, _) = s.rnn(s.front(x.reshape(2 * N, N)).view(2, N, N))
        flat = s.head(y.reshape(-1, N))
        return {"each": flat.view(2, N, N), "final": s.head(h[-1]) + y[:, N - 1]}

    rnn = lstm(num_layers=2)
    return of(forward, window(2), front=linear(), head=linear(), rnn=rnn)


def several_layers_and_branches():
    def forward(s, x):
        y = s.second(F.relu(s.between(s.first(x)[0])))[0]
        both = torch.cat([y, s.beside(x)[0]], -1)
        return torch.cat([both[:, -1:], x[:, -1:]], -1).argmax(-1), both[..., 1]

    beside = nn.RNN(N, 2, batch_first=True, bias=False, nonlinearity="relu")
    return of(forward, first=lstm(), between=linear(), second=gru(), beside=beside)


def unbatched_tokens_and_learned_state():
    def forward(s, tokens):
        return s.rnn(s.embed(tokens), (s.h, s.c))[0]

    parts = {"embed": nn.Embedding(9, N), "rnn": nn.LSTM(N, N, 2, proj_size=2)}
    parts |= {"h": torch.randn(2, 2), "c": torch.randn(2, N)}
    return of(forward, torch.tensor([3, 1, 8, 0, 5]), **parts)


def second_sequence_and_a_knob():
    def forward(s, x, side, knob):
        knob = knob[:, None].repeat(1, N, 1)
        return s.rnn(torch.cat([x, side, knob], 2))[0] * side

    rnn = nn.GRU(3 * N, N, batch_first=True)
    return of(forward, window(), window(), torch.randn(1, N), rnn=rnn)


def state_passed_in_and_out():
    zeros = torch.zeros(2, 1, N)
    return lstm(num_layers=2).eval(), (window(), (zeros, zeros))


def loop_over_cells():
    def forward(s, x):
        h, state, ys = None, None, []
        for sample in x.unbind(1):
            h = s.first(sample, h)
            state = s.second(h, state)
            ys.append(s.head(state[0]) + sample)
        return torch.stack(ys, 1), state[1]

    first, second = nn.GRUCell(N, N), nn.LSTMCell(N, N)
    return of(forward, first=first, second=second, head=linear())


def loop_written_by_hand():
    def forward(s, x):
        h, out = torch.ones(2, N), torch.zeros(2, N, N)
        for t in range(N):
            h = 0.5 * h + torch.tanh(s.ih(x[:, t, :]) + h @ s.hh.t())
            out[:, t, :] = h
        return out

    return of(forward, window(2), ih=linear(), hh=torch.randn(N, N))


def loop_over_a_layer():
    def forward(s, x):
        state, out = None, torch.empty(0)
        for sample in x.split(1, 1):
            y, state = s.rnn(sample, state)
            out = torch.cat([out, y], 1)
        return out

    return of(forward, rnn=lstm())


def hooks_lambdas_and_norms():
    rnn = prune.l1_unstructured(gru(), "weight_hh_l0", 0.5)
    rnn.register_forward_hook(lambda _, x, y: (2 * y[0], y[1]))
    head = parametrizations.spectral_norm(linear())
    model, args = of(lambda x: head(F.dropout(rnn(x)[0], 0.5, head.training)))
    model.rnn, model.head = rnn, head
    return model.train(), args


class Keeper(nn.Module):
    """Keeps ``keep(state)`` in an attribute, and starts from ``first``."""

    def __init__(self, rnn, keep=lambda state: state, first=None):
        super().__init__()
        self.rnn, self.keep, self.first, self.hidden = rnn, keep, first, None

    def forward(self, x):
        if self.hidden is None:
            self.hidden = self.first
        y, state = self.rnn(x, self.hidden)
        self.hidden = self.keep(state)
        return y + x


def hidden_that_starts_as_none():
    model = Keeper(lstm(num_layers=2), lambda state: [s.detach() for s in state])
    return model.eval(), (window(),)


def hidden_set_on_the_first_call():
    return Keeper(gru(), first=torch.randn(1, 1, N)).eval(), (window(),)


def hidden_after_a_run():
    model = Keeper(gru()).eval()
    model(window())
    return model, (torch.zeros(1, N, N),)


def state_in_a_buffer():
    def forward(s, x):
        y, h = s.rnn(x, s.h)
        s.h.copy_(h)
        s.for_plots = y
        return y

    return of(forward, rnn=gru(), h=torch.randn(1, 1, N))


def written_for_an_old_pytorch():
    def forward(s, x):
        like = next(s.parameters()).data
        first = torch.autograd.Variable(like.new(1, 2, N).zero_())
        y = s.rnn(x.permute(1, 0, 2), first)[0].transpose(0, 1)
        return torch.matmul(y, s.readout)

    return of(forward, window(2), rnn=nn.GRU(N, N), readout=torch.randn(N, N))


def _branching(other):
    """The example takes the branch that works sample by sample."""

    def forward(s, x, flag):
        return torch.cond(flag, other, lambda y: y * 2, (s.rnn(x)[0].contiguous(),))

    return of(forward, window(2), torch.tensor([False]), rnn=gru())


def branches_on_each_sample():
    return _branching(lambda y: y - y.mean(2, keepdim=True))


def across_frequency_and_along_time():
    def forward(s, x):
        y = s.down(x).permute(0, 2, 3, 1)
        y = y + s.across(y.reshape(-1, N, N))[0].reshape(y.shape)
        return s.along(y.transpose(1, 2).reshape(-1, N, N))[0]

    parts = {"across": nn.LSTM(N, N // 2, batch_first=True, bidirectional=True)}
    parts |= {"down": nn.Conv2d(N, N, (1, 3), padding=(0, 1)), "along": gru()}
    return of(forward, torch.randn(2, N, N, N), **parts)


STREAMABLE = [
    across_frequency_and_along_time,
    branches_on_each_sample,
    written_for_an_old_pytorch,
    time_last_with_norms,
    reshapes_and_two_heads,
    several_layers_and_branches,
    unbatched_tokens_and_learned_state,
    second_sequence_and_a_knob,
    state_passed_in_and_out,
    loop_over_cells,
    loop_written_by_hand,
    loop_over_a_layer,
    hooks_lambdas_and_norms,
    hidden_that_starts_as_none,
    hidden_set_on_the_first_call,
    hidden_after_a_run,
    state_in_a_buffer,
]


def _padded_end():
    """Its weights hide that it reads the padding, and so does the example."""
    conv = nn.Conv1d(N, N, 3, padding=1, bias=False)
    nn.init.zeros_(conv.weight)

    def forward(s, x):
        return s.rnn(s.conv(x.mT).mT + x)[1]

    return of(forward, torch.zeros(1, N, N), conv=conv, rnn=gru())


def _state_behind_a_convolution():
    def forward(s, x):
        y, s.h = s.rnn(s.conv(F.pad(x.mT, (1, 0))).mT, s.h)
        return y

    return of(forward, conv=nn.Conv1d(N, N, 2), rnn=gru(), h=torch.zeros(1, 1, N))


def _backward_loop():
    def forward(s, x):
        h, ys = None, []
        for t in reversed(range(N)):
            h = s.cell(x[:, t], h)
            ys.insert(0, h)
        return torch.stack(ys, 1)

    return of(forward, cell=nn.RNNCell(N, N))


def _encoder_and_decoder():
    def forward(s, x):
        return s.decoder(x, s.encoder(x)[1])[0]

    return of(forward, encoder=gru(), decoder=gru())


def _gain_from_the_last_window():
    def forward(s, x):
        y, h = s.rnn(x, s.h)
        y, s.h = y * s.h, h
        return y

    return of(forward, rnn=gru(), h=torch.ones(1, 1, N))


#: Models that cannot stream, and what the refusal must say.
UNSTREAMABLE = {
    "bidirectional": (
        lambda: of(
            lambda s, x: s.rnn(x)[0], rnn=lstm(bidirectional=True, num_layers=2)
        ),
        r"`rnn \(LSTM\)`.* is bidirectional",
    ),
    "padded end": (_padded_end, r"`conv \(Conv1d\)`.* pads the window's end"),
    "state behind a convolution": (_state_behind_a_convolution, "window afresh"),
    "pooling": (
        lambda: after(lambda s, y: s.pool(y.mT), pool=nn.AdaptiveAvgPool1d(1)),
        r"`pool \(AdaptiveAvgPool1d\)`",
    ),
    "mean under an argmax": (
        lambda: after(lambda s, y: (y[:, -1] + 1e-9 * y.mean(1)).argmax(1)),
        "aten::mean",
    ),
    "softmax over time": (
        lambda: after(lambda s, y: s.weigh(y), weigh=nn.Softmax(1)),
        r"`weigh \(Softmax\)`",
    ),
    "flattened window": (
        lambda: after(lambda s, y: s.fc(y.flatten(1)), fc=nn.Linear(N * N, 2)),
        r"`fc \(Linear\)`",
    ),
    "mean in a branch not taken": (
        lambda: _branching(lambda y: y - y.mean(1, keepdim=True)),
        "with `cond`",
    ),
    "first output": (lambda: after(lambda s, y: y[:, 0]), "aten::select"),
    "norm over the window": (
        lambda: before(lambda s, x: x - x.mean(1, keepdim=True)),
        "aten::mean",
    ),
    "minus the last sample": (
        lambda: before(lambda s, x: x - x[:, -1:]),
        "applies a result from the window's end",
    ),
    "positions": (
        lambda: before(lambda s, x: x + s.place, place=torch.randn(N, N)),
        "`place` by the position",
    ),
    "backward loop": (_backward_loop, "reads the window backwards"),
    "encoder and decoder": (
        _encoder_and_decoder,
        r"coder \(GRU\)`.* only at the window's end",
    ),
    "state that decays": (
        lambda: (Keeper(gru(), lambda h: 0.99 * h).eval(), (window(),)),
        "changes `hidden` between windows",
    ),
    "state read once a window": (_gain_from_the_last_window, "`h`, which changes"),
    "one sample": (
        lambda: after(lambda s, y: y.mean(1), torch.randn(1, 1, N)),
        "no axis is known to be time",
    ),
}
